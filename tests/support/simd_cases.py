"""Functions that between them reach every primitive and kernel of the native engine."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from trimtab.nets.layers import relu

EDGES = np.float32([0, -0.0, 1, -1, 0.5, -0.5, 2.5, 1e-20, 1e20, -1e20, 88, -87, 99, -120])
EDGES = np.float32([*EDGES, np.inf, -np.inf, np.nan])
WHOLE = np.int32([0, 1, -1, 2, 7, -7, 31, 32, 99, 2**31 - 1, -(2**31)])


def reals(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def named(names, *given):
    return [getattr(lax, name)(*given) for name in names.split()]


def functions(x):
    smooth = "sqrt rsqrt exp expm1 log log1p tanh logistic erf erf_inv atan asinh atanh"
    others = named("floor ceil sign abs neg is_finite square", x), jnp.round(x)
    near = jnp.clip(x, -5, 5)
    powers = near**3, near**-2, near**0, jnp.abs(near) ** near
    return named(smooth, x), others, named("sin cos sinh erfc", near), powers


def pairs(x):
    first, second = jnp.broadcast_arrays(x[:, None], x)
    names = "add sub mul div rem max min lt le gt ge eq ne"
    bits = "bitwise_and bitwise_or bitwise_xor shift_left shift_right_logical"
    more = [] if x.dtype == np.float32 else [named(bits, first, second), ~x]
    return named(names, first, second), lax.clamp(x[1], x, x[4]), more


def conversions(x, whole):
    kinds = (jnp.float32, jnp.int32, jnp.uint32, bool)
    given = x, x * 3e9, whole, whole.astype(jnp.uint32), whole > 0
    signs = named("abs neg sign", whole), ~(whole > 0), lax.bitcast_convert_type(x, jnp.int32)
    three = lax.select_n(jnp.abs(whole[:9]) % 3, x[:9], x[1:10], x[2:11])
    return [each.astype(kind) for each in given for kind in kinds], signs, three, x[:4] ** whole[:4]


def moves(x):
    turned = x.transpose(2, 0, 1)
    return (
        *(turned + 1, turned.reshape(10, -1), x[::-1, 1::2, :3], x[:, None] * x[0], x[:0] + 1),
        *(jnp.concatenate([x, x[:, :0], x * 2], 1), jnp.stack([x, -x], 2), jnp.unstack(x, axis=1)),
        *(
            jnp.split(x, [1, 3], 2),
            jnp.tile(x, (2, 1, 2)),
            jnp.arange(5.0) + x,
            x,
            x,
            jnp.ones(300),
        ),
        lax.pad(x, 7.0, [(1, 0, 0), (-1, 2, 1), (0, -1, 2)]),
        lax.optimization_barrier(lax.stop_gradient(x)),
    )


def products(x, y):
    """Every size of tile and of tail, in every layout."""
    sizes = [(1, 1, 1), (1, 7, 64), (13, 1, 5), (13, 9, 1), (5, 0, 3), (7, 33, 48), (50, 21, 150)]
    results = [
        jnp.einsum(
            "bik,bkj->bij", x[:24].reshape(2, 12, -1), y[:, :34].reshape(-1, 2, 17).swapaxes(0, 1)
        )
    ]
    for rows, terms, columns in sizes:
        a, b = x[:rows, :terms], y[:terms, :columns]
        results += [a @ b, x.T[:rows, :terms] @ b, a @ y.T[:terms, :columns], (a @ b[:, ::2]).T]
    return results


def reductions(x):
    spoilt = x.at[1, 2, 3].set(jnp.nan)
    kinds = [(jnp.sum, x), (jnp.max, spoilt), (jnp.min, x), (jnp.any, x > 2), (jnp.all, x > -2)]
    kinds += [(kind, (x * 9).astype(jnp.int32)) for kind in (jnp.sum, jnp.min)]
    results = [kind(y, axes) for kind, y in kinds for axes in (0, 1, 2, (0, 2), None)]
    results += [
        kind(y, axis)
        for kind in (jnp.argmax, jnp.argmin)
        for y in (spoilt, x > 0)
        for axis in (0, 2)
    ]
    empty = x[:, :0].sum(1), (x[:, :0] > 0).all(1), x[:1].argmax(0), x[..., ::2].sum(2)
    return results, empty, x.cumsum(1), lax.cumsum(x, 2, reverse=True)


def indexing(x, at):
    def taken(x):
        return (
            x[at],
            x[:, at % 4, at % 3],
            jnp.take_along_axis(x, at[None, None] % 5, 2),
            x[:, 1:3][at],
        )

    slopes = jax.grad(lambda x: sum((y * y).sum() for y in taken(x)))(x)
    window = (
        lax.dynamic_slice(x, (at[1], at[0], 0), (2, 2, 5)),
        lax.dynamic_slice(x, (0, 1, at[3]), (3, 2, 2)),
    )
    written = (
        x.at[at[1:]].set(9.0),
        x.at[:, 2].add(1.0),
        lax.dynamic_update_slice(x, -x[:2, :2], (at[1], 1, 0)),
    )
    return (
        taken(x),
        slopes,
        window,
        written,
        x.at[at].get(mode="fill"),
        jax.vmap(lambda y, i: y[i])(x, at[:3]),
    )


def control(x, count):
    def swap(_, pair):
        first, second = pair
        return second, lax.cond(first.sum() > 0, lambda: first - x, lambda: jnp.exp(x) + first.T)

    looped = lax.fori_loop(0, count, swap, (x, x * 2)), lax.fori_loop(0, count - 9, swap, (x, x))
    scanned = lax.scan(lambda total, row: (total + row, total @ x), x[0], x, reverse=True)
    chosen = [
        lax.switch(i, [jnp.sin, jnp.exp, jax.nn.relu], x) for i in (count - 5, count - 4, count)
    ]
    return looped, scanned, chosen, jnp.exp(x), jax.checkpoint(jnp.tanh)(x)


def long_chain(x):
    """More values at once than a chain has registers."""
    terms = [x[i : i + 300] * i for i in range(150)]
    return sum(terms[::-1]), sum(x[i : i + 300] for i in range(150)) - sum(
        x[i : i + 300] for i in range(150)
    )


def layers(x, w, bias):
    """Each thing that a product takes on, and near misses that it must leave alone."""

    def net(x, w, bias):
        return (relu(relu(x @ w + bias) @ w.T[:, :16]) @ w[:16, :1]).sum()

    def own(n):
        return (x + n) @ w

    twice, early = own(1) + bias, own(2)
    return (
        net(x + 9, w, bias),
        jax.grad(net, (0, 1, 2))(x, w, bias),
        (twice, jnp.maximum(twice, 0)),
        ((early >= 0).sum(), jnp.maximum(early, 0)),
        (jnp.maximum(own(3), 1), jnp.maximum(own(4), 0) + bias, own(5) + bias + bias),
        (own(6) + x[:, :1], own(7) + bias[::-1], (square := own(8)) + square),
        (jnp.where(bias > 0, own(9), 0), jnp.where(twice > 0, 0, own(10))),
        (jnp.where(twice > 0, own(11) + bias, 0), jnp.maximum(own(jnp.nan), 0)),
        (x * 3 - w[0, 0], w[0, 0] - x * 5, x * 7 + x * 11, w / bias[0]),
    )


CASES = {
    "layers": (layers, reals(23, 20), reals(20, 80), reals(80)),
    "functions": (
        functions,
        np.float32([*EDGES, *np.linspace(-9, 9, 301), *np.linspace(-1, 1, 201)]),
    ),
    "pairs of reals": (pairs, EDGES[[0, 2, 3, 4, 6, 8, 14, 15, 16]]),
    "pairs of integers": (pairs, WHOLE),
    "pairs of unsigned": (pairs, WHOLE.view(np.uint32)),
    "conversions": (conversions, EDGES, WHOLE),
    "moves": (moves, reals(3, 4, 5)),
    "products": (products, reals(150, 150), reals(150, 150)[::-1] + 1),
    "reductions": (reductions, reals(3, 18, 37)),
    "indexing": (indexing, reals(3, 4, 5), np.int32([1, 2, 0, 7])),
    "control": (control, reals(3, 3), np.int32(5)),
    "long chain": (long_chain, reals(450)),
    "whole blocks": (
        lambda x: [pairs(y) for y in (x, (x * 9).astype(jnp.int32))],
        reals(23),
    ),
    "bytes": (
        lambda x, flags: (x.astype(jnp.float32) * flags, x[::-1], ~flags),
        np.uint8([3, 255]),
        np.array([True, False]),
    ),
}
