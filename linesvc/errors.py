"""Errors that the user can correct. Each has a stable code, and a message that names the cause."""

from typing import ClassVar, Literal

ErrorCode = Literal[
    # The defaults of the classes below
    "invalid_input",
    "invalid_config",
    "invalid_image",
    "invalid_dataset",
    "model_error",
    "camera_error",
    "storage_error",
    "startup_error",
    "not_authenticated",
    "not_authorized",
    "not_found",
    "state_conflict",
    "rate_limited",
    # Requests
    "access_denied",
    "request_too_large",
    "invalid_text",
    "internal_error",
    # Accounts
    "account_exists",
    "incorrect_password",
    "link_expired",
    "own_account",
    "password_too_short",
    # Captures and labels
    "boxes_require_kind",
    "invalid_box",
    "label_conflict",
    "label_not_own",
    "no_image",
    "no_template",
    "nothing_to_undo",
    "part_not_located",
    "wrong_recipe",
    # Recipes, versions and rules
    "invalid_rules",
    "no_earlier_version",
    "no_model",
    "other_product",
    "promotion_blocked",
    "recipe_archived",
    "recipe_exists",
    "recipe_in_use",
    "recipe_name_exists",
    "unknown_lane_grade",
    # Retraining and shift checks
    "check_running",
    "job_interrupted",
    "job_running",
    "no_job",
    "recording_behind",
    "too_few_parts",
]
ErrorParameter = str | int | float | None


class LinesvcError(Exception):
    """Base class. The CLI and the HTTP API report the message without a traceback.

    `params` holds the values that the message names, for a translation of `code`.
    """

    default_code: ClassVar[ErrorCode] = "invalid_input"

    def __init__(self, *args: object, code: ErrorCode | None = None, **params: ErrorParameter) -> None:
        super().__init__(*args)
        self.code: ErrorCode = code or self.default_code
        self.params = params


class ConfigError(LinesvcError):
    """A config file or an option is invalid."""

    default_code = "invalid_config"


class ImageError(LinesvcError):
    """An image cannot be read or decoded."""

    default_code = "invalid_image"


class DatasetError(LinesvcError):
    """A dataset has an invalid layout, or too few usable samples."""

    default_code = "invalid_dataset"


class ModelError(LinesvcError):
    """A model cannot be loaded or run."""

    default_code = "model_error"


class CameraError(LinesvcError):
    """A camera cannot be opened, configured or read."""

    default_code = "camera_error"


class StorageError(LinesvcError):
    """A file or the database in the data directory cannot be read or written."""

    default_code = "storage_error"


class StartupError(LinesvcError):
    """The daemon cannot start: a port is in use, or another instance has locked the data directory."""

    default_code = "startup_error"


class AuthenticationError(LinesvcError):
    """The credentials are missing, invalid or expired."""

    default_code = "not_authenticated"


class AuthorizationError(LinesvcError):
    """The user's role does not permit the operation."""

    default_code = "not_authorized"


class NotFoundError(LinesvcError):
    """The requested capture, image, recipe or version does not exist."""

    default_code = "not_found"


class ConflictError(LinesvcError):
    """The current state does not permit the operation."""

    default_code = "state_conflict"


class RateLimitError(LinesvcError):
    """There are too many concurrent or failed sign-in attempts."""

    default_code = "rate_limited"
