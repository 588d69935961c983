"""Splitting a dataset into training and test sets."""

import codecs
import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from linesvc.errors import DatasetError
from linesvc.parallel import Progress, parallel_map
from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.preprocessing.part_image import PartImage
from linesvc.samples import Sample
from linesvc.training.duplicates import group_near_duplicates
from linesvc.training.folds import assign_folds
from linesvc.training.localization import fit_localizer
from linesvc.vision.fingerprint import compute_fingerprint


class Split(NamedTuple):
    training: list[Sample]
    test: list[Sample]


@dataclass(frozen=True)
class GroupSplitter:
    """Draws random splits that are stratified by class and keep near-duplicates on one side."""

    samples: Sequence[Sample]
    classes: np.ndarray  # per sample: the index of its grade, or else of good or defective
    groups: np.ndarray  # per sample: the index of its near-duplicate group

    @classmethod
    def from_samples(cls, samples: Sequence[Sample], progress: Progress) -> Self:
        classes = np.unique([_get_class_name(sample) for sample in samples], return_inverse=True)[1]
        function = partial(_compute_sample_fingerprint, fit_localizer(samples, progress))
        fingerprints = np.array(list(parallel_map(function, samples, "Finding near-duplicates", progress)))
        return cls(samples, classes, group_near_duplicates(fingerprints, classes))

    def split_by_fraction(self, training_fraction: float, rng: np.random.Generator) -> Split:
        class_sizes = np.bincount(self.classes)
        return self._draw_split(np.outer([training_fraction, 1 - training_fraction], class_sizes), rng)

    def split_by_count(self, training_count: int, rng: np.random.Generator) -> Split:
        """Train on `training_count` samples of each class, or as close to that as the groups allow."""
        class_sizes = np.bincount(self.classes)
        if training_count >= class_sizes.min():
            raise DatasetError(
                f"cannot train on {training_count} parts of each class and test on the rest: "
                f"the smallest class has {class_sizes.min()}"
            )
        training_sizes = np.full_like(class_sizes, training_count)
        return self._draw_split(np.array([training_sizes, class_sizes - training_sizes]), rng)

    def split_into_folds(self, fold_count: int, rng: np.random.Generator) -> list[Split]:
        if fold_count > (group_count := self.groups.max() + 1):
            raise DatasetError(f"cannot make {fold_count} folds of {group_count} distinct parts")
        seed = int(rng.integers(2**32))
        return _split_by_fold(self.samples, assign_folds(self.classes, self.groups, fold_count, seed))

    def _draw_split(self, target_counts: np.ndarray, rng: np.random.Generator) -> Split:
        """Assign each group, in random order, to the side that is furthest below its target counts.

        `target_counts` has a row for the training set, a row for the test set, and a column per class.
        scikit-learn has no splitter that is both stratified and grouped at an arbitrary ratio.
        """
        group_counts = np.zeros((self.groups.max() + 1, target_counts.shape[1]))
        np.add.at(group_counts, (self.groups, self.classes), 1)
        assigned_counts = np.zeros(target_counts.shape)
        sides = np.zeros(len(group_counts), int)
        for group in rng.permutation(len(group_counts)):
            fill_ratios = (assigned_counts + group_counts[group] / 2) / target_counts
            sides[group] = (fill_ratios @ group_counts[group]).argmin()
            assigned_counts[sides[group]] += group_counts[group]
        return _create_split(self.samples, sides[self.groups] == 1)


def read_fold_table(samples: Sequence[Sample], table_path: Path) -> list[Split]:
    """Return a split per fold of a CSV file. Each row has a path relative to the file, and a fold."""
    content = table_path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    fold_by_path: dict[Path, str] = {}
    for name, fold, *_ in (row for row in rows if len(row) > 1 and row[1].strip()):
        path = (table_path.parent / name.strip().replace("\\", "/")).resolve()
        if fold_by_path.setdefault(path, fold.strip()) != fold.strip():
            raise DatasetError(f"{table_path} assigns {name} to two folds")
    if missing_paths := [sample.path for sample in samples if sample.path.resolve() not in fold_by_path]:
        raise DatasetError(
            f"{table_path} gives no fold for {missing_paths[0]}; "
            "each row must have a path relative to that file, and a fold"
        )
    return _split_by_fold(samples, np.array([fold_by_path[sample.path.resolve()] for sample in samples]))


def create_fixed_split(training: list[Sample], test: list[Sample]) -> Split:
    """Pair two datasets, checking that they share no file and that the test set has no unknown grade."""
    training_paths = {sample.path.resolve() for sample in training}
    if shared_paths := training_paths & {sample.path.resolve() for sample in test}:
        raise DatasetError(f"{min(shared_paths)} is in both the training set and the test set")
    training_grades = {sample.grade for sample in training}
    if unknown_grades := {sample.grade for sample in test if sample.grade} - training_grades:
        raise DatasetError(f"grade {min(unknown_grades)!r} is in the test set but not in the training set")
    return Split(training, test)


def _split_by_fold(samples: Sequence[Sample], folds: np.ndarray) -> list[Split]:
    return [_create_split(samples, folds == fold) for fold in np.unique(folds)]


def _create_split(samples: Sequence[Sample], is_test: np.ndarray) -> Split:
    if is_test.all() or not is_test.any():
        raise DatasetError(f"this split leaves the {'training' if is_test.all() else 'test'} set empty")
    return Split(
        training=[samples[index] for index in np.flatnonzero(~is_test).tolist()],
        test=[samples[index] for index in np.flatnonzero(is_test).tolist()],
    )


def _get_class_name(sample: Sample) -> str:
    if sample.grade:
        return f"grade {sample.grade}"
    return "defective" if sample.is_defective else "good"


def _compute_sample_fingerprint(localizer: PartLocalizer, sample: Sample) -> np.ndarray:
    image = sample.load_image()
    try:
        return compute_fingerprint(localizer.localize_part(image).grey)
    except InvalidFrameError:
        return compute_fingerprint(PartImage(image).grey)
