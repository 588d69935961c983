"""Assigns the views of parts to idle workers, and sheds those that cannot finish before their deadline."""

import logging
import math
import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from linesvc.ipc_messages import InspectionJob, JobResult, LoadModel, Message, ModelLoadResult
from linesvc.reasons import Reason, ReasonCode
from linesvc.runtime.frame_pool import FrameLeases
from linesvc.runtime.part_tracker import PartTracker, PartView, TrackedPart
from linesvc.runtime.time_budget import CORE_COUNT, choose_thread_count, compute_speedup

logger = logging.getLogger(__name__)

QUEUE_SAFETY_FACTOR = 1.5  # job durations vary, and a job that expires wastes a worker
DURATION_SAMPLE_COUNT = 15  # their median ignores a stall, which would inflate a mean for many parts
WORKER_TIMEOUT_S = 2.0
JOB_TIMEOUT_FACTOR = 3  # a busy worker gets this many inspection times in addition
MODEL_LOAD_TIMEOUT_S = 20.0  # JIT compilation holds the GIL for long periods
NO_WORKER_REASON = Reason(ReasonCode.NO_WORKER, "no worker: none is ready")


@dataclass(frozen=True)
class ScheduledJob:
    part: TrackedPart
    view: PartView
    model_key: str
    single_thread_s: float  # expected from the model's load test and the frame's size
    thread_count: int

    @property
    def nominal_duration_s(self) -> float:
        return self.single_thread_s / compute_speedup(self.thread_count)


@dataclass
class WorkerHandle:
    pid: int
    load_results: dict[str, ModelLoadResult] = field(default_factory=dict)  # by model key
    is_loading: bool = False
    job: ScheduledJob | None = None

    def has_model(self, model_key: str) -> bool:
        return model_key in self.load_results and not self.load_results[model_key].error

    def is_using_model(self, model_key: str) -> bool:
        return self.job is not None and self.job.model_key == model_key


