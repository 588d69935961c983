"""Recipe settings: acceptance rules, deadline and sorting lanes."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from linesvc.config.base import ConfigPath, ConfigSection, RegisterNumber
from linesvc.config.camera_profile import expand_steps
from linesvc.config.rules import Name, Rules
from linesvc.ipc_messages import NodeValue
from linesvc.results import InspectionResult

DEFAULT_DEADLINE_MS = 300.0
MIN_DEADLINE_MS = 20.0
MAX_DEADLINE_MS = 60_000.0


class LaneRule(ConfigSection):
    """Routes the passed parts that match to `lane`. An omitted key matches any value."""

    quality: Name | None = None
    calibre: RegisterNumber | None = None
    grade: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    shade: RegisterNumber | None = None
    lane: RegisterNumber

    def matches_result(self, result: InspectionResult) -> bool:
        keys = "quality", "calibre", "grade", "shade"
        return all(getattr(self, key) in (None, getattr(result, key)) for key in keys)


class LaneConfig(ConfigSection):
    passed: RegisterNumber = 1
    rejected: RegisterNumber = 2
    recheck: RegisterNumber = 3
    table: list[LaneRule] = Field(default_factory=list)

    def select_lane(self, result: InspectionResult, quality_lane: int | None = None) -> int:
        """A matching row of `table` precedes `quality_lane`, the lane of the part's quality class."""
        if result.verdict == "reject":
            return self.rejected
        if result.verdict == "uninspected" or result.unsure:
            return self.recheck
        for rule in self.table:
            if rule.matches_result(result):
                return rule.lane
        return quality_lane or (self.recheck if self.table else self.passed)

    def describe_unknown_grade(self, grades: list[str]) -> str | None:
        """Return an error message if `table` names a grade that is not in `grades`."""
        for rule in self.table:
            if rule.grade is not None and rule.grade not in grades:
                return f"lanes.table names the grade {rule.grade!r}, but the model has {grades or 'none'}"
        return None

    @model_validator(mode="after")
    def _validate_pass_lane(self) -> Self:
        if not self.table and self.passed in (self.rejected, self.recheck):
            raise ValueError(f"lane {self.passed} would hold passed parts with ones that must not ship")
        return self


class GateConfig(ConfigSection):
    distance_mm: PositiveFloat  # from the trigger to the ejector
    belt_mm_per_s: PositiveFloat
    reserve_ms: NonNegativeFloat = 100.0  # for the PLC poll interval and the ejector stroke


class RecipeSettings(Rules):
    deadline_ms: PositiveFloat | None = None
    gate: GateConfig | None = None
    lanes: LaneConfig = Field(default_factory=LaneConfig)
    rejects_in_a_row: RegisterNumber = 10

    @property
    def deadline_s(self) -> float:
        if self.gate:
            return self.gate.distance_mm / self.gate.belt_mm_per_s - self.gate.reserve_ms / 1000
        return (self.deadline_ms or DEFAULT_DEADLINE_MS) / 1000

    @property
    def rules(self) -> Rules:
        return Rules(**{name: getattr(self, name) for name in Rules.model_fields})

    def select_lane(self, result: InspectionResult) -> int:
        quality_lane = next((item.lane for item in self.quality if item.name == result.quality), None)
        return self.lanes.select_lane(result, quality_lane)

    @model_validator(mode="after")
    def _validate_quality_lanes(self) -> Self:
        names = [quality.name for quality in self.quality]
        for rule in self.lanes.table:
            if rule.quality is not None and rule.quality not in names:
                raise ValueError(
                    f"lanes.table names the quality {rule.quality!r}, but there is {names or 'none'}"
                )
        for quality in self.quality:
            if quality.lane in (self.lanes.rejected, self.lanes.recheck):
                raise ValueError(
                    f"lane {quality.lane} would hold quality {quality.name!r} with parts that must not ship: "
                    "choose another, or move lanes.rejected and lanes.recheck"
                )
        return self

    @model_validator(mode="after")
    def _validate_deadline(self) -> Self:
        if self.gate and self.deadline_ms:
            raise ValueError("give deadline_ms or gate, not both")
        if not MIN_DEADLINE_MS <= 1000 * self.deadline_s <= MAX_DEADLINE_MS:
            raise ValueError(
                f"{'gate' if self.gate else 'deadline_ms'} gives a deadline of {1000 * self.deadline_s:g} ms;"
                f" it must be {MIN_DEADLINE_MS:g} to {MAX_DEADLINE_MS:g}"
            )
        return self


class RecipeConfig(RecipeSettings):
    number: RegisterNumber
    name: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    model: ConfigPath | None = None
    teaching: ConfigPath | None = None
    camera: dict[str, NodeValue] | list[dict[str, NodeValue]] = Field(default_factory=list)

    @property
    def camera_settings(self) -> list[tuple[str, NodeValue]]:
        """The node writes of `camera`, in file order."""
        return expand_steps([self.camera] if isinstance(self.camera, dict) else self.camera)
