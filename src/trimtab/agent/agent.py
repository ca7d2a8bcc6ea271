"""The one mutable object: the calls that a loop makes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any, Literal, Self

from gymnasium import Space
from numpy.typing import ArrayLike

from trimtab.agent import calls, logs
from trimtab.agent.checkpoint import load_agent, save_agent
from trimtab.agent.core import Core
from trimtab.agent.fast_path import FastPath, open_fast_path
from trimtab.agent.imported import torch_state_dict
from trimtab.agent.policy import Policy
from trimtab.agent.queries import Queries
from trimtab.agent.table_fast_path import TableFastPath
from trimtab.agent.weights import start_core
from trimtab.algorithms.base import Algorithm
from trimtab.config.config import Config, open_config
from trimtab.data.applied import AppliedStore
from trimtab.data.store import Store
from trimtab.errors import CheckpointError, ContractError
from trimtab.files.archive import PathLike
from trimtab.learning.hindsight import GoalFunction, GoalRule
from trimtab.ranks import Ranks
from trimtab.solver import Solver, collective, mirrored, on_first_rank
from trimtab.spaces.padded import MaxSize
from trimtab.spaces.ramps import RampShape
from trimtab.spaces.spec import Array

Build = Callable[[Any], tuple[Core, Any]]
"""From a communicator or None, to a core and the caller's metadata."""


