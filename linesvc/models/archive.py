"""The container of a model file: an uncompressed ZIP archive of one JSON document and its arrays.

It imports no numerical library, so that storage can verify a model without loading one.
"""

import hashlib
import json
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import SEEK_END, BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any, BinaryIO, cast

from linesvc.errors import ModelError
from linesvc.models.migration import migrate_version_1

FORMAT_NAME = "linesvc model"
FORMAT_VERSION = 2
DOCUMENT_NAME = "model.json"
MAX_FILE_BYTES = 4 << 30
MAX_DOCUMENT_BYTES = 16 << 20
ZIP_HEADER_BYTES = 30
MEMBER_ALIGNMENT_BYTES = 64  # so that an array can be memory-mapped
PADDING_FIELD_ID = 0xD935  # the extra field that `zipalign` uses
ID_LENGTH = 12

Members = dict[str, bytes]


def pack_archive(model: Any, members: Members) -> bytes:
    document = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "model": model}
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in {DOCUMENT_NAME: json.dumps(document, indent=1).encode(), **members}.items():
            info = zipfile.ZipInfo(name)
            padding = -(content.tell() + ZIP_HEADER_BYTES + len(name) + 4) % MEMBER_ALIGNMENT_BYTES
            info.extra = struct.pack(f"<HH{padding}x", PADDING_FIELD_ID, padding)
            archive.writestr(info, member)
    return content.getvalue()


def is_model_file(path: Path) -> bool:
    with path.open("rb") as file:
        return _has_model_header(file)


@contextmanager
def open_model_file(path: Path) -> Iterator[BinaryIO]:
    """Within the context, any failure is reported as a `ModelError` that names `path`."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from error
    with file, translate_errors(path):
        yield file


def read_model_id(path: Path) -> str:
    """Verify the file's checksums and format version in constant memory, and return its id."""
    with open_model_file(path) as file:
        archive, _ = open_archive(file)
        if name := archive.testzip():
            raise ValueError(f"wrong checksum of {name}")
        return compute_file_id(file)


def compute_content_id(content: bytes) -> str:
    return compute_file_id(BytesIO(content))


def compute_file_id(file: BinaryIO) -> str:
    file.seek(0)
    return hashlib.file_digest(cast(BufferedIOBase, file), "sha256").hexdigest()[:ID_LENGTH]


def open_archive(file: BinaryIO) -> tuple[zipfile.ZipFile, Any]:
    """Check the size limits, and return the archive and its model document in the current format."""
    if not _has_model_header(file):
        raise ModelError("damaged, or not a linesvc model")
    if (file_size := file.seek(0, SEEK_END)) > MAX_FILE_BYTES:
        raise ModelError(f"has {file_size} bytes, more than the limit of {MAX_FILE_BYTES}")
    archive = zipfile.ZipFile(file)
    # linesvc does not compress, and another archiver gains little on arrays: more is a decompression bomb.
    limit = 4 * file_size + MAX_DOCUMENT_BYTES
    if (size := sum(member.file_size for member in archive.infolist())) > limit:
        raise ModelError(f"damaged: it unpacks to {size} bytes, more than the limit of {limit}")
    if (size := archive.getinfo(DOCUMENT_NAME).file_size) > MAX_DOCUMENT_BYTES:
        raise ModelError(
            f"damaged: {DOCUMENT_NAME} has {size} bytes, more than the limit of {MAX_DOCUMENT_BYTES}"
        )
    with archive.open(DOCUMENT_NAME) as member:
        document = json.loads(member.read(MAX_DOCUMENT_BYTES + 1))
    if document["format"] != FORMAT_NAME:
        raise ValueError(f"its format is {document['format']!r}")
    if document["version"] > FORMAT_VERSION:
        raise make_version_error(f"format version {document['version']}, maximum {FORMAT_VERSION}")
    return archive, migrate_version_1(document["model"]) if document["version"] == 1 else document["model"]


@contextmanager
def translate_errors(source: Path | str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from error
    except Exception as error:  # a corrupt archive raises many exception types
        raise ModelError(f"{source}: damaged, or not a linesvc model ({error})") from error


def make_version_error(detail: str) -> ModelError:
    return ModelError(f"written by a newer release of linesvc ({detail}). Upgrade linesvc to use it")


def _has_model_header(file: BinaryIO) -> bool:
    """Check the name in the first ZIP header, so that a wrong file of any size is rejected at once."""
    file.seek(ZIP_HEADER_BYTES)
    return file.read(len(DOCUMENT_NAME)) == DOCUMENT_NAME.encode()
