import sys
from types import SimpleNamespace

import pytest

from linesvc.cli import main


@pytest.fixture
def run_cli(monkeypatch, capsys):
    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["linesvc", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(exit_code=exit_info.value.code, stdout=stdout, stderr=stderr)

    return run_command
