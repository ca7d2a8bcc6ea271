"""Score runs, and say what their seeds can tell about which setting is better."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, count
from pathlib import Path

import numpy as np

from trimtab.errors import ConfigError, suggest, warn
from trimtab.jobs.curves import (
    Run,
    column,
    find_groups,
    labels_for,
    read_rows,
    rows_if_any,
    title_for,
)
from trimtab.jobs.folder import FINAL
from trimtab.learning.sizing import counted
from trimtab.maths import intervals
from trimtab.runs.progress import return_text
from trimtab.spaces.spec import Array

SCORES = {
    "final": "greedy return at the end",
    "late": "training return in the last tenth",
    "mean": "training return over the whole run",
}
FEWEST_FOR_AN_INTERVAL = 5
"""Below this, a bootstrap's interval is far too narrow."""
_MOST_FOR_ALL_PAIRS = 4


@dataclass(frozen=True, eq=False)
class Setting:
    """A score for each of its seeds."""

    label: str
    scores: Array

    @cached_property
    def estimate(self) -> intervals.Interval:
        return intervals.bootstrap(intervals.interquartile_mean, self.scores)

    @property
    def has_interval(self) -> bool:
        return len(self.scores) >= FEWEST_FOR_AN_INTERVAL

    def __str__(self) -> str:
        value, low, high = map(return_text, self.estimate)
        interval = (
            f"95% interval {low} to {high}" if self.has_interval else "too few for an interval"
        )
        return f"{self.label}: {value} ({counted(len(self.scores), 'seed')}, {interval})"


def verdict(first: Setting, second: Setting, tests: int = 1) -> str:
    """`tests` is how many pairs might have been asked about, any of which could differ by luck."""
    ours, theirs, level = first.scores, second.scores, intervals.LEVEL / tests
    chance = intervals.bootstrap(intervals.chance_to_beat, ours, theirs)
    text = f"{first.label} beats {second.label} with probability {chance.value:.2f}"
    if first.has_interval and second.has_interval:
        text += f" ({chance.low:.2f} to {chance.high:.2f})"
    if intervals.p_value(ours, theirs) <= level:
        return f"{text}: {(first if chance.value > 0.5 else second).label} is better"
    if intervals.least_p_value(len(ours), len(theirs)) > level:
        least = next(n for n in count(2) if intervals.least_p_value(n, n) <= level)
        return f"{text}: too few seeds to tell. It takes at least {least} of each"
    return f"{text}: these seeds cannot tell them apart"


class Comparison:
    """`settings` are in order of merit. With no `score`, it is the best that all the runs have."""

    def __init__(self, paths: Sequence[Path], score: str | None = None) -> None:
        if score not in (None, *SCORES):
            raise ConfigError(f"--score: there is no {score!r}. {suggest(str(score), SCORES)}")
        groups = [runs for group in find_groups(paths) for runs in _by_length(group).values()]
        if not groups:
            raise ConfigError("none of these runs has finished.")
        if len(envs := {x[0].config["run"].get("env") for x in groups if x[0].config}) > 1:
            names = " and ".join(sorted(map(str, envs))[:2])
            raise ConfigError(f"returns on {names} cannot be compared. Give runs of one of them.")
        every = [run for group in groups for run in group]
        self.score = score or ("late" if any(_final(run) is None for run in every) else "final")
        labels, self.title = labels_for(groups), title_for(groups)
        if len({_planned(run) for run in every} - {None}) > 1:
            labels = [
                f"{x}, {_steps(group[0]):,} steps" for x, group in zip(labels, groups, strict=True)
            ]
        settings = (
            Setting(label, np.array([_score(run, self.score) for run in group]))
            for label, group in zip(labels, groups, strict=True)
        )
        self.settings = sorted(settings, key=lambda setting: -setting.estimate.value)

    def verdicts(self) -> Iterator[str]:
        """Of all pairs, or if those are many, of the best against each other."""
        pairs = list(combinations(self.settings, 2))
        shown = (
            pairs if len(self.settings) <= _MOST_FOR_ALL_PAIRS else pairs[: len(self.settings) - 1]
        )
        return (verdict(*pair, len(pairs)) for pair in shown)


def _planned(run: Run) -> int | None:
    steps: int | None = run.config.get("run", {}).get("steps")
    return steps


def _steps(run: Run) -> int:
    return int(column(read_rows(run.table), "steps").max(initial=0))


def _by_length(group: Sequence[Run]) -> dict[int | None, list[Run]]:
    """The finished runs, with each seed once."""
    found: dict[int | None, list[Run]] = {}
    for run in group:
        planned, seed = _planned(run), run.config.get("seed")
        twins = [x for x in found.get(planned, ()) if seed is not None and x.config["seed"] == seed]
        if _steps(run) < (planned or 1):
            warn(f"{run.place} has not finished, so it is left out.")
        elif twins:
            warn(f"{run.place} repeats the seed of {twins[0].place}, so it is left out.")
        else:
            found.setdefault(planned, []).append(run)
    return found


def _final(run: Run) -> float | None:
    """One from before a run was made longer does not count."""
    steps, returns = column(rows_if_any(run.table.with_name(FINAL)), "steps", "return_mean")
    return float(returns[-1]) if len(steps) and steps[-1] >= _steps(run) else None


def _score(run: Run, score: str) -> float:
    if score == "final":
        if (found := _final(run)) is None:
            raise ConfigError(f"{run.place} has no final evaluation. Use --score late.")
        return found
    steps, returns = column(read_rows(run.table), "steps", "return_mean")
    if not len(steps):
        raise ConfigError(f"no episode ended in {run.place}, so it has no training return.")
    # Each row stands for the steps since the last one that had a return.
    start = 0.9 * steps[-1] if score == "late" else 0
    return float(np.average(returns, weights=np.diff(np.maximum(steps, start), prepend=start)))
