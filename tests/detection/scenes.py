"""Frames whose edges are known exactly: a part is a signed distance function, positive inside."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import cv2
import numpy as np

from linesvc.image_io import encode_png
from linesvc.samples import Sample


def make_rectangle(length, width, bow=0.0, shear=0.0, radius=0.0):
    """`bow` bends both long sides the same way, and `shear` shifts one long side along the other."""

    def compute_distance(x, y):
        dx = np.abs(x - shear * y / width) - length / 2 + radius
        dy = np.abs(y - bow * (1 - (2 * x / length) ** 2)) - width / 2 + radius
        return radius - np.hypot(dx.clip(0), dy.clip(0)) - np.maximum(dx, dy).clip(max=0)

    return compute_distance


def make_polygon(side_count, apothem):
    """A regular polygon with a horizontal bottom side."""
    angles = np.pi / 2 + 2 * np.pi * np.arange(side_count) / side_count
    return lambda x, y: apothem - np.max([x * np.cos(a) + y * np.sin(a) for a in angles], axis=0)


def make_disc(radius, centre=(0, 0)):
    return lambda x, y: radius - np.hypot(x - centre[0], y - centre[1])


def subtract_shapes(shape, hole):
    return lambda x, y: np.minimum(shape(x, y), -hole(x, y))


def unite_shapes(*shapes):
    return lambda x, y: np.max([shape(x, y) for shape in shapes], axis=0)


@cache
def generate_texture():
    noise = np.random.default_rng(0).normal(size=(1024, 1024)).astype(np.float32)
    texture = cv2.GaussianBlur(noise, (0, 0), 5)
    return 1 + 0.04 * texture / texture.std()


@dataclass
class Scene:
    size: tuple[int, int] = (400, 320)
    belt: Any = 24  # a colour, or a function of x, y and a random generator
    colour: tuple[int, int, int] = (140, 165, 185)
    lens: Any = field(default=lambda x, y: (x, y))  # from offsets in the frame to offsets on the belt

    def get_coordinates(self):
        return np.meshgrid(*(np.arange(side) - (side - 1) / 2 for side in self.size))

    def sample_pose(self, seed):
        """Return the offset from the frame's centre, and the angle in degrees."""
        return tuple(np.random.default_rng([1, seed]).uniform(-1, 1, 3) * (6, 6, 3))

    def render(self, shape, seed=0, pose=None, blur=0.7, gain=1.0, print_function=None):
        rng = np.random.default_rng([2, seed])
        frame_x, frame_y = self.get_coordinates()
        x, y = self.lens(frame_x, frame_y)
        dx, dy, angle = pose or self.sample_pose(seed)
        local = (x - dx + 1j * (y - dy)) * np.exp(-1j * np.radians(angle))
        coverage = np.clip(shape(local.real, local.imag) + 0.5, 0, 1)[..., None]
        top, left = rng.integers(1024 - np.array(self.size[::-1]))
        surface = generate_texture()[top : top + self.size[1], left : left + self.size[0]]
        if print_function:
            surface = surface * print_function(local.real, local.imag)
        belt = np.atleast_3d(self.belt(frame_x, frame_y, rng)) if callable(self.belt) else np.array(self.belt)
        image = (coverage * surface[..., None] * self.colour + (1 - coverage) * belt).astype(np.float32)
        image = cv2.GaussianBlur(image, (0, 0), blur) * gain + 1.5 * rng.standard_normal(
            image.shape, np.float32
        )
        return image.round().clip(0, 255).astype(np.uint8)

    def render_set(self, shape, count=8, **options):
        return [self.render(shape, seed, **options) for seed in range(count)]


def write_samples(images, directory):
    directory.mkdir(exist_ok=True)
    samples = [Sample(directory / f"{number}.png", "good") for number in range(len(images))]
    for sample, image in zip(samples, images, strict=True):
        sample.path.write_bytes(encode_png(image))
    return samples


def apply_area_lens(x, y):
    """Barrel distortion about an offset centre, seen by a tilted camera."""
    stretch = 1 + 0.05 * ((x - 6) ** 2 + (y + 4) ** 2) / 200**2
    depth = 1 + 1e-4 * x - 1.5e-4 * y
    return x * stretch / depth, y * stretch / depth


def apply_line_scan_lens(x, y):
    return x * (1 + 0.04 * (x / 200) ** 2) / (1 + 1e-4 * x), 0.87 * y + 0.01 * x


def render_chessboard(scene, angle):
    """The squares are 24 units of the scene wide."""

    def print_squares(x, y):
        def compute_wave(t):
            return np.clip(24 / np.pi * np.sin(np.pi * t / 24), -0.7, 0.7) / 0.7

        is_inside = (np.abs(x) < 168) & (np.abs(y) < 120)
        return np.where(is_inside, 0.65 + 0.5 * compute_wave(x) * compute_wave(y), 1.15)

    return scene.render(make_rectangle(900, 900), pose=(1, 1, angle), print_function=print_squares)
