"""A frozen camera, a killed daemon and a missing model, with the real daemon and a PLC."""

import os
import signal
import time
from contextlib import closing

from linesvc.ipc_messages import SetLot
from linesvc.reasons import ReasonCode
from linesvc.results import Verdict
from linesvc.runtime.verdict_journal import FILE_NAME, FILE_SIZE_BYTES, VerdictJournal
from linesvc.simulation.conveyor import Conveyor
from linesvc.simulation.daemon import DaemonProcess
from linesvc.simulation.harness import create_isolated_config
from linesvc.storage.captures import CaptureStore
from linesvc.storage.disk import Disk
from linesvc.storage.lot import start_lot
from linesvc.storage.verdicts import format_key
from tests.runtime.driver import read_stored_captures, send_message, trigger_parts


def test_frozen_camera_passes_no_part_even_after_a_restart(tmp_path, model_path, image_directory):
    conveyor = Conveyor(image_directory, tmp_path, has_sensor_noise=True)
    config = create_isolated_config(
        tmp_path / "data",
        workers=1,
        recipes=[{"number": 1, "model": model_path, "deadline_ms": 5000}],
        camera={"trigger": "software", "fire_within_ms": 3000, "frame_timeout_ms": 3000},
        web={"enabled": False},
        recording={"enabled": False},
    )
    with DaemonProcess(config, conveyor.camera_spec) as daemon:
        camera_pid = daemon.wait_until_ready().processes["camera"]
        conveyor.select_image(0)
        assert [verdict.verdict for verdict in trigger_parts(daemon, 3)] == ["pass"] * 3
        conveyor.set_frozen(True)
        assert {verdict.reason_code for verdict in trigger_parts(daemon, 3)} == {ReasonCode.CAMERA_FROZEN}
        daemon.wait_until(lambda: daemon.heartbeat.processes.get("camera", camera_pid) != camera_pid)
        assert daemon.wait_until_ready().alarm_codes["frozen camera"] is ReasonCode.CAMERA_FROZEN
        assert trigger_parts(daemon)[0].reason_code is ReasonCode.CAMERA_FROZEN
        daemon.kill_and_restart()
        daemon.wait_until_ready()
        assert trigger_parts(daemon)[0].reason_code is ReasonCode.CAMERA_FROZEN
        conveyor.set_frozen(False)
        assert trigger_parts(daemon)[0].verdict == "pass"
        daemon.wait_until(lambda: "frozen camera" not in daemon.heartbeat.alarms)


def test_killed_daemon_loses_no_published_verdict_and_each_retains_its_lot(start_line):
    daemon, _ = start_line(workers=1, camera={"trigger": "software"}, recording={"enabled": True})
    os.kill(daemon.heartbeat.processes["recorder"], signal.SIGSTOP)  # so that it stores nothing
    for lot in ("A", "B"):
        send_message(daemon, SetLot(name=lot))
        trigger_parts(daemon, 3)
    daemon.kill_and_restart()
    start_lot(Disk(daemon.config.data_dir), "C")
    daemon.wait_until(lambda: daemon.heartbeat and daemon.heartbeat.ready and daemon.heartbeat.lot == "C")
    trigger_parts(daemon, 3)
    daemon.stop()
    assert "".join(verdict.lot for verdict in daemon.verdicts) == "AAABBBCCC"
    assert {
        capture.key: (capture.lot, capture.verdict.verdict) for capture in read_stored_captures(daemon)
    } == {
        format_key(verdict.run, verdict.part): (verdict.lot, verdict.verdict) for verdict in daemon.verdicts
    }


def test_software_trigger_captures_images_without_a_model(start_line):
    settings = {"camera": {"trigger": "software"}, "recording": {"enabled": True}, "recipes": [{"number": 4}]}
    daemon, _ = start_line(ready=False, workers=1, **settings)
    daemon.wait_until(lambda: daemon.has_started)
    store = CaptureStore(daemon.config.data_dir)

    def has_captured_image():
        (verdict,) = trigger_parts(daemon)
        assert (verdict.recipe, verdict.reason_code) == (4, ReasonCode.RECIPE_NOT_TRAINED)
        time.sleep(0.1)
        return store.list_paths()

    daemon.wait_until(has_captured_image)


def append_verdicts(directory, part_numbers, reason=""):
    """Return the part numbers that the journal held before."""
    with closing(VerdictJournal(directory)) as journal:
        recovered_numbers = [entry.records[0].part for entry in journal.recover_entries()]
        for number in part_numbers:
            journal.append_entry([Verdict(verdict="reject", run="a", part=number, reason=reason)], [number])
    return recovered_numbers


def test_journal_retains_the_newest_entries_across_restarts_and_wrap_arounds(tmp_path):
    for start in range(0, 60, 15):
        recovered_numbers = append_verdicts(
            tmp_path, range(start, start + 15), "\n" * (200_000 + 999 * start)
        )
        assert recovered_numbers == list(range(start - len(recovered_numbers), start))
        assert len(recovered_numbers) >= min(start, 15)
    assert (tmp_path / FILE_NAME).stat().st_size == FILE_SIZE_BYTES


def test_journal_skips_a_corrupt_entry(tmp_path):
    append_verdicts(tmp_path, [1, 2, 3])
    content = (path := tmp_path / FILE_NAME).read_bytes()
    path.write_bytes(content.replace(b'"part":2', b'"\xff\0rt"::'))
    assert append_verdicts(tmp_path, [4]) == [1, 3]
    assert append_verdicts(tmp_path, []) == [1, 3, 4]
