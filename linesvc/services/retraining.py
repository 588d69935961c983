"""Starts, monitors and cancels the retraining process. A data directory has at most one.

The process runs at idle priority, and exits with the process that started it.
"""

import fcntl
import math
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, ClassVar, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from linesvc.child_process import start_child_process
from linesvc.config import Config
from linesvc.errors import ErrorCode, LinesvcError, StorageError
from linesvc.services.context import UserContext
from linesvc.services.recalibration import get_recalibration_offer
from linesvc.services.recipes import require_recipe
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.documents import Document, read_document

WORKER_MODULE = "linesvc.services.retraining_worker"  # Started by name: it imports the trainers.
MAX_OOM_SCORE_ADJUSTMENT = 1000
LOCK_ATTEMPT_COUNT = 100
LOCK_RETRY_INTERVAL_S = 0.1

JobState = Literal["running", "done", "failed", "cancelled"]
JobPurpose = Literal["training", "faces", "recalibration"]


class RetrainingJob(Document, kw_only=True):
    """Trains a new version, or compares `source` again. With `threshold`, compares a copy of `source`."""

    type_key: ClassVar[str] = "retraining_job"
    schema_version: ClassVar[int] = 1

    recipe: int = field(name="recipe")
    username: str = field(name="by")
    source_version: int | None = field(name="source", default=None)
    threshold: float | None = field(name="threshold", default=None)
    purpose: JobPurpose = field(name="purpose", default="training")
    state: JobState = field(name="state", default="running")
    stage: str = field(name="stage", default="Starting")
    completed_count: int = field(name="done", default=0)
    total_count: int = field(name="total", default=0)
    version: int | None = field(name="version", default=None)  # the result
    error: str | None = field(name="error", default=None)
    error_code: ErrorCode | None = field(name="error_code", default=None)
    started_at: float = field(name="started", default=0.0)
    pid: int = field(name="pid", default=0)


class RetrainingSpec(Struct, frozen=True):
    """The worker's argument."""

    config: Config
    job: RetrainingJob


class RetrainingManager:
    """Keeps the latest job in a file. The worker holds an exclusive file lock for as long as it runs."""

    def __init__(self, data_directory: DataDirectory) -> None:
        self._data_directory = data_directory
        self._job_path = data_directory.root / "retraining.json"
        self._lock_path = data_directory.root / "retraining.lock"

    def start_job(self, job: RetrainingJob) -> RetrainingJob:
        job = replace(job)

        def register_worker(pid: int) -> None:
            os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))  # also sets the idle I/O class
            Path(f"/proc/{pid}/oom_score_adj").write_text(str(MAX_OOM_SCORE_ADJUSTMENT))
            job.pid = pid
            self.save_job(job)

        with self._acquire_lock() as lock_file:
            job.started_at = time.time()
            start_child_process(
                WORKER_MODULE,
                RetrainingSpec(self._data_directory.config, job),
                pass_fds=[lock_file.fileno()],
                outlive_thread=True,
                on_start=register_worker,
            )
        return job

    def get_latest_job(self) -> RetrainingJob | None:
        was_running = self._is_worker_running()  # Checked first: a worker saves its result before it exits.
        with suppress(StorageError):
            job = read_document(self._job_path, RetrainingJob)
            if job and job.state == "running" and not was_running and not self._is_worker_running():
                return replace(
                    job,
                    state="failed",
                    error="Retraining was interrupted. Nothing has changed.",
                    error_code="job_interrupted",
                )
            return job
        return None

    def cancel_job(self) -> RetrainingJob:
        if not (job := self.get_latest_job()) or job.state != "running":
            raise LinesvcError("no retraining is running", code="no_job")
        with suppress(ProcessLookupError):
            os.kill(job.pid, signal.SIGKILL)
        job.state = "cancelled"
        self.save_job(job)
        return job

    def save_job(self, job: RetrainingJob) -> None:
        self._data_directory.disk.write_file(self._job_path, job)
        if job.state != "running":
            self._data_directory.recipes.mark_changed()

    def _acquire_lock(self) -> IO[str]:
        with self._data_directory.disk.prepare_write(self._lock_path):
            lock_file = self._lock_path.open("a")
        # Retry, because a status query holds the lock briefly, and so does a finished worker until it exits.
        for _ in range(LOCK_ATTEMPT_COUNT):
            with suppress(BlockingIOError):
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return lock_file
            if (job := self.get_latest_job()) and job.state == "running":
                break
            time.sleep(LOCK_RETRY_INTERVAL_S)
        lock_file.close()
        raise LinesvcError(
            "another retraining is running; wait for it to finish, or cancel it", code="job_running"
        )

    def _is_worker_running(self) -> bool:
        try:
            with self._lock_path.open() as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            pass
        except BlockingIOError:
            return True
        return False


def start_retraining(
    context: UserContext,
    recipe_number: int,
    source_version: int | None = None,
    threshold: float | None = None,
    purpose: JobPurpose = "training",
) -> RetrainingJob:
    """Start a job in the background. See `RetrainingJob` for `source_version` and `threshold`."""
    context.require_role("operator")
    require_recipe(context.data_directory, recipe_number, source_version)
    if purpose == "recalibration":
        _check_recalibration(context.data_directory, recipe_number, source_version)
    if threshold is not None and source_version is None:
        raise LinesvcError("threshold requires source, the version to copy")
    if threshold is not None and not math.isfinite(threshold):
        raise LinesvcError(f"threshold must be finite, got {threshold}")
    job = RetrainingJob(
        recipe=recipe_number,
        username=context.username,
        source_version=source_version,
        threshold=threshold,
        purpose=purpose,
    )
    description = "a recalibration" if purpose == "recalibration" else "retraining"
    if source_version is not None:
        description = f"a comparison of version {source_version}"
    with context.audit_change("retrain", f"Started {description}", recipe_number):
        return RetrainingManager(context.data_directory).start_job(job)


def cancel_retraining(context: UserContext) -> RetrainingJob:
    context.require_role("operator")
    job = RetrainingManager(context.data_directory).cancel_job()
    context.add_audit_entry("retrain", "Cancelled retraining", job.recipe)
    return job


def _check_recalibration(
    data_directory: DataDirectory, recipe_number: int, source_version: int | None
) -> None:
    if source_version is not None:
        raise LinesvcError("a recalibration applies to the active version, so it takes no source")
    if not (offer := get_recalibration_offer(data_directory, recipe_number)).is_available:
        raise LinesvcError(
            f"the active model has passed {offer.part_count} sampled parts, minimum {offer.min_part_count};"
            " let the line run, or raise recording.sample",
            code="too_few_parts",
        )
