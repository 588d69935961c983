"""Backup of the data directory to one ZIP file, and restore from it, while the line runs.

A backup holds recipes, models, labels, model comparisons, accounts, the audit log and the verdicts.
It excludes unlabelled images and sessions.
"""

import re
import shutil
import sqlite3
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import IO, ClassVar

from linesvc.errors import ConflictError, StorageError
from linesvc.storage.accounts import Account
from linesvc.storage.archives import (
    MAX_DOCUMENT_BYTES,
    copy_member,
    create_archive,
    is_document_name,
    open_archive,
    read_member,
)
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.database_recovery import merge_database
from linesvc.storage.documents import Document, NewerSchemaError, decode_document, read_document
from linesvc.storage.labels import Label, compute_file_digest
from linesvc.storage.lot import LOT_FILE_NAME, Lot
from linesvc.storage.model_comparisons import ModelComparison
from linesvc.storage.product_identity import ProductEvidence, collect_evidence, is_same_product
from linesvc.storage.recipe_document import Recipe
from linesvc.storage.recipes import RECIPE_FILE_NAME

MANIFEST_MEMBER = "linesvc-backup.json"
DATABASE_MEMBER = "verdicts.db"
DOCUMENT_TYPES: dict[str, type[Document]] = {
    "trials/*.json": ModelComparison,
    "recipes/*/recipe.json": Recipe,
    "labels/*.json": Label,
    "accounts/*.json": Account,
    LOT_FILE_NAME: Lot,
}
# Documents refer to immutable files, so a backup copies the documents first and a restore writes them last.
FILE_PATTERNS = (*DOCUMENT_TYPES, "recipes/selected", "changes/*.jsonl", "recipes/*/*", "labels/*")
_MEMBER_PATTERN = re.compile(
    r"lot\.json|recipes/selected|changes/[0-9-]{10}\.jsonl"
    r"|(trials|labels|accounts|recipes/[1-9][0-9]{0,4})/[0-9a-z][0-9a-z.-]{0,199}"
)

Progress = Callable[[str, int, int], None]


class BackupManifest(Document):
    type_key: ClassVar[str] = "backup"
    schema_version: ClassVar[int] = 1


def create_backup(
    data_directory: DataDirectory, output_path: Path, progress: Progress, include_verdicts: bool = True
) -> list[str]:
    """Write `output_path` atomically, and return a warning for each corrupt file."""
    if not data_directory.recipes.directory.exists() and not data_directory.database.path.exists():
        raise StorageError(f"{data_directory.root} holds nothing to back up")
    warnings: list[str] = []
    with create_archive(output_path, MANIFEST_MEMBER, BackupManifest()) as archive:
        for pattern in FILE_PATTERNS:
            warnings += _add_files(archive, data_directory.root, pattern, progress)
        if include_verdicts:
            progress("Copying the verdicts", 0, 1)
            try:
                _add_database(
                    archive, data_directory, Path(archive.filename or "").with_name(DATABASE_MEMBER)
                )
            except StorageError as error:
                warnings.append(f"The verdicts were not backed up: {error}")
    with suppress(OSError):
        data_directory.backup_marker_path.unlink(missing_ok=True)
        data_directory.backup_marker_path.touch()
    return warnings


def open_backup(path: Path) -> AbstractContextManager[zipfile.ZipFile]:
    return open_archive(path, MANIFEST_MEMBER, BackupManifest, "backup")


