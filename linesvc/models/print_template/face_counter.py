"""Grouping of good parts by their printed face, one part at a time."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from linesvc.models.print_template.identification import (
    FaceMatch,
    ImagePyramid,
    find_matches,
    list_quarter_turns,
    select_top_level,
)
from linesvc.models.print_template.planes import decode_planes, encode_planes, fill_gaps
from linesvc.models.print_template.registration import AlignedPart, register_part, sample_part
from linesvc.models.print_template.template import (
    TemplateCanvas,
    TemplatePlacement,
    compute_signature_distances,
    penalize_offset,
)
from linesvc.preprocessing.part_image import PartImage

MAX_FACE_COUNT = 128
MAX_SINGLETON_FRACTION = 0.2  # of the parts; it estimates the fraction with an unknown face (Good-Turing)
COMPLETE_SAMPLE_COUNT = 3  # of each face; it outvotes a defect on one tile
MAX_SIZE_SPREAD = 0.03  # the median log ratio of a part's side to the median side
# Random cuts from a larger picture overlap at any offset, and a printer's registration is far better.
MAX_OFFSET_FRACTION, MIN_OFFSET_LIMIT_PX = 0.025, 12  # for the median offset; the fraction is of a side
# Signature distances. Tiles of one face differ by less than the print's own contrast, and all by about the
# same, since only noise separates them. Parts with a natural texture under a fixed pattern do not.
MAX_UNEXPLAINED_RATIO, MAX_DISTANCE_SPREAD, INVISIBLE_DISTANCE = 0.8, 1.6, 0.003
MAX_INVISIBLE_SPREAD = 2.0  # one piece under several exposures exceeds it
UNRELATED_RATIO = 0.65  # of the contrast; two tiles of one face differ by under half of it
MAX_COPY_DISTANCE = 1e-4  # nepers; two files of one photograph share even their noise
SPLIT_RATIO = 2.5  # of the distance between nearest neighbours; further apart, two parts have different faces
PROBE_COUNT, MAX_NEIGHBOUR_COUNT = 21, 300  # of the members among which that distance is measured


class FaceAlignment(NamedTuple):
    """One way to align a part with the first part of its layout."""

    part_index: int
    face_shape: tuple[int, ...]
    quarter_turns: int
    transform: np.ndarray
    placement: TemplatePlacement
    signature: np.ndarray


class FaceGrouping(NamedTuple):
    faces: list[list[FaceAlignment]]  # without copies
    copies: dict[int, int]  # the part index of each copy's original
    distance: float  # between the signatures of two tiles of one face
    spread: float  # the ratio of its upper quintile to its lower one


class FaceCoverage(NamedTuple):
    sample_counts: list[int]  # one per face; copies of an image count once
    is_repeating: bool  # training would use templates
    is_complete: bool  # enough parts have been seen

    @property
    def part_count(self) -> int:
        return sum(self.sample_counts)

    @property
    def face_count(self) -> int:
        return len(self.sample_counts)

    @property
    def singleton_count(self) -> int:
        return self.sample_counts.count(1)

    @property
    def unseen_fraction(self) -> float:
        """The estimated fraction of future parts whose face has not been seen."""
        return self.singleton_count / self.part_count if self.sample_counts else 1.0


@dataclass
class LayoutCluster:
    """The parts that can be aligned with one part, the first."""

    pyramid: ImagePyramid
    luma: np.ndarray  # int16
    coverage: np.ndarray
    members: list[list[FaceAlignment]] = field(
        default_factory=list
    )  # a symmetric print aligns in several ways
    _grouping: FaceGrouping | None = None

    def shares_detail(self, alignment: FaceAlignment) -> bool:
        """False if only seams or a minor area are common, which cannot hold the registration elsewhere."""
        first = self.members[0][0].signature
        (distance,) = compute_signature_distances(alignment.signature, [first])
        contrast = np.median(np.abs([first, alignment.signature]), axis=1).max()
        return bool(distance <= max(INVISIBLE_DISTANCE, UNRELATED_RATIO * contrast))

    def add_member(self, alignments: list[FaceAlignment]) -> None:
        self.members.append(alignments)
        self._grouping = None

    @property
    def grouping(self) -> FaceGrouping:
        if self._grouping is None:
            low, distance, high = self._measure_neighbour_distances()
            faces, copies = self._split_members(SPLIT_RATIO * distance)
            # A few single parts that stand apart from one face have a defect, and are not other faces.
            if sum(len(face) > 1 for face in faces) < 2 and len(faces) <= 2 + len(self.members) // 10:
                faces, copies = self._split_members(np.inf)
            self._grouping = FaceGrouping(faces, copies, distance, high / low)
        return self._grouping

    def _measure_neighbour_distances(self) -> list[float]:
        """Return the lower quintile, the median and the upper quintile; infinite without neighbours."""
        nearest = []
        for probe in self.members[:PROBE_COUNT]:
            others = [
                a.signature
                for member in self.members[:MAX_NEIGHBOUR_COUNT]
                if member is not probe
                for a in member
            ]
            distances = compute_signature_distances(probe[0].signature, others) if others else np.zeros(0)
            nearest.append(distances[distances > MAX_COPY_DISTANCE].min(initial=np.inf))
        return np.quantile(nearest, [0.2, 0.5, 0.8], method="lower").tolist()

    def _split_members(self, max_distance: float) -> tuple[list[list[FaceAlignment]], dict[int, int]]:
        faces, copies = [[self.members[0][0]]], {}
        for member in self.members[1:]:
            references = [(face, alignment) for face in faces for alignment in face[:PROBE_COUNT]]
            signatures = [alignment.signature for _, alignment in references]
            options = [(compute_signature_distances(a.signature, signatures), a) for a in member]
            distances, alignment = min(
                options, key=lambda pair: penalize_offset(pair[0].min(), pair[1].placement)
            )
            face, nearest = references[distances.argmin()]
            if distances.min() <= MAX_COPY_DISTANCE:
                copies[alignment.part_index] = nearest.part_index
            elif distances.min() <= max_distance:
                face.append(alignment)
            else:
                faces.append([alignment])
        return faces, copies


class FaceCounter:
    """Counts the faces of a growing set of good parts. Memory is bounded by MAX_FACE_COUNT layouts."""

    def __init__(self, first_part: PartImage | None = None) -> None:
        """`first_part` sets the size of the product. By default it is the first that is added."""
        self.canvas = _create_canvas(first_part) if first_part else None
        self.clusters: list[LayoutCluster] = []
        self._sides: list[list[int]] = []
        self._unmatched_count = 0  # of parts with another size, or beyond MAX_FACE_COUNT

    def add_part(self, part: PartImage) -> None:
        canvas = self.canvas = self.canvas or _create_canvas(part)
        part_index, shape = len(self._sides), part.grey.shape
        self._sides.append(sorted(shape))

        def create_alignment(quarter_turns: int, aligned: AlignedPart) -> FaceAlignment:
            placement = canvas.measure_placement(aligned.transform, quarter_turns, shape)
            signature = canvas.compute_signature(aligned.planes[0])
            return FaceAlignment(part_index, shape, quarter_turns, aligned.transform, placement, signature)

        matches = self._find_matches(part, canvas)
        for index in dict.fromkeys(match.reference_index for match in matches):
            cluster = self.clusters[index]
            (luma,) = decode_planes([cluster.luma])
            alignments = [
                create_alignment(
                    match.quarter_turns, register_part(part, match.transform, luma, cluster.coverage)
                )
                for match in matches
                if match.reference_index == index
            ]
            if any(map(cluster.shares_detail, alignments)):
                cluster.add_member(alignments)
                return
        if (turns := list_quarter_turns(shape, canvas.face_shape)) and not self.is_overflowing:
            aligned = sample_part(part, canvas.create_nominal_transform(turns[0], shape), canvas.luma_shape)
            luma = fill_gaps(aligned.planes[0], aligned.mask)
            self.clusters.append(
                LayoutCluster(canvas.create_pyramid(luma), encode_planes([luma])[0], aligned.mask)
            )
            self.clusters[-1].add_member([create_alignment(turns[0], aligned)])
        else:
            self._unmatched_count += 1

    def is_known(self, part: PartImage) -> bool:
        """Whether `part` matches any part that was added."""
        return bool(self.canvas and self._find_matches(part, self.canvas))

    def _find_matches(self, part: PartImage, canvas: TemplateCanvas) -> list[FaceMatch]:
        pyramids = [cluster.pyramid for cluster in self.clusters]
        return find_matches(ImagePyramid.from_part(part, canvas.top_level), pyramids)

    @property
    def is_overflowing(self) -> bool:
        """Whether there are too many faces for any further part to make them repeat."""
        return len(self.clusters) + self._unmatched_count > MAX_FACE_COUNT

    @property
    def coverage(self) -> FaceCoverage:
        counts = [len(face) for cluster in self.clusters for face in cluster.grouping.faces]
        counts += [1] * self._unmatched_count
        is_repeating = (
            0 < len(counts) <= MAX_FACE_COUNT
            and counts.count(1) <= MAX_SINGLETON_FRACTION * sum(counts)
            and self.find_objection() is None
        )
        return FaceCoverage(counts, is_repeating, is_repeating and min(counts) >= COMPLETE_SAMPLE_COUNT)

    def find_objection(self) -> str | None:
        """Return why the parts that resemble each other are not tiles of fixed printed faces, if so."""
        clusters = [cluster for cluster in self.clusters if np.isfinite(cluster.grouping.distance)]
        if not clusters or self.canvas is None:
            return None
        log_sides = np.log(self._sides)
        spread = np.median(np.abs(log_sides - np.median(log_sides, axis=0)).max(axis=1))
        if spread > MAX_SIZE_SPREAD:
            return f"their sizes vary by {spread:.0%}, maximum {MAX_SIZE_SPREAD:.0%}"
        offset = np.median([np.linalg.norm(m[0].placement.offset) for c in clusters for m in c.members[1:]])
        if offset > (limit := max(MIN_OFFSET_LIMIT_PX, MAX_OFFSET_FRACTION * min(self.canvas.face_shape))):
            return f"their patterns are {offset:.0f} px apart, maximum {limit:.0f}, as random cuts are"
        irregular_count = 0
        for cluster in clusters:
            _, _, distance, spread = cluster.grouping
            contrast = np.median(np.abs(cluster.members[0][0].signature))
            is_irregular = spread > MAX_DISTANCE_SPREAD or distance > MAX_UNEXPLAINED_RATIO * contrast
            if spread > MAX_INVISIBLE_SPREAD or (distance > INVISIBLE_DISTANCE and is_irregular):
                irregular_count += len(cluster.members)
        if irregular_count > len(self._sides) / 2:
            return f"{irregular_count} of {len(self._sides)} have a texture of their own besides the pattern"
        return None


def _create_canvas(part: PartImage) -> TemplateCanvas:
    rows, columns = part.grey.shape
    return TemplateCanvas((rows, columns), select_top_level(part))
