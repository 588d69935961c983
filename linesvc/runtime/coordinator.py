"""The line process: one event loop that handles every message and publishes every verdict."""

import gc
import logging
import math
import secrets
import signal
import time
from contextlib import closing

from linesvc.camera.repeat_detection import RepeatDetector
from linesvc.config import Config
from linesvc.errors import StartupError
from linesvc.ipc_messages import (
    Alarm,
    CameraState,
    FrameEvent,
    Heartbeat,
    JobResult,
    Message,
    ModelLoadResult,
    Pulse,
    ReleaseFrame,
    SelectRecipe,
    SetLot,
    SoftwareTrigger,
    Trigger,
    ViewState,
    WorkerState,
)
from linesvc.outputs.zeromq import Publisher
from linesvc.reasons import Reason, ReasonCategory, ReasonCode
from linesvc.results import InspectionResult, Outcome, Verdict
from linesvc.runtime.active_recipe import ActiveRecipe
from linesvc.runtime.alarms import AlarmRegistry, VerdictMonitor
from linesvc.runtime.camera_group import CameraGroup
from linesvc.runtime.frame_pool import FrameLeases, FramePool
from linesvc.runtime.instance_lock import acquire_instance_lock
from linesvc.runtime.part_tracker import PartTracker, TrackedPart
from linesvc.runtime.process_table import iter_process_definitions
from linesvc.runtime.recipe_manager import RecipeManager
from linesvc.runtime.recipe_watcher import RecipeWatcher
from linesvc.runtime.recorder_client import RESEND_BUFFER_SIZE, RecorderClient
from linesvc.runtime.scheduler import NO_WORKER_REASON, Scheduler
from linesvc.runtime.specs import FrameAccessSpec, SimulatedCameraSpec
from linesvc.runtime.supervisor import SupervisedProcess, Supervisor
from linesvc.runtime.systemd import notify_systemd
from linesvc.runtime.trigger_matching import CountMatcher, SoftwareTriggerMatcher, TriggerMatcher
from linesvc.runtime.verdict_builder import VerdictBuilder
from linesvc.runtime.verdict_journal import VerdictJournal
from linesvc.storage.effective_recipe import import_config

logger = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_S = 0.1
PERIODIC_TASK_INTERVAL_S = 0.02
SUBSCRIBER_CONNECT_DELAY_S = 0.6  # lets subscribers connect before the first part
SHUTDOWN_GRACE_S = 0.3  # lets polling clients read the last verdict
CAMERA_STOP_TIMEOUT_S = 2.0  # in addition to the recipe's deadline
WATCHER_STOP_TIMEOUT_S = 2.0

STOPPING_REASON = Reason(ReasonCode.STOPPING, "stopping")
SHADOW_MODE_REASON = Reason(ReasonCode.SHADOW_MODE, "shadow mode: the line is not sorting")
MISSING_IMAGE_REASON = Reason(ReasonCode.LOST_FRAME, "lost frame: the camera delivered no image")
SETUP_MISMATCH_REASON = Reason(
    ReasonCode.CAMERA_SETTINGS_CHANGED,
    "camera settings changed: the frame was acquired with another recipe's settings",
)


def run_line(config: Config, simulated_camera: SimulatedCameraSpec | None = None) -> None:
    """Run until SIGTERM, SIGINT or SIGHUP."""
    config.outputs.check_extras()
    boot_count = acquire_instance_lock(config.data_dir)
    import_config(config)
    with (
        closing(Publisher(config.outputs.zeromq)) as publisher,
        closing(VerdictJournal(config.data_dir)) as journal,
        closing(LineCoordinator(config, simulated_camera, publisher, journal, boot_count)) as coordinator,
    ):
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, lambda *_: coordinator.request_stop())
        gc.freeze()
        coordinator.run()


