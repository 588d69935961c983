"""The ZeroMQ publisher and its CURVE key files."""

import json
import stat
import threading
from contextlib import closing

import pytest
import zmq
import zmq.auth

from linesvc.config.outputs import ZeroMqConfig
from linesvc.errors import ConfigError, StartupError
from linesvc.ipc_messages import Heartbeat
from linesvc.outputs.curve_keys import create_key_pair, read_public_key
from linesvc.outputs.key_files import KeyFile, write_key_pair
from linesvc.outputs.zeromq import MAX_QUEUED_MESSAGES, Publisher
from linesvc.results import Verdict
from tests.outputs.fixtures import TIMEOUT_S, find_free_port, is_closed_by_server, open_connection
from tests.support import wait_until

HEARTBEAT = Heartbeat(run="r", boot=1, count=1, ready=True, part=4)


@pytest.fixture
def context():
    context = zmq.Context()
    context.rcvtimeo = 1000 * TIMEOUT_S
    yield context
    context.destroy(0)


def create_subscriber(context, port, **socket_options):
    subscriber = context.socket(zmq.SUB)
    for name, value in socket_options.items():
        setattr(subscriber, name, value)
    subscriber.subscribe("")
    subscriber.connect(f"tcp://127.0.0.1:{port}")
    return subscriber


def wait_for_subscription(publisher, subscriber):
    wait_until(lambda: publisher.publish(HEARTBEAT) or subscriber.poll(10))


def receive_verdict(subscriber):
    """Return the topic and the decoded body of the next message that is not a heartbeat."""
    while True:
        topic, body = subscriber.recv_multipart()
        if topic != b"heartbeat":
            return topic, json.loads(body)


def create_legacy_key_pair(stem):
    """Write a key pair in the format of the first release, which did not use `zmq.auth`."""
    public_key, secret_key = zmq.curve_keypair()
    public_content = b'metadata\ncurve\n    public-key = "%s"\n' % public_key
    secret_content = public_content + b'    secret-key = "%s"\n' % secret_key
    return write_key_pair(stem, KeyFile(".key", public_content), KeyFile(".key_secret", secret_content))


def test_messages_have_documented_topics_and_fields_and_are_flushed_on_close(context):
    config = ZeroMqConfig(port=find_free_port())
    with closing(Publisher(config)) as publisher:
        wait_for_subscription(publisher, subscriber := create_subscriber(context, config.port))
        topic, body = subscriber.recv_multipart()
        assert (topic, json.loads(body)["part"]) == (b"heartbeat", 4)
        for part_number, outcome in enumerate(["pass", "reject", "uninspected"], 1):
            publisher.publish(Verdict(run="r", part=part_number, verdict=outcome))
    messages = [receive_verdict(subscriber) for _ in range(3)]
    assert [(topic, body["verdict"]) for topic, body in messages] == [
        (b"pass", "pass"),
        (b"reject", "reject"),
        (b"reject", "uninspected"),
    ]
    documented_fields = {"run", "part", "plc_id", "recipe", "verdict", "reason", "reason_code"}
    documented_fields |= {"score", "grade", "model", "latency_ms"}
    assert documented_fields <= messages[0][1].keys()


def test_stalled_subscriber_does_not_block_other_subscribers(context):
    config = ZeroMqConfig(port=find_free_port())
    with closing(Publisher(config)) as publisher:
        stalled_subscriber = create_subscriber(context, config.port, rcvhwm=1, rcvbuf=1024)
        wait_for_subscription(publisher, stalled_subscriber)
        wait_for_subscription(publisher, active_subscriber := create_subscriber(context, config.port))
        for batch_start in range(0, 3 * MAX_QUEUED_MESSAGES, 1000):
            part_numbers = list(range(batch_start, batch_start + 1000))
            for part_number in part_numbers:
                publisher.publish(Verdict(run="r", part=part_number, verdict="pass"))
            assert [receive_verdict(active_subscriber)[1]["part"] for _ in part_numbers] == part_numbers


def test_only_listed_peers_can_connect():
    config = ZeroMqConfig(port=find_free_port(), allow=["127.0.0.2/31", "::1"])
    with (
        closing(Publisher(config)),
        open_connection(config.port) as unlisted_client,
        open_connection(config.port, "127.0.0.3") as listed_client,
    ):
        assert unlisted_client.recv(1) == b""
        assert listed_client.recv(1) == b"\xff"
        listed_client.sendall(b"\x01\x00")
        assert is_closed_by_server(listed_client)


@pytest.mark.parametrize("create_keys", [create_key_pair, create_legacy_key_pair])
def test_curve_accepts_only_listed_keys(context, tmp_path, create_keys):
    server_keys, listed_keys, unlisted_keys = (
        create_keys(tmp_path / name) for name in ("line", "robot.1", "other")
    )
    assert stat.S_IMODE(server_keys.secret.stat().st_mode) == 0o600
    curve = {"secret_key": server_keys.secret, "clients": [listed_keys.public]}
    config = ZeroMqConfig(port=find_free_port(), curve=curve)

    def create_curve_subscriber(key_paths):
        public_key, secret_key = zmq.auth.load_certificate(key_paths.secret)
        return create_subscriber(
            context,
            config.port,
            curve_publickey=public_key,
            curve_secretkey=secret_key,
            curve_serverkey=zmq.auth.load_certificate(server_keys.public)[0],
        )

    initial_thread_count = threading.active_count()
    with closing(Publisher(config)) as publisher:
        unlisted_subscriber = create_curve_subscriber(unlisted_keys)
        plaintext_subscriber = create_subscriber(context, config.port)
        wait_for_subscription(publisher, create_curve_subscriber(listed_keys))
        for _ in range(20):
            publisher.publish(HEARTBEAT)
            assert not unlisted_subscriber.poll(10) and not plaintext_subscriber.poll(10)
    wait_until(lambda: threading.active_count() <= initial_thread_count)


def test_key_file_errors_name_the_path(tmp_path):
    public_path, secret_path = create_key_pair(tmp_path / "line")
    with pytest.raises(ConfigError, match=r"line\.key exists"):
        create_key_pair(tmp_path / "line")
    with pytest.raises(ConfigError, match="is a directory"):
        create_key_pair(tmp_path)
    for secret_key, client_key, expected_message in [
        (public_path, public_path, r"line\.key contains no valid CURVE secret-key"),
        (secret_path, tmp_path / "absent", "cannot read the key file .*absent: No such file"),
        (secret_path, tmp_path, "cannot read the key file .*: Is a directory"),
    ]:
        curve = {"secret_key": secret_key, "clients": [client_key]}
        with pytest.raises(ConfigError, match=expected_message):
            Publisher(ZeroMqConfig(port=find_free_port(), curve=curve))


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"public-key",
        b"public-key = short",
        *(b"public-key = " + 40 * byte for byte in (b"~", b"#", b"\xff")),
    ],
)
def test_malformed_key_file_raises_config_error(tmp_path, content):
    (key_path := tmp_path / "line.key").write_bytes(content)
    with pytest.raises(ConfigError, match="contains no valid CURVE public-key"):
        read_public_key(key_path)


def test_port_in_use_raises_startup_error():
    config = ZeroMqConfig(port=find_free_port())
    with (
        closing(Publisher(config)),
        pytest.raises(StartupError, match=f"{config.port}: Address already in use"),
    ):
        Publisher(config)
