"""An imported network's graph as C loops over flat arrays of floats, integers and flags too."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trimtab.export import graph
from trimtab.export.c_tables import Tables, literal
from trimtab.export.errors import ExportError
from trimtab.export.imported import written
from trimtab.graphs.graph import BOOL, INT, Node
from trimtab.spaces.spec import Shape

_FROM_MATH = "exp log log1p sqrt tanh erf sin cos atan floor"
_ENTRIES = {name: f"{name}f({{0}})" for name in _FROM_MATH.split()}
_ENTRIES |= {
    "sigmoid": "(1 + tanhf({0} / 2)) / 2",
    "relu": "relu_of({0})",
    "round": "rintf({0})",
    "sign": "(float)(({0} > 0) - ({0} < 0))",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "pow": "powf({0}, {1})",
    "maximum": "larger_of({0}, {1})",
    "minimum": "-larger_of(-{0}, -{1})",
    "eq": "(float)({0} == {1})",
    "lt": "(float)({0} < {1})",
    "le": "(float)({0} <= {1})",
    "where": "{0} != 0 ? {1} : {2}",
    "expand": "{0}",
}
_CASTS = {BOOL: "(float)({0} != 0)", INT: "truncf({0})"}
_REFUSED = {"convolution": "a convolution", "fft": "a Fourier transform"}


class ImportedWriter:
    """`inputs` point to one sample's values. `declare(size, kind)` names a new array."""

    def __init__(
        self,
        tables: Tables,
        say: Callable[[str], None],
        declare: Callable[..., str],
        inputs: Sequence[str],
    ) -> None:
        self._tables, self._say, self._declare, self._inputs = tables, say, declare, inputs

    def write(self, imported: graph.Imported) -> str:
        """A graph of several rows is given copies of the one sample."""
        if used := [text for name, text in _REFUSED.items() if imported.graph.has(name)]:
            raise ExportError(
                f"the PyTorch {imported.setting} has {' and '.join(used)}, which cannot be "
                "exported to C. Use --format onnx."
            )
        output = written(imported, self._node)
        if isinstance(output, str):
            return output
        return self._filled(imported.graph.nodes[-1], self._at(output, "i"))

    def _node(self, node: Node, operands: Sequence[Any], sources: Sequence[Node]) -> str:
        self._shapes = shapes = [source.shape for source in sources]
        form = _CASTS.get(node.dtype) if node.operator == "cast" else _ENTRIES.get(node.operator)
        if form is not None:
            places = [_place(node.shape, _strides(shape)) for shape in shapes]
            return self._filled(node, form.format(*map(self._at, operands, places)))
        if node.operator in ("view", "detach", "cast"):
            return str(operands[0])
        name: str = getattr(self, f"_{node.operator}")(node, *operands, **node.attributes)
        return name

    def _at(self, x: Any, place: str) -> str:
        if isinstance(x, str):
            return f"{x}[{place}]"
        # -ffast-math allows no infinity, and the largest number masks as well.
        values = np.nan_to_num(np.ravel(x).astype(np.float32), nan=np.nan)
        if np.isnan(values).all():
            return 'nanf("")'
        if (values == values[0]).all():
            return f"({literal(values[0])})"
        return f"{self._tables.pointer('weight', values)}[{place}]"

    def _filled(self, node: Node, entry: str, first: str = "") -> str:
        """`first` is statements that come before each entry."""
        array = self._declare(max(size := math.prod(node.shape), 1))
        statement = f"{array}[i] = {entry};"
        self._loop(size, f"{{ {first} {statement} }}" if first else statement)
        return array

    def _loop(self, size: int, statement: str) -> None:
        if size:
            self._say(f"for (size_t i = 0; i < {size}; i++) {statement}")

    def _input(self, node: Node, position: int) -> str:
        return self._filled(node, f"({self._inputs[position]})[i % {math.prod(node.shape[1:])}]")

    def _permute(self, node: Node, x: str, axes: Sequence[int]) -> str:
        strides = _strides(self._shapes[0])
        return self._filled(node, self._at(x, _place(node.shape, [strides[i] for i in axes])))

    def _slice(self, node: Node, x: str, axis: int, start: int, step: int) -> str:
        strides = _strides(self._shapes[0])
        first, strides[axis] = start * strides[axis], step * strides[axis]
        return self._filled(node, self._at(x, f"{first} + {_place(node.shape, strides)}"))

    def _cat(self, node: Node, *parts: Any, axis: int) -> str:
        array, strides, start = self._declare(math.prod(node.shape)), _strides(node.shape), 0
        for part, shape in zip(parts, self._shapes, strict=True):
            place = f"{start * strides[axis]} + {_place(shape, strides)}"
            self._loop(math.prod(shape), f"{array}[{place}] = {self._at(part, 'i')};")
            start += shape[axis]
        return array

    def _index_select(self, node: Node, x: Any, index: Any, axis: int) -> str:
        along = [int(i == axis) for i in range(len(node.shape))]
        return self._gather(node, x, index, axis, _place(node.shape, along))

    def _gather(self, node: Node, x: Any, index: Any, axis: int, place: str = "i") -> str:
        strides, last = _strides(self._shapes[0]), self._shapes[0][axis] - 1
        stride, strides[axis] = strides[axis], 0
        chosen = f"index_of({self._at(index, place)}, {last}) * {stride}"
        return self._filled(node, self._at(x, f"{chosen} + {_place(node.shape, strides)}"))

    def _over(self, node: Node, axes: Sequence[int]) -> tuple[str, str]:
        """A loop over the entries that are reduced to the one at `i`, and each one's place."""
        shape, strides = self._shapes[0], _strides(self._shapes[0])
        sizes = [shape[axis] for axis in axes]
        inner = _place(sizes, [strides[axis] for axis in axes], "j")
        return _inner(math.prod(sizes)), f"{_place(node.shape, strides)} + {inner}"

    def _sum(self, node: Node, x: str, axes: Sequence[int]) -> str:
        loop, place = self._over(node, axes)
        return self._filled(node, "(float)sum", f"double sum = 0; {loop} sum += {x}[{place}];")

    def _amax(self, node: Node, x: str, axes: Sequence[int]) -> str:
        loop, place = self._over(node, axes)
        return self._filled(
            node, "most", f"float most = -FLT_MAX; {loop} most = larger_of(most, {x}[{place}]);"
        )

    def _argmax(self, node: Node, x: str, axis: int) -> str:
        loop, place = self._over(node, [axis])
        better = f"if (!j || {x}[{place}] > most) {{ most = {x}[{place}]; best = j; }}"
        return self._filled(
            node, "(float)best", f"float most = 0; size_t best = 0; {loop} {better}"
        )

    def _matmul(self, node: Node, x: Any, y: Any) -> str:
        left, right = map(_strides, self._shapes)
        across, down, left[-1], right[-2] = left[-1], right[-2], 0, 0
        terms = (
            self._at(x, f"{_place(node.shape, left)} + j * {across}"),
            self._at(y, f"{_place(node.shape, right)} + j * {down}"),
        )
        add = f"{_inner(self._shapes[0][-1])} sum += (double){terms[0]} * {terms[1]};"
        return self._filled(node, "(float)sum", f"double sum = 0; {add}")

    def _linear(self, node: Node, x: str, weight: Any, bias: Any = None) -> str:
        """Row by row of the transposed weights, which compilers vectorise."""
        outputs, inputs = weight.shape[1:]
        array, rows = (
            self._declare(math.prod(node.shape)),
            self._tables.pointer("weight", np.ravel(weight[0].T)),
        )
        total = self._declare(outputs, "double")
        terms = f"{x}[i * {inputs} + j], {rows} + j * {outputs}"
        start = "0" if bias is None else self._at(bias, "j")
        self._loop(
            math.prod(node.shape[:-1]),
            f"{{ {_inner(outputs)} {total}[j] = {start}; "
            f"{_inner(inputs)} add_double_row({total}, {terms}, {outputs}); "
            f"{_inner(outputs)} {array}[i * {outputs} + j] = (float){total}[j]; }}",
        )
        return array


def _inner(count: int) -> str:
    return f"for (size_t j = 0; j < {count}; j++)"


def _strides(shape: Shape) -> list[int]:
    """0 along an axis of length 1, which so is broadcast."""
    return [math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)]


def _place(shape: Sequence[int], strides: Sequence[int], counter: str = "i") -> str:
    """Where entry `counter` of a `shape` lies in an array with these strides."""
    own = _strides(tuple(shape))
    axes = [
        (step, size, stride) for step, size, stride in zip(own, shape, strides, strict=True) if step
    ]
    if all(step == stride for step, _, stride in axes):
        return counter
    return " + ".join(f"{counter} / {a} % {b} * {c}" for a, b, c in axes if c) or "0"
