"""The `camera` section: frame source, trigger, free-run assembly and image quality limits."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, ValidationInfo, field_validator, model_validator

from linesvc.config.base import ConfigPath, ConfigSection
from linesvc.config.camera_profile import NodeSteps, is_profile_path, load_profile
from linesvc.errors import ConfigError

DEFAULT_VIEW_WINDOW_MS = 100.0

TriggerMode = Literal["hardware", "software", "free"]
Fraction = Annotated[float, Field(gt=0, lt=1)]
ViewName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,32}$")]


class ReplayConfig(ConfigSection):
    folder: ConfigPath
    rate: float = Field(default=5, gt=0, le=1000)  # frames per second; unused with a software trigger
    loop: bool = True
    bit_depth: int | None = Field(default=None, ge=8, le=16)  # of 16-bit files
    bayer: Literal["RG", "GR", "GB", "BG", "none"] | None = None


class FreeRunConfig(ConfigSection):
    travel: Literal["down", "up", "left", "right"] = "down"  # belt direction in the image
    contrast: Fraction = 0.1  # minimum difference between part and belt, as a fraction of full scale


class StitchConfig(ConfigSection):
    """Assembly of parts from the strips of a line-scan camera. Lengths are in lines of one view."""

    contrast: Fraction = 0.1  # minimum difference between part and belt, as a fraction of full scale
    margin_lines: int = Field(default=32, ge=16, le=4096)  # belt around a part, and the minimum gap
    min_lines: int = Field(default=32, ge=1)  # a shorter object is debris
    max_lines: int = Field(default=32_768, ge=64, le=65_536)


class LossLimits(ConfigSection):
    """Maximum loss relative to the reference, before a warning and before inspection stops."""

    warn: Fraction
    stop: Fraction

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.warn > self.stop:
            raise ValueError(f"warn must not be above stop: warn {self.warn:g}, stop {self.stop:g}")
        return self


class OpticsConfig(ConfigSection):
    enabled: bool = True
    sharpness: LossLimits = LossLimits(warn=0.25, stop=0.5)
    light: LossLimits = LossLimits(warn=0.2, stop=0.4)
    marks: LossLimits = LossLimits(warn=0.08, stop=0.15)


class CameraConfig(ConfigSection):
    trigger: TriggerMode = "hardware"
    replay: ReplayConfig | None = None  # a directory of images instead of a camera
    producer: ConfigPath | None = None  # a .cti file
    serial: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    profile: str = "generic"
    trigger_line: str | None = None
    trigger_edge: Literal["RisingEdge", "FallingEdge"] = "RisingEdge"
    settings: NodeSteps = Field(default_factory=list)
    buffers: int = Field(default=16, ge=3, le=1000)
    fire_within_ms: PositiveFloat = 30.0  # maximum delay from the PLC's trigger to the exposure
    frame_timeout_ms: PositiveFloat = 250.0  # maximum delay from a software trigger to its frame
    settle_ms: float = Field(default=60.0, ge=0, le=10_000)  # from exposure start to frame arrival
    free_run: FreeRunConfig = Field(default_factory=FreeRunConfig)
    stitch: StitchConfig | None = None  # the default of a line-scan profile in free run
    views: list[ViewName] = Field(default_factory=list)  # a part's exposures or alternating lines, in order
    optics: OpticsConfig = Field(default_factory=OpticsConfig)

    @field_validator("profile")
    @classmethod
    def _validate_profile(cls, name: str, info: ValidationInfo) -> str:
        if not info.context:  # in a child process, which must start even if the file has since changed
            return name
        if is_profile_path(name):
            name = str((info.context["directory"] / name).absolute())
        try:
            load_profile(name)
        except ConfigError as error:
            raise ValueError(str(error)) from error
        return name

    @field_validator("stitch")
    @classmethod
    def _resolve_stitch(cls, stitch: StitchConfig | None, info: ValidationInfo) -> StitchConfig | None:
        if (trigger := info.data.get("trigger")) != "free":
            if stitch and trigger:
                raise ValueError(f"stitching needs trigger: free, not {trigger}")
            return None
        is_line_scan = (
            info.context and "profile" in info.data and load_profile(info.data["profile"]).line_scan
        )
        return stitch or (StitchConfig() if is_line_scan else None)

    @property
    def view_count(self) -> int:
        return len(self.views) or 1

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if self.replay and (self.producer or self.serial or self.settings):
            raise ValueError("`replay` replaces the camera: remove producer, serial and settings")
        if self.view_count > 1 and self.trigger == "free" and not self.stitch:
            raise ValueError("several `views` need a hardware or software trigger, or `stitch`")
        return self
