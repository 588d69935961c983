"""Acceptance rules: how a recipe turns defects, size, grade and shade into a verdict."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from linesvc.config.base import ConfigSection, RegisterNumber
from linesvc.config.shade import ShadeRules
from linesvc.config.size import PlaneCalibration, SizeRules
from linesvc.errors import ConfigError

Fraction = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(min_length=1, max_length=64, coerce_numbers_to_str=True)]
# Multiplies the score. 0 ignores; 0.5 needs twice the score to reach the threshold; 2 needs half.
Sensitivity = Annotated[float, Field(ge=0, le=4)]


class Allowance(ConfigSection):
    """A class of tolerated defects. A defect matches if it satisfies every criterion that is set."""

    kind: str | None = None
    zone: Literal["face", "edge", "corner"] | None = None
    max_area_mm2: PositiveFloat | None = None
    max_length_mm: PositiveFloat | None = None
    max_area_px: PositiveInt | None = None
    max_strength: PositiveFloat | None = None
    count: PositiveInt = 1  # maximum per part

    @model_validator(mode="after")
    def _validate_has_size_limit(self) -> Self:
        if not (self.max_area_mm2 or self.max_length_mm or self.max_area_px):
            raise ValueError(
                "give max_area_mm2, max_length_mm or max_area_px, or any defect would pass at any size"
            )
        return self


class RegionRule(ConfigSection):
    """A rectangle on the part with its own sensitivity. By default it is excluded."""

    name: Name | None = None
    box: tuple[
        Fraction, Fraction, Fraction, Fraction
    ]  # x0, y0, x1, y1, in the coordinates of `Defect.position`
    sensitivity: Sensitivity = 0

    @model_validator(mode="after")
    def _validate_box(self) -> Self:
        if self.box[0] >= self.box[2] or self.box[1] >= self.box[3]:
            raise ValueError(f"box must be [x0, y0, x1, y1] with x0 < x1 and y0 < y1, not {list(self.box)}")
        return self


class DefectRules(ConfigSection):
    allow: list[Allowance] = Field(default_factory=list, max_length=64)
    regions: list[RegionRule] = Field(default_factory=list, max_length=64)
    sensitivity: dict[str, Annotated[Sensitivity, Field(gt=0)]] = Field(
        default_factory=dict, max_length=64
    )  # by kind
    turn: Literal["any", "as_taught"] = "any"
    light_tolerance: PositiveFloat | None = None  # fraction of the training brightness; None: no limit

    def get_sensitivity(self, kind: str) -> float:
        return next(
            (value for name, value in self.sensitivity.items() if name.casefold() == kind.casefold()), 1.0
        )


class QualityClass(ConfigSection):
    name: Name
    lane: RegisterNumber | None = None  # None: `lanes.passed`
    allow: list[Allowance] = Field(default_factory=list, max_length=64)


class GradeRules(ConfigSection):
    confidence: Fraction = 0.6  # minimum probability of a confident grade


class Rules(ConfigSection):
    mm_per_pixel: PositiveFloat | None = None
    calibration: PlaneCalibration | None = None  # lens and perspective, from the chessboard
    defects: DefectRules = Field(default_factory=DefectRules)
    quality: list[QualityClass] = Field(default_factory=list, max_length=16)  # best first
    size: SizeRules = Field(default_factory=SizeRules)
    grade: GradeRules = Field(default_factory=GradeRules)
    shade: ShadeRules = Field(default_factory=ShadeRules)

    @property
    def allowances(self) -> list[Allowance]:
        """Those of `defects` and of every quality class."""
        return [*self.defects.allow, *(rule for quality in self.quality for rule in quality.allow)]

    def check_scale(self) -> Self:
        """Call it on the effective rules, since a stored calibration may supply the scale."""
        has_metric_limits = any(rule.max_area_mm2 or rule.max_length_mm for rule in self.allowances)
        if (has_metric_limits or self.size.needs_scale) and not self.mm_per_pixel:
            raise ConfigError(
                "the rules have limits in mm: set mm_per_pixel, or calibrate the recipe's scale"
            )
        return self

    @model_validator(mode="after")
    def _validate_quality_names(self) -> Self:
        names = [quality.name.casefold() for quality in self.quality]
        if len(set(names)) < len(names):
            raise ValueError(f"quality classes need distinct names, not {names}")
        return self
