"""The OPC UA server, through asyncua's client."""

import asyncio
import math
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from asyncua import Client, ua
from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256
from cryptography import x509
from pydantic import ValidationError

from linesvc.config.outputs import OpcUaConfig
from linesvc.errors import ConfigError
from linesvc.ipc_messages import SelectRecipe, SetLot, Trigger
from linesvc.outputs.opcua.address_space import RESULT_VARIABLES
from linesvc.outputs.opcua.certificates import create_certificate, read_certificate
from linesvc.outputs.opcua.endpoint import OpcUaEndpoint
from linesvc.outputs.opcua.server import run_process
from linesvc.reasons import ReasonCode
from linesvc.results import Pose
from tests.outputs.fixtures import (
    CAMERA_FAULT_FIELDS,
    SORTING_FIELDS,
    TIMEOUT_S,
    FakeLine,
    find_free_port,
    is_closed_by_server,
    open_connection,
)
from tests.support import wait_until


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("opcua")
    with FakeLine(data_directory, run_process, "opcua", port=find_free_port(), allow=["127.0.0.1"]) as line:
        yield line


@asynccontextmanager
async def open_session(port, key_paths=None):
    client = Client(f"opc.tcp://127.0.0.1:{port}", timeout=TIMEOUT_S)
    if key_paths:
        client.application_uri = "urn:client"
        await client.set_security(SecurityPolicyBasic256Sha256, *map(str, key_paths))
    async with client:
        yield client


def get_node(client, name):
    return client.get_node(ua.NodeId(name, 2))


async def wait_for_value(client, name, expected_value):
    async with asyncio.timeout(TIMEOUT_S):
        while await get_node(client, name).read_value() != expected_value:
            await asyncio.sleep(0.01)


def test_result_raises_event_and_updates_variables(line):
    class EventQueue(asyncio.Queue):
        event_notification = asyncio.Queue.put_nowait

    async def run_client():
        async with open_session(line.port) as client:
            with pytest.raises(ua.uaerrors.BadWaitingForInitialData):
                await get_node(client, "Result.Verdict").read_value()
            subscription = await client.create_subscription(0, events := EventQueue())
            await subscription.subscribe_events(ua.NodeId("Line", 2), [ua.NodeId("ResultReadyEventType", 2)])
            pose = Pose(x=1, y=1, width=1, height=1, angle=1.5, x_mm=300.25, y_mm=-2)
            line.send_verdict(
                "pass", plc_id=41, recipe=3, model="abc", lane=1, pose=pose, time=86400, **SORTING_FIELDS
            )
            line.send_verdict("uninspected", reason="lost frame", reason_code=ReasonCode.LOST_FRAME)
            first, second = [await asyncio.wait_for(events.get(), TIMEOUT_S) for _ in range(2)]
            assert (first.ResultId, first.PartId) == ("r-1", "41")
            assert (first.Verdict, first.ResultState, first.IsPartial) == ("pass", 1, False)
            assert (first.InternalRecipeId, first.InternalConfigurationId) == ("3", "abc")
            assert (first.X, first.Y, first.Angle, first.CreationTime.day) == (300.25, -2, 1.5, 2)
            assert (second.PartId, second.ResultState, second.Reason) == ("", 4, "lost frame")
            assert (first.ReasonCode, second.ReasonCode) == (0, 4001)
            assert (first.Quality, first.Calibre, first.Length, first.Face) == ("second", 3, 3300.44, 5)
            assert (first.DefectKind, first.DefectArea, second.DefectKind) == ("chip", 2.5, "")
            names = [variable.name for variable in RESULT_VARIABLES]
            values = await client.read_values([get_node(client, f"Result.{name}") for name in names])
            result = dict(zip(names, values, strict=True))
            assert (result["JobId"], result["Verdict"], result["ReasonCode"]) == ("r-2", "uninspected", 4001)
            assert math.isnan(result["X"])

    asyncio.run(run_client())


