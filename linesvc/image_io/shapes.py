"""Defects that an annotation file gives as geometry, and their rasterisation.

Pixel (0, 0) spans the coordinates 0 to 1, as in COCO, so a rectangle covers the same pixels in every format.
"""

import warnings
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from linesvc.image_io.decoding import apply_orientation, check_pixel_count, convert_errors, read_header
from linesvc.image_io.masks import check_annotated_shape

LINE_WIDTH_PX = 3  # of a defect that was drawn as a line or a point
ELLIPSE_VERTEX_COUNT = 48

warnings.filterwarnings("ignore", "__array__ implementation", DeprecationWarning, "pycocotools")


@dataclass(frozen=True)
class Polygon:
    coordinates: tuple[float, ...]  # x0, y0, x1, y1, ...
    is_closed: bool = True  # False for a polyline or a point
    is_normalized: bool = False  # in fractions of the image's width and height

    def __post_init__(self) -> None:
        # The comparison is false for NaN too.
        if not self.coordinates or len(self.coordinates) % 2 or not sum(map(abs, self.coordinates)) < 1e12:
            raise ValueError(f"expected pairs of finite coordinates, not {self.coordinates[:8]}")

    @classmethod
    def from_box(cls, x0: float, y0: float, x1: float, y1: float, is_normalized: bool = False) -> Self:
        return cls((x0, y0, x1, y0, x1, y1, x0, y1), is_normalized=is_normalized)

    @classmethod
    def from_ellipse(cls, x: float, y: float, x_radius: float, y_radius: float) -> Self:
        angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)
        points = np.column_stack([x + x_radius * np.cos(angles), y + y_radius * np.sin(angles)])
        return cls(tuple(points.ravel().tolist()))

    def rotate(self, angle: float) -> "Polygon":
        """Rotate about the centre by `angle` degrees, clockwise on screen."""
        if not angle:
            return self
        points = np.reshape(self.coordinates, (-1, 1, 2)).astype(float)
        matrix = cv2.getRotationMatrix2D(points.mean(axis=(0, 1)).tolist(), -angle, 1)
        return Polygon(tuple(cv2.transform(points, matrix).ravel().tolist()))

    def draw_shape(self, mask: np.ndarray) -> None:
        size = np.array(mask.shape[::-1])
        points = np.reshape(self.coordinates, (-1, 2)) * (size if self.is_normalized else 1.0)
        if (points.min(axis=0) > size).any() or (points.max(axis=0) < 0).any():
            raise ValueError(f"a shape at {points[0].tolist()} is outside the image of {size[0]} x {size[1]}")
        points = points.clip(-size, 2 * size)  # the rasteriser's memory grows with the perimeter
        if self.is_closed and len(points) > 2:
            filled = coco_mask.decode(coco_mask.frPyObjects([points.ravel().tolist()], *mask.shape))
            if filled.any():
                mask |= filled[..., 0]
                return
        # A polygon that contains no pixel centre is drawn as its outline.
        vertices = np.vstack([points, points[-1:]]).clip(0, size - 1).astype(np.int32)
        cv2.polylines(mask, [vertices], self.is_closed, 1, 1 if self.is_closed else LINE_WIDTH_PX - 1)


@dataclass(frozen=True)
class RunLengths:
    """Alternating runs of background and defect, in a rectangle of the image."""

    counts: tuple[int, ...] | str  # a string in COCO's compression
    shape: tuple[int, int]
    origin: tuple[int, int] | None = None  # x, y. None: the whole image, in COCO's column-major order.

    def draw_shape(self, mask: np.ndarray) -> None:
        check_pixel_count(*self.shape)
        if self.origin is None and self.shape != mask.shape:
            raise ValueError(f"the RLE has the shape {self.shape}, but its image has {mask.shape}")
        if isinstance(self.counts, str):
            encoded = {"counts": self.counts, "size": self.shape}
            bitmap = coco_mask.decode(encoded)
            if bitmap.sum() != coco_mask.area(encoded):  # it leaves the rest uninitialised
                raise ValueError(f"the RLE does not cover its shape {self.shape}")
        else:
            if (count := sum(self.counts)) != self.shape[0] * self.shape[1] or min(self.counts) < 0:
                raise ValueError(f"the RLE has {count} pixels, but its shape is {self.shape}")
            values = np.repeat(np.arange(len(self.counts)) % 2 == 1, self.counts)
            bitmap = values.reshape(self.shape, order="C" if self.origin else "F")
        _paste_bitmap(mask, bitmap, self.origin or (0, 0))


@dataclass(frozen=True)
class Bitmap:
    png: bytes
    origin: tuple[int, int]  # x, y

    def draw_shape(self, mask: np.ndarray) -> None:
        image_file = Image.open(BytesIO(self.png), formats=["PNG"])
        check_pixel_count(*image_file.size)
        _paste_bitmap(mask, np.asarray(image_file.convert("L")) > 0, self.origin)


Shape = Polygon | RunLengths | Bitmap


@dataclass(frozen=True)
class ShapeDrawing:
    """The shapes of one image in one annotation file."""

    source: Path
    shapes: tuple[Shape, ...]
    image_shape: tuple[int, int] | None = None  # the height and width that the file gives

    def rasterize(self, image_path: Path) -> np.ndarray:
        """Return a boolean mask, aligned with `read_image(image_path)`."""
        shape = self.image_shape or read_header(image_path)[0]
        orientation = check_annotated_shape(shape, image_path, self.source)
        mask = np.zeros(shape, np.uint8)
        with convert_errors(f"{self.source}, for {image_path.name}"):
            for item in self.shapes:
                item.draw_shape(mask)
        return apply_orientation(mask > 0, orientation)


def _paste_bitmap(mask: np.ndarray, bitmap: np.ndarray, origin: tuple[int, int]) -> None:
    x, y = origin
    bitmap = bitmap[max(0, -y) :, max(0, -x) :]
    target = mask[max(0, y) :, max(0, x) :][: bitmap.shape[0], : bitmap.shape[1]]
    target |= bitmap[: target.shape[0], : target.shape[1]]
