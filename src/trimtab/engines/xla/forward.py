"""The compiled forward passes, and the form in which their arguments cross to the device."""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from trimtab.algorithms.base import Mode, Question
from trimtab.engines.xla.program_cache import ProgramCache
from trimtab.engines.xla.scalars import KEY_SIZE, WORD, draw_key
from trimtab.engines.xla.tiling import in_tiles
from trimtab.maths.random import Random
from trimtab.nets.packing import Packed
from trimtab.spaces.shared import Shared
from trimtab.spaces.spec import Array, Shape

# Up to this size, copying an array into the packet costs less than its own crossing would.
_MOST_PACKED = 4096

Layout = tuple[tuple[Shape, np.dtype[Any]] | None, ...]
"""The shape and dtype of each array in the packet, and None for each that crosses apart."""


class ActCall:
    """`Programs.act`, for one mode and one shape of batch.

    Each argument of a compiled call costs about as much as a small network does. So only the
    parts that act go in, and one float32 packet holds the random key, the scheduled settings and
    every small array. One array comes back: a row of code, carry and notes for each stream.
    """

    def __init__(
        self, cache: ProgramCache, mode: Mode, parts: tuple[str, ...], arrays: Sequence[Array]
    ) -> None:
        layout = tuple((x.shape, x.dtype) if _fits_packet(cache, x) else None for x in arrays)
        self.parts, self.settings = parts, acting_settings(cache)
        self._packed = [i for i, form in enumerate(layout) if form and arrays[i].size]
        self.apart = [i for i, form in enumerate(layout) if not form]
        self.program = cache.compiled(
            _traced_act, mode, parts, layout, rows=len(arrays[-1]), steady=not self.apart
        )
        """Of the packet, the weights of the `parts`, and the arrays that cross `apart`."""

    def __call__(
        self,
        weights: Mapping[str, Packed],
        arrays: Sequence[Array],
        now: Mapping[str, float],
        rng: np.random.Generator,
    ) -> Array:
        """`arrays` are the networks' inputs and then the carry."""
        packet = array("f", (*draw_key(rng), *[now[name] for name in self.settings]))
        for i in self._packed:
            packet.frombytes(arrays[i].astype(np.float32, copy=False).tobytes())
        rest = [weights[name] for name in self.parts] + [arrays[i] for i in self.apart]
        return np.asarray(self.program(np.frombuffer(packet, np.float32), *rest))


def _fits_packet(cache: ProgramCache, values: Array | Shared) -> bool:
    if isinstance(values, Shared) or cache.has_many_leaves:
        return False
    leaves = cache.programs.problem.observation.leaves
    exact = values.dtype != np.int32 or all(
        leaf.counts.max(initial=0) <= WORD for leaf in leaves if leaf.kind == "categorical"
    )
    return exact and values.size <= _MOST_PACKED


def acting_settings(cache: ProgramCache) -> tuple[str, ...]:
    """In the order in which they follow the random key."""
    return (*cache.programs.scheduled, "warm_up")


def _traced_act(
    cache: ProgramCache,
    mode: Mode,
    parts: tuple[str, ...],
    layout: Layout,
    packet: Any,
    *rest: Any,
) -> Any:
    programs, weights = cache.programs, dict(zip(parts, rest, strict=False))
    now = {name: packet[KEY_SIZE + i] for i, name in enumerate(acting_settings(cache))}
    arrays, apart, start = [], iter(rest[len(parts) :]), KEY_SIZE + len(now)
    for form in layout:
        if form is None:
            arrays.append(next(apart))
            continue
        shape, dtype = form
        arrays.append(packet[start : start + math.prod(shape)].reshape(shape).astype(dtype))
        start += math.prod(shape)

    def choose(batch: Any, block: Any) -> Any:
        random = Random(packet[:KEY_SIZE], block)
        choice = programs.act(weights, tuple(batch[:-1]), batch[-1], mode, now, random)
        notes = [choice.notes] if mode == "explore" and programs.notes_size else []
        columns = [choice.code, choice.carry, *notes]
        return jnp.concatenate([jnp.asarray(column, jnp.float32) for column in columns], axis=-1)

    return in_tiles(choose, arrays, cache, rest[: len(parts)])


def ask_call(cache: ProgramCache, question: Question) -> Callable[..., Any]:
    """From weights, inputs, carry and perhaps a code, to a row of carry and answer for each."""
    return cache.compiled(_traced_ask, question)


def _traced_ask(
    cache: ProgramCache, question: Question, weights: Any, obs: Any, carry: Any, *action: Any
) -> Any:
    answer, carry = cache.programs.ask(question, weights, obs, carry, *action)
    return jnp.concatenate(
        [carry, answer.reshape(len(carry), math.prod(answer.shape[1:]))], axis=-1
    )