def restore_backup(
    data_directory: DataDirectory, archive: zipfile.ZipFile, progress: Progress
) -> tuple[Counter[str], list[str]]:
    """Restore missing and corrupt files, and keep newer data. Return counts by category, and warnings.

    Raise ConflictError, and change nothing, if a recipe number denotes different products in the two.
    """
    restored_counts: Counter[str] = Counter()
    warnings: list[str] = []
    root = data_directory.root
    members = [member for member in reversed(archive.namelist()) if _MEMBER_PATTERN.fullmatch(member)]
    _check_products(data_directory, archive, members)
    saved_directories = {str(Path(member).parent) for member in members}
    if any(f"recipes/{number}" not in saved_directories for number in data_directory.recipes.list_numbers()):
        # The line may be running a product that the backup does not know.
        members = [member for member in members if member not in ("recipes/selected", LOT_FILE_NAME)]
    has_accounts = any(data_directory.accounts.directory.glob("*.json"))
    data_directory.accounts.create_directory()
    for member_number, member in enumerate(members, 1):
        progress("Restoring", member_number, len(members))
        category = member.partition("/")[0]
        if category == "accounts" and has_accounts and not (root / member).exists():
            continue  # an account removed since the backup must stay removed
        with data_directory.disk.lock_directory(root / category if "/" in member else root):
            restored_counts[category] += _restore_file(data_directory, archive, member, warnings)
    if DATABASE_MEMBER in archive.namelist():
        progress("Restoring the verdicts", 0, 1)
        with tempfile.TemporaryDirectory(prefix=".restore-", dir=root) as scratch_directory:
            snapshot_path = Path(scratch_directory, DATABASE_MEMBER)
            copy_member(data_directory.disk, archive, DATABASE_MEMBER, snapshot_path)
            shifts = data_directory.config.recording.shifts
            try:
                restored_counts["verdicts"] = merge_database(data_directory.database, snapshot_path, shifts)
            except sqlite3.Error as error:
                warnings.append(
                    f"The verdicts were not restored ({error}). Start the daemon, and restore again."
                )
    return +restored_counts, warnings


def _add_files(archive: zipfile.ZipFile, root: Path, pattern: str, progress: Progress) -> list[str]:
    """Add the files that match `pattern` and are not in `archive` yet. Return warnings."""
    relative_paths = {str(path.relative_to(root)) for path in root.glob(pattern)} - set(archive.namelist())
    members = sorted(filter(_MEMBER_PATTERN.fullmatch, relative_paths))
    warnings = []
    for member_number, member in enumerate(members, 1):
        progress(f"Copying {member.partition('/')[0]}", member_number, len(members))
        # One open file is both checked and copied, since a document may be replaced meanwhile.
        with suppress(FileNotFoundError), (root / member).open("rb") as file:
            info = zipfile.ZipInfo.from_file(root / member, member, strict_timestamps=False)
            if is_document_name(member) and info.file_size > MAX_DOCUMENT_BYTES:
                warnings.append(
                    f"{root / member} was left out:"
                    f" it has {info.file_size:,} bytes, maximum {MAX_DOCUMENT_BYTES:,}."
                )
                continue
            with archive.open(info, "w") as output:
                shutil.copyfileobj(file, output)
            file.seek(0)
            if _is_file_corrupt(root, member, file):
                warnings.append(
                    f"{root / member} is corrupt, and was copied as is. Restore it from an earlier backup."
                )
    return warnings


def _add_database(archive: zipfile.ZipFile, data_directory: DataDirectory, snapshot_path: Path) -> None:
    with (
        data_directory.database.open_connection() as connection,
        closing(sqlite3.connect(snapshot_path)) as snapshot,
    ):
        connection.backup(snapshot)
    archive.write(snapshot_path, DATABASE_MEMBER, zipfile.ZIP_DEFLATED, compresslevel=1)


def _check_products(data_directory: DataDirectory, archive: zipfile.ZipFile, members: list[str]) -> None:
    recipes: dict[int, Recipe] = {}
    model_ids: defaultdict[int, list[str]] = defaultdict(list)
    labels: defaultdict[int, list[Label]] = defaultdict(list)
    for member in members:
        path = Path(member)
        with suppress(NewerSchemaError, ValueError):
            if path.match(f"recipes/*/{RECIPE_FILE_NAME}"):
                recipes[int(path.parent.name)] = decode_document(read_member(archive, member), Recipe, path)
            elif path.match("recipes/*/*.model"):
                model_ids[int(path.parent.name)].append(path.stem)
            elif path.match("labels/*.json"):
                label = decode_document(read_member(archive, member), Label, path)
                labels[label.recipe].append(label)
    conflicts = []
    for number in sorted({*recipes, *model_ids, *labels}):
        stored = collect_evidence(data_directory, number)
        saved = ProductEvidence.from_contents(recipes.get(number), model_ids[number], labels[number])
        if not is_same_product(stored, saved):
            conflicts.append(
                f"recipe {number} is {stored.name} here, and another product, {saved.name}, there"
            )
    if conflicts:
        raise ConflictError(
            f"{archive.filename} is a backup of another line: {'; '.join(conflicts)}. Nothing was restored."
            " To move a product, use `linesvc recipes export` and `linesvc recipes import`",
            code="other_product",
        )


