"""Labelled parts, stored as plain files that are never pruned and do not depend on the database.

labels/<key>.json        the part's verdict and its annotations, which are only ever appended
labels/<key>.png         its image (an imported image keeps its format); never modified or deleted
labels/<key>.mask.png    an imported mask; never modified or deleted
"""

import hashlib
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Annotated, ClassVar, Literal, NamedTuple, cast

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from linesvc.errors import StorageError
from linesvc.results import Verdict
from linesvc.storage.disk import Disk
from linesvc.storage.documents import Document, read_document
from linesvc.storage.migrations import add_reason_code

GOOD_KIND = "good"  # a stored value
KEY_PATTERN = r"[0-9a-z]{1,32}-[0-9a-f]{1,32}"
DIGEST_LENGTH = 24
MTIME_RESOLUTION_NS = 20_000_000

LabelSource = Literal["teaching", "sample", "review"]
FileName = Annotated[str, Meta(pattern=r"^[0-9a-z][0-9a-z.-]*$")]


class Annotation(Struct, kw_only=True):
    kind: str | None = field(name="kind")  # "good", a defect class, or None for a part that is only graded
    grade: str | None = field(name="grade", default=None)
    boxes: list[tuple[int, int, int, int]] = field(name="boxes", default_factory=list)
    is_complete: bool = field(name="complete", default=False)  # there is no defect outside the boxes
    mask_file: FileName | None = field(name="mask", default=None)
    author: str = field(name="by", default="")
    time: float = field(name="time", default=0.0)
    is_imported: bool = field(name="imported", default=False)  # from a dataset, not set by a reviewer
    # It cancels the latest annotation that is not yet undone, and repeats the content of the one before.
    is_undo: bool = field(name="undo", default=False)

    @property
    def is_defective(self) -> bool:
        return self.kind not in (GOOD_KIND, None)

    def has_same_content(self, other: "Annotation") -> bool:
        return replace(self, time=other.time) == other

    def __str__(self) -> str:
        grade = self.grade and f"grade {self.grade}"
        boxes = self.boxes and f"{len(self.boxes)} boxed{', nothing else' if self.is_complete else ''}"
        return ", ".join(text for text in (self.kind, grade, boxes) if text) or "left out"


class Label(Document, kw_only=True):
    type_key: ClassVar[str] = "label"
    schema_version: ClassVar[int] = 1

    key: str = field(name="key")
    recipe: int = field(name="recipe")
    image_file: FileName = field(name="image")
    digest: str = field(name="digest")  # of the image file
    source: LabelSource = field(name="source")
    # Excluded from training, so that models can be compared on it. Assigned once.
    is_holdout: bool = field(name="locked", default=False)
    verdict: Verdict | None = field(name="verdict", default=None)
    lot: str = field(name="lot", default="")
    annotations: list[Annotation] = field(name="opinions", default_factory=list)

    @property
    def revision(self) -> int:
        return len(self.annotations)

    @property
    def undo_stack(self) -> list[Annotation]:
        """The annotations that have not been undone, oldest first."""
        stack: list[Annotation] = []
        for annotation in self.annotations:
            if annotation.is_undo:
                del stack[-1:]
            else:
                stack.append(annotation)
        return stack

    @property
    def latest_annotation(self) -> Annotation | None:
        """The last annotation that has not been undone. It may exclude the part from training."""
        stack = self.undo_stack if self.annotations and self.annotations[-1].is_undo else self.annotations
        return stack[-1] if stack else None

    @property
    def annotation(self) -> Annotation | None:
        """The current annotation; None if all were undone, or the last has neither kind nor grade."""
        latest = self.latest_annotation
        return latest if latest and (latest.kind or latest.grade) else None

    @property
    def is_excluded(self) -> bool:
        return self.annotation is None and self.latest_annotation is not None

    @property
    def file_names(self) -> list[str]:
        """The image, and the mask of every annotation."""
        mask_files = (annotation.mask_file for annotation in self.annotations if annotation.mask_file)
        return [self.image_file, *dict.fromkeys(mask_files)]

    def create_undo(self, author: str) -> Annotation:
        """Return the annotation that undoes `latest_annotation`."""
        restored = [Annotation(kind=None), *self.undo_stack][-2]
        return replace(restored, author=author, time=time.time(), is_undo=True)

    def migrate_legacy_fields(self) -> None:
        add_reason_code(self.verdict)


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(file: IO[bytes]) -> str:
    return hashlib.file_digest(cast(BufferedIOBase, file), "sha256").hexdigest()[:DIGEST_LENGTH]


