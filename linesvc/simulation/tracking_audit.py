"""Tracks triggered parts with a simulated PLC under injected faults, and audits it against ground truth.

The conveyor runs in real time and never waits: each part is under the camera for one part interval, so a
late exposure captures the next part. Every image has a distinct score, which identifies the image that a
verdict was computed from. With two views, a defect shows in only one.
"""

import logging
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from linesvc.config import VIEW_RECIPE_STRIDE
from linesvc.config.rules import Rules
from linesvc.image_io import encode_png
from linesvc.inspection.inspector import Inspector
from linesvc.ipc_messages import Heartbeat
from linesvc.parallel import limit_library_threads
from linesvc.results import Verdict
from linesvc.simulation.conveyor import CAMERA_FAULTS, CameraFault, Conveyor
from linesvc.simulation.daemon import DaemonProcess
from linesvc.simulation.harness import run_simulated_line
from linesvc.simulation.plc import SimulatedPlc, TrackedPart
from linesvc.simulation.plc_links import PlcMemory
from linesvc.simulation.tiles import Product

MAX_IMAGE_COUNT = 40
TWO_VIEW_NAMES = ("bright", "grazing")
PASS_LANES_BY_RECIPE = {1: 1, 2: 4}
UNKNOWN_RECIPE = 9
PLC_POLL_INTERVAL_S = 0.02  # over Modbus
PLC_SCAN_INTERVAL_S = 0.004  # of a PLC that the daemon polls
RECOVERY_TIMEOUT_S = 120
# The fraction of the part interval for acknowledging the trigger. The remainder is `fire_within_ms`.
TRIGGER_WINDOW_FRACTION = 0.73
PLC_OUTAGE = "PLC outage"
RECIPE_EVENTS = {"recipe 1": 1, "recipe 2": 2}
INJECTED_EVENTS = (
    "recipe 2",
    *CAMERA_FAULTS,
    "unknown recipe",
    "recipe 1",
    "SIGKILL",
    "recipe 2",
    "SIGTERM",
    "recipe 1",
    PLC_OUTAGE,
)


class TrackingViolation(StrEnum):
    DEFECTIVE_PART_RELEASED = "a defective part was released"
    RELEASED_UNDER_UNKNOWN_RECIPE = "a part was released under an unknown recipe"
    RELEASED_WITHOUT_PASS = "a part was released without a pass verdict"
    WRONG_PART = "a verdict was paired with the wrong part"
    MISSING_VIEW = "a part was released without an inspection of every view"
    MIXED_RECIPES = "a verdict mixed two recipes"


class PlcServer(Protocol):
    """A PLC that the daemon connects to."""

    output_name: str
    settings: dict[str, Any]  # of that output
    memory: PlcMemory

    def start(self) -> None: ...

    def stop(self) -> None: ...


class ReferenceImage(NamedTuple):
    """One part, as all its views show it."""

    is_good: bool
    scores: list[float]  # by view
    defective_view_index: int | None


class GroundTruth(NamedTuple):
    image: ReferenceImage
    has_unknown_recipe: bool  # the part arrived while an unknown recipe was selected


@dataclass
class TrackingReport:
    parts: list[TrackedPart]
    model_ids: dict[int, str]  # by recipe
    event_counts: Counter[str] = field(default_factory=Counter)
    verdicts: dict[tuple[int, int], Verdict] = field(default_factory=dict)  # by boot and 16-bit part number

    def count_violations(self) -> Counter[TrackingViolation]:
        return Counter(violation for part in self.parts for violation in self._find_violations(part))

    def count_outcomes(self) -> Counter[str]:
        return Counter(map(self._describe_outcome, self.parts))

    def _find_violations(self, part: TrackedPart) -> Iterator[TrackingViolation]:
        ground_truth, result, verdict = part.label, part.result, self._get_verdict(part)
        assert isinstance(ground_truth, GroundTruth)
        if part.is_released and not ground_truth.image.is_good:
            yield TrackingViolation.DEFECTIVE_PART_RELEASED
        if part.is_released and ground_truth.has_unknown_recipe:
            yield TrackingViolation.RELEASED_UNDER_UNKNOWN_RECIPE
        if part.is_released and (not verdict or verdict.verdict != "pass"):
            yield TrackingViolation.RELEASED_WITHOUT_PASS
        if result and verdict and verdict.verdict != "uninspected":
            scores = [view.score for view in verdict.views] or [verdict.score]
            expected_scores = ground_truth.image.scores
            if part.is_released and (None in scores or len(scores) != len(expected_scores)):
                yield TrackingViolation.MISSING_VIEW
            is_same_part = all(
                score is None or math.isclose(score, expected)
                for score, expected in zip(scores, expected_scores, strict=False)
            )
            if not is_same_part or verdict.plc_id != part.id:
                yield TrackingViolation.WRONG_PART
            expected_lane = PASS_LANES_BY_RECIPE.get(result.recipe) if part.is_released else verdict.lane
            if verdict.model != self.model_ids.get(result.recipe) or result.lane != expected_lane:
                yield TrackingViolation.MIXED_RECIPES

    def _describe_outcome(self, part: TrackedPart) -> str:
        if not part.result:
            return "diverted: no result" if part.is_triggered else "diverted: not triggered"
        if part.result.verdict == "uninspected":
            code = verdict.reason_code if (verdict := self._get_verdict(part)) else None
            return f"diverted: uninspected, {code or 'verdict not received'}"
        return "released" if part.is_released else "diverted: rejected"

    def _get_verdict(self, part: TrackedPart) -> Verdict | None:
        return self.verdicts.get((part.result.boot, part.result.part)) if part.result else None


