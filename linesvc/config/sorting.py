"""The recipe keys that an engineer can edit while the line runs."""

from pydantic import Field, PositiveFloat

from linesvc.config.base import ConfigSection
from linesvc.config.recipe import LaneConfig
from linesvc.config.rules import DefectRules, GradeRules, QualityClass
from linesvc.config.shade import ShadeRules
from linesvc.config.size import SizeRules


class SortingRules(ConfigSection):
    """Each field is one section: an edit replaces the config's value of that section as a whole."""

    mm_per_pixel: PositiveFloat | None = None  # None: the calibrated scale
    defects: DefectRules = Field(default_factory=DefectRules)
    quality: list[QualityClass] = Field(default_factory=list, max_length=16)
    size: SizeRules = Field(default_factory=SizeRules)
    grade: GradeRules = Field(default_factory=GradeRules)
    shade: ShadeRules = Field(default_factory=ShadeRules)
    lanes: LaneConfig = Field(default_factory=LaneConfig)

    @classmethod
    def from_settings(cls, settings: ConfigSection) -> "SortingRules":
        return cls(**{name: getattr(settings, name) for name in cls.model_fields})

    def dump_sections(self) -> dict[str, object]:
        """Return every section as JSON data, without the default values inside it."""
        changed_sections = self.model_dump(mode="json", exclude_defaults=True)
        empty_sections: dict[str, object] = {"mm_per_pixel": None, "quality": []}
        return {
            name: changed_sections.get(name, empty_sections.get(name, {})) for name in type(self).model_fields
        }
