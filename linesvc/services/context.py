"""The user on whose behalf a command runs: role checks and the audit log."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from linesvc.errors import AuthorizationError, LinesvcError, StorageError
from linesvc.storage.accounts import Role
from linesvc.storage.data_directory import DataDirectory


@dataclass(frozen=True)
class UserContext:
    data_directory: DataDirectory
    username: str
    role: Role

    def require_role(self, role: Role) -> None:
        """Raise AuthorizationError unless the user has `role` or is an engineer."""
        if self.role not in (role, "engineer"):
            raise AuthorizationError(
                f"this operation requires the {role} role; {self.username} has the {self.role} role",
                role=role,
            )

    def add_audit_entry(self, action: str, text: str, recipe_number: int | None = None) -> None:
        self.data_directory.audit_log.add_entry(self.username, action, text, recipe_number)

    @contextmanager
    def audit_change(
        self, action: str, text: str, recipe_number: int | None = None, lot: str | None = None
    ) -> Iterator[None]:
        """Require the operator role, and log the change that the block makes.

        The entry is written first, so that a crash cannot leave a change without an author.
        A failure adds a second entry.
        """
        self.require_role("operator")
        self.data_directory.audit_log.add_entry(self.username, action, text, recipe_number, lot)
        try:
            yield
        except LinesvcError as error:
            with suppress(StorageError):
                self.add_audit_entry(action, f"Failed ({error}): {text}", recipe_number)
            raise
