"""A part's image, and the images that explain its verdict, encoded for a browser."""

from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

import cv2
import numpy as np

from linesvc.errors import NotFoundError
from linesvc.image_io import canonicalize_image, encode_png
from linesvc.samples import Box
from linesvc.services.captures import find_image_key, get_capture, load_image
from linesvc.services.model_cache import load_model, model_lock
from linesvc.services.recipes import require_recipe
from linesvc.services.validation import validate_box
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.effective_recipe import resolve_rules
from linesvc.storage.thumbnails import downscale_image, encode_thumbnail

if TYPE_CHECKING:
    from linesvc.preprocessing.part_image import PartImage

Layer = Literal["image", "anomaly-map", "template", "part"]

THUMBNAIL_CACHE_SIZE = 64  # every open page requests the same few
LAYER_CACHE_SIZE = 3  # zooming requests many crops of one part
THRESHOLD_PIXEL_VALUE = 170  # the level of the threshold in an 8-bit anomaly map
MAX_OPACITY = 0.75


class EncodedImage(NamedTuple):
    content: bytes
    media_type: str
    original_shape: tuple[int, ...]


def render_layer(
    data_directory: DataDirectory, key: str, layer: Layer, max_side_px: int | None, box: Box | None
) -> EncodedImage:
    """Crop the layer to `box`, and reduce it to `max_side_px`.

    The result is a PNG if it is an anomaly map, has no `max_side_px`, or is a crop that fits. Else a JPEG.
    """
    key = find_image_key(data_directory, key)
    if layer == "image" and max_side_px and not box:
        return _render_thumbnail(data_directory, key, max_side_px)
    model_choice = None if layer == "image" else _choose_model(data_directory, key)
    image = _compute_layer(data_directory, key, layer, model_choice)
    original_shape = image.shape
    if box:
        validate_box(box, original_shape)
        image = image[box[1] : box[3], box[0] : box[2]]
    if layer == "anomaly-map":
        image = _colourize_levels(_downscale_levels(image, max_side_px) if max_side_px else image)
    elif max_side_px and not (box and max(image.shape[:2]) <= max_side_px):
        return EncodedImage(encode_thumbnail(image, max_side_px), "image/jpeg", original_shape)
    return EncodedImage(encode_png(image), "image/png", original_shape)


@lru_cache(THUMBNAIL_CACHE_SIZE)
def _render_thumbnail(data_directory: DataDirectory, key: str, max_side_px: int) -> EncodedImage:
    if preview := data_directory.captures.read_preview(key):
        image, original_shape = preview
    else:
        image = load_image(data_directory, key, memory_map=True)
        original_shape = image.shape
    return EncodedImage(encode_thumbnail(image, max_side_px), "image/jpeg", original_shape)


def _choose_model(data_directory: DataDirectory, key: str) -> tuple[int, int]:
    """Return the recipe and the version that inspected the part, or else the active version."""
    capture = get_capture(data_directory, key)
    recipe = require_recipe(data_directory, capture.recipe or 0)
    model_id = capture.verdict.model if capture.verdict else None
    number = next((version.number for version in recipe.versions if version.model_id == model_id), None)
    if not (number := number or recipe.active_number):
        raise NotFoundError(f"recipe {recipe.number} has no model", code="no_model", number=recipe.number)
    return recipe.number, number


@lru_cache(LAYER_CACHE_SIZE)
def _compute_layer(
    data_directory: DataDirectory, key: str, layer: Layer, model_choice: tuple[int, int] | None
) -> np.ndarray:
    if model_choice is None:
        return load_image(data_directory, key, memory_map=True)
    # Importing Numba would delay the first plain image.
    from linesvc.models.print_template.faces import find_print_scorer, render_template
    from linesvc.preprocessing.frame_validation import InvalidFrameError

    recipe = data_directory.recipes.get_recipe(model_choice[0])
    rules = resolve_rules(data_directory.config, recipe)
    with model_lock:
        model = load_model(data_directory, recipe, recipe.get_version(model_choice[1]))
        image = canonicalize_image(load_image(data_directory, key))
        if layer == "anomaly-map":
            result, scores = model.inspect_with_map(image, rules)
            if result.score is None or not result.threshold:
                raise NotFoundError(
                    f"{key} has no anomaly map: {result.reason or 'the model only grades'}",
                    code="part_not_located" if result.score is None else "no_model",
                )
            return cv2.convertScaleAbs(
                np.maximum(scores, 0, out=scores), alpha=THRESHOLD_PIXEL_VALUE / result.threshold
            )
        try:
            part = model.localizer.localize_part(image)
        except InvalidFrameError as error:
            raise NotFoundError(f"{key}: {error.reason}", code="part_not_located") from error
        if layer == "part":
            return _orient_part(part, model.inspect(image, rules).face_rotation)
        if (scorer := find_print_scorer(model.detector)) and (
            template := render_template(scorer, part)
        ) is not None:
            return template
        raise NotFoundError(f"{key} shows no printed face that its model knows", code="no_template")


def _orient_part(part: "PartImage", face_rotation_deg: int | None) -> np.ndarray:
    """Return the image that `PartCoordinates` spans: the face, with the margin that rectification trims."""
    margin = round(part.rectifier.border_margin) if part.rectifier else 0
    image = cv2.copyMakeBorder(part.face, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    return np.ascontiguousarray(np.rot90(image, (face_rotation_deg or 0) // 90))


def _downscale_levels(levels: np.ndarray, max_side_px: int) -> np.ndarray:
    """Take the maximum of each block, since averaging would hide a small defect."""
    factor = -(-max(levels.shape) // max_side_px)
    return downscale_image(cv2.dilate(levels, np.ones((factor, factor), np.uint8)), max_side_px)


def _colourize_levels(levels: np.ndarray) -> np.ndarray:
    """Return BGRA: transparent up to a third of the threshold, and fully coloured from the threshold."""
    ramp = np.arange(256, dtype=np.uint8)
    opacity = np.interp(ramp, [THRESHOLD_PIXEL_VALUE / 3, THRESHOLD_PIXEL_VALUE], [0, 255 * MAX_OPACITY])
    colours = cv2.applyColorMap(ramp, cv2.COLORMAP_TURBO).reshape(256, 3)
    palette = np.column_stack([colours, opacity.astype(np.uint8)])
    return palette.view(np.uint32)[levels].view(np.uint8)
