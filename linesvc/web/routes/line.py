"""The running line: status, metrics, changeover, lot and shift check."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Response
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field

from linesvc.ipc_messages import SelectRecipe, SetLot
from linesvc.services import production, shift_checks
from linesvc.services.shift_checks import ShiftCheck, ShiftCheckResult
from linesvc.services.status import Dashboard, LineStatus, build_dashboard, get_line_status
from linesvc.web.dependencies import CurrentApp, CurrentUser, RequestBody, authenticate_remote_client
from linesvc.web.openapi import TypedRoute, describe_media_types

router = APIRouter(tags=["line"], route_class=TypedRoute)

CaptureKeys = Annotated[list[str], Field(max_length=2000)]


class ChangeoverRequest(RequestBody):
    number: int = Field(ge=1, le=65535)
    expected: int | None = None  # the `wanted_recipe` that the user saw


class LotRequest(RequestBody):
    name: str
    expected: str = ""  # the lot that the user saw; not checked if omitted


class ShiftCheckRequest(RequestBody):
    good: CaptureKeys
    bad: CaptureKeys


class ShiftCheckStepRequest(RequestBody):
    id: str
    step: Literal["bad", "finished", "cancelled"]


@router.get("/api/status", dependencies=[Depends(authenticate_remote_client)])
async def get_status(app: CurrentApp) -> LineStatus:
    return get_line_status(app.data_directory, app.monitor.heartbeat, app.monitor.idle_seconds)


@router.get(
    "/metrics",
    dependencies=[Depends(authenticate_remote_client)],
    response_class=Response,
    responses=describe_media_types("text/plain"),
)
def get_metrics(app: CurrentApp) -> Response:
    return Response(app.monitor.render_metrics(), media_type=CONTENT_TYPE_LATEST)


@router.get("/api/live")
def get_dashboard(app: CurrentApp, user: CurrentUser) -> Dashboard:
    monitor = app.monitor
    return build_dashboard(
        user.data_directory,
        monitor.heartbeat,
        monitor.last_verdict,
        monitor.last_reject,
        monitor.compute_throughput(),
    )


@router.put("/api/line/recipe", status_code=204)
async def select_recipe(app: CurrentApp, user: CurrentUser, body: ChangeoverRequest) -> None:
    number = await run_in_threadpool(production.select_recipe, user, body.number, body.get_if_set("expected"))
    app.send_message(SelectRecipe(number=number, source=None))


@router.put("/api/line/lot", status_code=204)
async def start_lot(app: CurrentApp, user: CurrentUser, body: LotRequest) -> None:
    name = await run_in_threadpool(production.start_lot, user, body.name, body.get_if_set("expected"))
    app.send_message(SetLot(name=name, source=None))


@router.post("/api/line/checks")
def run_shift_check(user: CurrentUser, body: ShiftCheckRequest) -> ShiftCheckResult:
    return shift_checks.run_shift_check(user, body.good, body.bad)


@router.get("/api/line/check")
def get_shift_check(user: CurrentUser) -> ShiftCheck | None:
    return shift_checks.get_shift_check(user.data_directory)


@router.post("/api/line/check", status_code=201)
def start_shift_check(app: CurrentApp, user: CurrentUser) -> ShiftCheck:
    return shift_checks.start_shift_check(user, app.monitor.heartbeat)


@router.put("/api/line/check")
def advance_shift_check(app: CurrentApp, user: CurrentUser, body: ShiftCheckStepRequest) -> ShiftCheck:
    deadline_s = app.monitor.heartbeat.deadline_ms / 1000
    return shift_checks.advance_shift_check(
        user, body.id, body.step, deadline_s, lambda: app.monitor.last_verdict
    )
