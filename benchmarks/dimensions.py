"""Error of the dimensions on rendered tiles, and the time of localisation and measurement.

Run from the repository's root: python -m benchmarks.dimensions
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from linesvc.camera.scale_calibration import fit_chessboard
from linesvc.config.rules import Rules
from linesvc.inspection.dimensions import update_dimensions
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import limit_library_threads
from linesvc.results import InspectionResult
from linesvc.simulation.tiles import Product
from linesvc.training.localization import fit_localizer
from tests.detection.scenes import (
    Scene,
    apply_area_lens,
    apply_line_scan_lens,
    make_rectangle,
    render_chessboard,
    write_samples,
)

TILE_COUNT = 60


def print_errors(name: str, scene: Scene, is_calibrated: bool, max_angle: float, directory: Path) -> None:
    samples = write_samples(scene.render_set(make_rectangle(280, 150)), directory / name)
    inspector, rng = Inspector("linesvc", fit_localizer(samples)), np.random.default_rng(0)
    calibration = fit_chessboard(render_chessboard(scene, 2), 24).calibration if is_calibrated else None
    errors = []
    for seed in range(TILE_COUNT):
        length, width = rng.uniform((270, 140), (290, 160))
        pose = (*rng.uniform(-8, 8, 2), rng.uniform(-max_angle, max_angle))
        blur, gain = rng.uniform((0.4, 0.7), (2.2, 1.2))
        image = scene.render(make_rectangle(length, width), seed, pose, blur, gain)
        size = inspector.inspect(image, Rules(mm_per_pixel=1, calibration=calibration)).dimensions
        assert size
        errors.append(
            (size.length_mm - length, size.width_mm - width, size.straightness_mm, size.rectangularity_mm)
        )
    columns = np.abs(np.array(errors)).T
    print(f"| {name} |", " | ".join(f"{column.mean():.2f}, {column.max():.2f}" for column in columns), "|")


def measure_time_ms(function: Callable[[], object]) -> float:
    durations = []
    for _ in range(30):
        start_time = time.thread_time()
        function()
        durations.append(time.thread_time() - start_time)
    return 1000 * float(np.median(durations))


def print_times(directory: Path) -> None:
    product = Product(1459, 1142, colour=True, on_belt=True)
    images = [product.generate_tile(number).image for number in range(5)]
    localizer = fit_localizer(write_samples(images, directory / "tiles"))
    part, rules = localizer.localize_part(images[0]), Rules(mm_per_pixel=0.35)
    stages: dict[str, Callable[[], object]] = {
        "Localisation": lambda: localizer.localize_part(images[0]),
        "Rectification": lambda: part.rectify_layer(part.image),
        "Dimensions": lambda: update_dimensions(
            part.with_image(part.image), rules, InspectionResult(verdict="pass"), localizer.size_limits
        ),
    }
    for name, function in stages.items():
        print(f"{name}: {measure_time_ms(function):.2f} ms")


def main() -> None:
    with limit_library_threads(), tempfile.TemporaryDirectory() as name:
        print("| Mean and largest error, px | Length | Width | Straightness | Rectangularity |")
        print("|---|---|---|---|---|")
        print_errors("Ideal lens", Scene((420, 360)), False, 25, Path(name))
        print_errors(
            "Distortion and tilt, calibrated", Scene((420, 360), lens=apply_area_lens), True, 10, Path(name)
        )
        print_errors(
            "Line scan, calibrated", Scene((420, 360), lens=apply_line_scan_lens), True, 5, Path(name)
        )
        print_times(Path(name))


if __name__ == "__main__":
    main()
