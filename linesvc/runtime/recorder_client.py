"""Sends each verdict to the recorder process, which may be slow or restarting."""

from collections import deque
from collections.abc import Iterable

from linesvc.ipc_messages import RecordVerdict
from linesvc.results import Verdict
from linesvc.runtime.frame_pool import FrameLeases
from linesvc.runtime.supervisor import Supervisor

# The rest of the frame pool is reserved for inspection.
MAX_RECORDER_LEASES = 16
RECORDER_POOL_FRACTION = 0.25
RESEND_BUFFER_SIZE = 2_000  # recent verdicts that are resent to a restarted recorder, which skips duplicates
RESEND_BATCH_SIZE = 50  # small, so that resending delays no verdict


class RecorderClient:
    def __init__(
        self,
        supervisor: Supervisor,
        leases: FrameLeases,
        pool_limit_bytes: int,
        recovered_verdicts: Iterable[Verdict],
    ) -> None:
        self._supervisor, self._leases = supervisor, leases
        self._max_leased_bytes = RECORDER_POOL_FRACTION * pool_limit_bytes
        self._recorder = next(iter(supervisor.get_children("recorder")), None)
        self._recent_verdicts = deque(recovered_verdicts, RESEND_BUFFER_SIZE)
        self._resend_queue: deque[Verdict] = deque()

    def send_record(self, record: RecordVerdict) -> None:
        if not self._recorder:
            return
        self._recent_verdicts.append(record.verdict)
        if record.frame_ref:
            leased_refs = self._leases.list_leases("recorder")
            leased_bytes = sum(frame_ref.size_bytes for frame_ref in leased_refs)
            has_room = len(leased_refs) < MAX_RECORDER_LEASES and leased_bytes < self._max_leased_bytes
            if self._recorder.is_ready and has_room:
                self._leases.acquire(record.frame_ref, "recorder")
            else:
                record = RecordVerdict(verdict=record.verdict, is_image_dropped=True)
        self._supervisor.send_to_roles(record, "recorder")

    def schedule_resend(self) -> None:
        self._resend_queue = self._recent_verdicts.copy()

    def resend_batch(self, max_count: int = RESEND_BATCH_SIZE) -> None:
        for _ in range(min(len(self._resend_queue), max_count)):
            self._supervisor.send_to_roles(RecordVerdict(verdict=self._resend_queue.popleft()), "recorder")
