"""Conversions between stored labels and the samples and directories of a dataset."""

import re
from pathlib import Path
from urllib.parse import quote

import numpy as np

from linesvc.image_io import encode_png, is_ignored_name
from linesvc.image_io.pixels import CONVERTED_ENCODING
from linesvc.samples import GOOD_LABEL, Sample
from linesvc.storage.labels import Annotation, Label, compute_digest
from linesvc.training.dataset.names import normalize_name, remove_type_directories

MAX_DIRECTORY_NAME_BYTES = 200


def convert_to_sample(label_directory: Path, label: Label, annotation: Annotation | None = None) -> Sample:
    """`annotation` defaults to the current one."""
    annotation = annotation or label.annotations[-1]
    return Sample(
        label_directory / label.image_file,
        annotation.kind,
        mask_path=label_directory / annotation.mask_file if annotation.mask_file else None,
        boxes=tuple(annotation.boxes),
        is_fully_annotated=annotation.is_complete or not annotation.is_defective,
        use_for_calibration=label.source != "review",  # Reviewed parts are biased towards the threshold.
        grade=annotation.grade,
        encoding=CONVERTED_ENCODING,
    )


def escape_directory_name(text: str) -> str:
    """Return `text` as a single path component that is valid on Linux and Windows."""
    is_type_directory = remove_type_directories([text]) != (normalize_name(text),)  # such as `masks`
    unsafe_pattern = r'[\x00-\x1f%/\\:*?"<>|]|^[. ]|[. ]$' + (
        "|^." if is_ignored_name(text) else "|.$" if is_type_directory else ""
    )
    name = re.sub(unsafe_pattern, lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), text)
    if len(name.encode()) <= MAX_DIRECTORY_NAME_BYTES:
        return name
    return f"{quote(name[:15], '')}-{compute_digest(text.encode())}"


def get_directory_names(annotation: Annotation) -> tuple[str, str | None]:
    """Return the names of the kind directory and, for a graded good part, of its grade subdirectory."""
    grade = None if annotation.is_defective else annotation.grade
    return escape_directory_name(annotation.kind or GOOD_LABEL), escape_directory_name(
        grade
    ) if grade else None


def encode_mask(mask: np.ndarray) -> bytes:
    return encode_png(mask.astype(np.uint8) * 255)
