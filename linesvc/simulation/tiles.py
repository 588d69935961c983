"""Generator of tile images with ground truth, for the demo, the tests and the benchmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from linesvc.image_io import MASK_STEM_SUFFIX, encode_png
from linesvc.results import Pose
from linesvc.samples import GOOD_LABEL, Box
from linesvc.simulation.defects import DEFECT_RENDERERS, TileLayers
from linesvc.simulation.textures import generate_marble_texture

DEFECT_KINDS = tuple(DEFECT_RENDERERS)
GRADE_VEIN_STRENGTHS = {"A": 0.4, "B": 0.8, "C": 1.25}

# Rows: slate, brown and yellow ink. Columns: the cloud, vein and grain layers, and a constant offset.
INK_MIXING_MATRIX = np.array([[0.12, 0.62, 0.16, 12], [0.36, 0.36, 0.16, 0], [0.42, 0.0, 0.08, 22]])
# Rows: blue, green and red. Columns: absorption per unit of each ink, in hundredths of a neper.
ABSORPTION_MATRIX = np.array([[0.30, 0.46, 0.24], [0.36, 0.34, 0.05], [0.42, 0.20, 0.01]])
LUMA_WEIGHTS = np.array([[0.114, 0.587, 0.299]])
REFLECTANCE_LUT = np.round(238 * np.exp(-np.arange(256) / 100)).astype(np.uint8)
BELT_GREY_LEVEL = 24
CROP_MARGIN_PX = 64  # the noise and belt textures exceed the frame by this, so that each frame's crop differs


@dataclass(frozen=True)
class Tile:
    """A generated frame and its ground truth."""

    image: np.ndarray
    label: str  # GOOD_LABEL or one of DEFECT_KINDS
    mask: np.ndarray  # True on the defect
    grade: str | None
    face: int | None
    quarter_turns: int  # clockwise
    pose: Pose | None  # None unless Product.on_belt

    @property
    def is_good(self) -> bool:
        return self.label == GOOD_LABEL

    @property
    def box(self) -> Box | None:
        x, y, width, height = cv2.boundingRect(self.mask.view(np.uint8))
        return (x, y, x + width, y + height) if width else None

    def write_files(self, directory: Path, stem: str, write_mask: bool = True) -> None:
        """Write the image as a PNG file, and beside it the mask of a defective tile."""
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"{stem}.png").write_bytes(encode_png(self.image))
        if write_mask and not self.is_good:
            (directory / f"{stem}{MASK_STEM_SUFFIX}.png").write_bytes(encode_png(self.mask * np.uint8(255)))


@dataclass(frozen=True)
class Product:
    """Parameters of a printed tile and its camera. These and a tile number determine every pixel."""

    width: int = 640  # of the frame, in pixels
    height: int = 480
    colour: bool = False
    on_belt: bool = False  # False: the tile surface fills the frame
    face_count: int = 0  # number of fixed printed faces; 0 for random crops of a larger texture
    random_rotation: bool = False  # by multiples of 90 degrees; with on_belt, tiles are square
    vein_strength: float = 1.0  # 0 for a nearly uniform tile
    noise_sigma: float = 2.0  # sensor noise, in grey levels
    illumination_variation: float = 0.03  # relative, both between parts and across the frame
    seed: int = 0

    def generate_tile(
        self,
        number: int,
        defect: str | None = None,
        *,
        size: float | None = None,
        strength: float = 1.0,
        grade: str | None = None,
        shade: float = 0.0,
        face: int | None = None,
    ) -> Tile:
        """Generate tile `number`, optionally with a `defect` from `DEFECT_KINDS` and a `grade` A, B or C.

        A positive `shade` makes the tile darker and warmer by about that CIEDE2000 distance, and a negative
        one lighter and cooler. Pixels outside the defect do not depend on `defect`.
        """
        rng = np.random.default_rng([self.seed, 1, number])
        quarter_turns = int(rng.integers(4)) if self.random_rotation else 0
        shape = row_count, column_count = self._tile_shape[:: -1 if quarter_turns % 2 else 1]
        if self.face_count:
            random_face = int(rng.integers(self.face_count))
            face = random_face if face is None else face
            texture = self._face_textures[face]
            top, left = rng.integers(4, size=2)  # print registration error
        else:
            texture = self._continuous_texture
            top, left = rng.integers(np.subtract(texture.shape[:2], shape))
        vein_gain = self.vein_strength * rng.normal(1, 0.04) * (GRADE_VEIN_STRENGTHS[grade] if grade else 1)
        texture = texture[top : top + row_count, left : left + column_count]
        layers = TileLayers(
            inks=cv2.transform(texture, INK_MIXING_MATRIX * (1, vein_gain, 1, 1)),
            contamination=np.zeros(shape, np.uint8),
            alpha=np.full(shape, 255, np.uint8),
            defect_mask=np.zeros(shape, np.uint8),
        )
        if defect:
            DEFECT_RENDERERS[defect](layers, np.random.default_rng([self.seed, 2, number]), size, strength)

        surface = self._render_surface(layers, shade)
        image, alpha, mask = (
            _rotate_clockwise(layer, quarter_turns) for layer in (surface, layers.alpha, layers.defect_mask)
        )
        pose = None
        if self.on_belt:
            pose = self._sample_pose(rng)
            image = self._warp_to_frame(image, pose, cv2.BORDER_REPLICATE)  # only `alpha` draws the edge
            alpha, mask = (self._warp_to_frame(layer, pose, cv2.BORDER_CONSTANT) for layer in (alpha, mask))
        if alpha.min() < 255:
            opacity = alpha.astype(np.float32) / 255
            image = cv2.blendLinear(image, self._sample_crop(self._belt_texture, rng), opacity, 1 - opacity)
        image = self._simulate_exposure(image, np.random.default_rng([self.seed, 3, number]))
        return Tile(image, defect or GOOD_LABEL, mask > 63, grade, face, quarter_turns, pose)

    def generate_empty_frame(self, number: int = 0) -> np.ndarray:
        """Generate a frame that shows only the belt."""
        rng = np.random.default_rng([self.seed, 4, number])
        return self._simulate_exposure(self._sample_crop(self._belt_texture, rng), rng)

    def write_dataset(
        self,
        directory: Path,
        good_count: int,
        defective_count: int = 0,
        *,
        kinds: Sequence[str] = ("dot", "crack"),
        grades: Sequence[str] = (),
        write_masks: bool = True,
        first_number: int = 0,
    ) -> Path:
        """Write tiles numbered from `first_number`, cycling through `kinds` and `grades`. Return `directory`.

        With `grades`, good tiles are written to `good/<grade>`: train on `directory` with the task `both`,
        or on `directory/good` with the task `grade`.
        """
        for index in range(good_count + defective_count):
            grade = grades[index % len(grades)] if grades else None
            defect = None if index < good_count else kinds[(index - good_count) % len(kinds)]
            tile = self.generate_tile(first_number + index, defect, grade=grade)
            class_directory = directory / tile.label / (grade if grade and tile.is_good else "")
            tile.write_files(class_directory, f"{first_number + index:05}", write_masks)
        return directory

    def _render_surface(self, layers: TileLayers, shade: float) -> np.ndarray:
        absorption = np.c_[ABSORPTION_MATRIX, shade * np.array([2.6, 2.1, 1.8])]
        density = cv2.transform(layers.inks, absorption if self.colour else LUMA_WEIGHTS @ absorption)
        return cv2.LUT(cv2.add(density, self._expand_channels(layers.contamination)), REFLECTANCE_LUT)

    def _sample_pose(self, rng: np.random.Generator) -> Pose:
        height, width = self._tile_shape
        dx, dy, angle = rng.uniform(-1, 1, 3).tolist()
        max_offset = 0.025 * min(self.width, self.height)
        x, y = (self.width - 1) / 2 + max_offset * dx, (self.height - 1) / 2 + max_offset * dy
        return Pose(
            x=x, y=y, width=width, height=height, angle=2.5 * angle * min(height / width, width / height)
        )

    def _warp_to_frame(self, layer: np.ndarray, pose: Pose, border_mode: int) -> np.ndarray:
        centre = (pose.width - 1) / 2, (pose.height - 1) / 2
        transform = cv2.getRotationMatrix2D(centre, -pose.angle, 1)
        transform[:, 2] += np.subtract((pose.x, pose.y), centre)
        return cv2.warpAffine(layer, transform, (self.width, self.height), borderMode=border_mode)

    def _simulate_exposure(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Apply lens blur, an illumination gradient, vignetting and sensor noise."""
        offset, x_slope, y_slope = self.illumination_variation * rng.uniform(-1, 1, 3)
        x, y = np.meshgrid(*[np.linspace(-0.5, 0.5, 16)] * 2)
        gain = 1 + offset + x_slope * x + y_slope * y - self.illumination_variation * (x * x + y * y)
        illumination = cv2.resize(gain.astype(np.float32), (self.width, self.height))
        irradiance = cv2.multiply(
            cv2.GaussianBlur(image, (3, 3), 0.5), self._expand_channels(illumination), dtype=cv2.CV_32F
        )
        return cv2.add(irradiance, self._sample_crop(self._noise_texture, rng), dtype=cv2.CV_8U)

    def _expand_channels(self, layer: np.ndarray) -> np.ndarray:
        return cv2.merge([layer] * 3) if self.colour else layer

    def _sample_crop(self, texture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        top, left = rng.integers(CROP_MARGIN_PX, size=2)
        return texture[top : top + self.height, left : left + self.width]

    @property
    def _tile_shape(self) -> tuple[int, int]:
        if not self.on_belt:
            return self.height, self.width
        short_side = min(self.width, self.height)
        height, width = (short_side, short_side) if self.random_rotation else (self.height, self.width)
        return round(height - 0.16 * short_side), round(width - 0.16 * short_side)

    @property
    def _print_shape(self) -> tuple[int, int]:
        return (max(self._tile_shape),) * 2 if self.random_rotation else self._tile_shape

    @cached_property
    def _continuous_texture(self) -> np.ndarray:
        height, width = (side + 2000 for side in self._print_shape)
        return generate_marble_texture(height, width, np.random.default_rng([self.seed, 5]))

    @cached_property
    def _face_textures(self) -> list[np.ndarray]:
        height, width = (side + 4 for side in self._print_shape)
        return [
            generate_marble_texture(height, width, np.random.default_rng([self.seed, 6, face]))
            for face in range(self.face_count)
        ]

    @cached_property
    def _noise_texture(self) -> np.ndarray:
        shape = (self.height + CROP_MARGIN_PX, self.width + CROP_MARGIN_PX, *([3] if self.colour else []))
        return self.noise_sigma * np.random.default_rng([self.seed, 7]).standard_normal(shape, np.float32)

    @cached_property
    def _belt_texture(self) -> np.ndarray:
        rng = np.random.default_rng([self.seed, 8])
        wear = rng.normal(0, 2, (self.height + CROP_MARGIN_PX, 1))  # streaks in the direction of travel
        weave = rng.normal(0, 1.5, (self.height + CROP_MARGIN_PX, self.width + CROP_MARGIN_PX))
        return self._expand_channels((BELT_GREY_LEVEL + wear + weave).astype(np.uint8))


def _rotate_clockwise(layer: np.ndarray, quarter_turns: int) -> np.ndarray:
    return cv2.rotate(layer, quarter_turns - 1) if quarter_turns else layer
