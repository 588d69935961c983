"""A listening socket that makes room for new connections, so that idle ones cannot lock clients out."""

import socket
from collections.abc import Callable, Container
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from linesvc.config.web import WebConfig

MAX_CONNECTION_COUNT = 256

Address = tuple[str, int]


class EvictingListener(socket.socket):
    """Beyond MAX_CONNECTION_COUNT, each accepted connection closes the oldest that awaits no response.

    This works below HTTP, so it also covers unfinished TLS handshakes, headers and bodies.
    """

    def __init__(
        self, listener: socket.socket, config: WebConfig, get_busy_peers: Callable[[], Container[Address]]
    ) -> None:
        super().__init__(fileno=listener.detach())
        self._allowed_networks, self._get_busy_peers = config.allow, get_busy_peers
        self._peers: dict[socket.socket, Address] = {}  # oldest first

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        self._peers = {other: peer for other, peer in self._peers.items() if other.fileno() >= 0}
        self._peers[connection] = address[:2]
        if len(self._peers) > MAX_CONNECTION_COUNT:
            busy_peers = self._get_busy_peers()
            idle_connections = [other for other, peer in self._peers.items() if peer not in busy_peers]
            evicted = min(idle_connections, key=self._is_allowed, default=connection)
            del self._peers[evicted]
            with suppress(OSError):
                evicted.shutdown(socket.SHUT_RDWR)  # the event loop sees the end of the stream, and closes it
        return connection, address

    def _is_allowed(self, connection: socket.socket) -> bool:
        """A peer outside `web.allow` must not displace an allowed one."""
        peer = ip_address(self._peers[connection][0])
        return any(peer in network for network in self._allowed_networks)
