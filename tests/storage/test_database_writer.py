import os
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from linesvc.config.recording import RecordingConfig
from linesvc.errors import StorageError
from linesvc.reasons import ReasonCode
from linesvc.results import Defect, Pose, Verdict
from linesvc.services.captures import get_capture, load_image, search_captures
from linesvc.services.labels import set_label
from linesvc.storage import database, database_writer, verdicts
from linesvc.storage.captures import get_retention_reason
from linesvc.storage.reports import ReportFilter, build_report
from linesvc.storage.shifts import SECONDS_PER_DAY
from tests.storage_harness import StorageHarness, generate_noise_image
from tests.support import wait_until

IMAGE_FILE_BYTES = 1328  # of the harness's default image
PAGE_BYTES = 4096


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(database_writer, "MAINTENANCE_INTERVAL_S", 0)
    monkeypatch.setattr(database_writer, "RECOVERY_DELAY_S", 0.1)


def count_reported_parts(harness):
    return build_report(harness.data_directory, ReportFilter()).part_count


def test_verdict_round_trips_and_duplicate_is_ignored(tmp_path):
    harness = StorageHarness(tmp_path)
    verdict = harness.queue_verdict(
        "reject",
        reason="chip",
        reason_code=ReasonCode.DEFECT,
        defects=[Defect(box=(1, 2, 3, 4), area_px=4, zone="edge", kind="chip", strength=9)],
        pose=Pose(x=20, y=15, width=40, height=30, angle=0),
        plc_id=7,
        model="m",
        lab=(1.0, 2.0, 3.0),
    )
    harness.writer.write_pending()
    harness.writer.pending_verdicts.append(verdict)
    harness.writer.write_pending()
    assert get_capture(harness.data_directory, "abc-1").verdict == verdict
    assert harness.count_verdicts() == count_reported_parts(harness) == 1


@pytest.mark.parametrize(
    ("shape", "dtype"), [((30, 40), np.uint8), ((30, 40, 3), np.uint8), ((30, 40, 3), np.uint16)]
)
def test_images_are_lossless_before_and_after_labelling(tmp_path, shape, dtype):
    harness = StorageHarness(tmp_path).create_recipe()
    image = generate_noise_image(1, shape, dtype)
    key = harness.record_capture(image=image)
    assert np.array_equal(load_image(harness.data_directory, key), image)
    set_label(harness.operator, key, "good")
    harness.data_directory.captures.remove_image("abc", 1)
    assert np.array_equal(load_image(harness.data_directory, key), image)


def test_sampling_is_independent_of_outcome():
    def get_retention_reasons(outcome, **fields):
        config = RecordingConfig(sample=0.1)
        batch = (Verdict(verdict=outcome, run="r", part=part, threshold=5, **fields) for part in range(2000))
        return np.array([get_retention_reason(verdict, config) for verdict in batch])

    passes, rejects = get_retention_reasons("pass", score=1), get_retention_reasons("reject", score=9)
    assert np.array_equal(passes == "sample", rejects == "sample")
    assert 160 < (passes == "sample").sum() < 240
    assert set(passes) == {"sample", "recent"}
    assert set(get_retention_reasons("pass", score=4.5)) == {"sample", "marginal"}
    assert set(get_retention_reasons("pass", score=1, unsure=True)) == {"sample", "marginal"}


def test_pruning_deletes_oldest_first_and_passes_before_rejects(tmp_path):
    recording = {"sample": 0, "budget_gb": 20.5 * IMAGE_FILE_BYTES / 1e9}
    harness = StorageHarness(tmp_path, recording=recording).create_recipe()
    store = harness.data_directory.captures
    labelled_key = harness.record_capture("reject")
    set_label(harness.operator, labelled_key, "crack")
    keys = [harness.record_capture("pass" if index % 2 else "reject") for index in range(100)]

    reject_keys, pass_keys = keys[::2], keys[1::2]
    retained_rejects = list(filter(store.has_image, reject_keys))
    retained_passes = list(filter(store.has_image, pass_keys))
    assert len(retained_rejects) + len(retained_passes) == len(list(tmp_path.glob("captures/*/*"))) == 20
    assert retained_rejects == reject_keys[-len(retained_rejects) :]
    assert retained_passes == pass_keys[-len(retained_passes) :]
    assert 4 <= len(retained_passes) <= 6
    assert not store.has_image(labelled_key)
    assert load_image(harness.data_directory, labelled_key).shape == (30, 40)
    assert harness.count_verdicts() == 101


