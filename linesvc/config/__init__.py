"""Schema of the daemon's YAML config file. Field names are the documented YAML keys."""

import os
from collections import Counter
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveFloat, ValidationInfo, field_validator, model_validator

from linesvc.config.base import ConfigPath, ConfigSection, ListenerConfig, StrictInteger
from linesvc.config.camera import DEFAULT_VIEW_WINDOW_MS, CameraConfig, ViewName
from linesvc.config.outputs import OutputsConfig
from linesvc.config.recipe import RecipeConfig, RecipeSettings
from linesvc.config.recording import RecordingConfig
from linesvc.config.web import WebConfig
from linesvc.config.yaml_loader import read_yaml

# View `index` of product `number` is the recipe `number + index * VIEW_RECIPE_STRIDE`.
VIEW_RECIPE_STRIDE = 10_000
MAX_VIEW_COUNT = 6  # so that every recipe number fits a 16-bit register


class PlcCountConfig(ConfigSection):
    """Cross-check of the camera's frame count against the PLC's count of hardware triggers."""

    enabled: bool | None = None  # None: from the first count that a PLC sends
    window_ms: PositiveFloat = 100.0  # maximum skew between a part's frame and its count


class Config(ConfigSection):
    data_dir: ConfigPath = Path("linesvc-data")
    workers: StrictInteger = Field(default=min(8, max(2, len(os.sched_getaffinity(0)))), ge=1, le=32)
    shadow: bool = False
    frame_pool_mb: StrictInteger = Field(default=2048, ge=1, le=1 << 20)  # shared equally by the cameras
    cameras: dict[ViewName, CameraConfig] = Field(default_factory=dict)
    camera: CameraConfig = Field(default_factory=CameraConfig)  # with `cameras`, the first of them
    view_window_ms: PositiveFloat = DEFAULT_VIEW_WINDOW_MS  # maximum skew between the frames of one part
    plc_count: PlcCountConfig = Field(default_factory=PlcCountConfig)
    recipe_defaults: RecipeSettings = Field(default_factory=RecipeSettings)
    recipes: list[RecipeConfig] = Field(default_factory=list)
    outputs: OutputsConfig = Field(default_factory=OutputsConfig)
    web: WebConfig = Field(default_factory=WebConfig)
    recording: RecordingConfig = Field(default_factory=RecordingConfig)

    @classmethod
    def load(cls, path: Path) -> "Config":
        return read_yaml(path, cls)

    @property
    def uses_camera_outputs(self) -> bool:
        """Whether the camera's output lines carry the PASS and READY signals."""
        return self.outputs.wire.enabled and self.outputs.wire.through == "camera"

    @property
    def frame_pool_bytes_per_camera(self) -> int:
        return (self.frame_pool_mb << 20) // len(self.get_cameras())

    @property
    def view_names(self) -> list[str]:
        """The names of a part's views, in order. Empty if there is only one view."""
        names = [view for name, camera in self.get_cameras().items() for view in camera.views or [name]]
        return names if len(names) > 1 else []

    def get_cameras(self) -> dict[str, CameraConfig]:
        return self.cameras or {"camera": self.camera}

    def get_view_indices(self, camera_name: str) -> range:
        """Return the indices of the views that `camera_name` acquires."""
        names = self._list_camera_names_by_view()
        first_index = names.index(camera_name)
        return range(first_index, first_index + names.count(camera_name))

    def get_view_recipe_numbers(self, number: int) -> list[int]:
        """Return the recipe of each view of the product `number`. The first is `number` itself."""
        return [number + index * VIEW_RECIPE_STRIDE for index in range(len(self.view_names) or 1)]

    def get_product_number(self, number: int) -> int:
        """Return the product that the recipe `number` is a view of."""
        return number % VIEW_RECIPE_STRIDE if self.view_names else number

    def get_camera_name(self, number: int) -> str:
        """Return the camera that acquires the images of the recipe `number`."""
        names = self._list_camera_names_by_view()
        return names[number // VIEW_RECIPE_STRIDE % len(names)]

    def get_recipe_settings(self, number: int | None) -> RecipeSettings:
        """Return the settings of recipe `number`, or `recipe_defaults` if the file does not list it."""
        return next((recipe for recipe in self.recipes if recipe.number == number), self.recipe_defaults)

    def get_enabled_listeners(self) -> dict[str, ListenerConfig]:
        """Return the enabled sections that bind a port, by dotted config key."""
        sections = {f"outputs.{name}": section for name, section in self.outputs} | {"web": self.web}
        return {
            key: section
            for key, section in sections.items()
            if isinstance(section, ListenerConfig) and section.enabled
        }

    def _list_camera_names_by_view(self) -> list[str]:
        return [name for name, camera in self.get_cameras().items() for _ in range(camera.view_count)]

    @field_validator("camera")
    @classmethod
    def _resolve_first_camera(cls, camera: CameraConfig, info: ValidationInfo) -> CameraConfig:
        first_camera: CameraConfig = next(iter(info.data.get("cameras", {}).values()), camera)
        if camera != first_camera and camera.model_fields_set:
            raise ValueError("give `camera` or `cameras`, not both")
        return first_camera

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe_defaults(cls, raw: Any) -> Any:
        match raw:
            case {"recipe_defaults": dict(defaults), "recipes": list(recipes)}:
                return raw | {"recipes": [_merge_defaults(defaults, recipe) for recipe in recipes]}
        return raw

    @model_validator(mode="after")
    def _validate_cross_references(self) -> Self:
        for number, count in Counter(recipe.number for recipe in self.recipes).items():
            if count > 1:
                raise ValueError(f"recipes: number {number} is used {count} times")
        key_by_port: dict[int, str] = {}
        for key, listener in self.get_enabled_listeners().items():
            if (first_key := key_by_port.setdefault(listener.port, key)) != key:
                raise ValueError(f"{first_key} and {key} both use port {listener.port}")
        if self.plc_count.enabled and self.camera.trigger != "hardware":
            raise ValueError(f"plc_count needs camera.trigger: hardware, not {self.camera.trigger}")
        return self

    @model_validator(mode="after")
    def _validate_views(self) -> Self:
        names, cameras = self.view_names, self.get_cameras().values()
        if len(set(names)) < len(names) or len(names) > MAX_VIEW_COUNT:
            raise ValueError(f"cameras: expected at most {MAX_VIEW_COUNT} distinct views, got {names}")
        if len(triggers := {camera.trigger for camera in cameras}) > 1:
            raise ValueError(f"cameras: all must have the same trigger, not {sorted(triggers)}")
        for recipe in self.recipes:
            product_number = self.get_product_number(recipe.number)
            if not product_number or recipe.number not in self.get_view_recipe_numbers(product_number):
                raise ValueError(
                    f"recipes: number {recipe.number} belongs to none of the {len(names)} views; a product is"
                    f" 1 to {VIEW_RECIPE_STRIDE - 1}, and each further view adds {VIEW_RECIPE_STRIDE}"
                )
        return self


def _merge_defaults(defaults: dict[str, Any], recipe: Any) -> Any:
    if not isinstance(recipe, dict):
        return recipe
    # `deadline_ms` and `gate` are alternatives: a recipe that sets either inherits neither.
    unset_deadline = {"deadline_ms": None, "gate": None}
    return defaults | (unset_deadline if recipe.keys() & unset_deadline else {}) | recipe
