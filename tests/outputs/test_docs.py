"""Checks the tables and examples of docs/plc.md against the code."""

import re
import shutil
import subprocess

import pytest

from linesvc.config import Config
from tests.outputs.doc_tables import PAGE_PATH, insert_tables


def find_code_blocks(language):
    return re.findall(f"(?s)```{language}\n(.*?)```", PAGE_PATH.read_text())


def test_generated_tables_are_up_to_date():
    page = PAGE_PATH.read_text()
    assert page == insert_tables(page), "run `python -m tests.outputs.doc_tables`"


@pytest.mark.parametrize("example", find_code_blocks("yaml"))
def test_config_example_is_valid(example, tmp_path):
    (config_path := tmp_path / "line.yaml").write_text(example)
    assert Config.load(config_path).model_fields_set


@pytest.mark.skipif(not shutil.which("mbpoll"), reason="requires Debian's mbpoll")
def test_mbpoll_example_completes_handshake(start_line):
    daemon, conveyor = start_line(camera={"trigger": "software"})
    (script,) = (block for block in find_code_blocks("sh") if "mbpoll" in block)
    script = script.replace("5020", str(daemon.config.outputs.modbus.port))
    (pass_output,) = find_code_blocks("text")
    reject_output = pass_output.replace("verdict 1 lane 1 reason_code 0", "verdict 2 lane 2 reason_code 1001")
    for image_index, expected_output in (0, pass_output), (2, reject_output):
        conveyor.select_image(image_index)
        assert subprocess.check_output(["sh", "-ec", script], text=True, timeout=120) == expected_output