def test_expired_verdicts_remain_in_reports_and_clock_jump_expires_one_day(tmp_path, monkeypatch):
    monkeypatch.setattr(verdicts, "BATCH_ROW_COUNT", 2)
    harness = StorageHarness(tmp_path, recording={"keep_days": 3})
    for day_offset in range(-9, 1):
        harness.record_capture(time=time.time() + day_offset * SECONDS_PER_DAY)
    assert harness.count_verdicts() == 4
    harness.record_capture(time=time.time() + 4000 * SECONDS_PER_DAY)
    assert harness.count_verdicts() == 4
    assert count_reported_parts(harness) == 11


def create_corruptor(offset_fraction, length_bytes):
    def corrupt_file(path):
        with path.open("r+b") as file:
            file.seek(int(offset_fraction * path.stat().st_size) // PAGE_BYTES * PAGE_BYTES)
            file.write(np.random.default_rng(0).bytes(length_bytes))

    return corrupt_file


@pytest.mark.parametrize("is_connected", [True, False])
@pytest.mark.parametrize(
    ("corrupt_file", "min_recovered_count"),
    [(create_corruptor(0, 100), 0), (create_corruptor(0.5, 40_000), 2000), (Path.unlink, 0)],
)
def test_corrupt_database_is_replaced_without_losing_labels(
    tmp_path, corrupt_file, min_recovered_count, is_connected
):
    harness = StorageHarness(tmp_path).create_recipe()
    data_directory, writer = harness.data_directory, harness.writer
    key = harness.record_capture()
    set_label(harness.operator, key, "crack")
    for _ in range(3000):
        harness.queue_verdict()
    writer.write_pending()
    writer.close()
    if is_connected:
        writer.write_pending()
    corrupt_file(data_directory.database.path)
    with suppress(StorageError):
        search_captures(data_directory, time.time(), None, None, 5000)
    assert get_capture(data_directory, key).annotation.kind == "crack"

    harness.queue_verdict(plc_id=77)
    wait_until(lambda: writer.write_pending() or not (writer.write_error or writer.pending_verdicts))
    wait_until(lambda: not data_directory.database.list_quarantined_files())
    assert len(search_captures(data_directory, time.time(), 77, None, 5)) == 1
    assert count_reported_parts(harness) >= harness.count_verdicts() > min_recovered_count
    assert [label.key for label in data_directory.labels.list_labels(1)] == [key]


def test_unindexed_images_are_indexed_or_deleted_after_crash(tmp_path):
    crashed = StorageHarness(tmp_path)
    crashed.record_capture()
    resent_verdict = crashed.queue_verdict(image=generate_noise_image(1))
    crashed.writer.captures.write_image(Verdict(verdict="pass", run="old", part=1), generate_noise_image(2))
    os.utime(crashed.data_directory.captures.get_path("old", 1), (0, 0))

    restarted = StorageHarness(tmp_path)
    data_directory = restarted.data_directory
    restarted.writer.pending_verdicts.append(resent_verdict)
    wait_until(
        lambda: restarted.writer.write_pending() or get_capture(data_directory, "abc-2").retention_reason
    )
    wait_until(lambda: not data_directory.captures.has_image("old-1"))


def test_older_schema_is_migrated_and_newer_schema_is_not_modified(tmp_path, monkeypatch):
    harness = StorageHarness(tmp_path)
    harness.record_capture()
    harness.writer.close()
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, "ALTER TABLE verdicts ADD kiln TEXT"])
        harness.record_capture()
        harness.writer.close()
        assert harness.count_verdicts() == 2
    harness.record_capture()
    assert "from a newer linesvc" in harness.writer.write_error
    with closing(sqlite3.connect(harness.data_directory.database.path)) as connection:
        assert len(connection.execute("SELECT kiln FROM verdicts").fetchall()) == 2


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", tmp_path]).returncode:
        pytest.skip("mounting a tmpfs requires root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_full_disk_accepts_label_and_loses_no_verdict(small_disk):
    harness = StorageHarness(small_disk / "data").create_recipe()
    key = harness.record_capture(image=generate_noise_image(0, (500, 500)))
    filler_path = small_disk / "filler"

    def fill_disk():
        with suppress(OSError), filler_path.open("ab", buffering=0) as file:
            while file.write(bytes(PAGE_BYTES)):
                pass

    fill_disk()
    assert set_label(harness.operator, key, "crack").annotation.kind == "crack"
    for _ in range(10):
        for _ in range(500):
            harness.queue_verdict()
        fill_disk()
        harness.writer.write_pending()
    assert "full" in harness.writer.write_error

    filler_path.unlink()
    harness.writer.write_pending()
    assert harness.writer.write_error is None
    assert harness.count_verdicts() == count_reported_parts(harness) == 5001
    assert load_image(harness.data_directory, key).shape == (500, 500)
