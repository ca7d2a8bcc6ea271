"""Complex numbers and Fourier transforms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trimtab.graphs.graph import FLOAT
from trimtab.graphs.values import Complex, cat
from trimtab.pytorch.operators.arithmetic import atan2
from trimtab.pytorch.operators.rules import RULES, rule

RULES |= {
    "view_as_real": lambda x: x.pairs(),
    "view_as_complex": lambda x: Complex.from_pairs(x),
    "real": lambda x: Complex.of(x).real,
    "imag": lambda x: x.imag,
    "complex": lambda x, imag: Complex(x, imag),
    "polar": lambda x, angle: Complex(x * angle.apply("cos"), x * angle.apply("sin")),
    "angle": lambda x: atan2(Complex.of(x).imag, Complex.of(x).real),
}
rule("_conj conj_physical _conj_physical")(lambda x: Complex.of(x).conj())


def _transform(x: Any, axis: int, *, forward: bool) -> Complex:
    pairs = (x if forward else x.conj()).pairs()
    y = Complex.from_pairs(x.builder.add("fft", (pairs,), pairs.shape, FLOAT, axis=axis))
    return y if forward else y.conj()


def _scaled(x: Any, size: int, normalization: int) -> Any:
    """PyTorch's modes: none, by the root of the size, or by the size."""
    return x / size ** (normalization / 2) if normalization else x


@rule("_fft_c2c")
def _fft(x: Any, dim: Sequence[int], normalization: int, forward: bool) -> Any:
    for axis in dim:
        x = _transform(x, axis, forward=forward)
    return _scaled(x, math.prod(x.shape[axis] for axis in dim), normalization)


@rule("_fft_r2c")
def _from_real(x: Any, dim: Sequence[int], normalization: int, result: Any) -> Any:
    *others, last = dim
    half = _transform(Complex.of(x), last, forward=True).slice(last, 0, result.shape[last])
    return _scaled(_fft(half, others, normalization, True), x.shape[last], normalization)


@rule("_fft_c2r")
def _to_real(x: Any, dim: Sequence[int], normalization: int, last_dim_size: int) -> Any:
    """Each frequency but 0 and the highest stands for its mirror too, so it counts twice."""
    *others, last = dim
    x, kept = _fft(x, others, normalization, False), last_dim_size // 2 + 1
    times = np.where(2 * np.arange(kept) % last_dim_size, 2.0, 1.0)
    x = x.slice(last, 0, kept) * times.reshape(-1, *[1] * (x.ndim - last - 1))
    whole = cat([x, x.lift(0.0).expand(x.with_axis(last, last_dim_size - kept))], last)
    return _scaled(_transform(whole, last, forward=False).real, last_dim_size, normalization)
