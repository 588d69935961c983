"""Benchmarks the texture kernels and end-to-end grading against reference implementations, on one core.

    python -m benchmarks.kernels [--size 1142 1459] [--image PHOTO] [--bits 16]

Each time is the minimum CPU time of several runs. The image is a generated tile, or PHOTO padded to size.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import mahotas
import numpy as np
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern

from benchmarks import plain_marble
from linesvc.config.rules import Rules
from linesvc.image_io import read_image
from linesvc.models.baselines.features import FEATURE_EXTRACTORS
from linesvc.parallel import limit_library_threads
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.preprocessing.part_image import PartImage
from linesvc.simulation.tiles import Product
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector
from linesvc.vision.cooccurrence import cooccurrence_features
from linesvc.vision.lbp import lbp_codes, lbp_histogram
from linesvc.vision.otsu import global_otsu, local_otsu
from linesvc.vision.saliency import salient
from linesvc.vision.schmid import schmid_features

Workload = Callable[[], Any]

ROUND_COUNT = 5


def measure_cpu_time_ms(workload: Workload) -> float:
    start_time = time.thread_time()
    workload()
    return 1000 * (time.thread_time() - start_time)


def print_comparison(name: str, workload: Workload, references: dict[str, Workload], difference: str) -> None:
    """Print a table row against the fastest reference. Runs are interleaved, so load affects all equally."""
    times_ms, reference_times_ms = [], []
    for _ in range(ROUND_COUNT):
        times_ms += [measure_cpu_time_ms(workload), measure_cpu_time_ms(workload)]
        reference_times_ms += [
            (measure_cpu_time_ms(function), label) for label, function in references.items()
        ]
    time_ms, (reference_ms, reference_name) = min(times_ms), min(reference_times_ms)
    speedup = reference_ms / time_ms
    print(
        f"| {name} | {time_ms:.1f} | {reference_name} | {reference_ms:.1f} | {speedup:.1f} | {difference} |"
    )


def format_mismatch_rate(actual: Any, expected: Any) -> str:
    return f"{np.mean(np.not_equal(actual, expected)):.2%} of pixels"


def format_max_relative_error(actual: np.ndarray, expected: np.ndarray) -> str:
    return f"{np.abs(actual / expected - 1).max():.0e}, relative"


def benchmark_lbp(grey: np.ndarray) -> None:
    for points, radius in (8, 1), (16, 2), (24, 3):
        reference = partial(local_binary_pattern, grey, points, radius, "uniform")
        expected = reference()[radius:-radius, radius:-radius]
        difference = format_mismatch_rate(lbp_codes(grey, points, radius), expected)
        workload = partial(lbp_histogram, grey, points, radius)
        print_comparison(f"LBP ({points}, {radius})", workload, {"scikit-image": reference}, difference)


def benchmark_cooccurrence(grey: np.ndarray) -> None:
    def convert_to_uint8() -> np.ndarray:
        return grey if grey.dtype == np.uint8 else (grey >> 8).astype(np.uint8)

    def compute_skimage_features() -> np.ndarray:
        angles = np.radians([0, 135, 90, 45])
        matrices = graycomatrix(convert_to_uint8(), [1], angles, symmetric=True, normed=True)
        property_names = "ASM", "entropy", "homogeneity", "contrast", "correlation"
        return np.vstack([graycoprops(matrices, name) for name in property_names]).T

    workload = partial(cooccurrence_features, grey)
    references = {
        "scikit-image": compute_skimage_features,
        "mahotas": lambda: mahotas.features.haralick(convert_to_uint8()),
    }
    difference = format_max_relative_error(workload()[:, :5], compute_skimage_features())
    print_comparison("Co-occurrence features", workload, references, difference)


def benchmark_foreground(image: np.ndarray, grey: np.ndarray) -> None:
    def compute_masks() -> tuple[np.ndarray, ...]:
        return salient(image), global_otsu(grey), local_otsu(grey)

    def compute_reference_masks() -> tuple[np.ndarray, ...]:
        return (
            plain_marble.compute_saliency_mask(image),
            plain_marble.compute_otsu_mask(grey),
            plain_marble.compute_local_otsu_mask(grey),
        )

    difference = format_mismatch_rate(compute_masks(), compute_reference_masks())
    references = {"OpenCV, NumPy": compute_reference_masks}
    print_comparison("Saliency, global and local Otsu", compute_masks, references, difference)


def benchmark_schmid(grey: np.ndarray) -> None:
    workload, reference = partial(schmid_features, grey), partial(plain_marble.compute_schmid_features, grey)
    difference = format_max_relative_error(workload(), reference())
    print_comparison("Schmid bank", workload, {"13 x cv2.filter2D": reference}, difference)


def benchmark_grading(product: Product, image: np.ndarray) -> None:
    """The reference only extracts features; `inspect` also validates, classifies and measures the shade."""
    reference = partial(plain_marble.extract_features, image)
    references = {"marble-paper in OpenCV, NumPy": reference}
    max_bin_error = np.abs(FEATURE_EXTRACTORS["marble-paper"](PartImage(image)) - reference())[:384].max()
    with tempfile.TemporaryDirectory() as directory:
        samples = read_dataset(product.write_dataset(Path(directory), 9, grades="ABC") / "good", "grade")
        for method, difference in ("marble-paper", f"{max_bin_error:.0e} in a colour bin"), ("linesvc", ""):
            inspector = train_inspector(samples, method).inspector
            inspector.localizer = PartLocalizer()  # PHOTO may be outside the trained brightness range
            workload = partial(inspector.inspect, image, Rules())
            print_comparison(f"End-to-end grading, {method}", workload, references, difference)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", nargs=2, type=int, default=(1142, 1459), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--image", type=Path, metavar="PHOTO", help="a colour image")
    parser.add_argument("--bits", type=int, choices=(8, 16), default=8)
    options = parser.parse_args()

    product = Product(*options.size, colour=True)
    image = read_image(options.image) if options.image else product.generate_tile(100).image
    padding = (0, max(product.height - len(image), 0)), (0, max(product.width - image.shape[1], 0)), (0, 0)
    image = np.pad(image, padding, "symmetric")[: product.height, : product.width].copy()
    if options.bits == 16 and image.dtype == np.uint8:
        low_bytes = np.random.default_rng(0).integers(256, size=image.shape, dtype=np.uint16)
        image = image * np.uint16(256) + low_bytes
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)

    print("| Kernel | ms | Reference | Reference ms | Speedup | Difference |\n" + "|---" * 6 + "|")
    with limit_library_threads():
        benchmark_lbp(grey)
        benchmark_cooccurrence(grey)
        benchmark_foreground(image, grey)
        benchmark_schmid(grey)
        benchmark_grading(product, image)


if __name__ == "__main__":
    main()
