"""Walks the equations that JAX has traced. Calls are inlined, and branches become jumps."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from jax.extend.core import Literal

from trimtab.engines.simd.assembler import Assembler
from trimtab.engines.simd.indexing import INDEXING
from trimtab.engines.simd.primitives import RULES, product
from trimtab.engines.simd.views import UnsupportedError, View, fresh

_RULES = RULES | INDEXING
_CALLS = {
    **dict.fromkeys(("jit", "pjit", "checkpoint", "remat2"), "jaxpr"),
    **dict.fromkeys(("custom_jvp_call", "custom_vjp_call", "closed_call"), "call_jaxpr"),
}
_TYPES = frozenset(map(np.dtype, ("float32", "int32", "uint32", "bool")))
_NARROW = frozenset(map(np.dtype, ("int8", "uint8", "int16", "uint16")))
# Narrow integers are held in whole lanes, so only what cannot overflow may give one.
_MOVES = {
    *("slice", "dynamic_slice", "gather", "reshape", "squeeze", "transpose", "concatenate"),
    *("convert_element_type", "broadcast_in_dim", "select_n", "copy", "split", "pad", "rev"),
    *("while", "scan", "cond", *_CALLS),
}


def lane_type(dtype: Any) -> Any:
    """What values of this type are held as."""
    if dtype not in _TYPES | _NARROW:
        raise UnsupportedError(f"arrays of {dtype}")
    return dtype if dtype.itemsize == 4 else np.dtype(np.int32)


def _constant(a: Assembler, values: Any, x: Any) -> View:
    return a.constant(np.asarray(values, lane_type(x.aval.dtype)))


def lower(a: Assembler, program: Any, given: Sequence[View]) -> list[View]:
    """The results of a jaxpr, which may be closed."""
    jaxpr = getattr(program, "jaxpr", program)
    views = dict(zip(jaxpr.invars, given, strict=True))
    for x, values in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True):
        views[x] = _constant(a, values, x)

    def read(x: Any) -> View:
        return _constant(a, x.val, x) if isinstance(x, Literal) else views[x]

    for equation, following in zip_longest(jaxpr.eqns, jaxpr.eqns[1:]):
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        _check_types(name, equation)
        results: Any
        if name in _RULES:
            results = _RULES[name](a, equation, *operands)
        elif name in _CALLS:
            results = lower(a, equation.params[_CALLS[name]], operands)
        elif name == "dot_general":  # The gradient of a layer's weights is transposed at once.
            turned = following is not None and following.primitive.name == "transpose"
            results = product(a, equation, *operands, is_turned_next=turned)
        elif name in _CONTROL:
            results = _CONTROL[name](a, equation, operands)
        else:
            raise UnsupportedError(f"JAX's {name}")
        views |= zip(
            equation.outvars, [results] if isinstance(results, View) else results, strict=True
        )
    return list(map(read, jaxpr.outvars))


def _check_types(name: str, equation: Any) -> None:
    for dtype in (x.aval.dtype for x in equation.outvars):
        if dtype not in _TYPES and not (dtype in _NARROW and name in _MOVES):
            raise UnsupportedError(f"{name} on {dtype}")


def _cond(a: Assembler, equation: Any, operands: Sequence[View]) -> list[View]:
    (which, *given), end = operands, object()
    results = [fresh(x.aval.shape) for x in equation.outvars]
    branches = equation.params["branches"]
    for number, branch in enumerate(branches):
        following = object()
        if number < len(branches) - 1:
            a.jump_unless(which, number, following)
        with a.branch():
            for value, result in zip(lower(a, branch, given), results, strict=True):
                a.copy(value, result)
        a.jump(end)
        a.mark(following)
    a.mark(end)
    return results


def _loop(a: Assembler, start: Sequence[View], goes_on: Any, body: Any) -> list[View]:
    carry, top, end = list(map(a.copied, start)), object(), object()
    own = {x.buffer for x in carry}
    a.kept |= own
    a.mark(top)
    with a.branch():
        a.jump_unless(goes_on(carry), 1, end)
        pairs = [pair for pair in zip(body(carry), carry, strict=True) if pair[0] != pair[1]]
        pairs = [(a.copied(x) if x.buffer in own else x, target) for x, target in pairs]
        a.mark(object())  # All that reads this turn's carry comes first.
        for value, target in pairs:
            a.copy(value, target)
    a.jump(top)
    a.mark(end)
    return carry


def _while(a: Assembler, equation: Any, operands: Sequence[View]) -> list[View]:
    settings = equation.params
    tested, used = settings["cond_nconsts"], settings["cond_nconsts"] + settings["body_nconsts"]
    if settings["cond_jaxpr"].out_avals[0].shape:
        raise UnsupportedError("a loop whose length differs within a batch")
    return _loop(
        a,
        operands[used:],
        lambda carry: lower(a, settings["cond_jaxpr"], [*operands[:tested], *carry])[0],
        lambda carry: lower(a, settings["body_jaxpr"], [*operands[tested:used], *carry]),
    )


def _scan(a: Assembler, equation: Any, operands: Sequence[View]) -> list[View]:
    settings = equation.params
    inner, length = getattr(settings["jaxpr"], "jaxpr", settings["jaxpr"]), settings["length"]

    def unstacked(outer: Sequence[Any], own: Sequence[Any]) -> int:
        """Releases of JAX state these counts in different ways."""
        return sum(x.aval.shape == y.aval.shape for x, y in zip(outer, own, strict=True))

    carried = unstacked(equation.outvars, inner.outvars)
    fixed = unstacked(equation.invars, inner.invars) - carried
    rows = [a.contiguous(x) for x in operands[fixed + carried :]]
    stacks = [a.copied(a.constant(0).broadcast(x.aval.shape)) for x in equation.outvars[carried:]]

    def body(state: Sequence[View]) -> list[View]:
        turn, *carry = state
        row = a.each("int_sub", length - 1, turn) if settings["reverse"] else turn

        def place(x: View) -> View:
            return a.each("int_mul", row, math.prod(x.shape[1:]))

        given = [a.take(x, place(x), x.shape[1:]) for x in rows]
        results = lower(a, settings["jaxpr"], [*operands[:fixed], *carry, *given])
        for stack, value in zip(stacks, results[carried:], strict=True):
            a.put(stack, place(stack), value)
        return [a.each("int_add", turn, 1), *results[:carried]]

    start = [a.constant(0), *operands[fixed : fixed + carried]]
    carry = (
        _loop(a, start, lambda state: a.each("int_lt", state[0], length), body) if length else start
    )
    return [*carry[1:], *stacks]


_CONTROL = {"cond": _cond, "while": _while, "scan": _scan}
