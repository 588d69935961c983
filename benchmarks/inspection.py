"""The time of a whole inspection with the method `linesvc`, beside scikit-image's LBP(24,3) in the same run.

python -m benchmarks.inspection [ratios] [threads] [slab] [training] [many_images]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from linesvc.config.rules import Rules
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import limit_library_threads, parallel_backend
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.runtime.worker import configure_allocator
from linesvc.simulation.tiles import Product

GREY = Product(1142, 1459)
ON_BELT = Product(1142, 1459, colour=True, on_belt=True)
SLAB_SHAPE = 16384, 8192
SORTING_RULES = Rules(
    mm_per_pixel=0.4,
    size={"nominal_mm": [510.4, 383.6], "tolerance_mm": 3, "straightness_mm": 1, "rectangularity_mm": 1},
    quality=[{"name": "first"}, {"name": "second", "allow": [{"max_area_mm2": 25}]}],
    defects={"regions": [{"box": [0.8, 0.9, 0.95, 0.97]}]},
)


def train_on_directory(directory: Path) -> Inspector:
    from linesvc.training.dataset import read_dataset
    from linesvc.training.trainer import train_inspector

    return train_inspector(read_dataset(directory), "linesvc").inspector


@cache
def train_labelled_model(product: Product) -> Inspector:
    with tempfile.TemporaryDirectory() as directory:
        return train_on_directory(product.write_dataset(Path(directory), 12, 4))


def measure_interleaved_ms(calls: dict[str, Callable[[], object]], round_count: int = 9) -> dict[str, float]:
    """Return medians of wall time. The calls alternate, so that noise affects them alike."""
    durations = {name: [] for name in calls}
    for _ in range(round_count):
        for name, call in calls.items():
            call()  # a line's worker has warm caches
            start_time = time.perf_counter()
            call()
            durations[name].append(1000 * (time.perf_counter() - start_time))
    return {name: float(np.median(values)) for name, values in durations.items()}


def add_specks(image: np.ndarray, count: int) -> np.ndarray:
    image = image.copy()
    for x, y in (
        np.random.default_rng(0).integers(10, np.subtract(image.shape[1::-1], 10), (count, 2)).tolist()
    ):
        cv2.circle(image, (x, y), 2, 20, -1)
    return image


def benchmark_ratios() -> None:
    from skimage.feature import local_binary_pattern

    grey, colour = (product.generate_tile(100).image for product in (GREY, ON_BELT))
    inspect_grey, inspect_colour = (train_labelled_model(product).inspect for product in (GREY, ON_BELT))
    assert inspect_colour(colour, SORTING_RULES).verdict == inspect_grey(grey, Rules()).verdict == "pass"
    times = measure_interleaved_ms(
        {
            "scikit-image": partial(local_binary_pattern, grey, 24, 3, "uniform"),
            "grey": partial(inspect_grey, grey, Rules()),
            **{
                f"grey, {n} defects": partial(inspect_grey, add_specks(grey, n), Rules())
                for n in (5, 50, 5000)
            },
            "colour on a belt": partial(inspect_colour, colour, Rules()),
            "colour on a belt, with dimensions, quality and a region": partial(
                inspect_colour, colour, SORTING_RULES
            ),
        }
    )
    for name, duration_ms in times.items():
        print(f"{name}: {duration_ms:.1f} ms, {times['scikit-image'] / duration_ms:.1f} times scikit-image")


def make_large_frame(shape: tuple[int, int]) -> np.ndarray:
    tile = GREY.generate_tile(100).image
    return np.pad(tile, [(0, side - size) for side, size in zip(shape, tile.shape, strict=True)], "symmetric")


def accept_any_size(inspector: Inspector) -> Inspector:
    """A threshold that nothing reaches keeps the mirrored borders from counting as defects."""
    return replace(inspector, localizer=PartLocalizer(), shade=None, optics_guard=None).with_threshold(1e3)


def benchmark_threads() -> None:
    inspector = accept_any_size(train_labelled_model(GREY))
    for shape in (1459, 1142), (4096, 4096):
        calls = {
            str(count): partial(inspector.inspect, make_large_frame(shape), Rules(), count)
            for count in (1, 2)
        }
        assert calls["1"]().score == calls["2"]().score
        one, two = measure_interleaved_ms(calls).values()
        print(
            f"{shape[1]} x {shape[0]}: {one:.1f} ms on one thread, {two:.1f} ms on two, {one / two:.2f} times"
        )


def measure_slab(model_path: Path) -> str:
    configure_allocator()
    limit_library_threads()
    inspect = partial(Inspector.load(model_path).inspect, rules=Rules())
    frames = {"tile": GREY.generate_tile(100).image, "slab": make_large_frame(SLAB_SHAPE)}
    times = measure_interleaved_ms({name: partial(inspect, frame) for name, frame in frames.items()}, 3)
    ratio = times["slab"] / frames["slab"].size / (times["tile"] / frames["tile"].size)
    return f"{times['slab']:.0f} ms, {ratio:.2f} times the tile's time per pixel, {format_peak_memory()}"


def measure_training(directory: Path) -> str:
    start_time = time.process_time()
    with parallel_backend(1):
        train_on_directory(directory)
    return f"{time.process_time() - start_time:.1f} s of CPU time, {format_peak_memory()}"


def format_peak_memory() -> str:
    status = Path("/proc/self/status").read_text()  # `ru_maxrss` would include the parent's peak
    return f"{int(status.split('VmHWM:')[1].split()[0]) / 1024:.0f} MB"


def run_in_new_process(function: Callable[[Path], str], path: Path) -> str:
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, path).result()


def benchmark_slab() -> None:
    with tempfile.TemporaryDirectory() as directory:
        accept_any_size(train_labelled_model(GREY)).save(path := Path(directory, "model"))
        print(f"{SLAB_SHAPE[1]} x {SLAB_SHAPE[0]}: {run_in_new_process(measure_slab, path)}")


def benchmark_training(product: Product = GREY, counts: tuple[int, ...] = (100,)) -> None:
    for count in counts:
        with tempfile.TemporaryDirectory() as directory:
            result = run_in_new_process(measure_training, product.write_dataset(Path(directory), count))
            print(f"training on {count} good tiles of {product.width} x {product.height}: {result}")


BENCHMARKS = {
    "ratios": benchmark_ratios,
    "threads": benchmark_threads,
    "slab": benchmark_slab,
    "training": benchmark_training,
    "many_images": partial(benchmark_training, Product(64, 64), (2000, 20_000)),
}

if __name__ == "__main__":
    configure_allocator()
    limit_library_threads()
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
