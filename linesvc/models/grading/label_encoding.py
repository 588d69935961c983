"""Encodes the grades of a training set as class indices."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from linesvc.errors import DatasetError
from linesvc.samples import Sample

MIN_SAMPLES_PER_CLASS = 2  # one to train on while the other is held out


def list_grades(samples: Sequence[Sample]) -> tuple[str, ...]:
    """Return the grades in natural sort order. Raise DatasetError if there are too few grades or samples."""
    grades = tuple(sorted({sample.grade for sample in samples if sample.grade}, key=_get_natural_sort_key))
    if len(grades) < 2:
        raise DatasetError(
            f"grading needs a directory for each of two or more grades, and found only {grades[0]!r}"
        )
    _check_sample_counts(samples, grades)
    return grades


def encode_grades(samples: Sequence[Sample], grades: tuple[str, ...]) -> np.ndarray:
    """Return each sample's index in `grades`. Raise DatasetError if a grade has too few samples."""
    _check_sample_counts(samples, grades)
    return np.array([grades.index(str(sample.grade)) for sample in samples])


def _get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    tokens = re.split(r"(\d+)", name.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], name


def _check_sample_counts(samples: Sequence[Sample], grades: tuple[str, ...]) -> None:
    counts = Counter(sample.grade for sample in samples)
    for grade in grades:
        if counts[grade] < MIN_SAMPLES_PER_CLASS:
            raise DatasetError(
                f"grade {grade!r} needs {MIN_SAMPLES_PER_CLASS} or more usable parts, and has {counts[grade]}"
            )