class Agent:
    """Acts in the caller's loop, stores what happens, and learns from it.

    Observations and actions have the structure of their spaces, after any leading axes. In `act`
    and `observe` each leading position is a stream: a sequence of episodes of its own.

    Args:
        algorithm: `tt.Auto()`, or settings such as `tt.PPO()`.
        seed: Makes the whole run reproducible. By default one is drawn, and kept as `seed`.
        encoder: One of `tt.encoders` or a module of your own; or a dict of those by leaf path.
        frame_stack: How many of the latest observations the networks see.
        normalize_observations: Standardise real leaves by their running statistics. "auto" does
            so for all but images and what a PyTorch module sees.
        normalize_rewards: Divide rewards by the running size of the discounted return. "auto"
            does so unless a setting of the algorithm, or a PyTorch critic, is in units of reward.
        mask: The path of the leaf that flags the legal actions.
        critic_only: The paths of leaves that the actor never sees.
        shared: The paths of leaves that all streams of a call have in common. They come with no
            leading axes, and are stored once for each call.
        ignore: The paths of leaves to drop, of any space, such as Text.
        max_size: The most items of a Sequence, or the most nodes of a Graph, or its nodes and
            edges as a pair. One such size, or a dict of them by path.
        observation_limit: Refuse an observation with a real value of larger magnitude, as one
            that is not finite is. One number, or a dict of them by leaf path.
        reward_limit: Refuse a reward of larger magnitude.
        baseline: The path of the leaf that holds an existing controller's action. The agent then
            learns a correction to it, which starts at 0.
        residual_scale: The largest correction, as a share of half the action's range. By default
            it is 0.3.
        max_change: The most that the action may move in one step: a number, one for each entry,
            or a dict of those by leaf path. An episode starts from the legal action nearest 0.
        cost_limit: Keep the mean of an episode's summed `cost` under this.
        weights: A checkpoint whose weights and normalisers to start from. All else is fresh.
        auto_update: Whether `observe` and `add` end with `update`. By default, unless `comm`.
        device: "cpu", "gpu" or "gpu:1". By default, JAX's.
        engine: What does the networks' arithmetic: "xla", "simd", or the one that is quicker.
        comm: An mpi4py communicator, over whose ranks one policy is trained.
        solver_comm: One whose ranks are a single simulation. They make every call together, and
            get the same result. Its rank 0 holds the agent, and only that rank's arguments count.
    """

    metadata: Any
    """What the loaded checkpoint was saved with, or None."""

    def __init__(
        self,
        algorithm: Algorithm,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        seed: int | None = None,
        encoder: Any = None,
        frame_stack: int = 1,
        normalize_observations: bool | Literal["auto"] = "auto",
        normalize_rewards: bool | Literal["auto"] = "auto",
        mask: str | None = None,
        critic_only: str | Sequence[str] = (),
        shared: str | Sequence[str] = (),
        ignore: str | Sequence[str] = (),
        max_size: MaxSize | Mapping[str, MaxSize] | None = None,
        observation_limit: float | Mapping[str, float] | None = None,
        reward_limit: float | None = None,
        baseline: str | None = None,
        residual_scale: float | None = None,
        max_change: ArrayLike | Mapping[str, ArrayLike] | None = None,
        cost_limit: float | None = None,
        weights: PathLike | None = None,
        auto_update: bool | None = None,
        device: str | None = None,
        engine: Literal["auto", "xla", "simd"] = "auto",
        comm: Any = None,
        solver_comm: Any = None,
    ) -> None:
        data = {
            "algorithm": algorithm,
            "observation": observation_space,
            "action": action_space,
            "seed": seed,
            "encoder": encoder,
            "frame_stack": frame_stack,
            "normalize_observations": normalize_observations,
            "normalize_rewards": normalize_rewards,
            "mask": mask,
            "critic_only": critic_only,
            "shared": shared,
            "ignore": ignore,
            "max_size": max_size,
            "observation_limit": observation_limit,
            "reward_limit": reward_limit,
            "baseline": baseline,
            "residual_scale": residual_scale,
            "max_change": max_change,
            "cost_limit": cost_limit,
            "weights": weights,
            "auto_update": auto_update,
            "device": device,
            "engine": engine,
        }
        self._open(partial(_start, lambda: nullcontext(Config.parse(data))), comm, solver_comm)

    def _open(self, build: Build, comm: Any, solver_comm: Any) -> Self:
        if solver_comm is None:
            return self._adopt(*build(comm))
        solver = Solver(solver_comm, shares_node=True)
        first_ranks = solver.first_ranks(comm)
        spread(self, solver, comm, lambda: Agent.__new__(Agent)._adopt(*build(first_ranks)))
        return self

    def _adopt(self, core: Core, metadata: Any) -> Self:
        self._core, self.metadata = core, metadata
        self._fast_path: FastPath | TableFastPath | None = None
        self._queries = Queries(core)
        return self

    @classmethod
    def from_config(
        cls,
        path: PathLike | Mapping[str, Any],
        *,
        overrides: Mapping[str, Any] | None = None,
        comm: Any = None,
        solver_comm: Any = None,
    ) -> Self:
        """Build from a YAML or JSON file, or from the same data as a dict."""
        build = partial(_start, partial(open_config, path, overrides or {}, Config))
        return cls.__new__(cls)._open(build, comm, solver_comm)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        overrides: Mapping[str, Any] | None = None,
        device: str | None = None,
        comm: Any = None,
        solver_comm: Any = None,
        allow_code: bool = False,
    ) -> Self:
        """Resume exactly where `save` left off. If the simulation starts afresh, `abandon()`.

        Args:
            overrides: Settings to change, such as `{"algorithm.learning_rate": 1e-4}`.
            allow_code: Import the modules of your own that the file names. They can do anything.
        """
        build = partial(load_agent, path, overrides, device, allow_code=allow_code)
        return cls.__new__(cls)._open(build, comm, solver_comm)

    @classmethod
    def from_sb3(
        cls,
        model: Any,
        vec_normalize: Any = None,
        *,
        overrides: Mapping[str, Any] | None = None,
        comm: Any = None,
    ) -> Self:
        """A new agent with copies of a Stable-Baselines3 model's networks and settings.

        Args:
            model: A PPO, A2C, DQN, SAC, TD3 or DDPG.
            vec_normalize: The `VecNormalize` that it was trained with, if its own env lacks that.
            overrides: Settings to change, as in `from_config`.
        """
        from trimtab.agent.sb3 import start_from_sb3

        ranks = Ranks(comm)
        with ranks.together("construction"):
            core = start_from_sb3(model, vec_normalize, overrides or {}, ranks)
        return cls.__new__(cls)._adopt(core, None)

    def set_goal_reward(self, reward: GoalFunction, terminated: GoalFunction | None = None) -> None:
        """Say what `hindsight` pays for other goals. `tt.train` does so from the environment.

        No checkpoint holds these functions, so call this after `load` too.

        Args:
            reward: As a goal environment's `compute_reward(achieved, desired, info)`. It gets
                batches if it takes them, and an empty `info`.
            terminated: As its `compute_terminated`. Without it, reaching a goal in hindsight ends
                no episode.
        """
        if (hindsight := self._core.trainer.hindsight) is None:
            raise ContractError("set_goal_reward: the algorithm's `hindsight` is not set.")
        if not callable(reward) or not (terminated is None or callable(terminated)):
            raise ContractError("set_goal_reward: expected functions of two goals and an `info`.")
        hindsight.rule = GoalRule(reward, terminated)

    def save(self, path: PathLike, *, store: bool = True, metadata: Any = None) -> None:
        """Write all state to one file, with the caller's JSON `metadata`."""
        metadata = self.metadata if metadata is None else metadata
        self._core.calls.read(save_agent, self._core, path, store, metadata)

    def act(self, obs: Any, *, ids: Any = None) -> Any:
        """Choose an action for each stream, exploring. Its outcome must go to `observe`."""
        core, fast = self._core, self._fast_path
        if fast is None or ids is not None or (action := fast.act(obs)) is None:
            return core.calls.run(self._act, obs, ids)
        return action

    def _act(self, obs: Any, ids: Any) -> Any:
        action = calls.act(self._core, obs, ids)
        if self._fast_path is None or not self._fast_path.fits():
            self._fast_path = open_fast_path(self._core)
        return action

    def observe(
        self,
        obs: Any,
        reward: Any,
        terminated: Any = False,
        truncated: Any = False,
        *,
        ids: Any = None,
        action: Any = None,
        cost: Any = None,
    ) -> None:
        """Store what followed the last action, and learn if that is due.

        Args:
            obs: The true successor. When the episode ends, that is its final observation.
            terminated: The episode is over, and nothing more could have been earned.
            truncated: The episode was cut off, so the value of `obs` still counts.
            action: What the actuator really did, if that is not what `act` returned.
            cost: The step's cost, in the reward's shape. Only a `cost_limit` makes use of it.
        """
        core, fast = self._core, self._fast_path if ids is action is cost is None else None
        if fast is None or not core.calls.run(fast.observe, obs, reward, terminated, truncated):
            core.calls.run(
                calls.observe, core, (obs, reward, terminated, truncated), ids, action, cost
            )

    def ramp(self, share: float, shape: RampShape = "linear", ids: Any = None) -> Any:
        """The actuator's value at `share` of the way from the previous action to the present one.

        It is for a solver's steps between `act` and `observe`, and changes nothing.

        Args:
            share: From 0, which gives the previous action, to 1.
            shape: "linear"; or "smooth" or "cosine", which start and end with no slope.
            ids: The streams, if `act` named them.
        """
        return self._core.calls.read(calls.ramp, self._core, share, shape, ids)

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any = False,
        truncated: Any = False,
        *,
        ids: Any = None,
        cost: Any = None,
    ) -> None:
        """Store transitions that the agent did not choose, and learn if that is due.

        These streams are apart from those of `act`. Wherever `obs` is not the `next_obs` that
        came before it, or the leading axes change, a new episode starts.
        """
        outcome = next_obs, reward, terminated, truncated
        self._core.calls.run(calls.add, self._core, obs, action, outcome, ids, cost)

    def add_store(self, store: Store, share: float | None = None) -> None:
        """Copy in recorded steps. They count towards `learning_starts`, and not as `steps`.

        With a `share` they are kept apart from `store`, are never evicted, and fill that share of
        every batch. That form is collective under MPI.
        """
        self._core.calls.run(logs.add_store, self._core, store, share)

    def imitate(self, store: Store, updates: int | None = None) -> dict[str, float]:
        """Fit the policy to the logged actions, and the critic to the logged rewards.

        From then on the agent explores near that policy, and leaves it as its critic finds cause.
        It is collective under MPI. Returns the last metrics.

        Args:
            store: The log. It is not kept: for that, call `add_store` too.
            updates: Gradient steps. By default 40 passes over the log, within 2,000 to 20,000.
        """
        return self._core.calls.run(logs.imitate, self._core, store, updates, lambda *_: None)

    def abandon(self, ids: Any = None) -> None:
        """The simulation was reset: drop pending actions, and end the episodes as truncated.

        With no `ids` that is every stream, and the next call may have new leading axes.
        """
        self._core.calls.run(calls.abandon, self._core, ids)

    def update(self, *, force: bool = False) -> dict[str, float]:
        """Run the learning that is due; with `force`, at least one round on what there is.

        Returns the metrics of what ran, which are none if nothing did.
        """
        return self._core.calls.run(calls.update, self._core, force)

    def predict(
        self,
        obs: Any,
        *,
        sample: bool = False,
        seed: int | None = None,
        history: bool = False,
        previous: Any = None,
    ) -> Any:
        """The greedy action, or with `sample` a draw. Nothing is stored, and training is unmoved.

        With `history` the last leading axis is time, oldest first, and is consumed.
        With `max_change`, `previous` is the action before each observation. A `history` without it
        is an episode from its start, in which the policy chose each action.
        """
        return self._queries.predict(obs, sample, seed, history, previous)

    def value(
        self, obs: Any, action: Any = None, *, history: bool = False, previous: Any = None
    ) -> Array:
        """V(s), or Q of the greedy action where there is no V; or with `action`, Q(s, a)."""
        return self._queries.value(obs, action, history, previous)

    def action_values(self, obs: Any, *, history: bool = False) -> Array:
        """Q of each discrete choice, on a last axis. A mask does not change these."""
        return self._queries.ask("action_values", obs, None, history)

    def policy(self) -> Policy:
        """A frozen copy for evaluation and deployment."""
        return self._queries.policy(self.metadata)

    def torch_state_dict(self, role: str = "actor", index: int = 0) -> dict[str, Any]:
        """A PyTorch network's present weights, for its module's `load_state_dict`.

        Args:
            role: "actor", "critic" or "encoder"; or "encoder/PATH" for one of several encoders.
            index: Which critic. Each network has its own encoder, and 0 is the one that acts.
        """
        return torch_state_dict(self._core.model, role, index)

    @property
    def steps(self) -> int:
        """Transitions seen, over all streams, and over all ranks as of the last `update`."""
        return self._core.progress.steps

    @property
    def updates(self) -> int:
        """Gradient steps taken."""
        return self._core.progress.updates

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of each metric."""
        return dict(self._core.metrics)

    @property
    def algorithm(self) -> Algorithm:
        """The algorithm's settings, with the sizes that the first call decided."""
        return self._core.progress.algorithm

    @property
    def config(self) -> dict[str, Any]:
        """All settings, as a config file holds them. A size is None until the first call."""
        return self._core.sized_config.to_data()

    @cached_property
    def store(self) -> Store:
        """The steps that the agent holds."""
        ring, problem = self._core.ring, self._core.problem
        return Store(ring) if problem.actuator is None else AppliedStore(ring, problem)

    @property
    def table(self) -> Array:
        """A copy of what a bandit or tabular agent has learned, by observation and action."""
        return self._core.model.table()

    @property
    def observation_space(self) -> Space[Any]:
        return self._core.problem.observation.space

    @property
    def action_space(self) -> Space[Any]:
        return self._core.problem.outer.action.space

    @property
    def mask(self) -> str | None:
        return self._core.config.mask

    @property
    def engine(self) -> str:
        """The one in use: "xla" or "simd", or "tables" for an agent without networks."""
        return self._core.model.engine_name

    @property
    def seed(self) -> int:
        return self._core.seed

    @property
    def comm(self) -> Any:
        return self._core.ranks.comm

    def __getstate__(self) -> dict[str, Any]:
        """A copy, or a pickle, goes on exactly as this agent would, and shares nothing with it."""
        return {k: v for k, v in vars(self).items() if k != "store"} | {"_fast_path": None}

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"Agent({type(self.algorithm).__name__}, {self.steps:,} steps)"


