"""Backup and restore of the data directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import ZipFile

from linesvc.services.context import UserContext
from linesvc.storage import backup
from linesvc.storage.data_directory import DataDirectory

if TYPE_CHECKING:
    from linesvc.parallel import Progress


@dataclass(frozen=True)
class BackupResult:
    size_bytes: int
    warnings: list[str]  # one for each corrupt file


@dataclass(frozen=True)
class RestoreResult:
    summary: str  # the number of restored items in each category
    warnings: list[str]


def create_backup(
    data_directory: DataDirectory, output_path: Path, progress: "Progress", include_verdicts: bool = True
) -> BackupResult:
    warnings = backup.create_backup(data_directory, output_path, progress, include_verdicts)
    return BackupResult(output_path.stat().st_size, warnings)


def restore_backup(context: UserContext, archive: ZipFile, progress: "Progress") -> RestoreResult:
    """Restore missing and corrupt files from `archive`, which `storage.backup.open_backup` has verified."""
    context.require_role("engineer")
    restored_counts, warnings = backup.restore_backup(context.data_directory, archive, progress)
    summary = ", ".join(f"{category} {count:,}" for category, count in restored_counts.items())
    summary = summary or "nothing was missing"
    context.add_audit_entry("restore", f"Restored {Path(archive.filename or '').name}: {summary}")
    return RestoreResult(summary, warnings)
