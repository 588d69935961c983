import pytest

from linesvc.simulation.harness import merge_settings


@pytest.fixture
def start_web_line(start_line):
    """`start_line`, with the web server and the recorder enabled."""

    def start_daemon(**overrides):
        defaults = {"workers": 1, "web": {"enabled": True}, "recording": {"enabled": True}}
        daemon, conveyor = start_line(**merge_settings(defaults, overrides))
        daemon.wait_until(lambda: daemon.has_started)
        return daemon, conveyor

    return start_daemon
