"""The checks on one call's arguments that need no memory of earlier calls."""

from functools import partial
from typing import Any

import numpy as np

from trimtab.data.ring import Steps
from trimtab.errors import ContractError
from trimtab.spaces.arguments import (
    FLOAT32_MAX,
    as_array,
    flatten_flag,
    read_cost,
    read_flag,
    read_reward,
)
from trimtab.spaces.leaf_reader import Sharing
from trimtab.spaces.notation import at_text, first_index, shape_text
from trimtab.spaces.problem import Problem
from trimtab.spaces.reader import Reader, Reading
from trimtab.spaces.spec import Array, Leaves, Shape
from trimtab.streams.index import same_streams

Outcome = tuple[Any, Any, Any, Any]
"""The next observation, the reward and both flags, as the caller gave them."""


class CallChecker:
    def __init__(self, problem: Problem, *, normalized: bool | str) -> None:
        self.problem = problem = problem.outer
        self._actions = Reader(problem.action)
        reader = partial(
            Reader,
            problem.observation,
            as_float32=set(problem.critic_inputs).difference(problem.normalized(normalized)),
            shared=problem.shared,
            limits=problem.observation_limits,
        )
        self.observations = self.for_actor = reader()
        if problem.critic_only:
            self.for_actor = reader(optional=problem.critic_only)
        self.reward_limit = min(problem.reward_limit or FLOAT32_MAX, FLOAT32_MAX)
        self._first_flags = np.cumsum((0, *problem.code.counts[:-1]))

    def observation(
        self,
        obs: Any,
        *,
        actor_only: bool = False,
        live: bool = True,
        history: bool = False,
        stored: bool = False,
    ) -> Reading:
        """`live` means that an action is to be chosen, so one must be legal.

        What comes out of a store has a shared leaf in every sample. That is accepted if `stored`,
        and in questions, which store nothing.
        """
        sharing: Sharing = "sample" if stored or actor_only or not live else "once"
        reader = self.for_actor if actor_only else self.observations
        reading = reader.read(obs, None, "history" if history else sharing)
        if self.problem.mask is not None:
            self._check_mask(reading, np.array(live))
        return reading

    def where_live(self, obs: Any, live: Array) -> Reading:
        """As `observation`, for streams of which only the `live` ones need hold values."""
        reading = self.observations.read(obs, None if live.all() else ~live)
        live = flatten_flag(live, reading.leading, "live")
        if self.problem.mask is not None:
            self._check_mask(reading, live)
        return reading

    def outcome(
        self, obs: Any, reward: Any, terminated: Any, truncated: Any, *, stored: bool = False
    ) -> tuple[Reading, Steps]:
        """What followed an action. The steps' own `action` is left empty."""
        terminated = read_flag(terminated, "terminated")
        truncated = read_flag(truncated, "truncated")
        if obs is None and not terminated.ndim:
            terminated = np.broadcast_to(terminated, as_array(reward, "reward").shape)
        reading = self.observations.read(obs, terminated, "sample" if stored else "once")
        steps = Steps(
            [],
            read_reward(reward, reading.leading, self.reward_limit),
            flatten_flag(terminated, reading.leading, "terminated"),
            flatten_flag(truncated, reading.leading, "truncated"),
            reading.arrays,
        )
        if self.problem.mask is not None:
            self._check_mask(reading, ~(steps.terminated | steps.truncated))
        return reading, steps

    def costs(self, cost: Any, leading: Shape) -> Array | None:
        if cost is None and self.problem.limits_cost:
            raise ContractError(
                "cost: the agent has a cost_limit, so give each step's cost, 0 too."
            )
        return None if cost is None else read_cost(cost, leading)

    def action(self, action: Any, leading: Shape, obs: Leaves | None = None) -> Leaves:
        """An action for each observation. With `obs`, its mask must allow the action."""
        reading = self._actions.read(action)
        check_leading("action", reading.leading, leading)
        if obs is not None and (mask := self.problem.mask) is not None:
            code = self.problem.code
            chosen = code.encode(reading.arrays)[:, : code.discrete].astype(int) + self._first_flags
            flags = np.asarray(obs[mask]).reshape(len(chosen), sum(code.counts))
            if (illegal := ~np.take_along_axis(flags, chosen, axis=1).all(axis=1)).any():
                where = at_text(first_index(illegal.reshape(leading)))
                raise ContractError(
                    f"action{where}: its observation's mask forbids it. "
                    "Is the action paired with the observation that it was chosen on?"
                )
        return reading.arrays

    def _check_mask(self, reading: Reading, live: Array) -> None:
        spec, position = self.problem.observation, self.problem.mask
        assert position is not None
        leaf, values = spec.leaves[position], reading.arrays[position]
        flags = np.asarray(values).reshape(len(values), leaf.size)
        legal = flags != 0
        if leaf.kind != "binary" and (odd := legal & (flags != 1)).any():
            raise ContractError(
                f"{spec.where(leaf)}: a mask holds 1 for legal and 0 for illegal, "
                f"got {flags[odd][0]}."
            )
        stuck = live & ~np.logical_or.reduceat(legal, self._first_flags, axis=1).all(axis=1)
        if stuck.any():
            raise ContractError(
                f"{spec.where(leaf)}{at_text(first_index(stuck.reshape(reading.leading)))}: no "
                "action is legal. Allow at least one, or end the episode on this observation."
            )


def check_leading(name: str, got: Shape, expected: Shape) -> None:
    if not same_streams(got, expected):
        raise ContractError(
            f"{name}: expected the leading axes {shape_text(expected)}, as the observation has, "
            f"got {shape_text(got)}."
        )
