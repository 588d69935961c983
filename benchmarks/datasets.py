"""The CPU time of reading an annotated dataset, by format and size. Run: python -m benchmarks.datasets"""

import tempfile
import time
from pathlib import Path

import numpy as np

from linesvc.cli.tables import print_table
from linesvc.training.dataset import load_dataset
from tests.training.exports import EXPORTERS, Part

IMAGE_COUNTS = (2_000, 20_000)
LAYOUTS = ("mask-directory", "coco-roboflow", "yolo-roboflow", "voc-cvat", "labelme")


def measure_reading_time(layout: str, image_count: int) -> float:
    image = np.zeros((8, 8), np.uint8)  # the reader decodes no image
    parts = [Part(f"{number:05}", image, "crack", [(1, 1, 4, 4)], "train") for number in range(image_count)]
    with tempfile.TemporaryDirectory() as directory:
        EXPORTERS[layout](Path(directory), parts)
        start_time = time.process_time()
        assert len(load_dataset(Path(directory)).samples) == image_count
        return time.process_time() - start_time


def main() -> None:
    rows = [
        [layout, *(f"{measure_reading_time(layout, count):.2f}" for count in IMAGE_COUNTS)]
        for layout in LAYOUTS
    ]
    print_table(["Layout", *(f"{count:,} images, s" for count in IMAGE_COUNTS)], rows)


if __name__ == "__main__":
    main()
