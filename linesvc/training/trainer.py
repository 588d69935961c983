"""Training of an inspector from labelled samples."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from linesvc.config.rules import Rules
from linesvc.errors import DatasetError
from linesvc.inspection.inspector import Inspector
from linesvc.models.baselines.predictors import BASELINE_METHODS
from linesvc.models.dinov2.backbone import Backbone
from linesvc.models.grading.hyperparameters import GraderHyperparameters
from linesvc.models.registry import (
    AUTO_METHOD,
    DEEP_METHOD,
    DEFAULT_METHOD,
    TEXTURE_METHOD,
)
from linesvc.parallel import Progress, ignore_progress, limit_library_threads
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.samples import Sample, cache_images
from linesvc.training.backbone_selection import describe_backbone, select_backbone
from linesvc.training.dataset.verification import VerifiedSample, verify_samples
from linesvc.training.detectability import measure_detectability
from linesvc.training.detector import DetectorOptions, fit_detector
from linesvc.training.grading import fit_baseline_detector, fit_grader
from linesvc.training.localization import describe_localizer, fit_localizer
from linesvc.training.shade import fit_shade

METHODS = (AUTO_METHOD, TEXTURE_METHOD, DEEP_METHOD, *BASELINE_METHODS)
DEFAULT_FALSE_REJECT_RATE = 0.02


@dataclass
class TrainingResult:
    inspector: Inspector
    notes: list[str]  # diagnostics for the user
    outlier_paths: list[Path]  # good parts that the model rejects or cannot inspect


def train_inspector(
    samples: Sequence[Sample],
    method: str | None = None,
    progress: Progress = ignore_progress,
    *,
    false_reject_rate: float = DEFAULT_FALSE_REJECT_RATE,
    time_budget_ms: float | None = None,
    backbone: Backbone | Path | None = None,
    hyperparameters: Mapping[str, Any] | None = None,
    previous_localizer: PartLocalizer | None = None,
    mm_per_pixel: float | None = None,
    on_finding: Callable[[str], None] | None = None,
) -> TrainingResult:
    """Train a detector if any sample has a label, and a grader if any has a grade.

    The model depends only on the pixels and the labels, not on file names, order, formats or core count.
    `time_budget_ms` is the CPU time of an inspection that the backbone must fit in.
    `backbone` is a trained model's or a directory of weights; by default it comes from the model hub.
    `hyperparameters` overrides the defaults, by `type_key`. `mm_per_pixel` is for the notes only.
    `previous_localizer` is that of the model being retrained.
    `on_finding` receives what is known of the dataset before any fitting; without it, that joins the notes.
    """
    method, hyperparameters = resolve_method(method), hyperparameters or {}
    notes: list[str] = []
    on_finding = on_finding or notes.append
    with limit_library_threads(), cache_images():
        verified, findings = verify_samples(samples, progress)
        for finding in findings:
            on_finding(finding)
        samples = [item.sample for item in verified]
        localizer = fit_localizer(samples, progress, previous_localizer)
        on_finding(describe_localizer(localizer))
        pixel_count = median(item.pixel_count for item in verified)
        backbone, backbone_notes = select_backbone(method, backbone, pixel_count, time_budget_ms)
        notes += backbone_notes
        inspector, outlier_paths = Inspector(method, localizer, backbone=backbone), list[Path]()
        if any(sample.grade for sample in samples):
            if method not in BASELINE_METHODS:
                stored = hyperparameters.get(GraderHyperparameters.type_key)
                inspector.grader_hyperparameters = stored or GraderHyperparameters()
            inspector.grader, grader_notes = fit_grader(
                samples, localizer, method, progress, backbone, inspector.grader_hyperparameters
            )
            notes += grader_notes
        labelled = [sample for sample in samples if sample.label]
        if labelled and method in BASELINE_METHODS:
            inspector.detector = fit_baseline_detector(labelled, localizer, method, progress)
        elif labelled:
            options = DetectorOptions(false_reject_rate, hyperparameters, backbone, method == AUTO_METHOD)
            inspector.detector, uses_backbone, detector_notes, outlier_paths = fit_detector(
                labelled, localizer, options, progress
            )
            inspector.false_reject_rate = false_reject_rate
            inspector.backbone = backbone if uses_backbone or inspector.grader else None
            notes += detector_notes
            outliers = set(outlier_paths)
            verified = [item for item in verified if item.sample.path not in outliers]
            samples = [item.sample for item in verified]
        inspector.shade = fit_shade(samples, localizer, progress)
        inspector, detectability_notes = measure_detectability(inspector, samples, progress, mm_per_pixel)
        notes += detectability_notes
        inspector = _attach_reference_sample(inspector, verified)
        if inspector.backbone:
            notes.append(
                describe_backbone(inspector.backbone, _measure_inspection_ms(inspector), time_budget_ms)
            )
        return TrainingResult(inspector, notes, outlier_paths)


def resolve_method(name: str | None) -> str:
    methods = {method.casefold(): method for method in METHODS}
    if (method := methods.get((name or DEFAULT_METHOD).casefold())) is None:
        raise DatasetError(f"no method {name!r}; choose from {', '.join(METHODS)}")
    return method


def _attach_reference_sample(inspector: Inspector, verified: list[VerifiedSample]) -> Inspector:
    """Use the largest good part, so that the warm-up measures the longest inspection."""
    for item in sorted(verified, key=lambda item: (item.sample.is_defective, -item.pixel_count)):
        result = inspector.inspect(image := item.sample.load_image(), Rules())
        if result.score is not None:
            return inspector.with_reference_sample(image)
    raise DatasetError(f"none of these parts can be inspected: {result.reason}")


def _measure_inspection_ms(inspector: Inspector) -> float:
    assert inspector.reference_sample
    image = inspector.reference_sample.decode_image()
    start_time = time.thread_time()
    inspector.inspect(image, Rules())
    return 1000 * (time.thread_time() - start_time)
