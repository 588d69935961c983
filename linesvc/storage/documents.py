"""Versioned JSON documents: encoding, decoding and the schema version check."""

from contextlib import suppress
from pathlib import Path
from typing import ClassVar, TypeVar

import msgspec
from msgspec import Struct, field

from linesvc.errors import StorageError


class NewerSchemaError(StorageError):
    """A newer release wrote the file, so this one must neither read nor overwrite it."""

    def __init__(self, source: Path, version: int, max_version: int) -> None:
        super().__init__(
            f"{source} has schema version {version}, from a newer linesvc;"
            f" this release reads up to version {max_version}"
        )


class Document(Struct, kw_only=True):
    """Base class of the stored JSON types.

    Declare every field with `field(name=...)`. Unknown keys are ignored on decoding, so a field whose key
    changed would silently revert to its default.
    """

    type_key: ClassVar[str]
    schema_version: ClassVar[int]

    format_version: int = field(name="format", default=0)

    def __post_init__(self) -> None:
        self.format_version = self.required_schema_version

    @property
    def required_schema_version(self) -> int:
        """The oldest schema version whose reader interprets this document correctly."""
        return self.schema_version

    def migrate_legacy_fields(self) -> None:
        """Fill in fields that did not exist when documents had no type key."""


DocumentT = TypeVar("DocumentT", bound=Document)


class _Header(Struct):
    type_key: str | None = field(name="type", default=None)
    schema_version: int = field(name="format", default=1)


_decode_header = msgspec.json.Decoder(_Header).decode


def encode_document(document: Document) -> bytes:
    header = {"type": document.type_key, "format": document.required_schema_version}
    return msgspec.json.encode(header | msgspec.to_builtins(document) | header)


def decode_document(content: bytes, document_type: type[DocumentT], source: Path) -> DocumentT:
    """Raise ValueError if `content` is corrupt, and NewerSchemaError, naming `source`, if it is too new."""
    header = _read_header(content, document_type, source)
    if header.type_key not in (None, document_type.type_key):
        raise ValueError(f"expected type {document_type.type_key!r}, got {header.type_key!r}")
    document = msgspec.json.decode(content, type=document_type)
    if header.type_key is None:
        document.migrate_legacy_fields()
    return document


def read_document(path: Path, document_type: type[DocumentT]) -> DocumentT | None:
    """Return None if `path` does not exist. Raise StorageError if it is corrupt or too new."""
    try:
        return decode_document(path.read_bytes(), document_type, path)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise StorageError(f"{path} is corrupt ({error}); restore it from a backup") from error


def check_overwritable(path: Path, document_type: type[Document]) -> None:
    """Raise NewerSchemaError if a newer release wrote `path`. A missing or corrupt file may be replaced."""
    with suppress(OSError, ValueError):
        _read_header(path.read_bytes(), document_type, path)


def _read_header(content: bytes, document_type: type[Document], source: Path) -> _Header:
    try:
        header = _decode_header(content)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if header.schema_version > document_type.schema_version:
        raise NewerSchemaError(source, header.schema_version, document_type.schema_version)
    return header
