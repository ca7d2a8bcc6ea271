"""A trained policy on its own, for evaluation and deployment."""

import copy
import secrets
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from trimtab import undo
from trimtab.agent.assembly import build_model, no_ranges
from trimtab.agent.checkpoint import file_of, header, reopened, restore_model, saved_ranges
from trimtab.agent.fast_path import QueryFastPath
from trimtab.agent.forked import unless_forked
from trimtab.agent.imported import put_graphs, torch_state_dict
from trimtab.agent.saved_config import saved_config
from trimtab.algorithms.base import Mode
from trimtab.config.config import Config
from trimtab.data.ranges import Ranges, beyond
from trimtab.errors import ContractError, warn
from trimtab.files.archive import ArchiveWriter, PathLike, open_archive
from trimtab.learning.model import Model
from trimtab.settings import within_memory
from trimtab.spaces.actuator import at_rest
from trimtab.spaces.arguments import read_seed
from trimtab.spaces.problem import Problem
from trimtab.spaces.ramps import RampShape, ramp_weight, ramped
from trimtab.spaces.reader import Reading
from trimtab.spaces.spec import Array, Leaves
from trimtab.streams.call_checker import CallChecker
from trimtab.streams.index import check_ids
from trimtab.streams.moves import Moves
from trimtab.streams.streams import CLOSED, Streams

_FEW_STEPS = 100
"""So few span too little for a warning about their range to mean anything."""


class Trained(NamedTuple):
    """What a policy is made of. Its copies share all of it."""

    config: Config
    problem: Problem
    model: Model
    steps: int
    ranges: Ranges