def _expand_events(events: Sequence[str], view_names: Sequence[str], has_plc_server: bool) -> list[str]:
    expanded: list[str] = []
    for event in events:
        if event != PLC_OUTAGE or has_plc_server:
            expanded += [f"{event} in {name}" for name in view_names if event in CAMERA_FAULTS] or [event]
    return expanded


def run_tracking_audit(
    work_directory: Path,
    product: Product,
    model_path: Path,
    part_count: int,
    part_interval_s: float,
    events: Sequence[str] = INJECTED_EVENTS,
    has_two_views: bool = False,
    plc_server: PlcServer | None = None,
) -> TrackingReport:
    """Run until `part_count` parts were triggered and `events` have occurred.

    The line must resume sorting between two events. Each camera fault hits every camera in turn.
    Without `plc_server`, the PLC polls over Modbus.
    """
    first_inspector = Inspector.load(model_path)
    assert first_inspector.threshold
    second_inspector = first_inspector.with_threshold(1.001 * first_inspector.threshold)
    second_inspector.save(second_model_path := work_directory / "second.model")
    image_directory = work_directory / "conveyor images"
    view_names = TWO_VIEW_NAMES if has_two_views else ()
    view_directories = [image_directory / name for name in view_names] or [image_directory]
    with limit_library_threads():  # as in a worker, so that the scores are bit-identical
        images = _write_reference_images(view_directories, product, first_inspector, second_inspector)
    deadline_s = max(0.3, 3 * part_interval_s)
    camera = {
        "trigger": "software",
        "fire_within_ms": 1000 * part_interval_s * (1 - TRIGGER_WINDOW_FRACTION),
        "optics": {"enabled": False},
    }
    settings: dict[str, Any] = {
        "workers": 2,
        "recipe_defaults": {"deadline_ms": 1000 * deadline_s},
        "recipes": [
            {
                "number": number + view_index * VIEW_RECIPE_STRIDE,
                "model": path,
                "lanes": {"passed": PASS_LANES_BY_RECIPE[number]},
            }
            for number, path in enumerate((model_path, second_model_path), 1)
            for view_index in range(len(view_directories))
        ],
        "web": {"enabled": False},
        "recording": {"enabled": False},
    }
    settings |= {"cameras": dict.fromkeys(view_names, camera)} if view_names else {"camera": camera}
    if plc_server:
        settings["outputs"] = {"modbus": {"enabled": False}, plc_server.output_name: plc_server.settings}
    with (
        run_simulated_line(work_directory, image_directory, logging.ERROR, **settings) as (daemon, conveyor),
        SimulatedPlc(
            plc_server.memory if plc_server else daemon.config.outputs.modbus.port,
            PLC_SCAN_INTERVAL_S if plc_server else PLC_POLL_INTERVAL_S,
            gate_delay_s=2 * deadline_s,
            trigger_window_s=TRIGGER_WINDOW_FRACTION * part_interval_s,
            first_id=0x10000 - part_count // 2,  # so that the ids wrap around
        ) as plc,
    ):
        report = TrackingReport(plc.parts, {1: first_inspector.id, 2: second_inspector.id})
        runner = _ScenarioRunner(daemon, conveyor, plc, plc_server, images, part_interval_s, report)
        runner.run_scenario(part_count, _expand_events(events, view_names, plc_server is not None))
    return report


def _write_reference_images(
    view_directories: list[Path], product: Product, *inspectors: Inspector
) -> list[ReferenceImage]:
    """Write only tiles that all `inspectors` classify correctly, since the audit tests tracking alone."""
    view_count = len(view_directories)
    images: list[ReferenceImage] = []
    for index in range(MAX_IMAGE_COUNT):
        defective_view_index = None if index % 3 else index // 3 % view_count
        view_images, scores, is_correct = [], [], True
        for view_index in range(view_count):
            defect = "dot" if view_index == defective_view_index else None
            view_images.append(product.generate_tile(1000 * (view_index + 1) + index, defect, size=14).image)
            results = [inspector.inspect(view_images[-1], Rules()) for inspector in inspectors]
            is_correct &= all(result.verdict == ("reject" if defect else "pass") for result in results)
            scores.append(results[0].score or 0)
        if is_correct and not any(any(map(math.isclose, scores, image.scores)) for image in images):
            for directory, pixels in zip(view_directories, view_images, strict=True):
                directory.mkdir(parents=True, exist_ok=True)
                (directory / f"{len(images):03}.png").write_bytes(encode_png(pixels))
            images.append(ReferenceImage(defective_view_index is None, scores, defective_view_index))
    return images


