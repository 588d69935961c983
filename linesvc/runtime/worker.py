"""The worker process: inspects one frame at a time, on the number of threads that the job names."""

import ctypes
import gc
import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from linesvc.config.rules import Rules
from linesvc.errors import LinesvcError, ModelError
from linesvc.inspection.inspector import Inspector
from linesvc.ipc import ALIVE_INTERVAL_S, IpcChannel
from linesvc.ipc_messages import InspectionJob, JobResult, LoadModel, ModelLoadResult, Stop
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import InspectionResult
from linesvc.runtime.frame_pool import FramePool
from linesvc.runtime.specs import FrameAccessSpec
from linesvc.runtime.time_budget import CORE_COUNT, choose_thread_count

logger = logging.getLogger(__name__)
ModelCache = dict[str, tuple[Inspector, Rules]]

LOAD_POLL_INTERVAL_S = 0.005
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # glibc's malloc.h
FRAME_OVERWRITTEN_REASON = Reason(
    ReasonCode.LOST_FRAME, "lost frame: it was overwritten during the inspection"
)


def run_process(channel: IpcChannel, frame_access: FrameAccessSpec) -> None:
    configure_allocator()
    frame_pool = FramePool(frame_access.pool_fd)
    models: ModelCache = {}
    load_executor = ThreadPoolExecutor(1)  # inspection continues while a new model loads
    pending_load: Future[ModelLoadResult] | None = None
    while True:
        match channel.receive(LOAD_POLL_INTERVAL_S if pending_load else ALIVE_INTERVAL_S):
            case Stop():
                return
            case InspectionJob() as job:
                start_cpu_s = time.process_time()
                result = _inspect_frame(frame_pool, job, *models[job.model_key])
                cpu_ms = 1000 * (time.process_time() - start_cpu_s)
                channel.send(JobResult(part_number=job.part_number, result=result, cpu_ms=cpu_ms))
            case LoadModel() as request:
                for key in models.keys() - set(request.retained_keys):
                    del models[key]
                pending_load = load_executor.submit(_load_model, request, models)
        if pending_load and pending_load.done():
            channel.send(pending_load.result())
            pending_load = None


def configure_allocator() -> None:
    """Keep freed memory in the process. Page faults on each part's arrays would add 25% to the inspection."""
    for option, value in (M_TRIM_THRESHOLD, 2**29), (M_MMAP_MAX, 0), (M_ARENA_MAX, 1):
        ctypes.CDLL(None).mallopt(option, value)


def _load_model(request: LoadModel, models: ModelCache) -> ModelLoadResult:
    try:
        inspector, rules = _load_inspector(request), Rules.model_validate(request.rules)
        inspection_ms = inspector.warm_up(rules)
        if (thread_count := choose_thread_count(inspection_ms / 1000, request.deadline_s, CORE_COUNT)) > 1:
            inspector.warm_up(rules, thread_count)
    except LinesvcError as error:
        return ModelLoadResult(key=request.key, error=str(error))
    except Exception as error:  # a crash would also interrupt the active model
        logger.exception("cannot load %s", request.path)
        return ModelLoadResult(key=request.key, error=f"cannot load {request.path}: {error!r}")
    if not models:
        gc.freeze()  # a full collection of Numba's objects takes as long as several inspections
    models[request.key] = inspector, rules
    assert inspector.reference_sample
    pixel_count = math.prod(inspector.reference_sample.decode_image().shape[:2])
    return ModelLoadResult(
        key=request.key, inspection_ms=inspection_ms, pixel_count=pixel_count, grades=inspector.grades
    )


def _load_inspector(request: LoadModel) -> Inspector:
    """The shared copy may have been closed since the request, and its descriptor reused."""
    with suppress(ModelError):
        if (
            request.shared_path
            and (shared := Inspector.load(Path(request.shared_path))).id == request.model_id
        ):
            return shared
    if (inspector := Inspector.load(Path(request.path))).id != request.model_id:
        raise ModelError(f"{request.path}: damaged: its id is {inspector.id}, expected {request.model_id}")
    return inspector


def _inspect_frame(
    frame_pool: FramePool, job: InspectionJob, inspector: Inspector, rules: Rules
) -> InspectionResult:
    try:
        result = inspector.inspect(frame_pool.get_view(job.frame_ref), rules, job.thread_count)
    except Exception as error:
        logger.exception("cannot inspect part %d", job.part_number)
        reason = Reason(ReasonCode.INSPECTION_FAILED, f"inspection failed: {error!r}")
        return InspectionResult.create_uninspected(reason)
    if not frame_pool.is_valid(job.frame_ref):
        return InspectionResult.create_uninspected(FRAME_OVERWRITTEN_REASON)
    return result
