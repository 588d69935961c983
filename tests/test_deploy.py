"""Checks of deploy/ that need no running systemd. deploy/proof/run.sh covers the rest."""

import re
import shutil
import subprocess
from pathlib import Path
from urllib.request import urlopen

import pytest

from linesvc.config import Config

DEPLOY_DIRECTORY = Path(__file__).parents[1] / "deploy"


def test_default_config_is_valid_and_listens_on_loopback():
    config = Config.load(DEPLOY_DIRECTORY / "linesvc.yaml")
    assert config.data_dir == Path("/var/lib/linesvc")
    assert all(listener.host.is_loopback for listener in config.get_enabled_listeners().values())


def test_commented_keys_are_valid_when_uncommented(tmp_path):
    text = re.sub(r"(?m)^( *)#(?=\w|  )(?!   sudo)", r"\1", (DEPLOY_DIRECTORY / "linesvc.yaml").read_text())
    (tmp_path / "line.yaml").write_text(text)
    config = Config.load(tmp_path / "line.yaml")
    assert (config.shadow, config.camera.serial, config.recipes[0].deadline_s) == (True, "40012345", 0.65)
    assert not config.web.host.is_loopback


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_unit_exposure_is_below_three():
    unit_path = DEPLOY_DIRECTORY / "linesvc.service"
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=29", unit_path]
    subprocess.run(command, check=True, capture_output=True)


def test_alerts_reference_only_exported_metrics(start_line):
    daemon, _ = start_line(web={"enabled": True}, recording={"enabled": True}, workers=1)
    expected_metrics = set(re.findall(r"linesvc_\w+", (DEPLOY_DIRECTORY / "alerts.yml").read_text()))

    def fetch_missing_metrics():
        try:
            with urlopen(f"http://127.0.0.1:{daemon.config.web.port}/metrics") as response:
                return expected_metrics - set(re.findall(r"linesvc_\w+", response.read().decode()))
        except OSError:
            return None

    daemon.wait_until(lambda: fetch_missing_metrics() is not None)
    assert fetch_missing_metrics() == set()


def test_service_can_bind_the_modbus_port():
    settings = (DEPLOY_DIRECTORY / "linesvc.service").read_text().splitlines()
    assert {"CapabilityBoundingSet=CAP_NET_BIND_SERVICE", "AmbientCapabilities=CAP_NET_BIND_SERVICE"} <= set(
        settings
    )
