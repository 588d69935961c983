"""The OPC UA endpoint: asyncua's protocol stack, on connections accepted and throttled by `tcp_server`."""

import asyncio
import time
from contextlib import suppress
from typing import Self

from asyncua import Server, ua
from asyncua.common.connection import TransportLimits
from asyncua.common.utils import Buffer
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.ua_binary import header_from_binary
from cryptography.hazmat.primitives.serialization import Encoding

from linesvc.config.outputs import OpcUaConfig, OpcUaSecurityConfig
from linesvc.outputs.opcua.certificates import get_application_uri, read_certificate, read_private_key
from linesvc.outputs.tcp_server import REQUEST_TIMEOUT_S, ClientConnection

NAMESPACE_URI = "urn:linesvc:line"
NAMESPACE_INDEX = 2
SECURITY_POLICIES = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]
CHUNK_HEADER_BYTES = 8
MAX_REQUEST_BYTES = 65535
MAX_SUBSCRIPTION_COUNT = 64
MAX_SESSION_TIMEOUT_MS = 60_000
# A request is expensive if it is larger than this, or if the connection's previous one took more CPU time.
MAX_CHEAP_REQUEST_BYTES, MAX_CHEAP_REQUEST_CPU_TIME_S = 512, 0.002
# After an expensive request, those of all clients wait for this multiple of its CPU time.
COOLDOWN_FACTOR = 20


class OpcUaEndpoint(Server):
    """asyncua's server without its built-in listener, which has no allow list and no fair scheduling."""

    async def start_endpoint(self, config: OpcUaConfig) -> Self:
        self.limits = TransportLimits(MAX_REQUEST_BYTES, MAX_REQUEST_BYTES, 64, 64 * MAX_REQUEST_BYTES)
        # Each subscription costs time at every verdict, and outlives its connection until its session ends.
        self.iserver.max_subscriptions = MAX_SUBSCRIPTION_COUNT
        self.iserver.max_session_timeout_ms = MAX_SESSION_TIMEOUT_MS
        self._expensive_request_lock = asyncio.Lock()
        self._cooldown_ends_at = 0.0
        self.name = self.manufacturer_name = "linesvc"
        self.product_uri = application_uri = "urn:linesvc"
        self.application_type = ua.ApplicationType.Server
        self.set_endpoint(f"opc.tcp://{config.address}")
        self.set_identity_tokens([ua.AnonymousIdentityToken])
        self.set_security_policy(SECURITY_POLICIES if config.security else [ua.SecurityPolicyType.NoSecurity])
        if config.security:
            application_uri = self._configure_security(config.security)
        await self.init()
        await self.set_application_uri(application_uri)
        await self.register_namespace(NAMESPACE_URI)
        await self._setup_server_nodes()
        await self.iserver.start()
        return self

    def _configure_security(self, security: OpcUaSecurityConfig) -> str:
        """Load the certificates and the private key. Return the server's application URI."""
        certificate = self.iserver.certificate = read_certificate(security.certificate)
        self.iserver.private_key = read_private_key(security.private_key, certificate)
        self.iserver.user_manager = CertificateAllowList(security)
        return get_application_uri(certificate)

    async def handle_connection(self, connection: ClientConnection) -> None:
        processor = UaProcessor(self.iserver, connection, self.limits)  # type: ignore[arg-type]
        processor.set_policies(self._policies)
        request_bytes, cpu_time_s = 0, 0.0
        try:
            while chunk := await _read_chunk(connection, MAX_REQUEST_BYTES - request_bytes):
                request_bytes += len(chunk)
                if request_bytes <= MAX_CHEAP_REQUEST_BYTES and cpu_time_s <= MAX_CHEAP_REQUEST_CPU_TIME_S:
                    cpu_time_s = await _process_chunk(processor, chunk)
                else:
                    async with self._expensive_request_lock:
                        await asyncio.sleep(self._cooldown_ends_at - time.monotonic())
                        cpu_time_s = await _process_chunk(processor, chunk)
                        self._cooldown_ends_at = time.monotonic() + COOLDOWN_FACTOR * cpu_time_s
                if chunk[3:4] != b"C":  # the final chunk of a request
                    request_bytes = 0
                connection.is_validated = bool(processor.session and processor.session.is_activated())
                await connection.throttle_requests()
        finally:
            await processor.close()


async def _read_chunk(connection: ClientConnection, max_bytes: int) -> bytes | None:
    """Return the next message chunk, or None at end of stream or if its size is invalid."""
    if first_byte := await connection.reader.read(1):
        async with asyncio.timeout(REQUEST_TIMEOUT_S):
            header = first_byte + await connection.reader.readexactly(CHUNK_HEADER_BYTES - 1)
            if CHUNK_HEADER_BYTES < (size := int.from_bytes(header[4:], "little")) <= max_bytes:
                return header + await connection.reader.readexactly(size - CHUNK_HEADER_BYTES)
    return None


async def _process_chunk(processor: UaProcessor, chunk: bytes) -> float:
    """Return the CPU time in seconds. Raise `EOFError` if the connection must be closed."""
    start_time, buffer = time.thread_time(), Buffer(chunk)
    with suppress(Exception):  # asyncua's decoders raise arbitrary exceptions on malformed input
        if await processor.process(header_from_binary(buffer), buffer):
            return time.thread_time() - start_time
    raise EOFError


class CertificateAllowList:
    """An asyncua user manager that accepts a session only if its channel's certificate is listed."""

    def __init__(self, security: OpcUaSecurityConfig) -> None:
        self._certificates = {read_certificate(path).public_bytes(Encoding.DER) for path in security.clients}

    def get_user(self, *_: object, certificate: bytes | None = None, **__: object) -> User | None:
        return User(role=UserRole.User) if certificate in self._certificates else None
