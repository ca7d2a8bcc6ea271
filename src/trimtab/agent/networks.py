"""The model of a network-based algorithm: its weights, and compiled forward passes."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.agent.compiled import Scalars, compiled, find_device
from trimtab.agent.config import Config
from trimtab.agent.engine import Decision, Model, Question
from trimtab.agent.normalizers import Normalizers
from trimtab.algorithms.base import Mode
from trimtab.algorithms.families import Neural
from trimtab.algorithms.learner import Context
from trimtab.errors import ContractError
from trimtab.maths.random import Random
from trimtab.maths.shapes import bucket
from trimtab.nets.network import Builder
from trimtab.nets.packing import Packed, Packing
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves

# A large batch goes through in chunks, which bounds both memory and the shapes compiled.
_CHUNK_ROWS = 2**14
_CHUNK_VALUES = 2**22


class Networks(Model):
    def __init__(self, algorithm: Neural, problem: Problem, config: Config) -> None:
        self.problem = problem
        self.device = find_device(config.device)
        builder = Builder(problem, config.encoder, np.random.default_rng(config.seed))
        self.learner = learner = algorithm.learner(builder)
        builder.review()
        self.normalizers = Normalizers(
            problem, observations=config.normalize_observations, rewards=config.normalize_rewards
        )
        self.carry_size, self.notes_size = learner.carry_size, learner.notes_size
        self.remembers = algorithm.sequence is not None
        self.packings = {name: Packing(part.module) for name, part in learner.parts.items()}
        self.weights: dict[str, Packed] = self.place(
            {name: self.packings[name].pack(part.module) for name, part in learner.parts.items()}
        )
        # The packed weights are the only ones from here on.
        learner.parts = {name: part._replace(module=None) for name, part in learner.parts.items()}
        self._acting = [name for name, part in learner.parts.items() if part.acts]
        self._scalars = Scalars([*algorithm.at(0), "warm_up"])
        self._act = {mode: compiled(partial(self._traced_act, mode)) for mode in get_args(Mode)}
        self._ask = {name: compiled(partial(self._traced_ask, name)) for name in get_args(Question)}
        values = problem.frame_stack * sum(leaf.size for leaf in problem.observation.leaves)
        self._chunk = min(_CHUNK_ROWS, bucket(_CHUNK_VALUES // max(values, 1)))

    def place(self, tree: Any) -> Any:
        """Device copies that alias no host array, since they will be donated."""
        return jax.device_put(jax.tree.map(np.array, tree), self.device)

    def unpack(self, weights: Mapping[str, Packed]) -> dict[str, Any]:
        return {name: self.packings[name].unpack(packed) for name, packed in weights.items()}

    def _traced_act(self, mode: Mode, weights: Any, scalars: Any, obs: Any, carry: Any) -> Any:
        key, now = self._scalars.unpack(scalars)
        choice = self.learner.act(
            self.unpack(weights), obs, carry, mode, Context(now, Random(key), {})
        )
        notes = [choice.notes] if mode == "explore" and self.notes_size else []
        parts = [choice.code, choice.carry, *notes]
        return jnp.concatenate([jnp.asarray(part, jnp.float32) for part in parts], axis=-1)

    def _traced_ask(
        self, question: Question, weights: Any, obs: Any, carry: Any, *action: Any
    ) -> Any:
        answer, carry = getattr(self.learner, question)(self.unpack(weights), obs, carry, *action)
        return jnp.concatenate([carry, answer.reshape(len(carry), -1)], axis=-1)

    def _run(self, function: Callable[..., Any], batch: tuple[Any, ...], steady: bool) -> Array:
        """Call `function` on `batch`, whose second item is the carry, in few distinct shapes."""
        size = len(batch[1])
        if size == 1 or (steady and size <= self._chunk):
            return np.asarray(function(*batch))
        outputs = []
        for start in range(0, max(size, 1), self._chunk):
            rows = min(size - start, self._chunk)
            chunk = jax.tree.map(partial(_padded, start=start, size=bucket(rows)), batch)
            outputs.append(np.asarray(function(*chunk))[:rows])
        return np.concatenate(outputs)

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
        weights = self.weights
        if mode != "explore":
            weights = {name: weights[name] for name in self._acting}

        def forward(obs: Any, carry: Array) -> Any:
            return self._act[mode](weights, self._scalars.pack(now, rng), obs, carry)

        output = self._run(forward, (self.normalizers.inputs(stacks), carry), steady)
        if np.count_nonzero(np.isfinite(output)) != output.size:
            _rewind(rng, draws=max(1, -(-len(carry) // self._chunk)))
            raise ContractError(
                "observation: it makes the network's output non-finite. "
                "If its values are huge, set normalize_observations=True."
            )
        code, end = self.problem.code, self.problem.code.size + self.carry_size
        return Decision(
            code.decode(output[:, : code.size]),
            output[:, code.size : end] if self.carry_size else None,
            output[:, end:] if output.shape[1] > end else None,
        )

    def ask(
        self, question: Question, stacks: Leaves, carry: Array, action: Leaves | None = None
    ) -> tuple[Array, Array]:
        code = () if action is None else (self.problem.code.encode(action),)
        answer, carry = self.answer(question, self.normalizers.inputs(stacks), carry, *code)
        return answer * np.float32(self.normalizers.reward_unit), carry

    def answer(
        self, question: Question, obs: Any, carry: Array, *code: Array
    ) -> tuple[Array, Array]:
        """As `ask`, in the networks' own terms."""
        output = self._run(partial(self._ask[question], self.weights), (obs, carry, *code), False)
        answer = output[:, self.carry_size :]
        return answer if question == "action_values" else answer[:, 0], output[:, : self.carry_size]

    def frozen(self) -> Self:
        frozen = copy.copy(self)
        frozen.weights = self.place({name: self.weights[name] for name in self._acting})
        frozen.normalizers = self.normalizers.frozen()
        return frozen

    def state(self) -> dict[str, Any]:
        return {name: self.packings[name].to_names(packed) for name, packed in self.weights.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        if missing := self.weights.keys() - state.keys():
            raise ValueError(f"it has no weights for the {' or '.join(sorted(missing))}")
        self.weights = self.place(
            {name: self.packings[name].from_names(state[name]) for name in self.weights}
        )


def _rewind(rng: np.random.Generator, draws: int) -> None:
    """Put back the key that each chunk drew, so that a refused call changes nothing."""
    bits: Any = rng.bit_generator
    state = bits.state
    # Moving the generator also drops the half of a word that it may be holding.
    bits.state = state | {"state": bits.advance(-draws).state["state"]}


def _padded(array: Array, start: int, size: int) -> Array:
    part = array[start : start + size]
    if len(part) == size:
        return part
    return np.concatenate([part, np.zeros((size - len(part), *part.shape[1:]), part.dtype)])
