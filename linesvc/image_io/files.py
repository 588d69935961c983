"""Finding image files, and telling masks from parts by their paths."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from linesvc.errors import ImageError

IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".pgm", ".ppm"),
    # Unsupported formats are listed too, so that they raise an error instead of being skipped.
    *(".heic", ".heif", ".avif", ".jp2", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw"),
}
IGNORED_NAMES = {
    *("__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"),
}
MASK_STEM_SUFFIX = "_mask"
OVERLAY_SUFFIX = ".overlay.jpg"  # output of `linesvc inspect --overlays`, never an input
# Matches `masks`, and `crack_masks` with the group `prefix`.
MASK_DIRECTORY_PATTERN = re.compile(
    r"(?:(?P<prefix>.+)[ _-](?=masks|gt|ground))?(?:masks?|gt|ground[ _-]?truths?)"
    r"|segmentation(?:class|object)",
    re.IGNORECASE,
)


def find_images(path: Path) -> list[Path]:
    """Return the images at or under `path` in name order, excluding masks and ignored names."""
    if path.is_dir():
        return [
            file
            for file in find_files(path)
            if is_image(file)
            and not is_mask(file)
            and not any(map(MASK_DIRECTORY_PATTERN.fullmatch, file.parts[len(path.parts) : -1]))
        ]
    if not path.exists():
        raise ImageError(f"{path}: no such file or directory")
    return [] if is_mask(path) or is_ignored_name(path.name) else [path]


def find_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Walk `directory` in name order. Symbolic links are followed unless they form a cycle."""
    if (resolved := directory.resolve()) in ancestors:
        return
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError as error:
        raise ImageError(f"{directory}: {error.strerror}") from error
    for entry in entries:
        if is_ignored_name(entry.name):
            continue
        path = directory / entry.name
        if entry.is_dir():
            yield from find_files(path, (*ancestors, resolved))
        else:
            yield path


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_mask(path: Path) -> bool:
    return path.stem.lower().endswith(MASK_STEM_SUFFIX)


def is_ignored_name(name: str) -> bool:
    """Return whether `name` is a hidden file, an overlay, or operating-system metadata."""
    return name.startswith(".") or name.endswith(OVERLAY_SUFFIX) or name.lower() in IGNORED_NAMES
