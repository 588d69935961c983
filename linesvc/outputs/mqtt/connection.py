"""The connection to the broker. paho's thread does all network I/O, and reconnects."""

import queue
import socket
import ssl
import sys
from collections.abc import Iterator
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode as MqttReasonCode

from linesvc.config.outputs import MqttConfig, MqttTlsConfig
from linesvc.errors import ConfigError

AT_LEAST_ONCE = 1
KEEPALIVE_S = 5  # the broker publishes the last will after 1.5 times this
MAX_RECONNECT_DELAY_S = 4
MAX_IN_FLIGHT_COUNT = 500


class BrokerConnection:
    def __init__(self, config: MqttConfig, will_topic: str, will_payload: bytes) -> None:
        self.connection_count = 0
        self.error: str | None = None  # None while connected, and until the first attempt ends
        self._topic_prefix = f"linesvc/{config.line}/"
        self._acknowledged_ids: queue.SimpleQueue[int] = queue.SimpleQueue()
        client = self._client = Client(CallbackAPIVersion.VERSION2, client_id=f"linesvc-{config.line}")
        client.max_inflight_messages = MAX_IN_FLIGHT_COUNT
        client.reconnect_delay_set(1, MAX_RECONNECT_DELAY_S)
        client.will_set(self._topic_prefix + will_topic, will_payload, AT_LEAST_ONCE, retain=True)
        if config.username:
            client.username_pw_set(config.username, config.password)
        if config.tls_settings:
            client.tls_set_context(_create_tls_context(config.tls_settings))
        client.on_socket_open = _disable_nagle
        client.on_connect, client.on_disconnect = self._handle_connect, self._handle_disconnect
        client.on_connect_fail = self._handle_connect_failure
        client.on_publish = lambda _client, _userdata, packet_id, *_: self._acknowledged_ids.put(packet_id)
        client.connect_async(config.host, config.broker_port, KEEPALIVE_S)
        client.loop_start()

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected()

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> int:
        """Return the packet id, without blocking. paho resends the message until it is acknowledged."""
        return self._client.publish(self._topic_prefix + topic, payload, AT_LEAST_ONCE, retain).mid

    def pop_acknowledged_ids(self) -> Iterator[int]:
        while not self._acknowledged_ids.empty():
            yield self._acknowledged_ids.get()

    def close(self) -> None:
        self._client.disconnect()

    def _handle_connect(
        self, _client: Client, _userdata: Any, _flags: Any, code: MqttReasonCode, _: Any
    ) -> None:
        self.error = f"it refused the connection: {code}" if code.is_failure else None
        self.connection_count += 1

    def _handle_disconnect(self, *_: Any) -> None:
        self.error = self.error or "the connection was closed"

    def _handle_connect_failure(self, *_: Any) -> None:
        self.error = str(sys.exception())  # paho calls this inside its exception handler


def _disable_nagle(_client: Client, _userdata: Any, client_socket: Any) -> None:
    client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _create_tls_context(config: MqttTlsConfig) -> ssl.SSLContext:
    path = config.ca_certificate
    try:
        context = ssl.create_default_context(cafile=path)
        if path := config.certificate:
            context.load_cert_chain(path, config.private_key, password="")
    except OSError as error:
        raise ConfigError(f"outputs.mqtt.tls cannot load {path}: {error}") from error
    return context
