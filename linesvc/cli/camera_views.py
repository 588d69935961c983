"""Selects the camera and recipe of a `linesvc camera` command, and captures that view as the line would."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from linesvc.camera.assembly import create_assembler
from linesvc.camera.assembly.base import PartFrame
from linesvc.camera.base import NodeSettings
from linesvc.camera.flat_field import FlatField
from linesvc.camera.snapshot import capture_frames, disable_trigger, open_named_camera
from linesvc.config import VIEW_RECIPE_STRIDE, Config
from linesvc.config.camera import CameraConfig
from linesvc.config.recipe import RecipeConfig
from linesvc.errors import ConfigError
from linesvc.storage.recipes import RecipeStore


def resolve_recipe_number(config: Config, number: int | None) -> int | None:
    """Validate `number`. If it is None, return the only product's number, or None if there is no recipe."""
    listed_numbers = [
        *RecipeStore(config.data_dir).list_numbers(),
        *(recipe.number for recipe in config.recipes),
    ]
    products = sorted(set(map(config.get_product_number, listed_numbers)))
    if number is None and len(products) < 2:
        return products[0] if products else None
    numbers = [view for product in products for view in config.get_view_recipe_numbers(product)]
    if number not in numbers:
        raise ConfigError(f"choose a recipe with --recipe: there are {numbers or 'none'}")
    return number


def resolve_camera_name(config: Config, name: str | None) -> str:
    names = list(config.get_cameras())
    if name and name not in names:
        raise ConfigError(f"no camera {name!r}; choose from {', '.join(names)}")
    return name or names[0]


@dataclass(frozen=True)
class CameraView:
    config: Config
    camera_name: str
    recipe_number: int | None

    @classmethod
    def resolve(cls, config: Config, camera_name: str | None, number: int | None) -> Self:
        """With `camera_name`, a product's number means that camera's first view."""
        number = resolve_recipe_number(config, number)
        if number is None:
            return cls(config, resolve_camera_name(config, camera_name), None)
        if camera_name and resolve_camera_name(config, camera_name) != config.get_camera_name(number):
            view_numbers = config.get_view_recipe_numbers(config.get_product_number(number))
            number = view_numbers[config.get_view_indices(camera_name)[0]]
        return cls(config, config.get_camera_name(number), number)

    @property
    def camera_config(self) -> CameraConfig:
        return self.config.get_cameras()[self.camera_name]

    @property
    def has_view_sequence(self) -> bool:
        """Whether the camera itself cycles through its views, as bursts or as alternating lines."""
        return self.camera_config.view_count > 1 and self.camera_config.trigger != "software"

    def capture_frames(
        self, timeout_s: float, is_immediate: bool, use_flat_field: bool = True
    ) -> Generator[PartFrame, None, None]:
        """Yield this view of each part. With `is_immediate`, yield frames without a trigger or a part."""
        camera_config = disable_trigger(self.camera_config) if is_immediate else self.camera_config
        assembler = None if is_immediate else create_assembler(camera_config, self.config.view_window_ms)
        number, view_index = self.recipe_number, 0
        flat_field_path = self._get_flat_field_path() if use_flat_field else None
        flat_field = FlatField.load(flat_field_path) if flat_field_path and self.has_view_sequence else None
        if number and self.has_view_sequence:  # the first view's settings define the sequence
            view_index = number // VIEW_RECIPE_STRIDE - self.config.get_view_indices(self.camera_name)[0]
            number -= view_index * VIEW_RECIPE_STRIDE
        with closing(open_named_camera(self.config, self.camera_name, camera_config)) as camera:
            camera.apply_settings(self._get_camera_settings(number))
            camera.set_flat_field(None if flat_field else flat_field_path)
            for frame in capture_frames(camera, camera_config, timeout_s, assembler):
                image = frame.image
                if image is not None and is_immediate and camera_config.stitch:
                    image = image[view_index :: camera_config.view_count]
                if is_immediate or frame.view_index == view_index:
                    yield replace(
                        frame, image=flat_field.apply(image) if flat_field and image is not None else image
                    )

    def _get_camera_settings(self, number: int | None) -> NodeSettings:
        """Return the settings that the line would use for the recipe `number` at its next start."""
        store, configured = RecipeStore(self.config.data_dir), self.config.get_recipe_settings(number)
        stored = store.get_recipe(number) if number and number in store.list_numbers() else None
        if isinstance(configured, RecipeConfig) and (
            not stored or configured.camera_settings != stored.default_camera_settings
        ):
            return configured.camera_settings
        return stored.camera_settings if stored else []

    def _get_flat_field_path(self) -> Path | None:
        store, number = RecipeStore(self.config.data_dir), self.recipe_number
        is_stored = number and number in store.list_numbers()
        return store.get_calibration_path(store.get_recipe(number)) if number and is_stored else None
