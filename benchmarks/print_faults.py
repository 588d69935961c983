"""Accuracy, speed and memory on printed tiles: python -m benchmarks.print_faults PHOTOGRAPHS [CASE...]

The images under PHOTOGRAPHS, which have one size, are the print files. Times are CPU time on one core.
"""

import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from skimage.feature import local_binary_pattern

from linesvc.config.rules import Rules
from linesvc.inspection.inspector import Inspector
from linesvc.models.print_template.faces import find_print_scorer
from linesvc.models.print_template.scorer import PrintTemplateScorer
from linesvc.models.registry import TEXTURE_METHOD
from linesvc.models.serialization import encode_model
from linesvc.parallel import limit_library_threads, parallel_backend
from linesvc.reasons import Reason
from linesvc.runtime.worker import configure_allocator
from linesvc.simulation.decors import generate_print_files
from linesvc.simulation.printed_tiles import PrintedProduct
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector

FIRST_TEST_NUMBER = 10_000  # above every training tile's number
FOREIGN_FACE_COUNT = 12
FAULTS = [
    "stain",
    "ink_drop",
    "colour_drop",
    "faded_print",
    "extra_print",
    "crack",
    "pinhole",
    "nozzle_line",
    "print_offset",
    "unknown_face",
]
OTHER_FAULTS = ["banding", "chip"]  # not in the total
KINDS = {fault: fault.replace("_", " ") for fault in FAULTS + OTHER_FAULTS} | {"colour_drop": "ink drop"}
LARGE_FRAME_SHAPE = (1459, 1142)


def read_photographs(count: int, options: Namespace) -> list[np.ndarray]:
    paths = sorted(options.photographs.rglob("*.jpg"))
    order = np.random.default_rng(options.seed).permutation(len(paths))
    return [np.asarray(cv2.imread(str(paths[index]))) for index in order[:count]]


def train_on_product(product: PrintedProduct, good_count: int) -> tuple[Inspector, PrintTemplateScorer]:
    with tempfile.TemporaryDirectory() as directory:
        samples = read_dataset(product.write_dataset(Path(directory), good_count))
        start_time = time.process_time()
        inspector = train_inspector(samples, TEXTURE_METHOD).inspector
    if (scorer := find_print_scorer(inspector.detector)) is None:
        raise SystemExit("training found no repeating faces")
    print(f"  {len(scorer.faces)} faces from {good_count} tiles in {time.process_time() - start_time:.0f} s")
    return inspector, scorer


def benchmark_good_tiles(
    inspector: Inspector, scorer: PrintTemplateScorer, product: PrintedProduct, count: int
) -> None:
    """The registration error is the spread, over tiles, of the true print position of each mesh node."""
    reasons = Counter[str | None]()
    positions: dict[tuple[int, int], list[np.ndarray]] = {}
    vein_energies, plain_energies = [], []
    for number in range(FIRST_TEST_NUMBER, FIRST_TEST_NUMBER + count):
        tile = product.generate_tile(number)
        if (result := inspector.inspect(tile.image, Rules())).verdict != "pass":
            reasons[result.reason] += 1
        if isinstance(
            comparison := scorer.compare_part(inspector.localizer.localize_part(tile.image)), Reason
        ):
            continue
        identification, residual, _ = comparison
        mesh = identification.aligned.frame_mesh[2:-2, 2:-2].copy()
        key = identification.face.number, (identification.quarter_turns - tile.quarter_turns) % 4
        positions.setdefault(key, []).append(cv2.remap(tile.print_coordinates, mesh, None, cv2.INTER_LINEAR))
        is_valid = residual.masks[0] > 0
        gradient, errors = (
            np.hypot(*np.gradient(identification.template[0]))[is_valid],
            residual.planes[0][is_valid],
        )
        median, top = np.quantile(gradient, [0.5, 0.99])
        vein_energies.append(np.mean(errors[gradient > top] ** 2))
        plain_energies.append(np.mean(errors[gradient < median] ** 2))
    variances = [
        np.var(items, axis=0, ddof=1).sum(axis=-1).mean() for items in positions.values() if items[1:]
    ]
    print(
        f"  false rejects {reasons.total()}/{count}", *(f"{n} x {reason};" for reason, n in reasons.items())
    )
    print(f"  registration error {np.sqrt(np.mean(variances)):.2f} px RMS")
    vein_rms, plain_rms = np.sqrt(np.mean([vein_energies, plain_energies], axis=1))
    print(
        f"  residual {vein_rms:.2%} RMS on the steepest 1% of the print, {plain_rms:.2%} on the plainest half"
    )


