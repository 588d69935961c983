"""The recorder process: stores every verdict, and the images that the retention policy selects.

Only background threads do disk I/O, so a stalled disk raises an alarm and loses no verdict.
"""

import logging
import math
import queue
import threading
import time
from collections import deque

from linesvc.ipc import ALIVE_INTERVAL_S, AlarmSender, IpcChannel
from linesvc.ipc_messages import FrameRef, RecordVerdict, ReleaseFrame, Stop
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import Pose, Verdict
from linesvc.runtime.frame_pool import FramePool
from linesvc.runtime.specs import FrameAccessSpec
from linesvc.storage.captures import RetentionReason, get_retention_reason
from linesvc.storage.database_writer import MAX_PENDING_VERDICT_COUNT, DatabaseWriter
from linesvc.storage.disk import Disk

logger = logging.getLogger(__name__)

COMMIT_INTERVAL_S = 0.2
RELEASE_POLL_INTERVAL_S = 0.004
IMAGE_FLUSH_TIMEOUT_S = 1.0
SLOW_COMMIT_THRESHOLD_S = 5.0
ALARM_HOLD_TIME_S = 10.0  # prevents flapping when the disk is at its limit
MAX_OPTIONAL_IMAGE_BACKLOG = 4  # at this backlog, the images of ordinary passes are dropped
DISK_SLOW_REASON = Reason(
    ReasonCode.DISK_SLOW, "The disk is too slow, so some images are not stored. Verdicts are not affected."
)


def run_process(channel: IpcChannel, frame_access: FrameAccessSpec) -> None:
    Recorder(channel, FramePool(frame_access.pool_fd)).run()


