"""What every annotation format is parsed to."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from linesvc.errors import DatasetError, LinesvcError
from linesvc.image_io.shapes import Shape
from linesvc.training.dataset.file_index import DatasetFile
from linesvc.training.dataset.options import DatasetFormat


class ShapeAnnotation(NamedTuple):
    label: str
    shapes: tuple[Shape, ...] = ()  # none for a label of the whole image


@dataclass
class ImageRecord:
    """One image's entry in one annotation file. Without marks, it says that the image is good."""

    format: DatasetFormat
    source: Path
    reference: str  # the image's name in `source`
    image: DatasetFile | None  # None if the dataset lacks it
    marks: list[ShapeAnnotation] = field(default_factory=list)
    image_shape: tuple[int, int] | None = None  # height and width
    split: str | None = None
    is_complete: bool = True  # there is no defect outside the marks


def parse_image_shape(height: str | float | None, width: str | float | None) -> tuple[int, int] | None:
    """Return None for a size that is missing or 0, which tools write for an image they could not open."""
    shape = math.floor(float(height or 0)), math.floor(float(width or 0))
    return shape if min(shape) > 0 else None


@contextmanager
def convert_parse_errors(source: Path | str) -> Iterator[None]:
    """Re-raise any parser's exception as a `DatasetError` that names `source`."""
    try:
        yield
    except LinesvcError:
        raise
    except UnicodeError as error:
        raise DatasetError(f"{source}: {error}; save it as UTF-8") from error
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DatasetError(
            f"{source}: cannot read the annotations: {cause}. Correct or remove the file, or add "
            "--format directories to skip all annotation files"
        ) from error


def read_lines(path: Path) -> list[str]:
    with convert_parse_errors(path):
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
