"""Inference time of the method `deep` and of anomalib's AnomalyDINO, on one core.

    pip install -e '.[deep]' anomalib
    linesvc train TRAINING_DIR --method deep --out MODEL
    python -m benchmarks.deep_latency MODEL TRAINING_DIR TEST_DIR [--parts 40]

AnomalyDINO has its default settings, and is trained on the good images of TRAINING_DIR. The two run
alternately on decoded images from TEST_DIR, and the times are CPU time.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peers import fit_peer
from linesvc.config.rules import Rules
from linesvc.evaluation.evaluator import read_test_set
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import limit_library_threads
from linesvc.training.dataset import read_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model_path", "training_directory", "test_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--parts", dest="part_count", type=int, default=40)
    options = parser.parse_args()
    inspector, rules = Inspector.load(options.model_path), Rules()
    samples = read_test_set(options.test_directory, inspector)
    images = [sample.load_image() for sample in samples[:: max(len(samples) // options.part_count, 1)]]
    with limit_library_threads():
        inspector.warm_up(rules)
        methods = {
            "linesvc": partial(inspector.inspect, rules=rules),
            "AnomalyDINO": fit_peer("AnomalyDINO", read_dataset(options.training_directory)),
        }
        for inspect_image in methods.values():
            inspect_image(images[0])  # warm-up
        times_ms: dict[str, list[float]] = {name: [] for name in methods}
        for image in images:
            for name, inspect_image in methods.items():
                start_time = time.process_time()
                inspect_image(image)
                times_ms[name].append(1000 * (time.process_time() - start_time))
    print("| | Median ms | Maximum |\n|---|---|---|")
    for name, method_times_ms in times_ms.items():
        print(f"| {name} | {np.median(method_times_ms):.0f} | {max(method_times_ms):.0f} |")
    speedup = np.median(times_ms["AnomalyDINO"]) / np.median(times_ms["linesvc"])
    print(f"linesvc is {speedup:.1f} times as fast, over {len(images)} parts.")


if __name__ == "__main__":
    main()
