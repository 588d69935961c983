"""Camera profiles: YAML files that hold the GenICam node names of a camera family."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from linesvc.config.base import ConfigSection
from linesvc.config.yaml_loader import read_yaml
from linesvc.errors import ConfigError
from linesvc.ipc_messages import NodeValue

BUILTIN_PROFILE_DIRECTORY = Path(__file__).parents[2] / "genicam_profiles"

OutputName = Literal["pass", "ready"]
# Ordered node writes. The list form lets a selector appear more than once.
NodeSteps = Annotated[
    list[dict[str, NodeValue]],
    BeforeValidator(lambda raw: [raw] if isinstance(raw, dict) else raw),
    Field(default_factory=list),
]


def expand_steps(steps: NodeSteps, **variables: NodeValue) -> list[tuple[str, NodeValue]]:
    """Flatten `steps` to (node, value) pairs, and substitute `variables` for values written as `$name`."""
    substitutions: dict[NodeValue, NodeValue] = {f"${name}": value for name, value in variables.items()}
    return [(node, substitutions.get(value, value)) for step in steps for node, value in step.items()]


class TimedOutputProfile(ConfigSection):
    """An output line whose pulse width is timed by the camera."""

    setup: NodeSteps
    width: NodeSteps  # uses $us
    pulse: NodeSteps


class CounterProfile(ConfigSection):
    setup: NodeSteps
    node: str


class CameraProfile(ConfigSection):
    """An omitted key, except `variants`, is inherited from the built-in profile that `extends` names."""

    name: str
    tried_on_hardware: bool
    extends: str | None = None
    line_scan: bool = False
    names: dict[str, str] = Field(default_factory=dict)  # standard node name to vendor node name
    variants: dict[str, list[str]] = Field(default_factory=dict)  # profile name to the nodes that select it
    trigger_line: str = "Line0"
    reset: NodeSteps
    line_trigger: NodeSteps  # of a line-scan camera, in every trigger mode
    hardware: NodeSteps  # uses $line and $edge
    software: NodeSteps
    free: NodeSteps
    fire: NodeSteps
    missed_triggers: CounterProfile | None = None
    outputs: dict[OutputName, TimedOutputProfile] = Field(default_factory=dict)

    def get_trigger_steps(self, trigger_mode: str) -> NodeSteps:
        return {"hardware": self.hardware, "software": self.software, "free": self.free}[trigger_mode]


def list_builtin_profiles() -> list[str]:
    return sorted(path.stem for path in BUILTIN_PROFILE_DIRECTORY.glob("*.yaml"))


def is_profile_path(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def load_profile(name: str) -> CameraProfile:
    """Load a built-in profile by name, or a YAML file by path."""
    profile = read_yaml(Path(name) if is_profile_path(name) else _get_builtin_path(name), CameraProfile)
    if not profile.extends:
        return profile
    overrides = {key: getattr(profile, key) for key in profile.model_fields_set | {"variants"}}
    return load_profile(_get_builtin_path(profile.extends).stem).model_copy(update=overrides)


def _get_builtin_path(name: str) -> Path:
    if name not in list_builtin_profiles():
        raise ConfigError(f"no profile {name!r}; choose from {', '.join(list_builtin_profiles())}")
    return BUILTIN_PROFILE_DIRECTORY / f"{name}.yaml"