class Policy:
    """A frozen copy of an agent's actor and normalisers. Get one from `agent.policy()` or `load`.

    With frame stacks, memory or `max_change` it keeps each stream's history: call `reset` when an
    episode ends. Without them it takes any leading axes on every call.
    """

    def __init__(self, trained: Trained, metadata: Any, seed: int, *, guided: bool = False) -> None:
        """A `guided` one is of an agent that explores near a log's actions or a baseline."""
        self._trained, self.metadata, self._guided = trained, metadata, guided
        self._config, self._problem, self._model = config, problem, model = trained[:3]
        now = config.algorithm.at(trained.steps) | {"warm_up": 0.0}
        self._now = config.algorithm._narrowed(now, problem.near_sigma) if guided else now
        self._checker = CallChecker(problem, normalized=config.normalize_observations)
        self._familiar = trained.ranges.limits()
        self._warns = not 0 < trained.steps < _FEW_STEPS
        limited = problem.outer.action.leaves if problem.limits_change else ()
        tables = {f"action/{i}": (leaf.shape, leaf.dtype) for i, leaf in enumerate(limited)}
        self._streams = Streams(problem, model.carry_size, "reset()", tables)
        self._actions, self._moves = list(tables), Moves()
        self._fast_path = QueryFastPath(problem, self._checker, model, self._familiar)
        self._rng, self._calls = np.random.default_rng(seed), undo.Calls(())

    @property
    def observation_space(self) -> Space[Any]:
        return self._problem.observation.space

    @property
    def action_space(self) -> Space[Any]:
        return self._problem.outer.action.space

    @property
    def mask(self) -> str | None:
        return self._config.mask

    @property
    def config(self) -> dict[str, Any]:
        """The agent's settings, in the form of a config file."""
        return self._config.to_data()

    def act(
        self, obs: Any, *, ids: Any = None, sample: bool = False, seed: int | None = None
    ) -> Any:
        """The greedy action, or with `sample` a draw. `seed` restarts the draws.

        The first observation that is `unfamiliar` earns a warning. With a `baseline`, each such
        observation gets the controller's own action.
        """
        model, problem = self._model, self._problem
        rng = self._rng if seed is None else np.random.default_rng(read_seed(seed))
        mode: Mode = "sample" if sample else "greedy"
        if ids is None and (action := self._fast_path.act(obs, mode, self._now, rng)) is not None:
            self._rng, self._moves = rng, self._moves.then((), self._fast_path.last_action())
            return action
        reading = self._checker.observation(obs, actor_only=True)
        unfamiliar = beyond(self._familiar, reading.arrays)
        if self._warns and unfamiliar.any():
            self._warn(reading)
        if model.remembers or problem.frame_stack > 1 or problem.limits_change:
            action = self._calls.run(self._step, reading, ids, mode, rng, unfamiliar)
        else:
            check_ids(ids, reading.leading)
            frames = problem.with_rest(reading.arrays)
            carry = np.zeros((len(unfamiliar), model.carry_size), np.float32)
            action = model.act([x[:, None] for x in frames], carry, mode, self._now, rng).action
            if problem.actuator is not None:
                action = problem.actuator.action(frames, action, unfamiliar)
        kept = [leaf.copy() for leaf in action]
        self._rng = rng
        self._moves = self._moves.then(reading.leading, kept) if ids is None else Moves()
        return problem.outer.action.present(action, reading.leading)

    def _step(
        self, reading: Reading, ids: Any, mode: Mode, rng: np.random.Generator, unfamiliar: Array
    ) -> Leaves:
        model, streams, actuator = self._model, self._streams, self._problem.actuator
        call, frames = streams.call(reading.leading, ids), self._problem.with_rest(reading.arrays)
        going = streams.phase[call.slots] != CLOSED
        for previous, name in zip(frames[streams.given :], self._actions, strict=False):
            previous[going] = streams.tables[name][call.only(going)]
        stacks, carry = streams.pushed(call, frames)
        undo.keep_generator(rng)
        action, carry_on, _ = model.act(stacks, carry, mode, self._now, rng)
        action = action if actuator is None else actuator.action(frames, action, unfamiliar)
        if call.size:
            streams.hold(call, stacks, carry_on if model.remembers else None)
            for name, values in zip(self._actions, action, strict=False):
                streams.tables[name][call.slots] = values
        return action

    def _warn(self, reading: Reading) -> None:
        found = self._trained.ranges.first_beyond(self._problem.observation, reading)
        then = "gives the baseline's action" if self._problem.corrects else "acts all the same"
        warn(
            f"{found}, so the policy knows nothing of it. It {then}, and will not warn again. "
            "policy.unfamiliar(obs) tests any observation."
        )
        self._warns = False

    def unfamiliar(self, obs: Any) -> NDArray[np.bool_]:
        """For each observation, whether a real entry is far outside its range in training.

        Far is more than half that range's width. Images are not tested.
        """
        reading = self._checker.observation(obs, actor_only=True, live=False)
        return beyond(self._familiar, reading.arrays).reshape(reading.leading)

    def ramp(self, share: float, shape: RampShape = "linear", ids: Any = None) -> Any:
        """As `Agent.ramp`, on the way to the last action. `ids` need a policy with `max_change`."""
        weight, spec, streams = ramp_weight(share, shape), self._problem.outer.action, self._streams
        leading, previous, present = self._moves
        if self._problem.limits_change:
            call, present = streams.index.known(ids), None
            if call is not None and (streams.phase[call.slots] != CLOSED).all():
                leading, previous = call.leading, streams.newest(call)[streams.given :]
                present = [streams.tables[name][call.slots] for name in self._actions]
        elif ids is not None:
            raise ContractError("ids: only a policy with max_change keeps named streams' actions.")
        if leading is None or present is None:
            raise ContractError("ramp: there is no present action. Call act first.")
        previous = previous or at_rest(spec, len(present[0]))
        return spec.present(ramped(spec, previous, present, weight), leading)

    def reset(self, ids: Any = None) -> None:
        """Forget the history of these streams. With none named, of all, and their leading shape."""
        self._calls.run(self._streams.close, ids)
        self._moves = self._moves.without(ids, self._problem.outer.action)

    def torch_state_dict(self, role: str = "actor") -> dict[str, Any]:
        """As `Agent.torch_state_dict`, for the networks that act."""
        return torch_state_dict(self._model, role)

    @property
    def scaling(self) -> dict[str, tuple[Array, Array]]:
        """The mean and deviation of each normalised leaf, by its path.

        Networks are given `(x - mean) / deviation`, clipped to ±10.
        """
        leaves, running = self._problem.observation.leaves, self._model.normalizers.leaves
        return {leaves[i].name: (x.mean.copy(), 1 / x.scale) for i, x in running.items()}

    def __copy__(self) -> Self:
        """The same policy with no history, which shares the weights."""
        seed = int(copy.deepcopy(self._rng).integers(2**63))
        return type(self)(self._trained, self.metadata, seed, guided=self._guided)

    def _state(self) -> dict[str, Any]:
        return {
            "model": self._model.state(),
            "normalizers": self._model.normalizers.state(),
            "ranges": self._trained.ranges.state(),
        }

    def __getstate__(self) -> dict[str, Any]:
        """A deep copy, or a pickle, keeps the history too, and goes on with the same draws."""
        return self._state() | {
            "config": self._config,
            "steps": self._trained.steps,
            "guided": self._guided,
            "metadata": self.metadata,
            "streams": self._streams.state(),
            "moves": self._moves,
            "rng": self._rng,
        }

    @unless_forked
    def __setstate__(self, state: dict[str, Any]) -> None:
        config, problem = state["config"], state["config"].problem()
        model = build_model(config, problem).frozen()
        model.restore(state["model"])
        model.normalizers.restore(state["normalizers"])
        ranges = no_ranges(config, problem).restored(state["ranges"])
        trained = Trained(config, problem, model, state["steps"], ranges)
        Policy.__init__(self, trained, state["metadata"], 0, guided=state["guided"])
        self._streams.restore(state["streams"])
        self._rng, self._moves = state["rng"], state["moves"]

    def save(self, path: PathLike) -> None:
        """Write the policy without its streams' history."""
        manifest = header(self.config, self.metadata)
        since = 0 if self._guided else None
        progress = {"steps": self._trained.steps, "sizes": {}, "guided_from": since}
        state = {"progress": progress} | self._state()
        with closing(ArchiveWriter(path)) as writer:
            manifest |= put_graphs(writer, self._config)
            writer.finish("policy", manifest | {"state": writer.put("state", state)})

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        overrides: Mapping[str, Any] | None = None,
        device: str | None = None,
        allow_code: bool = False,
    ) -> Self:
        """Open a saved policy, or the policy of a saved agent. The options are `Agent.load`'s."""
        path = file_of(path)
        with open_archive(path, "policy", "agent") as first:
            config = saved_config(first, path, overrides, device, allow_code, Config)
        with within_memory():
            problem = config.problem()
            model = build_model(config, problem).frozen()
        with reopened(first, path) as archive:
            manifest = archive.manifest
            restore_model(model, archive, manifest["state"])
            progress = manifest["state"]["progress"]
            config = config.replace(algorithm=config.algorithm.with_sizes(progress["sizes"]))
            ranks, blank = manifest.get("ranks", ()), no_ranges(config, problem)
            steps = progress["steps"] + sum(rank["progress"]["steps"] for rank in ranks)
            parts = (manifest["state"], *ranks)
            ranges = blank.joined(saved_ranges(blank, archive, part) for part in parts)
            trained = Trained(config, problem, model, steps, ranges)
            guided = progress.get("guided_from") is not None
            return cls(trained, manifest["metadata"], secrets.randbits(63), guided=guided)


def trained_of(policy: Policy) -> Trained:
    """The parts behind a policy, for the package's own use."""
    return policy._trained


def quiet_copy(policy: Policy) -> Policy:
    """For trying a policy out, where new ground is to be expected and is no cause for a warning."""
    quiet = copy.copy(policy)
    quiet._warns = False
    return quiet
