"""The two halves behind an agent: a model that answers, and a trainer that changes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from trimtab.algorithms.base import Mode, Question
from trimtab.data.ring import Ring
from trimtab.errors import ContractError, TrimtabError
from trimtab.learning.hindsight import Hindsight
from trimtab.learning.normalizers import Normalizers
from trimtab.learning.progress import Progress
from trimtab.ranks import Ranks
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves

NON_FINITE_OUTPUT = (
    "observation: it makes the network's output non-finite. "
    "If its values are huge, set normalize_observations=True."
)


class ForkedError(TrimtabError):
    """An engine cannot run in this process, which was forked from one where it had run."""


class Decision(NamedTuple):
    action: Leaves
    carry: Array | None = None
    notes: Array | None = None


class ActBuffers(NamedTuple):
    """The arrays that the same streams choose from and write to, call after call."""

    stacks: Leaves
    carry: Array
    action: Leaves
    next_carry: Array
    notes: Array


class Block(NamedTuple):
    """What the agent chose, and what followed. Every array is `[steps, streams, ...]`."""

    decision: Array
    """The action's code, the carry and the notes."""
    action: Leaves
    next_obs: Leaves
    reward: Array
    terminated: Array
    truncated: Array
    shown: Leaves
    """What the next step is chosen on: `next_obs`, or a new episode's first observation."""


Chooser = Callable[[Mapping[str, float], np.random.Generator], object]
Listener = Callable[[int, int, Mapping[str, float]], object]
"""Is told the gradient steps so far, how many there will be, and the latest metrics."""
Completer = Callable[[Leaves], None]
"""Fills in, in place, what a team's frame stacks lack because nobody has acted on them yet."""


class Model(ABC):
    """Observations are flat batches of frame stacks, `[streams, frames, ...]`, as stored."""

    carry_size = 0
    """The width of a stream's state from step to step."""
    remembers = False
    """Whether that state is memory, on which even greedy actions depend."""
    notes_size = 0
    normalizers: Normalizers
    engine_name: str

    @abstractmethod
    def act(
        self,
        stacks: Leaves,
        carry: Array,
        mode: Mode,
        now: Mapping[str, float],
        rng: np.random.Generator,
        *,
        steady: bool = False,
    ) -> Decision:
        """`steady` promises that later batches have this size, so padding would be a waste."""

    def chooser(self, mode: Mode, buffers: ActBuffers) -> Chooser:
        """`act` on whatever `buffers` holds when it is called. If it raises, `rng` is unmoved."""

        def choose(now: Mapping[str, float], rng: np.random.Generator) -> None:
            before = rng.bit_generator.state
            try:
                action, carry, notes = self.act(
                    buffers.stacks, buffers.carry, mode, now, rng, steady=True
                )
                for position, leaf in enumerate(action):
                    buffers.action[position][...] = leaf
                if carry is not None:
                    buffers.next_carry[...] = carry
                if notes is not None:
                    buffers.notes[...] = notes
            except BaseException:
                rng.bit_generator.state = before
                raise

        return choose

    @abstractmethod
    def ask(
        self, question: Question, stacks: Leaves, carry: Array, action: Leaves | None = None
    ) -> tuple[Array, Array]:
        """The answer in units of reward, and the new carry."""

    def nets(self) -> dict[str, Any]:
        """The module of each part, with NumPy weights. Those that act come first."""
        return {}

    def table(self) -> Array:
        """A copy of what a bandit or tabular model has learned."""
        raise ContractError(
            "table: this agent has networks, not a table. Ask it with value() or action_values()."
        )

    @abstractmethod
    def frozen(self) -> Self:
        """A copy that training never changes, with only what acting needs."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """A tree of arrays and JSON values, with one entry for each part."""

    @abstractmethod
    def restore(self, state: Mapping[str, Any]) -> None:
        """Raises ValueError if the state does not fit."""


@dataclass(frozen=True)
class TrainingContext:
    """What a trainer works with."""

    problem: Problem
    ring: Ring
    progress: Progress
    ranks: Ranks
    rng: np.random.Generator
    seed: int


class Trainer(ABC):
    waits_for_action = False
    """Whether `act` and `abandon` can make learning due, as `observe` does."""
    changing: Sequence[object] = ()
    """The objects whose attributes `update` sets, for `undo.Calls`."""
    complete: Completer | None = None
    hindsight: Hindsight | None = None

    def acted(self, rows: Array, action: Leaves) -> None:  # noqa: B027
        """Actions were chosen on the observations in `rows`, `LOST` where an episode starts."""

    @abstractmethod
    def update(self, fresh: int, force: bool) -> dict[str, float]:
        """Run what is due, given `fresh` new transitions over all ranks. Collective."""

    def replay(self, log: Ring, share: float) -> None:
        """From now on, fill this share of each batch from `log`."""
        raise NotImplementedError

    def learn_from(
        self, log: Ring, updates: int, *, imitating: bool, listen: Listener
    ) -> dict[str, float]:
        """Take gradient steps on `log` alone, and return their last metrics. Collective."""
        raise NotImplementedError

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """What is the same on every rank."""

    @abstractmethod
    def restore(self, state: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def local_state(self) -> dict[str, Any]:
        """What belongs to this rank's store."""

    @abstractmethod
    def restore_local(self, state: Mapping[str, Any] | None) -> None:
        """None means that the store was left out, or for replay that it was dealt anew."""
