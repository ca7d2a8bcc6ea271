"""`tt.estimate`: a policy's return, from a log of other policies."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from trimtab.agent.agent import Agent
from trimtab.agent.core import Core
from trimtab.agent.policy import Policy, trained_of
from trimtab.config.changes import all_of
from trimtab.config.config import Config
from trimtab.data.episodes import steps_by_episode
from trimtab.data.ring import Ring
from trimtab.data.store import Store
from trimtab.encoders import Imported, Pretrained
from trimtab.errors import ConfigError, ContractError
from trimtab.learning.neural_model import NeuralModel
from trimtab.learning.normalizers import Returns
from trimtab.learning.replay_trainer import ReplayTrainer
from trimtab.maths import histogram
from trimtab.offline.judge import Judge
from trimtab.offline.replaying import actions_of
from trimtab.ranks import Ranks
from trimtab.runs.progress import return_text
from trimtab.spaces.arguments import read_count
from trimtab.spaces.spec import Array, Leaves
from trimtab.streams.logs import account, checked_ring

_LEAST_COVERAGE = 0.9
_ALIKE = 0.1  # Of half an entry's range.
_USUAL_GAMMA = 0.99
_BLOCK, _MOST_ROWS_ASKED = 25, 4096
_UPDATES_IN_A_BACKUP, _LEAST_UPDATES, _MOST_UPDATES = 60, 2_000, 30_000
_BEHAVIOUR_PASSES, _LEAST_BEHAVIOUR_UPDATES = 60, 750


@dataclass(frozen=True)
class Estimate:
    """What a log says of a policy.

    Attributes:
        mean: The discounted return, from the first observations of the log's episodes. A time
            limit does not end it, so it is that of a plant which runs on.
        coverage: The share of the logged observations at which the log has actions like the
            policy's.
        trusted: Whether `coverage` is at least 0.9. If not, `mean` is a guess.
        gamma: The discount.
    """

    mean: float
    coverage: float
    trusted: bool
    gamma: float

    def __str__(self) -> str:
        verdict = "trusted" if self.trusted else "not trusted"
        return (
            f"discounted return {return_text(self.mean)} (gamma {self.gamma:g}), {verdict}: "
            f"the log covers {self.coverage:.0%} of the actions"
        )


def estimate(
    agent_or_policy: Any,
    store: Store,
    *,
    gamma: float | None = None,
    updates: int | None = None,
    seed: int = 0,
) -> Estimate:
    """The greedy policy's discounted return, by fitted Q evaluation on a log. Nothing is changed.

    Args:
        agent_or_policy: An `Agent`, a `Policy`, or a controller as `evaluate` takes one.
        store: The log. The more its actions vary, the more policies it can judge.
        gamma: The discount. By default the agent's own, and 0.99 for a controller.
        updates: Gradient steps. By default they grow with 1 / (1 - gamma), to 6,000 at 0.99.
        seed: Seeds the networks and their batches.
    """
    if not isinstance(store, Store):
        raise ContractError(f"estimate: expected a tt.Store, got {type(store).__name__}.")
    player = agent_or_policy.policy() if isinstance(agent_or_policy, Agent) else agent_or_policy
    config = _config(player, store, gamma, seed)
    judge: Any = config.algorithm
    horizon = 1 / max(1 - judge.gamma, 1e-9)
    usual = min(max(round(_UPDATES_IN_A_BACKUP * horizon), _LEAST_UPDATES), _MOST_UPDATES)
    updates = usual if updates is None else read_count(updates, "updates")
    if not (steps := len(store)):
        raise ContractError("estimate: the store holds no transitions.")
    for_behaviour = max(_BEHAVIOUR_PASSES * steps // judge.batch_size, _LEAST_BEHAVIOUR_UPDATES)
    every = max(updates // for_behaviour, 1)
    core = Core(config.replace(algorithm=judge.replace(behaviour_every=every)), Ranks())
    log = core.log_ring([checked_ring(store, core.problem, core.checker, "estimate")])
    fitting = _Fitting(core, log, actions_of(player, log))
    fitting.run(updates)
    rows, last = steps_by_episode(log)
    firsts, some = rows[np.append(0, last[:-1] + 1)], _spread_over(rows)
    mean = float(fitting.ask(_spread_over(firsts))[0].mean()) * core.model.normalizers.reward_unit
    covered = fitting.ask(some)[1] > 0
    if not isinstance(player, Policy) and hasattr(player, "reset"):
        # Its state has followed the logged steps, and is its own only if they were.
        covered &= fitting.repeats(some)
    coverage = float(covered.mean())
    return Estimate(mean, coverage, coverage >= _LEAST_COVERAGE, judge.gamma)


def _spread_over(rows: Array) -> Array:
    return rows[:: -(-len(rows) // _MOST_ROWS_ASKED)]


def _config(player: Any, store: Store, gamma: float | None, seed: int) -> Config:
    """The judge sees what the policy does, in the spaces that the user declared."""
    spaces = store.observation_space, store.action_space
    seen: dict[str, Any] = {}
    if isinstance(player, Policy):
        config, spaces = trained_of(player).config, (player.observation_space, player.action_space)
        gamma = config.algorithm.discount if gamma is None else gamma
        seen = {
            key: getattr(config, key)
            for key in ("frame_stack", "mask", "shared", "device", "engine")
        }
        # The judge starts afresh, and these have no first weights but those of their files.
        if not any(any(all_of(kind, config.encoder)) for kind in (Pretrained, Imported)):
            seen["encoder"] = config.encoder
    try:
        judge = Judge(gamma=_USUAL_GAMMA if gamma is None else gamma)
    except ConfigError as error:
        raise ConfigError(error.reason, ("gamma",)) from None
    given = {"observation": spaces[0], "action": spaces[1], "seed": seed}
    return Config.parse({"algorithm": judge, "normalize_rewards": True} | given | seen)


class _Fitting:
    """`actions` are the policy's own, for each row of the `log`."""

    def __init__(self, core: Core, log: Ring, actions: Leaves) -> None:
        self._core, self._log, code = core, log, core.problem.code
        # The judge's bins span -1 to 1. An entry without bounds gets those from the log.
        logged = code.encode(log.gather(log.actions, log.completed()))
        low, high = logged.min(axis=0), logged.max(axis=0)
        free = np.append(np.zeros(code.discrete, bool), ~code.bounded)
        self._centre = np.where(free, (low + high) / 2, 0).astype(np.float32)
        self._radius = np.where(free & (high > low), (high - low) / 2, 1).astype(np.float32)
        self._codes = self._scaled(code.encode(actions))
        self._trainer = cast(ReplayTrainer, core.trainer)
        self._engine = cast(NeuralModel, core.model).engine
        normalizers = core.model.normalizers
        account(log, core.ring, core.adding.writer)
        normalizers.settle(core.ranks)
        self._source = self._trainer.source_of(log)
        self._source.refresh()
        reward, ends = log.gather([log.reward, log.terminated], log.completed())
        gamma, sizes = core.config.algorithm.discount, np.abs(reward)
        # A usual return and the largest reward must both fit well into the critic's histogram.
        usual = sizes.mean() / max(1 - gamma * (1 - ends.mean()), 1 / len(reward))
        returns = cast(Returns, normalizers.returns)
        returns.unit = float(max(usual, 2 * sizes.max() / histogram.MOST)) or 1.0
        rewards, horizon = normalizers.rewards(reward), 1 / max(1 - gamma, 1e-9)
        self._now = dict(core.progress.scheduled()) | {
            "most_loss": -horizon * min(rewards.min(), 0.0),
            "most_gain": horizon * max(rewards.max(), 0.0),
        }

    def _scaled(self, code: Any) -> Any:
        return (code - self._centre) / self._radius

    def _prepared(self, batch: Any) -> Any:
        past, next_past = (
            replace(each, action=self._scaled(each.action))
            for each in (batch.past, batch.next_past)
        )
        return replace(batch, action=self._scaled(batch.action), past=past, next_past=next_past)

    def run(self, updates: int) -> None:
        optimization, rate = self._trainer.optimization, self._now["learning_rate"]
        block = optimization.block_size(_BLOCK, 2 * self._source.draws)
        for done in range(0, updates, block):
            batches, rows = self._source.draw(block, done, None, self._source.draws)
            following = self._codes[self._log.next[rows]]
            batches = replace(self._prepared(batches), _next_action=following)
            now = self._now | {"learning_rate": rate * (1 - done / updates)}
            optimization.run(batches, min(block, updates - done), self._core.rng, now)

    def repeats(self, rows: Array) -> Array:
        """Whether the policy's action at each row is about the logged one."""
        logged = self._core.problem.code.encode(self._log.gather(self._log.actions, rows))
        return np.asarray((np.abs(self._scaled(logged) - self._codes[rows]) <= _ALIKE).all(axis=1))

    def ask(self, rows: Array) -> Array:
        """The value of the policy's action at each row, and whether the log covers that action."""
        size, answers = self._source.draws, []
        for part in np.resize(rows, (-(-len(rows) // size), size)):
            batch = replace(self._prepared(self._source.unweighted(part)), action=self._codes[part])
            answers.append(self._engine.measure(batch, self._now, self._core.rng))
        return np.concatenate(answers, axis=1)[:, : len(rows)]
