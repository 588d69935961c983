"""Accuracy and speed of the defect detector: python -m benchmarks.defects DATA [CASE...]

DATA contains magnetic-tile, marble-patches, ksdd2, solar-cells and ceramic-tiles, each with a training set
`teach` and a test set `check`. The other cases generate their tiles. Times are CPU time on one core.
The case `table` prints the first four, each from good parts alone and with labels, as one Markdown table.
"""

import csv
import itertools
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from skimage.feature import local_binary_pattern

from linesvc.config.rules import Rules
from linesvc.evaluation.evaluator import inspect_samples
from linesvc.evaluation.metrics import compute_metrics
from linesvc.image_io import canonicalize_image
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import limit_library_threads, parallel_backend
from linesvc.samples import GOOD_LABEL, Box
from linesvc.simulation.tiles import Product
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import DEFAULT_METHOD, train_inspector

REAL_DATASETS = ("magnetic-tile", "marble-patches", "ksdd2", "solar-cells")
TILE_PAPER_PRODUCT = Product(1142, 1459)
MULTI_FACE_PRODUCT = Product(800, 800, colour=True, on_belt=True, face_count=12, random_rotation=True)
FIRST_TEST_TILE_NUMBER = 10_000  # above every training tile's number
GOOD_TEST_TILE_COUNT = 100


def train_on_directory(directory: Path, options: Namespace, use_defects: bool = True) -> Inspector:
    samples = [sample for sample in read_dataset(directory) if use_defects or sample.is_good]
    return train_inspector(samples, options.method).inspector


def train_on_product(product: Product, good_count: int, options: Namespace) -> Inspector:
    with tempfile.TemporaryDirectory() as directory:
        return train_on_directory(product.write_dataset(Path(directory), good_count), options)


def benchmark_real_datasets(names: tuple[str, ...], options: Namespace) -> None:
    """False rejects include the good parts that were not inspected."""
    print("| Dataset | Training images | AUROC | Recall | False rejects | Rejected, by class |")
    print("|---|---|---|---|---|---|")
    for name, use_defects in itertools.product(names, (False, True)):
        directory = options.data_directory / name
        inspector = train_on_directory(directory / "teach", options, use_defects)
        records = inspect_samples(inspector, read_dataset(directory / "check"), Rules())
        defects = compute_metrics(inspector, records).defects
        stopped = {
            label: (sum(row.values()) - row["pass"], sum(row.values()))
            for label, row in defects.confusion.items()
        }
        false_reject_count, good_count = stopped.pop(GOOD_LABEL)
        print(
            f"| {name} | {'good and defective' if use_defects else 'good'} | {defects.auroc:.3f} | "
            f"{1 - defects.misses.rate:.0%} | {false_reject_count / good_count:.1%} | "
            f"{', '.join(f'{label} {count}/{total}' for label, (count, total) in stopped.items())} |",
            flush=True,
        )


def compute_box_area(box: Box) -> int:
    return (box[2] - box[0]) * (box[3] - box[1])


def has_overlap(first: Box, second: Box) -> bool:
    return first[0] < second[2] and second[0] < first[2] and first[1] < second[3] and second[1] < first[3]


def read_box_annotations(directory: Path) -> dict[Path, list[tuple[str, Box]]]:
    annotations: dict[Path, list[tuple[str, Box]]] = {}
    with (directory / "boxes.csv").open() as file:
        for row in csv.DictReader(file):
            box = tuple(int(row[key]) for key in ("x0", "y0", "x1", "y1"))
            annotations.setdefault((directory / row["path"]).absolute(), []).append((row["kind"], box))
    return annotations


def benchmark_ceramic_tiles(options: Namespace) -> None:
    """Print the recall per annotated box, and the number of detections that overlap no annotation.

    A matching detection covers at most 25 times the area of a hole or chip, or 10% of the image for a line.
    """
    directory = options.data_directory / "ceramic-tiles"
    inspector, annotations = train_on_directory(directory / "teach", options), read_box_annotations(directory)
    match_counts, total_counts, unmatched_counts = Counter(), Counter(), []
    for sample in read_dataset(directory / "check"):
        image, true_boxes = sample.load_image(), annotations[sample.path]
        boxes = [defect.box for defect in inspector.inspect(image, Rules()).defects]
        for kind, true_box in true_boxes:
            image_area = image.shape[0] * image.shape[1]
            max_area = image_area / 10 if kind == "line" else 25 * compute_box_area(true_box)
            match_counts[kind] += any(
                has_overlap(box, true_box) and compute_box_area(box) <= max_area for box in boxes
            )
            total_counts[kind] += 1
        unmatched_counts.append(
            sum(not any(has_overlap(box, true_box) for _, true_box in true_boxes) for box in boxes)
        )
    recalls = (
        f"{kind} {match_counts[kind]}/{total} ({match_counts[kind] / total:.0%})"
        for kind, total in total_counts.items()
    )
    print(f"  {'; '.join(recalls)}")
    print(f"  unmatched detections per tile: mean {np.mean(unmatched_counts):.1f}, each {unmatched_counts}")


