"""Score maps from the comparison of a part with the template of its own face."""

from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from linesvc.config.rules import Rules
from linesvc.models.print_template.identification import ImagePyramid, find_matches
from linesvc.models.print_template.naming import ResidualView, classify_stripe
from linesvc.models.print_template.photometry import TemplateResidual, compute_residual
from linesvc.models.print_template.planes import Planes, decode_planes
from linesvc.models.print_template.registration import AlignedPart, register_part
from linesvc.models.print_template.responses import (
    FilterResponse,
    FilterSupport,
    compute_bands,
    compute_responses,
    measure_mismatch,
    standardize_bands,
)
from linesvc.models.print_template.score_maps import (
    BANDING_MAP,
    DEVIATION_MAPS,
    UNKNOWN_FACE_MAP,
    ResponseDeviations,
    ResponseGrid,
    VariationModel,
    create_deviation_maps,
    create_response_maps,
    create_response_specs,
)
from linesvc.models.print_template.template import (
    FaceTemplate,
    TemplateCanvas,
    TemplateLayout,
    TemplatePlacement,
    compute_signature_distances,
    penalize_offset,
)
from linesvc.postprocessing.score_map import ScoreMap
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import InspectionResult


@dataclass(frozen=True, eq=False)
class NumberedFace:
    """What a retraining needs to give a face its former number and orientation."""

    type_key: ClassVar[str] = "print_numbered_face"
    schema_version: ClassVar[int] = 1

    number: int
    pyramid: ImagePyramid
    signature: np.ndarray


@dataclass(frozen=True)
class PrintHyperparameters:
    type_key: ClassVar[str] = "print_hyperparameters"
    schema_version: ClassVar[int] = 1

    max_averaged_count: int = 10  # of good parts in one template; the others only calibrate
    min_correlation: float = 0.4  # with a face, under which a part does not show it
    numbered_faces: list[NumberedFace] = field(default_factory=list, compare=False)


class FaceIdentification(NamedTuple):
    layout: TemplateLayout
    face: FaceTemplate
    quarter_turns: int
    aligned: AlignedPart
    placement: TemplatePlacement
    template: Planes  # decoded
    coverage: np.ndarray


class TemplateComparison(NamedTuple):
    identification: FaceIdentification
    residual: TemplateResidual
    responses: list[FilterResponse]


@dataclass(frozen=True, eq=False)
class PrintTemplateScorer:
    type_key: ClassVar[str] = "print_template_scorer"
    schema_version: ClassVar[int] = 1

    canvas: TemplateCanvas
    layouts: list[TemplateLayout]
    variation: VariationModel
    max_stripe_slope: float
    hyperparameters: PrintHyperparameters = field(default_factory=PrintHyperparameters)

    @property
    def faces(self) -> list[FaceTemplate]:
        return sorted(
            (face for layout in self.layouts for face in layout.faces), key=lambda face: face.number
        )

    def compute_score_maps(self, part: PartImage) -> list[ScoreMap]:
        comparison = part.get_cached(self.compare_part)
        if isinstance(comparison, Reason):
            specs = [
                *create_response_specs(len(self.layouts[0].faces[0].planes)),
                BANDING_MAP,
                *DEVIATION_MAPS,
            ]
            return [
                *(ScoreMap.from_scalar(spec, 0) for spec in specs),
                ScoreMap.from_scalar(UNKNOWN_FACE_MAP, 1),
            ]
        identification, residual, responses = comparison
        grid = ResponseGrid.from_surface(part.surface, identification.aligned.transform)
        score_maps = create_response_maps(responses, grid)
        for index, response in enumerate(responses):
            view = ResidualView(
                residual.planes, identification.template, grid.transform, grid.shape, response.is_chroma
            )
            is_local = response.extent is FilterSupport.LOCAL
            classify = view.classify_region if is_local else partial(classify_stripe, response)
            score_maps[index] = score_maps[index]._replace(contrast=view.compute_contrast, classify=classify)
        layout, face = identification.layout, identification.face
        placement = identification.placement.scale(1 + 1 / layout.sample_count)
        deviations = ResponseDeviations.create(placement, residual, 1 + 1 / face.averaged_count)
        return [*score_maps, *create_deviation_maps(deviations, self.variation)]

    def annotate_result(self, part: PartImage, rules: Rules, result: InspectionResult) -> None:
        comparison = part.get_cached(self.compare_part)
        if isinstance(comparison, Reason):
            result.verdict = "reject"
            result.set_reason(comparison)
            return
        identification = comparison.identification
        result.face, result.face_rotation = identification.face.number, 90 * identification.quarter_turns
        if rules.mm_per_pixel:
            result.print_offset_mm = rules.mm_per_pixel * float(
                np.linalg.norm(identification.placement.offset)
            )

    def compare_part(self, part: PartImage) -> TemplateComparison | Reason:
        """Return the reason for the reject if the face is unknown."""
        if (identification := self._identify_face(part)) is None:
            limit = self.hyperparameters.min_correlation
            return Reason(
                ReasonCode.UNKNOWN_FACE, f"unknown face: no face has a correlation of {limit} with it"
            )
        face, aligned = identification.face, identification.aligned
        residual = compute_residual(
            aligned.planes, identification.template, aligned.mask & identification.coverage
        )
        bands = standardize_bands(compute_bands(residual), face.weights)
        mismatch, limit = measure_mismatch(bands), face.max_mismatch
        if mismatch > limit:
            return Reason(
                ReasonCode.UNKNOWN_FACE,
                f"unknown face: the part differs from the nearest face, {face.number}, by {mismatch:.1f} "
                f"standard deviations, maximum {limit:.1f}",
            )
        return TemplateComparison(identification, residual, compute_responses(bands, self.max_stripe_slope))

    def _identify_face(self, part: PartImage) -> FaceIdentification | None:
        query = ImagePyramid.from_part(part, self.canvas.top_level)
        pyramids = [layout.pyramid for layout in self.layouts]
        matches = find_matches(query, pyramids, self.hyperparameters.min_correlation)
        best, best_distance = None, np.inf
        for match in matches:
            layout = self.layouts[match.reference_index]
            face = layout.faces[0]
            template, coverage = decode_planes(face.planes), face.coverage
            aligned = register_part(part, match.transform, template[0], coverage)
            placement = self.canvas.measure_placement(aligned.transform, match.quarter_turns, query.shape)
            distance = 0.0
            if len(matches) > 1 or len(layout.faces) > 1:
                signature = self.canvas.compute_signature(aligned.planes[0])
                distances = compute_signature_distances(signature, [face.signature for face in layout.faces])
                distance, face = penalize_offset(distances.min(), placement), layout.faces[distances.argmin()]
            if distance < best_distance:
                if face is not layout.faces[0]:
                    template, coverage = decode_planes(face.planes), face.coverage
                best = FaceIdentification(
                    layout, face, match.quarter_turns, aligned, placement, template, coverage
                )
                best_distance = distance
        return best
