"""The contents of `recipe.json`: a product's identity, model versions, rule versions and calibration."""

from typing import Any, ClassVar, Literal

from msgspec import Struct, field

from linesvc.errors import StorageError
from linesvc.reasons import ReasonCode
from linesvc.storage.documents import Document

DEFAULT_NAME_FORMAT = "Recipe {}"

CameraSettings = list[tuple[str, bool | int | float | str]]  # GenICam node names and values, in order
RecipeTask = Literal["defects", "grades", "both"]
RuleSections = dict[str, Any]  # JSON values of `SortingRules`, by field name


class ModelVersion(Struct, kw_only=True):
    number: int = field(name="number")  # from 1 within its recipe
    model_id: str = field(name="model")
    camera_settings: CameraSettings = field(name="camera", default_factory=list)
    creation_time: float = field(name="created")
    author: str = field(name="by")
    note: str = field(name="note", default="")
    # The threshold that a user chose, divided by the trained one. Retraining applies it again.
    threshold_factor: float | None = field(name="threshold_factor", default=None)
    load_error: str | None = field(name="refused", default=None)  # why the line could not activate it
    load_error_code: ReasonCode | None = field(name="refused_code", default=None)


class RuleVersion(Struct, kw_only=True):
    number: int = field(name="number")  # from 1; version 0 is the config alone
    overrides: RuleSections = field(name="overrides")  # the sections that replace the config's
    creation_time: float = field(name="created")
    author: str = field(name="by")
    note: str = field(name="note", default="")
    load_error: str | None = field(name="refused", default=None)
    load_error_code: ReasonCode | None = field(name="refused_code", default=None)


class Recipe(Document, kw_only=True):
    type_key: ClassVar[str] = "recipe"
    schema_version: ClassVar[int] = 2

    number: int = field(name="number")
    name: str = field(name="name")
    # Random, and kept by backups and exports. Release 0.1.0 wrote none; the next change assigns one.
    identity: str | None = field(name="id", default=None)
    revision: int = field(name="revision", default=0)  # counts edits of the name, task, grades and archiving
    task: RecipeTask | None = field(name="task", default=None)  # None: that of the active model
    grades: list[str] = field(name="grades", default_factory=list)  # declared before any part has them
    is_archived: bool = field(name="archived", default=False)
    # The recipe that was selected when this one was created, for cancelling its setup
    preceding_number: int | None = field(name="preceded_by", default=None)

    versions: list[ModelVersion] = field(name="versions", default_factory=list)
    # A stack of version numbers: the last is active, and a rollback moves it to `rollback_history`.
    promotion_history: list[int] = field(name="promoted", default_factory=list)
    rollback_history: list[int] = field(name="rolled_back", default_factory=list)
    rule_versions: list[RuleVersion] = field(name="rules", default_factory=list)
    rules_history: list[int] = field(name="rules_applied", default_factory=list)  # a stack, as above

    # What was last imported from the config, so that only a change of the config overrides a user's
    configured_name: str | None = field(name="configured_name", default=None)
    configured_version: int | None = field(name="configured", default=None)
    configured_rules: RuleSections = field(name="configured_rules", default_factory=dict)
    # In effect while there is no active version
    default_camera_settings: CameraSettings = field(name="camera", default_factory=list)

    calibration_file: str | None = field(name="calibration", default=None)  # in the recipe's directory
    mm_per_pixel: float | None = field(name="mm_per_pixel", default=None)
    plane: dict[str, Any] | None = field(name="plane", default=None)  # a serialized `PlaneCalibration`

    @property
    def required_schema_version(self) -> int:
        """A release that reads only version 1 would sort parts without the edited rules."""
        return 2 if self.rule_versions else 1

    @property
    def has_default_name(self) -> bool:
        """Whether a config created it without naming it."""
        return self.name == DEFAULT_NAME_FORMAT.format(self.number)

    @property
    def active_version(self) -> ModelVersion | None:
        return self.get_version(self.promotion_history[-1]) if self.promotion_history else None

    @property
    def active_number(self) -> int | None:
        return self.promotion_history[-1] if self.promotion_history else None

    @property
    def rules_version(self) -> int:
        return self.rules_history[-1] if self.rules_history else 0

    @property
    def camera_settings(self) -> CameraSettings:
        return self.active_version.camera_settings if self.active_version else self.default_camera_settings

    def get_version(self, number: int) -> ModelVersion:
        if not 1 <= number <= len(self.versions):
            raise StorageError(f"recipe {self.number} has no version {number}")
        return self.versions[number - 1]

    def get_rule_overrides(self, version: int | None = None) -> RuleSections:
        """Return the edited sections of rules `version`, by default the active one."""
        version = self.rules_version if version is None else version
        if not 0 <= version <= len(self.rule_versions):
            raise StorageError(f"recipe {self.number} has no rules version {version}")
        return self.rule_versions[version - 1].overrides if version else {}

    def activate_version(self, number: int) -> None:
        version = self.get_version(number)
        version.load_error = version.load_error_code = None
        if self.active_number != number:
            self.promotion_history.append(number)
            is_roll_forward = self.rollback_history[-1:] == [number]
            self.rollback_history = self.rollback_history[:-1] if is_roll_forward else []
