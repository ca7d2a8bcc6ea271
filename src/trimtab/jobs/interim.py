"""Evaluations during a run, and the best policy that they have found."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from trimtab.agent.agent import Agent
from trimtab.errors import CheckpointError
from trimtab.files.archive import open_archive
from trimtab.jobs.events import EventLog
from trimtab.jobs.folder import BEST, EVALUATIONS, writing
from trimtab.jobs.metrics_log import MetricsLog
from trimtab.runs.evaluation import Evaluation
from trimtab.team.team import Team


class Best(NamedTuple):
    """The metadata of best.tt. The file is its own record, so no kill can part the two."""

    steps: int
    return_mean: float


def read_best(folder: Path) -> Best | None:
    if not (folder / BEST).exists():
        return None
    with open_archive(folder / BEST, "policy", "team") as archive:
        metadata: Any = archive.manifest.get("metadata")
    try:
        return Best(int(metadata["steps"]), float(metadata["return_mean"]))
    except (LookupError, TypeError, ValueError):
        raise CheckpointError(f"{folder / BEST} is not this run's. Move it elsewhere.") from None


def evaluation_cells(steps: int, result: Evaluation) -> dict[str, str]:
    figures = {
        "return_mean": result.mean,
        "return_std": result.std,
        "return_min": result.returns.min(),
        "return_max": result.returns.max(),
        "length_mean": result.lengths.mean(),
    }
    return {"steps": str(steps)} | {name: f"{x:.7g}" for name, x in figures.items()}


class Scoreboard:
    def __init__(self, folder: Path, events: EventLog | None) -> None:
        self._folder, self._events = folder, events
        self._table = MetricsLog(folder / EVALUATIONS)
        self._best: Best | None = None

    def resume(self, steps: int) -> int:
        """Gives the steps of the last evaluation that is left."""
        self._best = read_best(self._folder)
        with writing(self._table.path):
            return int(self._table.resume(steps).get("steps", 0))

    def add(self, agent: Agent | Team, result: Evaluation) -> bool:
        """Whether this is the best so far. Of equals, the later has had more training."""
        best = math.isfinite(result.mean) and (
            self._best is None or (result.mean, agent.steps) >= self._best[::-1]
        )
        if best:
            self._keep(agent, Best(agent.steps, result.mean))
        cells = evaluation_cells(agent.steps, result)
        with writing(self._table.path):
            self._table.add(cells)
            self._table.sync()
        if self._events:
            with writing(self._events.folder):
                self._events.add(cells, "evaluation")
        return best

    def _keep(self, agent: Agent | Team, best: Best) -> None:
        if isinstance(agent, Team):
            agent.save(self._folder / BEST, store=False, metadata=best._asdict())
        else:
            policy = agent.policy()
            policy.metadata = best._asdict()
            policy.save(self._folder / BEST)
        self._best = best
