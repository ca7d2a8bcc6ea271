"""metrics.csv for a loop that the host owns, in the format that `trimtab train` writes."""

import itertools
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import numpy as np

from trimtab.agent.agent import Agent
from trimtab.agent.ranks import Ranks
from trimtab.agent.run_settings import RunSettings
from trimtab.agent.streams import CLOSED
from trimtab.errors import ConfigError, warn
from trimtab.runs.metrics_log import MetricsLog
from trimtab.runs.progress import Reporter
from trimtab.spaces.spec import Array

_DEFAULT_ROWS, _DEFAULT_INTERVAL = 100, 1000

Episode = tuple[int, float, int]
"""The stream, the return and the length."""


class Journal:
    """Adds up the host's episodes, and writes a row every so many steps. Only rank 0 has a path."""

    def __init__(self, agent: Agent, ranks: Ranks, path: Path | None, interval: int) -> None:
        self._agent = agent
        self._ranks = ranks
        self._path = path
        self._log = path and MetricsLog(path)
        self._interval = interval
        self._reporter = Reporter(agent)
        self._tally = _Tally(_unfinished(agent))
        # Until an update, each rank's count includes steps that the others have not heard of.
        self._steps, self._time = min(ranks.each(agent.steps)), perf_counter()

    @classmethod
    def open(cls, agent: Agent, ranks: Ranks) -> Self | None:
        """A journal if the config has `run.out`. Collective, and rank 0's config decides."""
        run = RunSettings.parse(ranks.from_root(agent.config["run"]))
        if run.out is None:
            return None
        default = -(-run.steps // _DEFAULT_ROWS) if run.steps else _DEFAULT_INTERVAL
        with ranks.together():
            path = _new_file(Path(run.out).expanduser().absolute()) if ranks.rank == 0 else None
        return cls(agent, ranks, path, run.report_every or default)

    def observed(self, reward: Any, terminated: Any, truncated: Any, ids: Any) -> None:
        self._tally.add(np.ravel(reward), np.ravel(np.logical_or(terminated, truncated)), ids)
        self.stepped()

    def abandoned(self, ids: Any) -> None:
        self._tally.drop(ids)

    def stepped(self) -> None:
        if self._ranks.size == 1:
            self.updated()

    def updated(self) -> None:
        """Collective. Only after an update do all ranks agree on whether a row is due."""
        if self._agent.steps // self._interval > self._steps // self._interval:
            self._write_row([*itertools.chain(*self._ranks.each(self._tally.take()))])

    def close(self) -> None:
        """Local, since a rank may be exiting alone."""
        if self._agent.steps > self._steps:
            self._write_row(self._tally.take())
        with suppress(OSError):
            if self._path and not self._path.stat().st_size:
                self._path.unlink()

    def _write_row(self, finished: list[Episode]) -> None:
        steps, now = self._agent.steps, perf_counter()
        report = self._reporter.report(finished, steps - self._steps, now - self._time)
        self._steps, self._time = steps, now
        if self._log:
            try:
                self._log.add(report)
            except OSError as error:  # The step is stored by now, so the call must not fail.
                warn(f"cannot write to {self._path}: {error.strerror}. Training goes on.")


class _Tally:
    """The return and length so far of each stream's episode."""

    def __init__(self, unfinished: set[int]) -> None:
        self._begun_unseen = unfinished
        self._by_position = np.zeros((2, 0))
        self._by_id: dict[int, tuple[float, int]] = {}
        self._finished: list[Episode] = []

    def add(self, rewards: Array, ended: Array, ids: Any) -> None:
        if ids is not None:
            flags = np.broadcast_to(ended, rewards.shape)
            for stream, reward, end in zip(np.ravel(ids).tolist(), rewards, flags, strict=True):
                total, length = self._by_id.pop(stream, (0.0, 0))
                if end:
                    self._finish(stream, total + float(reward), length + 1)
                else:
                    self._by_id[stream] = total + float(reward), length + 1
        elif len(rewards):
            if self._by_position.shape[1] != len(rewards):
                self._by_position = np.zeros((2, len(rewards)))
            returns, lengths = self._by_position
            returns += rewards
            lengths += 1
            if np.count_nonzero(ended):
                for stream in np.flatnonzero(np.broadcast_to(ended, rewards.shape)).tolist():
                    self._finish(stream, float(returns[stream]), int(lengths[stream]))
                    returns[stream] = lengths[stream] = 0

    def _finish(self, stream: int, total: float, length: int) -> None:
        if stream not in self._begun_unseen:
            self._finished.append((stream, total, length))
        self._begun_unseen.discard(stream)

    def drop(self, ids: Any) -> None:
        if ids is None:
            self._begun_unseen, self._by_position, self._by_id = set(), np.zeros((2, 0)), {}
            return
        for stream in np.ravel(ids).tolist():
            self._begun_unseen.discard(stream)
            self._by_id.pop(stream, None)
            if 0 <= stream < self._by_position.shape[1]:
                self._by_position[:, stream] = 0

    def take(self) -> list[Episode]:
        finished, self._finished = self._finished, []
        return finished


def _unfinished(agent: Agent) -> set[int]:
    """The streams that a checkpoint left in mid-episode: their ids, or else their positions."""
    state = agent._core.acting.streams.state()
    slots, roster = np.flatnonzero(state["tables"]["phase"] != CLOSED), state["roster"]
    return set((roster["ids"][slots] if roster["named"] else slots).tolist())


def _new_file(folder: Path) -> Path:
    """The first of metrics.csv, metrics-2.csv, ... that is free, so that no log is ever lost."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = folder / ("metrics.csv" if number == 1 else f"metrics-{number}.csv")
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                break
    except OSError as error:
        raise ConfigError(f"cannot write to {folder}: {error.strerror}.", ("run", "out")) from None
    return path
