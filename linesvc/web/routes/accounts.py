"""Sessions and accounts."""

from fastapi import APIRouter
from msgspec import UNSET
from pydantic import Field

from linesvc.services import accounts
from linesvc.services.accounts import AccountSummary
from linesvc.services.authentication import NewSession
from linesvc.storage.accounts import Role
from linesvc.web.dependencies import BearerToken, CurrentApp, CurrentUser, RequestBody
from linesvc.web.openapi import TypedRoute

router = APIRouter(prefix="/api", tags=["accounts"], route_class=TypedRoute)


class SignInRequest(RequestBody):
    name: str = Field(default="", max_length=200)
    password: str = Field(default="", max_length=1000)
    link: str | None = None


class AccountRequest(RequestBody):
    name: str
    role: Role
    password: str = Field(max_length=1000)


class AccountChangeRequest(RequestBody):
    name: str
    role: Role | None = None
    password: str | None = Field(default=None, max_length=1000)
    expected_role: Role | None = None


@router.post("/session")
def create_session(app: CurrentApp, body: SignInRequest) -> NewSession:
    if body.link is None:
        return app.authenticator.sign_in_with_password(body.name, body.password)
    return app.authenticator.sign_in_with_link(body.link)


@router.get("/session")
def get_session(user: CurrentUser) -> AccountSummary:
    return AccountSummary(name=user.username, role=user.role)


@router.delete("/session", status_code=204)
def close_session(app: CurrentApp, token: BearerToken) -> None:
    if token:
        app.authenticator.close_session(token)
        app.review_leases.release_leases(token)


@router.get("/accounts")
def list_accounts(user: CurrentUser) -> list[AccountSummary]:
    user.require_role("engineer")
    return accounts.list_accounts(user.data_directory)


@router.post("/accounts", status_code=201)
def create_account(user: CurrentUser, body: AccountRequest) -> AccountSummary:
    name = accounts.set_account(user, body.name, body.role, body.password, allow_replacing=False)
    return AccountSummary(name=name, role=body.role)


@router.patch("/accounts", status_code=204)
def update_account(user: CurrentUser, body: AccountChangeRequest) -> None:
    accounts.update_account(user, body.name, body.role, body.password, body.expected_role or UNSET)


@router.put("/accounts", status_code=204)
def set_account(user: CurrentUser, body: AccountRequest) -> None:
    accounts.set_account(user, body.name, body.role, body.password)


@router.delete("/accounts", status_code=204)
def remove_account(user: CurrentUser, name: str) -> None:
    accounts.remove_account(user, name)
