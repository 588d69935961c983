"""Training and evaluating several methods on the same splits, with the code that the line uses."""

import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from statistics import mean, median

from msgspec import Struct, field

from linesvc.config.rules import Rules
from linesvc.errors import LinesvcError
from linesvc.evaluation.evaluator import inspect_samples
from linesvc.evaluation.metrics import (
    LabelledResult,
    Metrics,
    Proportion,
    compute_auroc,
    compute_metrics,
    split_scores,
)
from linesvc.models.registry import TEXTURE_METHOD
from linesvc.parallel import Progress
from linesvc.training.splits import Split
from linesvc.training.trainer import METHODS, resolve_method, train_inspector

DEFAULT_METHOD_PATTERNS = ("tile-paper:*", "marble-paper", TEXTURE_METHOD)


class MethodResult(Struct, kw_only=True):
    """One method's results, pooled over the test sets of all splits."""

    method: str
    error: str | None = field(name="fault", default=None)  # why training failed
    metrics: Metrics | None = field(name="figures", default=None)
    total_error: Proportion | None = None  # false rejects plus misses
    training_time_s: float | None = field(name="teach_seconds", default=None)  # median over the splits


def select_methods(arguments: Sequence[str]) -> list[str]:
    """Expand comma-separated method names and glob patterns, ignoring case and duplicates."""
    patterns = [item.strip() for argument in arguments for item in argument.split(",") if item.strip()]
    selected = []
    for pattern in patterns or DEFAULT_METHOD_PATTERNS:
        matches = [method for method in METHODS if fnmatchcase(method.casefold(), pattern.casefold())]
        selected += matches or [resolve_method(pattern)]
    return list(dict.fromkeys(selected))


def evaluate_method(
    method: str, splits: Sequence[Split], progress: Progress, time_budget_ms: float | None = None
) -> MethodResult:
    parts_by_split: list[list[LabelledResult]] = []
    training_times_s = []
    for number, split in enumerate(splits, 1):
        split_progress = partial(_report_progress, progress, f"{method}, split {number} of {len(splits)}")
        start_time = time.perf_counter()
        try:
            inspector = train_inspector(
                split.training, method, split_progress, time_budget_ms=time_budget_ms
            ).inspector
        except LinesvcError as error:
            return MethodResult(method=method, error=str(error))
        training_times_s.append(time.perf_counter() - start_time)
        parts_by_split.append(inspect_samples(inspector, split.test, Rules(), split_progress))

    pooled_parts = [part for parts in parts_by_split for part in parts]
    metrics = compute_metrics(inspector, pooled_parts)
    result = MethodResult(method=method, metrics=metrics, training_time_s=median(training_times_s))
    if metrics.defects:
        # Each split's model has its own score scale, so scores cannot be pooled.
        split_aurocs = (compute_auroc(*split_scores(parts)) for parts in parts_by_split)
        defined_aurocs = [auroc for auroc in split_aurocs if auroc is not None]
        metrics.defects.auroc = mean(defined_aurocs) if defined_aurocs else None
        metrics.defects.threshold = None
        result.total_error = Proportion.from_flags(
            part.is_passed == part.sample.is_defective for part in pooled_parts if part.sample.label
        )
    return result


def _report_progress(progress: Progress, label: str, stage: str, completed: int, total: int) -> None:
    """Forward progress with `label` instead of the trainer's `stage`."""
    progress(label, completed, total)
