"""Paired comparisons of a candidate model version with the active one, on the holdout set."""

from pathlib import Path
from typing import ClassVar, Literal, get_args

from msgspec import Struct, field

from linesvc.results import InspectionResult
from linesvc.storage.disk import Disk
from linesvc.storage.documents import Document, read_document
from linesvc.storage.labels import GOOD_KIND
from linesvc.storage.migrations import add_reason_code

ErrorType = Literal["escape", "false reject", "wrong grade"]


class PairedPrediction(Struct, kw_only=True):
    """One holdout part: its label, and the result of each model."""

    key: str = field(name="key")
    kind: str | None = field(name="kind")
    grade: str | None = field(name="grade")
    active_result: InspectionResult | None = field(name="live")
    candidate_result: InspectionResult = field(name="new")

    @property
    def is_defective(self) -> bool:
        return self.kind not in (GOOD_KIND, None)

    @property
    def has_changed(self) -> bool:
        active, candidate = self.active_result, self.candidate_result
        return bool(active and (active.verdict, active.grade) != (candidate.verdict, candidate.grade))

    def classify_error(self, result: InspectionResult | None) -> ErrorType | None:
        if result is None:
            return None
        if self.is_defective:
            return "escape" if result.verdict == "pass" else None
        if result.verdict != "pass":
            return "false reject"
        return "wrong grade" if self.grade and result.grade != self.grade else None


class ModelComparison(Document, kw_only=True):
    type_key: ClassVar[str] = "model_comparison"
    schema_version: ClassVar[int] = 1

    recipe: int = field(name="recipe")
    version: int = field(name="version")
    baseline_version: int | None = field(name="against")  # the version that was active
    threshold: float | None = field(name="threshold")
    baseline_threshold: float | None = field(name="live_threshold", default=None)
    pairs: list[PairedPrediction] = field(name="pairs")
    # A grade of the active model has a different number in the candidate.
    has_renumbered_grades: bool = field(name="renumbered", default=False)
    # The candidate was trained to add printed faces, and knows more of them than the active model.
    has_added_faces: bool = field(name="added_faces", default=False)
    training_sample_count: int = field(name="taught", default=0)
    notes: list[str] = field(name="notes", default_factory=list)
    outlier_keys: list[str] = field(name="odd", default_factory=list)  # among the good training parts

    def count_samples(self) -> dict[str, int]:
        """Return the numbers of "good" and "bad" holdout parts."""
        defective_count = sum(pair.is_defective for pair in self.pairs)
        return {"good": len(self.pairs) - defective_count, "bad": defective_count}

    def count_errors(self) -> dict[ErrorType, tuple[int, int]]:
        """Return the active model's and the candidate's count of each error type."""
        active_errors = [pair.classify_error(pair.active_result) for pair in self.pairs]
        candidate_errors = [pair.classify_error(pair.candidate_result) for pair in self.pairs]
        return {
            error_type: (active_errors.count(error_type), candidate_errors.count(error_type))
            for error_type in get_args(ErrorType)
        }

    def migrate_legacy_fields(self) -> None:
        for pair in self.pairs:
            add_reason_code(pair.active_result)
            add_reason_code(pair.candidate_result)


class ComparisonStore:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.directory = disk.root / "trials"

    def get_comparison(self, recipe: int, version: int) -> ModelComparison | None:
        return read_document(self._get_path(recipe, version), ModelComparison)

    def save_comparison(self, comparison: ModelComparison) -> None:
        self._disk.write_file(self._get_path(comparison.recipe, comparison.version), comparison)

    def _get_path(self, recipe: int, version: int) -> Path:
        return self.directory / f"{recipe}-{version}.json"
