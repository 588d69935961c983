"""The coordinates, orientation and number of each face, from the groups that were counted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from linesvc.models.print_template.face_counter import FaceAlignment, FaceCounter, LayoutCluster
from linesvc.models.print_template.identification import (
    BASE_STEP,
    ImagePyramid,
    find_matches,
    list_quarter_turns,
)
from linesvc.models.print_template.photometry import TemplateResidual
from linesvc.models.print_template.score_maps import ResponseDeviations
from linesvc.models.print_template.scorer import NumberedFace
from linesvc.models.print_template.template import (
    TemplateCanvas,
    TemplateLayout,
    TemplatePlacement,
    compute_signature_distances,
)

MAX_MARGIN_FRACTION = 0.05  # of the shorter side


class FacePlan(NamedTuple):
    layout_index: int
    layout_sample_count: int
    members: list[FaceAlignment]  # from print coordinates
    anchor: FaceAlignment  # the part whose warp all templates of the layout share

    def list_scaled_placements(self) -> list[TemplatePlacement]:
        """Scale each for being measured from a mean that includes it. A single part gives none."""
        if self.layout_sample_count < 2:
            return []
        return [member.placement.scale(1 - 1 / self.layout_sample_count) for member in self.members]

    def measure_deviations(
        self, index: int, residual: TemplateResidual, averaged_count: int
    ) -> ResponseDeviations:
        return ResponseDeviations.create(
            self.list_scaled_placements()[index], residual, 1 - 1 / averaged_count
        )


def plan_layouts(
    counter: FaceCounter, numbered_faces: Sequence[NumberedFace]
) -> tuple[TemplateCanvas, list[FacePlan]]:
    """Put each print where it lies on average, on a canvas whose margin covers nearly every offset."""
    assert counter.canvas
    canvas = counter.canvas
    if numbered_faces and 0 not in list_quarter_turns(canvas.face_shape, numbered_faces[0].pyramid.shape):
        canvas = replace(canvas, face_shape=canvas.face_shape[::-1])
    references = _list_pyramids(numbered_faces, canvas)
    orientations = [_select_orientation(cluster, canvas, references) for cluster in counter.clusters]

    def create_plans(canvas: TemplateCanvas) -> list[FacePlan]:
        return [
            plan
            for index, (cluster, orientation) in enumerate(zip(counter.clusters, orientations, strict=True))
            for plan in _plan_layout(index, cluster, orientation, canvas)
        ]

    reaches = [
        np.abs(member.placement.offset).max() + abs(member.placement.angle) * max(canvas.face_shape) / 2
        for plan in create_plans(canvas)
        for member in plan.members
    ]
    margin = min(np.quantile(reaches, 0.9), MAX_MARGIN_FRACTION * min(canvas.face_shape))
    canvas = replace(canvas, margin=BASE_STEP * int(np.ceil(margin / BASE_STEP)))
    return canvas, create_plans(canvas)


def number_faces(
    layouts: list[TemplateLayout], numbered_faces: Sequence[NumberedFace]
) -> list[TemplateLayout]:
    """Give each face the number of the former face that it matches. New faces follow the highest number."""
    references = _list_pyramids(numbered_faces, layouts[0].pyramid)
    unused = {face.number: face for face in numbered_faces}
    new_numbers = count(max(unused, default=0) + 1)
    numbered_layouts = []
    for layout in layouts:
        matched = [references[match.reference_index] for match in find_matches(layout.pyramid, references)]
        pairs = sorted(
            (float(compute_signature_distances(face.signature, [former.signature])[0]), former.number, index)
            for former in unused.values()
            if former.pyramid in matched
            for index, face in enumerate(layout.faces)
        )
        numbers: dict[int, int] = {}
        for _, number, index in pairs:
            if index not in numbers and number in unused:
                numbers[index] = unused.pop(number).number
        faces = [
            replace(face, number=numbers.get(i) or next(new_numbers)) for i, face in enumerate(layout.faces)
        ]
        numbered_layouts.append(replace(layout, faces=faces))
    return numbered_layouts


def _list_pyramids(
    numbered_faces: Sequence[NumberedFace], query: TemplateCanvas | ImagePyramid
) -> list[ImagePyramid]:
    """Return the distinct former pyramids that have the levels of `query`."""
    return list(dict.fromkeys(f.pyramid for f in numbered_faces if f.pyramid.top_level == query.top_level))


def _select_orientation(
    cluster: LayoutCluster, canvas: TemplateCanvas, references: list[ImagePyramid]
) -> int:
    """Return the quarter turns of the template from the first part: as formerly, or as most parts lie."""
    allowed = list_quarter_turns(canvas.face_shape, cluster.pyramid.shape)
    former = [-match.quarter_turns % 4 for match in find_matches(cluster.pyramid, references)]
    common = Counter(member.quarter_turns for face in cluster.grouping.faces for member in face).most_common()
    return next(turns for turns in (*former, *(turns for turns, _ in common), *allowed) if turns in allowed)


def _plan_layout(
    layout_index: int, cluster: LayoutCluster, orientation: int, canvas: TemplateCanvas
) -> list[FacePlan]:
    faces = [
        [member._replace(quarter_turns=(member.quarter_turns - orientation) % 4) for member in face]
        for face in cluster.grouping.faces
    ]
    members = [member for face in faces for member in face]
    to_canvas = np.array(
        [
            np.linalg.solve(canvas.create_nominal_transform(m.quarter_turns, m.face_shape), m.transform)
            for m in members
        ]
    )
    # The mean, without the parts whose print is far off.
    positions = (to_canvas @ [*cluster.pyramid.centre, 1])[:, :2]
    distances = np.linalg.norm(positions - np.median(positions, axis=0), axis=1)
    from_canvas = np.linalg.inv(to_canvas[distances <= 3 * np.median(distances) + 1].mean(axis=0))

    def convert_member(member: FaceAlignment) -> FaceAlignment:
        transform = member.transform @ from_canvas
        placement = canvas.measure_placement(transform, member.quarter_turns, member.face_shape)
        return member._replace(transform=transform, placement=placement)

    faces = [list(map(convert_member, face)) for face in faces]
    return [FacePlan(layout_index, len(members), face, faces[0][0]) for face in faces]
