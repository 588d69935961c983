import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.injectors import FAULT_TABLE

UNSHARE_COMMAND = ["unshare", "--map-root-user", "--mount"]


@pytest.mark.timeout(600)
def test_one_fault_of_each_kind_violates_no_invariant():
    if not shutil.which("cc") or subprocess.run([*UNSHARE_COMMAND, "true"]).returncode:
        pytest.skip("needs a C compiler and a mount namespace")
    command = [*UNSHARE_COMMAND, sys.executable, "-m", "tests.faults", f"--faults={len(FAULT_TABLE)}"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True)
    assert result.stdout.endswith(f"\n0 violations in {len(FAULT_TABLE)} faults\n"), result.stdout
    assert result.returncode == 0
