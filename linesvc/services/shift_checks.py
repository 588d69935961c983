"""Shift checks: known good and known defective tiles are sent through the line, and the result is logged."""

import secrets
import time
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct, field

from linesvc.errors import ConflictError, LinesvcError, StorageError
from linesvc.ipc_messages import Heartbeat
from linesvc.results import Outcome, Verdict
from linesvc.services.captures import require_capture
from linesvc.services.context import UserContext
from linesvc.storage import verdicts
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.shift_checks import (
    ShiftCheckRecord,
    ShiftCheckStep,
    list_checked_parts,
    read_shift_check,
    save_shift_check,
)

CHECK_TIMEOUT_S = 1800.0
RECORDING_TIMEOUT_S = 5.0
RECORDING_POLL_INTERVAL_S = 0.05
MAX_LOGGED_KEY_COUNT = 100

Outcomes = dict[str, Outcome]  # by capture key


class ShiftCheckResult(Struct, kw_only=True):
    has_passed: bool = field(name="passed")
    misclassified_keys: list[str] = field(name="wrong")
    summary: str = field(name="text")


class CheckCounts(Struct, kw_only=True):
    part_count: int = field(name="parts")
    correct_count: int = field(name="correct")


class ShiftCheck(Struct, kw_only=True):
    id: str
    author: str = field(name="by")
    recipe: int | None
    version: int | None
    start_time: float = field(name="started")
    step: ShiftCheckStep
    good: CheckCounts
    defective: CheckCounts = field(name="bad")
    misclassified_keys: list[str] = field(name="wrong")
    has_line_changed: bool = field(name="line_changed")  # a part had another recipe, version or rules
    has_passed: bool | None = field(name="passed")  # None unless the check is finished
    summary: str = field(name="text")


def run_shift_check(
    context: UserContext, good_keys: Sequence[str], defective_keys: Sequence[str]
) -> ShiftCheckResult:
    """Check and log that the line passed the known good parts and rejected the known defective ones."""
    context.require_role("operator")
    keys = [*good_keys, *defective_keys]
    if not good_keys or not defective_keys or len(set(keys)) < len(keys):
        raise LinesvcError(
            "a shift check requires at least one good and one bad part, without duplicates",
            code="too_few_parts",
        )
    results = {key: require_capture(context.data_directory, key).verdict for key in keys}
    first_result = results[keys[0]]
    record = ShiftCheckRecord(
        id="",
        author=context.username,
        recipe=first_result.recipe,
        version=first_result.version,
        rules_version=first_result.rules_version,
        step="finished",
        start_time=first_result.time,
    )
    line_states = {(result.recipe, result.version, result.rules_version) for result in results.values()}
    good, defective = ({key: results[key].verdict for key in group} for group in (good_keys, defective_keys))
    check = _evaluate_check(record, good, defective, has_line_changed=len(line_states) > 1)
    _log_check(context.data_directory, check, context.username)
    return ShiftCheckResult(
        has_passed=bool(check.has_passed), misclassified_keys=check.misclassified_keys, summary=check.summary
    )


def get_shift_check(data_directory: DataDirectory) -> ShiftCheck | None:
    """Return the latest check."""
    close_abandoned_check(data_directory)
    record = read_shift_check(data_directory.disk)
    return _collect_parts(data_directory, record) if record else None


def start_shift_check(context: UserContext, heartbeat: Heartbeat) -> ShiftCheck:
    """Start a check of what the line runs now. The parts that follow count as known good tiles."""
    context.require_role("operator")
    data_directory = context.data_directory
    if not data_directory.config.recording.enabled:
        raise LinesvcError("a shift check requires recording.enabled")
    close_abandoned_check(data_directory)
    with data_directory.disk.lock_directory(data_directory.root):
        if (record := read_shift_check(data_directory.disk)) and record.is_open:
            raise ConflictError(
                f"{record.author} has started a shift check; finish or cancel it",
                code="check_running",
                by=record.author,
            )
        record = ShiftCheckRecord(
            id=secrets.token_hex(8),
            author=context.username,
            recipe=heartbeat.recipe,
            version=heartbeat.version,
            rules_version=heartbeat.rules_version,
            start_time=time.time(),
        )
        save_shift_check(data_directory.disk, record)
    return _collect_parts(data_directory, record)


def advance_shift_check(
    context: UserContext,
    check_id: str,
    step: Literal["bad", "finished", "cancelled"],
    deadline_s: float,
    get_last_verdict: Callable[[], Verdict | None],
) -> ShiftCheck:
    """Move the check to `step`. Finishing waits until every part triggered so far is recorded."""
    context.require_role("operator")
    data_directory, now = context.data_directory, time.time()
    close_abandoned_check(data_directory)
    if step == "finished":
        time.sleep(deadline_s + RECORDING_POLL_INTERVAL_S)
        _wait_until_recorded(data_directory, get_last_verdict())
    with data_directory.disk.lock_directory(data_directory.root):
        record = read_shift_check(data_directory.disk)
        if not record or record.id != check_id or not (record.is_open or record.step == step):
            raise ConflictError(f"shift check {check_id} has already ended")
        if record.step == step:
            return _collect_parts(data_directory, record)
        if step != "bad":
            return _close_check(data_directory, record, step, now, context.username)
        record.step, record.defective_start_time = step, now
        save_shift_check(data_directory.disk, record)
        return _collect_parts(data_directory, record)


