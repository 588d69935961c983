"""Runs examples/subscriber.py as a subprocess, with keys from `linesvc keys`."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path
from select import select

from linesvc.config.outputs import ZeroMqConfig
from linesvc.ipc_messages import Heartbeat
from linesvc.outputs.zeromq import Publisher
from linesvc.results import Verdict
from tests.outputs.fixtures import TIMEOUT_S, find_free_port
from tests.support import wait_until

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "subscriber.py"
TIMEOUT_ACTION, RESUME_ACTION = "divert every part: heartbeat timeout", "resume sorting"


def create_heartbeat(part_number, run_id="a"):
    return Heartbeat(run=run_id, boot=1, count=1, ready=True, part=part_number)


def test_subscriber_diverts_on_timeout_sequence_gap_and_new_run(tmp_path):
    for name in "line", "sorter":
        subprocess.run([sys.executable, "-m", "linesvc", "keys", "zeromq", name], cwd=tmp_path, check=True)
    curve = {"secret_key": tmp_path / "line.key_secret", "clients": [tmp_path / "sorter.key"]}
    config = ZeroMqConfig(port=find_free_port(), curve=curve)
    arguments = [f"tcp://{config.address}", "--curve", "line.key", "sorter.key_secret"]
    with (
        closing(Publisher(config)) as publisher,
        subprocess.Popen(
            [sys.executable, EXAMPLE_PATH, *arguments], cwd=tmp_path, stdout=subprocess.PIPE, bufsize=0
        ) as process,
    ):

        def read_action():
            return process.stdout.readline().decode().strip()

        def read_part_actions(count):
            """Skip heartbeat timeouts, which can occur at any time under CPU load."""
            actions = (line for line in iter(read_action, "") if line not in (TIMEOUT_ACTION, RESUME_ACTION))
            return [next(actions) for _ in range(count)]

        def probe_subscription():
            publisher.publish(create_heartbeat(0))
            return select([process.stdout], [], [], 0)[0] and "new" in read_action()

        try:
            wait_until(probe_subscription, TIMEOUT_S)
            for message in [
                Verdict(run="a", part=1, verdict="pass", lane=1),
                Verdict(run="a", part=2, verdict="uninspected", reason="lost frame", lane=3),
                Verdict(run="a", part=5, verdict="pass", lane=1),
                create_heartbeat(6),
                Verdict(run="b", part=7, verdict="pass", shadow=True),
            ]:
                publisher.publish(message)
            assert read_part_actions(7) == [
                "release part 1 to lane 1",
                "divert part 2 to lane 3: lost frame",
                "divert parts 3 to 4: their verdicts were lost",
                "release part 5 to lane 1",
                "divert parts 6 to 6: their verdicts were lost",
                "divert every part on the belt: run b is new",
                "bypass part 7: shadow mode",
            ]
            assert read_action() == TIMEOUT_ACTION
            publisher.publish(create_heartbeat(7, run_id="b"))
            assert read_action() == RESUME_ACTION
        finally:
            process.kill()
