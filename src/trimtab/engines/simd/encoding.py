"""From instructions to the words that `c/kernels.c` runs: where all lies, and how.

Array 0 is the arena, with the kernels' scratch at its start, and array 1 holds the constants.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trimtab.engines.simd.instructions import (
    BLOCK,
    JUMP,
    LABEL,
    LANES,
    MAP,
    PRODUCT,
    Instruction,
    Product,
    Step,
)
from trimtab.engines.simd.views import Buffer, UnsupportedError, View
from trimtab.spaces.spec import Array

ARENA, CONSTANTS, FIRST_ARGUMENT = range(3)
# These follow c/map.h, c/product.h and c/kernels.c.
_MOST_AXES, _MOST_REGISTERS, _WIDEST_PANEL = 6, 128, 64
_REGISTER, _MOST_FIXED = BLOCK + LANES, 20
_VIEWS, _NUMBERS, _HEADER = 5, 12, 6


class Encoded(NamedTuple):
    """`arena` is the lanes that it needs."""

    words: Array
    constants: Array
    arena: int


def _in_memory(instructions: Sequence[Instruction]) -> set[Buffer]:
    """All but what lives only in the registers of one chain."""
    buffers = set[Buffer]()
    for instruction in instructions:
        made = {step.result.buffer for step in instruction.steps if step.name is not None}
        buffers |= {x.buffer for step in instruction.steps for x in step.operands} - made
        buffers.update(x.buffer for x in (*instruction.operands, *instruction.results))
    return buffers


def _is_same_in_each_block(x: View) -> bool:
    *outer, (size, stride) = x.runs()
    return not any(step for _, step in outer) and (not stride or BLOCK % size == 0)


def _touched(instruction: Instruction, live: set[Buffer]) -> Iterator[Buffer]:
    views = [*instruction.operands, *instruction.results]
    views += [x for step in instruction.steps for x in (*step.operands, step.result)]
    buffers = dict.fromkeys(x.buffer for x in views)
    return (x for x in buffers if x in live and x.data is None and x.array is None)


def _placed(
    instructions: Sequence[Instruction], live: set[Buffer], start: int
) -> tuple[dict[Buffer, int], int]:
    """Each buffer's place in the arena, and its end. The newest free place is the one in cache."""
    spans: dict[Buffer, list[int]] = {}
    labels: dict[object, int] = {}
    for time, instruction in enumerate(instructions):
        for buffer in _touched(instruction, live):
            spans.setdefault(buffer, [time, time])[1] = time
        if instruction.code == LABEL:
            labels[instruction.numbers[0]] = time
        elif instruction.code == JUMP and (top := labels.get(instruction.numbers[0])) is not None:
            for span in spans.values():  # A loop needs what came before it on every turn.
                span[1] = time if span[0] < top <= span[1] else span[1]
    events = sorted(
        (time, is_end, number, buffer)
        for number, (buffer, span) in enumerate(spans.items())
        for is_end, time in enumerate(span)
    )
    places: dict[Buffer, int] = {}
    free: dict[int, list[int]] = {}
    for _, is_end, _, buffer in events:
        alike = free.setdefault(size := -(-buffer.size // LANES) * LANES, [])
        if is_end:
            alike.append(places[buffer])
        elif alike:
            places[buffer] = alike.pop()
        else:
            places[buffer], start = start, start + size
    return places, start


class _Encoder:
    def __init__(
        self, codes: Mapping[str, int], places: Mapping[Buffer, int], live: set[Buffer]
    ) -> None:
        self._codes, self._places, self._live = codes, places, live
        self.views: dict[tuple[int, ...], int] = {(CONSTANTS, 0, 1, *[0] * 2 * _MOST_AXES): 0}
        self.steps: list[tuple[int, ...]] = []
        self.constants = [np.zeros(LANES, np.int32)]
        self._starts: dict[Buffer, int] = {}
        self._end = LANES

    def view(self, x: View) -> int:
        buffer, runs = x.buffer, x.runs() or [(1, 0)]
        if len(runs) > _MOST_AXES:
            raise UnsupportedError(f"arrays of over {_MOST_AXES} axes")
        reach = [(size - 1) * stride for size, stride in runs]
        lowest, highest = (x.offset + sum(f(n, 0) for n in reach) for f in (min, max))
        if not 0 <= lowest <= highest < buffer.size:
            raise AssertionError(f"a view reaches from {lowest} to {highest} of {buffer.size}")
        if buffer.data is not None:
            if buffer not in self._starts:
                self._starts[buffer], self._end = self._end, self._end + buffer.size
                self.constants.append(buffer.data)
            array, start = CONSTANTS, self._starts[buffer]
        else:
            array, start = (
                (ARENA, self._places[buffer]) if buffer.array is None else (buffer.array, 0)
            )
        (sizes, strides), padding = zip(*runs, strict=True), (0,) * (_MOST_AXES - len(runs))
        words = (array, start + x.offset, len(runs), *sizes, *padding, *strides, *padding)
        return self.views.setdefault(words, len(self.views))

    def chain(self, steps: Sequence[Step]) -> tuple[int, int, int]:
        """Where its steps start, repeat from and end. A register is free after its last reader."""
        made = {step.result.buffer for step in steps if step.name is not None}
        keys = [
            [x.buffer if x.buffer in made else self.view(x) for x in step.operands]
            for step in steps
        ]
        last = {key: time for time, own in enumerate(keys) for key in own}
        held: dict[Buffer | int, int] = {}
        free, codes, start = list(range(_MOST_REGISTERS))[::-1], self._codes, len(self.steps)
        numbers = [
            self.view(x)
            for step in steps
            for x in step.operands
            if x.size > BLOCK and _is_same_in_each_block(x)
        ]
        for number in list(dict.fromkeys(numbers))[:_MOST_FIXED]:
            held[number], last[number] = free.pop(), len(steps)
            self.steps.append((codes["load"], held[number], 0, number, 0))
        fixed, repeated = set(held), len(self.steps)
        for time, (step, own) in enumerate(zip(steps, keys, strict=True)):
            for key in own:
                if key not in held:
                    assert isinstance(key, int)
                    held[key] = free.pop()
                    self.steps.append((codes["load"], held[key], 0, key, 0))
            registers, result = [held[key] for key in own], step.result.buffer
            # When few are left, what can be loaded again makes room.
            done = [key for key in dict.fromkeys(own) if last[key] == time]
            if len(free) < 8:
                done += [key for key in held if isinstance(key, int) and key not in {*done, *fixed}]
            source = registers[0]
            if step.name is not None:
                held[result] = source = free.pop()
                self.steps.append((codes[step.name], source, *(registers * 3)[:3]))
                done += [result] * (result not in last)
            if result in self._live:
                self.steps.append((codes["store"], source, source, self.view(step.result), 0))
            free += map(held.pop, done)
        return start, repeated, len(self.steps)


def encode(
    instructions: Sequence[Instruction],
    live: set[Buffer],
    sizes: Sequence[int],
    outputs: int,
    codes: Mapping[str, int],
) -> Encoded:
    """`sizes` are those of the arguments and then of the `outputs`."""
    live = live | _in_memory(instructions)
    panels = [
        Product(*each.numbers).terms * _WIDEST_PANEL
        for each in instructions
        if each.code == PRODUCT
    ]
    places, arena = _placed(instructions, live, max([_MOST_REGISTERS * _REGISTER, *panels]))
    labels, kept = {}, list[Instruction]()
    for instruction in instructions:
        if instruction.code == LABEL:
            labels[instruction.numbers[0]] = len(kept)
        else:
            kept.append(instruction)
    encoder, rows = _Encoder(codes, places, live), []
    for code, operands, results, numbers, steps in kept:
        if code == MAP:
            numbers = (*numbers, *encoder.chain(steps))
        elif code == JUMP:
            numbers = (labels[numbers[0]], numbers[1])
        own = [encoder.view(x) for x in (*operands, *results)]
        rows.append((code, *(own + [0] * _VIEWS)[:_VIEWS], *(numbers + (0,) * _NUMBERS)[:_NUMBERS]))
    constants = np.concatenate(encoder.constants)
    lengths = 4 * np.array([arena, constants.size, *sizes])
    tables = [np.array(x, np.int64).ravel() for x in (rows, encoder.steps, list(encoder.views))]
    starts = _HEADER + np.cumsum([len(lengths), *map(len, tables[:2])])
    words = np.concatenate([starts, [len(rows), len(lengths), outputs], lengths, *tables])
    return Encoded(words.astype(np.int64), constants, arena)
