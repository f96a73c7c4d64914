import sys
from types import SimpleNamespace

import pytest

from qdepot.cli import main


@pytest.fixture
def qdepot(service, monkeypatch, capfd, tmp_path):
    """Runs the command in this process and in an empty directory, and checks its exit code."""
    monkeypatch.setenv("QDEPOT_URL", service.url)
    monkeypatch.delenv("QDEPOT_KEY", raising=False)
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["qdepot", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capfd.readouterr()
        assert exit_info.value.code == code, out + err
        return SimpleNamespace(out=out, err=err)

    return run_command