def _start(opened: Callable[[], AbstractContextManager[Config]], comm: Any) -> tuple[Core, None]:
    ranks = Ranks(comm)
    with ranks.together("construction"), opened() as config:
        return start_core(config, ranks), None


class SolverAgent(Agent):
    """What an `Agent` becomes with a `solver_comm`, so that no other pays for that in each call."""

    _solver: Solver
    _comm: Any
    act, observe, ramp, abandon = map(collective, ("act", "observe", "ramp", "abandon"))
    add, add_store, imitate, update = map(collective, ("add", "add_store", "imitate", "update"))
    predict, value, action_values = map(collective, ("predict", "value", "action_values"))
    set_goal_reward, torch_state_dict = map(collective, ("set_goal_reward", "torch_state_dict"))
    steps, updates, metrics, config = map(mirrored, ("steps", "updates", "metrics", "config"))
    observation_space, action_space = map(mirrored, ("observation_space", "action_space"))
    mask, seed, engine = map(mirrored, ("mask", "seed", "engine"))
    algorithm, store, table = map(on_first_rank, ("algorithm", "store", "table"))

    def save(self, path: PathLike, *, store: bool = True, metadata: Any = None) -> None:
        metadata = self.metadata if metadata is None else metadata
        self._solver.call("save", path, store=store, metadata=metadata)

    def policy(self) -> Policy:
        policy: Policy = self._solver.call("policy")
        policy.metadata = copy.deepcopy(self.metadata)
        return policy

    @property
    def comm(self) -> Any:
        return self._comm

    def __getstate__(self) -> dict[str, Any]:
        raise CheckpointError(
            "an agent with a `solver_comm` cannot be copied or pickled. Call save() and "
            "Agent.load() on every rank, or copy its policy()."
        )

    def __repr__(self) -> str:
        return f"Agent({self.config['algorithm']['name']}, {self.steps:,} steps)"


def spread(blank: Agent, solver: Solver, comm: Any, build: Callable[[], Agent]) -> None:
    """Make `blank` stand for the agent that the solver's first rank builds. Collective."""
    told: list[Algorithm] = []

    def facts(own: Agent) -> dict[str, Any]:
        names = ["steps", "updates", "metrics"]
        if not told:
            names += ["observation_space", "action_space", "mask", "seed", "engine", "metadata"]
        if not told or told[0] is not own.algorithm:  # Its sizes have been decided.
            told[:], names = [own.algorithm], [*names, "config"]
        return {name: getattr(own, name) for name in names}

    solver.open("construction", build, facts)
    kind = type(blank)
    blank.__class__ = SolverAgent if kind is Agent else type(kind.__name__, (kind, SolverAgent), {})
    vars(blank).update(_solver=solver, _comm=comm, metadata=solver.facts["metadata"])


def core_of(agent: Agent) -> Core:
    """The parts behind an agent, for the package's own loops."""
    if isinstance(agent, SolverAgent):
        raise ContractError(
            "an agent with a `solver_comm` cannot do this. Use one without, save it, and load "
            "that file with the solver_comm."
        )
    return agent._core
