"""Training of the print template scorer. Each good part is calibrated against the others of its face."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from linesvc.models.print_template import noise_model
from linesvc.models.print_template.applicability import find_repeating_faces
from linesvc.models.print_template.defect_masking import mask_defects
from linesvc.models.print_template.face_counter import FaceCounter, FaceCoverage
from linesvc.models.print_template.face_stack import FaceStack, inflate_variances, measure_spot_energies
from linesvc.models.print_template.layout_plan import FacePlan, number_faces, plan_layouts
from linesvc.models.print_template.planes import decode_planes, encode_planes
from linesvc.models.print_template.registration import sample_part
from linesvc.models.print_template.responses import compute_responses, measure_mismatch, standardize_bands
from linesvc.models.print_template.score_maps import (
    ResponseDeviations,
    ResponseGrid,
    VariationModel,
    create_deviation_maps,
    create_response_maps,
)
from linesvc.models.print_template.scorer import NumberedFace, PrintHyperparameters, PrintTemplateScorer
from linesvc.models.print_template.template import FaceTemplate, TemplateCanvas, TemplateLayout
from linesvc.models.trainer import FittedScorer, TrainingPart, TrainingSet
from linesvc.parallel import Progress, parallel_map
from linesvc.postprocessing.score_map import ScoreMap
from linesvc.preprocessing.part_image import PartImage

MAX_NOISE_FACE_COUNT = 12  # from which the noise model is fitted
MAX_STACK_PIXELS = 100e6  # of the parts that are in memory for one face, if there are more than three
# A training tile is masked where a response exceeds the median peak by this ratio, within these bounds.
MASKING_RATIO, MIN_MASKING_Z, MAX_MASKING_Z = 1.5, 6, 12
# The least variation that is assumed, since the training tiles may all be from one minute of production.
MIN_VARIATION = VariationModel(offset_px=(1.0, 1.0), angle=0.002, log_contrast=0.04, chroma=0.015)
# Another face has this multiple of the mismatch of the face's good tiles, taken from MIN_MISMATCH to 1.
MISMATCH_RATIO, MIN_MISMATCH = 2.2, 0.45
MAX_LISTED_COUNT = 5  # of files or faces in one note


class LoadedFace(NamedTuple):
    plan: FacePlan
    stack: FaceStack
    grids: list[ResponseGrid]


class FittedFace(NamedTuple):
    template: FaceTemplate
    held_out_maps: dict[int, list[ScoreMap]]  # by index in the good parts
    masked_indices: list[int]  # likewise


@dataclass(frozen=True)
class FaceFitter:
    """What is pooled over the faces, and the fit of one face given that."""

    canvas: TemplateCanvas
    noise_coefficients: list[np.ndarray]
    masking_limits: dict[str, float]
    variation: VariationModel
    max_slope: float

    def fit_face(self, face: LoadedFace) -> FittedFace:
        plan, stack, grids = face
        average = stack.compute_average()
        variances = noise_model.predict_variances(average.planes, average.coverage, self.noise_coefficients)
        masked_indices, disputed = mask_defects(stack, variances, self.masking_limits, self.max_slope)
        if masked_indices:
            average = stack.compute_average()
            variances = noise_model.predict_variances(
                average.planes, average.coverage, self.noise_coefficients
            )
        held_out = list(stack.hold_out_parts(apply_masks=False))
        energies = [
            measure_spot_energies(standardize_bands(item.bands, item.average.compute_weights(variances)))
            for item in held_out
        ]
        held_out_maps, mismatches = {}, []
        for index, item in enumerate(held_out):
            # A difference between two parts shows in both, so it takes three others to measure a spot.
            others = energies[:index] + energies[index + 1 :] if len(energies) > 3 else []
            weights = item.average.compute_weights(inflate_variances(variances, others))
            bands = standardize_bands(item.bands, weights)
            responses = compute_responses(bands, self.max_slope)
            mismatches.append(measure_mismatch(bands))
            held_out_maps[plan.members[index].part_index] = [
                *create_response_maps(responses, grids[index]),
                *create_deviation_maps(
                    plan.measure_deviations(index, item.residual, len(grids)), self.variation
                ),
            ]
        final_variances = inflate_variances(variances, energies if len(energies) > 2 else [])
        if disputed.any():  # either version of the spot passes
            for variance, *band_energies in zip(final_variances, *energies, strict=True):
                inside = cv2.resize(
                    disputed.astype(np.float32), variance.shape[::-1], interpolation=cv2.INTER_AREA
                )
                variance *= np.maximum(1, inside * np.maximum.reduce(band_energies) / 4)
        template = FaceTemplate(
            number=0,
            sample_count=len(plan.members),
            averaged_count=len(grids),
            planes=encode_planes(average.planes),
            weights=average.compute_weights(final_variances),
            signature=self.canvas.compute_signature(average.planes[0]),
            max_mismatch=MISMATCH_RATIO * float(np.clip(np.median(mismatches or 1), MIN_MISMATCH, 1)),
        )
        return FittedFace(
            template, held_out_maps, [plan.members[i].part_index for i in sorted(masked_indices)]
        )


def fit_scorer(
    training_set: TrainingSet, hyperparameters: PrintHyperparameters, progress: Progress
) -> FittedScorer | None:
    """Return None unless the good parts show a set of faces that repeat."""
    parts = [part for part in training_set.parts if part.sample.is_good]
    if (counter := find_repeating_faces(training_set.parts, progress)) is None:
        return None
    canvas, plans = plan_layouts(counter, hyperparameters.numbered_faces)
    max_count = min(
        hyperparameters.max_averaged_count, max(3, int(MAX_STACK_PIXELS / np.prod(canvas.face_shape)))
    )
    load_face = partial(_load_face, parts, canvas, max_count)

    plans.sort(key=lambda plan: len(plan.members) < 2)
    noise_plans, other_plans = plans[:MAX_NOISE_FACE_COUNT], plans[MAX_NOISE_FACE_COUNT:]
    noise_faces = list(parallel_map(load_face, noise_plans, "Aligning the faces", progress))
    fitter = _fit_pooled_statistics(canvas, plans, noise_faces)
    fitted = list(parallel_map(fitter.fit_face, noise_faces, "Averaging the faces", progress))
    del noise_faces
    fitted += parallel_map(
        lambda plan: fitter.fit_face(load_face(plan)), other_plans, "Averaging the faces", progress
    )

    layouts = []
    for layout_index in range(len(counter.clusters)):
        faces = [
            item.template
            for plan, item in zip(plans, fitted, strict=True)
            if plan.layout_index == layout_index
        ]
        layouts.append(TemplateLayout(canvas.create_pyramid(decode_planes(faces[0].planes[:1])[0]), faces))
    layouts = number_faces(layouts, hyperparameters.numbered_faces)
    numbered = [
        NumberedFace(face.number, item.pyramid, face.signature) for item in layouts for face in item.faces
    ]
    scorer = PrintTemplateScorer(
        canvas, layouts, fitter.variation, fitter.max_slope, replace(hyperparameters, numbered_faces=numbered)
    )
    held_out_maps = _collect_held_out_maps(parts, counter, plans, fitted)
    masked = [parts[index] for item in fitted for index in item.masked_indices]
    notes = list(_describe_faces(scorer, counter.coverage, masked))
    return FittedScorer(
        scorer, partial(_get_out_of_fold_maps, scorer, held_out_maps), notes, is_dominant=True
    )


def _load_face(
    parts: Sequence[TrainingPart], canvas: TemplateCanvas, max_count: int, plan: FacePlan
) -> LoadedFace:
    members = plan.members[:max_count]
    images = [parts[member.part_index].load_part() for member in members]
    first = images[0] if plan.anchor is members[0] else parts[plan.anchor.part_index].load_part()
    anchor = sample_part(first, plan.anchor.transform, canvas.luma_shape)
    stack = FaceStack.from_parts(images, [member.transform for member in members], anchor)
    grids = [
        ResponseGrid.from_surface(image.surface, item.transform)
        for image, item in zip(images, stack.aligned, strict=True)
    ]
    return LoadedFace(plan, stack, grids)


def _fit_pooled_statistics(
    canvas: TemplateCanvas, plans: Sequence[FacePlan], faces: Sequence[LoadedFace]
) -> FaceFitter:
    samples, deviations, probes = [], list[ResponseDeviations](), []
    for plan, stack, grids in faces:
        average = stack.compute_average()
        features = list(noise_model.compute_features(average.planes, average.coverage))
        for index, item in enumerate(stack.hold_out_parts(apply_masks=False)):
            samples.append(
                list(map(noise_model.sample_noise, features, item.bands, item.compute_valid_gains()))
            )
            deviations.append(plan.measure_deviations(index, item.residual, len(grids)))
            if index < MAX_NOISE_FACE_COUNT // len(faces):
                probes.append(item)
    coefficients = [noise_model.fit_coefficients(band_samples) for band_samples in zip(*samples, strict=True)]

    placements = [placement for plan in plans for placement in plan.list_scaled_placements()]
    angles = [placement.angle for placement in placements]
    x_std, y_std = map(
        _estimate_std, zip(*(p.offset for p in placements), strict=True), MIN_VARIATION.offset_px
    )
    variation = VariationModel(
        (x_std, y_std),
        _estimate_std(angles, MIN_VARIATION.angle),
        _estimate_std([item.log_contrast for item in deviations], MIN_VARIATION.log_contrast),
        _estimate_std([item.chroma for item in deviations], MIN_VARIATION.chroma),
    )
    max_slope = 2 * variation.angle

    peaks: dict[str, list[float]] = {}
    for item in probes:
        variances = noise_model.predict_variances(item.average.planes, item.average.coverage, coefficients)
        bands = standardize_bands(item.bands, item.average.compute_weights(variances))
        for response in compute_responses(bands, max_slope):
            peaks.setdefault(response.name, []).append(float(np.abs(response.values).max()))
    limits = {
        name: float(np.clip(MASKING_RATIO * np.median(values), MIN_MASKING_Z, MAX_MASKING_Z))
        for name, values in peaks.items()
    }
    return FaceFitter(canvas, coefficients, limits, variation, max_slope)


def _estimate_std(deviations: Sequence[float], minimum: float) -> float:
    """From the upper quartile of the magnitudes, which a few defective tiles do not move."""
    return max(minimum, float(np.quantile(np.abs(deviations), 0.75)) / 1.15)


def _collect_held_out_maps(
    parts: Sequence[TrainingPart],
    counter: FaceCounter,
    plans: Sequence[FacePlan],
    fitted: Sequence[FittedFace],
) -> dict[int, list[ScoreMap]]:
    """Return the maps of the parts in the templates, by `TrainingPart.index`."""
    maps = {index: score_maps for item in fitted for index, score_maps in item.held_out_maps.items()}
    # The only part of a face has nothing to be compared with, so it takes the median scores.
    typical = [
        ScoreMap.from_scalar(
            column[0].spec, float(np.median([item.compute_image_score() for item in column]))
        )
        for column in zip(*maps.values(), strict=True)
    ]
    maps |= {plan.members[0].part_index: typical for plan in plans if len(plan.members) == 1}
    for cluster in counter.clusters:
        for copy, original in cluster.grouping.copies.items():
            if original in maps:
                maps[copy] = [ScoreMap.from_scalar(m.spec, m.compute_image_score()) for m in maps[original]]
    return {parts[index].index: score_maps for index, score_maps in maps.items()}


def _get_out_of_fold_maps(
    scorer: PrintTemplateScorer,
    held_out_maps: dict[int, list[ScoreMap]],
    training_part: TrainingPart,
    part: PartImage,
) -> list[ScoreMap]:
    return held_out_maps.get(training_part.index) or scorer.compute_score_maps(part)


def _describe_faces(
    scorer: PrintTemplateScorer, coverage: FaceCoverage, masked: Sequence[TrainingPart]
) -> Iterator[str]:
    counts = [face.sample_count for face in scorer.faces]
    count_range = f"{min(counts)} to {max(counts)}" if min(counts) < max(counts) else min(counts)
    yield (
        f"The good parts show {len(counts)} printed {'faces' if len(counts) > 1 else 'face'}, {count_range} "
        "times each. A part is compared with the template of its own face, and an unknown face is rejected."
    )
    if singletons := [face.number for face in scorer.faces if face.sample_count == 1]:
        yield (
            f"New faces are still appearing: about {coverage.unseen_fraction:.0%} of parts may have one "
            "that is not in the training set. Add more parts. Seen only once, so that a defect on that part "
            f"would be in the template: face {_format_list(singletons)}."
        )
    if masked:
        paths = sorted(part.sample.path for part in masked)
        yield (
            f"{len(masked)} of the good parts differ from the others of their face in places, which were "
            f"kept out of the templates: {_format_list(paths)}."
        )


def _format_list(items: Sequence[object]) -> str:
    remainder = f" and {len(items) - MAX_LISTED_COUNT} more" * (len(items) > MAX_LISTED_COUNT)
    return ", ".join(map(str, items[:MAX_LISTED_COUNT])) + remainder
