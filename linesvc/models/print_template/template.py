"""The stored templates, and the choice among those that a part matches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import cv2
import numpy as np

from linesvc.models.print_template.affine import create_rotation, get_centre, transform_points
from linesvc.models.print_template.identification import BASE_STEP, ImagePyramid
from linesvc.models.print_template.planes import LUMA_STEP, MESH_STEP, Planes, build_pyramid, create_lattice

SIGNATURE_SIZE = 1500
SIGNATURE_STEP = 8
SIGNATURE_MARGIN = 0.08  # of each side, which another tile may not cover
# Of two alignments that fit a symmetric print equally, the one with the smaller offset wins.
OFFSET_PENALTY_PER_PX = 0.01


class TemplatePlacement(NamedTuple):
    """The deviation of a print from its usual position on the part."""

    offset: np.ndarray  # (x, y) in pixels, along the axes of the print
    angle: float  # radians

    def scale(self, relative_variance: float) -> "TemplatePlacement":
        """Allow for the error of the usual position: 1 + 1/n against n other parts, 1 - 1/n within n."""
        return TemplatePlacement(self.offset / relative_variance**0.5, self.angle / relative_variance**0.5)


@dataclass(frozen=True)
class TemplateCanvas:
    """The geometry that all templates of a product share."""

    type_key: ClassVar[str] = "print_canvas"
    schema_version: ClassVar[int] = 1

    face_shape: tuple[int, int]
    top_level: int  # of the pyramids
    margin: int = 0  # pixels around the face, for the print offset; a multiple of BASE_STEP

    @property
    def luma_shape(self) -> tuple[int, ...]:
        return tuple(
            -((side + 2 * self.margin) // -MESH_STEP) * MESH_STEP // LUMA_STEP for side in self.face_shape
        )

    @property
    def centre(self) -> np.ndarray:
        return get_centre(self.face_shape) + self.margin - 0.5

    def crop_face(self, plane: np.ndarray, step: int) -> np.ndarray:
        rows, columns = (-(side // -step) for side in self.face_shape)
        return plane[self.margin // step :, self.margin // step :][:rows, :columns]

    def create_pyramid(self, luma: np.ndarray) -> ImagePyramid:
        base = self.crop_face(cv2.pyrDown(luma), BASE_STEP)
        return ImagePyramid.from_base(base, float(self.margin), self.face_shape, self.top_level)

    def create_nominal_transform(self, quarter_turns: int, face_shape: tuple[int, ...]) -> np.ndarray:
        """Return the transform to the face coordinates of a part whose print is not offset."""
        return create_rotation(90 * quarter_turns, self.centre, get_centre(face_shape))

    def measure_placement(
        self, transform: np.ndarray, quarter_turns: int, face_shape: tuple[int, ...]
    ) -> TemplatePlacement:
        deviation = np.linalg.solve(self.create_nominal_transform(quarter_turns, face_shape), transform)
        angle = np.arctan2(deviation[1, 0] - deviation[0, 1], deviation[0, 0] + deviation[1, 1])
        return TemplatePlacement(transform_points(deviation, self.centre) - self.centre, float(angle))

    def compute_signature(self, luma: np.ndarray) -> np.ndarray:
        """Return samples of the mid-scale detail, which tell apart the faces of one layout."""
        level = build_pyramid(luma, 3)[-1]
        # The median keeps a few strong lines, such as grout, from dominating their surroundings.
        background = cv2.GaussianBlur(cv2.medianBlur(level, 5), (0, 0), 1.5)
        detail = self.crop_face(level - background, SIGNATURE_STEP)
        fractions = SIGNATURE_MARGIN + (1 - 2 * SIGNATURE_MARGIN) * create_lattice(SIGNATURE_SIZE)
        return detail[*(fractions * detail.shape).astype(int).T]


@dataclass(frozen=True, eq=False)
class FaceTemplate:
    type_key: ClassVar[str] = "print_face"
    schema_version: ClassVar[int] = 1

    number: int
    sample_count: int  # of the good parts that show it
    averaged_count: int  # of those in the template
    planes: Planes  # int16
    weights: list[np.ndarray]  # uint16: each band's inverse standard deviation; 0 in the first if not covered
    signature: np.ndarray
    max_mismatch: float  # standard deviations over most of a part, beyond which it has another face

    @property
    def coverage(self) -> np.ndarray:
        return cv2.convertScaleAbs(self.weights[0], alpha=255)


@dataclass(frozen=True, eq=False)
class TemplateLayout:
    """Faces with one dominant pattern, such as the worn variants of a geometric decor. Most have one face."""

    type_key: ClassVar[str] = "print_layout"
    schema_version: ClassVar[int] = 1

    pyramid: ImagePyramid
    faces: list[FaceTemplate]

    @property
    def sample_count(self) -> int:
        return sum(face.sample_count for face in self.faces)


def compute_signature_distances(signature: np.ndarray, references: Sequence[np.ndarray]) -> np.ndarray:
    """Return the median difference from each reference, in nepers, after allowing for the ink density."""
    stack = np.stack(references)
    inliers = stack
    for _ in range(2):
        gains = np.clip(inliers @ signature / (np.einsum("ij,ij->i", inliers, stack) + 1e-12), 0.75, 1.33)
        errors = np.abs(signature - gains[:, None] * stack)
        distances = np.partition(errors, len(signature) // 2)[:, len(signature) // 2]
        inliers = stack * (errors < 5 * distances[:, None])
    return distances


def penalize_offset(distance: float, placement: TemplatePlacement) -> float:
    return float(distance * (1 + OFFSET_PENALTY_PER_PX * np.linalg.norm(placement.offset)))
