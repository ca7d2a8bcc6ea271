"""The two-step game of Rashid et al. (2018), with PettingZoo's Parallel API."""

from collections.abc import Mapping
from typing import Any, ClassVar

from gymnasium.spaces import Discrete

from trimtab.errors import ContractError

_START, _SAFE, _RISKY = range(3)
_SAFE_PAYOFF = 7.0
_RISKY_PAYOFFS = ((0.0, 1.0), (1.0, 8.0))

ByAgent = dict[str, Any]


class TwoStep:
    """The first agent picks a game, and then both play it. Each gets half of the payoff.

    The safe game pays 7 whatever they do. The risky one pays 8 if both choose 1, 1 if one does,
    and otherwise 0. `agent_0` observes the stage (start, safe, risky), and `agent_1` that plus 3.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "trimtab/TwoStep-v0"}

    def __init__(self) -> None:
        self.possible_agents = ["agent_0", "agent_1"]
        self.agents: list[str] = []
        self.state_space: Any = Discrete(3)
        self._observation_space: Any = Discrete(6)
        self._action_space: Any = Discrete(2)
        self._stage = _START

    def observation_space(self, agent: str) -> Any:
        return self._observation_space

    def action_space(self, agent: str) -> Any:
        return self._action_space

    @property
    def unwrapped(self) -> "TwoStep":
        return self

    def state(self) -> int:
        return self._stage

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self.agents, self._stage = list(self.possible_agents), _START
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        if not (agents := self.agents):
            raise ContractError("step: no game is under way. Call reset first.")
        if any(actions.get(agent) not in (0, 1) for agent in agents):
            raise ContractError(f"step: expected 0 or 1 for each of {agents}, got {actions}.")
        first, second = (int(actions[agent]) for agent in agents)
        payoff = 0.0
        if self._stage == _START:
            self._stage = _RISKY if first else _SAFE
        else:
            payoff = _SAFE_PAYOFF if self._stage == _SAFE else _RISKY_PAYOFFS[first][second]
            self.agents = []
        each = (dict.fromkeys(agents, value) for value in (payoff / 2, not self.agents, False))
        return self._observations(), *each, {agent: {} for agent in agents}

    def close(self) -> None:
        pass

    def _observations(self) -> ByAgent:
        return {"agent_0": self._stage, "agent_1": self._stage + 3}
