"""Response models as msgspec types, which FastAPI does not support natively.

An endpoint's return annotation is its response model: mypy checks it, `TypedRoute` encodes it, and
`build_openapi_schema` publishes it.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import msgspec
from fastapi import FastAPI, Response
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute

from linesvc.web.responses import ErrorBody, JsonResponse

Endpoint = Callable[..., Any]
JsonSchema = dict[str, Any]

REFERENCE_TEMPLATE = "#/components/schemas/{name}"


class TypedRoute(APIRoute):
    """A route whose endpoint returns a msgspec type, a `Response`, or None for status 204."""

    def __init__(self, path: str, endpoint: Endpoint, **options: Any) -> None:
        return_type = inspect.signature(endpoint).return_annotation
        is_response = inspect.isclass(return_type) and issubclass(return_type, Response)
        self.body_type = None if is_response else return_type
        if self.body_type is not None:
            endpoint = _wrap_with_json_encoding(endpoint, options.get("status_code") or 200)
        options.update(response_model=None, operation_id=endpoint.__name__)
        super().__init__(path, endpoint, **options)


def build_openapi_schema(app: FastAPI, routes: Iterable[BaseRoute]) -> JsonSchema:
    """Return FastAPI's description of `app`, with the response models of `routes` and the error model."""
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    body_types = {
        route.operation_id: route.body_type
        for route in routes
        if isinstance(route, TypedRoute) and route.body_type is not None
    }
    (error_schema, *body_schemas), components = msgspec.json.schema_components(
        [ErrorBody, *body_types.values()],
        ref_template=REFERENCE_TEMPLATE,
        schema_hook=_refer_to_request_model,
    )
    schema_by_operation = dict(zip(body_types, body_schemas, strict=True))
    for path_item in document["paths"].values():
        for operation in path_item.values():
            responses = operation["responses"]
            responses.pop("422", None)  # Validation errors have status 400 and the common error body.
            if body_schema := schema_by_operation.get(operation["operationId"]):
                (success_response,) = responses.values()
                success_response["content"] = _describe_json_content(body_schema)
            responses["default"] = {"description": "Error", "content": _describe_json_content(error_schema)}
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    assert schemas.keys().isdisjoint(components), "a request model and a response model have the same name"
    schemas.update({name: _require_default_fields(schema) for name, schema in components.items()})
    return document


def describe_media_types(*media_types: str) -> dict[int | str, JsonSchema]:
    """Return the `responses` argument of a route whose body is not JSON."""
    schemas = {name: {"schema": {"type": "string", "contentMediaType": name}} for name in media_types}
    return {200: {"content": schemas}}


def _wrap_with_json_encoding(endpoint: Endpoint, status_code: int) -> Endpoint:
    """Keep `endpoint` synchronous or asynchronous, since FastAPI runs only the former in a thread."""

    @wraps(endpoint)
    def call_endpoint(**arguments: Any) -> JsonResponse:
        return JsonResponse(endpoint(**arguments), status_code)

    @wraps(endpoint)
    async def await_endpoint(**arguments: Any) -> JsonResponse:
        return JsonResponse(await endpoint(**arguments), status_code)

    return await_endpoint if inspect.iscoroutinefunction(endpoint) else call_endpoint


def _refer_to_request_model(model: type) -> JsonSchema:
    """A pydantic model in a response is also part of a request, so FastAPI has described it."""
    return {"$ref": REFERENCE_TEMPLATE.format(name=model.__name__)}


def _describe_json_content(schema: JsonSchema) -> JsonSchema:
    return {JsonResponse.media_type: {"schema": schema}}


def _require_default_fields(schema: JsonSchema) -> JsonSchema:
    """Mark fields with a default as required: msgspec describes decoding, but encoding always writes them."""
    if "properties" not in schema:
        return schema
    required_names = [
        name
        for name, field in schema["properties"].items()
        if name in schema["required"] or "default" in field
    ]
    return schema | {"required": required_names}
