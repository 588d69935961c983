"""The `recording` section: image retention, shifts and retraining criteria."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from linesvc.config.base import ConfigSection


def _parse_time_of_day(raw: Any) -> str:
    """Return `raw` as HH:MM. Numbers are rejected: YAML 1.1 tools convert an unquoted 14:00 to 840."""
    hour, colon, minute = str(raw).partition(":")
    if not (colon and hour.isdecimal() and minute.isdecimal() and int(hour) < 24 and int(minute) < 60):
        raise ValueError('give a time of day in quotes, such as "14:00"')
    return f"{int(hour):02}:{int(minute):02}"


class RetrainingConfig(ConfigSection):
    false_rejects: float | None = Field(default=None, gt=0, lt=0.5)  # None: that of the active model
    locked_good: PositiveInt = 10  # minimum holdout sizes for a model comparison
    locked_bad: PositiveInt = 3


class RecordingConfig(ConfigSection):
    enabled: bool = True
    budget_gb: PositiveFloat = 20  # for unlabelled images
    keep_free_gb: NonNegativeFloat = 2
    keep_days: PositiveInt = 90
    sample: float = Field(default=0.02, ge=0, le=1)
    marginal: float = Field(default=0.15, ge=0, le=1)  # keep passes within this fraction of the threshold
    every_part: bool = True
    compress: bool = True  # replace stored images with PNG files, on otherwise idle cores
    shifts: list[Annotated[str, BeforeValidator(_parse_time_of_day)]] = Field(
        default=["06:00", "14:00", "22:00"], min_length=1
    )
    retraining: RetrainingConfig = Field(default_factory=RetrainingConfig)
