"""An imported network's graph as ONNX operators. Every value has the batch as its first axis."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from trimtab.export import graph
from trimtab.export.imported import written
from trimtab.graphs.graph import Node

_SAME = "exp log sqrt tanh sigmoid erf sin cos atan relu floor round sign add sub mul div pow where"
_PLAIN = {name: name.title() for name in _SAME.split()}
_PLAIN |= {"maximum": "Max", "minimum": "Min", "eq": "Equal", "lt": "Less", "le": "LessOrEqual"}
_PLAIN |= {"matmul": "MatMul", "detach": "Identity"}


def ints(*values: int) -> Any:
    return np.array(values, np.int64)


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class ImportedWriter:
    """`op(kind, *operands, **attributes)` adds an operator. `inputs` are `[batch, values]`."""

    def __init__(self, op: Callable[..., str], inputs: Sequence[str]) -> None:
        self._op, self._inputs = op, inputs
        self._batch = op("Shape", inputs[0], end=1)

    def write(self, imported: graph.Imported) -> str:
        """A graph of several rows is given copies of the one sample."""
        output = written(imported, self._node)
        rows = self._batched(output, imported.graph.nodes[-1].shape)
        return self._op("Gather", rows, np.int64(0), axis=1)

    def _node(self, node: Node, operands: Sequence[Any], sources: Sequence[Node]) -> str:
        if node.operator in _PLAIN:
            return self._op(_PLAIN[node.operator], *operands)
        self._shapes = [source.shape for source in sources]
        name: str = getattr(self, f"_{node.operator}")(node, *operands, **node.attributes)
        return name

    def _as(self, x: Any, dtype: Any) -> str:
        return self._op("Cast", x, to=element_type(dtype))

    def _reshaped(self, x: Any, shape: Sequence[int]) -> str:
        whole = self._op("Concat", self._batch, ints(*shape), axis=0)
        return self._op("Reshape", x, whole, allowzero=1)

    def _batched(self, x: Any, shape: Sequence[int]) -> str:
        return self._op("Expand", x, self._op("Concat", self._batch, ints(*shape), axis=0))

    def _input(self, node: Node, position: int) -> str:
        one = self._reshaped(self._inputs[position], (1, *node.shape[1:]))
        return self._as(self._batched(one, node.shape), node.dtype)

    def _log1p(self, _: Node, x: str) -> str:
        return self._op("Log", self._op("Add", x, np.float32(1)))

    def _cast(self, node: Node, x: str) -> str:
        return self._as(x, node.dtype)

    def _view(self, node: Node, x: str) -> str:
        return self._reshaped(x, node.shape)

    def _expand(self, node: Node, x: str) -> str:
        return self._batched(x, node.shape)

    def _permute(self, _: Node, x: str, axes: Sequence[int]) -> str:
        return self._op("Transpose", x, perm=[0, *(axis + 1 for axis in axes)])

    def _slice(self, node: Node, x: str, axis: int, start: int, step: int) -> str:
        stop = start + node.shape[axis] * step
        return self._op("Slice", x, *map(ints, (start, stop, axis + 1, step)))

    def _cat(self, _: Node, *parts: Any, axis: int) -> str:
        return self._op("Concat", *map(self._batched, parts, self._shapes), axis=axis + 1)

    def _index_select(self, node: Node, x: Any, index: Any, axis: int) -> str:
        if not isinstance(index, str):
            return self._op("Gather", x, index[0], axis=axis + 1)
        if not isinstance(x, str):
            order = [axis, *(i for i in range(len(node.shape) + 1) if i != axis)]
            return self._op("Transpose", self._op("Gather", x[0], index, axis=axis), perm=order)
        along = [size if i == axis else 1 for i, size in enumerate(node.shape)]
        return self._gather(node, x, self._reshaped(index, along), axis)

    def _gather(self, node: Node, x: Any, index: Any, axis: int) -> str:
        both = self._batched(x, self._shapes[0]), self._batched(index, node.shape)
        return self._op("GatherElements", *both, axis=axis + 1)

    def _sum(self, _: Node, x: str, axes: Sequence[int]) -> str:
        return self._op("ReduceSum", x, ints(*axes) + 1)

    def _amax(self, _: Node, x: str, axes: Sequence[int]) -> str:
        return self._op("ReduceMax", x, axes=[axis + 1 for axis in axes])

    def _argmax(self, node: Node, x: str, axis: int) -> str:
        return self._as(self._op("ArgMax", x, axis=axis + 1), node.dtype)

    def _linear(self, _: Node, x: str, weight: Any, bias: Any = None) -> str:
        y = self._op("MatMul", x, weight[0].T)
        return y if bias is None else self._op("Add", y, bias[0])

    def _convolution(
        self,
        node: Node,
        x: str,
        weight: Any,
        stride: list[int],
        before: list[int],
        after: list[int],
        dilation: list[int],
        groups: int,
        transposed: int,
    ) -> str:
        images = self._op("Reshape", x, ints(-1, *self._shapes[0][1:]))
        settings = {
            "strides": stride,
            "pads": before + after,
            "dilations": dilation,
            "group": groups,
        }
        y = self._op("ConvTranspose" if transposed else "Conv", images, weight[0], **settings)
        return self._reshaped(y, node.shape)

    def _fft(self, node: Node, x: str, axis: int) -> str:
        """As products, since ONNX Runtime's own transform is right only to a few digits."""
        size, last = node.shape[axis], len(node.shape)
        angles = -2 * np.pi * (np.outer(np.arange(size), np.arange(size)) % size) / size
        cos, sin = np.cos(angles), np.sin(angles)
        matrix = np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], 1)
        order = [*(i for i in range(last) if i != axis + 1), axis + 1, last]
        others = [node.shape[i - 1] for i in order[1:-2]]
        rows = self._reshaped(self._op("Transpose", x, perm=order), (*others, 2 * size))
        y = self._op("MatMul", rows, matrix.reshape(2 * size, -1).astype(np.float32))
        pairs = self._reshaped(y, (*others, size, 2))
        return self._op("Transpose", pairs, perm=np.argsort(order).tolist())
