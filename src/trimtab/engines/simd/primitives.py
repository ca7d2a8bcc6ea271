"""JAX's primitives in terms of the kernels. A rule takes the assembler, the equation and views."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from trimtab.engines.simd.assembler import Assembler
from trimtab.engines.simd.instructions import LANES
from trimtab.engines.simd.views import UnsupportedError, View

Rule = Callable[..., View | Sequence[View]]
RULES: dict[str, Rule] = {}
_SIGN, _MANY = -(2**31), 1024
_OF_FLOATS = "sqrt exp expm1 log log1p tanh erf erfc erf_inv floor sin cos atan sinh asinh atanh"


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def kind_of(equation: Any, position: int = 0) -> str:
    """NumPy's letter for an operand's type."""
    return str(equation.invars[position].aval.dtype.kind)


def shape_of(equation: Any) -> tuple[int, ...]:
    return tuple(equation.outvars[0].aval.shape)


# Each entry


def _plain(name: str, a: Assembler, _: Any, *operands: View) -> View:
    return a.each(name, *operands)


for _name in (
    *_OF_FLOATS.split(),
    "is_finite",
    "and",
    "or",
    "xor",
    "shift_left",
    "shift_right_logical",
):
    RULES[_name] = partial(_plain, _name)


def _is(a: Assembler, x: View, number: float) -> bool:
    return x.buffer is a.constant(number).buffer


def arithmetic(name: str, a: Assembler, kind: str, x: Any, y: Any) -> View:
    if kind == "f":
        return a.each(name, x, y)
    return a.each(f"{'unsigned' if kind == 'u' and name in ('div', 'rem') else 'int'}_{name}", x, y)


@rule("add add_any sub mul div rem")
def _arithmetic(a: Assembler, equation: Any, x: View, y: View) -> View:
    name = equation.primitive.name.removesuffix("_any")
    if name == "div" and kind_of(equation) == "f" and x.size > _MANY and not any(y.strides):
        return a.each("mul", x, a.each("div", 1.0, y))  # As XLA does: dividing is far slower.
    return arithmetic(name, a, kind_of(equation), x, y)


def less(a: Assembler, kind: str, x: Any, y: Any) -> View:
    if kind == "u":
        x, y = a.each("xor", x, _SIGN), a.each("xor", y, _SIGN)
    return a.each("lt" if kind == "f" else "int_lt", x, y)


@rule("lt gt le ge")
def _order(a: Assembler, equation: Any, x: View, y: View) -> View:
    name, kind = equation.primitive.name, kind_of(equation)
    x, y = (y, x) if name[0] == "g" else (x, y)
    if name[1] == "t":
        return less(a, kind, x, y)
    return a.each("le", x, y) if kind == "f" else a.each("xor", less(a, kind, y, x), 1)


@rule("eq ne")
def _equal(a: Assembler, equation: Any, x: View, y: View) -> View:
    same = a.each("eq" if kind_of(equation) == "f" else "int_eq", x, y)
    return same if equation.primitive.name == "eq" else a.each("xor", same, 1)


def extreme(name: str, a: Assembler, kind: str, x: Any, y: Any) -> View:
    if kind == "f":
        return a.each(name, x, y)
    return a.each("where", less(a, kind, x, y), *((y, x) if name == "max" else (x, y)))


@rule("neg")
def _negative(a: Assembler, equation: Any, x: View) -> View:
    return a.each("xor", x, _SIGN) if kind_of(equation) == "f" else a.each("int_sub", 0, x)


@rule("abs")
def _absolute(a: Assembler, equation: Any, x: View) -> View:
    if kind_of(equation) == "f":
        return a.each("and", x, ~_SIGN)
    return extreme("max", a, "i", x, a.each("int_sub", 0, x))


@rule("sign")
def _sign(a: Assembler, equation: Any, x: View) -> View:
    kind, one = kind_of(equation), 1.0 if kind_of(equation) == "f" else 1
    return a.each("where", less(a, kind, 0, x), one, a.each("where", less(a, kind, x, 0), -one, x))


@rule("round")
def _round(a: Assembler, equation: Any, x: View) -> View:
    if equation.params["rounding_method"].name != "TO_NEAREST_EVEN":
        raise UnsupportedError("rounding away from zero")
    return a.each("round", x)


@rule("pow")
def _power(a: Assembler, equation: Any, x: View, y: View) -> View:
    return a.each("pow", x, y if kind_of(equation, 1) == "f" else a.each("from_int", y))


@rule("integer_pow square")
def _integer_power(a: Assembler, equation: Any, x: View) -> View:
    power, kind = equation.params.get("y", 2), kind_of(equation)
    result = x if power else a.constant(1.0 if kind == "f" else 1).broadcast(x.shape)
    for digit in bin(abs(power))[3:]:
        result = arithmetic("mul", a, kind, result, result)
        result = arithmetic("mul", a, kind, result, x) if digit == "1" else result
    return a.each("div", 1.0, result) if power < 0 else result


@rule("select_n")
def _select(a: Assembler, equation: Any, which: View, *cases: View) -> View:
    result = cases[0]
    for number, case in enumerate(cases[1:], 1):
        flag = which if len(cases) == 2 else a.each("int_eq", which, number)
        result = a.each("where", flag, case, result)
    return result


@rule("convert_element_type")
def _convert(a: Assembler, equation: Any, x: View) -> View:
    before, after = equation.invars[0].aval.dtype, equation.outvars[0].aval.dtype
    if before == after:
        return x
    if after.kind == "b":
        return a.each("xor", a.each("eq" if before.kind == "f" else "int_eq", x, 0), 1)
    if after.kind == "f":
        return a.each("from_unsigned" if before.kind == "u" else "from_int", x)
    if after.itemsize < 4:  # A real saturates, and an integer wraps round.
        low, high = np.iinfo(after).min, np.iinfo(after).max
        if before.kind == "f":
            return a.each("to_int", a.each("min", a.each("max", x, float(low)), float(high)))
        return a.each("int_add", a.each("and", a.each("int_sub", x, low), high - low), low)
    if before.kind != "f":
        return x
    if after.kind == "i":
        return a.each("to_int", x)
    # The upper half of an unsigned integer's range is that of a signed one, moved.
    upper = a.each("xor", a.each("to_int", a.each("sub", x, 2.0**31)), _SIGN)
    return a.each("where", a.each("le", 2.0**31, x), upper, a.each("to_int", a.each("max", x, 0.0)))


RULES |= {
    "max": lambda a, equation, x, y: extreme("max", a, kind_of(equation), x, y),
    "min": lambda a, equation, x, y: extreme("min", a, kind_of(equation), x, y),
    "clamp": lambda a, equation, low, x, high: extreme(
        "min", a, kind_of(equation), extreme("max", a, kind_of(equation), x, low), high
    ),
    "not": lambda a, equation, x: a.each("xor", x, 1 if kind_of(equation) == "b" else -1),
    "rsqrt": lambda a, _, x: a.each("div", 1.0, a.each("sqrt", x)),
    "ceil": lambda a, _, x: a.each("xor", a.each("floor", a.each("xor", x, _SIGN)), _SIGN),
    "logistic": lambda a, _, x: a.each(
        "div", 1.0, a.each("add", 1.0, a.each("exp", a.each("xor", x, _SIGN)))
    ),
}

# Later releases of JAX have these too.
RULES |= {
    "one_minus_square": lambda a, _, x: a.each("mul", a.each("add", 1.0, x), a.each("sub", 1.0, x)),
    "fmuladd": lambda a, _, x, y, z: a.each("add", a.each("mul", x, y), z),
    "log2": lambda a, _, x: a.each("div", a.each("log", x), math.log(2)),
}


@rule("polynomial")
def _polynomial(a: Assembler, equation: Any, x: View, *lowest_first: View) -> View:
    kind, total = kind_of(equation), lowest_first[-1]
    for coefficient in reversed(lowest_first[:-1]):
        total = arithmetic("add", a, kind, arithmetic("mul", a, kind, total, x), coefficient)
    return total.broadcast(shape_of(equation))


# Shapes

rule("copy copy_p stop_gradient optimization_barrier")(lambda _, __, *given: given)
RULES |= {
    "transpose": lambda _, equation, x: x.permuted(equation.params["permutation"]),
    "squeeze": lambda _, equation, x: x.without(equation.params["dimensions"]),
    "concatenate": lambda a, equation, *parts: a.concatenate(parts, equation.params["dimension"]),
    "broadcast_in_dim": lambda _, equation, x: x.broadcast(
        shape_of(equation), equation.params["broadcast_dimensions"]
    ),
}


@rule("bitcast_convert_type")
def _bitcast(_: Assembler, equation: Any, x: View) -> View:
    if x.shape != shape_of(equation):
        raise UnsupportedError("a bitcast to a wider type")
    return x


@rule("reshape")
def _reshape(a: Assembler, equation: Any, x: View) -> View:
    order = equation.params["dimensions"]
    return a.reshape(x if order is None else x.permuted(order), shape_of(equation))


@rule("iota")
def _iota(a: Assembler, equation: Any) -> View:
    axis, shape = equation.params["dimension"], shape_of(equation)
    return a.constant(np.arange(shape[axis], dtype=equation.params["dtype"])).broadcast(
        shape, [axis]
    )


@rule("slice")
def _slice(_: Assembler, equation: Any, x: View) -> View:
    steps = equation.params["strides"] or [1] * len(x.shape)
    for axis, start in enumerate(equation.params["start_indices"]):
        x = x.sliced(axis, start, shape_of(equation)[axis], steps[axis])
    return x


@rule("rev")
def _reverse(_: Assembler, equation: Any, x: View) -> View:
    for axis in equation.params["dimensions"]:
        x = x.sliced(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@rule("split")
def _split(_: Assembler, equation: Any, x: View) -> list[View]:
    axis, sizes = equation.params["axis"], list(map(int, equation.params["sizes"]))
    return [x.sliced(axis, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


@rule("stack")
def _stack(a: Assembler, equation: Any, *parts: View) -> View:
    axis, shape = equation.params["axis"], parts[0].shape
    return a.concatenate([a.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in parts], axis)


@rule("unstack")
def _unstack(_: Assembler, equation: Any, x: View) -> list[View]:
    axis = equation.params["axis"]
    return [x.sliced(axis, i, 1).without([axis]) for i in range(x.shape[axis])]


@rule("tile")
def _tile(a: Assembler, equation: Any, x: View) -> View:
    spread = [n for pair in zip(equation.params["reps"], x.shape, strict=True) for n in pair]
    return a.reshape(x.broadcast(spread, range(1, len(spread), 2)), shape_of(equation))


@rule("pad")
def _pad(a: Assembler, equation: Any, x: View, fill: View) -> View:
    for axis, (before, after, between) in enumerate(equation.params["padding_config"]):
        outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if between and size:
            gaps = fill.broadcast((*outer, size, between, *inner))
            pairs = a.concatenate([a.reshape(x, (*outer, size, 1, *inner)), gaps], axis + 1)
            x, size = (
                a.reshape(pairs, (*outer, size * (1 + between), *inner)),
                (size - 1) * (1 + between) + 1,
            )
        ends = [fill.broadcast((*outer, max(int(n), 0), *inner)) for n in (before, after)]
        x = a.concatenate([ends[0], x.sliced(axis, 0, size), ends[1]], axis)
        x = x.sliced(axis, max(-int(before), 0), shape_of(equation)[axis])
    return x


# Products and reductions


def product(a: Assembler, equation: Any, x: View, y: View, *, is_turned_next: bool) -> View:
    if any(each.aval.dtype.kind != "f" for each in (*equation.invars, *equation.outvars)):
        raise UnsupportedError("products of integers")
    grouped = []
    for view, terms, batch in zip((x, y), *equation.params["dimension_numbers"], strict=True):
        groups = (
            batch,
            [axis for axis in range(len(view.shape)) if axis not in (*batch, *terms)],
            terms,
        )
        sizes = [math.prod(view.shape[axis] for axis in group) for group in groups]
        grouped.append(
            a.reshape(view.permuted([axis for group in groups for axis in group]), sizes)
        )
    x, y = grouped[0], grouped[1].permuted((0, 2, 1))
    shape = (*x.shape[:2], y.shape[2])
    if x.shape[2] == 1 and (_is(a, x, 1.0) or _is(a, y, 1.0)):  # A bias is added so.
        result = y if _is(a, x, 1.0) else x
    elif x.shape[2] == 1 and shape[2] % LANES:
        result = a.each("mul", x, y)
    else:
        result = a.product(x, y, is_turned_next=is_turned_next)
    return a.reshape(result.broadcast(shape), shape_of(equation))


@rule("reduce_sum")
def _sum(a: Assembler, equation: Any, x: View) -> View:
    if not x.size:
        return a.constant(0).broadcast(shape_of(equation))
    return a.reduce("sum" if kind_of(equation) == "f" else "int_sum", x, equation.params["axes"])


@rule("reduce_max reduce_min reduce_or reduce_and")
def _most(a: Assembler, equation: Any, x: View) -> View:
    name, kind = equation.primitive.name.removeprefix("reduce_"), kind_of(equation)
    if kind == "u" or (name in ("or", "and") and kind != "b"):
        raise UnsupportedError(f"{equation.primitive.name} of such integers")
    # Flipping these bits turns the order round.
    flip = {"f": _SIGN, "b": 1, "i": -1}[kind] if name in ("min", "and") else 0
    if x.size:
        x = a.each("xor", x, flip) if flip else x
        x = a.reduce("max" if kind == "f" else "int_max", x, equation.params["axes"])
    else:
        x = a.constant({"f": -math.inf, "b": 0, "i": _SIGN}[kind]).broadcast(shape_of(equation))
    return a.each("xor", x, flip) if flip else x


@rule("argmax argmin")
def _place_of_most(a: Assembler, equation: Any, x: View) -> View:
    if kind_of(equation) not in "fb":
        raise UnsupportedError(f"{equation.primitive.name} of integers")
    x = x if kind_of(equation) == "f" else a.each("from_int", x)
    x = a.each("xor", x, _SIGN) if equation.primitive.name == "argmin" else x
    return a.reduce("argmax", x, equation.params["axes"])


@rule("cumsum")
def _running_sum(a: Assembler, equation: Any, x: View) -> View:
    axis, shift = equation.params["axis"], 1
    while shift < (size := x.shape[axis]):
        zeros = a.constant(0).broadcast(x.sliced(axis, 0, shift).shape)
        backward = equation.params["reverse"]
        parts = [zeros, x.sliced(axis, shift * backward, size - shift)][:: -1 if backward else 1]
        x, shift = arithmetic("add", a, kind_of(equation), x, a.concatenate(parts, axis)), 2 * shift
    return x
