"""Account management."""

from msgspec import UNSET, Struct, UnsetType

from linesvc.errors import ConflictError, LinesvcError, NotFoundError
from linesvc.services.context import UserContext
from linesvc.services.validation import check_expected_state, validate_text
from linesvc.storage.accounts import LINK_LIFETIME_HOURS, Role, normalize_username
from linesvc.storage.data_directory import DataDirectory


class AccountSummary(Struct, kw_only=True):
    name: str
    role: Role


def list_accounts(data_directory: DataDirectory) -> list[AccountSummary]:
    accounts = data_directory.accounts.list_accounts()
    return [AccountSummary(name=account.name, role=account.role) for account in accounts]


def set_account(
    context: UserContext, name: str, role: Role, password: str | None, *, allow_replacing: bool = True
) -> str:
    """Create the account `name`, or replace the one with exactly that spelling. Return the stored name."""
    context.require_role("engineer")
    name, store = validate_text(name, "the account name"), context.data_directory.accounts
    with store.lock_accounts():
        if (account := store.get_account(name)) and not (allow_replacing and account.name == name):
            raise ConflictError(
                f"the account {account.name} exists", code="account_exists", name=account.name
            )
        _check_own_role(context, name, role)
        with context.audit_change("account", f"Set up {name} as {role}"):
            return store.add_account(name, role, password).name


def update_account(
    context: UserContext,
    name: str,
    role: Role | None,
    password: str | None,
    expected_role: Role | UnsetType = UNSET,
) -> None:
    """Change the role, the password or both. Only a new password ends the account's sessions."""
    context.require_role("engineer")
    store = context.data_directory.accounts
    with store.lock_accounts():
        if not (account := store.get_account(name)):
            raise NotFoundError(f"there is no account {name!r}")
        if role and role != account.role:
            _check_own_role(context, name, role)
            check_expected_state(f"the role of {account.name}", account.role, expected_role)
        if password is not None:
            with context.audit_change(
                "account", f"Set up {account.name} as {role or account.role}, with a new password"
            ):
                store.add_account(account.name, role or account.role, password)
        elif role and role != account.role:
            with context.audit_change("account", f"Changed {account.name} from {account.role} to {role}"):
                store.set_role(account, role)


def remove_account(context: UserContext, name: str) -> None:
    if _is_own_account(context, name):
        raise ConflictError("you cannot remove your own account", code="own_account")
    context.require_role("engineer")
    store = context.data_directory.accounts
    with (
        store.lock_accounts(),
        context.audit_change("account", f"Removed {validate_text(name, 'the account name')}"),
    ):
        store.remove_account(name)


def ensure_account(data_directory: DataDirectory, name: str, role: Role) -> None:
    """Create the account `name`, without a password, unless it exists."""
    if not data_directory.accounts.get_account(name):
        data_directory.accounts.add_account(name, role)
        data_directory.audit_log.add_entry(name, "account", f"Added {name} as {role}, for a sign-in link")


def create_access_token(context: UserContext, name: str) -> str:
    """Return a bearer token that is valid until the account is changed or removed."""
    _audit_credential(context, name, "a token")
    return context.data_directory.accounts.open_session(name)


def create_link_token(context: UserContext, name: str) -> str:
    """Return the single-use token of a sign-in link."""
    _audit_credential(context, name, "a sign-in link")
    return open_link_session(context.data_directory, name)


def open_link_session(data_directory: DataDirectory, name: str) -> str:
    return data_directory.accounts.open_session(name, LINK_LIFETIME_HOURS, is_link=True)


def _audit_credential(context: UserContext, name: str, credential_type: str) -> None:
    context.require_role("engineer")
    if not (account := context.data_directory.accounts.get_account(name)):
        raise LinesvcError(f"there is no account {name!r}; create it with `linesvc users add`")
    context.add_audit_entry("account", f"Created {credential_type} for {account.name}")


def _check_own_role(context: UserContext, name: str, role: Role) -> None:
    if _is_own_account(context, name) and role != context.role:
        raise ConflictError("you cannot change your own role", code="own_account")


def _is_own_account(context: UserContext, name: str) -> bool:
    return normalize_username(name) == normalize_username(context.username)
