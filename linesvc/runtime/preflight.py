"""Checks everything that the line needs, without starting it. Each check returns a summary, or raises."""

import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from linesvc.camera.self_test import run_camera_self_test
from linesvc.config import Config
from linesvc.config.base import ListenerConfig
from linesvc.config.outputs import CurveConfig
from linesvc.errors import ConfigError, ModelError, StartupError
from linesvc.inspection.inspector import Inspector
from linesvc.outputs.curve_keys import read_public_key, read_secret_key
from linesvc.runtime.time_budget import check_inspection_time
from linesvc.storage.effective_recipe import inherit_allowances, resolve_settings
from linesvc.storage.recipes import RecipeStore

NamedCheck = tuple[str, Callable[[], str]]

MIN_FREE_BYTES = 1 << 28
WRITE_TEST_BYTES = 1 << 22


def iter_model_checks(config: Config) -> Iterator[NamedCheck]:
    configured_paths = {recipe.number: recipe.model for recipe in config.recipes}
    for number in sorted({*configured_paths, *RecipeStore(config.data_dir).list_numbers()}):
        yield f"recipe {number}", partial(_check_recipe, config, number, configured_paths.get(number))


def iter_environment_checks(config: Config) -> Iterator[NamedCheck]:
    yield "disk", partial(_check_disk, config.data_dir)
    for name, listener in config.get_enabled_listeners().items():
        yield name, partial(_check_port, listener)
    if config.outputs.zeromq.enabled and config.outputs.zeromq.curve:
        yield "keys", partial(_check_keys, config.outputs.zeromq.curve)
    yield "camera", partial(run_camera_self_test, config)


def _check_recipe(config: Config, number: int, configured_path: Path | None) -> str:
    """Check both the configured model and the active one, since either may run at the next start."""
    recipe_store = RecipeStore(config.data_dir)
    product_number = config.get_product_number(number)
    recipe, product = (
        recipe_store.get_recipe(item) if item in recipe_store.list_numbers() else None
        for item in (number, product_number)
    )
    model_paths = [configured_path] if configured_path else []
    if recipe and recipe.active_version:
        model_paths.append(recipe_store.get_model_path(number, recipe.active_version))
    settings = resolve_settings(config, product, product_number)
    rules = inherit_allowances(resolve_settings(config, recipe, number), settings).rules
    deadline_ms = 1000 * settings.deadline_s
    summaries = []
    for inspector in {inspector.id: inspector for inspector in map(Inspector.load, model_paths)}.values():
        inspection_ms = inspector.warm_up(rules.check_scale())
        if reason := check_inspection_time(inspection_ms, settings.deadline_s):
            raise ModelError(reason.message)
        is_graded_by_other_view = config.view_names and not inspector.grades
        if not is_graded_by_other_view and (
            message := settings.lanes.describe_unknown_grade(inspector.grades)
        ):
            raise ConfigError(message)
        summaries.append(
            f"model {inspector.id} takes {inspection_ms:.0f} ms of the {deadline_ms:.0f} allowed"
        )
    return "; ".join(summaries) or "not trained yet, so no part passes"


def _check_disk(data_dir: Path) -> str:
    directory = next(path for path in (data_dir, *data_dir.parents) if path.exists())
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < MIN_FREE_BYTES:
        raise StartupError(
            f"only {free_bytes / 1e6:,.0f} MB free in {directory}, minimum {MIN_FREE_BYTES / 1e6:,.0f} MB"
        )
    try:
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            content, start_time = os.urandom(WRITE_TEST_BYTES), time.monotonic()
            file.write(content)
            os.fsync(file.fileno())
            bytes_per_second = WRITE_TEST_BYTES / (time.monotonic() - start_time)
    except OSError as error:
        raise StartupError(f"cannot write in {directory}: {error.strerror}") from error
    return f"{free_bytes / 1e9:,.1f} GB free in {directory}, written at {bytes_per_second / 1e6:,.0f} MB/s"


def _check_keys(curve: CurveConfig) -> str:
    read_secret_key(curve.secret_key)
    return f"{len(set(map(read_public_key, curve.clients)))} subscribers may connect"


def _check_port(listener: ListenerConfig) -> str:
    family = socket.AF_INET6 if listener.host.version == 6 else socket.AF_INET
    try:
        socket.create_server((str(listener.host), listener.port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise StartupError(f"cannot listen on {listener.host} port {listener.port}: {cause}") from error
    return f"{listener.host} port {listener.port} is free"
