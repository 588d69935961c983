"""The interfaces of a stored component and of an anomaly scorer."""

from collections.abc import Sequence
from typing import ClassVar, Protocol, runtime_checkable

from linesvc.config.rules import Rules
from linesvc.postprocessing.score_map import ScoreMap
from linesvc.preprocessing.part_image import PartImage
from linesvc.results import InspectionResult


class Component(Protocol):
    """A dataclass that is stored in a model file, under `type_key` instead of its Python name."""

    type_key: ClassVar[str]
    schema_version: ClassVar[int]


class AnomalyScorer(Component, Protocol):
    @property
    def hyperparameters(self) -> Component:
        """A frozen dataclass, which retraining reuses."""

    def compute_score_maps(self, part: PartImage) -> Sequence[ScoreMap]:
        """Return the same maps, by name, for every part of a product."""


@runtime_checkable
class ResultAnnotator(Protocol):
    """Optional for a scorer that learns more about a part than scores, such as its printed face."""

    def annotate_result(self, part: PartImage, rules: Rules, result: InspectionResult) -> None:
        """Set fields of `result` before the decision. If it rejects the part, that is final."""
