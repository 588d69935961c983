"""The invariants of the fault campaign. Each function yields a description of every violation."""

import time
from collections import Counter
from itertools import groupby, pairwise

from linesvc.errors import LinesvcError, StorageError
from linesvc.image_io import read_image
from linesvc.models.archive import read_model_id
from linesvc.storage.verdicts import format_key, get_capture
from tests.faults.environment import FOREIGN_ACCOUNT
from tests.faults.injectors import kill_process

AUDITED_PART_COUNT = 500
AUDIT_TIMEOUT_S = 30


def find_part_violations(environment):
    verdicts = environment.daemon.verdicts
    verdict_by_key = {
        (environment.boot_by_run.get(verdict.run), verdict.part & 0xFFFF): verdict for verdict in verdicts
    }
    for part in environment.plc.parts:
        if part.is_released:
            if part.label.kind != "good":
                yield f"part {part.id} was {part.label.kind} ({part.label.scene}), and was released"
            verdict = verdict_by_key.get((part.result.boot, part.result.part))
            if verdict and (verdict.verdict, verdict.plc_id) != ("pass", part.id):
                yield f"part {part.id} was released on {verdict}"
    for plc_id, count in Counter(verdict.plc_id for verdict in verdicts).items():
        if count > 1:
            yield f"part {plc_id} got {count} verdicts"
    for run_id, run_verdicts in groupby(verdicts, lambda verdict: verdict.run):
        for previous, current in pairwise(run_verdicts):
            if current.part != previous.part + 1:
                yield f"in run {run_id}, part {current.part} followed part {previous.part}"


def find_storage_violations(environment):
    label_store, recipe_store = environment.data_directory.labels, environment.data_directory.recipes
    try:
        for key, kind in environment.acknowledged_labels.items():
            label = label_store.get_label(key)
            if not label or label.annotation.kind != kind:
                yield f"the label of {key} was lost"
            else:
                read_image(label_store.directory / label.image_file)
        if label_store.get_label(environment.foreign_label_key):
            yield "a label of another line was restored"
        if environment.data_directory.accounts.get_account(FOREIGN_ACCOUNT):
            yield "an account of another line was restored"
        recipe = recipe_store.get_recipe(1)
        for number, model_id in environment.model_ids.items():
            if read_model_id(recipe_store.get_model_path(1, recipe.get_version(number))) != model_id:
                yield f"version {number} was lost"
        if (active_number := recipe.active_version.number) not in environment.expected_versions:
            yield f"version {active_number} is active, not in {environment.expected_versions}"
    except LinesvcError as error:
        yield str(error)


def find_lost_verdicts(environment):
    """After a kill, the database must hold the results that the PLC has received."""
    parts = environment.plc.parts[environment.first_audited_index :][-AUDITED_PART_COUNT:]
    results = [part.result for part in parts if part.result]
    environment.wait_until(
        lambda: {result.boot for result in results} <= set(environment.boot_by_run.values())
    )
    run_by_boot = {boot: run_id for run_id, boot in environment.boot_by_run.items()}
    expected = {format_key(run_by_boot[result.boot], result.part): result.verdict for result in results}
    environment.audited_verdict_count += len(expected)
    root = environment.data_directory.root
    damaged_count, deadline = len(list(root.glob("verdicts.damaged-*"))), time.monotonic() + AUDIT_TIMEOUT_S
    while (missing_keys := _find_missing_keys(environment, expected)) and time.monotonic() < deadline:
        environment.run_for(0.2)
    if missing_keys and len(list(root.glob("verdicts.damaged-*"))) != damaged_count:
        kill_process("recorder", environment)  # an earlier corruption surfaced; its successor gets them again
        yield from find_lost_verdicts(environment)
    else:
        yield from (f"the verdict {key} was lost" for key in missing_keys)


def _find_missing_keys(environment, expected_verdicts):
    try:
        with environment.data_directory.database.open_connection() as connection:
            return [
                key
                for key, verdict in expected_verdicts.items()
                if not (capture := get_capture(connection, key)) or capture.verdict.verdict != verdict
            ]
    except StorageError:
        return list(expected_verdicts)
