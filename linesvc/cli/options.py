"""Arguments and options that the offline commands share."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from linesvc.errors import LinesvcError

if TYPE_CHECKING:
    from linesvc.training.dataset import DatasetFormat, DatasetOptions, UnannotatedPolicy

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by `linesvc train`.")]
TaskOption = Annotated[
    Literal["defects", "grade", "both"] | None,
    typer.Option(
        "--task",
        help="defects: `good`, and a subdirectory per defect class. grade: a subdirectory per grade. "
        "both: as defects, with a subdirectory per grade inside `good`.",
    ),
]
JobsOption = Annotated[
    int | None, typer.Option("--jobs", min=1, max=1024, help="Number of cores to use.", show_default="all")
]
DaskOption = Annotated[
    str | None,
    typer.Option(
        "--dask", metavar="ADDRESS", help="Use this Dask cluster. Its workers must see the same files."
    ),
]
ConfigOption = Annotated[
    Path | None, typer.Option("--config", help="Apply a recipe's rules from this config.")
]
RecipeOption = Annotated[
    int | None, typer.Option("--recipe", help="The recipe number, if --config has several recipes.")
]
ScaleOption = Annotated[
    float | None, typer.Option("--mm-per-pixel", help="The scale, for sizes in mm. Overrides the recipe's.")
]
GoodOption = Annotated[
    list[str] | None,
    typer.Option(
        "--good",
        metavar="NAME",
        help="The directory or annotation class of good parts. Repeatable.",
        show_default="good, OK, normal and the like",
    ),
]
SplitOption = Annotated[
    str | None,
    typer.Option(
        "--split",
        metavar="NAMES",
        help="Of a dataset with splits: train, val or test, several with commas, or all.",
    ),
]
FormatOption = Annotated[
    Literal["directories", "coco", "yolo", "voc", "labelme", "cvat"] | None,
    typer.Option(
        "--format",
        help="Read only annotation files of this format; `directories` reads none.",
        show_default="any",
    ),
]
UnannotatedOption = Annotated[
    Literal["good", "skip"] | None,
    typer.Option(
        "--unannotated", help="For images that no directory or annotation labels.", show_default="refuse"
    ),
]
BitDepthOption = Annotated[
    int | None,
    typer.Option(
        "--bit-depth",
        metavar="BITS",
        min=8,
        max=16,
        help="The depth of LSB-aligned data in 16-bit files, such as 12 for Mono12.",
    ),
]
BayerOption = Annotated[
    Literal["RG", "GR", "GB", "BG", "none"] | None,
    typer.Option(
        "--bayer",
        case_sensitive=False,
        help="Demosaic raw frames as the line does: RG for the PixelFormat BayerRG8.",
    ),
]
TimeBudgetOption = Annotated[
    float | None,
    typer.Option(
        "--time-budget",
        metavar="MS",
        help="The CPU time of one inspection, within which the method auto may use the backbone.",
        show_default="150",
    ),
]


def create_dataset_options(
    good_names: list[str] | None,
    split: str | None,
    dataset_format: "DatasetFormat | None",
    unannotated: "UnannotatedPolicy | None",
    bit_depth: int | None,
    bayer: str | None,
) -> "DatasetOptions":
    from linesvc.training.dataset import DatasetOptions

    return DatasetOptions(
        good=good_names or (),
        split=split,
        format=dataset_format,
        unannotated=unannotated,
        bit_depth=bit_depth,
        bayer=bayer,
    )


def print_text(text: str, to_stderr: bool = False) -> None:
    """Print at once, and escape what a file or class name could use to control the terminal."""
    escaped = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    print(escaped, file=sys.stderr if to_stderr else sys.stdout, flush=True)


def print_diagnostic(text: str) -> None:
    print_text(text, to_stderr=True)


def prepare_output_file(path: Path) -> None:
    """Create the parent directory of `path`, and fail before a long computation if it is not writable."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        raise LinesvcError(f"{path} is a directory; expected a file name")
    if not os.access(path.parent, os.W_OK):
        raise LinesvcError(f"directory {path.parent} is not writable")
