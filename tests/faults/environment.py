"""The system under test: the daemon on a small disk, a running conveyor, a PLC and an HTTP client."""

import logging
import os
import random
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np

from linesvc.ipc_messages import Heartbeat
from linesvc.parallel import ignore_progress
from linesvc.services.backup import create_backup
from linesvc.services.labels import set_label
from linesvc.simulation.conveyor import Conveyor
from linesvc.simulation.daemon import DaemonProcess
from linesvc.simulation.harness import create_isolated_config
from linesvc.simulation.plc import SimulatedPlc
from linesvc.storage.data_directory import DataDirectory
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector
from tests.faults.scenes import DEFECT_RULES, NORMAL_SCENE, PRODUCT, write_scenes
from tests.storage_harness import StorageHarness

PART_INTERVAL_S = 0.12  # the time that each part spends under the camera
DEADLINE_S = 0.5
RECOVERY_TIMEOUT_S = 120
FOREIGN_ACCOUNT = "foreigner"


class GroundTruth(NamedTuple):
    kind: str
    scene: str


@contextmanager
def create_environment(work_directory, seed):
    """Mounts a tmpfs, so it must run in a private mount namespace."""
    (mount_point := work_directory / "disk").mkdir()
    with ExitStack() as stack:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400m", "linesvc", mount_point], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", mount_point])
        yield FaultEnvironment(work_directory, mount_point, seed, stack)


