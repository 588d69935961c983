"""The faces of a trained model, for the operator page and the API."""

from typing import NamedTuple

import cv2
import numpy as np

from linesvc.models.print_template.affine import fit_transform, transform_points
from linesvc.models.print_template.face_counter import FaceCounter, FaceCoverage
from linesvc.models.print_template.planes import LUMA_STEP, MESH_STEP, decode_planes, render_planes
from linesvc.models.print_template.registration import create_nodes
from linesvc.models.print_template.scorer import PrintTemplateScorer
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason

__all__ = ["FaceCounter", "FaceCoverage", "FaceSummary", "find_print_scorer", "list_faces", "render_template"]

MAX_THUMBNAIL_SIZE = 256


class FaceSummary(NamedTuple):
    number: int
    sample_count: int
    thumbnail: np.ndarray  # uint8, grey or BGR


def find_print_scorer(detector: object) -> PrintTemplateScorer | None:
    """Return None unless `detector` was trained on printed faces."""
    scorers = getattr(detector, "scorers", ())
    return next((scorer for scorer in scorers if isinstance(scorer, PrintTemplateScorer)), None)


def list_faces(scorer: PrintTemplateScorer) -> list[FaceSummary]:
    summaries = []
    for face in scorer.faces:
        image = scorer.canvas.crop_face(render_planes(decode_planes(face.planes)), LUMA_STEP)
        scale = min(1, MAX_THUMBNAIL_SIZE / max(image.shape[:2]))
        thumbnail = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        summaries.append(FaceSummary(face.number, face.sample_count, thumbnail))
    return summaries


def render_template(scorer: PrintTemplateScorer, part: PartImage) -> np.ndarray | None:
    """Return the frame as uint8, with the aligned template in place of the face. None for an unknown face."""
    comparison = part.get_cached(scorer.compare_part)
    if isinstance(comparison, Reason):
        return None
    # The part minus its residual is the template with the part's light, ink density and focus.
    aligned, residual = comparison.identification.aligned, comparison.residual
    template = render_planes(
        [plane - error for plane, error in zip(aligned.planes, residual.planes, strict=True)]
    )
    positions = (
        _invert_mesh(aligned.frame_mesh, create_nodes(aligned.mask.shape), part.image.shape[:2]) / LUMA_STEP
    )
    frame = (part.image >> 8).astype(np.uint8) if part.image.itemsize == 2 else part.image.copy()
    mask = cv2.remap(residual.masks[0], positions, None, cv2.INTER_LINEAR) == 255
    return cv2.copyTo(cv2.remap(template, positions, None, cv2.INTER_CUBIC), mask.view(np.uint8), frame)


def _invert_mesh(frame_mesh: np.ndarray, nodes: np.ndarray, frame_shape: tuple[int, ...]) -> np.ndarray:
    """Return the print coordinates of each pixel of the frame."""
    to_print = fit_transform(frame_mesh, nodes)
    errors = (nodes - transform_points(to_print, frame_mesh)).astype(np.float32)
    pixels = cv2.merge(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in frame_shape[::-1])))
    positions = cv2.transform(pixels, to_print[:2])
    return positions + cv2.remap(
        errors, positions / MESH_STEP, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
    )
