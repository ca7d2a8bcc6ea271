"""A network's choice for a few streams, with nothing but the compiled call left to NumPy and JAX.

That call is large enough to push everything else out of the processor's first caches. So each
further kind of operation round it costs several times what it does alone, and this uses few kinds:
copies between memoryviews, `struct`, and arithmetic on Python numbers.
"""

import math
from collections.abc import Callable, Mapping
from struct import Struct
from typing import Any

import numpy as np

from trimtab.engines.xla.devices import refuse_if_forked
from trimtab.engines.xla.forward import ActCall
from trimtab.engines.xla.scalars import KEY_SIZE, key_of, put_back
from trimtab.errors import ContractError
from trimtab.learning.model import NON_FINITE_OUTPUT, ActBuffers
from trimtab.learning.normalizers import Normalizers
from trimtab.learning.programs import Weights
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.plain import bytes_of, has_format
from trimtab.spaces.spec import Array

# Beyond these, NumPy's speed for each value is worth more than its fixed cost.
_MOST_CODES, _MOST_OUTPUTS = 64, 512


def suits(code: ActionCode, call: ActCall, buffers: ActBuffers) -> bool:
    """Whether `QuickChooser` serves: small inputs, and one leaf of discrete or real actions."""
    streams = len(buffers.carry)
    leaf, *others = code.spec.leaves
    return (
        not (others or call.apart)
        and has_format(leaf.dtype)
        and (leaf.discrete or leaf.dtype.kind == "f")
        and streams * code.size <= _MOST_CODES
        and buffers.next_carry.size + buffers.notes.size <= _MOST_OUTPUTS
    )


class QuickChooser:
    """Leaves in the buffers what `Model.chooser` would, bit for bit."""

    def __init__(
        self,
        call: ActCall,
        weights: Callable[[], Weights],
        normalizers: Normalizers,
        code: ActionCode,
        buffers: ActBuffers,
        on_host: bool,
    ) -> None:
        self._call, self._weights, self._on_host = call, weights, on_host
        self._packet = _Packet(normalizers, call.settings, buffers)
        self._output = _Output(code, buffers)

    def __call__(self, now: Mapping[str, float], rng: np.random.Generator) -> None:
        refuse_if_forked()
        call, weights, bits = self._call, self._weights(), None
        try:
            bits = rng.bit_generator.random_raw()
            result = call.program(self._packet.fill(now, bits), *map(weights.get, call.parts))
            output = memoryview(result) if self._on_host else np.asarray(result)
            if not self._output.hand_out(output.tobytes()):
                raise ContractError(NON_FINITE_OUTPUT)
        except BaseException:
            put_back(rng, int(bits is not None))
            raise


class _Packet:
    """`ActCall`'s packet, in one array that is filled again for each call."""

    def __init__(
        self, normalizers: Normalizers, settings: tuple[str, ...], buffers: ActBuffers
    ) -> None:
        self._normalizers, self._settings, self._stacks = normalizers, settings, buffers.stacks
        stored = (*buffers.stacks, buffers.carry)
        arrays = (*normalizers.inputs(buffers.stacks), buffers.carry)
        ends = np.cumsum([KEY_SIZE + len(settings), *(array.size for array in arrays)])
        self._array = np.zeros(ends[-1], np.float32)
        head, *places = np.split(self._array, ends[:-1])
        self._head, self._pack_head = bytes_of(head), Struct(f"{len(head)}f").pack_into
        self._copied: list[tuple[memoryview, memoryview]] = []
        self._cast: list[tuple[Array, Array]] = []
        self._converted: list[tuple[Array, int]] = []
        for position, (place, array) in enumerate(zip(places, arrays, strict=True)):
            if position < len(self._stacks) and not normalizers.only_casts(position):
                self._converted.append((place.reshape(array.shape), position))
            elif stored[position].dtype != np.float32:
                self._cast.append((place.reshape(array.shape), stored[position]))
            elif array.size:
                self._copied.append((bytes_of(place), bytes_of(array)))

    def fill(self, now: Mapping[str, float], bits: int) -> Array:
        self._pack_head(self._head, 0, *key_of(bits), *map(now.get, self._settings))
        for place, source in self._copied:
            place[:] = source
        for array, values in self._cast:
            array[...] = values
        if self._converted:
            inputs = self._normalizers.inputs(self._stacks)
            for array, position in self._converted:
                array[...] = inputs[position]
        return self._array


class _Output:
    """Takes `ActCall`'s output apart: for each stream a code, then a carry, then notes."""

    def __init__(self, code: ActionCode, buffers: ActBuffers) -> None:
        (action,), (leaf,), streams = buffers.action, code.spec.leaves, len(buffers.carry)
        notes_start = code.size + buffers.next_carry.shape[1]
        width = notes_start + buffers.notes.shape[1]
        self._unpack = Struct(f"{streams * width}f").unpack

        self._action = bytes_of(action)
        self._pack_action = Struct(f"{action.size}{action.dtype.char}").pack_into
        self._number: Callable[[float], Any] = int if leaf.discrete else float
        terms = np.array([code.centre, code.radius, code.low, code.high], float)
        self._entries = [
            (stream * width + column, *entry)
            for stream in range(streams)
            for column, entry in enumerate(terms.T.tolist())
        ]

        self._kept: list[tuple[memoryview, slice]] = []
        for table, start in ((buffers.next_carry, code.size), (buffers.notes, notes_start)):
            for stream, row in enumerate(table if table.size else ()):
                first = (stream * width + start) * row.itemsize
                self._kept.append((bytes_of(row), slice(first, first + row.nbytes)))

    def hand_out(self, output: bytes) -> bool:
        """Decode as `ActionCode.decode` does. False, with nothing written, unless all is finite."""
        numbers, action = self._unpack(output), []
        if not math.isfinite(sum(numbers)):
            return False
        for index, centre, radius, low, high in self._entries:
            value = centre + radius * numbers[index]
            action.append(self._number(low if value < low else high if value > high else value))
        self._pack_action(self._action, 0, *action)
        for place, span in self._kept:
            place[:] = output[span]
        return True
