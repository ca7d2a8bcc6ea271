"""The simplest engine there can be: `Programs` called one at a time, on a state in NumPy."""

import copy
from functools import cache, partial

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

import trimtab as tt
from trimtab.engines.xla.scalars import draw_key
from trimtab.learning.descent import state_from_names, state_to_names
from trimtab.learning.engine import Engine, Tally
from trimtab.learning.model import NON_FINITE_OUTPUT, Decision
from trimtab.learning.transition_cache import Rows
from trimtab.maths.random import Random


def _act(programs, mode, weights, obs, carry, now, key):
    return programs.act(weights, obs, carry, mode, now, Random(key))


def _ask(programs, question, *arguments):
    return programs.ask(question, *arguments)


def _gradients(programs, state, batch, now, key, number, turn):
    return programs.descent.gradients(state, batch, now, Random(key, number), turn)


def _apply(programs, *arguments):
    return programs.descent.apply(*arguments)


@cache
def _on_host(function, *fixed):
    program = jax.jit(partial(function, *fixed))
    return lambda *arguments: jax.device_get(program(*arguments))


def _floats(now):
    return {name: np.float32(value) for name, value in now.items()}


class PlainEngine(Engine):
    name, metric_names = "plain", ()

    def __init__(self, programs, weights, device):
        self.programs, self._state = programs, programs.descent.start(weights)

    def act(self, obs, carry, mode, now, rng, steady):
        before, key = rng.bit_generator.state, np.float32(draw_key(rng))
        act = _on_host(_act, self.programs, mode)
        code, carry, notes = act(self._state.weights, obs, carry, _floats(now), key)
        if not np.isfinite(code).all():
            rng.bit_generator.state = before
            raise tt.ContractError(NON_FINITE_OUTPUT)
        notes = notes if mode == "explore" else None
        return Decision(
            self.programs.problem.code.decode(code), carry if carry.size else None, notes
        )

    def ask(self, question, obs, carry, *code):
        return _on_host(_ask, self.programs, question)(self._state.weights, obs, carry, *code)

    def guide(self, guide):
        saved, self.programs = self.state(), self.programs.guided(guide)
        self.restore(self.weights(), saved)

    def update(self, batches, count, now, turn, rng, errors):
        if isinstance(batches, Rows):
            batches = batches.columns.split(batches.table[batches.slots])
        key, tallies, found = np.float32(draw_key(rng)), [], np.zeros_like(batches.weight)
        for i in range(count):
            flat, error = self._sums(jax.tree.map(lambda x, i=i: x[i], batches), now, turn, key, i)
            tallies.append(self.apply(flat, now, turn))
            turn, found[i] = turn + 1 - tallies[-1].skipped, error if errors else 0
        taken, skipped, _, sums, _ = zip(*tallies, strict=True)
        streak = [*skipped[::-1], 0].index(0)
        sums = np.sum(sums, axis=0).tolist()
        return Tally(sum(taken), sum(skipped), streak, sums, found if errors else None)

    def gradients(self, batch, now, turn, rng):
        return self._sums(batch, now, turn, np.float32(draw_key(rng)), 0)

    def _sums(self, batch, now, turn, key, number):
        run = _on_host(_gradients, self.programs)
        gradients, errors = run(self._state, batch, _floats(now), key, number, turn)
        flat, self._unravel = ravel_pytree(gradients)
        return np.asarray(flat), errors

    def apply(self, summed, now, turn):
        gradients = jax.device_get(self._unravel(summed))
        run = _on_host(_apply, self.programs)
        self._state, finite, taken = run(self._state, gradients, _floats(now), turn)
        self.metric_names = tuple(sorted(gradients.metrics))
        sums = np.where(finite, [gradients.metrics[name] for name in self.metric_names], 0)
        return Tally(int(taken), int(not finite), int(not finite), sums.ravel().tolist())

    def measure(self, batch, now, rng):
        random = Random(np.float32(draw_key(rng)))
        return jax.device_get(self.programs.measure(self._state, batch, _floats(now), random))

    def weights(self):
        packings = self.programs.packings
        return {name: packings[name].to_names(x) for name, x in self._state.weights.items()}

    def state(self):
        return state_to_names(self._state, self.programs.packings)

    def restore(self, weights, state=None):
        packings, parts = self.programs.packings, self._state.weights
        if missing := parts.keys() - weights.keys():
            raise ValueError(f"it has no weights for the {missing.pop()}")
        start = self.programs.descent.start({n: packings[n].from_names(weights[n]) for n in parts})
        self._state = state_from_names(start, state or {}, packings)

    def frozen(self):
        frozen = copy.copy(self)
        acting = {name: self._state.weights[name] for name in self.programs.acting}
        frozen._state = self._state._replace(weights=acting)
        return frozen
