"""Sign-in by password, link or bearer token."""

import threading
import time
from collections import deque

from linesvc.errors import AuthenticationError, RateLimitError
from linesvc.services.accounts import AccountSummary
from linesvc.services.context import UserContext
from linesvc.storage.accounts import Account, normalize_username
from linesvc.storage.data_directory import DataDirectory

MAX_CONCURRENT_SIGN_IN_COUNT = 4
MAX_FAILURE_COUNT = 5  # per username, within FAILURE_WINDOW_S
FAILURE_WINDOW_S = 60.0
FAILURE_HISTORY_LENGTH = 2000


class NewSession(AccountSummary, kw_only=True):
    token: str


class Authenticator:
    """Opens and checks sessions. Passwords are hashed one at a time, to bound the CPU load on the line."""

    def __init__(self, data_directory: DataDirectory) -> None:
        self._data_directory, self._accounts = data_directory, data_directory.accounts
        self._sign_in_slots = threading.Semaphore(MAX_CONCURRENT_SIGN_IN_COUNT)
        self._hashing_lock = threading.Lock()
        self._failures: deque[tuple[float, str]] = deque(maxlen=FAILURE_HISTORY_LENGTH)  # time, username

    def sign_in_with_password(self, name: str, password: str) -> NewSession:
        if not self._sign_in_slots.acquire(blocking=False):
            raise RateLimitError("too many concurrent sign-in requests; try again")
        try:
            with self._hashing_lock:
                account = self._verify_password(name, password)
        finally:
            self._sign_in_slots.release()
        return self._open_session(account)

    def sign_in_with_link(self, link_token: str) -> NewSession:
        if not (account := self._accounts.redeem_link(link_token)):
            raise AuthenticationError("this link has been used or has expired", code="link_expired")
        return self._open_session(account)

    def authenticate_token(self, token: str | None) -> UserContext:
        if not (token and (account := self._accounts.get_account_for_token(token))):
            raise AuthenticationError("sign in first")
        return UserContext(self._data_directory, account.name, account.role)

    def close_session(self, token: str) -> None:
        self._accounts.close_session(token)

    def _verify_password(self, name: str, password: str) -> Account:
        username, window_start = normalize_username(name), time.monotonic() - FAILURE_WINDOW_S
        failure_count = sum(
            failed_at > window_start and failed_username == username
            for failed_at, failed_username in self._failures
        )
        if failure_count >= MAX_FAILURE_COUNT:
            raise RateLimitError(f"too many failed sign-in attempts; retry in {FAILURE_WINDOW_S:g} seconds")
        if account := self._accounts.authenticate(name, password):
            return account
        self._failures.append((time.monotonic(), username))
        raise AuthenticationError("incorrect name or password", code="incorrect_password")

    def _open_session(self, account: Account) -> NewSession:
        # A viewer's session never expires, so that a wall display stays signed in.
        lifetime_hours = None if account.role == "viewer" else self._data_directory.config.web.session_hours
        token = self._accounts.open_session(account.name, lifetime_hours)
        return NewSession(name=account.name, role=account.role, token=token)
