"""Runs a graph: traced by JAX in an agent, or at once on NumPy arrays.

Every value has a first axis over blocks of `rows` samples. That of a weight has length 1.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.graphs.graph import FLOAT, Captured, Graph, Node
from trimtab.maths.random import Random

_SAME_NAME = ("exp", "log", "log1p", "sqrt", "tanh", "sin", "cos", "floor", "round", "sign")
_ELEMENTWISE = {name: name for name in (*_SAME_NAME, "add", "maximum", "minimum", "where")}
_ELEMENTWISE |= {"atan": "arctan", "sub": "subtract", "mul": "multiply", "div": "divide"}
_ELEMENTWISE |= {"pow": "power", "eq": "equal", "lt": "less", "le": "less_equal"}


class Evaluation:
    """One pass, by `xp`, which is NumPy or JAX's.

    Args:
        random: Turns dropout and noise on.
        by_batch: Whether batch norm takes this batch's statistics, and not its running ones.

    Attributes:
        moves: By the name of a running statistic, how far each use of it would move it.
    """

    def __init__(
        self,
        graph: Graph,
        weights: Mapping[str, Any],
        xp: Any = jnp,
        random: Random | None = None,
        *,
        by_batch: bool = False,
    ) -> None:
        self._graph, self._weights, self._xp = graph, weights, xp
        self._random, self._by_batch = random, by_batch
        self.moves: dict[str, list[Any]] = {}

    def outputs(self, inputs: Sequence[Any], count: int) -> Any:
        """`[count, outputs]`, from inputs with a first axis of that length."""
        xp, rows = self._xp, self._graph.rows
        self._blocks = blocks = -(-count // rows)
        if spare := blocks * rows - count:
            inputs = [xp.concatenate([x, x[np.arange(spare) % count]]) for x in inputs]
        self._inputs = [x.reshape(blocks, rows, *x.shape[1:]) for x in inputs]
        values: list[Any] = []
        for node in self._graph.nodes:
            values.append(self.value(node, [values[i] for i in node.inputs]))
        output = xp.broadcast_to(values[-1], (blocks, *values[-1].shape[1:]))
        return output.reshape(blocks * rows, output.shape[-1])[:count]

    def value(self, node: Node, operands: Sequence[Any]) -> Any:
        if node.operator in _ELEMENTWISE:
            value = getattr(self._xp, _ELEMENTWISE[node.operator])(*operands)
        else:
            value = getattr(self, f"_{node.operator}")(node, *operands, **node.attributes)
        if value.shape[1:] != node.shape:
            raise ValueError(f"its {node.operator} gives {value.shape[1:]}, and not {node.shape}")
        return self._xp.asarray(value, node.dtype)

    def _input(self, _: Node, position: int) -> Any:
        return self._inputs[position]

    def _weight(self, _: Node, name: str) -> Any:
        return self._weights[name][None]

    def _constant(self, _: Node, position: int) -> Any:
        return self._graph.constants[position][None]

    def _relu(self, _: Node, x: Any) -> Any:
        return np.maximum(x, 0) if self._xp is np else jax.nn.relu(x)

    def _sigmoid(self, _: Node, x: Any) -> Any:
        return np.exp(-np.logaddexp(0, -x)) if self._xp is np else jax.nn.sigmoid(x)

    def _erf(self, _: Node, x: Any) -> Any:
        return np.vectorize(math.erf, [np.float32])(x) if self._xp is np else jax.lax.erf(x)

    def _cast(self, _: Node, x: Any) -> Any:
        return x

    def _detach(self, _: Node, x: Any) -> Any:
        return x if self._xp is np else jax.lax.stop_gradient(x)

    def _view(self, node: Node, x: Any) -> Any:
        return x.reshape(len(x), *node.shape)

    def _expand(self, node: Node, x: Any) -> Any:
        return self._xp.broadcast_to(x, (len(x), *node.shape))

    def _permute(self, _: Node, x: Any, axes: Sequence[int]) -> Any:
        return x.transpose(0, *_after_first(axes))

    def _slice(self, node: Node, x: Any, axis: int, start: int, step: int) -> Any:
        stop = max(start + (node.shape[axis] - 1) * step + 1, start)
        if self._xp is np:
            return x[(*[slice(None)] * (axis + 1), slice(start, stop, step))]
        return jax.lax.slice_in_dim(x, start, stop, step, axis + 1)

    def _alike(self, parts: Sequence[Any]) -> list[Any]:
        [blocks] = np.broadcast_shapes(*(x.shape[:1] for x in parts))
        return [self._xp.broadcast_to(x, (blocks, *x.shape[1:])) for x in parts]

    def _cat(self, _: Node, *parts: Any, axis: int) -> Any:
        return self._xp.concatenate(self._alike(parts), axis + 1)

    def _index_select(self, node: Node, x: Any, index: Any, axis: int) -> Any:
        if len(index) == 1:
            return self._xp.take(x, index[0], axis + 1, mode="clip")
        if len(x) == 1:
            return self._xp.moveaxis(self._xp.take(x[0], index, axis, mode="clip"), axis, 0)
        shape = [len(index), *(size if i == axis else 1 for i, size in enumerate(node.shape))]
        return self._xp.take_along_axis(x, index.reshape(shape), axis + 1)

    def _gather(self, _: Node, x: Any, index: Any, axis: int) -> Any:
        return self._xp.take_along_axis(*self._alike([x, index]), axis + 1)

    def _sum(self, _: Node, x: Any, axes: Sequence[int]) -> Any:
        return x.sum(_after_first(axes), keepdims=True)

    def _amax(self, _: Node, x: Any, axes: Sequence[int]) -> Any:
        return x.max(_after_first(axes), keepdims=True)

    def _argmax(self, _: Node, x: Any, axis: int) -> Any:
        return x.argmax(axis + 1, keepdims=True)

    def _matmul(self, _: Node, x: Any, y: Any) -> Any:
        if self._xp is np:
            return x @ y
        # Full precision: a GPU would otherwise round the inputs to ten bits.
        return jnp.matmul(x, y[0] if len(y) == 1 else y, precision="highest")

    def _linear(self, node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
        """`weight` is `[outputs, inputs]`, and the same for every sample."""
        product = np.matmul if self._xp is np else partial(jnp.matmul, precision="highest")
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        y = product(rows, weight[0].T)
        if bias is not None:  # Written so, its gradient is a product too, as in `Dense`.
            y = y + product(self._xp.ones((len(rows), 1), np.float32), bias)
        return y.reshape(len(x), *node.shape)

    def _convolution(
        self,
        node: Node,
        x: Any,
        weight: Any,
        stride: Sequence[int],
        before: Sequence[int],
        after: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        transposed: int,
    ) -> Any:
        """If it is `transposed`, `before` and `after` are cut from the output."""
        kernel, ones = jnp.asarray(weight[0]), [1] * len(stride)
        padding, steps, spread = list(zip(before, after, strict=True)), stride, ones
        if transposed:
            inputs, outputs, *sizes = kernel.shape
            kernel = kernel.reshape(groups, inputs // groups, outputs, *sizes).swapaxes(1, 2)
            kernel = jnp.flip(
                kernel.reshape(-1, inputs // groups, *sizes), range(2, kernel.ndim - 1)
            )
            reach = [gap * (size - 1) for gap, size in zip(dilation, sizes, strict=True)]
            padding = [(n - low, n - high) for n, (low, high) in zip(reach, padding, strict=True)]
            steps, spread = ones, list(stride)
        images = jnp.asarray(x).reshape(len(x) * x.shape[1], *x.shape[2:])
        y = jax.lax.conv_general_dilated(
            images, kernel, steps, padding, spread, dilation, None, groups, precision="highest"
        )
        return self._xp.asarray(y).reshape(len(x), x.shape[1], *y.shape[1:])

    def _fft(self, _: Node, x: Any, axis: int) -> Any:
        """The last axis holds real and imaginary parts."""
        y = self._xp.fft.fft(x[..., 0] + 1j * x[..., 1], axis=axis + 1)
        return self._xp.stack([y.real, y.imag], axis=-1)

    def _noise(self, node: Node, normal: int) -> Any:
        if self._random is None:
            return np.full((1, *node.shape), 0.0 if normal else 0.5)
        return (self._random.normal if normal else self._random.uniform)(
            (self._blocks, *node.shape)
        )

    def _dropout(self, node: Node, p: float) -> Any:
        """The factors."""
        if self._random is None:
            return np.ones((1, *node.shape))
        dropped = self._random.uniform((self._blocks, *node.shape)) < p
        return jnp.where(dropped, 0.0, 1 / (1 - p) if p < 1 else 0.0)

    def _batch_statistic(
        self, node: Node, own: Any, running: Any, momentum: float, count: int
    ) -> Any:
        """`own` is each block's mean. For a variance, `count` is how many values that is over."""
        if not self._by_batch:
            return running
        mean, total = own.mean(axis=0, keepdims=True), count * len(own)
        unbiased = mean * (total / (total - 1) if total > 1 else 1)
        name = self._graph.nodes[node.inputs[1]].attributes["name"]
        self.moves.setdefault(name, []).append(momentum * (unbiased - running)[0])
        return mean


def check_shapes(captured: Captured) -> None:
    """Raises ValueError, TypeError or LookupError unless each node fits those before it."""
    form: Any = jax.ShapeDtypeStruct
    weights = {name: form(x.shape, FLOAT) for name, x in captured.weights.items()}
    for graph in filter(None, (captured.acting, captured.training)):
        given = {n.attributes["position"]: n for n in graph.nodes if n.operator == "input"}
        inputs = {at: form(node.shape, node.dtype) for at, node in given.items()}

        def run(weights: Any, inputs: Any, graph: Graph = graph) -> Any:
            listed = [
                inputs.get(at, np.zeros(graph.rows)) for at in range(max(inputs, default=-1) + 1)
            ]
            return Evaluation(graph, weights, by_batch=True).outputs(listed, graph.rows)

        jax.eval_shape(run, weights, inputs)


def _after_first(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)
