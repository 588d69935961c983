"""The ZIP container of backups and exported recipes. Files are streamed, so memory use is bounded."""

import os
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from linesvc.atomic_write import write_atomically
from linesvc.errors import StorageError
from linesvc.storage.disk import Disk
from linesvc.storage.documents import Document, decode_document, encode_document

MAX_DOCUMENT_BYTES = 64 << 20  # of a member that is read into memory
MAX_COMPRESSION_RATIO = 100
DOCUMENT_SUFFIXES = (".json", ".jsonl", "/selected")
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    KeyError,
    ValueError,
    EOFError,
    RuntimeError,
    OSError,
)


@contextmanager
def create_archive(output_path: Path, manifest_name: str, manifest: Document) -> Iterator[zipfile.ZipFile]:
    """Yield a new archive, which replaces `output_path` atomically. Only its owner can read it."""
    with tempfile.TemporaryDirectory(prefix=".linesvc-", dir=output_path.parent) as scratch_directory:
        temporary_path = Path(scratch_directory, "archive.zip")
        temporary_path.touch(0o600)
        with zipfile.ZipFile(temporary_path, "w", strict_timestamps=False) as archive:
            archive.writestr(manifest_name, encode_document(manifest))
            yield archive
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(output_path)


@contextmanager
def open_archive(
    path: Path, manifest_name: str, manifest_type: type[Document], description: str
) -> Iterator[zipfile.ZipFile]:
    """Yield the archive, after verifying its sizes, its schema version and every checksum."""
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            _check_sizes(archive, os.fstat(file.fileno()).st_size)
            decode_document(read_member(archive, manifest_name), manifest_type, path)
            if corrupt_member := archive.testzip():
                raise zipfile.BadZipFile(f"checksum mismatch in {corrupt_member}")
        except _ZIP_ERRORS as error:
            raise StorageError(f"{path} is corrupt, or not a linesvc {description}: {error}") from error
        yield archive


def is_document_name(member: str) -> bool:
    return member.endswith(DOCUMENT_SUFFIXES)


def read_member(archive: zipfile.ZipFile, member: str) -> bytes:
    """Unlike `archive.read`, this never inflates more than the limit, whatever size the member declares."""
    with archive.open(member) as file:
        return file.read(MAX_DOCUMENT_BYTES)


def copy_member(disk: Disk, archive: zipfile.ZipFile, member: str, path: Path) -> None:
    """Replace `path` atomically and durably. A member that does not fit is refused before any write."""
    with disk.prepare_write(path):
        size_bytes, (free_bytes, _) = archive.getinfo(member).file_size, disk.get_usage()
        if size_bytes > free_bytes:
            raise StorageError(
                f"cannot save {path}: it has {size_bytes:,} bytes, and {free_bytes:,} are free"
            )
        with archive.open(member) as file:
            write_atomically(path, file)


def _check_sizes(archive: zipfile.ZipFile, archive_bytes: int) -> None:
    members = archive.infolist()
    if len(set(archive.namelist())) < len(members):
        raise ValueError("two members have the same name")
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(
                f"{member.filename} has the unsupported compression method {member.compress_type}"
            )
        if is_document_name(member.filename) and member.file_size > MAX_DOCUMENT_BYTES:
            raise ValueError(
                f"{member.filename} has {member.file_size:,} bytes, maximum {MAX_DOCUMENT_BYTES:,}"
            )
    max_total_bytes = MAX_COMPRESSION_RATIO * archive_bytes + MAX_DOCUMENT_BYTES
    if (total_bytes := sum(member.file_size for member in members)) > max_total_bytes:
        raise ValueError(f"it unpacks to {total_bytes:,} bytes, maximum {max_total_bytes:,} for its size")
