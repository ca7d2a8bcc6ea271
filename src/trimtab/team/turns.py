"""The order of time across agents: all who are in play act together, and then all observe."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trimtab.errors import ContractError
from trimtab.ranks import Ranks
from trimtab.spaces.notation import shape_text
from trimtab.spaces.spec import Array, Shape
from trimtab.team.config import Name


def any_agent(flags: Mapping[str, Array]) -> Array:
    """The copies in which a flag is set."""
    return np.asarray(np.concatenate(list(flags.values()), axis=1).any(axis=1))


class Turns:
    """Flags are `[copies, seats]`, by role."""

    def __init__(self, agents: Mapping[str, Sequence[Name]]) -> None:
        self._agents = agents
        self.steps = self.unshared = 0
        """Of the environment, over all copies; and those that other ranks have not heard of."""
        self.clear()

    def clear(self) -> None:
        self.leading: Shape | None = None
        self.acted: dict[str, Array] = {}
        """Whose actions wait for their outcomes. Empty between steps."""
        self._open: dict[str, Array] = {}

    def expect_act(self, leading: Shape, live: Mapping[str, Array]) -> None:
        if self.acted:
            raise ContractError(
                "act: the last actions still wait for their outcomes. All agents act in one call, "
                "and observe follows it. If the simulation was reset, call abandon()."
            )
        if not (playing := any_agent(live)).any() or self.leading is None:
            return
        if leading != self.leading:
            raise ContractError(
                f"observation: earlier calls fixed the leading axes as {shape_text(self.leading)}, "
                f"and this one has {shape_text(leading)}. To change them, call abandon() first."
            )
        for role, going in self._open.items():
            if (missing := going & ~live[role] & playing[:, None]).any():
                copy, seat = np.argwhere(missing)[0]
                where = f" in copy {copy}" if math.prod(leading) > 1 else ""
                raise ContractError(
                    f"act: agent {self._agents[role][seat]!r}{where} is in mid-episode, and has "
                    "no observation. If it has left, say so in observe, with terminated=."
                )

    def act(self, leading: Shape, live: dict[str, Array]) -> None:
        self.leading, self.acted = leading, live

    def expect_outcome(self) -> Shape:
        if self.leading is None or not self.acted:
            raise ContractError(
                "observe: no action waits for an outcome. Call act first. An episode's first "
                "observations go to act, not to observe."
            )
        return self.leading

    def observe(self, going_on: Mapping[str, Array]) -> None:
        self.count(int(any_agent(self.acted).sum()))
        self._open = {
            role: np.where(acted, going_on[role], self._open.get(role, False))
            for role, acted in self.acted.items()
        }
        self.acted = {}

    def count(self, steps: int) -> None:
        self.steps += steps
        self.unshared += steps

    def share(self, ranks: Ranks) -> None:
        """Collective."""
        if ranks.size > 1:
            self.steps += int(ranks.sum(np.array([self.unshared]))[0]) - self.unshared
        self.unshared = 0

    def state(self) -> dict[str, Any]:
        return {"leading": self.leading, "acted": self.acted, "open": self._open}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.leading = None if state["leading"] is None else tuple(state["leading"])
        self.acted, self._open = state["acted"], state["open"]
