"""User accounts and their sessions. Only hashes of passwords and tokens are stored."""

import hashlib
import hmac
import math
import secrets
import time
import unicodedata
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import field
from msgspec.structs import replace

from linesvc.errors import LinesvcError, StorageError
from linesvc.storage.disk import Disk
from linesvc.storage.documents import Document, NewerSchemaError, check_overwritable, read_document
from linesvc.storage.shifts import SECONDS_PER_HOUR

Role = Literal["viewer", "operator", "engineer"]

MIN_PASSWORD_LENGTH = 8
LINK_LIFETIME_HOURS = 1.0


class Account(Document, kw_only=True):
    type_key: ClassVar[str] = "account"
    schema_version: ClassVar[int] = 1

    name: str = field(name="name")
    role: Role = field(name="role")
    # Regenerated with each password, which invalidates the existing sessions.
    salt: bytes = field(name="salt")
    # None: only a link or a token signs in.
    password_hash: bytes | None = field(name="password", default=None)


class Session(Document, kw_only=True):
    type_key: ClassVar[str] = "session"
    schema_version: ClassVar[int] = 1

    username: str = field(name="name")
    salt: bytes = field(name="salt")
    expiry_time: float | None = field(name="expires")
    is_link: bool = field(name="link")  # a single-use token that can only be exchanged for a session


class AccountStore:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.directory = disk.root / "accounts"

    def list_accounts(self) -> list[Account]:
        accounts = (read_document(path, Account) for path in self.directory.glob("*.json"))
        return sorted(filter(None, accounts), key=lambda account: normalize_username(account.name))

    def get_account(self, name: str) -> Account | None:
        return read_document(self._get_account_path(name), Account)

    def add_account(self, name: str, role: Role, password: str | None = None) -> Account:
        """Create the account, replacing any existing account called `name`."""
        if password is not None and len(password) < MIN_PASSWORD_LENGTH:
            raise LinesvcError(
                f"a password needs at least {MIN_PASSWORD_LENGTH} characters, got {len(password)}",
                code="password_too_short",
                min_length=MIN_PASSWORD_LENGTH,
            )
        salt = secrets.token_bytes(16)
        password_hash = _hash_password(password, salt) if password else None
        account = Account(name=name, role=role, salt=salt, password_hash=password_hash)
        self._save_document(self._get_account_path(name), account)
        return account

    def set_role(self, account: Account, role: Role) -> None:
        """Keep the password and the sessions. The role applies from their next request."""
        self._save_document(self._get_account_path(account.name), replace(account, role=role))

    def lock_accounts(self) -> AbstractContextManager[None]:
        self.create_directory()
        return self._disk.lock_directory(self.directory)

    def remove_account(self, name: str) -> None:
        try:
            self._get_account_path(name).unlink()
        except FileNotFoundError:
            raise LinesvcError(f"there is no account {name!r}") from None

    def authenticate(self, name: str, password: str) -> Account | None:
        account = self.get_account(name)
        # Hash for an unknown name too, so that timing does not reveal which accounts exist.
        password_hash = _hash_password(password, account.salt if account else b"nobody")
        if account and hmac.compare_digest(password_hash, account.password_hash or b""):
            return account
        return None

    def open_session(self, name: str, lifetime_hours: float | None = None, is_link: bool = False) -> str:
        """Return a new token. Without `lifetime_hours` it is valid until closed or the password changes."""
        if not (account := self.get_account(name)):
            raise LinesvcError(f"there is no account {name!r}")
        self._delete_invalid_sessions()
        token = secrets.token_urlsafe(32)
        expiry_time = lifetime_hours and time.time() + SECONDS_PER_HOUR * lifetime_hours
        session = Session(username=name, salt=account.salt, expiry_time=expiry_time, is_link=is_link)
        self._save_document(self._get_session_path(token), session)
        return token

    def get_account_for_token(self, token: str) -> Account | None:
        return self._get_session_account(self._get_session_path(token), is_link=False)

    def redeem_link(self, token: str) -> Account | None:
        account = self._get_session_account(self._get_session_path(token), is_link=True)
        return account if account and self.close_session(token) else None

    def close_session(self, token: str) -> bool:
        """Return whether the session existed."""
        with suppress(FileNotFoundError):
            self._get_session_path(token).unlink()
            return True
        return False

    def create_directory(self) -> None:
        with self._disk.prepare_write(self.directory):
            self.directory.mkdir(mode=0o700, exist_ok=True)

    def _delete_invalid_sessions(self) -> None:
        for path in self.directory.glob("sessions/*.json"):
            if not self._get_session_account(path):
                with suppress(NewerSchemaError):
                    check_overwritable(path, Session)
                    path.unlink(missing_ok=True)

    def _get_session_account(self, path: Path, is_link: bool | None = None) -> Account | None:
        """Return the account of a valid session. With `is_link` None, either type of session matches."""
        with suppress(StorageError):
            session = read_document(path, Session)
            if session and is_link in (None, session.is_link):
                account = self.get_account(session.username)
                is_expired = time.time() >= (session.expiry_time or math.inf)
                if account and account.salt == session.salt and not is_expired:
                    return account
        return None

    def _save_document(self, path: Path, document: Document) -> None:
        self.create_directory()
        self._disk.write_file(path, document)

    def _get_account_path(self, name: str) -> Path:
        return self.directory / f"{_hash_text(normalize_username(name))}.json"

    def _get_session_path(self, token: str) -> Path:
        return self.directory / "sessions" / f"{_hash_text(token)}.json"


def normalize_username(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:40]


def _hash_password(password: str, salt: bytes) -> bytes:
    encoded_password = unicodedata.normalize("NFKC", password).encode(errors="replace")
    return hashlib.scrypt(encoded_password, salt=salt, n=2**14, r=8, p=5)
