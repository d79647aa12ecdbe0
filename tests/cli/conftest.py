import sys
from types import SimpleNamespace

import pytest

from calibrant.cli.app import main


@pytest.fixture
def calibrant(monkeypatch, capsys, tmp_path):
    """Run the program in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["calibrant", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        printed = capsys.readouterr()
        return SimpleNamespace(status=exit.value.code, out=printed.out, err=printed.err)

    return run
