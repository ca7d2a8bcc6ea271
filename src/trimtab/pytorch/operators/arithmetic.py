"""Functions of each entry, reductions and products. Gradients at kinks are PyTorch's."""

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from trimtab.graphs.graph import BOOL, FLOAT, INT, UNARY
from trimtab.graphs.values import Complex, UnsupportedError, Value
from trimtab.pytorch.operators.rules import RULES, rule

_MOST_FACTORS = 4

RULES |= {name: lambda x, name=name: x.apply(name) for name in UNARY}
RULES |= {
    "add": lambda x, other, alpha=1: x + (other if alpha == 1 else other * alpha),
    "sub": lambda x, other, alpha=1: x - (other if alpha == 1 else other * alpha),
    "rsub": lambda x, other, alpha=1: -x * alpha + other,
    "mul": lambda x, other: x * other,
    "neg": lambda x: -x,
    "reciprocal": lambda x: x.lift(1.0) / x,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "ceil": lambda x: -(-x).apply("floor"),
    "trunc": lambda x: x.apply("sign") * RULES["abs"](x).apply("floor"),
    "round": lambda x, decimals=0: (x * 10**decimals).apply("round") / 10**decimals,
    "expm1": lambda x: (x / 2).apply("tanh") * (x.apply("exp") + 1),
    "exp2": lambda x: (x * math.log(2)).apply("exp"),
    "log2": lambda x: x.apply("log") / math.log(2),
    "log10": lambda x: x.apply("log") / math.log(10),
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
    "sinh": lambda x: x.apply("tanh") * RULES["cosh"](x),
    "cosh": lambda x: (x.apply("exp") + (-x).apply("exp")) / 2,
    "asin": lambda x: 2 * (x / (1 + (1 - x * x).apply("sqrt"))).apply("atan"),
    "acos": lambda x: math.pi / 2 - RULES["asin"](x),
    "atanh": lambda x: (x.apply("log1p") - (-x).apply("log1p")) / 2,
    "maximum": lambda x, other: x.maximum(other),
    "minimum": lambda x, other: x.minimum(other),
    "floor_divide": lambda x, other: (x / other).apply("floor"),
    "remainder": lambda x, other: x - (x / other).apply("floor") * other,
    "fmod": lambda x, other: x - RULES["trunc"](x / other) * other,
    "eq": lambda x, other: x.equals(other),
    "ne": lambda x, other: x.equals(other).equals(0),
    "lt": lambda x, other: x < other,
    "le": lambda x, other: x <= other,
    "gt": lambda x, other: x > other,
    "ge": lambda x, other: x >= other,
    "isnan": lambda x: x.equals(x).equals(0),
    "isinf": lambda x: RULES["abs"](x).equals(math.inf),
    "logical_not": lambda x: x.equals(0),
    "logical_and": lambda x, other: x.cast(BOOL) * x.lift(other).cast(BOOL),
    "logical_or": lambda x, other: x.cast(BOOL) + x.lift(other).cast(BOOL),
    "logical_xor": lambda x, other: x.cast(BOOL) - x.lift(other).cast(BOOL),
    "masked_fill": lambda x, mask, value: mask.choose(value, x),
    "sum": lambda x, dim=None: x.sum(dim),
    "mean": lambda x, dim=None: x.mean(dim),
    "amax": lambda x, dim=None: x.amax(dim),
    "amin": lambda x, dim=None: -(-x).amax(dim),
    "any": lambda x, dim=None: x.cast(BOOL).amax(dim),
    "all": lambda x, dim=None: x.equals(0).amax(dim).equals(0),
    "argmin": lambda x, dim=None: RULES["argmax"](-x, dim),
    "mm": lambda x, mat2: x @ mat2,
    "bmm": lambda x, mat2: x @ mat2,
    "addmm": lambda x, mat1, mat2, beta=1, alpha=1: x * beta + (mat1 @ mat2) * alpha,
    "baddbmm": lambda x, batch1, batch2, beta=1, alpha=1: x * beta + (batch1 @ batch2) * alpha,
}


def _on_flags(name: str) -> Any:
    def logical(x: Any, other: Any = None) -> Any:
        if x.dtype != BOOL:
            raise UnsupportedError("on integers")
        return RULES[f"logical_{name}"](x, *([] if other is None else [other]))

    return logical


RULES |= {f"bitwise_{name}": _on_flags(name) for name in ("not", "and", "or", "xor")}


def _root(x: Any, order: float = 2) -> Any:
    """With a slope of 0 at 0, as PyTorch's norms have."""
    safe = (positive := x > 0).choose(x, 1.0)
    return positive.choose(safe.apply("sqrt") if order == 2 else safe ** (1 / order), x * 0)


@rule("abs")
def _abs(x: Any) -> Any:
    return _root((x * x.conj()).real) if isinstance(x, Complex) else x * x.apply("sign")


@rule("exp")
def _exp(x: Any) -> Any:
    if isinstance(x, Complex):
        return Complex(x.imag.apply("cos"), x.imag.apply("sin")) * x.real.apply("exp")
    return x.apply("exp")


@rule("asinh")
def _asinh(x: Any) -> Any:
    size = (sign := (x < 0).choose(-1.0, 1.0)) * x
    return sign * (size + size * size / (1 + (1 + size * size).apply("sqrt"))).apply("log1p")