def close_abandoned_check(data_directory: DataDirectory) -> None:
    """Log and close a check that has been open for CHECK_TIMEOUT_S."""
    record = read_shift_check(data_directory.disk)
    if record and record.is_open and time.time() > (end_time := record.start_time + CHECK_TIMEOUT_S):
        with data_directory.disk.lock_directory(data_directory.root):
            if read_shift_check(data_directory.disk) == record:
                _close_check(data_directory, record, "abandoned", end_time, record.author)


def _close_check(
    data_directory: DataDirectory,
    record: ShiftCheckRecord,
    step: ShiftCheckStep,
    end_time: float,
    username: str,
) -> ShiftCheck:
    record.step, record.end_time = step, end_time
    check = _collect_parts(data_directory, record)
    if step == "finished" and not (check.good.part_count and check.defective.part_count):
        raise ConflictError(
            "a shift check requires at least one good and one bad part,"
            f" got {check.good.part_count} and {check.defective.part_count}",
            code="too_few_parts",
        )
    _log_check(data_directory, check, username)
    save_shift_check(data_directory.disk, record)
    return check


def _collect_parts(data_directory: DataDirectory, record: ShiftCheckRecord) -> ShiftCheck:
    end_time = record.end_time or time.time()
    with data_directory.database.open_connection() as connection:
        parts = list_checked_parts(connection, record.start_time, end_time)
    boundary_time = record.defective_start_time or end_time
    line_state = record.recipe, record.version, record.rules_version
    return _evaluate_check(
        record,
        {part.key: part.outcome for part in parts if part.trigger_time <= boundary_time},
        {part.key: part.outcome for part in parts if part.trigger_time > boundary_time},
        has_line_changed=any(part.line_state != line_state for part in parts),
    )


def _evaluate_check(
    record: ShiftCheckRecord, good: Outcomes, defective: Outcomes, has_line_changed: bool
) -> ShiftCheck:
    stopped_keys = [key for key, outcome in good.items() if outcome != "pass"]
    missed_keys = [key for key, outcome in defective.items() if outcome != "reject"]
    passed_count, rejected_count = len(good) - len(stopped_keys), len(defective) - len(missed_keys)
    has_failed = bool(stopped_keys or missed_keys or has_line_changed)
    if record.step == "finished":
        state = "FAILED" if has_failed else "passed"
    else:
        state = f"{'running' if record.is_open else record.step}{' while FAILING' if has_failed else ''}"
    summary = (
        f"Shift check {state} with version {record.version}: {passed_count} of {len(good)} good tiles passed,"
        f" and {rejected_count} of {len(defective)} bad ones were rejected"
    )
    if has_line_changed:
        summary += ". The recipe, its version or its rules changed during the check"
    return ShiftCheck(
        id=record.id,
        author=record.author,
        recipe=record.recipe,
        version=record.version,
        start_time=record.start_time,
        step=record.step,
        good=CheckCounts(part_count=len(good), correct_count=passed_count),
        defective=CheckCounts(part_count=len(defective), correct_count=rejected_count),
        misclassified_keys=stopped_keys + missed_keys,
        has_line_changed=has_line_changed,
        has_passed=not has_failed if record.step == "finished" else None,
        summary=summary,
    )


def _log_check(data_directory: DataDirectory, check: ShiftCheck, closing_username: str) -> None:
    text = check.summary
    if keys := check.misclassified_keys:
        text += f". Misclassified: {', '.join(keys[:MAX_LOGGED_KEY_COUNT])}"
        if len(keys) > MAX_LOGGED_KEY_COUNT:
            text += f" and {len(keys) - MAX_LOGGED_KEY_COUNT} more"
    if closing_username != check.author:
        text += f". Ended by {closing_username}"
    data_directory.audit_log.add_entry(check.author, "check", text, check.recipe)


def _wait_until_recorded(data_directory: DataDirectory, verdict: Verdict | None) -> None:
    deadline = time.monotonic() + RECORDING_TIMEOUT_S
    while verdict:
        with data_directory.database.open_connection() as connection:
            if verdicts.get_capture(connection, verdicts.format_key(verdict.run, verdict.part)):
                return
        if time.monotonic() > deadline:
            raise StorageError(
                f"part {verdict.part} was not recorded within {RECORDING_TIMEOUT_S:g} s; try again",
                code="recording_behind",
            )
        time.sleep(RECORDING_POLL_INTERVAL_S)
