"""Dependencies and parameter types that the routes share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from msgspec import UNSET
from pydantic import BaseModel, ConfigDict

from linesvc.ipc_messages import Message
from linesvc.services.authentication import Authenticator
from linesvc.services.context import UserContext
from linesvc.services.face_coverage import FaceCoverageMonitor
from linesvc.services.review_queue import ReviewLeases
from linesvc.storage.data_directory import DataDirectory
from linesvc.web.line_monitor import LineMonitor


@dataclass(frozen=True)
class AppState:
    data_directory: DataDirectory
    authenticator: Authenticator
    review_leases: ReviewLeases
    face_coverage_monitor: FaceCoverageMonitor
    monitor: LineMonitor
    send_message: Callable[[Message], None]  # to the line process; call it only from the event loop


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def get_if_set(self, name: str) -> Any:
        """Return the field `name`, or UNSET if the request omits it. Null is a value."""
        return getattr(self, name) if name in self.model_fields_set else UNSET


async def _get_app_state(request: Request) -> AppState:
    return request.app.state.linesvc


async def _get_bearer_token(
    authorization: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> str | None:
    return authorization.credentials if authorization else None


CurrentApp = Annotated[AppState, Depends(_get_app_state)]
BearerToken = Annotated[str | None, Depends(_get_bearer_token)]


def _authenticate_user(app: CurrentApp, token: BearerToken) -> UserContext:
    return app.authenticator.authenticate_token(token)


async def authenticate_remote_client(request: Request, app: CurrentApp, token: BearerToken) -> None:
    """Require a valid token unless the request comes from loopback."""
    if not request.state.is_local:
        await run_in_threadpool(_authenticate_user, app, token)


CurrentUser = Annotated[UserContext, Depends(_authenticate_user)]
RecipeNumber = Annotated[int, Path(ge=1, le=65535)]
ResultLimit = Annotated[int, Query(ge=1, le=500)]
ResultOffset = Annotated[int, Query(ge=0, le=2**31)]
SearchText = Annotated[str, Query(max_length=200)]
