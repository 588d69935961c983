"""Makes a retried request act once: a request with a known `Idempotency-Key` gets the first response."""

import asyncio
import hashlib
from dataclasses import dataclass, field
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_STORED_RESPONSE_COUNT = 1000
MAX_STORED_BYTES = 16 << 20


@dataclass
class _StoredResponse:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    messages: list[Message] = field(default_factory=list)  # empty until the request has succeeded
    size_bytes: int = 0


class IdempotencyMiddleware:
    """A response is replayed only for the same token, method, URL and body. Errors are not stored."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._responses: dict[bytes, _StoredResponse] = {}  # oldest first

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if scope["method"] == "GET" or not ("idempotency-key" in headers and "authorization" in headers):
            return await self._app(scope, receive, send)
        body = await Request(scope, receive).body()
        request = headers["idempotency-key"], headers["authorization"], scope["method"], scope["path"]
        digest = hashlib.sha256(repr((*request, scope["query_string"], body)).encode()).digest()
        response = self._responses.setdefault(digest, _StoredResponse())
        async with response.lock:
            messages = response.messages or await self._run_request(scope, body)
            if messages[0]["status"] < HTTPStatus.BAD_REQUEST:
                response.messages = messages
                response.size_bytes = sum(len(message.get("body", b"")) for message in messages)
                self._discard_oldest_responses()
            else:
                self._responses.pop(digest, None)
        for message in messages:
            await send(dict(message))

    async def _run_request(self, scope: Scope, body: bytes) -> list[Message]:
        """Return the whole response, even if the client disconnects meanwhile."""
        messages: list[Message] = []

        async def receive_body() -> Message:
            return {"type": "http.request", "body": body}

        async def collect_message(message: Message) -> None:
            messages.append(message)

        await self._app(scope, receive_body, collect_message)
        return messages

    def _discard_oldest_responses(self) -> None:
        size_bytes = sum(response.size_bytes for response in self._responses.values())
        while len(self._responses) > MAX_STORED_RESPONSE_COUNT or size_bytes > MAX_STORED_BYTES:
            size_bytes -= self._responses.pop(next(iter(self._responses))).size_bytes
