"""The line process's side of the camera processes: their setup, their faults and their triggers."""

from dataclasses import dataclass

from msgspec.structs import replace

from linesvc.camera.repeat_detection import RepeatDetector
from linesvc.config import Config
from linesvc.ipc_messages import CameraSetup, CameraState, FrameAccepted, FrameEvent, Message, SoftwareTrigger
from linesvc.reasons import Reason, ReasonCode
from linesvc.runtime.active_recipe import ActiveRecipe
from linesvc.runtime.alarms import AlarmRegistry
from linesvc.runtime.part_tracker import TrackedPart
from linesvc.runtime.supervisor import SupervisedProcess, Supervisor

MAX_CONSECUTIVE_REPEATS = 3  # before the camera is reopened


@dataclass
class CameraLink:
    child: SupervisedProcess
    view_indices: range
    fault: Reason | None
    sent_setup: CameraSetup | None = None
    repeat_count: int = 0  # consecutive


class CameraGroup:
    def __init__(
        self, config: Config, supervisor: Supervisor, alarms: AlarmRegistry, repeat_detector: RepeatDetector
    ) -> None:
        self._supervisor, self._alarms, self._repeat_detector = supervisor, alarms, repeat_detector
        self._links = {
            child: CameraLink(
                child,
                config.get_view_indices(name),
                Reason(ReasonCode.CAMERA_STARTING, f"{child.name}: starting"),
            )
            for name, child in zip(config.get_cameras(), supervisor.get_children("camera"), strict=True)
        }
        self.applied_setup_keys: dict[int, str] = {}  # by view index, as reported by the camera processes

    @property
    def fault(self) -> Reason | None:
        """A camera that waits for another to open must not hide that one's fault."""
        faults = (link.fault for link in self._links.values() if link.fault)
        return min(faults, key=lambda fault: fault.code is ReasonCode.CAMERA_STARTING, default=None)

    @property
    def has_running_process(self) -> bool:
        return any(child.process for child in self._links)

    def send_to_view(self, view_index: int, message: Message) -> None:
        for child, link in self._links.items():
            if child.is_ready and view_index in link.view_indices:
                self._supervisor.send_to_pid(child.pid, message)

    def send_setups(self, recipe: ActiveRecipe) -> None:
        """No camera starts before all are open, so that they count the same triggers."""
        is_starting = not self.applied_setup_keys and not all(child.is_ready for child in self._links)
        for child, link in self._links.items():
            first, *others = (recipe.views[index].camera_setup for index in link.view_indices)
            setup = replace(first, later_views=others)
            if child.is_ready and not is_starting and setup != link.sent_setup:
                self._supervisor.send_to_pid(child.pid, setup)
                link.sent_setup = setup

    def send_trigger(self, part: TrackedPart, trigger: SoftwareTrigger) -> None:
        for child, link in self._links.items():
            if link.fault:
                self.abandon_views(child, part)
            else:
                self._supervisor.send_to_pid(child.pid, trigger)

    def abandon_views(self, child: SupervisedProcess, part: TrackedPart) -> None:
        """Stop waiting for the frames of a faulty camera."""
        link = self._links[child]
        for index in link.view_indices:
            if link.fault and part.views[index].frame is None:
                part.views[index].mark_uninspected(link.fault)

    def handle_state(self, child: SupervisedProcess, state: CameraState) -> None:
        link = self._links[child]
        link.fault = state.fault.with_prefix(child.name) if state.fault else None
        for index in link.view_indices:
            self.applied_setup_keys.pop(index, None)
        self.applied_setup_keys.update(zip(link.view_indices, state.setup_keys, strict=False))

    def handle_exit(self, child: SupervisedProcess, cause: str) -> int:
        """Return the camera's index."""
        self.handle_state(child, CameraState(fault=Reason(ReasonCode.CAMERA_FAULT, f"its process {cause}")))
        self._links[child].sent_setup, self._links[child].repeat_count = None, 0
        return list(self._links).index(child)

    def check_repeat(self, child: SupervisedProcess, frame: FrameEvent) -> Reason | None:
        """The history is kept here, because a frozen camera may stay frozen when it is reopened."""
        if frame.digest is None:
            return None
        link, reason = self._links[child], self._repeat_detector.check_digest(frame.digest)
        link.repeat_count = link.repeat_count + 1 if reason else 0
        self._alarms.set_alarm(f"frozen {child.name}", reason)
        return reason

    def restart_frozen_cameras(self) -> None:
        for child, link in self._links.items():
            if link.repeat_count >= MAX_CONSECUTIVE_REPEATS:
                self._supervisor.kill_child(child, f"delivered {link.repeat_count} frozen frames")

    def confirm_frames(self, part: TrackedPart) -> None:
        """Only frames that passed the model's focus and light guard may enter the image quality reference."""
        for view in part.views:
            frame, result = view.frame, view.result
            is_accepted = result and result.verdict == "pass"
            if frame and frame.frame_ref and frame.is_reference_candidate and is_accepted:
                self.send_to_view(frame.view_index, FrameAccepted(generation=frame.frame_ref.generation))