def test_methods_send_requests_and_heartbeat_timeout_clears_ready(line):
    async def run_client():
        async with open_session(line.port) as client:

            async def call_method(name, value, variant_type):
                await get_node(client, "Line").call_method_with_variants(
                    ua.NodeId(name, 2), [ua.Variant(value, variant_type)]
                )

            await wait_for_value(client, "Status.Ready", True)
            await call_method("StartSingleJob", 41, ua.VariantType.UInt32)
            await call_method("PrepareRecipe", 2, ua.VariantType.UInt16)
            await call_method("SetLot", "Los 7 ü", ua.VariantType.String)
            for name, value, variant_type in [
                ("SetLot", "a\0", ua.VariantType.String),
                ("SetLot", None, ua.VariantType.String),
                ("PrepareRecipe", 0, ua.VariantType.UInt16),
                ("StartSingleJob", "41", ua.VariantType.String),
                ("StartSingleJob", [1, 2], ua.VariantType.UInt32),
            ]:
                with pytest.raises(ua.UaStatusCodeError):
                    await call_method(name, value, variant_type)
            with pytest.raises(ua.UaStatusCodeError):
                await get_node(client, "Status.Ready").write_value(False)
            line.is_heartbeat_enabled = False
            await wait_for_value(client, "Status.Ready", False)
            assert (await get_node(client, "Status.Reason").read_value()).startswith("the line is silent")
            assert await get_node(client, "Status.ReasonCode").read_value() == ReasonCode.NO_HEARTBEAT.number
            line.is_heartbeat_enabled = True

    asyncio.run(run_client())
    assert [trigger.plc_id for trigger in line.get_messages(Trigger)] == [41]
    assert wait_until(lambda: line.get_messages(SelectRecipe)) == [SelectRecipe(number=2)]
    assert line.get_messages(SetLot) == [SetLot(name="Los 7 ü")]


def test_status_reports_not_ready_code_and_first_alarm_code(line, monkeypatch):
    async def run_client():
        async with open_session(line.port) as client:
            await wait_for_value(client, "Status.ReasonCode", 0)
            await wait_for_value(client, "Status.AlarmCode", 0)
            monkeypatch.setattr(line, "heartbeat_fields", line.heartbeat_fields | CAMERA_FAULT_FIELDS)
            await wait_for_value(client, "Status.ReasonCode", 6202)
            await wait_for_value(client, "Status.AlarmCode", 7402)

    asyncio.run(run_client())


def test_unlisted_peer_and_malformed_requests_are_disconnected(line):
    with open_connection(line.port, source_address="127.0.0.2") as unlisted_client:
        assert is_closed_by_server(unlisted_client)
    for request in b"GET / HTTP/1.1\r\n\r\n", b"HELF\x0c\0\0\0oops", b"MSGF\xff\xff\xff\x7f":
        with open_connection(line.port) as client:
            client.sendall(request)
            assert is_closed_by_server(client)

    async def run_client():
        with open_connection(line.port) as stalled_client:
            stalled_client.sendall(b"HELF\x40\0\0\0")
            async with open_session(line.port) as client:
                assert set(await client.read_values([get_node(client, "Status.Boot")] * 200)) == {7}

    asyncio.run(run_client())


def test_secure_server_accepts_only_listed_certificates(tmp_path):
    command = [sys.executable, "-m", "linesvc", "keys", "opcua", "line", "--host", "127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, check=True)
    listed_keys, unlisted_keys = (
        create_certificate(tmp_path / name, [], "urn:client", 1) for name in ("mes", "other")
    )
    security = {
        "certificate": tmp_path / "line.der",
        "private_key": tmp_path / "line.pem",
        "clients": [listed_keys.public],
    }

    async def run_client(port, key_paths):
        async with open_session(port, key_paths) as client:
            await wait_for_value(client, "Status.Boot", 7)

    with FakeLine(tmp_path, run_process, "opcua", port=find_free_port(), security=security) as line:
        asyncio.run(run_client(line.port, listed_keys))
        with pytest.raises(ua.uaerrors.BadUserAccessDenied):
            asyncio.run(run_client(line.port, unlisted_keys))
        with pytest.raises(ua.UaError):
            asyncio.run(run_client(line.port, None))

    for invalid_settings, expected_message in [
        ({"private_key": listed_keys.secret}, r"mes\.pem is not the RSA key"),
        ({"clients": [listed_keys.secret]}, r"mes\.pem contains no certificate"),
        ({"certificate": tmp_path / "absent"}, "cannot read .*absent"),
    ]:
        with pytest.raises(ConfigError, match=expected_message):
            asyncio.run(OpcUaEndpoint().start_endpoint(OpcUaConfig(security=security | invalid_settings)))


def test_non_loopback_host_requires_certificates():
    with pytest.raises(ValidationError, match="`security`"):
        OpcUaConfig(enabled=True, host="0.0.0.0", allow=["192.0.2.7"])


def test_certificate_is_not_a_certificate_authority(tmp_path):
    extensions = read_certificate(create_certificate(tmp_path / "line", [], "urn:line", 1).public).extensions
    assert not extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    assert extensions.get_extension_for_class(x509.KeyUsage).value.key_cert_sign
