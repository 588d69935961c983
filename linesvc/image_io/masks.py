"""Reading defect masks."""

from pathlib import Path

import numpy as np

from linesvc.errors import ImageError
from linesvc.image_io.decoding import (
    DecodedFile,
    apply_orientation,
    decode_file,
    is_transposed_image,
    read_header,
)


def read_mask(path: Path, image_path: Path) -> np.ndarray:
    """Return the mask at `path` as a boolean array, aligned with `read_image(image_path)`."""
    decoded = decode_file(path)
    mask = apply_orientation(find_foreground(decoded), decoded.orientation)
    return apply_orientation(mask, check_annotated_shape(mask.shape, image_path, path))


def check_annotated_shape(shape: tuple[int, ...], image_path: Path, source: Path) -> int:
    """Return the orientation that maps an annotation of `shape` to its image, or raise `ImageError`."""
    image_shape, orientation = read_header(image_path)
    if shape == image_shape:
        return 1
    if (
        is_transposed_image(orientation) and shape == image_shape[::-1]
    ):  # drawn in an editor that ignores EXIF
        return orientation
    raise ImageError(
        f"{source}: the mask is {shape[1]} x {shape[0]}, but its image is {image_shape[1]} x {image_shape[0]}"
        f" ({image_path.name})"
    )


def find_foreground(decoded: DecodedFile) -> np.ndarray:
    """Return which pixels of a mask file are defects."""
    levels = decoded.pixels.max(axis=2) if decoded.pixels.ndim == 3 else decoded.pixels
    mask = levels > (levels.max() // 2 if decoded.is_lossy else 0)  # JPEG ringing is not a defect
    if (alpha := decoded.alpha) is not None and alpha.min() == 0:  # on a transparent layer, maybe in black
        opaque = alpha > 0
        if (mask & opaque).any():
            return mask & opaque
        if opaque.any() or mask.all():
            return opaque
    # Index 0 is the background in any colour, unless an optimiser has moved a prevailing black elsewhere.
    if (indices := decoded.palette_indices) is not None and (indices == 0).sum() > (~mask).sum():
        return indices != 0
    return mask
