"""What an agent answers without storing anything, and without moving training's random streams."""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from trimtab.agent.core import Core
from trimtab.agent.fast_path import QueryFastPath
from trimtab.agent.policy import Policy, Trained
from trimtab.algorithms.base import Mode, Question
from trimtab.data.ranges import beyond
from trimtab.errors import ContractError
from trimtab.learning.model import Model
from trimtab.spaces.arguments import read_seed
from trimtab.spaces.reader import Reading
from trimtab.spaces.spec import Array, Leaves, Shape

Answer = TypeVar("Answer")


class Queries:
    def __init__(self, core: Core) -> None:
        self._core = core

    @cached_property
    def _fast_path(self) -> QueryFastPath:
        return QueryFastPath(self._core.problem, self._core.checker, self._core.model)

    def __reduce__(self) -> tuple[Any, ...]:
        """A fast path is views of memory, which cannot be copied, so a copy opens its own."""
        return Queries, (self._core,)

    def predict(
        self, obs: Any, sample: bool, seed: int | None, history: bool, previous: Any = None
    ) -> Any:
        core, now = self._core, self._core.progress.now()
        rng = core.query_rng if seed is None else np.random.default_rng(read_seed(seed))
        mode: Mode = "sample" if sample else "greedy"
        plain = not history and previous is None
        if plain and (action := self._fast_path.act(obs, mode, now, rng)) is not None:
            return action
        reading = core.checker.observation(obs, actor_only=True, history=history)
        # With its history and no more, it is taken to have chosen each earlier action too.
        plays = history and previous is None and core.problem.limits_change
        reading = self._with_previous(reading, previous, needed=not plays)
        past = _History(reading, history, core.model, core.problem.frame_stack)
        familiar = core.ranges().limits() if core.problem.corrects else {}

        def choose(stacks: Leaves, carry: Array) -> tuple[Leaves, Array | None]:
            action, carried, _ = core.model.act(stacks, carry, mode, now, rng)
            if (actuator := core.problem.actuator) is not None:
                newest = [stack[:, -1] for stack in stacks]
                action = actuator.action(newest, action, beyond(familiar, newest))
            return action, carried

        return core.problem.outer.action.present(past.last(choose, plays=plays), past.leading)

    def _with_previous(self, reading: Reading, previous: Any, *, needed: bool = True) -> Reading:
        problem = self._core.problem
        if previous is None:
            if needed and problem.limits_change:
                raise ContractError(
                    "this agent has max_change, so one observation is not enough. Pass the action "
                    "before it as previous=. Or use agent.policy(), which keeps that for you."
                )
            return reading._replace(arrays=problem.with_rest(reading.arrays))
        if not problem.limits_change:
            raise ContractError("previous: only an agent with max_change sees the previous action.")
        before = self._core.checker.action(previous, reading.leading)
        return reading._replace(arrays=[*reading.arrays, *before])

    def value(self, obs: Any, action: Any, history: bool, previous: Any = None) -> Array:
        return self.ask("value" if action is None else "q_value", obs, action, history, previous)

    def ask(
        self, question: Question, obs: Any, action: Any, history: bool, previous: Any = None
    ) -> Array:
        core = self._core
        reading = core.checker.observation(obs, live=False, history=history)
        reading = self._with_previous(reading, previous)
        past = _History(reading, history, core.model, core.problem.frame_stack)
        actions = None if action is None else core.checker.action(action, past.leading)
        if actions is not None and (actuator := core.problem.actuator) is not None:
            actions = actuator.choice(past.newest, actions)
        answer = past.last(lambda stacks, carry: core.model.ask(question, stacks, carry, actions))
        return answer.reshape(past.leading + answer.shape[1:])

    def policy(self, metadata: Any) -> Policy:
        core, seed = self._core, int(self._core.query_rng.integers(2**63))
        model, metadata = core.model.frozen(), copy.deepcopy(metadata)
        trained = Trained(
            core.sized_config, core.problem, model, core.progress.steps, core.ranges()
        )
        return Policy(trained, metadata, seed, guided=core.progress.guided_from is not None)


class _History:
    """Observations whose last leading axis is time if `timed`, and otherwise single frames."""

    def __init__(self, reading: Reading, timed: bool, model: Model, depth: int) -> None:
        if not timed and (model.remembers or depth > 1):
            has = "memory" if model.remembers else f"a stack of {depth} frames"
            raise ContractError(
                f"this agent has {has}, so one observation is not enough. Pass history=True, with "
                "time as the last leading axis, oldest first. Or use agent.policy(), which keeps "
                "the history for you."
            )
        if timed and not (reading.leading and reading.leading[-1]):
            raise ContractError(
                "history=True needs a leading axis for time, with at least one observation on it."
            )
        self.leading: Shape = reading.leading[:-1] if timed else reading.leading
        self._length = reading.leading[-1] if timed else 1
        self._size = math.prod(self.leading)
        self._frames = [x.reshape(self._size, self._length, *x.shape[1:]) for x in reading.arrays]
        self._model, self._depth = model, depth

    @property
    def newest(self) -> Leaves:
        return [leaf[:, -1] for leaf in self._frames]

    def last(
        self, step: Callable[[Leaves, Array], tuple[Answer, Array | None]], *, plays: bool = False
    ) -> Answer:
        """Run `step` from stacks and carry to answer and carry, and return its last answer.

        If it `plays`, each answer is an action, and becomes the next frame's previous one.
        """
        carry = np.zeros((self._size, self._model.carry_size), np.float32)
        for time in range(0 if self._model.remembers or plays else self._length - 1, self._length):
            frames = np.maximum(np.arange(time - self._depth, time) + 1, 0)
            answer, carried = step([leaf[:, frames] for leaf in self._frames], carry)
            carry = carry if carried is None else carried
            if plays and time + 1 < self._length:
                action = cast(Leaves, answer)
                for previous, values in zip(self._frames[-len(action) :], action, strict=True):
                    previous[:, time + 1] = values
        return answer
