"""The model of a network-based algorithm: its weights, and the answers that they give."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from trimtab.algorithms.base import Mode
from trimtab.algorithms.families import Neural
from trimtab.config.config import Config
from trimtab.engines.xla.chooser import QuickChooser, suits
from trimtab.engines.xla.devices import find_device
from trimtab.engines.xla.forward import ActCall, ask_call, refuse_output
from trimtab.engines.xla.program_cache import programs_for
from trimtab.engines.xla.shared_leaves import Chunks
from trimtab.learning.engine import ActBuffers, Chooser, Decision, Model, Question
from trimtab.learning.normalizers import Normalizers
from trimtab.maths.shapes import bucket
from trimtab.nets.network import Builder
from trimtab.nets.packing import Packed
from trimtab.spaces.problem import Problem
from trimtab.spaces.shared import Shared
from trimtab.spaces.spec import Array, Leaves


class Networks(Model):
    def __init__(self, algorithm: Neural, problem: Problem, config: Config) -> None:
        self.problem = problem
        self.device = find_device(config.device)
        builder = Builder(problem, config.encoder, np.random.default_rng(config.seed))
        learner = algorithm.learner(builder)
        builder.review()
        self._chunks = Chunks(problem, [part.module for part in learner.parts.values()])
        self.blueprint, weights = programs_for(algorithm, problem, learner, self.device)
        self.packings = self.blueprint.packings
        self.weights: dict[str, Packed] = self.place(weights)
        self.normalizers = Normalizers(
            problem, observations=config.normalize_observations, rewards=config.normalize_rewards
        )
        self.carry_size, self.notes_size = learner.carry_size, learner.notes_size
        self.remembers = algorithm.sequence is not None
        self._acting = tuple(name for name, part in learner.parts.items() if part.acts)
        self._act_calls: dict[tuple[Mode, int], ActCall] = {}

    def place(self, tree: Any) -> Any:
        """Device copies that alias no host array, since they will be donated."""
        return jax.device_put(jax.tree.map(np.array, tree), self.device)

    def unpack(self, weights: Mapping[str, Packed]) -> dict[str, Any]:
        return self.blueprint.unpack(weights)

    def acting_parts(self, mode: Mode) -> tuple[str, ...]:
        """The parts that choosing needs. While exploring, a critic's memory must keep up too."""
        return tuple(self.weights) if mode == "explore" and self.remembers else self._acting

    def _run(self, function: Callable[..., Any], batch: tuple[Any, ...]) -> Array:
        """Call `function` on `batch`, whose second item is the carry, in few distinct shapes."""
        size = len(batch[1])
        if size == 1:
            return np.asarray(function(*batch))
        outputs, most = [], self._chunks.rows_for(batch[0])
        for start in range(0, max(size, 1), most):
            rows = min(size - start, most)
            chunk = jax.tree.map(partial(_padded, start=start, size=_padded_size(rows)), batch)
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
        inputs, size = self.normalizers.inputs(stacks), len(carry)
        if size == 1 or (steady and size <= self._chunks.rows_for(inputs)):
            output = self._choose(mode, now, rng, inputs, carry)
        else:
            output = self._run(partial(self._choose, mode, now, rng), (inputs, carry))
        if np.count_nonzero(np.isfinite(output)) != output.size:
            refuse_output(rng, draws=max(1, -(-size // self._chunks.rows_for(inputs))))
        code, end = self.problem.code, self.problem.code.size + self.carry_size
        return Decision(
            code.decode(output[:, : code.size]),
            output[:, code.size : end] if self.carry_size else None,
            output[:, end:] if output.shape[1] > end else None,
        )

    def _choose(
        self,
        mode: Mode,
        now: Mapping[str, float],
        rng: np.random.Generator,
        inputs: tuple[Array, ...],
        carry: Array,
    ) -> Array:
        arrays = (*inputs, carry)
        return self._act_call(mode, arrays)(self.weights, arrays, now, rng)

    def _act_call(self, mode: Mode, arrays: tuple[Array, ...]) -> ActCall:
        if (call := self._act_calls.get(key := (mode, len(arrays[-1])))) is None:
            call = ActCall(self.blueprint, mode, self.acting_parts(mode), arrays)
            self._act_calls[key] = call
        return call

    def chooser(self, mode: Mode, buffers: ActBuffers) -> Chooser:
        call = self._act_call(mode, (*self.normalizers.inputs(buffers.stacks), buffers.carry))
        if suits(self, call, buffers):
            return QuickChooser(self, call, buffers)
        return super().chooser(mode, buffers)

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
        call = partial(ask_call(self.blueprint, question), self.weights)
        output = self._run(call, (obs, carry, *code))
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


def _padded_size(rows: int) -> int:
    """A power of two, until that would waste more time than a few more shapes cost."""
    return min(bucket(rows), -(-rows // 2048) * 2048)


def _padded(array: Any, start: int, size: int) -> Any:
    if isinstance(array, Shared):
        values = array.values if len(array.values) else _padded(array.values, 0, 1)
        return Shared(values, _padded(array.index, start, size))
    part = array[start : start + size]
    if len(part) == size:
        return part
    return np.concatenate([part, np.zeros((size - len(part), *part.shape[1:]), part.dtype)])