class _CacheEntry(NamedTuple):
    file_version: tuple[int, int]
    label: Label | None  # None if the file is unreadable


class LabelStore:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.directory = disk.root / "labels"
        self._cache: dict[str, _CacheEntry] = {}  # by file name
        self._cache_mtime_ns: int | None = None  # the directory mtime for which the cache is complete
        self._cache_lock = threading.Lock()

    def get_label(self, key: str) -> Label | None:
        return (
            read_document(self.directory / f"{key}.json", Label) if re.fullmatch(KEY_PATTERN, key) else None
        )

    def list_labels(self, recipe: int) -> list[Label]:
        """Return the labels of `recipe` that have a current annotation."""
        return [label for label in self.list_all_labels(recipe) if label.annotation]

    def list_all_labels(self, recipe: int) -> list[Label]:
        """Also return the labels of `recipe` that are excluded or undone."""
        return [label for label in self._read_labels().values() if label and label.recipe == recipe]

    def find_corrupt_files(self) -> list[Path]:
        return [self.directory / name for name, label in self._read_labels().items() if label is None]

    def add_annotation(
        self,
        key: str,
        annotation: Annotation,
        create_label: Callable[[], tuple[Label, dict[str, bytes]]],
        files: dict[str, bytes] | None = None,
    ) -> Label:
        """Append `annotation` and write its `files`. For a new `key`, `create_label` supplies the label."""
        with self.lock_labels():
            existing_label = self.get_label(key)
            label, label_files = (existing_label, {}) if existing_label else create_label()
            label.annotations.append(annotation)
            self.save_label(label, label_files | (files or {}))
        return label

    def lock_labels(self) -> AbstractContextManager[None]:
        return self._disk.lock_directory(self.directory)

    def _get_directory_mtime_ns(self) -> int:
        """Every write is a rename, and so updates the directory's mtime."""
        return self.directory.stat().st_mtime_ns if self.directory.exists() else 0

    def save_label(self, label: Label, files: dict[str, bytes]) -> None:
        """Write through the cache, which avoids a directory scan. The caller holds `lock_labels`."""
        previous_mtime_ns = self._get_directory_mtime_ns()
        for name, content in files.items():
            self._disk.write_file(self.directory / name, content)
        path = self.directory / f"{label.key}.json"
        self._disk.write_file(path, label)
        with self._cache_lock:
            if self._cache_mtime_ns == previous_mtime_ns:
                self._cache[path.name] = _CacheEntry(_get_file_version(path.stat()), label)
                self._cache_mtime_ns = self._get_directory_mtime_ns()

    def _read_labels(self) -> dict[str, Label | None]:
        """Return every label by file name, with None for an unreadable file."""
        with self._cache_lock:
            if (mtime_ns := self._get_directory_mtime_ns()) != self._cache_mtime_ns:
                entries = os.scandir(self.directory) if mtime_ns else ()
                self._cache = {
                    entry.name: self._refresh_entry(entry)
                    for entry in entries
                    if entry.name.endswith(".json")
                }
                # A further write within the timestamp resolution would leave the mtime unchanged.
                is_stable = abs(time.time_ns() - mtime_ns) > MTIME_RESOLUTION_NS
                self._cache_mtime_ns = mtime_ns if is_stable else None
            return {name: label for name, (_, label) in self._cache.items()}

    def _refresh_entry(self, entry: os.DirEntry[str]) -> _CacheEntry:
        file_version, cached_entry = _get_file_version(entry.stat()), self._cache.get(entry.name)
        if cached_entry and cached_entry.file_version == file_version:
            return cached_entry
        try:
            return _CacheEntry(file_version, read_document(Path(entry.path), Label))
        except StorageError:
            return _CacheEntry(file_version, None)


def _get_file_version(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_mtime_ns
