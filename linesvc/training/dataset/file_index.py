"""The files of a dataset, and the lookup of the image that an annotation belongs to."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from operator import eq
from os.path import splitext
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from linesvc.errors import DatasetError
from linesvc.image_io.files import IMAGE_SUFFIXES, MASK_DIRECTORY_PATTERN, find_files, is_mask
from linesvc.training.dataset.names import (
    ANNOTATION_DIRECTORY_NAMES,
    find_split,
    fold_name,
    format_list,
    is_usual_good_name,
    parse_split_name,
    remove_type_directories,
)

MASK_SUFFIX_PATTERN = re.compile(r"[._-](mask|gt|label|seg)$")
PATH_SEPARATOR_PATTERN = re.compile(r"[/\\]|\?d=")  # the last is in Label Studio's URLs of local files


class FileLocation(NamedTuple):
    """A directory, relative to the dataset."""

    parts: tuple[str, ...]
    names: tuple[str, ...]  # without type directories
    key: tuple[str, ...]  # folded, and without splits either
    split: str | None
    holds_masks: bool


@lru_cache(1024)
def _parse_location(parts: tuple[str, ...]) -> FileLocation:
    names = remove_type_directories(parts)
    key = tuple(fold_name(name) for name in names if not parse_split_name(name))
    holds_masks = any(
        MASK_DIRECTORY_PATTERN.fullmatch(part) or fold_name(part) in ANNOTATION_DIRECTORY_NAMES
        for part in parts
    )
    return FileLocation(parts, names, key, find_split(names), holds_masks)


@dataclass(frozen=True, eq=False)
class DatasetFile:
    path: Path
    location: FileLocation
    stem: str  # folded
    suffix: str  # folded

    @property
    def name(self) -> str:
        return self.stem + self.suffix


class FileIndex:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        depth = len(directory.parts)
        files = [
            DatasetFile(path, _parse_location(path.parts[depth:-1]), *_split_file_name(path.name))
            for path in find_files(directory)
        ]
        image_files = [file for file in files if file.suffix in IMAGE_SUFFIXES]
        stems = {(file.location.parts, file.stem) for file in image_files}
        self.masks: list[DatasetFile] = []
        self.images: list[DatasetFile] = []
        for file in image_files:
            base_stem = MASK_SUFFIX_PATTERN.sub("", file.stem)
            is_beside_image = base_stem != file.stem and (file.location.parts, base_stem) in stems
            is_mask_file = file.location.holds_masks or is_beside_image or is_mask(file.path)
            (self.masks if is_mask_file else self.images).append(file)
        self.other_files = [file for file in files if file.suffix not in IMAGE_SUFFIXES]
        # The parsers remove the files that they understand, and the rest is reported as skipped.
        self.unread_files = dict.fromkeys(self.other_files)

        self._image_directory_names = {name for image in self.images for name in image.location.key}
        self._images_by_key: dict[tuple[str, ...], list[DatasetFile]] = defaultdict(list)
        for image in self.images:
            key = (*image.location.key, image.stem)
            for start in range(len(key)):
                self._images_by_key[key[start:]].append(image)

    def list_unread_files(self, *suffixes: str) -> list[DatasetFile]:
        return [file for file in self.unread_files if file.suffix in suffixes]

    def mark_read(self, file: DatasetFile) -> None:
        self.unread_files.pop(file, None)

    def find_paired_image(self, source: DatasetFile) -> DatasetFile | None:
        """Return the image that a mask or a per-image annotation file is named after."""
        stem, suffix = _split_file_name(source.stem)  # of `x.png.json`
        stems = [source.stem, *[stem] * (suffix in IMAGE_SUFFIXES)]
        if source.suffix in IMAGE_SUFFIXES:
            stems.insert(0, MASK_SUFFIX_PATTERN.sub("", source.stem))
        images = (self._find_image(source, source.location, stem, None) for stem in dict.fromkeys(stems))
        return next(filter(None, images), None)

    def find_referenced_image(self, source: DatasetFile, reference: str) -> DatasetFile | None:
        """Return the image that `source` names by a path or URL, which may be from another computer."""
        for text in dict.fromkeys((reference, unquote(reference))):
            *parts, name = PATH_SEPARATOR_PATTERN.split(text.strip())
            location = _parse_location(tuple(part for part in parts if part.strip(".")))
            stem, suffix = _split_file_name(name)
            if suffix not in IMAGE_SUFFIXES:
                stem, suffix = stem + suffix, ""
            if image := self._find_image(source, location if parts else source.location, stem, suffix):
                return image
        return None

    def _find_image(
        self, source: DatasetFile, location: FileLocation, stem: str, suffix: str | None
    ) -> DatasetFile | None:
        """Match the longest tail of the path. `suffix` is None for a pairing by name."""
        key = (*location.key, stem)
        split = location.split or (get_named_split(source) if suffix is not None else None)
        # So that the annotation of a deleted `crack/1.png` does not go to `good/1.png`.
        required_names = self._image_directory_names.intersection(location.key)
        for start in range(len(key)):
            candidates = [
                image
                for image in self._images_by_key.get(key[start:], ())
                if required_names.issubset(image.location.key)
                and (not location.split or image.location.split in (None, location.split))
            ]
            if len(candidates) == 1:
                return candidates[0]
            if candidates:
                ranks = [_rank_image(image, source, location, split, suffix) for image in candidates]
                best_rank = max(ranks)
                best = [image for image, rank in zip(candidates, ranks, strict=True) if rank == best_rank]
                if len(best) > 1:
                    raise DatasetError(
                        f"{source.path} annotates {stem!r}, which matches several images. Give them distinct "
                        "names, or repeat their directories in the annotation's path:"
                        + format_list(image.path for image in best)
                    )
                return best[0]
        return None


@lru_cache(16)
def get_named_split(source: DatasetFile) -> str | None:
    """Return the split in the path of a file such as `annotations/instances_train.json`."""
    return source.location.split or find_split(re.split(r"[ ._-]", source.stem))


def count_common_parts(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """Return the number of leading components that two paths share."""
    return sum(takewhile(bool, map(eq, first, second)))


def _split_file_name(name: str) -> tuple[str, str]:
    return splitext(fold_name(name))  # noqa: PTH122 - a Path per name would double the time


def _rank_image(
    image: DatasetFile, source: DatasetFile, location: FileLocation, split: str | None, suffix: str | None
) -> tuple[int, ...]:
    return (
        count_common_parts(image.location.parts, source.location.parts),
        split is not None and image.location.split == split,
        image.location.key == location.key,
        image.suffix == suffix,
        source.suffix in IMAGE_SUFFIXES and image.location.split == "test",  # MVTec AD's `ground_truth`
        source.suffix in IMAGE_SUFFIXES and not any(map(is_usual_good_name, image.location.names)),
    )
