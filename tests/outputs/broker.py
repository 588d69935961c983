"""Debian's mosquitto on loopback, and a subscriber that records what it receives."""

import getpass
import json
import shutil
import socket
import subprocess
import threading

from paho.mqtt.client import CallbackAPIVersion, Client

from linesvc.simulation.daemon import find_free_ports
from tests.outputs.controllers import HOST, is_listening
from tests.support import wait_until

MOSQUITTO_PATH = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")


class Broker:
    """`port` is anonymous and unencrypted. `listener_settings` configure a second one, `secure_port`."""

    def __init__(self, directory, listener_settings=""):
        self.port, self.secure_port = find_free_ports(2)
        self._config_path = directory / "mosquitto.conf"
        self._config_path.write_text(
            f"per_listener_settings true\nuser {getpass.getuser()}\nset_tcp_nodelay true\n"
            f"persistence true\npersistence_location {directory}/\nmax_queued_messages 0\n"
            f"listener {self.port} {HOST}\nallow_anonymous true\n"
            f"listener {self.secure_port} {HOST}\n{listener_settings}"
        )

    def start(self):
        self.process = subprocess.Popen([MOSQUITTO_PATH, "-c", self._config_path], stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None, "mosquitto did not start"

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Subscriber:
    """It has a persistent session, so the broker queues its messages across a restart."""

    def __init__(self, port, client_id="subscriber"):
        self.messages, subscribed_event = [], threading.Event()
        self._client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=False)
        self._client.reconnect_delay_set(1, 1)
        self._client.on_message = lambda _client, _userdata, message: self.messages.append(message)
        self._client.on_subscribe = lambda *_: subscribed_event.set()
        self._client.connect(HOST, port)
        self._client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._client.subscribe("linesvc/#", qos=1)
        self._client.loop_start()
        wait_until(subscribed_event.is_set)

    def get_payloads(self, topic):
        return [json.loads(message.payload) for message in self.messages if message.topic.endswith(topic)]

    def wait_for_latest(self, topic, predicate):
        """Return the newest payload of `topic`, once it satisfies `predicate`."""
        return wait_until(lambda: list(filter(predicate, self.get_payloads(topic)[-1:])))[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()
