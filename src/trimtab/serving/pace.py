"""Learning in short pieces between requests, at the ratio to steps that the settings give."""

import sys
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from trimtab.agent.core import Core
from trimtab.algorithms.table_family import TableAlgorithm
from trimtab.spaces.spec import Array

_LEAST_LEAD, _LEAD_PER_STREAM, _LEAD_IN_ROUNDS = 64, 4, 2


class Pace(ABC):
    """When the served agent learns, and how far its clients may run ahead.

    Attributes:
        owed: Gradient steps that are due. A checkpoint notes them beside the agent's own state.
        rounds: The rollouts whose learning has begun. A step's age is counted in these.
    """

    owed = rounds = 0

    @property
    def is_between_rounds(self) -> bool:
        """Whether a checkpoint would now lose no learning."""
        return True

    @abstractmethod
    def room(self) -> int:
        """How many more steps may be stored before learning has to catch up."""

    def leave_out(self, rows: Array) -> None:  # noqa: B027
        """These steps are too old to learn from."""

    @abstractmethod
    def advance(self) -> bool:
        """Do one piece of what is due, if anything is."""


def pace_for(core: Core, owed: int) -> Pace:
    """It takes the timing of `core`'s updates over."""
    algorithm = core.config.algorithm
    core.auto_update = isinstance(algorithm, TableAlgorithm)
    if core.auto_update:
        return _Tables()
    trainer: Any = core.trainer
    trainer.optimization.singly = True
    return _Rollouts(core, trainer) if algorithm.learns_once else _Replay(core, trainer, owed)


class _Tables(Pace):
    """A table learns within each call."""

    def room(self) -> int:
        return sys.maxsize

    def advance(self) -> bool:
        return False


class _Replay(Pace):
    """Clients may lead by a few rounds. From there each gradient step lets its share in."""

    def __init__(self, core: Core, trainer: Any, owed: int) -> None:
        self._core, self._trainer, self.owed = core, trainer, owed

    def _count(self) -> Any:
        progress = self._core.progress
        settings: Any = progress.algorithm
        if progress.unshared:
            rounds = self._trainer.cadence.rounds(progress.share(), False)
            self.owed += rounds * settings.gradient_steps
        return settings

    def room(self) -> int:
        settings, progress = self._count(), self._core.progress
        every: int = settings.train_every
        lead = max(_LEAST_LEAD, _LEAD_PER_STREAM * progress.width, _LEAD_IN_ROUNDS * every)
        return int(lead - self.owed * every // settings.gradient_steps - progress.steps % every)

    def advance(self) -> bool:
        self._count()
        if not self.owed:
            return False
        self._core.metrics = self._core.metrics | self._trainer.learn(1, 1)
        self.owed -= 1
        return True


class _Rollouts(Pace):
    """The next rollout is gathered while the last is learned from."""

    def __init__(self, core: Core, trainer: Any) -> None:
        self._core, self._trainer = core, trainer
        self._round: Any = None
        self._share_done = 0.0

    @property
    def is_between_rounds(self) -> bool:
        return self._round is None

    def room(self) -> int:
        missing: int = self._trainer.cadence.missing
        if self._round is None:
            return missing
        # The second half comes in as learning goes on, so that quick clients slow down evenly.
        rollout = self._core.progress.algorithm.rollout or 0
        return missing - int(rollout * (1 - self._share_done) / 2)

    def leave_out(self, rows: Array) -> None:
        backlog = self._trainer.source.backlog
        backlog.hold(np.setdiff1d(backlog.take(), rows, assume_unique=True))
        self._trainer.cadence.owed -= len(rows)

    def advance(self) -> bool:
        if self._round is None:
            if not self._trainer.cadence.rounds(self._core.progress.share(), False):
                return False
            self._round, self.rounds = self._trainer.round(), self.rounds + 1
        try:
            self._share_done = next(self._round)
        except StopIteration as end:
            self._round, self._core.metrics = None, self._core.metrics | end.value
        return True
