"""A labelled image, as the trainers and the evaluator receive it.

`image_io` is imported on first use, so that processes that only handle labels do not load OpenCV.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from linesvc.image_io import PixelEncoding
    from linesvc.image_io.shapes import ShapeDrawing

GOOD_LABEL = "good"
Box = tuple[int, int, int, int]  # x0, y0, x1, y1 in pixels; x1 and y1 are exclusive
MAX_CACHED_BYTES = 512 << 20


class _ImageCache:
    """Keeps the first images that fit. Every pass over a dataset is cyclic, so eviction would only miss."""

    def __init__(self) -> None:
        self.images: dict[object, np.ndarray] = {}
        self._lock = threading.Lock()
        self._user_count = self._free_bytes = 0

    def add_image(self, key: object, image: np.ndarray) -> None:
        with self._lock:
            if image.nbytes <= self._free_bytes and key not in self.images:
                self.images[key] = image
                self._free_bytes -= image.nbytes

    @contextmanager
    def activate(self, max_bytes: int = MAX_CACHED_BYTES) -> Iterator[None]:
        """Within it, `Sample.load_image` decodes a file once. Overlapping users share the first's budget."""
        with self._lock:
            self._free_bytes = self._free_bytes if self._user_count else max_bytes
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                if not self._user_count:
                    self.images, self._free_bytes = {}, 0


_image_cache = _ImageCache()
cache_images = _image_cache.activate


@dataclass(frozen=True)
class Sample:
    path: Path
    label: str | None  # GOOD_LABEL, a defect class, or None for a part that has only a grade
    mask_path: Path | None = None
    boxes: tuple[Box, ...] = ()
    is_fully_annotated: bool = True  # False: pixels outside the mask and the boxes are unlabelled
    use_for_calibration: bool = True  # False excludes a good part from threshold calibration
    grade: str | None = None
    drawings: tuple["ShapeDrawing", ...] = ()  # from annotation files
    encoding: "PixelEncoding | None" = None

    @property
    def is_good(self) -> bool:
        return self.label == GOOD_LABEL

    @property
    def is_defective(self) -> bool:
        return self.label not in (GOOD_LABEL, None)

    @property
    def is_localized(self) -> bool:
        return bool(self.mask_path or self.boxes or self.drawings)

    def load_image(self) -> np.ndarray:
        from linesvc.image_io import UNKNOWN_ENCODING, read_image

        key = (self.path, self.encoding)
        if (image := _image_cache.images.get(key)) is None:
            image = read_image(self.path, self.encoding or UNKNOWN_ENCODING)
            _image_cache.add_image(key, image)
        return image

    def load_mask(self) -> np.ndarray | None:
        """Return the union of the mask file, the boxes and the drawings, as a boolean array.

        Return None if no pixel is annotated, because an empty mask does not localise the defect.
        """
        from linesvc.image_io import read_mask, read_shape

        if self.mask_path is not None:
            mask = read_mask(self.mask_path, self.path)
        elif self.is_localized:
            mask = np.zeros(read_shape(self.path), bool)
        else:
            return None
        for x0, y0, x1, y1 in self.boxes:
            mask[max(y0, 0) : max(y1, 0), max(x0, 0) : max(x1, 0)] = True
        for drawing in self.drawings:
            mask |= drawing.rasterize(self.path)
        return mask if mask.any() else None
