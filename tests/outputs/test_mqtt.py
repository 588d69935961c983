"""The MQTT output, against mosquitto."""

import os
import signal
import subprocess

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import ValidationError

from linesvc.config.outputs import MqttConfig
from linesvc.errors import ConfigError
from linesvc.outputs.mqtt.connection import MAX_IN_FLIGHT_COUNT, BrokerConnection
from linesvc.outputs.mqtt.outbox import OUTBOX_FILE_NAME
from linesvc.outputs.mqtt.publisher import run_process
from linesvc.outputs.opcua.certificates import create_certificate, read_certificate
from linesvc.reasons import ReasonCode
from tests.outputs.broker import HOST, MOSQUITTO_PATH, Broker, Subscriber
from tests.outputs.fixtures import CAMERA_FAULT_FIELDS, SORTING_FIELDS, FakeLine
from tests.support import wait_until

pytestmark = pytest.mark.skipif(not MOSQUITTO_PATH, reason="requires Debian's mosquitto")
BROKER_ALARM = ReasonCode.BROKER_UNREACHABLE.label


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker


@pytest.fixture
def subscriber(broker):
    with Subscriber(broker.port) as subscriber:
        yield subscriber


def create_line(data_directory, port, **settings):
    return FakeLine(data_directory, run_process, "mqtt", port=port, line="kiln 2", **settings)


def get_part_numbers(subscriber):
    """Without the duplicates that at-least-once delivery permits."""
    return list(dict.fromkeys(verdict["part"] for verdict in subscriber.get_payloads("verdict")))


def wait_for_alarm(line, text):
    wait_until(lambda: text in str(line.alarms.get(BROKER_ALARM)))


def test_verdicts_status_alarms_and_lot_totals_are_published(tmp_path, broker, subscriber):
    with create_line(tmp_path, broker.port) as line:
        assert subscriber.wait_for_latest("status", lambda status: status["ready"])["recipe"] == 1
        line.send_verdict("reject", lot="A", lane=2)
        line.send_verdict("pass", lot="B", lane=12, **SORTING_FIELDS)
        line.stop_server()
        line.start_server()
        line.send_verdict("uninspected", lot="B", lane=3, reason_code=ReasonCode.LOST_FRAME)
        line.heartbeat_fields |= CAMERA_FAULT_FIELDS
        totals = subscriber.wait_for_latest("lot", lambda totals: totals["verdicts"]["uninspected"])
        assert totals["verdicts"] == {"pass": 1, "reject": 0, "uninspected": 1}
        assert (totals["lot"], totals["qualities"], totals["lanes"]) == (
            "B",
            {"second": 1},
            {"12": 1, "3": 1},
        )
        assert subscriber.get_payloads("lot")[0]["verdicts"]["reject"] == 1
        subscriber.wait_for_latest("status", lambda status: status.get("reason_code") == "camera_fault")
        assert [alarm["number"] for alarm in subscriber.wait_for_latest("alarms", bool)] == [7402, 7301]
    _, passed, uninspected = subscriber.get_payloads("linesvc/kiln 2/verdict")
    assert (passed["quality"], passed["dimensions"]["width_mm"]) == ("second", 299.96)
    assert uninspected["reason_code"] == "lost_frame"
    with Subscriber(broker.port, "late") as late_subscriber:
        wait_until(lambda: len(late_subscriber.messages) == 3)
        assert late_subscriber.get_payloads("status") == [{"online": False, "ready": False}]
        assert not late_subscriber.get_payloads("verdict")


def test_verdicts_arrive_in_order_after_broker_outage_and_process_restart(tmp_path, broker, subscriber):
    part_count = 2 * MAX_IN_FLIGHT_COUNT
    with create_line(tmp_path, broker.port) as line:
        subscriber.wait_for_latest("status", lambda status: status["online"])
        broker.stop()
        for _ in range(part_count - 1):
            line.send_verdict()
        wait_for_alarm(line, f"queued for the broker {HOST}:{broker.port}")
        line.stop_server()
        line.start_server()
        line.send_verdict()
        broker.start()
        wait_until(lambda: len(get_part_numbers(subscriber)) == part_count and not line.alarms[BROKER_ALARM])
    assert get_part_numbers(subscriber) == list(range(1, part_count + 1))