class Scheduler:
    def __init__(
        self,
        tracker: PartTracker,
        leases: FrameLeases,
        send: Callable[[int, Message], None],
        clock: Callable[[], float],
        core_count: int = CORE_COUNT,
    ) -> None:
        self._tracker, self._leases, self._send, self._clock = tracker, leases, send, clock
        self._core_count = core_count
        self._workers: dict[int, WorkerHandle] = {}
        self._queue: deque[ScheduledJob] = deque()
        self._slowdowns = deque([1.0], DURATION_SAMPLE_COUNT)  # of recent jobs: actual over nominal duration

    def add_worker(self, pid: int) -> None:
        self._workers[pid] = WorkerHandle(pid)

    def remove_worker(self, pid: int, cause: str) -> None:
        worker = self._workers.pop(pid, None)
        if worker and worker.job:
            worker.job.view.mark_uninspected(Reason(ReasonCode.WORKER_LOST, f"worker lost: it {cause}"))
        self._leases.release_all(pid)

    def get_ready_pids(self, requests: list[LoadModel]) -> set[int]:
        """Return the workers that have all the requested models."""
        workers = self._workers.values()
        return {worker.pid for worker in workers if all(worker.has_model(item.key) for item in requests)}

    def get_worker_timeout(self, pid: int) -> float:
        """Return the seconds without a message after which this worker counts as hung."""
        worker = self._workers[pid]
        idle_timeout_s = MODEL_LOAD_TIMEOUT_S if worker.is_loading else WORKER_TIMEOUT_S
        return idle_timeout_s + (JOB_TIMEOUT_FACTOR * worker.job.single_thread_s if worker.job else 0)

    def request_models(self, requests: list[LoadModel]) -> None:
        """Have each worker load these models, one at a time, and unload those that no open part uses."""
        for worker in self._workers.values():
            missing = next((request for request in requests if request.key not in worker.load_results), None)
            if missing and not worker.is_loading:
                parts = [*self._tracker, worker.job.part] if worker.job else self._tracker
                used_keys = {request.key for request in requests}
                used_keys |= {request.key for part in parts for request in part.recipe.load_requests}
                worker.load_results = {
                    key: result for key, result in worker.load_results.items() if key in used_keys
                }
                worker.is_loading = True
                self._send(worker.pid, replace(missing, retained_keys=list(worker.load_results)))

    def handle_load_result(self, pid: int, load_result: ModelLoadResult) -> None:
        worker = self._workers[pid]
        worker.load_results[load_result.key], worker.is_loading = load_result, False

    def get_load_result(self, model_key: str) -> ModelLoadResult | None:
        """Return None until every worker has reported; then any failure, or else the fastest result."""
        workers = self._workers.values()
        if not workers or any(model_key not in worker.load_results for worker in workers):
            return None
        results = (worker.load_results[model_key] for worker in workers)
        return min(results, key=lambda result: (not result.error, result.inspection_ms))

    def discard_load_results(self, model_key: str, failures_only: bool = False) -> None:
        """Make the next `request_models` call load this model again."""
        for worker in self._workers.values():
            is_retained = worker.has_model(model_key) if failures_only else worker.is_using_model(model_key)
            if not is_retained:
                worker.load_results.pop(model_key, None)

    def submit_view(self, part: TrackedPart, view: PartView) -> None:
        assert view.recipe.load_request and view.frame_ref
        model_key, view.queued_at = view.recipe.load_request.key, self._clock()
        if not (workers := self._get_workers_for(model_key)):
            return view.mark_uninspected(NO_WORKER_REASON)
        ms_per_pixel = min(worker.load_results[model_key].ms_per_pixel for worker in workers)
        single_thread_s = ms_per_pixel * math.prod(view.frame_ref.shape[:2]) / 1000
        thread_count = choose_thread_count(single_thread_s, part.recipe.settings.deadline_s, self._core_count)
        job = ScheduledJob(part, view, model_key, single_thread_s, thread_count)
        if not self._queue and (worker := self._find_free_worker(job)):
            self._start_job(worker, job)  # unconditionally, so that an overestimated duration can recover
        else:
            self._queue.append(job)

    def handle_job_result(self, pid: int, job_result: JobResult) -> None:
        worker, now = self._workers[pid], self._clock()
        if (job := worker.job) and job.part.number == job_result.part_number:
            assert job.view.started_at is not None
            worker.job, duration_s = None, now - job.view.started_at
            if job.nominal_duration_s and job_result.result.score is not None:  # not an early refusal
                self._slowdowns.append(duration_s / job.nominal_duration_s)
            if now >= job.part.expires_at:
                logger.warning(
                    "part %d: the result of worker %d came after %.0f ms, with %.0f ms of CPU time",
                    *(job.part.number, pid, 1000 * duration_s, job_result.cpu_ms),
                )
            self._tracker.set_result(job.part, job.view, job_result.result)
            self._leases.release_all(pid)

    def dispatch_jobs(self) -> None:
        while self._queue:
            job = self._queue[0]
            if job.view.result is None:
                if not (worker := self._find_free_worker(job)):
                    return
                if overrun := self._check_overrun(job):
                    job.view.mark_uninspected(overrun)
                else:
                    self._start_job(worker, job)
            self._queue.popleft()

    def _get_workers_for(self, model_key: str) -> list[WorkerHandle]:
        return [worker for worker in self._workers.values() if worker.has_model(model_key)]

    def _find_free_worker(self, job: ScheduledJob) -> WorkerHandle | None:
        """A job with several threads needs as many cores, so it leaves other workers idle."""
        running_jobs = [worker.job for worker in self._workers.values() if worker.job]
        thread_counts = [item.thread_count for item in (job, *running_jobs)]
        if max(thread_counts) > 1 and sum(thread_counts) > self._core_count:
            return None
        return next((worker for worker in self._get_workers_for(job.model_key) if not worker.job), None)

    def _check_overrun(self, job: ScheduledJob) -> Reason | None:
        """Shed the first queued job if it cannot finish, or if it may not and the last one needs its time."""
        now, last_job = self._clock(), self._queue[-1]
        cautious_s = QUEUE_SAFETY_FACTOR * statistics.median(self._slowdowns) * job.nominal_duration_s
        concurrency = max(1, min(len(self._workers), self._core_count // job.thread_count))
        backlog_s = cautious_s * math.ceil(len(self._queue) / concurrency)
        is_congested = last_job is not job and now + backlog_s > last_job.part.expires_at
        required_s = cautious_s if is_congested else min(self._slowdowns) * job.nominal_duration_s
        if required_s < (remaining_s := job.part.expires_at - now):
            return None
        return Reason(
            ReasonCode.OVERRUN,
            f"overrun: no worker was free in time; {job.view.describe_stages(job.part, now)},"
            f" queue length {len(self._queue)};{job.part.describe_stall()}"
            f" {1000 * required_s:.0f} ms required, {1000 * remaining_s:.0f} ms remaining",
        )

    def _start_job(self, worker: WorkerHandle, job: ScheduledJob) -> None:
        assert job.view.frame_ref
        worker.job, job.view.started_at = job, self._clock()
        self._leases.acquire(job.view.frame_ref, worker.pid)
        message = InspectionJob(
            part_number=job.part.number,
            model_key=job.model_key,
            frame_ref=job.view.frame_ref,
            thread_count=job.thread_count,
        )
        self._send(worker.pid, message)
