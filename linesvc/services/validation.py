"""Validation of what a user enters, and of the state that the user last saw."""

import re
import unicodedata

from msgspec import UNSET, UnsetType

from linesvc.errors import ConflictError, ErrorParameter, LinesvcError

MAX_NAME_LENGTH = 60
# Also matches bidirectional overrides and lone surrogates.
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def validate_text(text: str, field_name: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Return `text` in NFC with whitespace collapsed. Errors refer to it as `field_name`."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    if not 1 <= len(text) <= max_length:
        raise LinesvcError(
            f"{field_name} must have 1 to {max_length} characters, got {len(text)}",
            code="invalid_text",
            max_length=max_length,
        )
    if _CONTROL_CHARACTER_PATTERN.search(text):
        raise LinesvcError(
            f"{field_name} must not contain control characters", code="invalid_text", max_length=max_length
        )
    return text


def contains_text(search_text: str, *texts: str | None) -> bool:
    """Return whether any of `texts` contains `search_text`, ignoring case."""
    pattern = unicodedata.normalize("NFC", search_text.strip()).casefold()
    return not pattern or any(pattern in text.casefold() for text in texts if text)


def check_expected_state(
    state_name: str, actual: ErrorParameter, expected: ErrorParameter | UnsetType
) -> None:
    """Raise ConflictError if a change was made on a state other than the current one."""
    if expected is not UNSET and actual != expected:
        raise ConflictError(
            f"{state_name} is {actual!r}, expected {expected!r}", actual=actual, expected=expected
        )


def validate_box(box: tuple[int, int, int, int], image_shape: tuple[int, ...]) -> None:
    (x0, y0, x1, y1), (height, width) = box, image_shape[:2]
    if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height):
        raise LinesvcError(
            f"box {list(box)} is empty or outside the image of {width} x {height}", code="invalid_box"
        )