def benchmark_accuracy(
    options: Namespace, decor: str | None = None, face_count: int = 12, good_count: int = 48, **settings: Any
) -> None:
    file_count, (height, width) = face_count + FOREIGN_FACE_COUNT, settings.pop("shape", (480, 480))
    files = (
        generate_print_files(decor, file_count, height, width, options.seed)
        if decor
        else read_photographs(file_count, options)
    )
    if decor == "geometric":  # it has only one face
        files[face_count:] = generate_print_files("marble", FOREIGN_FACE_COUNT, height, width)
    product = PrintedProduct(files[:face_count], seed=options.seed, **settings)
    foreign_product = replace(product, print_files=files[face_count:])
    inspector, scorer = train_on_product(product, good_count)
    benchmark_good_tiles(inspector, scorer, product, options.good_count)
    caught_counts = {}
    for index, (fault, kind) in enumerate(KINDS.items(), 2):
        if (fault == "colour_drop" and not product.colour) or (fault == "chip" and not product.on_belt):
            continue
        generate = (
            foreign_product.generate_tile
            if fault == "unknown_face"
            else partial(product.generate_tile, defect=fault)
        )
        numbers = index * FIRST_TEST_NUMBER + np.arange(options.fault_count)
        results = [inspector.inspect(generate(number).image, Rules()) for number in numbers]
        kinds = [result.defects[0].kind for result in results if result.verdict == "reject"]
        caught_counts[fault] = len(kinds)
        misnamed = ", ".join(sorted(set(kinds) - {kind}))
        print(f"  {fault:13} caught {len(kinds)}/{len(results)}, named {kinds.count(kind)} {misnamed}")
    counts = [caught_counts[fault] for fault in FAULTS if fault in caught_counts]
    print(f"  caught {sum(counts)}/{len(counts) * options.fault_count}, without {' and '.join(OTHER_FAULTS)}")


def benchmark_speed(options: Namespace) -> None:
    """Each print file is a mosaic of photographs at their own resolution."""
    photographs, rng = read_photographs(96, options), np.random.default_rng(options.seed)
    files = [
        np.vstack(
            [np.hstack([photographs[index] for index in row]) for row in rng.choice(len(photographs), (3, 3))]
        )[:1382, :1054]
        for _ in range(48)
    ]
    product = PrintedProduct(files, seed=options.seed)
    inspector, scorer = train_on_product(product, 2 * len(files))
    height, width = LARGE_FRAME_SHAPE
    images = [product.generate_tile(FIRST_TEST_NUMBER + number).image for number in range(12)]
    assert images[0].shape[:2] == LARGE_FRAME_SHAPE, images[0].shape
    ratios, durations = [], []
    for image in images:
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        peer_ms = measure_duration(partial(local_binary_pattern, grey, 24, 3, "uniform"))
        durations.append(
            np.median([measure_duration(partial(inspector.inspect, image, Rules())) for _ in range(3)])
        )
        ratios.append(peer_ms / durations[-1])
    print(f"  {width} x {height}: {np.median(durations):.1f} ms, {np.median(ratios):.1f} x LBP(24,3)")
    print(
        f"  {len(encode_model(scorer)) / sum(file[..., 0].size for file in files):.2f} bytes a pixel a face"
    )


def measure_duration(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return 1000 * (time.process_time() - start_time)


ANY_ROTATION = (0, 1, 2, 3)
CASES: dict[str, Callable[[Namespace], None]] = {
    "marble": benchmark_accuracy,
    "twice": partial(benchmark_accuracy, variation=2),
    "surface": partial(benchmark_accuracy, good_count=24, colour=False, on_belt=False),
    "distorted": partial(benchmark_accuracy, lens_distortion=6, belt_jitter=1, white_level=250),
    "wood": partial(benchmark_accuracy, decor="wood", shape=(900, 220)),
    "cement": partial(benchmark_accuracy, decor="cement", rotations=ANY_ROTATION),
    "geometric": partial(benchmark_accuracy, decor="geometric", face_count=1, rotations=ANY_ROTATION),
    "worn": partial(benchmark_accuracy, decor="worn_geometric", rotations=ANY_ROTATION),
    "speed": benchmark_speed,
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--good-count", type=int, default=200, help="good test tiles")
    parser.add_argument("--fault-count", type=int, default=24, help="test tiles of each fault")
    options = parser.parse_args()
    configure_allocator()
    with limit_library_threads(), parallel_backend(1):
        for name in options.cases or CASES:
            print(name, flush=True)
            CASES[name](options)


if __name__ == "__main__":
    main()