class _ScenarioRunner:
    def __init__(
        self,
        daemon: DaemonProcess,
        conveyor: Conveyor,
        plc: SimulatedPlc,
        plc_server: PlcServer | None,
        images: list[ReferenceImage],
        part_interval_s: float,
        report: TrackingReport,
    ) -> None:
        self._daemon, self._conveyor, self._plc, self._report = daemon, conveyor, plc, report
        self._images, self._part_interval_s = images, part_interval_s
        self._rng, self._image_index = random.Random(0), 0
        self._plc_server, self._triggered_count = plc_server, 0
        self._boots_by_run: dict[str, int] = {}

    def run_scenario(self, part_count: int, events: Sequence[str]) -> None:
        self._daemon.wait_until(lambda: self._plc.is_ready)
        for event_number, event in enumerate(events, 1):
            self._feed_parts_until_sorting(part_count * event_number // (len(events) + 1))
            self._inject_event(event)
            self._report.event_counts[event] += 1
        self._feed_parts_until_sorting(part_count)
        self._daemon.wait_until(lambda: self._plc.is_idle)
        for verdict in self._daemon.verdicts:
            self._report.verdicts[self._boots_by_run.get(verdict.run, 0), verdict.part & 0xFFFF] = verdict

    def _inject_event(self, event: str) -> None:
        plc, daemon = self._plc, self._daemon
        fault, _, view_name = event.partition(" in ")
        if fault in CAMERA_FAULTS:
            self._inject_camera_fault(fault, view_name)
        elif event == PLC_OUTAGE and self._plc_server:
            self._plc_server.stop()
            self._feed_parts_until(lambda: not plc.is_ready)
            self._plc_server.start()
        elif event == "unknown recipe":
            previous_recipe, plc.recipe = plc.recipe, UNKNOWN_RECIPE
            self._feed_parts_until(lambda: "recipe_fault" in plc.status_bits)
            for _ in range(5):
                self._feed_part(has_unknown_recipe=True)
            plc.recipe = previous_recipe
        elif event in RECIPE_EVENTS:
            plc.recipe = RECIPE_EVENTS[event]
        else:
            daemon.process.kill() if event == "SIGKILL" else daemon.process.terminate()
            self._feed_parts_until(lambda: daemon.process.poll() is not None)
            daemon.start()

    def _inject_camera_fault(self, fault: CameraFault, view_name: str) -> None:
        """Meanwhile feed parts that only the failing camera would reject."""
        view_index = TWO_VIEW_NAMES.index(view_name) if view_name else 0
        self._conveyor.inject_fault(fault, view_name or None)
        self._feed_parts_until(lambda: not self._conveyor.has_pending_fault, view_index)

    def _feed_parts_until_sorting(self, min_triggered_count: int) -> None:
        """Feed parts until a new one passes with the requested recipe, then up to `min_triggered_count`."""
        parts, start_index, recipe = self._plc.parts, len(self._plc.parts), self._plc.recipe or 1
        self._feed_parts_until(
            lambda: any(
                part.result and (part.result.verdict, part.result.recipe) == ("pass", recipe)
                for part in parts[start_index:]
            )
        )
        while self._triggered_count < min_triggered_count:
            self._feed_part()

    def _feed_parts_until(
        self, predicate: Callable[[], object], defective_view_index: int | None = None
    ) -> None:
        deadline = time.monotonic() + RECOVERY_TIMEOUT_S
        while not predicate():
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"the line did not recover within {RECOVERY_TIMEOUT_S} s: {self._daemon.heartbeat}"
                )
            self._feed_part(defective_view_index=defective_view_index)

    def _feed_part(self, has_unknown_recipe: bool = False, defective_view_index: int | None = None) -> None:
        self._image_index = self._rng.choice(
            [
                index
                for index, image in enumerate(self._images)
                if index != self._image_index and defective_view_index in (None, image.defective_view_index)
            ]
        )
        self._conveyor.select_image(self._image_index)
        part = self._plc.add_part(GroundTruth(self._images[self._image_index], has_unknown_recipe))
        while message := self._daemon.receive_message(0):
            if isinstance(message, Heartbeat):
                self._boots_by_run[message.run] = message.boot
        time.sleep(max(0, part.arrived_at + self._part_interval_s - time.monotonic()))
        self._triggered_count += part.is_triggered
