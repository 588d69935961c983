"""What the user says about a dataset, where its files leave a choice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from linesvc.errors import DatasetError
from linesvc.image_io import PixelEncoding

Task = Literal["defects", "grade", "both"]
DatasetFormat = Literal["directories", "coco", "yolo", "voc", "labelme", "cvat"]
UnannotatedPolicy = Literal["good", "skip"]


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """The command-line options of the same names. With the defaults, an ambiguous dataset is refused."""

    good: str | Sequence[str] = ()  # the directories or annotation classes that mean a good part
    split: str | None = None  # "all", or split names separated by commas
    format: DatasetFormat | None = None  # annotation files of any other format are skipped
    unannotated: UnannotatedPolicy | None = None  # for images that nothing labels
    bit_depth: int | None = None
    bayer: str | None = None

    def __post_init__(self) -> None:
        check_choice("format", self.format, get_args(DatasetFormat))
        check_choice("unannotated", self.unannotated, get_args(UnannotatedPolicy))

    @property
    def good_names(self) -> list[str]:
        return [self.good] if isinstance(self.good, str) else list(self.good)

    @property
    def encoding(self) -> PixelEncoding:
        return PixelEncoding(self.bit_depth, self.bayer)


def check_choice(option_name: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise DatasetError(f"unknown {option_name} {value!r}; choose from {', '.join(choices)}")


DEFAULT_OPTIONS = DatasetOptions()
