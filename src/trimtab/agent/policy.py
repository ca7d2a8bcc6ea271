"""A trained policy on its own, for evaluation and deployment."""

import copy
import secrets
from collections.abc import Mapping
from contextlib import closing
from typing import Any, Self

import numpy as np
from gymnasium import Space

from trimtab import undo
from trimtab.agent.assembly import build_model
from trimtab.agent.checkpoint import file_of, header, reopened, restore_model
from trimtab.agent.fast_path import QueryFastPath
from trimtab.agent.forked import unless_forked
from trimtab.agent.saved_config import saved_config
from trimtab.algorithms.base import Mode
from trimtab.config.config import Config
from trimtab.files.archive import ArchiveWriter, PathLike, open_archive
from trimtab.learning.model import Decision, Model
from trimtab.settings import within_memory
from trimtab.spaces.arguments import read_seed
from trimtab.spaces.problem import Problem
from trimtab.spaces.reader import Reading
from trimtab.streams.call_checker import CallChecker
from trimtab.streams.index import check_ids
from trimtab.streams.streams import Streams


class Policy:
    """A frozen copy of an agent's actor and normalisers. Get one from `agent.policy()` or `load`.

    With frame stacks or memory it keeps each stream's history: call `reset` when an episode ends.
    Without them it keeps nothing, and takes any leading axes on every call.
    """

    def __init__(
        self, config: Config, problem: Problem, model: Model, steps: int, metadata: Any, seed: int
    ) -> None:
        self._config, self._problem, self._model, self._steps = config, problem, model, steps
        self.metadata = metadata
        self._now = config.algorithm.at(steps) | {"warm_up": 0.0}
        self._checker = CallChecker(problem, normalized=config.normalize_observations)
        self._streams = Streams(problem, model.carry_size, "reset()")
        self._fast_path = QueryFastPath(problem, self._checker, model)
        self._rng, self._calls = np.random.default_rng(seed), undo.Calls(())

    @property
    def observation_space(self) -> Space[Any]:
        return self._problem.observation.space

    @property
    def action_space(self) -> Space[Any]:
        return self._problem.action.space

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
        """The greedy action, or with `sample` a draw. `seed` restarts the draws."""
        model = self._model
        rng = self._rng if seed is None else np.random.default_rng(read_seed(seed))
        mode: Mode = "sample" if sample else "greedy"
        if ids is None and (action := self._fast_path.act(obs, mode, self._now, rng)) is not None:
            self._rng = rng
            return action
        reading = self._checker.observation(obs, actor_only=True)
        if model.remembers or self._problem.frame_stack > 1:
            decision = self._calls.run(self._step, reading, ids, mode, rng)
        else:
            check_ids(ids, reading.leading)
            stacks = [leaf[:, None] for leaf in reading.arrays]
            carry = np.zeros((len(stacks[0]), model.carry_size), np.float32)
            decision = model.act(stacks, carry, mode, self._now, rng)
        self._rng = rng
        return self._problem.action.present(decision.action, reading.leading)

    def _step(self, reading: Reading, ids: Any, mode: Mode, rng: np.random.Generator) -> Decision:
        model, streams = self._model, self._streams
        call = streams.call(reading.leading, ids)
        stacks, carry = streams.pushed(call, reading.arrays)
        undo.keep_generator(rng)
        decision = model.act(stacks, carry, mode, self._now, rng)
        if call.size:
            streams.hold(call, stacks, decision.carry if model.remembers else None)
        return decision

    def reset(self, ids: Any = None) -> None:
        """Forget the history of these streams. With none named, of all, and their leading shape."""
        self._calls.run(self._streams.close, ids)

    def __copy__(self) -> Self:
        """The same policy with no history, which shares the weights."""
        seed = int(copy.deepcopy(self._rng).integers(2**63))
        return type(self)(
            self._config, self._problem, self._model, self._steps, self.metadata, seed
        )

    def _state(self) -> dict[str, Any]:
        return {"model": self._model.state(), "normalizers": self._model.normalizers.state()}

    def __getstate__(self) -> dict[str, Any]:
        """A deep copy, or a pickle, keeps the history too, and goes on with the same draws."""
        return self._state() | {
            "config": self._config,
            "steps": self._steps,
            "metadata": self.metadata,
            "streams": self._streams.state(),
            "rng": self._rng,
        }

    @unless_forked
    def __setstate__(self, state: dict[str, Any]) -> None:
        config, problem = state["config"], state["config"].problem()
        model = build_model(config, problem).frozen()
        model.restore(state["model"])
        model.normalizers.restore(state["normalizers"])
        Policy.__init__(self, config, problem, model, state["steps"], state["metadata"], 0)
        self._streams.restore(state["streams"])
        self._rng = state["rng"]

    def save(self, path: PathLike) -> None:
        """Write the policy without its streams' history."""
        manifest = header(self.config, self.metadata)
        state = {"progress": {"steps": self._steps, "sizes": {}}} | self._state()
        with closing(ArchiveWriter(path)) as writer:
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
            unshared = sum(rank["progress"]["steps"] for rank in manifest.get("ranks", ()))
            steps = progress["steps"] + unshared
            return cls(config, problem, model, steps, manifest["metadata"], secrets.randbits(63))


def model_of(policy: Policy) -> Model:
    """The model behind a policy, for the package's own use."""
    return policy._model