def test_verdict_in_flight_to_a_killed_broker_is_sent_again(tmp_path, broker, subscriber):
    broker.stop()  # which saves the subscriber's session
    broker.start()
    with create_line(tmp_path, broker.port) as line:
        subscriber.wait_for_latest("status", lambda status: status["online"])
        broker.process.send_signal(signal.SIGSTOP)
        line.send_verdict()
        wait_until(lambda: b'"Verdict"' in (tmp_path / f"{OUTBOX_FILE_NAME}-wal").read_bytes())
        broker.process.kill()
        broker.process.wait()
        broker.start()
        assert wait_until(lambda: get_part_numbers(subscriber)) == [1]


def test_full_queue_drops_oldest_verdicts_and_reports_it(tmp_path, broker, subscriber):
    broker.stop()
    with create_line(tmp_path, broker.port, max_queued=3) as line:
        for _ in range(4):
            line.send_verdict()
        wait_for_alarm(line, "`max_queued` is 3")
        broker.start()
        wait_until(lambda: get_part_numbers(subscriber) == [2, 3, 4])


def test_corrupt_outbox_does_not_stop_delivery(tmp_path, broker, subscriber):
    (tmp_path / OUTBOX_FILE_NAME).write_text("not a database" * 100)
    with create_line(tmp_path, broker.port) as line:
        line.send_verdict()
        assert wait_until(lambda: get_part_numbers(subscriber)) == [1]
        wait_for_alarm(line, OUTBOX_FILE_NAME)


def test_tls_verifies_broker_and_login_is_checked(tmp_path):
    paths = create_certificate(tmp_path / "broker", [HOST], "urn:broker", 1)
    (certificate_path := tmp_path / "broker.crt").write_bytes(
        read_certificate(paths.public).public_bytes(Encoding.PEM)
    )
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "passwords", "line", "secret"], check=True)
    listener = f"certfile {certificate_path}\nkeyfile {paths.secret}\npassword_file {tmp_path}/passwords\n"
    valid_settings = {"username": "line", "password": "secret", "tls": {"ca_certificate": certificate_path}}
    with Broker(tmp_path, listener) as broker, Subscriber(broker.port) as subscriber:
        for settings, message in ({"tls": True}, "verify failed"), ({"password": "wrong"}, "Not authorized"):
            with create_line(tmp_path, broker.secure_port, **valid_settings | settings) as line:
                line.send_verdict(part=1)
                wait_for_alarm(line, message)
        assert not subscriber.messages
        with create_line(tmp_path, broker.secure_port, **valid_settings):
            wait_until(lambda: len(subscriber.get_payloads("verdict")) == 2)
    with pytest.raises(ConfigError, match=r"cannot load .*absent"):
        BrokerConnection(MqttConfig(tls={"ca_certificate": tmp_path / "absent"}), "status", b"")


def test_daemon_publishes_verdicts_and_broker_publishes_last_will(start_line, broker, subscriber):
    daemon, conveyor = start_line(outputs={"mqtt": {"enabled": True, "port": broker.port}}, workers=1)
    conveyor.start(rate=10, part_count=3)
    expected_outcomes = [verdict.verdict for verdict in daemon.wait_for_verdicts(3)]
    wait_until(
        lambda: [verdict["verdict"] for verdict in subscriber.get_payloads("verdict")] == expected_outcomes
    )
    os.kill(daemon.heartbeat.processes["mqtt"], signal.SIGKILL)
    wait_until(lambda: {"online": False, "ready": False} in subscriber.get_payloads("status"))


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"host": "192.0.2.1", "username": "a", "password": "b"}, "needs `tls`"),
        ({"password": "b"}, "requires `username`"),
        ({"line": "a/#"}, "pattern"),
    ],
)
def test_invalid_settings_are_rejected(settings, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        MqttConfig(**settings)
