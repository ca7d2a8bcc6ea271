"""A network as a list of operators on arrays of fixed shapes. docs/pytorch.md gives the format.

A graph computes `rows` samples, mostly one. Whoever runs it adds a first axis to every value, so it
serves any batch size.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from trimtab.spaces.spec import Array, Shape

FLOAT, INT, BOOL = "float32", "int32", "bool"
_SMOOTH = ("exp", "log", "log1p", "sqrt", "tanh", "sigmoid", "erf", "sin", "cos", "atan")
UNARY = (*_SMOOTH, "relu", "floor", "round", "sign")
BINARY = ("add", "sub", "mul", "div", "pow", "maximum", "minimum", "eq", "lt", "le")
DRAWS = ("noise", "dropout")
SOURCES = ("input", *DRAWS)
"""What differs from sample to sample of itself."""
# With the number of inputs, or None for any, and the names of the attributes.
OPERATORS: dict[str, tuple[int | None, tuple[str, ...]]] = {
    "input": (0, ("position",)),
    "weight": (0, ("name",)),
    "constant": (0, ("position",)),
    **dict.fromkeys((*UNARY, "cast", "detach", "view", "expand"), (1, ())),
    **dict.fromkeys((*BINARY, "matmul"), (2, ())),
    "where": (3, ()),
    "permute": (1, ("axes",)),
    "slice": (1, ("axis", "start", "step")),
    "cat": (None, ("axis",)),
    "index_select": (2, ("axis",)),
    "gather": (2, ("axis",)),
    "sum": (1, ("axes",)),
    "amax": (1, ("axes",)),
    "argmax": (1, ("axis",)),
    "linear": (None, ()),
    "convolution": (2, ("stride", "before", "after", "dilation", "groups", "transposed")),
    "fft": (1, ("axis",)),
    # These three are only in the graph for training.
    "noise": (0, ("normal",)),
    "dropout": (0, ("p",)),
    "batch_statistic": (2, ("momentum", "count")),
}
Role = Literal["trained", "frozen", "statistic"]


class Node(NamedTuple):
    operator: str
    inputs: tuple[int, ...]
    shape: Shape
    dtype: str
    attributes: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Graph:
    """Each node's inputs come before it, and the last is the output, `[rows, outputs]`."""

    rows: int
    nodes: tuple[Node, ...]
    constants: tuple[Array, ...]

    def has(self, *operators: str) -> bool:
        return any(node.operator in operators for node in self.nodes)

    @cached_property
    def varies(self) -> tuple[bool, ...]:
        """For each node, whether it differs from sample to sample."""
        flags: list[bool] = []
        for node in self.nodes:
            flags.append(node.operator in SOURCES or any(flags[i] for i in node.inputs))
        return tuple(flags)

    @property
    def largest_product(self) -> int:
        """No operator takes more multiplications than this for one sample."""

        def terms(node: Node) -> int:
            if node.operator == "convolution":
                return math.prod(self.nodes[node.inputs[1]].shape[1:])
            return (
                self.nodes[node.inputs[0]].shape[-1] if node.operator in ("linear", "matmul") else 1
            )

        return max(math.prod(node.shape) * terms(node) for node in self.nodes) // self.rows

    def to_data(self) -> dict[str, Any]:
        nodes = json.loads(json.dumps(self.nodes))
        constants = {str(position): array for position, array in enumerate(self.constants)}
        return {"rows": self.rows, "nodes": nodes, "constants": constants}

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Self:
        """Raises ValueError, TypeError or LookupError for what is no graph."""
        nodes = tuple(_node(position, *fields) for position, fields in enumerate(data["nodes"]))
        constants = tuple(data["constants"][str(i)] for i in range(len(data["constants"])))
        [rows] = _whole([data["rows"]])
        if len(nodes[-1].shape) != 2 or nodes[-1].shape[0] != rows or not rows:
            raise ValueError("a network's graph has no row of outputs for each sample")
        return cls(rows, nodes, constants)


def _whole(numbers: Any) -> tuple[int, ...]:
    if not all(type(number) is int and 0 <= number < 2**31 for number in numbers):
        raise ValueError(f"a network's graph has {numbers!r:.80} where counts belong")
    return tuple(numbers)


def _node(position: int, name: str, inputs: Any, shape: Any, dtype: str, attributes: Any) -> Node:
    if name not in OPERATORS:
        raise ValueError(f"a network's graph has the operator {name!r:.40}, which is unknown here")
    count, names = OPERATORS[name]
    fits = count in (None, len(inputs)) and tuple(attributes) == names
    if not fits or dtype not in (FLOAT, INT, BOOL) or max(_whole(inputs), default=-1) >= position:
        raise ValueError(f"node {position} of a network's graph is not a valid {name}")
    for key, value in attributes.items():
        if key not in ("name", "p", "momentum"):
            _whole(value if isinstance(value, list) else [value])
    return Node(name, tuple(inputs), _whole(shape), dtype, attributes)


class Weight(NamedTuple):
    """A complex one has a last axis of real and imaginary parts.

    Attributes:
        keys: Its names in the module's `state_dict`: several if it is tied, or none.
    """

    shape: Shape
    role: Role
    is_complex: bool
    keys: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Captured:
    """A module without its weights. Equal ones compute the same.

    Attributes:
        training: What gradient steps run in place of `acting`, if that differs.
        others: The rest of its `state_dict`, which never changes.
        takes_indices: Whether it is given categorical values as integers, and not one-hot.
    """

    acting: Graph
    training: Graph | None
    weights: Mapping[str, Weight]
    others: Mapping[str, Array]
    takes_indices: bool

    def to_data(self) -> dict[str, Any]:
        return {
            "acting": self.acting.to_data(),
            "training": self.training and self.training.to_data(),
            "weights": json.loads(json.dumps(self.weights)),
            "others": dict(self.others),
            "takes_indices": self.takes_indices,
        }

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Self:
        weights = {
            name: Weight(_whole(shape), role, bool(is_complex), tuple(keys))
            for name, (shape, role, is_complex, keys) in data["weights"].items()
        }
        graphs = Graph.parse(data["acting"]), data["training"] and Graph.parse(data["training"])
        return cls(*graphs, weights, data["others"], bool(data["takes_indices"]))

    @cached_property
    def digest(self) -> str:
        def of_array(array: Array) -> str:
            return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"

        return hashlib.sha256(json.dumps(self.to_data(), default=of_array).encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Captured) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Captured({self.digest})"
