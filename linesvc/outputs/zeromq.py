"""Publishes verdicts and heartbeats on a ZeroMQ PUB socket, inside the coordinator process.

libzmq handles the connections, allow list, encryption and queues on a dedicated I/O thread, which the
IPC sockets do not share and which never takes the GIL.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import zmq

from linesvc.config.outputs import CurveConfig, ZeroMqConfig
from linesvc.errors import StartupError
from linesvc.ipc_messages import Heartbeat
from linesvc.outputs.curve_keys import read_public_key, read_secret_key
from linesvc.results import Verdict

MAX_QUEUED_MESSAGES = 10_000  # per subscriber; further messages to it are dropped
FLUSH_TIMEOUT_MS = 1000
AUTHENTICATION_INTERVAL_S = 0.01  # bounds the GIL time that a connection flood takes from the coordinator

_encode_json = msgspec.json.Encoder().encode


class Publisher:
    def __init__(self, config: ZeroMqConfig) -> None:
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.PUB)
        self._socket.sndhwm = MAX_QUEUED_MESSAGES
        self._socket.linger = FLUSH_TIMEOUT_MS
        # libzmq processes subscriptions inside `send`, so their number and size are limited.
        self._socket.rcvhwm = 3
        self._socket.rcvbuf = 1  # rounded up to the kernel's minimum
        self._socket.maxmsgsize = 512
        self._socket.zap_domain = b"linesvc"  # otherwise arbitrary bytes are accepted as a ZMTP 1 subscriber
        self._socket.handshake_ivl = 5000
        self._socket.tcp_keepalive = 1
        try:
            if config.enabled:
                self._bind_socket(config)
        except BaseException:
            self.close()
            raise

    def publish(self, message: Verdict | Heartbeat) -> None:
        """Send `message` without blocking. A subscriber whose queue is full does not receive it."""
        if isinstance(message, Heartbeat):
            topic = b"heartbeat"
        else:
            topic = b"pass" if message.verdict == "pass" else b"reject"
        self._socket.send(topic, zmq.SNDMORE)
        self._socket.send(_encode_json(message))

    def close(self) -> None:
        """Flush the queued messages for at most `FLUSH_TIMEOUT_MS`, and close the socket."""
        self._socket.close()
        self._context.term()

    def _bind_socket(self, config: ZeroMqConfig) -> None:
        self._socket.ipv6 = config.host.version == 6
        for accept_filter in _format_accept_filters(config):
            self._socket.setsockopt_string(zmq.TCP_ACCEPT_FILTER, accept_filter)
        if config.curve:
            self._enable_curve(config.curve)
        try:
            self._socket.bind(f"tcp://{config.address}")
        except zmq.ZMQError as error:
            raise StartupError(
                f"outputs.zeromq cannot listen on {config.address}: {zmq.strerror(error.errno or 0)}"
            ) from error

    def _enable_curve(self, curve: CurveConfig) -> None:
        client_keys = {read_public_key(path) for path in curve.clients}
        self._socket.curve_secretkey = read_secret_key(curve.secret_key)
        self._socket.curve_server = True
        zap_socket = self._context.socket(zmq.REP)
        zap_socket.bind("inproc://zeromq.zap.01")
        threading.Thread(target=_authenticate_clients, args=(zap_socket, client_keys), daemon=True).start()


def _format_accept_filters(config: ZeroMqConfig) -> Iterator[str]:
    """Yield `config.allow` in CIDR notation. An IPv6 socket needs IPv4 networks as mapped addresses."""
    for network in config.allow:
        if network.version == config.host.version:
            yield str(network)
        elif network.version == 4:
            yield f"::ffff:{network.network_address}/{96 + network.prefixlen}"


def _authenticate_clients(zap_socket: zmq.Socket, client_keys: set[bytes]) -> None:
    """Accept only `client_keys` (ZAP, ZeroMQ RFC 27). Without a ZAP handler, libzmq accepts any key.

    The authenticators of `zmq.auth` are not used because they have no rate limit.
    """
    with zap_socket, suppress(zmq.ContextTerminated):
        while True:
            version, request_id, *_, key = zap_socket.recv_multipart()
            status_code = b"200" if key in client_keys else b"400"
            zap_socket.send_multipart([version, request_id, status_code, b"", b"", b""])
            time.sleep(AUTHENTICATION_INTERVAL_S)
