import shlex

import pytest

from trimtab.cli import launch, main
from trimtab.jobs.experiment import Experiment


@pytest.fixture
def trimtab(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, and give its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launch, "prepare", lambda: None)  # Other tests share this process's JAX.
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TRIMTAB_TRACEBACK"):
        monkeypatch.delenv(name, raising=False)

    def trimtab(line):
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(line))
        return exit_info.value.code, *capsys.readouterr()

    return trimtab


@pytest.fixture
def no_curve(monkeypatch):
    """Drawing is most of a tabular run's time."""
    monkeypatch.setattr(Experiment, "draw", lambda *_: None)
