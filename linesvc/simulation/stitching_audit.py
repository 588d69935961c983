"""Streams parts of mixed length to the daemon as line-scan strips, and compares it with files."""

import logging
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from linesvc.config.camera import StitchConfig
from linesvc.config.rules import Rules
from linesvc.image_io import encode_png
from linesvc.results import InspectionResult
from linesvc.simulation.daemon import DEFAULT_TIMEOUT_S, DaemonProcess
from linesvc.simulation.harness import create_isolated_config
from linesvc.simulation.tiles import BELT_GREY_LEVEL, Product
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector

PRODUCT = Product(128, 320, vein_strength=0.3)
MIN_LENGTH = 160
SENSOR_WIDTH = 176
STRIP_HEIGHT = 100
MARGIN = StitchConfig().margin_lines
TRAINING_PART_COUNT = 24


def run_stitching_audit(
    work_directory: Path, part_count: int, strips_per_second: float
) -> list[tuple[InspectionResult, InspectionResult]]:
    """Return each part's result on the line and as a file, without the fields that may differ."""
    rng = np.random.default_rng(0)
    training_paths = _write_images(
        work_directory / "training/good", [_render_part(number, rng) for number in range(TRAINING_PART_COUNT)]
    )
    inspector = train_inspector(read_dataset(training_paths[0].parents[1]), "linesvc").inspector
    inspector.save(model_path := work_directory / "stitched.model")
    images = [_render_part(100 + index, rng, None if index % 4 else "dot") for index in range(part_count)]
    gaps = [_render_belt(int(rng.integers(2 * STRIP_HEIGHT)), rng) for _ in images]
    belt = np.vstack([piece for pair in zip(gaps, images, strict=True) for piece in pair])
    belt = np.vstack([belt, _render_belt(-len(belt) % STRIP_HEIGHT, rng)])
    strip_paths = _write_images(work_directory / "strips", np.split(belt, len(belt) // STRIP_HEIGHT))
    config = create_isolated_config(
        work_directory / "data",
        workers=1,
        recipes=[{"number": 1, "model": model_path, "deadline_ms": 10_000}],
        camera={
            "trigger": "free",
            "stitch": {},
            "replay": {"folder": strip_paths[0].parent, "rate": strips_per_second, "loop": False},
        },
        web={"enabled": False},
        recording={"enabled": False},
    )
    with DaemonProcess(config, log_level=logging.ERROR) as daemon:
        daemon.wait_for_verdicts(part_count, DEFAULT_TIMEOUT_S + len(strip_paths) / strips_per_second)
    paths = _write_images(work_directory / "parts", images)
    return [
        (_get_comparable(verdict), _get_comparable(inspector.inspect_file(path, Rules())[0]))
        for verdict, path in zip(daemon.verdicts, paths, strict=True)
    ]


def _render_belt(line_count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(BELT_GREY_LEVEL, PRODUCT.noise_sigma, (line_count, SENSOR_WIDTH)).astype(np.uint8)


def _render_part(number: int, rng: np.random.Generator, defect: str | None = None) -> np.ndarray:
    face = PRODUCT.generate_tile(number, defect, size=14).image[: rng.integers(MIN_LENGTH, PRODUCT.height)]
    image, left = _render_belt(len(face) + 2 * MARGIN, rng), rng.integers(20, 28)
    image[MARGIN:-MARGIN, left : left + PRODUCT.width] = face
    return image


def _write_images(directory: Path, images: list[np.ndarray]) -> list[Path]:
    directory.mkdir(parents=True)
    paths = [directory / f"{index:06}.png" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        path.write_bytes(encode_png(image))
    return paths


def _get_comparable(result: InspectionResult) -> InspectionResult:
    fields = {name: getattr(result, name) for name in InspectionResult.__struct_fields__}
    return replace(InspectionResult(**fields), ms=0)
