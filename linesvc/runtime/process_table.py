"""The table of the line's child processes."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from linesvc.config import Config
from linesvc.runtime.scheduler import WORKER_TIMEOUT_S
from linesvc.runtime.specs import FrameAccessSpec, ProcessSpec

Role = Literal["camera", "worker", "output", "recorder", "web"]

# By key under `outputs`, which is also the process name. The line process itself publishes to ZeroMQ.
OUTPUT_MODULES = {
    "modbus": "linesvc.outputs.modbus",
    "lines": "linesvc.outputs.ascii_tcp",
    "opcua": "linesvc.outputs.opcua.server",
    "wire": "linesvc.outputs.digital_io",
    "s7": "linesvc.outputs.s7",
    "logix": "linesvc.outputs.logix",
    "mqtt": "linesvc.outputs.mqtt.publisher",
}
OUTPUT_TIMEOUT_S = 3.0
CAMERA_TIMEOUT_S = 1.5
BACKGROUND_TIMEOUT_S = 10.0
BACKGROUND_NICE = 5


@dataclass(frozen=True)
class ProcessDefinition:
    name: str
    role: Role
    timeout_s: float  # without a message for this long, the process counts as hung
    spec: ProcessSpec


def iter_process_definitions(config: Config, frame_access: FrameAccessSpec) -> Iterator[ProcessDefinition]:
    log_level = logging.getLogger("linesvc").getEffectiveLevel()

    def create_spec(module: str, frames: FrameAccessSpec | None = None, nice: int = 0) -> ProcessSpec:
        return ProcessSpec(config, f"{module}:run_process", frames, nice, log_level)

    for number in range(1, config.workers + 1):
        spec = create_spec("linesvc.runtime.worker", frame_access)
        yield ProcessDefinition(f"worker {number}", "worker", WORKER_TIMEOUT_S, spec)
    for name, module in OUTPUT_MODULES.items():
        if getattr(config.outputs, name).enabled:
            yield ProcessDefinition(name, "output", OUTPUT_TIMEOUT_S, create_spec(module))
    for index, name in enumerate(config.get_cameras()):
        spec = create_spec("linesvc.runtime.acquisition", replace(frame_access, camera_index=index))
        process_name = f"camera {name}" if len(config.cameras) > 1 else "camera"
        yield ProcessDefinition(process_name, "camera", CAMERA_TIMEOUT_S, spec)
    if config.recording.enabled:
        spec = create_spec("linesvc.runtime.recorder", frame_access, BACKGROUND_NICE)
        yield ProcessDefinition("recorder", "recorder", BACKGROUND_TIMEOUT_S, spec)
    if config.web.enabled:
        spec = create_spec("linesvc.web.server", nice=BACKGROUND_NICE)
        yield ProcessDefinition("web", "web", BACKGROUND_TIMEOUT_S, spec)
