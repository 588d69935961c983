"""Faults that recur at one spot or in one nozzle column, among the defects of many parts."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np
from scipy.spatial import KDTree
from scipy.special import pdtrc

from linesvc.models.print_template.kinds import PrintDefectKind
from linesvc.results import Defect

Key = TypeVar("Key", bound=Hashable)

RADIUS = 0.015  # of the part's sides
MIN_PART_COUNT = 3
MAX_CHANCE = 0.025  # that as many randomly placed defects of the kind coincide anywhere
MAX_FAULTS_PER_KIND = 10
CENTRE_TOLERANCE = 0.002  # a fault of the whole tile is positioned at its centre


class RecurringFault(NamedTuple, Generic[Key]):
    pattern: Literal["spot", "column"]
    face: int | None  # None if it occurs on several faces
    kind: str
    position: tuple[float, float]  # as `Defect.position`
    keys: list[Key]  # of the parts, in input order


class DefectOccurrence(NamedTuple, Generic[Key]):
    key: Key
    face: int | None
    position: tuple[float, float]


def find_recurring_faults(
    parts: Iterable[tuple[Key, int | None, Sequence[Defect]]],
) -> list[RecurringFault[Key]]:
    """Take each part's key, face and defects. Return the faults, the most frequent first."""
    occurrences: dict[str, list[DefectOccurrence[Key]]] = {}
    for key, face, defects in parts:
        for defect in defects:
            if defect.position and defect.zone == "face":
                is_centred = max(abs(value - 0.5) for value in defect.position) < CENTRE_TOLERANCE
                if defect.kind == PrintDefectKind.NOZZLE_LINE or not is_centred:
                    occurrences.setdefault(defect.kind, []).append(
                        DefectOccurrence(key, face, defect.position)
                    )
    faults = [fault for kind, items in occurrences.items() for fault in _find_clusters(kind, items)]
    return sorted(faults, key=lambda fault: -len(fault.keys))


def _find_clusters(kind: str, occurrences: list[DefectOccurrence[Key]]) -> Iterator[RecurringFault[Key]]:
    """Positions that differ by a half turn are one, since each face has an orientation of its own."""
    offsets = np.array([item.position for item in occurrences]) - 0.5
    is_column = kind == PrintDefectKind.NOZZLE_LINE
    if is_column:  # a line is centred along its length
        offsets = np.abs(offsets).max(axis=1, keepdims=True)
    points, count = np.vstack([offsets, -offsets]), len(offsets)
    expected_count = (count - 1) * 2 * (2 * RADIUS) ** offsets.shape[1]
    is_free = np.ones(count, bool)
    for _ in range(MAX_FAULTS_PER_KIND):
        (indices,) = np.tile(is_free, 2).nonzero()
        if not len(indices):
            return
        tree, seeds = KDTree(points[indices]), offsets[is_free][:: len(indices) // 4000 + 1]
        seed = seeds[tree.query_ball_point(seeds, RADIUS, np.inf, return_length=True).argmax()]
        member_indices = np.unique(indices[tree.query_ball_point(seed, RADIUS, np.inf)] % count)
        is_free[member_indices] = False
        members = [occurrences[index] for index in member_indices]
        keys = list(dict.fromkeys(member.key for member in members))
        if len(keys) < MIN_PART_COUNT or count * pdtrc(len(keys) - 2, expected_count) > MAX_CHANCE:
            return
        face = members[0].face if len({member.face for member in members}) == 1 else None
        yield RecurringFault("column" if is_column else "spot", face, kind, members[0].position, keys)