@rule("atan2")
def atan2(x: Any, other: Any) -> Any:
    """The angle of `other + 1j * x`, from the smaller of their two ratios."""
    steep, half_turn = _abs(x) > _abs(other), (x < 0).choose(-math.pi, math.pi)
    larger = steep.choose(x, other)
    angle = (steep.choose(other, x) / larger.equals(0).choose(1.0, larger)).apply("atan")
    return steep.choose(half_turn / 2 - angle, (other < 0).choose(angle + half_turn, angle))


@rule("div")
def _div(x: Any, other: Any, rounding_mode: str | None = None) -> Any:
    return RULES[rounding_mode](x / other) if rounding_mode else x / other


@rule("pow")
def _pow(x: Any, exponent: Any) -> Any:
    is_number = isinstance(exponent, int | float)
    if is_number and exponent in range(1, _MOST_FACTORS + 1):
        return reduce(operator.mul, [x] * int(exponent))
    if isinstance(x, Value) and not (is_number and exponent):
        x = (x.equals(0) * x.lift(exponent).equals(0)).choose(1, x)  # Or 0 ** 0 has no slope.
    return x**exponent


@rule("clamp clamp_min clamp_max")
def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else (x < min).choose(min, x)
    return x if max is None else (x > max).choose(max, x)


@rule("where")
def _where(x: Any, self: Any = None, other: Any = None) -> Any:
    if self is None:
        raise UnsupportedError("with one argument, whose result's size depends on the data")
    return x.choose(self, other)


@rule("argmax")
def _argmax(x: Any, dim: int | None = None) -> Any:
    return x.view((math.prod(x.shape),)).argmax(0) if dim is None else x.argmax(dim)


def _extreme(sign: int, pairwise: str) -> Any:
    def extreme(x: Any, dim: int | None = None, other: Any = None) -> Any:
        if other is not None:
            return RULES[pairwise](x, other)
        if dim is None:
            return (x * sign).amax(None) * sign
        return x.gather(place := (x * sign).argmax(dim), dim), place

    return extreme


RULES |= {"max": _extreme(1, "maximum"), "min": _extreme(-1, "minimum")}


@rule("var")
def _var(x: Any, dim: Any = None, correction: float | None = None, unbiased: bool = True) -> Any:
    centred, count = x - x.mean(dim), math.prod(x.shape[axis] for axis in x.axes(dim))
    return (centred * centred).sum(dim) / (count - (unbiased if correction is None else correction))


@rule("std")
def _std(x: Any, dim: Any = None, correction: float | None = None, unbiased: bool = True) -> Any:
    return _root(_var(x, dim, correction, unbiased))


@rule("var_mean")
def _var_mean(
    x: Any, dim: Any = None, correction: float | None = None, unbiased: bool = True
) -> Any:
    return _var(x, dim, correction, unbiased), x.mean(dim)


@rule("linalg_vector_norm norm")
def _norm(x: Any, dim: Any = None, ord: float = 2, p: float | None = None) -> Any:
    size, order = _abs(x), ord if p is None else p
    if order == 2:
        return _root((size * size).sum(dim))
    if order in (1, math.inf):
        return size.sum(dim) if order == 1 else size.amax(dim)
    if not 1 < order < math.inf:
        raise UnsupportedError(f"of order {order}")
    return _root((size**order).sum(dim), order)


@rule("prod")
def _prod(x: Any, dim: int | None = None) -> Any:
    x, axis = (x.view((math.prod(x.shape),)), 0) if dim is None else (x, x.axis(dim))
    while (size := x.shape[axis]) > 1:
        x = x.padded(axis, 0, size % 2, 1)
        x = x.slice(axis, 0, None, 2) * x.slice(axis, 1, None, 2)
    return x


@rule("cumsum")
def _cumsum(x: Any, dim: int) -> Any:
    for shift in 2 ** np.arange(math.ceil(math.log2(max(x.shape[dim], 1)))):
        x = x + x.padded(dim, int(shift), -int(shift), 0)
    return x


@rule("logsumexp")
def _logsumexp(x: Any, dim: Any) -> Any:
    most = x.amax(dim).detach()
    most = most.equals(-math.inf).choose(0, most)  # Where every entry is masked.
    return (x - most).apply("exp").sum(dim).apply("log") + most


@rule("softmax _softmax")
def softmax(x: Any, dim: int) -> Any:
    weights = (x - x.amax(dim).detach()).apply("exp")
    return weights / weights.sum(dim)


@rule("log_softmax _log_softmax")
def _log_softmax(x: Any, dim: int) -> Any:
    return x - _logsumexp(x, dim)


@rule("matmul")
def _matmul(x: Any, other: Any) -> Any:
    left = x.view((1, *x.shape)) if x.ndim == 1 else x
    return left @ (other.view((*other.shape, 1)) if other.ndim == 1 else other)


@rule("one_hot")
def _one_hot(x: Any, num_classes: int) -> Any:
    if num_classes < 0:
        raise UnsupportedError("without num_classes, since its width would depend on the data")
    return x.view((*x.shape, 1)).equals(np.arange(num_classes)).cast(INT)


@rule("rand rand_like uniform")
def _uniform(builder: Any, result: Any, **bounds: float) -> Any:
    low, high = bounds.get("from", 0), bounds.get("to", 1)
    return builder.add("noise", (), result.shape, FLOAT, normal=0) * (high - low) + low


@rule("randn randn_like normal_")
def _normal(builder: Any, result: Any, mean: float = 0, std: float = 1) -> Any:
    return builder.add("noise", (), result.shape, FLOAT, normal=1) * std + mean


@rule("bernoulli")
def _bernoulli(builder: Any, result: Any, x: Any, p: Any = None) -> Any:
    return _uniform(builder, result) < (x if p is None else p)
