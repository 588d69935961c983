"""The reason catalogue is stable, complete and documented."""

import json
from pathlib import Path

import msgspec

from linesvc.ipc_messages import Heartbeat
from linesvc.reasons import NO_REASON_NUMBER, ReasonCode, get_reason_number
from tests.runtime.reason_tables import PAGE_PATH, insert_tables

MAX_INT16 = 32767


def test_codes_match_the_pinned_numbers():
    """Add each new code to the file. Never edit an entry: PLC programs and stored verdicts depend on it."""
    pinned_numbers = json.loads(Path(__file__).with_name("reason_numbers.json").read_text())
    assert {code.value: code.number for code in ReasonCode} == pinned_numbers


def test_numbers_are_unique_and_fit_a_signed_register():
    numbers = [code.number for code in ReasonCode]
    assert len(set(numbers)) == len(numbers)
    assert all(NO_REASON_NUMBER < number <= MAX_INT16 for number in numbers)
    assert get_reason_number(None) == 0


def test_every_code_has_a_category_and_a_description():
    for code in ReasonCode:
        assert code.value == code.name.lower()
        assert code.category and code.label and code.cause and code.remedy


def test_troubleshooting_tables_are_current():
    page = PAGE_PATH.read_text()
    assert page == insert_tables(page), "run `python -m tests.runtime.reason_tables`"
    assert all(f"| {code.number} | `{code}` |" in page for code in ReasonCode)


def test_heartbeat_json_has_its_type_tag_and_codes():
    heartbeat = Heartbeat(
        run="",
        boot=1,
        count=1,
        ready=False,
        reason_code=ReasonCode.NO_WORKER,
        alarm_codes={"counts": ReasonCode.COUNT_MISMATCH},
    )
    fields = json.loads(msgspec.json.encode(heartbeat))
    assert (fields["type"], fields["reason_code"]) == ("Heartbeat", "no_worker")
    assert fields["alarm_codes"] == {"counts": "count_mismatch"}