class FaultEnvironment:
    def __init__(self, work_directory, mount_point, seed, stack):
        self.mount_point, self.rng = mount_point, random.Random(seed)
        training_directory = PRODUCT.write_dataset(work_directory / "training", good_count=16)
        inspector = train_inspector(read_dataset(training_directory), "linesvc").inspector
        first_model_path, second_model_path = work_directory / "first.model", work_directory / "second.model"
        inspector.save(first_model_path)
        inspector.with_threshold(1.01 * inspector.threshold).save(second_model_path)
        image_directory = write_scenes(work_directory / "parts", inspector)
        self.conveyor = Conveyor(image_directory, work_directory, has_sensor_noise=True)
        self.scene = NORMAL_SCENE
        self.foreign_backup_path, self.foreign_label_key = _write_foreign_backup(work_directory, inspector)
        self.clock_offset = _install_clock_offset(work_directory)
        recipe = {
            "number": 1,
            "model": first_model_path,
            "teaching": training_directory,
            "deadline_ms": 1000 * DEADLINE_S,
            "defects": DEFECT_RULES,
        }
        self.config = create_isolated_config(
            mount_point / "data",
            workers=2,
            recipes=[recipe],
            camera={
                "trigger": "software",
                "fire_within_ms": 400 * PART_INTERVAL_S,
                "optics": {"enabled": False},
            },
            recording={"budget_gb": 0.03, "keep_free_gb": 0.05},
        )
        self.data_directory = DataDirectory(self.config)
        self.data_directory.recipes.import_from_config(self.config.recipes[0])
        self.data_directory.recipes.add_version(1, second_model_path, author="campaign")
        self.data_directory.accounts.add_account("campaign", "engineer")
        token = self.data_directory.accounts.open_session("campaign")

        # The state that the daemon has acknowledged, and must therefore persist.
        self.acknowledged_labels, self.expected_versions = {}, {1}
        self.model_ids = {version.number: version.model_id for version in self._read_recipe().versions}
        self.boot_by_run = {}
        self.first_audited_index = 0  # in `plc.parts`; corrupting the database may destroy earlier verdicts
        self.audited_verdict_count = 0

        self.daemon = stack.enter_context(
            DaemonProcess(self.config, self.conveyor.camera_spec, log_level=logging.CRITICAL)
        )
        self.plc = stack.enter_context(
            SimulatedPlc(
                self.config.outputs.modbus.port,
                gate_delay_s=2 * DEADLINE_S,
                trigger_window_s=0.5 * PART_INTERVAL_S,
            )
        )
        self._http_client = stack.enter_context(
            httpx.Client(
                base_url=f"http://127.0.0.1:{self.config.web.port}/api",
                headers={"authorization": f"Bearer {token}"},
                timeout=30,
                trust_env=False,
            )
        )
        self._stop_event = threading.Event()
        self._feed_thread = threading.Thread(target=self._feed_parts, args=(random.Random(seed),))
        self._feed_thread.start()
        stack.callback(self._stop_event.set)

    def wait_until(self, predicate):
        """Receive the daemon's messages until `predicate` returns a truthy value, and return that value."""
        deadline = time.monotonic() + RECOVERY_TIMEOUT_S
        while not (value := predicate()):
            assert time.monotonic() < deadline, f"the line did not recover: {self.daemon.heartbeat}"
            message = self.daemon.receive_message(0.02)
            while message:
                if isinstance(message, Heartbeat):
                    self.boot_by_run[message.run] = message.boot
                message = self.daemon.receive_message(0)
        return value

    def run_for(self, duration_s):
        end_time = time.monotonic() + duration_s
        self.wait_until(lambda: time.monotonic() >= end_time)

    def wait_for_pass(self):
        """Wait until the PLC receives a pass for a part that arrives after this call."""
        start_index = len(self.plc.parts)
        self.wait_until(
            lambda: any(
                part.result and part.result.verdict == "pass" for part in self.plc.parts[start_index:]
            )
        )

    def wait_for_results(self, count):
        """Wait until the PLC receives results for `count` parts that arrive after this call."""
        start_index = len(self.plc.parts)
        self.wait_until(lambda: sum(bool(part.result) for part in self.plc.parts[start_index:]) >= count)

    def stop_conveyor(self):
        self._stop_event.set()
        self._feed_thread.join()
        self.wait_until(lambda: self.plc.is_idle)

    def send_request(self, method, path, **body):
        """Return the response on success, or None on an error status or a transport error."""
        with suppress(httpx.TransportError):
            response = self._http_client.request(method, path, json=body or None)
            assert response.status_code != 500, f"{method} {path}: {response.text}"
            return response if response.is_success else None
        return None

    def list_unlabelled_captures(self):
        """Return the key and the ground-truth kind of recent captures."""
        kind_by_id = {
            part.id: part.label.kind
            for part in self.plc.parts[-200:]
            if part.is_triggered and part.label.scene == NORMAL_SCENE
        }
        kind_by_key = {
            f"{verdict.run}-{verdict.part}": kind_by_id.get(verdict.plc_id)
            for verdict in self.daemon.verdicts[-200:]
            if verdict.verdict != "uninspected"
        }
        response = self.send_request("GET", "/recipes/1/images?limit=20")
        keys = [capture["key"] for capture in response.json()] if response else []
        return [
            (key, kind_by_key[key])
            for key in keys
            if kind_by_key.get(key) and key not in self.acknowledged_labels
        ]

    def set_label(self, key, kind):
        if self.send_request("PUT", f"/captures/{key}/label", kind=kind):
            self.acknowledged_labels[key] = kind

    def promote_version(self, version):
        self.expected_versions.add(version)  # without a response, the promotion may or may not have happened
        if self.send_request("POST", "/recipes/1/promote", version=version, override="fault campaign"):
            self.expected_versions = {version}

    def is_retraining_finished(self):
        """Also records the new version as acknowledged, if retraining succeeded."""
        job = (response := self.send_request("GET", "/retraining")) and response.json()
        if job and job["state"] == "done":
            self.model_ids.setdefault(
                job["version"], self._read_recipe().get_version(job["version"]).model_id
            )
        return job and job["state"] != "running"

    def _read_recipe(self):
        return self.data_directory.recipes.get_recipe(1)

    def _feed_parts(self, rng):
        truths = [GroundTruth(*path.stem.split("-")[:2]) for path in self.conveyor.image_paths]
        while not self._stop_event.is_set():
            scene = self.scene
            index = rng.choice([index for index, truth in enumerate(truths) if truth.scene == scene])
            self.conveyor.select_image(index)
            self.plc.add_part(truths[index])
            time.sleep(PART_INTERVAL_S)


def _write_foreign_backup(work_directory, inspector):
    """Return the backup of a line whose recipe 1 is another product, and the key of its label."""
    inspector.with_threshold(1e9).save(model_path := work_directory / "foreign.model")
    harness = StorageHarness(work_directory / "foreign").create_recipe(model_path)
    harness.data_directory.accounts.add_account(FOREIGN_ACCOUNT, "engineer")
    set_label(harness.operator, key := harness.record_capture(), "good")
    create_backup(harness.data_directory, backup_path := work_directory / "foreign.zip", ignore_progress)
    return backup_path, key


def _install_clock_offset(work_directory):
    """Return a shared array that holds the wall-clock offset, in seconds, of processes started later."""
    offset_path, library_path = work_directory / "offset", work_directory / "clock.so"
    clock_offset = np.memmap(offset_path, np.int64, "w+", shape=1)
    source_path = Path(__file__).with_name("clock.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source_path, "-o", library_path], check=True)
    os.environ |= {"LD_PRELOAD": str(library_path), "CLOCK_OFFSET_FILE": str(offset_path)}
    return clock_offset
