"""The scheduler, with simulated workers and a simulated clock."""

import heapq
import itertools

import numpy as np
import pytest

from linesvc.ipc_messages import InspectionJob, JobResult, ModelLoadResult
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import InspectionResult
from linesvc.runtime.frame_pool import SLOT_COUNT, FrameLeases, FramePool
from linesvc.runtime.part_tracker import PartTracker
from linesvc.runtime.recipe_manager import check_loaded_models
from linesvc.runtime.scheduler import Scheduler
from linesvc.runtime.time_budget import compute_speedup
from tests.runtime.factories import MODEL_KEY, FakeClock, create_frame, create_recipe, deliver_frame

RECIPE = create_recipe()
JOB_DURATION_S = 0.03  # for a frame of one row
WORKER_COUNT = 2
SIMULATION_DURATION_S = 5
POLL_INTERVAL_S = 0.01


def simulate_load(parts_per_second, stall=(0, 0), row_count=1):
    """Return each part's result and latency, and the jobs. No worker makes progress during `stall`."""
    clock, events, sequence, finished, jobs = FakeClock(), [], itertools.count(), [], []
    frame_pool = FramePool.create()
    tracker, leases = PartTracker(clock), FrameLeases(frame_pool)

    def schedule_jobs(time, callback):
        heapq.heappush(events, (time, next(sequence), callback))

    def send_job(pid, job):
        assert isinstance(job, InspectionJob) and frame_pool.is_valid(job.frame_ref)
        jobs.append(job)
        job_result = JobResult(part_number=job.part_number, result=InspectionResult(verdict="pass", score=0))
        end_time = clock.now + row_count * JOB_DURATION_S / compute_speedup(job.thread_count)
        if clock.now < stall[1] and end_time > stall[0]:
            end_time += stall[1] - max(stall[0], clock.now)
        schedule_jobs(end_time, lambda: scheduler.handle_job_result(pid, job_result))

    def add_part():
        part = tracker.open_part(clock.now, RECIPE)
        frame_ref = frame_pool.write(np.zeros((row_count, 1), np.uint8))
        view = deliver_frame(part, create_frame(frame_ref=frame_ref))
        if frame_ref:
            leases.acquire(frame_ref, "tracker")
            scheduler.submit_view(part, view)
        else:
            view.mark_uninspected(Reason(ReasonCode.OVERRUN, "overrun: the frame pool is full"))

    scheduler = Scheduler(tracker, leases, send_job, clock, core_count=WORKER_COUNT)
    for pid in range(WORKER_COUNT):
        scheduler.add_worker(pid)
        scheduler.handle_load_result(pid, ModelLoadResult(key=MODEL_KEY, inspection_ms=1000 * JOB_DURATION_S))
    for index in range(round(parts_per_second * SIMULATION_DURATION_S)):
        schedule_jobs(index / parts_per_second, add_part)
    for time in np.arange(0, SIMULATION_DURATION_S + 1, POLL_INTERVAL_S):
        schedule_jobs(time, lambda: None)
    while events:
        clock.now, _, callback = heapq.heappop(events)
        callback()
        scheduler.dispatch_jobs()
        for part, result in tracker.pop_finished_parts():
            if frame_ref := part.views[0].frame_ref:
                leases.release(frame_ref.generation, "tracker")
            finished.append((result, clock.now - part.opened_at))
    assert all(frame_pool.write(np.zeros(1, np.uint8)) for _ in range(SLOT_COUNT)), "a slot leaked"
    return finished, jobs


def get_verdicts(finished):
    return {result.verdict for result, _ in finished}


def test_every_part_is_inspected_at_capacity():
    assert get_verdicts(simulate_load(0.99 * WORKER_COUNT / JOB_DURATION_S)[0]) == {"pass"}


@pytest.mark.parametrize("load_factor", [1.2, 3, 10])
def test_overload_retains_full_throughput_and_misses_no_deadline(load_factor):
    finished, _ = simulate_load(load_factor * WORKER_COUNT / JOB_DURATION_S)
    capacity = SIMULATION_DURATION_S * WORKER_COUNT / JOB_DURATION_S
    assert len(finished) == round(load_factor * capacity)
    assert sum(result.verdict == "pass" for result, _ in finished) >= capacity
    assert {result.reason_code for result, _ in finished} == {None, ReasonCode.OVERRUN}
    assert all(result.reason.startswith("overrun") for result, _ in finished if result.reason_code)
    assert max(latency_s for _, latency_s in finished) < RECIPE.settings.deadline_s


@pytest.mark.parametrize("parts_per_second", [10, 30, 45])
@pytest.mark.parametrize("stall_s", [0.16, 0.2, 0.23])
def test_stall_within_the_deadline_costs_no_part(parts_per_second, stall_s):
    assert get_verdicts(simulate_load(parts_per_second, stall=(1.01, 1.01 + stall_s))[0]) == {"pass"}


def test_long_stall_costs_only_the_parts_that_it_covers_and_logs_the_cause(caplog):
    finished, _ = simulate_load(10, stall=(1.01, 1.51))
    late_results = {index: result for index, (result, _) in enumerate(finished) if result.reason}
    assert list(late_results) == [10, 11, 12]
    assert "queued for 0 ms, in the worker for 2" in late_results[10].reason
    assert "part 11: the result of worker 0 came after 530 ms" in caplog.text


@pytest.mark.parametrize(("row_count", "expected_thread_count"), [(4, 1), (5, 2), (14, 2)])
def test_frame_gets_threads_only_if_one_is_too_slow_for_the_deadline(row_count, expected_thread_count):
    finished, jobs = simulate_load(3, row_count=row_count)
    assert {job.thread_count for job in jobs} == {expected_thread_count}
    assert get_verdicts(finished) == {"pass"}


def test_threaded_jobs_do_not_share_cores():
    _, jobs = simulate_load(50, row_count=5)
    assert len(jobs) < (SIMULATION_DURATION_S + 0.3) / (5 * JOB_DURATION_S / compute_speedup(2))


@pytest.mark.parametrize(("core_count", "fast_ms", "slow_ms"), [(1, 260, 280), (2, 450, 470)])
def test_model_that_exceeds_the_time_budget_is_rejected(core_count, fast_ms, slow_ms):
    fast, slow = (ModelLoadResult(key=MODEL_KEY, inspection_ms=ms) for ms in (fast_ms, slow_ms))
    assert check_loaded_models([fast], RECIPE.settings, core_count) is None
    reason = check_loaded_models([fast, slow], RECIPE.settings, core_count)
    assert reason.code == ReasonCode.MODEL_TOO_SLOW
    assert f"{slow_ms} ms on this PC, too long for a deadline of 300 ms" in reason.message
