"""Access checks and security headers, applied to every request before routing.

A session is a bearer token that the page sends explicitly. There are no cookies, so cross-site requests
are anonymous. These checks also block them from the routes that need no token.
"""

from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from linesvc.config.web import WebConfig
from linesvc.web.responses import JsonResponse, create_error_response

MAX_BODY_BYTES = 1 << 17
FORWARDING_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-real-ip")
SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:;"
    " style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, config: WebConfig) -> None:
        self._app, self._config = app, config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                headers.setdefault("cache-control", "no-store" if "/api/" in scope["path"] else "no-cache")
            await send(message)

        handler = self._check_request(scope, Headers(scope=scope)) or self._app
        await handler(scope, receive, send_with_security_headers)

    def _check_request(self, scope: Scope, headers: Headers) -> JsonResponse | None:
        """Return an error response if the request is rejected. Sets `request.state.is_local`."""
        config, peer = self._config, ip_address(scope["client"][0])
        host = _parse_hostname(headers.get("host", ""))
        if not any(peer in network for network in config.allow):
            return create_error_response(
                HTTPStatus.FORBIDDEN, "access_denied", f"{peer} is not listed in web.allow"
            )
        # Prevents DNS rebinding: an unlisted name may be another site's, resolved to this address.
        if not (host == "localhost" or host in config.names or _is_ip_address(host)):
            return create_error_response(
                HTTPStatus.FORBIDDEN, "access_denied", "this host name is not listed in web.names"
            )
        is_loopback_host = host == "localhost" or (_is_ip_address(host) and ip_address(host).is_loopback)
        is_forwarded = any(name in headers for name in FORWARDING_HEADERS)
        is_local = peer.is_loopback and is_loopback_host and not is_forwarded
        scope.setdefault("state", {})["is_local"] = is_local
        if not (is_local or config.tls or (config.proxy and headers.get("x-forwarded-proto") == "https")):
            return create_error_response(
                HTTPStatus.FORBIDDEN,
                "access_denied",
                "remote access requires TLS: set web.tls, or web.proxy behind a TLS proxy",
            )
        if _is_cross_site(scope, headers):
            return create_error_response(
                HTTPStatus.FORBIDDEN, "access_denied", "cross-site requests are not allowed"
            )
        if "transfer-encoding" in headers:
            return create_error_response(
                HTTPStatus.LENGTH_REQUIRED, "invalid_input", "the Content-Length header is required"
            )
        if (body_bytes := int(headers.get("content-length", 0))) > MAX_BODY_BYTES:
            return create_error_response(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                "request_too_large",
                f"request body too large: {body_bytes:,} bytes, maximum {MAX_BODY_BYTES:,}",
            )
        return None


def _is_cross_site(scope: Scope, headers: Headers) -> bool:
    if (scope["method"], scope["path"]) == ("GET", "/"):
        return False  # Other sites may link to the page: it contains no data and cannot be framed.
    if fetch_site := headers.get("sec-fetch-site"):
        return fetch_site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _parse_hostname(host_header: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host_header}").hostname or ""
    return ""


def _is_ip_address(host: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(host))
    return False
