"""Training of the defect detector: fit each scorer, then calibrate on their out-of-fold scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from linesvc.errors import DatasetError
from linesvc.inspection.detector import Detector
from linesvc.models.dinov2.backbone import Backbone
from linesvc.models.registry import ScorerEntry, get_scorer_entries
from linesvc.models.trainer import FittedScorer, ScorerTrainer, TrainingPart, TrainingSet
from linesvc.parallel import Progress, parallel_map
from linesvc.postprocessing.threshold import MAX_OUTLIER_FRACTION
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.samples import Sample
from linesvc.training import diagnostics
from linesvc.training.backbone_gain import measure_backbone_gain
from linesvc.training.calibration import ScoreCalibration, ScoreTable
from linesvc.training.dataset_index import index_dataset
from linesvc.training.defect_classifier import fit_defect_classifier
from linesvc.training.out_of_fold import CROPS_PER_SIDE, OutOfFoldScores, compute_out_of_fold_scores

MIN_GOOD_PART_COUNT = 5  # with fewer, crops of good surface calibrate the threshold
MIN_ANISOTROPY = 0.3  # of a directional texture
MAX_REFIT_COUNT = 2  # gross outliers can mask lesser ones


@dataclass(frozen=True)
class DetectorOptions:
    false_reject_rate: float
    hyperparameters: Mapping[str, Any]  # by `type_key`
    backbone: Backbone | None = None
    is_backbone_optional: bool = False


class DetectorFit(NamedTuple):
    detector: Detector
    uses_backbone: bool
    notes: list[str]
    outlier_paths: list[Path]  # good parts that were left out, or that the detector rejects


@dataclass(frozen=True)
class ScorerFits:
    parts: Sequence[TrainingPart]
    scorers: list[FittedScorer]
    needs_backbone: np.ndarray  # one per scorer
    scores: list[OutOfFoldScores]  # one per part

    @property
    def has_dominant_scorer(self) -> bool:
        return any(item.is_dominant for item in self.scorers)

    def tabulate_scores(self, parts: Sequence[TrainingPart]) -> ScoreTable:
        values = np.array([self.scores[part.index].image_scores for part in parts])
        return ScoreTable(
            values.reshape(len(parts), len(self.scores[0].specs)),
            np.array([part.group for part in parts], int),
        )


def fit_detector(
    samples: Sequence[Sample], localizer: PartLocalizer, options: DetectorOptions, progress: Progress
) -> DetectorFit:
    index = index_dataset(samples, localizer, progress)
    if sum(part.has_good_surface for part in index.parts) < 2:
        raise DatasetError(diagnostics.describe_too_few_parts(index))
    fits, excluded = _fit_without_outliers(TrainingSet(index.parts, options.backbone), options, progress)
    index = index.exclude_samples(excluded)
    good = [part for part in fits.parts if part.sample.is_good]
    defective = [part for part in fits.parts if not part.sample.is_good]
    kinds = [str(part.sample.label) for part in defective]
    uncalibrated = _create_calibration(fits, options.false_reject_rate)
    calibration = uncalibrated.fit_to_defects(fits.tabulate_scores(defective), kinds)

    uses_backbone, backbone_notes = bool(fits.needs_backbone.any()), list[str]()
    columns = np.ones(len(calibration.specs), bool)
    if uses_backbone:
        is_texture = ~fits.needs_backbone[fits.scores[0].scorer_indices]
        defects = fits.tabulate_scores(defective).select_maps(is_texture)
        ablated = uncalibrated.select_maps(is_texture).fit_to_defects(defects, kinds)
        is_harmful, backbone_notes = measure_backbone_gain(calibration, ablated)
        if is_harmful and options.is_backbone_optional:
            uses_backbone, calibration, columns = False, ablated, is_texture
            backbone_notes.append("The backbone is not used to detect defects, since it makes that worse.")
    elif options.backbone:
        backbone_notes.append("The backbone is not used to detect defects, since each face has a template.")

    normalizer, threshold = calibration.fit_decision()
    scorers = [item.scorer for item in compress(fits.scorers, uses_backbone | ~fits.needs_backbone)]
    detector = Detector(scorers, normalizer, threshold, index.presentation, tuple(sorted(set(kinds))))
    detector = replace(detector, defect_classifier=fit_defect_classifier(detector, defective, progress))

    scores = normalizer.compute_score(fits.tabulate_scores(fits.parts).select_maps(columns).values)
    notes = [
        *diagnostics.describe_invalid_samples(index),
        *diagnostics.describe_outliers(len(excluded)),
        *(note for item in fits.scorers for note in item.notes),
        *(() if fits.has_dominant_scorer else diagnostics.describe_faces(index)),
        *diagnostics.describe_threshold(calibration, threshold, options.false_reject_rate),
        *diagnostics.describe_recall(defective, scores, threshold),
        *backbone_notes,
    ]
    good.sort(key=lambda part: -scores[part.index])
    rejected = [part.sample for part in good if scores[part.index] > threshold]
    paths = [sample.path for sample in (*index.invalid_samples, *excluded, *rejected) if sample.is_good]
    return DetectorFit(detector, uses_backbone, notes, paths)


def _fit_without_outliers(
    training_set: TrainingSet, options: DetectorOptions, progress: Progress
) -> tuple[ScorerFits, list[Sample]]:
    """Return the fits, and the good samples that were left out because they seem to be defective."""
    fits, excluded = _fit_scorers(training_set, options, progress), list[Sample]()
    max_count = MAX_OUTLIER_FRACTION * sum(part.sample.is_good for part in fits.parts)
    for _ in range(0 if _needs_crops(fits.parts) else MAX_REFIT_COUNT):
        # The sensitive test runs once: on a trimmed sample it would go on trimming.
        is_outlier = _create_calibration(fits, options.false_reject_rate).find_outlier_rows(
            is_sensitive=not excluded and not fits.has_dominant_scorer
        )
        outliers = list(compress([part.sample for part in fits.parts if part.sample.is_good], is_outlier))
        if not outliers or (excluded and len(excluded) + len(outliers) > max_count):
            break
        excluded += outliers
        kept = [part for part in fits.parts if part.sample not in outliers]
        parts = [replace(part, index=index) for index, part in enumerate(kept)]
        fits = _fit_scorers(replace(training_set, parts=parts), options, progress)
    return fits, excluded


def _fit_scorers(training_set: TrainingSet, options: DetectorOptions, progress: Progress) -> ScorerFits:
    fitted, needs_backbone = list[FittedScorer](), []
    for entry in get_scorer_entries(options.backbone is not None):
        if entry.needs_backbone and options.is_backbone_optional and any(item.is_dominant for item in fitted):
            continue
        if item := _fit_scorer(entry, training_set, options.hyperparameters, progress):
            fitted.append(item)
            needs_backbone.append(entry.needs_backbone)
    parts = training_set.parts
    score_part = partial(compute_out_of_fold_scores, fitted, _needs_crops(parts))
    scores = list(parallel_map(score_part, parts, "Calibrating the threshold", progress))
    return ScorerFits(parts, fitted, np.array(needs_backbone), scores)


def _fit_scorer(
    entry: ScorerEntry, training_set: TrainingSet, overrides: Mapping[str, Any], progress: Progress
) -> FittedScorer | None:
    trainer: ScorerTrainer = entry.load_trainer()
    defaults = entry.hyperparameters_type()
    return trainer(training_set, overrides.get(defaults.type_key, defaults), progress)


def _needs_crops(parts: Sequence[TrainingPart]) -> bool:
    return sum(part.sample.is_good for part in parts) < MIN_GOOD_PART_COUNT


def _create_calibration(fits: ScorerFits, false_reject_rate: float) -> ScoreCalibration:
    parts, scores = fits.parts, fits.scores
    if uses_crops := _needs_crops(parts):
        table = _tabulate_crops(fits)
        is_representative = np.ones(len(table.values), bool)
        false_reject_rate /= CROPS_PER_SIDE**2
    else:
        parts = [part for part in parts if part.sample.is_good]
        table = fits.tabulate_scores(parts)
        is_representative = np.array([part.sample.use_for_calibration for part in parts])
        is_representative |= is_representative.sum() < MIN_GOOD_PART_COUNT
    is_anisotropic = bool(np.median([scores[part.index].anisotropy for part in parts]) > MIN_ANISOTROPY)
    calibration = ScoreCalibration(
        scores[0].specs, table, is_representative, false_reject_rate, is_anisotropic, uses_crops
    )
    if fits.has_dominant_scorer:
        calibration = calibration.prefer_maps([fits.scorers[i].is_dominant for i in scores[0].scorer_indices])
    if annotation_logits := [logit for part_scores in scores for logit in part_scores.annotation_logits]:
        calibration = calibration.drop_unannotated_defects(annotation_logits)
    return calibration.drop_rows(calibration.find_outlier_rows()) if uses_crops else calibration


def _tabulate_crops(fits: ScorerFits) -> ScoreTable:
    values = np.concatenate([part_scores.crop_scores for part_scores in fits.scores])
    if len(values) < 4:
        raise DatasetError("the masks leave too little good surface to train on; add good parts")
    groups = np.repeat([part.group for part in fits.parts], [len(item.crop_scores) for item in fits.scores])
    # A map that no good crop covers takes the median of the whole parts.
    part_medians = np.median(fits.tabulate_scores(fits.parts).values, axis=0)
    medians = np.ma.median(np.ma.masked_invalid(values), axis=0).filled(part_medians)
    return ScoreTable(np.where(np.isnan(values), medians, values), groups)
