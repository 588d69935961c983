"""Fitting of the score normaliser and the threshold, from out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from sklearn.metrics import roc_auc_score

from linesvc.postprocessing.defect_classifier import DefectKind
from linesvc.postprocessing.normalization import ScoreNormalizer
from linesvc.postprocessing.score_fusion import compute_group_maxima
from linesvc.postprocessing.score_map import ScoreMapSpec
from linesvc.postprocessing.threshold import find_excess_tail, find_outliers, fit_threshold

# Of over a hundred maps, one is always high by chance. So most are offset by this many standard deviations.
DEFAULT_SCORE_OFFSET = 2.6
MIN_DEFECT_LOGIT = 3.0  # good surface seldom reaches it
MAX_UNANNOTATED_FRACTION = 0.15  # of the crops
CROSS_FIT_COUNT = 20
MIN_SCREENING_ROW_COUNT = 40  # fewer rows predict their tail so poorly that clean parts are flagged
MIN_GROUP_WEIGHT = 0.5  # a group that misses the labelled kinds may still detect others
WEIGHT_PRIOR_PART_COUNT = 20  # with this many distinct defective parts, the weights move half way
SUBORDINATE_SCORE_OFFSET = 2.0
OUTLINE_KINDS = (DefectKind.CHIP, DefectKind.BROKEN_CORNER, DefectKind.WRONG_SIZE, DefectKind.WRONG_SHAPE)


class ScoreTable(NamedTuple):
    """Image-level scores: a row per part or crop, and a column per score map."""

    values: np.ndarray
    groups: np.ndarray

    def select_rows(self, rows: np.ndarray) -> "ScoreTable":
        return ScoreTable(self.values[rows], self.groups[rows])

    def select_maps(self, columns: np.ndarray) -> "ScoreTable":
        return ScoreTable(self.values[:, columns], self.groups)


@dataclass(frozen=True)
class ScoreCalibration:
    specs: list[ScoreMapSpec]
    good: ScoreTable
    is_representative: np.ndarray  # the rows of `good` that are an unbiased sample of production
    false_reject_rate: float  # per row
    is_anisotropic: bool = False
    uses_crops: bool = False  # the rows of `good` are crops of good surface
    dropped_row_count: int = 0
    defective: ScoreTable | None = None
    group_weights: dict[str, float] = field(default_factory=dict)  # by fusion group; 1 by default
    offset_exempt_indices: tuple[int, ...] = ()  # maps that detect a labelled kind
    ceilings: dict[int, float] = field(default_factory=dict)  # by map index: a raw score that always rejects

    def fit_normalizer(self, rows: np.ndarray | slice = slice(None), robust: bool = False) -> ScoreNormalizer:
        """The scale is the spread of the upper tail, and the offset the median plus the map's own."""
        values = self.good.values[rows]
        count = len(values)
        quantiles = np.minimum([0.75] if robust else [0.9, 0.98], max(0.75, 1 - 0.6 / count))
        median, *upper = np.quantile(values, [0.5, *quantiles], axis=0, method="hazen")
        min_scale = np.array([spec.min_scale for spec in self.specs])
        scale = np.hypot(((upper - median) / ndtri(quantiles)[:, None]).max(axis=0), min_scale)
        score_offsets = np.array([self._get_score_offset(spec, count) for spec in self.specs])
        score_offsets += [spec.extra_score_offset for spec in self.specs]
        score_offsets[list(self.offset_exempt_indices)] = 0
        offset = median + score_offsets * scale
        if not robust:
            is_limit = np.array([spec.is_range_limit for spec in self.specs])
            part_count = len(set(self.good.groups[rows])) if self.uses_crops else count
            offset[is_limit] = values.max(axis=0)[is_limit] + 0.2 + 10 * scale[is_limit] / part_count
            scale[is_limit] = 0.1
        names, groups = [spec.name for spec in self.specs], [spec.fusion_group for spec in self.specs]
        weights = [self.group_weights.get(group, 1) for group in groups]
        return ScoreNormalizer(names, groups, offset, scale / weights)

    def fit_decision(self) -> tuple[ScoreNormalizer, float]:
        """Return the model's normaliser and threshold."""
        scores, groups = self.compute_cross_fitted_scores(), self.good.groups
        rows = self.is_representative
        normalizer = self.fit_normalizer()
        defect_scores = normalizer.compute_score(self.defective.values) if self.defective else np.zeros(0)
        threshold = fit_threshold(scores[rows], groups[rows], self.false_reject_rate, defect_scores)
        for index, ceiling in self.ceilings.items():
            normalizer.offset[index] = min(
                normalizer.offset[index], ceiling - threshold * normalizer.scale[index]
            )
        return normalizer, threshold

    def compute_cross_fitted_scores(self, robust: bool = False) -> np.ndarray:
        """Score each good row with a normaliser that was fitted without its group."""
        folds = np.unique(self.good.groups, return_inverse=True)[1] % CROSS_FIT_COUNT
        scores = np.empty(len(folds))
        # A whole part's score is no sample of its crops, and its annotated defects raise it.
        values = np.where([spec.is_shared_by_crops for spec in self.specs], -np.inf, self.good.values)
        for fold in np.unique(folds):
            normalizer = self.fit_normalizer(folds != fold if folds.any() else slice(None), robust)
            scores[folds == fold] = normalizer.compute_score(values[folds == fold])
        return scores

    def find_outlier_rows(self, is_sensitive: bool = False) -> np.ndarray:
        """`is_sensitive` also flags defects that no gap separates from the good rows."""
        rows = self.is_representative
        groups, is_outlier = self.good.groups[rows], np.zeros(len(rows), bool)
        is_outlier[rows] = find_outliers(self.compute_cross_fitted_scores(robust=True)[rows], groups)
        screening = [spec.fusion_group if spec.screens_outliers else "" for spec in self.specs]
        if is_sensitive and any(screening) and len(groups) >= MIN_SCREENING_ROW_COUNT:
            scores = self.fit_normalizer(robust=True).normalize(self.good.values[rows])
            means = [
                scores[:, np.array(screening) == name].mean(axis=1) for name in sorted(set(screening) - {""})
            ]
            is_outlier[rows] |= find_excess_tail(np.mean(means, axis=0), groups)
        return is_outlier

    def drop_rows(self, rows: np.ndarray) -> "ScoreCalibration":
        return replace(
            self,
            good=self.good.select_rows(~rows),
            is_representative=self.is_representative[~rows],
            dropped_row_count=self.dropped_row_count + int(rows.sum()),
        )

    def select_maps(self, columns: np.ndarray) -> "ScoreCalibration":
        specs, good = list(compress(self.specs, columns)), self.good.select_maps(columns)
        new_indices = np.cumsum(columns) - 1
        ceilings = {
            int(new_indices[index]): value for index, value in self.ceilings.items() if columns[index]
        }
        return replace(self, specs=specs, good=good, offset_exempt_indices=(), ceilings=ceilings)

    def prefer_maps(self, is_dominant: Sequence[bool]) -> "ScoreCalibration":
        """Give the allowance to the maps of a scorer that models each face, so that each tile is a group.

        Its defects score far above the good parts, so the threshold aims lower than the target rate.
        """
        specs = [
            spec
            if is_preferred or spec.is_supervised_logit or spec.defect_kind in OUTLINE_KINDS
            else replace(spec, extra_score_offset=SUBORDINATE_SCORE_OFFSET)
            for spec, is_preferred in zip(self.specs, is_dominant, strict=True)
        ]
        good = self.good._replace(groups=np.arange(len(self.good.groups)))
        return replace(self, specs=specs, good=good, false_reject_rate=self.false_reject_rate / 4)

    def drop_unannotated_defects(self, annotation_logits: Sequence[float]) -> "ScoreCalibration":
        """Drop the crops of defective parts that score as high as the annotated defects."""
        logits = self.good.values[:, [spec.is_supervised_logit for spec in self.specs].index(True)]
        limit = max(
            MIN_DEFECT_LOGIT,
            np.quantile(annotation_logits, 0.03),
            np.quantile(logits, 1 - MAX_UNANNOTATED_FRACTION),
        )
        is_defective = logits > limit
        if is_defective.sum() < 2:
            return self.drop_rows(is_defective)
        ceilings = {
            index: float(np.quantile(self.good.values[:, index], 1 - is_defective.mean()))
            for index, spec in enumerate(self.specs)
            if spec.has_ceiling
        }
        return replace(self.drop_rows(is_defective), ceilings=ceilings)

    def fit_to_defects(self, defective: ScoreTable, kinds: Sequence[str]) -> "ScoreCalibration":
        """Let labelled defects adjust the offsets, the weights of the fusion groups and the threshold."""
        if not kinds:
            return self
        fitted = replace(self._fit_offset_exemptions(defective, kinds), defective=defective)
        if self.uses_crops or any(spec.extra_score_offset for spec in self.specs):
            return fitted
        return replace(fitted, group_weights=fitted._fit_group_weights(defective))

    def _fit_group_weights(self, defective: ScoreTable) -> dict[str, float]:
        """Weight each group by its separation of the classes (d prime), as naive Bayes would."""
        normalizer = self.fit_normalizer()
        scores = normalizer.normalize(np.r_[self.good.values, defective.values])
        is_defective = np.arange(len(scores)) >= len(self.good.values)
        maxima = compute_group_maxima(scores, normalizer.fusion_groups)
        separations = ndtri(
            np.clip([roc_auc_score(is_defective, item) for item in maxima.values()], 0.6, 0.995)
        )
        count = len(set(defective.groups))
        deficits = 1 - np.maximum(separations / separations.max(), MIN_GROUP_WEIGHT)
        return dict(zip(maxima, 1 - deficits * count / (count + WEIGHT_PRIOR_PART_COUNT), strict=True))

    def _fit_offset_exemptions(self, defective: ScoreTable, kinds: Sequence[str]) -> "ScoreCalibration":
        """Remove a map's offset if that detects much of one kind, and raises the overall recall."""
        best, weights = self, 1 / np.bincount(defective.groups)[defective.groups]
        for kind in sorted(set(kinds)):
            normalizer, threshold = best.fit_decision()
            is_missed = normalizer.compute_score(defective.values) <= threshold
            kind_weights = weights * is_missed * (np.array(kinds) == kind)
            all_exempt = replace(best, offset_exempt_indices=tuple(range(len(self.specs))))
            exempt_scores = all_exempt.fit_normalizer().normalize(defective.values)
            gains = kind_weights @ np.clip(exempt_scores - threshold + 0.5, 0, 1)
            candidate = replace(
                best, offset_exempt_indices=(*best.offset_exempt_indices, int(gains.argmax()))
            )
            normalizer, threshold = candidate.fit_decision()
            is_still_missed = normalizer.compute_score(defective.values) <= threshold
            if weights @ is_missed - weights @ is_still_missed >= max(0.9, 0.3 * kind_weights.sum()):
                best = candidate
        return best

    def _get_score_offset(self, spec: ScoreMapSpec, row_count: int) -> float:
        if self.is_anisotropic and spec.anisotropic_score_offset is not None:
            return spec.anisotropic_score_offset
        return DEFAULT_SCORE_OFFSET + 4 / row_count if spec.score_offset is None else float(spec.score_offset)
