"""JSON responses, encoded by msgspec."""

from typing import Any

import msgspec
from pydantic import BaseModel
from starlette.responses import Response

from linesvc.errors import ErrorCode, ErrorParameter


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content, enc_hook=_encode_config_section)


class ErrorBody(msgspec.Struct):
    """The body of every error response. `params` holds the values that `detail` names."""

    detail: str
    code: ErrorCode
    params: dict[str, ErrorParameter]


def create_error_response(
    status_code: int, code: ErrorCode, detail: str, params: dict[str, ErrorParameter] | None = None
) -> JsonResponse:
    params = {
        name: _replace_surrogates(value) if isinstance(value, str) else value
        for name, value in (params or {}).items()
    }
    return JsonResponse(ErrorBody(_replace_surrogates(detail), code, params), status_code)


def _replace_surrogates(text: str) -> str:
    """An error may quote user input with lone surrogates, which UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()


def _encode_config_section(section: BaseModel) -> dict[str, Any]:
    return section.model_dump(mode="json")
