"""An engine of traced programs: its state, and which compiled program serves each call."""

import copy
from abc import abstractmethod
from array import array
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from trimtab.algorithms.base import Mode, Question
from trimtab.engines.xla.chooser import QuickChooser, suits
from trimtab.engines.xla.devices import find_device, place, refuse_if_forked
from trimtab.engines.xla.forward import ActCall, ask_call
from trimtab.engines.xla.program_cache import ProgramCache, cache_for, largest_product
from trimtab.engines.xla.scalars import put_back
from trimtab.engines.xla.shared_leaves import Chunks
from trimtab.engines.xla.steps import GradientSteps, Held, RowsPacket
from trimtab.errors import ContractError
from trimtab.learning.descent import state_from_names, state_to_names
from trimtab.learning.engine import Collector, Engine, Now, Tally
from trimtab.learning.guidance import Guide
from trimtab.learning.model import NON_FINITE_OUTPUT, ActBuffers, Chooser, Decision
from trimtab.learning.normalizers import Normalizers
from trimtab.learning.programs import Programs, Weights
from trimtab.learning.transition_cache import Rows
from trimtab.maths.shapes import bucket
from trimtab.spaces.shared import Shared
from trimtab.spaces.spec import Array

if TYPE_CHECKING:
    from trimtab.learning.simulator import Simulator

_floats = partial(np.array, dtype=np.float32)


