"""The anomaly scorers, and the methods that use them. A new scorer needs one line in SCORERS."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, get_type_hints

AUTO_METHOD = "auto"  # with the backbone where it is available, fits the time budget and does no harm
TEXTURE_METHOD = "linesvc"  # never with the backbone
DEEP_METHOD = "deep"  # always with it
DEFAULT_METHOD = AUTO_METHOD


@dataclass(frozen=True)
class ScorerEntry:
    """Both are imported on first use, so that inference never imports a trainer."""

    scorer_path: str
    trainer_path: str
    needs_backbone: bool = False

    @property
    def scorer_type(self) -> Any:
        return resolve_name(self.scorer_path)

    @property
    def hyperparameters_type(self) -> Any:
        return get_type_hints(self.scorer_type)["hyperparameters"]

    def load_trainer(self) -> Any:
        return resolve_name(self.trainer_path)


def _make_entry(package: str, class_name: str, *, needs_backbone: bool = False) -> ScorerEntry:
    path = f"linesvc.models.{package}"
    return ScorerEntry(f"{path}.scorer:{class_name}", f"{path}.trainer:fit_scorer", needs_backbone)


SCORERS = [
    _make_entry("print_template", "PrintTemplateScorer"),
    _make_entry("statistical", "StatisticalScorer"),
    _make_entry("patch_mlp", "PatchMlpScorer"),
    _make_entry("dinov2", "MemoryBankScorer", needs_backbone=True),
]


def get_scorer_entries(has_backbone: bool) -> list[ScorerEntry]:
    return [entry for entry in SCORERS if has_backbone or not entry.needs_backbone]
