"""The stores of one data directory."""

from contextlib import suppress

from linesvc.config import Config
from linesvc.storage.accounts import AccountStore
from linesvc.storage.audit_log import AuditLog
from linesvc.storage.captures import CaptureStore
from linesvc.storage.database import Database
from linesvc.storage.disk import Disk
from linesvc.storage.labels import LabelStore
from linesvc.storage.lot import LOT_FILE_NAME
from linesvc.storage.model_comparisons import ComparisonStore
from linesvc.storage.recipes import RecipeStore
from linesvc.storage.shift_checks import SHIFT_CHECK_FILE_NAME


class DataDirectory:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.root = config.data_dir
        self.disk = Disk(self.root)
        self.database = Database(self.root)
        self.captures = CaptureStore(self.root)
        self.recipes = RecipeStore(self.root)
        self.labels = LabelStore(self.disk)
        self.comparisons = ComparisonStore(self.disk)
        self.audit_log = AuditLog(self.disk)
        self.accounts = AccountStore(self.disk)
        self.backup_marker_path = self.root / "last-backup"  # its mtime is the time of the last backup

    def get_file_versions(self) -> list[tuple[int, int, int]]:
        """Return a value that changes with any recipe, label, account, lot, check or the log."""
        paths = (
            self.recipes.directory,
            self.labels.directory,
            self.comparisons.directory,
            self.accounts.directory,
            self.audit_log.get_current_path(),
            self.root / LOT_FILE_NAME,
            self.root / SHIFT_CHECK_FILE_NAME,
        )
        file_versions = []
        for path in paths:
            with suppress(OSError):
                status = path.stat()
                file_versions.append((status.st_ino, status.st_mtime_ns, status.st_size))
        return file_versions
