"""An immutable snapshot of everything that determines a verdict. Each part keeps the one it opened with."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

import msgspec

from linesvc.config import Config
from linesvc.config.recipe import RecipeSettings
from linesvc.errors import ConfigError, LinesvcError, ModelError, StorageError
from linesvc.ipc_messages import CameraSetup, LoadModel
from linesvc.models.shared_file import SharedModelFile
from linesvc.reasons import Reason, ReasonCode
from linesvc.storage.effective_recipe import inherit_allowances, resolve_settings
from linesvc.storage.recipes import ModelVersion, RecipeStore

_shared_files: WeakValueDictionary[tuple[Path, int, int], SharedModelFile] = WeakValueDictionary()


@dataclass(frozen=True)
class ActiveRecipe:
    """One view's recipe. That of the first view also stands for the product, and holds the later views."""

    settings: RecipeSettings
    camera_setup: CameraSetup
    number: int | None = None
    version: ModelVersion | None = None
    load_request: LoadModel | None = None
    fault: Reason | None = None  # why no part can be inspected; None if and only if `load_request` is set
    rules_version: int = 0
    is_stored: bool = True
    view_name: str = ""
    later_views: tuple[Self, ...] = ()
    shared_file: SharedModelFile | None = field(default=None, compare=False)

    @classmethod
    def create_unavailable(cls, config: Config, fault: Reason, number: int | None = None) -> Self:
        camera_setup = CameraSetup(key=_compute_key([], None))
        view = cls(config.get_recipe_settings(number), camera_setup, number, fault=fault, is_stored=False)
        return cls._combine_views(config, [view] * (len(config.view_names) or 1))

    @classmethod
    def load_product(cls, config: Config, recipe_store: RecipeStore, number: int) -> Self:
        """Load every view of the product `number`. Any error becomes the `fault`."""
        views: list[Self] = []
        try:
            if (product_number := config.get_product_number(number)) != number:
                raise StorageError(f"recipe {number} is a view of recipe {product_number}: select that")
            for view_number in config.get_view_recipe_numbers(number):
                views.append(
                    cls.load(config, recipe_store, view_number, views[0].settings if views else None)
                )
        except LinesvcError as error:
            fault = Reason(ReasonCode.RECIPE_UNAVAILABLE, f"no model: {error}")
            return cls.create_unavailable(config, fault, number)
        return cls._combine_views(config, views)

    @classmethod
    def load(
        cls, config: Config, recipe_store: RecipeStore, number: int, product: RecipeSettings | None = None
    ) -> Self:
        """Load one view. The allowances of `product` replace its own, since they apply to the whole part."""
        recipe = recipe_store.get_recipe(number)
        if recipe.is_archived:
            raise StorageError(f"recipe {number} is archived")
        calibration_path = recipe_store.get_calibration_path(recipe)
        camera_setup = CameraSetup(
            # This key names the stored image quality reference, so its inputs must not change. It omits
            # the active version, or retraining would accept a dirty lens as the new reference.
            key=_compute_key(
                number, recipe.configured_version, recipe.camera_settings, recipe.calibration_file
            ),
            settings=recipe.camera_settings,
            calibration_path=str(calibration_path) if calibration_path else None,
        )
        version = recipe.active_version
        view = cls(
            config.get_recipe_settings(number),
            camera_setup,
            number,
            version,
            rules_version=recipe.rules_version,
        )
        try:
            settings = inherit_allowances(resolve_settings(config, recipe), product)
            if not version:
                message = f"no model: recipe {number} has not been trained yet"
                return replace(view, settings=settings, fault=Reason(ReasonCode.RECIPE_NOT_TRAINED, message))
            settings.check_scale()
        except ConfigError as error:
            return replace(
                view, fault=Reason(ReasonCode.INVALID_RULES, f"no model: recipe {number}: {error}")
            )
        model_path, rules = (
            recipe_store.get_model_path(number, version),
            settings.rules.model_dump(mode="json"),
        )
        shared_file = _share_model_file(model_path)
        load_request = LoadModel(
            key=_compute_key(str(model_path), rules),
            path=str(model_path),
            rules=rules,
            model_id=version.model_id,
            deadline_s=(product or settings).deadline_s,
            shared_path=str(shared_file.path) if shared_file else None,
        )
        return replace(view, settings=settings, load_request=load_request, shared_file=shared_file)

    @classmethod
    def _combine_views(cls, config: Config, views: list[Self]) -> Self:
        names = config.view_names or [""]
        first, *later = (replace(view, view_name=name) for view, name in zip(views, names, strict=True))
        product = replace(first, later_views=tuple(later))
        fault = next((view.fault for view in views if view.fault), None)
        return product.with_fault(fault) if fault else product

    @property
    def views(self) -> tuple[Self, ...]:
        return self, *self.later_views

    @property
    def load_requests(self) -> list[LoadModel]:
        return [view.load_request for view in self.views if view.load_request]

    @property
    def model_id(self) -> str | None:
        return self.version.model_id if self.version and not self.fault else None

    @property
    def version_number(self) -> int | None:
        return self.version.number if self.version and not self.fault else None

    def with_fault(self, fault: Reason) -> Self:
        """A product runs only if all its views can."""
        later_views = tuple(view.with_fault(fault) for view in self.later_views)
        return replace(self, load_request=None, shared_file=None, fault=fault, later_views=later_views)


def _share_model_file(path: Path) -> SharedModelFile | None:
    """Return the one copy of the file's current content. The worker reports why a file is unreadable."""
    with suppress(OSError, ModelError):
        status = path.stat()
        key = path, status.st_mtime_ns, status.st_size
        shared_file = _shared_files[key] = _shared_files.get(key) or SharedModelFile(path)
        return shared_file
    return None


def _compute_key(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:12]