class Recorder:
    def __init__(self, channel: IpcChannel, frame_pool: FramePool) -> None:
        self._channel, self._frame_pool, self._config = channel, frame_pool, channel.config.recording
        self._disk, self._writer = Disk(channel.config.data_dir), DatabaseWriter(channel.config)
        self._alarm_sender = AlarmSender(channel.send)
        self._image_queue: queue.SimpleQueue[tuple[Verdict, RetentionReason, FrameRef] | None] = (
            queue.SimpleQueue()
        )
        self._releasable_generations: deque[int] = deque()
        self._lease_count = self._dropped_verdict_count = 0
        self._stop_event = threading.Event()
        self._last_commit_time = time.monotonic()
        self._last_slow_time = self._last_image_error_time = -math.inf
        self._image_error = ""
        self._full_frame_pose: Pose | None = None

    def run(self) -> None:
        image_thread = threading.Thread(target=self._write_images, daemon=True)
        database_thread = threading.Thread(target=self._write_verdicts, daemon=True)
        image_thread.start()
        database_thread.start()
        while True:
            match self._channel.receive(RELEASE_POLL_INTERVAL_S if self._lease_count else ALIVE_INTERVAL_S):
                case Stop():
                    break
                case RecordVerdict(verdict=verdict, frame_ref=frame_ref) as record:
                    self._enqueue_record(verdict, frame_ref)
                    if record.is_image_dropped:
                        self._last_slow_time = time.monotonic()
            while self._releasable_generations:
                self._lease_count -= 1
                self._channel.send(ReleaseFrame(generation=self._releasable_generations.popleft()))
            self._update_alarms()
            if not (image_thread.is_alive() and database_thread.is_alive()):
                raise RuntimeError("a recorder thread exited unexpectedly")
        self._image_queue.put(None)
        image_thread.join(IMAGE_FLUSH_TIMEOUT_S)
        self._stop_event.set()
        database_thread.join()

    def _enqueue_record(self, verdict: Verdict, frame_ref: FrameRef | None) -> None:
        if frame_ref:
            height, width = frame_ref.shape[:2]
            self._full_frame_pose = Pose(
                x=(width - 1) / 2, y=(height - 1) / 2, width=width, height=height, angle=0
            )
        if verdict.defects and not verdict.pose:  # the report's defect map needs a pose
            verdict.pose = self._full_frame_pose
        if len(self._writer.pending_verdicts) < MAX_PENDING_VERDICT_COUNT:
            self._writer.pending_verdicts.append(verdict)
        else:
            self._dropped_verdict_count += 1
        if frame_ref:
            self._enqueue_image(verdict, frame_ref)

    def _enqueue_image(self, verdict: Verdict, frame_ref: FrameRef) -> None:
        retention_reason = get_retention_reason(verdict, self._config)
        has_spare_capacity = self._lease_count < MAX_OPTIONAL_IMAGE_BACKLOG
        if retention_reason != "recent" or (self._config.every_part and has_spare_capacity):
            self._lease_count += 1
            self._image_queue.put((verdict, retention_reason, frame_ref))
        else:
            self._channel.send(ReleaseFrame(generation=frame_ref.generation))

    def _write_images(self) -> None:
        while job := self._image_queue.get():
            verdict, retention_reason, frame_ref = job
            try:
                self._write_image(verdict, retention_reason, frame_ref)
            except OSError as error:
                self._last_image_error_time, self._image_error = time.monotonic(), str(error.strerror)
            self._releasable_generations.append(frame_ref.generation)

    def _write_image(self, verdict: Verdict, retention_reason: RetentionReason, frame_ref: FrameRef) -> None:
        image = self._frame_pool.get_view(frame_ref)
        free_bytes, required_bytes = (
            self._disk.get_usage()[0],
            image.nbytes + self._writer.min_free_bytes // 2,
        )
        if free_bytes < required_bytes:
            raise OSError(
                0,
                f"nearly full ({free_bytes / 1e6:,.0f} MB free, minimum {required_bytes / 1e6:,.0f} MB)",
            )
        size_bytes = self._writer.captures.write_image(verdict, image)
        if self._frame_pool.is_valid(frame_ref):
            self._writer.pending_images.append((verdict, retention_reason, size_bytes))
        else:
            self._writer.captures.remove_image(verdict.run, verdict.part)

    def _write_verdicts(self) -> None:
        is_stopping = False
        while not is_stopping:
            is_stopping = self._stop_event.wait(COMMIT_INTERVAL_S)
            self._writer.write_pending()
            self._last_commit_time = time.monotonic()
        self._writer.close()

    def _update_alarms(self) -> None:
        now = time.monotonic()
        if now - self._last_commit_time > SLOW_COMMIT_THRESHOLD_S:
            self._last_slow_time = now
        is_slow = now - self._last_slow_time < ALARM_HOLD_TIME_S
        self._alarm_sender.set_alarm("disk_slow", DISK_SLOW_REASON if is_slow else None)
        self._alarm_sender.set_alarm("disk_full", self._get_disk_full_alarm(now))
        self._alarm_sender.set_alarm("database", self._get_database_alarm())
        has_room = len(self._writer.pending_verdicts) < MAX_PENDING_VERDICT_COUNT // 2
        if self._dropped_verdict_count and not self._writer.write_error and has_room:
            logger.error("%d verdicts were not recorded", self._dropped_verdict_count)
            self._dropped_verdict_count = 0

    def _get_disk_full_alarm(self, now: float) -> Reason | None:
        if now - self._last_image_error_time >= ALARM_HOLD_TIME_S:
            return None
        return Reason(
            ReasonCode.DISK_FULL,
            f"Images cannot be written to the disk: {self._image_error}. Free some space.",
        )

    def _get_database_alarm(self) -> Reason | None:
        if error := self._writer.write_error:
            message = f"Verdicts wait in memory, because they cannot be stored: {error}. Check the disk."
            if self._dropped_verdict_count:
                message += f" The queue is full ({MAX_PENDING_VERDICT_COUNT:,}), so the newest are lost."
            return Reason(ReasonCode.DATABASE_WRITE_FAILED, message)
        if warning := self._writer.corruption_warning:
            return Reason(ReasonCode.DATABASE_CORRUPT, warning)
        return None
