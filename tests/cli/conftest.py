import pytest

from trimtab.jobs.experiment import Experiment


@pytest.fixture
def no_curve(monkeypatch):
    """Drawing is most of a tabular run's time."""
    monkeypatch.setattr(Experiment, "draw", lambda *_: None)