class LineCoordinator:
    def __init__(
        self,
        config: Config,
        simulated_camera: SimulatedCameraSpec | None,
        publisher: Publisher,
        journal: VerdictJournal,
        boot_count: int,
    ) -> None:
        self._config, self._publisher, self._boot_count = config, publisher, boot_count
        self._run_id = secrets.token_hex(8)
        self._journal, recovered_entries = journal, journal.recover_entries()
        frame_pool = FramePool.create(len(config.get_cameras()))
        definitions = iter_process_definitions(config, FrameAccessSpec(frame_pool.fd, simulated_camera))
        self._supervisor = Supervisor(
            config.data_dir, definitions, self._handle_child_ready, self._handle_child_exit
        )
        self._alarms = AlarmRegistry()
        digests = (digest for entry in recovered_entries for digest in entry.frame_digests)
        self._cameras = CameraGroup(config, self._supervisor, self._alarms, RepeatDetector(digests))
        self._workers = self._supervisor.get_children("worker")
        self._watcher = RecipeWatcher(config)
        self._watcher.start()
        self._tracker = PartTracker(time.monotonic, lambda: self._watcher.lot.name)
        self._leases = FrameLeases(frame_pool)
        self._scheduler = Scheduler(self._tracker, self._leases, self._supervisor.send_to_pid, time.monotonic)
        self._recipe_manager = RecipeManager(config, self._scheduler, self._watcher)
        recovered_verdicts = (verdict for entry in recovered_entries for verdict in entry.records)
        self._recorder_client = RecorderClient(
            self._supervisor, self._leases, config.frame_pool_bytes_per_camera, recovered_verdicts
        )
        self._matcher = self._create_matcher()
        self._verdict_builder = VerdictBuilder(self._run_id, config.shadow)
        self._verdict_monitor = VerdictMonitor(self._alarms)
        self._totals: dict[Outcome, int] = {"pass": 0, "reject": 0, "uninspected": 0}
        self._listeners_ready_time = math.inf
        self._has_started = self._is_stopping = False
        self._last_heartbeat: Heartbeat | None = None
        self._next_heartbeat_time = self._next_periodic_time = 0.0

    def run(self) -> None:
        while not self._is_stopping:
            self._poll_once()
        self._drain_open_parts()
        self._recorder_client.resend_batch(RESEND_BUFFER_SIZE)
        self._publish_heartbeat()

    def request_stop(self) -> None:
        self._is_stopping = True

    def close(self) -> None:
        self._supervisor.close()
        self._watcher.stop(WATCHER_STOP_TIMEOUT_S)

    # The event loop

    def _poll_once(self) -> None:
        wake_time = min(self._next_periodic_time, self._tracker.next_expiry_time)
        for sender, message in self._supervisor.receive_messages(wake_time - time.monotonic()):
            self._handle_message(sender, message)
            self._scheduler.dispatch_jobs()
            self._publish_verdicts()
        if (now := time.monotonic()) >= self._next_periodic_time:
            self._next_periodic_time = now + PERIODIC_TASK_INTERVAL_S
            self._run_periodic_tasks(now)
        self._publish_verdicts()

    def _drain_open_parts(self) -> None:
        """Stop the camera, and publish a verdict for every frame that it still delivers."""
        logger.info("stopping")
        notify_systemd("STOPPING=1")
        self._supervisor.stop_children("camera")
        deadline = (
            time.monotonic() + self._recipe_manager.active_recipe.settings.deadline_s + CAMERA_STOP_TIMEOUT_S
        )
        grace_end_time = time.monotonic() + SHUTDOWN_GRACE_S
        while self._tracker or time.monotonic() < min(grace_end_time, deadline):
            if self._tracker or self._cameras.has_running_process:
                grace_end_time = time.monotonic() + SHUTDOWN_GRACE_S
            self._poll_once()

    def _run_periodic_tasks(self, now: float) -> None:
        for worker in self._workers:
            if worker.is_ready:
                worker.timeout_s = self._scheduler.get_worker_timeout(worker.pid)
        self._cameras.restart_frozen_cameras()
        self._supervisor.check_children()
        self._matcher.expire_unmatched_events(now)
        self._recorder_client.resend_batch()
        if not self._has_started:
            self._check_startup(now)
        # The first recipe waits for all workers, so that the line starts at full capacity.
        can_activate = self._has_started or all(worker.is_ready for worker in self._workers)
        if can_activate and self._recipe_manager.update_active_recipe():
            recipe = self._recipe_manager.active_recipe
            description = recipe.fault or f"version {recipe.version_number}, model {recipe.model_id}"
            logger.info("recipe %s: %s", recipe.number, description)
            self._next_heartbeat_time = now
        if self._has_started:
            self._cameras.send_setups(self._recipe_manager.active_recipe)
        self._scheduler.dispatch_jobs()
        if now >= self._next_heartbeat_time:
            self._publish_heartbeat()

    def _check_startup(self, now: float) -> None:
        required_children = self._supervisor.get_children("output", "worker")
        optional_children = self._supervisor.get_children("web", "recorder")  # awaited for one attempt only
        if all(child.is_ready for child in required_children) and all(
            child.is_ready or child.start_attempt_count > 1 for child in optional_children
        ):
            self._listeners_ready_time = min(self._listeners_ready_time, now)
        is_delay_over = now >= self._listeners_ready_time + SUBSCRIBER_CONNECT_DELAY_S
        if self._recipe_manager.has_attempted_activation and is_delay_over:
            self._has_started = True
            notify_systemd("READY=1")

    def _handle_message(self, sender: SupervisedProcess | None, message: Message | Verdict) -> None:
        match message, sender:
            case FrameEvent() as frame, SupervisedProcess() as camera:
                self._handle_frame(camera, frame)
            case JobResult() as job_result, SupervisedProcess(pid=pid):
                self._scheduler.handle_job_result(pid, job_result)
            case ReleaseFrame(generation=generation), SupervisedProcess():
                self._leases.release(generation, "recorder")
            case Trigger() as trigger, _:
                self._matcher.handle_trigger(trigger, self._recipe_manager.active_recipe)
            case Pulse() as pulse, SupervisedProcess():
                self._cameras.send_to_view(0, pulse)  # the first camera has the output lines
            case ModelLoadResult() as load_result, SupervisedProcess(pid=pid):
                self._scheduler.handle_load_result(pid, load_result)
            case SelectRecipe(number=number, source=source), _:
                self._watcher.select_recipe(number, source)
                self._publish_heartbeat()
            case SetLot(name=name, source=source), _:
                self._watcher.set_lot(name, source)
                self._publish_heartbeat()
            case CameraState() as state, SupervisedProcess() as camera:
                self._cameras.handle_state(camera, state)
                self._publish_heartbeat()
            case Alarm(name=name, reason=reason), SupervisedProcess(name=owner):
                self._alarms.set_alarm(name, reason, owner)

    # Triggers and frames

    def _create_matcher(self) -> TriggerMatcher:
        config = self._config
        if config.camera.trigger == "software":
            max_delay_ms = min(camera.fire_within_ms for camera in config.get_cameras().values())
            return SoftwareTriggerMatcher(self._tracker, self._trigger_cameras, max_delay_ms / 1000)
        return CountMatcher(
            self._tracker,
            config.plc_count.window_ms / 1000,
            config.plc_count.enabled if config.camera.trigger == "hardware" else False,
            config.view_names,
            config.view_window_ms / 1000,
        )

    def _trigger_cameras(self, part: TrackedPart, trigger: SoftwareTrigger) -> None:
        if self._is_stopping:
            part.mark_uninspected(STOPPING_REASON)
        else:
            self._cameras.send_trigger(part, trigger)

    def _handle_frame(self, camera: SupervisedProcess, frame: FrameEvent) -> None:
        fault = self._cameras.check_repeat(camera, frame) or frame.fault
        recipe = self._recipe_manager.get_recipe_for_setups([(frame.view_index, frame.setup_key)])
        part = self._matcher.handle_frame(frame, recipe)
        if frame.frame_ref:
            self._leases.acquire(frame.frame_ref, "tracker")
            if not part:
                self._leases.release(frame.frame_ref.generation, "tracker")
        if part:
            view = part.views[frame.view_index]
            view.frame, view.is_frame_expected = frame, False
            if fault or not frame.frame_ref:
                view.mark_uninspected(fault or MISSING_IMAGE_REASON)
            elif frame.setup_key != view.recipe.camera_setup.key:
                view.mark_uninspected(SETUP_MISMATCH_REASON)
            elif view.result is None:
                self._scheduler.submit_view(part, view)

    # Child processes

    def _handle_child_ready(self, child: SupervisedProcess) -> None:
        self._alarms.clear_alarms(child.name)
        if child.role == "worker":
            self._scheduler.add_worker(child.pid)
        elif child.role == "recorder":
            self._recorder_client.schedule_resend()

    def _handle_child_exit(self, child: SupervisedProcess, cause: str) -> None:
        if child.failure and child.failure.is_fatal and not self._has_started:
            raise StartupError(child.failure.message)
        if not child.is_stop_requested:
            message = f"The {child.name} process {cause}; it is being restarted."
            self._alarms.set_alarm(child.name, Reason(ReasonCode.PROCESS_FAILED, message), owner=child.name)
        if child.role == "worker":
            self._scheduler.remove_worker(child.pid, cause)
        elif child.role == "recorder":
            self._leases.release_all("recorder")
        elif child.role == "camera":
            self._leases.free_unleased_slots(self._cameras.handle_exit(child, cause))
            for part in self._tracker:
                self._cameras.abandon_views(child, part)
        self._next_heartbeat_time = 0.0

    # Verdicts and heartbeats

    def _publish_verdicts(self) -> None:
        for part, result in self._tracker.pop_finished_parts():
            self._publish_verdict(part, result)

    def _publish_verdict(self, part: TrackedPart, result: InspectionResult) -> None:
        records = self._verdict_builder.build_records(part, result, self._tracker.get_part(part.number + 1))
        verdict, frames = records[0].verdict, [view.frame for view in part.views if view.frame]
        self._journal.append_entry(
            [record.verdict for record in records if self._config.recording.enabled],
            [frame.digest for frame in frames if frame.digest is not None],
        )
        self._publisher.publish(verdict)
        self._supervisor.send_to_roles(verdict, "output", "web")
        self._cameras.confirm_frames(part)
        for record in records:
            self._recorder_client.send_record(record)
            if record.frame_ref:
                self._leases.release(record.frame_ref.generation, "tracker")
        self._totals[verdict.verdict] += 1
        self._verdict_monitor.add_verdict(verdict, part.recipe)
        if verdict.reason_code and verdict.reason_code.category is ReasonCategory.PROCESSING:
            logger.warning("part %d: %s", part.number, verdict.reason)

    def _publish_heartbeat(self) -> None:
        self._next_heartbeat_time = time.monotonic() + HEARTBEAT_INTERVAL_S - PERIODIC_TASK_INTERVAL_S / 2
        self._alarms.set_alarm("counts", self._matcher.alarm)
        self._alarms.set_alarm("model", self._recipe_manager.alarm)
        previous, heartbeat = self._last_heartbeat, self._create_heartbeat()
        self._last_heartbeat = heartbeat
        self._publisher.publish(heartbeat)
        self._supervisor.send_to_roles(heartbeat, "output", "web", "recorder")
        notify_systemd(f"WATCHDOG=1\nSTATUS={heartbeat.reason or 'ready'}")
        if not previous or heartbeat.reason != previous.reason:
            logger.info("%s", "ready" if heartbeat.ready else f"not ready: {heartbeat.reason}")

    def _create_heartbeat(self) -> Heartbeat:
        # A changeover is reported as complete only once the camera has applied the new settings.
        recipe = self._recipe_manager.get_recipe_for_setups(self._cameras.applied_setup_keys.items())
        ready_pids = self._scheduler.get_ready_pids(recipe.load_requests)
        reason = self._get_not_ready_reason(recipe, has_ready_worker=bool(ready_pids))
        recipe_fault, alarms = self._recipe_manager.requested_recipe_fault, self._alarms.active_alarms
        return Heartbeat(
            run=self._run_id,
            boot=self._boot_count,
            count=self._last_heartbeat.count + 1 if self._last_heartbeat else 1,
            ready=reason is None,
            reason=reason.message if reason else None,
            reason_code=reason.code if reason else None,
            part=self._tracker.last_closed_number,
            recipe=recipe.number if recipe.is_stored else None,
            wanted_recipe=self._watcher.requested_number,
            recipe_fault=recipe_fault.message if recipe_fault else None,
            model=recipe.model_id,
            version=recipe.version_number,
            rules_version=recipe.rules_version,
            views=[
                ViewState(view.view_name, view.number, view.version_number, view.model_id)
                for view in recipe.views
                if recipe.later_views and recipe.is_stored
            ],
            lot=self._watcher.lot.name,
            deadline_ms=1000 * recipe.settings.deadline_s,
            shadow=self._config.shadow,
            alarms={name: alarm.message for name, alarm in alarms.items()},
            alarm_codes={name: alarm.code for name, alarm in alarms.items()},
            totals=self._totals,
            workers=[
                WorkerState(worker.pid, worker.pid in ready_pids)
                for worker in self._workers
                if worker.process
            ],
            processes={child.name: child.pid for child in self._supervisor.children if child.process},
            restarts=self._supervisor.restart_count,
        )

    def _get_not_ready_reason(self, recipe: ActiveRecipe, has_ready_worker: bool) -> Reason | None:
        if self._is_stopping:
            return STOPPING_REASON
        if recipe.fault:
            return recipe.fault
        if not has_ready_worker:
            return NO_WORKER_REASON
        return self._cameras.fault or (SHADOW_MODE_REASON if self._config.shadow else None)
