"""The ASGI application: routes, static files and error handling."""

from collections.abc import Callable
from functools import cache, partial
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from linesvc.errors import (
    AuthenticationError,
    AuthorizationError,
    ConflictError,
    ErrorCode,
    LinesvcError,
    NotFoundError,
    RateLimitError,
    StorageError,
)
from linesvc.ipc_messages import Message
from linesvc.services.authentication import Authenticator
from linesvc.services.face_coverage import FaceCoverageMonitor
from linesvc.services.review_queue import ReviewLeases
from linesvc.storage.data_directory import DataDirectory
from linesvc.web.dependencies import AppState
from linesvc.web.idempotency import IdempotencyMiddleware
from linesvc.web.line_monitor import LineMonitor
from linesvc.web.middleware import SecurityMiddleware
from linesvc.web.openapi import build_openapi_schema
from linesvc.web.responses import JsonResponse, create_error_response
from linesvc.web.routes import accounts, captures, faces, line, recipes, reports, rules

STATIC_DIRECTORY = Path(__file__).with_name("static")
ROUTERS = (
    line.router,
    captures.router,
    recipes.router,
    rules.router,
    faces.router,
    reports.router,
    accounts.router,
)
MAX_REPORTED_ERROR_COUNT = 5
STATUS_BY_ERROR_TYPE = {
    AuthenticationError: HTTPStatus.UNAUTHORIZED,
    AuthorizationError: HTTPStatus.FORBIDDEN,
    NotFoundError: HTTPStatus.NOT_FOUND,
    ConflictError: HTTPStatus.CONFLICT,
    RateLimitError: HTTPStatus.TOO_MANY_REQUESTS,
    StorageError: HTTPStatus.SERVICE_UNAVAILABLE,
}


def create_app(
    data_directory: DataDirectory, monitor: LineMonitor, send_message: Callable[[Message], None]
) -> SecurityMiddleware:
    app = FastAPI(
        title="linesvc",
        version="1",
        openapi_url="/api/openapi.json",
        docs_url=None,  # Swagger UI and ReDoc load their scripts from the internet.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={
            LinesvcError: _handle_service_error,
            RequestValidationError: _handle_validation_error,
            HTTPException: _handle_http_error,
            Exception: _handle_unexpected_error,
        },
    )
    app.state.linesvc = AppState(
        data_directory,
        Authenticator(data_directory),
        ReviewLeases(),
        FaceCoverageMonitor(data_directory),
        monitor,
        send_message,
    )
    for router in ROUTERS:
        app.include_router(router)
    routes = [route for router in ROUTERS for route in router.routes]
    app.openapi = cache(partial(build_openapi_schema, app, routes))  # type: ignore[method-assign]
    app.get("/plotly.js", include_in_schema=False)(_get_plotly_script)
    app.mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True))
    return SecurityMiddleware(IdempotencyMiddleware(app), data_directory.config.web)


async def _get_plotly_script() -> FileResponse:
    module_spec = find_spec("plotly")  # locates the package without importing it
    assert module_spec and module_spec.origin
    script_path = Path(module_spec.origin).with_name("package_data") / "plotly.min.js"
    return FileResponse(script_path, headers={"cache-control": "max-age=86400"})


async def _handle_service_error(_: Request, error: LinesvcError) -> JsonResponse:
    statuses = (
        status for error_type, status in STATUS_BY_ERROR_TYPE.items() if isinstance(error, error_type)
    )
    return create_error_response(next(statuses, HTTPStatus.BAD_REQUEST), error.code, str(error), error.params)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> JsonResponse:
    is_in_rules = error.errors()[0]["loc"][:2] == ("body", "rules")
    code: ErrorCode = "invalid_rules" if is_in_rules else "invalid_input"
    messages = (
        f"{'.'.join(map(str, field_error['loc'][1:])) or 'the body'}: {field_error['msg']}"
        for field_error in error.errors()[:MAX_REPORTED_ERROR_COUNT]
    )
    return create_error_response(
        HTTPStatus.BAD_REQUEST, code, "; ".join(messages).replace("Value error, ", "")
    )


async def _handle_http_error(_: Request, error: HTTPException) -> JsonResponse:
    code: ErrorCode = "not_found" if error.status_code == HTTPStatus.NOT_FOUND else "invalid_input"
    return create_error_response(error.status_code, code, error.detail)


async def _handle_unexpected_error(_: Request, error: Exception) -> JsonResponse:
    detail = f"internal error ({type(error).__name__}); see the daemon's log"
    return create_error_response(HTTPStatus.INTERNAL_SERVER_ERROR, "internal_error", detail)
