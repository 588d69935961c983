"""The sd_notify(3) protocol."""

import os
import socket
from contextlib import suppress


def notify_systemd(state: str) -> None:
    """Send `state` without blocking. Does nothing outside systemd."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        if address.startswith("@"):  # the abstract socket namespace
            address = "\0" + address[1:]
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket, suppress(BlockingIOError):
            notify_socket.sendto(state.encode(), socket.MSG_DONTWAIT, address)
