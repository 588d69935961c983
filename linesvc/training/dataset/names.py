"""The conventional names of classes, splits and directories."""

import re
import unicodedata
from collections.abc import Iterable

from linesvc.image_io.files import MASK_DIRECTORY_PATTERN

MAX_LISTED_ITEM_COUNT = 10  # in one message
# Without separators, as `is_usual_good_name` compares them.
USUAL_GOOD_NAMES = {
    *("good", "goods", "ok", "okay", "normal", "pass", "passed", "accept", "accepted", "flawless", "intact"),
    *("defectfree", "nodefect", "nodefects", "nondefect", "nondefective", "notdefective", "conforming"),
    *("gut", "io", "buono", "buone", "buoni", "bueno", "buena", "buenos", "buenas", "bon", "bom", "conforme"),
    *("良品", "合格", "正常", "양품", "정상"),
}
BACKGROUND_NAMES = {"background", "_background_", "__background__", "__ignore__"}
SPLIT_PATTERN = re.compile(
    r"(?:obj_)?(?:(?P<train>train|training|teach)|(?P<val>val|valid|validation)|(?P<test>test|testing|check))"
    r"[ _-]?(?:\d{4}|set|data|public)?"
)
# Directories that group files by type. `train_images` keeps its group `prefix`.
ANNOTATION_DIRECTORY_NAMES = ("labels", "annotations")
TYPE_DIRECTORY_PATTERN = re.compile(
    r"(?:(?P<prefix>train|val|valid|test)[ _-])?(?:images?|imgs?|jpegimages|labels|annotations)",
    re.IGNORECASE,
)


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def fold_name(name: str) -> str:
    """Return the form in which names are compared."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def is_usual_good_name(name: str) -> bool:
    return re.sub(r"[ ._-]", "", fold_name(name)) in USUAL_GOOD_NAMES


def parse_split_name(name: str) -> str | None:
    """Return "train", "val" or "test", or None if `name` is not the name of a split."""
    match = SPLIT_PATTERN.fullmatch(fold_name(name))
    return match.lastgroup if match else None


def find_split(names: Iterable[str]) -> str | None:
    return next(filter(None, map(parse_split_name, names)), None)


def remove_type_directories(names: Iterable[str]) -> tuple[str, ...]:
    """Remove `images`, `labels`, `masks` and the like, in which the paths of one part's files differ."""
    remaining = []
    for name in names:
        match = TYPE_DIRECTORY_PATTERN.fullmatch(name) or MASK_DIRECTORY_PATTERN.fullmatch(name)
        if remainder := match["prefix"] if match else name:
            remaining.append(normalize_name(remainder))
    return tuple(remaining)


def format_list(items: Iterable[object]) -> str:
    """Return the first items in sorted order, each on an indented line of its own."""
    lines = sorted(map(str, items))
    if (omitted_count := len(lines) - MAX_LISTED_ITEM_COUNT) > 0:
        lines[MAX_LISTED_ITEM_COUNT:] = [f"and {omitted_count} more"]
    return "".join(f"\n  {line}" for line in lines)
