"""The demo's generated data: a printed tile's training set, its model, and the conveyor images."""

from dataclasses import dataclass
from pathlib import Path

from linesvc.image_io import encode_png
from linesvc.models.registry import TEXTURE_METHOD
from linesvc.parallel import Progress
from linesvc.simulation.decors import generate_print_files
from linesvc.simulation.printed_tiles import PrintedProduct
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector

TILE_SHAPE = (400, 560)
FACE_COUNT = 7  # coprime with DEFECT_PERIOD, so that every face has defects
DEMO_DEFECT_KINDS = (
    "faded_print",
    "ink_drop",
    "crack",
    "nozzle_line",
    "chip",
    "stain",
    "print_offset",
    "pinhole",
    "banding",
    "extra_print",
)
DEFECT_STRENGTH = 2.0  # so that the defects are visible on the page
TRAINING_IMAGE_COUNT = 42
CONVEYOR_IMAGE_COUNT = 120
DEFECT_PERIOD = 6  # every sixth conveyor image has a defect


@dataclass(frozen=True)
class DemoDataset:
    """The paths under `directory` persist in a `--data-dir`, and later runs reuse them."""

    directory: Path

    @property
    def training_directory(self) -> Path:
        return self.directory / "teaching"

    @property
    def image_directory(self) -> Path:
        return self.directory / "belt"

    @property
    def model_path(self) -> Path:
        return self.directory / "tile.model"

    @property
    def ground_truth(self) -> list[bool]:
        """True for each good conveyor image, in conveyor order."""
        return [_get_defect_kind(number) is None for number in range(1, CONVEYOR_IMAGE_COUNT + 1)]

    def generate(self, progress: Progress) -> None:
        """Write the images and train the model, unless an earlier run completed both."""
        if self.model_path.exists():  # the last file to be written
            return
        product = PrintedProduct(generate_print_files("marble", FACE_COUNT, *TILE_SHAPE))
        self.image_directory.mkdir(parents=True, exist_ok=True)
        for number in range(1, CONVEYOR_IMAGE_COUNT + 1):
            progress("Generating tiles", number, CONVEYOR_IMAGE_COUNT)
            kind = _get_defect_kind(number)
            tile = product.generate_tile(TRAINING_IMAGE_COUNT + number, kind, strength=DEFECT_STRENGTH)
            (self.image_directory / f"{number:03}-{tile.label}.png").write_bytes(encode_png(tile.image))
        product.write_dataset(self.training_directory, good_count=TRAINING_IMAGE_COUNT)
        samples = read_dataset(self.training_directory)
        train_inspector(samples, TEXTURE_METHOD, progress).inspector.save(self.model_path)


def _get_defect_kind(image_number: int) -> str | None:
    defect_number, remainder = divmod(image_number, DEFECT_PERIOD)
    return None if remainder else DEMO_DEFECT_KINDS[defect_number % len(DEMO_DEFECT_KINDS)]