class TracedEngine(Engine):
    """A step makes new arrays and donates none, so an interrupted one has destroyed nothing."""

    held: Held

    def __init__(self, programs: Programs, weights: Weights, device: str | None) -> None:
        self.device = find_device(device)
        modules = list(programs.unpack(weights).values())
        self.cache = self._cache_for(programs, largest_product(modules))
        self.programs = self.cache.programs
        self._chunks = Chunks(programs.problem, modules)
        self._steps: GradientSteps = self.cache.get(GradientSteps)
        self._hold(weights, None)
        self._act_calls: dict[tuple[Mode, int], ActCall] = {}
        self._packet: RowsPacket | None = None
        self._read: Any = memoryview if self.device.platform == "cpu" else np.asarray
        # Inside a loop, a CPU's convolutions run several times slower, and many leaves compile so.
        convolves = any(getattr(x, "ndim", 0) > 2 for x in jax.tree.leaves(modules))
        slow_convolutions = convolves and self.device.platform == "cpu"
        self.prefers_single_steps = slow_convolutions or self.cache.has_many_leaves

    @abstractmethod
    def _cache_for(self, programs: Programs, largest: float) -> ProgramCache: ...

    @abstractmethod
    def _place(self, tree: Any) -> Any:
        """Copies, as the cache's programs take them."""

    # Answers

    def acting_parts(self, mode: Mode) -> tuple[str, ...]:
        """The parts that choosing needs. While exploring, a critic's memory must keep up too."""
        programs = self.programs
        everything = mode == "explore" and programs.remembers
        return tuple(programs.packings) if everything else programs.acting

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
        self, obs: Any, carry: Array, mode: Mode, now: Now, rng: np.random.Generator, steady: bool
    ) -> Decision:
        def choose(obs: Any, carry: Array) -> Array:
            arrays = (*obs, carry)
            return self._act_call(mode, arrays)(self.held.weights, arrays, now, rng)

        size, most = len(carry), self._chunks.rows_for(obs)
        output = choose(obs, carry) if steady and size <= most else self._run(choose, (obs, carry))
        if np.count_nonzero(np.isfinite(output)) != output.size:
            put_back(rng, max(1, -(-size // most)))
            raise ContractError(NON_FINITE_OUTPUT)
        code = self.programs.problem.code
        end = code.size + self.programs.carry_size
        return Decision(
            code.decode(output[:, : code.size]),
            output[:, code.size : end] if end > code.size else None,
            output[:, end:] if output.shape[1] > end else None,
        )

    def _act_call(self, mode: Mode, arrays: tuple[Array, ...]) -> ActCall:
        refuse_if_forked()
        if (call := self._act_calls.get(key := (mode, len(arrays[-1])))) is None:
            call = ActCall(self.cache, mode, self.acting_parts(mode), arrays)
            self._act_calls[key] = call
        return call

    def bind_act(self, mode: Mode, buffers: ActBuffers, normalizers: Normalizers) -> Chooser | None:
        call = self._act_call(mode, (*normalizers.inputs(buffers.stacks), buffers.carry))
        code, on_host = self.programs.problem.code, self.device.platform == "cpu"
        if not suits(code, call, buffers):
            return None
        return QuickChooser(call, lambda: self.held.weights, normalizers, code, buffers, on_host)

    def ask(self, question: Question, obs: Any, carry: Array, *code: Array) -> tuple[Array, Array]:
        refuse_if_forked()
        call = partial(ask_call(self.cache, question), self.held.weights)
        output, width = self._run(call, (obs, carry, *code)), self.programs.carry_size
        answer = output[:, width:]
        return answer if question == "action_values" else answer[:, 0], output[:, :width]

    def collector(self, simulator: "Simulator", width: int, normalizers: Normalizers) -> Collector:
        from trimtab.engines.xla.collector import XlaCollector

        parts = self.acting_parts("explore")

        def weights() -> Weights:
            return {name: self.held.weights[name] for name in parts}

        return XlaCollector(self.cache.on_xla(), weights, normalizers, simulator, width)

    # Learning

    def _whole(self) -> Held:
        """A policy never needs more than weights, so the rest is made on first use."""
        refuse_if_forked()
        if self.held.rest is None:
            self._hold(jax.device_get(self.held.weights), {})
        return self.held

    def guide(self, guide: Guide) -> None:
        if guide == self.programs.guide:
            return
        weights, state = jax.device_get(self.held.weights), self.state()
        # Choosing is the same either way, so `cache` and its programs stay.
        cache = self._cache_for(self.programs.guided(guide), self.cache.largest)
        self.programs, self._steps, self._packet = cache.programs, cache.get(GradientSteps), None
        self._hold(weights, state)

    def update(
        self, batches: Any, count: int, now: Now, turn: int, rng: np.random.Generator, errors: bool
    ) -> Tally:
        held, scalars = self._whole(), self._steps.scalars(now, rng, turn, count)
        if not isinstance(batches, Rows):
            return self._adopt(*self._steps.several(held, batches, _floats(scalars), errors))
        table, slots, columns = batches
        if self._packet is None or self._packet.shape != slots.shape:
            program = self._steps.on_rows(slots.shape, columns)
            self._packet = RowsPacket(program, slots.shape, columns.width, len(scalars))
        return self._adopt(*self._packet.run(held, table, slots, scalars))

    def gradients(
        self, batch: Any, now: Now, turn: int, rng: np.random.Generator
    ) -> tuple[Array, Array | None]:
        scalars = _floats(self._steps.scalars(now, rng, turn, 1))
        sums, errors = self._steps.gradients(self._whole(), batch, scalars)
        return np.asarray(sums), None if errors is None else np.asarray(errors)

    def apply(self, summed: Array, now: Now, turn: int) -> Tally:
        scalars = _floats(self._steps.scalars(now, None, turn, 1))
        return self._adopt(*self._steps.apply(self._whole(), summed, scalars))

    def _adopt(self, held: Held, tally: Any, errors: Any = None) -> Tally:
        taken, skipped, streak, *sums = array("f", self._read(tally).tobytes())
        self.held = held
        errors = None if errors is None else np.asarray(errors)
        return Tally(int(taken), int(skipped), int(streak), sums, errors)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return self._steps.metric_names

    def measure(self, batch: Any, now: Now, rng: np.random.Generator) -> Any:
        scalars = _floats(self._steps.scalars(now, rng, 0, 1))
        return jax.device_get(self._steps.measure(self._whole(), batch, scalars))

    # State

    def _hold(self, weights: Weights, saved: Mapping[str, Any] | None) -> None:
        held = Held(weights, None)
        if saved is not None:
            start = self.programs.descent.start(weights)
            held = self._steps.hold(state_from_names(start, saved, self.programs.packings))
        self.held = self._place(held)

    def weights(self) -> dict[str, Any]:
        packings = self.programs.packings
        return {name: packings[name].to_names(x) for name, x in self.held.weights.items()}

    def state(self) -> dict[str, Any]:
        held = self._whole() if self.held.rest is None else self.held
        rest = Held({}, list(map(np.asarray, held.rest)))
        return state_to_names(self._steps.state(rest), self.programs.packings)

    def restore(self, weights: Mapping[str, Any], state: Mapping[str, Any] | None = None) -> None:
        packings, parts = self.programs.packings, self.held.weights
        if missing := parts.keys() - weights.keys():
            raise ValueError(f"it has no weights for the {' or '.join(sorted(missing))}")
        self._hold({name: packings[name].from_names(weights[name]) for name in parts}, state)

    def frozen(self) -> Self:
        frozen = copy.copy(self)
        frozen.held = Held({name: self.held.weights[name] for name in self.programs.acting}, None)
        return frozen


class XlaEngine(TracedEngine):
    name = "xla"

    def _cache_for(self, programs: Programs, largest: float) -> ProgramCache:
        return cache_for(programs, self.device, largest)

    def _place(self, tree: Any) -> Any:
        return place(tree, self.device)


def _padded_size(rows: int) -> int:
    """A power of two, until that would waste more time than a few more shapes cost."""
    return min(bucket(rows), -(-rows // 2048) * 2048)


def _padded(batch: Any, start: int, size: int) -> Any:
    if isinstance(batch, Shared):
        values = batch.values if len(batch.values) else _padded(batch.values, 0, 1)
        return Shared(values, _padded(batch.index, start, size))
    part = batch[start : start + size]
    if len(part) == size:
        return part
    return np.concatenate([part, np.zeros((size - len(part), *part.shape[1:]), part.dtype)])
