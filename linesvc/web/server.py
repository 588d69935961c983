"""The web process: serves the page and the API, and receives the line's messages."""

import asyncio
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from linesvc.config.web import WebConfig
from linesvc.errors import LinesvcError, StartupError
from linesvc.ipc import IpcChannel
from linesvc.ipc_messages import Alarm, Message
from linesvc.reasons import Reason, ReasonCode
from linesvc.services.shift_checks import close_abandoned_check
from linesvc.storage.data_directory import DataDirectory
from linesvc.web.app import create_app
from linesvc.web.line_monitor import LineMonitor
from linesvc.web.listener import Address, EvictingListener

LISTEN_BACKLOG = 512  # with the open connections, below the usual limit of 1,024 file descriptors
MAINTENANCE_INTERVAL_S = 60.0
PRELOAD_DELAY_S = 2.0  # lets the inspection workers start first


def run_process(channel: IpcChannel) -> None:
    asyncio.run(_run_server(channel))


async def _run_server(channel: IpcChannel) -> None:
    data_directory, web_config = DataDirectory(channel.config), channel.config.web
    monitor = LineMonitor(data_directory)
    app = create_app(data_directory, monitor, channel.send)
    server = uvicorn.Server(_create_uvicorn_config(app, web_config))
    server.capture_signals = nullcontext  # type: ignore[assignment]  # The supervisor controls shutdown.
    listener = EvictingListener(
        _create_listening_socket(web_config), web_config, partial(_get_busy_peers, server)
    )
    server_task = asyncio.create_task(server.serve([listener]))
    loop = asyncio.get_running_loop()

    def send_from_thread(message: Message) -> None:
        loop.call_soon_threadsafe(channel.send, message)

    threading.Thread(target=_run_maintenance, args=(data_directory, send_from_thread), daemon=True).start()
    async for message in channel.iter_messages():
        monitor.handle_message(message)
        if server_task.done():
            break
    server.should_exit = True
    await server_task


def _get_busy_peers(server: uvicorn.Server) -> set[Address]:
    """Return the peers that have sent a whole request, and are waiting for or reading its response."""
    return {
        connection.client
        for connection in server.server_state.connections
        if isinstance(connection, H11Protocol)
        and connection.client
        and connection.cycle
        and not (
            connection.cycle.more_body or connection.cycle.response_complete or connection.flow.write_paused
        )
    }


def _run_maintenance(data_directory: DataDirectory, send_message: Callable[[Message], None]) -> None:
    _preload_labels(data_directory, send_message)
    while True:
        with suppress(LinesvcError):
            close_abandoned_check(data_directory)
        time.sleep(MAINTENANCE_INTERVAL_S)


def _preload_labels(data_directory: DataDirectory, send_message: Callable[[Message], None]) -> None:
    """Fill the label cache, and import the `teaching` directory of each configured recipe."""
    time.sleep(PRELOAD_DELAY_S)
    from linesvc.services.label_import_export import import_training_set  # imports OpenCV

    data_directory.labels.find_corrupt_files()
    for recipe in data_directory.config.recipes:
        try:
            import_training_set(data_directory, recipe.number)
        except (LinesvcError, OSError) as error:
            text = f"Recipe {recipe.number} cannot be retrained: cannot read `teaching`: {error}"
            send_message(Alarm(name="teaching", reason=Reason(ReasonCode.TRAINING_SET_UNREADABLE, text)))


def _create_uvicorn_config(app: ASGIApp, web_config: WebConfig) -> uvicorn.Config:
    uvicorn_config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        http="h11",
        backlog=LISTEN_BACKLOG,
        timeout_graceful_shutdown=1,
        ssl_certfile=web_config.tls.certificate if web_config.tls else None,
        ssl_keyfile=web_config.tls.private_key if web_config.tls else None,
    )
    try:
        uvicorn_config.load()
    except (OSError, ssl.SSLError) as error:
        raise StartupError(f"web.tls: cannot load the certificate and its private key: {error}") from error
    return uvicorn_config


def _create_listening_socket(web_config: WebConfig) -> socket.socket:
    host, port = web_config.host, web_config.port
    family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(host), port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise StartupError(f"web cannot listen on {host} port {port}: {cause}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted sockets inherit it.
    return listener
