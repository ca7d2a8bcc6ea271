"""What a C or Fortran caller sees: the arguments, the status codes and the header."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from trimtab import __version__
from trimtab.export.errors import ExportError
from trimtab.export.graph import Graph, Input, Port
from trimtab.export.names import SIGNATURE, comment, identifier, unique


class Status(IntEnum):
    OK = 0
    NOT_FINITE = 1
    OUT_OF_RANGE = 2
    NO_LEGAL_ACTION = 3
    OVERFLOW = 4
    BAD_ARGUMENT = 5
    BEYOND_LIMIT = 6


MEANINGS = {
    Status.OK: "success",
    Status.NOT_FINITE: "the observation holds a NaN or an infinity",
    Status.OUT_OF_RANGE: "a discrete value is outside its range, or a mask flag is not 0 or 1",
    Status.NO_LEGAL_ACTION: "the mask allows no action",
    Status.OVERFLOW: "the observation is so large that it overflows the network",
    Status.BAD_ARGUMENT: "a pointer is null, or a Fortran array has the wrong shape",
    Status.BEYOND_LIMIT: "a value is beyond the observation_limit",
}

_FUNCTIONS = ("act", "message", "rest", "unfamiliar")
_C_TYPES = {"float32": "float", "float64": "double", "bool": "bool"} | {
    f"{kind}{bits}": f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


class Argument(NamedTuple):
    port: Port
    name: str

    @property
    def is_input(self) -> bool:
        return isinstance(self.port, Input)

    @property
    def c_type(self) -> str:
        return _C_TYPES[self.port.real_dtype.name]

    @property
    def notes(self) -> list[str]:
        """What a caller must know of its values, whatever the language."""
        port, leaf = self.port, self.port.leaf
        notes = [f"{port.frames} frames, oldest first"] if port.frames > 1 else []
        if isinstance(port, Input) and port.is_mask:
            notes.append("1 for each legal choice, 0 for the others")
        elif leaf.discrete or not self.is_input:
            low, high = np.unique(leaf.low), np.unique(leaf.high)
            if len(low) == len(high) == 1 and np.isfinite([low, high]).any():
                notes.append(f"from {low[0]!s} to {high[0]!s}")
        if isinstance(port, Input) and port.limit is not None:
            notes.append(f"magnitude at most {port.limit:g}")
        return notes


class Interface:
    def __init__(self, policy: Graph, name: str) -> None:
        self.name, self.macro = name, name.upper()
        self.title = (
            f"The greedy {policy.algorithm} policy, from {SIGNATURE} {__version__}. Do not edit."
        )
        taken = {f"{name}_{end}".lower() for end in (*_FUNCTIONS, "mod", *Status.__members__)}
        self.arguments: list[Argument] = []
        for port in (*policy.inputs, *policy.outputs):
            if port.real_dtype.name not in _C_TYPES:
                raise ExportError(
                    f"{port.where} is {port.leaf.dtype}, which C99 has no portable type for. "
                    "Declare it as float32 or float64."
                )
            role = "obs" if isinstance(port, Input) else "action"
            previous = isinstance(port, Input) and port.is_previous
            wanted = identifier(port.leaf.name if previous else f"{role}_{port.leaf.name}")
            self.arguments.append(Argument(port, unique(wanted, taken)))
        self.has_baseline = policy.has_baseline
        inputs = [(x, x.port) for x in self.arguments if isinstance(x.port, Input)]
        self.observation = [argument for argument, port in inputs if not port.is_previous]
        self.previous = [argument for argument, port in inputs if port.is_previous]

    def status(self, status: Status) -> str:
        return f"{self.macro}_{status.name}"

    def header(self, stack_bytes: int) -> str:
        statuses = ",\n".join(
            f"    /* {meaning} */\n    {self.status(status)} = {status.value}"
            for status, meaning in MEANINGS.items()
        )
        sizes = "\n".join(
            f"/* {_described(argument)} */\n"
            f"#define {self.macro}_{argument.name.upper()}_SIZE {argument.port.size}"
            for argument in self.arguments
        )
        then = "then gives the baseline's action." if self.has_baseline else "acts all the same."
        rest = f"""
/* Writes the previous action that an episode starts from. After that, pass the last action. */
void {self.name}_rest({parameters(self.previous, const=False)});
""" * bool(self.previous)
        return f"""\
/* {self.title} */
#ifndef {self.macro}_TRIMTAB_EXPORT_H
#define {self.macro}_TRIMTAB_EXPORT_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

enum {self.name}_status {{
{statuses}
}};

/* How many values each argument points to. Arrays are contiguous, in row-major order. */

{sizes}

/* Chooses the action for one observation, which is given as the simulation has it: it is
 * normalised here. Returns {self.status(Status.OK)}, or else another status and writes nothing.
 * Real values outside their declared bounds are used as they are.
 *
 * It keeps no state and uses no heap, so any number of threads may call it at once. Its arrays
 * take at most {stack_bytes} bytes of stack. It raises no floating-point trap, and leaves the
 * floating-point flags as they were. */
int {self.name}_act({parameters(self.arguments)});

/* 1 if a value of the observation is far outside the range that it had in training, as a dead
 * sensor's may be, and otherwise 0. {self.name}_act {then} */
int {self.name}_unfamiliar({parameters(self.observation)});
{rest}
/* What a status means. The text is static. */
const char *{self.name}_message(int status);

#ifdef __cplusplus
}}
#endif

#endif
"""


def names(arguments: Sequence[Argument], separator: str = ", ") -> str:
    return separator.join(argument.name for argument in arguments)


def parameters(arguments: Sequence[Argument], *, const: bool = True) -> str:
    return ",".join(
        f"\n    {'const ' * (const and x.is_input)}{x.c_type} *{x.name}" for x in arguments
    )


def _described(argument: Argument) -> str:
    port = argument.port
    shape = "".join(f"[{size}]" for size in port.real_shape)
    parts = ["real and imaginary parts last"] if port.leaf.kind == "complex" else []
    notes = [argument.c_type + shape, *argument.notes, *parts]
    return f"{comment(port.where)}: {'; '.join(notes)}"
