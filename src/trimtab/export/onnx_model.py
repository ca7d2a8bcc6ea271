"""The graph as an ONNX model. Every value gains a first axis, the batch."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from trimtab import __version__
from trimtab.export import graph
from trimtab.export.errors import ExportError
from trimtab.export.graph import Graph, Node, Port, shape_of, width_of
from trimtab.export.interface import Status
from trimtab.export.names import SIGNATURE
from trimtab.export.onnx_imported import ImportedWriter, element_type, ints
from trimtab.spaces.spec import Shape

# Old enough for the runtimes that are installed on clusters, at the price of spelling out GELU
# and periodic padding.
_OPSET, _IR_VERSION = 17, 8
_LARGEST_MESSAGE = 2**31 - 2**24


def onnx_bytes(policy: Graph, name: str, *, unfamiliar: bool) -> bytes:
    """With `unfamiliar`, or a baseline, it has one more output."""
    writer = _Writer(policy)
    flags = [writer.unfamiliar()] if unfamiliar or policy.has_baseline else []
    model = helper.make_model(
        helper.make_graph(
            writer.nodes,
            name,
            [writer.declaration(port) for port in policy.inputs],
            [*map(writer.declaration, policy.outputs), *flags, writer.status],
            writer.constants,
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name=SIGNATURE,
        producer_version=__version__,
        doc_string=f"The greedy policy of a {policy.algorithm} agent.",
    )
    serialized: bytes = model.SerializeToString()
    return serialized


class _Writer:
    """A value is its name in the model."""

    def __init__(self, policy: Graph) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._taken: set[str] = set()
        self._values: dict[Node, str] = {}
        self._stored: dict[int, tuple[Any, str]] = {}
        self._bytes = 0
        self._names: dict[Port, str] = {}
        for port in (*policy.inputs, *policy.outputs):
            if port.real_dtype.itemsize > 8:
                raise ExportError(f"{port.where} is {port.leaf.dtype}, which ONNX does not have.")
            if isinstance(port, graph.Input) and port.is_previous:
                path = ("previous_action", *port.leaf.path[1:])
                self._names[port] = self._fresh("/".join(map(str, path)))
            elif isinstance(port, graph.Input):
                self._names[port] = self._fresh(port.leaf.name or "observation")
            else:
                self._names[port] = self._fresh("/".join(map(str, ("action", *port.leaf.path))))
        self._inputs, self._first_input = policy.inputs, policy.inputs[0]
        status = self._fresh("status")
        self.status = helper.make_tensor_value_info(status, element_type(np.int32), ["batch"])
        self._checks: list[tuple[str, Status]] = []
        """For each check in turn, a row of flags for each sample, all true if it passes."""
        for port in policy.inputs:
            self._check(port)
        for output in policy.outputs:
            self._output(output)
        self._first_failure(status)

    def declaration(self, port: Port) -> ValueInfoProto:
        kind = element_type(port.real_dtype)
        return helper.make_tensor_value_info(self._names[port], kind, ["batch", *port.real_shape])

    def unfamiliar(self) -> ValueInfoProto:
        name = self._fresh("unfamiliar")
        self._reshape(self._op("Not", self._known), (), name)
        return helper.make_tensor_value_info(name, element_type(bool), ["batch"])

    @cached_property
    def _known(self) -> str:
        """`[batch, 1]`: whether every value is familiar."""
        op, batch = self._op, self._op("Shape", self._names[self._first_input], end=1)
        flags = [op("Expand", np.ones((1, 1), bool), op("Concat", batch, ints(1), axis=0))]
        for port in self._inputs:
            if port.familiar is not None:
                x, (low, high) = self._newest(port), port.familiar
                flags += [op("GreaterOrEqual", x, low), op("LessOrEqual", x, high)]
        each = self._cast(op("Concat", *flags, axis=1), np.int32)
        return self._cast(op("ReduceMin", each, axes=[1]), bool)

    def _newest(self, port: graph.Input) -> str:
        return self._slice(self._flat(port, np.float64), port.newest, port.size)

    def _fresh(self, name: str) -> str:
        name = name.encode(errors="replace").decode().replace("\0", "?")
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _constant(self, array: Any) -> str:
        """Weights that are used several times are stored once."""
        if id(array) not in self._stored:
            self._bytes += array.nbytes
            if self._bytes > _LARGEST_MESSAGE:
                raise ExportError("the weights exceed the 2 GiB that one ONNX file can hold.")
            name = self._fresh(f"constant_{len(self.constants)}")
            self.constants.append(numpy_helper.from_array(np.asarray(array), name))
            self._stored[id(array)] = array, name  # Held, so that no other array gets its id.
        return self._stored[id(array)][1]

    def _op(self, kind: str, *operands: Any, to_name: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        result = to_name or self._fresh(f"{kind.lower()}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def _cast(self, x: str, dtype: Any) -> str:
        return self._op("Cast", x, to=element_type(dtype))

    def _reshape(self, x: str, shape: Shape, to_name: str = "") -> str:
        return self._op("Reshape", x, ints(0, *shape), to_name=to_name)

    def _slice(self, x: str, start: int, stop: int) -> str:
        return self._op("Slice", x, ints(start), ints(stop), ints(1))

    def _flat(self, port: graph.Input, dtype: Any) -> str:
        return self._cast(self._reshape(self._names[port], (port.size,)), dtype)

    def _require(self, flags: str, otherwise: Status) -> str:
        self._checks.append((flags, otherwise))
        return flags

    def _first_failure(self, to_name: str) -> None:
        """The status of the first check that each sample fails."""
        op, (flags, statuses) = self._op, zip(*self._checks, strict=True)
        none = np.int32(len(flags))
        failed = [op("Where", passed, none, np.int32(at)) for at, passed in enumerate(flags)]
        first = op("ReduceMin", op("Concat", *failed, axis=1), axes=[1], keepdims=0)
        op("Gather", np.array([*statuses, Status.OK], np.int32), first, to_name=to_name)

    def _finite(self, x: str) -> str:
        """With 0 for what is not, so that a sample that fails still gets an action of the space."""
        finite = self._op("Less", self._op("Abs", x), np.float32(np.inf))
        return self._op("Where", self._require(finite, Status.OVERFLOW), x, np.float32(0))

    def _check(self, port: graph.Input) -> None:
        op, require, leaf = self._op, self._require, port.leaf
        if leaf.discrete and not port.is_mask:
            x = self._flat(port, np.int64)
            low, high = (port.tiled(bound).astype(np.int64) for bound in (leaf.low, leaf.high))
            require(op("GreaterOrEqual", x, low), Status.OUT_OF_RANGE)
            require(op("LessOrEqual", x, high), Status.OUT_OF_RANGE)
            return
        x = self._flat(port, np.float64)
        if port.real_dtype.kind == "f":
            require(op("Less", op("Abs", x), np.float64(np.inf)), Status.NOT_FINITE)
        if port.limit is not None:
            pairs = self._reshape(x, (port.size // 2, 2)) if leaf.kind == "complex" else None
            size = op("ReduceL2", pairs, axes=[2], keepdims=0) if pairs else op("Abs", x)
            require(op("LessOrEqual", size, np.float64(port.limit)), Status.BEYOND_LIMIT)
        if port.is_mask:
            flag = op("Or", op("Equal", x, np.float64(0)), op("Equal", x, np.float64(1)))
            require(flag, Status.OUT_OF_RANGE)

    def _output(self, output: graph.Output) -> None:
        x = self._cast(self._finite(self._value(output.code)), np.float64)
        x = self._op("Add", self._op("Mul", x, output.radius), output.centre)
        x = self._op("Min", self._op("Max", x, output.low), output.high)
        if output.motion is not None:
            x = self._moved(x, output.motion)
        if output.real_dtype.kind != "f":
            x = self._op("Round", x)
        self._reshape(self._cast(x, output.real_dtype), output.real_shape, self._names[output])

    def _moved(self, choice: str, motion: graph.Motion) -> str:
        op, (travel, baseline, previous) = self._op, motion
        low: Any = travel.low.ravel()
        high: Any = travel.high.ravel()

        def clipped(x: str) -> str:
            return op("Min", op("Max", x, low), high)

        def given(port: graph.Input) -> str:
            """A sample that fails its checks still gets an action of the space."""
            x = self._newest(port)
            return clipped(op("Where", op("IsNaN", x), np.float64(0), x))

        if baseline is not None:
            origin, choice = given(baseline), op("Where", self._known, choice, np.float64(0))
        elif previous is not None:
            followed = op("Mul", given(previous), np.ravel(travel.follows))
            origin = op("Add", followed, np.ravel(travel.centre))
        wanted = op("Add", origin, op("Mul", choice, np.ravel(travel.radius)))
        if previous is not None and travel.max_change is not None:
            start, most = given(previous), np.ravel(travel.max_change)
            rounding = op("Mul", op("Add", op("Abs", start), most), np.float64(travel.rounding))
            step = op("Max", op("Sub", most, rounding), np.float64(0))
            low = op("Max", op("Sub", start, step), low)
            high = op("Min", op("Add", start, step), high)
        return clipped(wanted)

    def _value(self, node: Node) -> str:
        if node not in self._values:
            self._values[node] = self._compute(node)
        return self._values[node]

    def _compute(self, node: Node) -> str:
        op, value = self._op, self._value
        match node:
            case graph.Reals(source, None):
                x = self._flat(source, np.float32)
                return self._finite(x) if source.real_dtype == np.float64 else x
            case graph.Reals(source, graph.Scaling(mean, scale, limit)):
                x = op("Mul", op("Sub", self._flat(source, np.float64), mean), scale)
                return self._cast(op("Clip", x, np.float64(-limit), np.float64(limit)), np.float32)
            case graph.OneHot(source, low, counts):
                owner = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
                meaning = (low - (counts.cumsum() - counts))[owner] + np.arange(len(owner))
                x = op("Gather", self._flat(source, np.int64), owner, axis=1)
                return self._cast(op("Equal", x, meaning), np.float32)
            case graph.Lookup():
                return self._lookup(node)
            case graph.Join(()):
                return self._slice(self._flat(self._first_input, np.float32), 0, 0)
            case graph.Join():
                return op("Concat", *map(value, node.parts), axis=1)
            case graph.Slice():
                return self._slice(value(node.x), node.start, node.stop)
            case graph.Multiply():
                return op("Mul", value(node.x), node.factors)
            case graph.Squash():
                squashed = self._activate(value(node.x), node.function)
                return (
                    squashed
                    if node.where.all()
                    else op("Where", node.where, squashed, value(node.x))
                )
            case graph.Layers():
                x = value(node.x)
                for weight, bias, activation, norm in node.layers:
                    x = op("Add", op("MatMul", x, weight), bias)
                    if norm is not None:
                        x = op("LayerNormalization", x, *norm[:2], epsilon=norm.epsilon)
                    x = self._activate(x, activation)
                return x
            case graph.Expectation():
                x = self._finite(value(node.logits))
                x = self._reshape(x, (width_of(node), len(node.atoms)))
                x = op("Mul", op("Softmax", x, axis=2), node.atoms)
                return op("ReduceSum", x, ints(2), keepdims=0)
            case graph.Best():
                return self._best(node)
            case graph.Pick():
                first = op("Mul", self._cast(value(node.choice), np.int64), np.int64(node.width))
                columns = op("Add", first, ints(*range(node.width)))
                return op("GatherElements", value(node.x), columns, axis=1)
            case graph.Grid():
                x = self._reshape(value(node.x), node.unfolded)
                x = op("Transpose", x, perm=[0, *(axis + 1 for axis in node.order)])
                return self._reshape(x, node.shape)
            case graph.Convolve():
                return self._convolve(node)
            case graph.Imported():
                return ImportedWriter(op, list(map(value, node.inputs))).write(node)
            case graph.Pool(mean=True):
                sites = math.prod(shape_of(node.x)[:-1])
                x = self._reshape(value(node.x), (sites, width_of(node)))
                # A float32 sum over a large grid would lose digits.
                average = op("ReduceMean", self._cast(x, np.float64), axes=[1], keepdims=0)
                return self._cast(average, np.float32)
            case graph.Pool():
                return self._reshape(value(node.x), shape_of(node))
        raise AssertionError(node)

    def _activate(self, x: str, function: str | None) -> str:
        op, number = self._op, np.float32
        match function:
            case None:
                return x
            case "relu" | "tanh" | "elu":
                return op(function.title(), x)
            case "leaky_relu":
                return op("LeakyRelu", x, alpha=0.01)
            case "clip":
                return op("Clip", x, number(-1), number(1))
            case "silu":
                return op("Mul", x, op("Sigmoid", x))
            case "gelu":
                cubic = op("Add", x, op("Mul", op("Mul", op("Mul", x, x), x), number(0.044715)))
                gate = op("Tanh", op("Mul", cubic, number(math.sqrt(2 / math.pi))))
                return op("Mul", op("Mul", x, number(0.5)), op("Add", gate, number(1)))
        raise ExportError(f"the activation {function} cannot be exported.")

    def _lookup(self, node: graph.Lookup) -> str:
        op, batch = self._op, self._op("Shape", self._names[self._first_input], end=1)
        row = op("Expand", np.int64(0), batch)
        for source, low, strides in node.digits:
            terms = op("Mul", op("Sub", self._flat(source, np.int64), low), strides)
            row = op("Add", row, op("ReduceSum", terms, ints(1), keepdims=0))
        # One sample that is out of range must not fail the whole batch.
        row = op("Clip", row, np.int64(0), np.int64(len(node.table) - 1))
        return op("Gather", node.table, row, axis=0)

    def _best(self, node: graph.Best) -> str:
        op, scores = self._op, self._finite(self._value(node.scores))
        # A short run is filled up with its last score, and a repeat never wins a tie.
        counts = ints(*node.counts)[:, None]
        columns = counts.cumsum(axis=0) - counts + np.minimum(np.arange(counts.max()), counts - 1)
        runs = op("Gather", scores, columns, axis=1)
        if node.legal is not None:
            legal = op("Gather", self._value(node.legal), columns, axis=1)
            most = op("ReduceMax", legal, axes=[2], keepdims=0)
            self._require(op("Greater", most, np.float32(0)), Status.NO_LEGAL_ACTION)
            runs = op("Where", self._cast(legal, bool), runs, np.float32(-np.inf))
        return self._cast(op("ArgMax", runs, axis=2, keepdims=0), np.float32)

    def _convolve(self, node: graph.Convolve) -> str:
        op, x, rank = self._op, self._value(node.x), len(node.sites)
        x = op("Transpose", x, perm=[0, rank + 1, *range(1, rank + 1)])
        for axis, (before, after) in enumerate(node.wrap):
            if before or after:
                size = shape_of(node.x)[axis]
                x = op("Gather", x, ints(*range(-before, size + after)) % size, axis=axis + 2)
        weight, bias, activation, _ = node.layer
        x = op(
            "Conv",
            x,
            weight.transpose(rank + 1, rank, *range(rank)),
            bias,
            strides=[node.stride] * rank,
            pads=[margin[side] for side in (0, 1) for margin in node.zeros],
        )
        return op("Transpose", self._activate(x, activation), perm=[0, *range(2, rank + 2), 1])
