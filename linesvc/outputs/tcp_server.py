"""A TCP server with an allow list, connection limits and per-connection rate limiting."""

import asyncio
import ipaddress
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from itertools import count

from linesvc.config.base import ListenerConfig
from linesvc.errors import StartupError
from linesvc.outputs.token_bucket import TokenBucket

MAX_CONNECTIONS_PER_PEER = 16
MAX_CONNECTION_COUNT = 256
MAX_REQUESTS_PER_SECOND = 250  # per connection
MAX_REQUEST_BURST = 50
THROTTLE_INTERVAL_S = 0.001  # all connections over their rate limit share one request per interval
ACCEPT_INTERVAL_S = 0.002  # bounds the CPU cost of a connection flood
MAX_WRITE_BUFFER_BYTES = 1 << 18
REQUEST_TIMEOUT_S = 5.0  # from the first byte of a request to its last

# Keepalive closes the connection to an unreachable peer after about 10 s.
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 4),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 2),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 10_000),
]

logger = logging.getLogger(__name__)


class ClientConnection:
    """A client connection. `write`, `close` and `get_extra_info` let it serve as an asyncio transport."""

    _sequence_numbers = count(1)

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        peer_address: str,
        throttle_lock: asyncio.Lock,
    ) -> None:
        self.reader, self.writer, self.peer_address = reader, writer, peer_address
        self.sequence_number = next(self._sequence_numbers)
        self.is_validated = False  # has sent a valid request, and is never evicted for a new connection
        self._rate_limiter = TokenBucket(MAX_REQUESTS_PER_SECOND, MAX_REQUEST_BURST)
        self._throttle_lock = throttle_lock

    def write(self, data: bytes) -> None:
        """Queue `data` without blocking. Abort the connection if the client has stopped reading."""
        if self.writer.transport.get_write_buffer_size() > MAX_WRITE_BUFFER_BYTES:
            self.abort()
        elif not self.writer.is_closing():
            self.writer.write(data)

    def get_extra_info(self, name: str) -> object:
        return self.writer.get_extra_info(name)

    def close(self) -> None:
        self.writer.close()

    def abort(self) -> None:
        self.writer.transport.abort()
        self.reader.set_exception(ConnectionAbortedError())

    async def throttle_requests(self) -> None:
        """Yield to the other connections and apply the rate limit. Await this between two requests."""
        if self._rate_limiter.acquire_token():
            await asyncio.sleep(0)
        else:
            async with self._throttle_lock:
                await asyncio.sleep(THROTTLE_INTERVAL_S)


@asynccontextmanager
async def run_tcp_server(
    output_name: str, config: ListenerConfig, handle_connection: Callable[[ClientConnection], Awaitable[None]]
) -> AsyncIterator[list[ClientConnection]]:
    """Run `handle_connection` for each client. Yield the list of open connections, oldest first."""
    loop = asyncio.get_running_loop()
    connections: list[ClientConnection] = []
    throttle_lock = asyncio.Lock()
    tasks: set[asyncio.Task[None]] = set()

    async def run_handler(connection: ClientConnection) -> None:
        try:
            with suppress(OSError, EOFError):
                await handle_connection(connection)
        finally:
            connections.remove(connection)
            connection.close()

    def reserve_connection_slot(peer_address: str) -> bool:
        """Return whether `peer_address` may connect, evicting an unvalidated connection of its own."""
        peer_connections = [other for other in connections if other.peer_address == peer_address]
        if len(peer_connections) < MAX_CONNECTIONS_PER_PEER:
            return len(connections) < MAX_CONNECTION_COUNT
        if unvalidated := next((other for other in peer_connections if not other.is_validated), None):
            unvalidated.abort()
        return unvalidated is not None

    async def accept_connections() -> None:
        while True:
            await asyncio.sleep(ACCEPT_INTERVAL_S)
            with suppress(OSError):
                client, (peer_address, *_) = await loop.sock_accept(server)
                if not _is_client_allowed(config, peer_address):
                    _log_warning_once(f"outputs.{output_name} refused {peer_address}: not in `allow`")
                    client.close()
                elif not reserve_connection_slot(peer_address):
                    _log_warning_once(
                        f"outputs.{output_name} refused {peer_address}: too many connections"
                        f" (maximum {MAX_CONNECTIONS_PER_PEER} per peer, {MAX_CONNECTION_COUNT} in total)"
                    )
                    client.close()
                else:
                    for option in _SOCKET_OPTIONS:
                        client.setsockopt(*option)
                    reader, writer = await asyncio.open_connection(sock=client)
                    connections.append(
                        connection := ClientConnection(reader, writer, peer_address, throttle_lock)
                    )
                    tasks.add(task := asyncio.create_task(run_handler(connection)))
                    task.add_done_callback(tasks.discard)

    with _bind_socket(output_name, config) as server:
        tasks.add(asyncio.create_task(accept_connections()))
        try:
            yield connections
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def _bind_socket(output_name: str, config: ListenerConfig) -> socket.socket:
    is_ipv6 = config.host.version == 6
    try:
        server = socket.create_server(
            (str(config.host), config.port),
            family=socket.AF_INET6 if is_ipv6 else socket.AF_INET,
            dualstack_ipv6=is_ipv6,
        )
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise StartupError(
            f"outputs.{output_name} cannot listen on {config.host}:{config.port}: {cause}"
        ) from error
    server.setblocking(False)
    return server


def _is_client_allowed(config: ListenerConfig, peer_address: str) -> bool:
    address = ipaddress.ip_address(peer_address)
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in network for network in config.allow)


@lru_cache(maxsize=256)
def _log_warning_once(message: str) -> None:
    logger.warning(message)
