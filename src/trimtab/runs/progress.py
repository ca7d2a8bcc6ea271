"""What a training run says about itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from trimtab.agent.agent import Agent
    from trimtab.team.team import Team

_DEFAULT_REPORTS = 100
_FEWEST_AVERAGED = 10

Episode = tuple[int, float, int]
"""One that has ended: the stream, the return and the length."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Report:
    """A run's progress. Under MPI, counts and episodes are those of all ranks.

    Attributes:
        steps: The agent's transitions, those from before this run included.
        updates: The agent's gradient steps.
        episodes: Episodes that have ended in this run.
        mean_return: The mean of `returns`, or of the run's last 10 episodes if that is more.
            NaN until an episode has ended.
        seconds: Time spent training in this run, without the caller's time between reports.
        steps_per_second: The speed since the previous report.
        returns: The return of each episode that ended since the previous report, while exploring.
        lengths: The lengths of those episodes.
        metrics: The agent's latest losses and other metrics.
        to_beat: The return of the controller that the run was given to beat, or None.
    """

    steps: int
    updates: int
    episodes: int
    mean_return: float
    seconds: float
    steps_per_second: float
    returns: NDArray[np.float64] = field(repr=False)
    lengths: NDArray[np.int64] = field(repr=False)
    metrics: dict[str, float] = field(repr=False)
    to_beat: float | None = None

    def __str__(self) -> str:
        mean = "-" if math.isnan(self.mean_return) else return_text(self.mean_return)
        mean += "" if self.to_beat is None else f" (to beat: {return_text(self.to_beat)})"
        return (
            f"step {self.steps:,}  return {mean}  episodes {self.episodes:,}  "
            f"{self.steps_per_second:,.0f} steps/s"
        )


def report_interval(steps: int) -> int:
    """Transitions between reports, where the caller does not say."""
    return -(-steps // _DEFAULT_REPORTS)


def return_text(value: float) -> str:
    """A return with the digits that matter: 475.2, -1,203.6, 0.987."""
    return f"{value:,.1f}" if abs(value) >= 10 or value == 0 else f"{value:#.3g}"


class Reporter:
    """Turns each stretch of a run into a `Report`."""

    def __init__(self, agent: "Agent | Team") -> None:
        self._agent = agent
        self._episodes = 0
        self._seconds = 0.0
        self._recent = np.zeros(0)

    def report(self, finished: Sequence[Episode], steps: int, seconds: float) -> Report:
        returns = np.array([total for _, total, _ in finished], np.float64)
        kept = max(len(returns), _FEWEST_AVERAGED)
        self._recent = np.concatenate([self._recent, returns])[-kept:]
        self._episodes += len(finished)
        self._seconds += seconds
        return Report(
            steps=self._agent.steps,
            updates=self._agent.updates,
            episodes=self._episodes,
            mean_return=float(self._recent.mean()) if self._episodes else math.nan,
            seconds=self._seconds,
            steps_per_second=steps / max(seconds, 1e-9),
            returns=returns,
            lengths=np.array([length for _, _, length in finished], np.int64),
            metrics=dict(self._agent.metrics),
        )