def benchmark_generated_tiles(
    product: Product,
    training_count: int,
    kinds: tuple[str, ...],
    options: Namespace,
    count_per_kind: int = 40,
) -> None:
    inspector = train_on_product(product, training_count, options)
    for index, kind in enumerate((None, *kinds)):
        count = count_per_kind if kind else GOOD_TEST_TILE_COUNT
        first_number = FIRST_TEST_TILE_NUMBER * (index + 1)
        tiles = (product.generate_tile(first_number + offset, kind) for offset in range(count))
        reject_count = sum(inspector.inspect(tile.image, Rules()).verdict != "pass" for tile in tiles)
        print(f"  {kind or 'good'}: {reject_count} of {count} rejected")


def measure_median_ms(function: Callable[[], object], repeat_count: int) -> float:
    times_ms = []
    for _ in range(repeat_count):
        start_time = time.thread_time()
        function()
        times_ms.append(1000 * (time.thread_time() - start_time))
    return float(np.median(times_ms))


def benchmark_inference(options: Namespace) -> None:
    image = TILE_PAPER_PRODUCT.generate_tile(FIRST_TEST_TILE_NUMBER).image
    peer_ms = measure_median_ms(partial(local_binary_pattern, image, 24, 3, "uniform"), 5)
    print(f"  scikit-image's LBP(24,3) on 1142 x 1459: {peer_ms:.0f} ms")
    products = {
        "256 x 256 colour": Product(256, 256, colour=True),
        "1142 x 1459 grey": TILE_PAPER_PRODUCT,
        "1142 x 1459 colour, on a belt": Product(1142, 1459, colour=True, on_belt=True),
        "10 MP colour, on a belt": Product(3200, 3200, colour=True, on_belt=True),
    }
    for name, product in products.items():
        inspector = train_on_product(product, 6, options)
        tiles = [product.generate_tile(FIRST_TEST_TILE_NUMBER, defect) for defect in (None, "crack")]
        good_ms, cracked_ms = (
            measure_median_ms(partial(inspector.inspect, canonicalize_image(tile.image), Rules()), 15)
            for tile in tiles
        )
        print(
            f"  {name}: {good_ms:.1f} ms ({peer_ms / good_ms:.1f} times as fast), cracked {cracked_ms:.1f} ms"
        )
    with tempfile.TemporaryDirectory() as directory:
        inspector.save(model_path := Path(directory, "model"))
        image_directory = product.write_dataset(Path(directory, "tiles"), 2, 2)
        _, peak_memory_mb = measure_command("inspect", model_path, image_directory, "--jobs", "1")
        print(f"  `linesvc inspect` at 10 MP, including decoding: peak {peak_memory_mb:.0f} MB")


def benchmark_training(options: Namespace) -> None:
    for count in (25, 100):
        with tempfile.TemporaryDirectory() as directory:
            training_directory = TILE_PAPER_PRODUCT.write_dataset(Path(directory, "tiles"), count)
            flags = ("--out", Path(directory, "model"), "--method", options.method, "--jobs", "1")
            cpu_time_s, peak_memory_mb = measure_command("train", training_directory, *flags)
        print(f"  {count} tiles of 1142 x 1459: {cpu_time_s:.0f} s, peak {peak_memory_mb:.0f} MB")


def measure_command(*arguments: object) -> tuple[float, float]:
    """Return a linesvc command's CPU time in seconds and its peak memory in MB.

    A small launcher process starts it, because a child inherits its parent's peak memory.
    """
    launcher = (
        "import os, subprocess, sys; child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "_, status, usage = os.wait4(child.pid, 0); assert os.waitstatus_to_exitcode(status) in (0, 1);"
        "print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, "-m", "linesvc", *map(str, arguments)]
    cpu_time_s, peak_memory_mb = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return float(cpu_time_s), float(peak_memory_mb)


CASES: dict[str, Callable[[Namespace], None]] = {
    "table": partial(benchmark_real_datasets, REAL_DATASETS),
    **{name: partial(benchmark_real_datasets, (name,)) for name in REAL_DATASETS},
    "ceramic": benchmark_ceramic_tiles,
    "dots": partial(benchmark_generated_tiles, TILE_PAPER_PRODUCT, 10, ("dot",), count_per_kind=100),
    "faces": partial(
        benchmark_generated_tiles, MULTI_FACE_PRODUCT, 60, ("nozzle_line", "banding", "missing_colour")
    ),
    "speed": benchmark_inference,
    "training": benchmark_training,
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--method", default=DEFAULT_METHOD)
    options = parser.parse_args()
    if unknown_cases := set(options.cases) - set(CASES):
        parser.error(f"unknown case {min(unknown_cases)!r}")
    with limit_library_threads(), parallel_backend():
        for case in options.cases or [name for name in CASES if name not in REAL_DATASETS]:
            print(case, flush=True)
            CASES[case](options)


if __name__ == "__main__":
    main()
