"""Captures and their labels."""

import time
from typing import TYPE_CHECKING, Annotated, cast

from fastapi import APIRouter, Query, Response
from pydantic import Field

from linesvc.results import Outcome
from linesvc.samples import Box
from linesvc.services import captures, labels
from linesvc.services.captures import CaptureDetails
from linesvc.services.context import UserContext
from linesvc.web.dependencies import CurrentUser, RequestBody, ResultLimit, ResultOffset
from linesvc.web.openapi import TypedRoute, describe_media_types

if TYPE_CHECKING:
    from linesvc.services.capture_images import Layer

IMAGE_RESPONSES = describe_media_types("image/png", "image/jpeg")

MaxSide = Annotated[int | None, Query(ge=16, le=2048)]
CropBox = Annotated[str | None, Query(pattern=r"^([0-9]{1,6},){3}[0-9]{1,6}$", description="x0,y0,x1,y1")]

router = APIRouter(prefix="/api/captures", tags=["captures"], route_class=TypedRoute)


class LabelRequest(RequestBody):
    kind: str | None
    grade: str | None = None
    boxes: list[Box] = Field(default_factory=list, max_length=100)
    complete: bool = False
    revision: int | None = None  # the one that the user saw
    teaching: bool = False


class UndoRequest(RequestBody):
    revision: int | None = None


@router.get("")
def search_captures(
    user: CurrentUser,
    before: Annotated[float | None, Query(allow_inf_nan=False)] = None,
    plc_id: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    verdict: Outcome | None = None,
    lot: str | None = None,
    recipe: Annotated[int | None, Query(ge=0, le=65535)] = None,
    limit: ResultLimit = 50,
    offset: ResultOffset = 0,
) -> list[CaptureDetails]:
    before = time.time() + 1 if before is None else before
    return captures.search_captures(
        user.data_directory, before, plc_id, verdict, limit, offset=offset, lot=lot, recipe_number=recipe
    )


@router.get("/{key}")
def get_capture(user: CurrentUser, key: str) -> CaptureDetails:
    return captures.get_capture(user.data_directory, key)


@router.get("/{key}/image", response_class=Response, responses=IMAGE_RESPONSES)
def get_image(user: CurrentUser, key: str, side: MaxSide = None, box: CropBox = None) -> Response:
    """Return a lossless PNG, or with `side` a JPEG whose longer side is at most that many pixels."""
    return _render_layer(user, key, "image", side, box)


@router.get("/{key}/anomaly-map", response_class=Response, responses=describe_media_types("image/png"))
def get_anomaly_map(user: CurrentUser, key: str, side: MaxSide = None, box: CropBox = None) -> Response:
    """Return a translucent overlay for the image."""
    return _render_layer(user, key, "anomaly-map", side, box)


@router.get("/{key}/template", response_class=Response, responses=IMAGE_RESPONSES)
def get_template(user: CurrentUser, key: str, side: MaxSide = None, box: CropBox = None) -> Response:
    """Return the template of the part's printed face, aligned with the image."""
    return _render_layer(user, key, "template", side, box)


@router.get("/{key}/part", response_class=Response, responses=IMAGE_RESPONSES)
def get_part_image(user: CurrentUser, key: str, side: MaxSide = None, box: CropBox = None) -> Response:
    """Return the upright part, in the coordinates of regions and of a defect's `position`."""
    return _render_layer(user, key, "part", side, box)


@router.put("/{key}/label")
def set_label(user: CurrentUser, key: str, body: LabelRequest) -> CaptureDetails:
    label = labels.set_label(
        user,
        key,
        body.kind,
        body.grade,
        body.boxes,
        body.complete,
        expected_revision=body.revision,
        is_training_set=body.teaching,
    )
    return CaptureDetails.from_label(label)


@router.post("/{key}/undo")
def undo_label(user: CurrentUser, key: str, body: UndoRequest | None = None) -> CaptureDetails:
    return CaptureDetails.from_label(labels.undo_label(user, key, body.revision if body else None))


def _render_layer(
    user: UserContext, key: str, layer: "Layer", max_side_px: int | None, box_text: str | None
) -> Response:
    from linesvc.services.capture_images import render_layer  # Importing OpenCV would delay startup.

    box = cast(Box, tuple(map(int, box_text.split(",")))) if box_text else None
    image = render_layer(user.data_directory, key, layer, max_side_px, box)
    height, width = image.original_shape[:2]
    return Response(image.content, media_type=image.media_type, headers={"x-image-size": f"{width}x{height}"})