def _restore_file(
    data_directory: DataDirectory, archive: zipfile.ZipFile, member: str, warnings: list[str]
) -> bool:
    """Return whether the file changed."""
    root = data_directory.root
    path = root / member
    if member.startswith("changes/"):
        current_lines = set(path.read_bytes().splitlines() if path.exists() else ())
        missing_lines = [
            line for line in read_member(archive, member).splitlines() if line not in current_lines
        ]
        data_directory.audit_log.append_lines(path.name, missing_lines)
        return bool(missing_lines)
    if path.exists():
        with path.open("rb") as file:
            is_intact = not _is_file_corrupt(root, member, file)
        if is_intact and path.name != RECIPE_FILE_NAME:
            return False
        with archive.open(member) as file:
            if _is_file_corrupt(root, member, file):
                return False
        if is_intact and not _is_recipe_superseded(path, read_member(archive, member), warnings):
            return False
    copy_member(data_directory.disk, archive, member, path)
    return True


def _is_recipe_superseded(path: Path, backup_content: bytes, warnings: list[str]) -> bool:
    """Return whether the backup has all current changes and more, as on a new PC with the config's model."""
    try:
        current, saved = (
            decode_document(content, Recipe, path) for content in (path.read_bytes(), backup_content)
        )
    except NewerSchemaError as error:
        warnings.append(f"{error}. It was not restored.")
        return False
    if _contains_changes(current, saved):
        return False
    if not _contains_changes(saved, current):
        warnings.append(
            f"{path} has versions that the backup lacks, so it is kept. Move it away to restore it."
        )
        return False
    return True


def _contains_changes(recipe: Recipe, other: Recipe) -> bool:
    """Return whether `recipe` has every model, rules version, edit and calibration of `other`."""
    model_ids, other_ids = (
        Counter(version.model_id for version in item.versions) for item in (recipe, other)
    )
    rule_times, other_times = (
        {version.creation_time for version in item.rule_versions} for item in (recipe, other)
    )
    return (
        model_ids >= other_ids
        and rule_times >= other_times
        and recipe.revision >= other.revision
        and (
            len(recipe.versions) > len(other.versions)
            or _is_recipe_calibrated(recipe) >= _is_recipe_calibrated(other)
        )
    )


def _is_recipe_calibrated(recipe: Recipe) -> bool:
    return bool(recipe.calibration_file or recipe.mm_per_pixel)


def _is_file_corrupt(root: Path, member: str, file: IO[bytes]) -> bool:
    """Validate a document by decoding it, and any other file against its recorded digest."""
    path = root / member
    try:
        for pattern, document_type in DOCUMENT_TYPES.items():
            if Path(member).match(pattern):
                decode_document(file.read(MAX_DOCUMENT_BYTES), document_type, path)
                return False
        if member == "recipes/selected":
            return not file.read(MAX_DOCUMENT_BYTES).strip().isdigit()
        if member.startswith("recipes/"):  # models and calibrations are named by their digests
            return not compute_file_digest(file).startswith(path.stem)
        label = read_document(path.with_suffix(".json"), Label)
        return label is not None and label.digest != compute_file_digest(file)
    except NewerSchemaError:
        return False  # this release cannot validate it, so a restore must not replace it
    except (StorageError, ValueError):
        return True
