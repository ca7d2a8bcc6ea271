"""The operations that a greedy policy is made of."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, dataclass_transform

import numpy as np

from trimtab.graphs import graph as graphs
from trimtab.spaces.actuator import Travel
from trimtab.spaces.spec import Array, Leaf, Shape


@dataclass_transform(eq_default=False)
class Node:
    """One sample's value, in float32. It is a vector unless it lies between a `Grid` and a `Pool`.

    Nodes are dataclasses that compare by identity, so one that is used twice runs once.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)


@dataclass(frozen=True, eq=False)
class Port:
    """A leaf as the caller passes or receives it. `where` is its name in messages."""

    leaf: Leaf
    where: str
    frames: int

    @property
    def shape(self) -> Shape:
        return (self.frames, *self.leaf.shape) if self.frames > 1 else self.leaf.shape

    @property
    def real_shape(self) -> Shape:
        """With a last axis of real and imaginary parts, if it is complex."""
        return (*self.shape, 2) if self.leaf.kind == "complex" else self.shape

    @property
    def real_dtype(self) -> np.dtype[Any]:
        return np.zeros(0, self.leaf.dtype).real.dtype

    @property
    def size(self) -> int:
        return math.prod(self.real_shape)


@dataclass(frozen=True, eq=False)
class Input(Port):
    is_mask: bool
    limit: float | None
    """The largest magnitude that the agent accepts."""
    familiar: Array | None = None
    """The lowest and the highest values of the newest frame that count as met in training."""
    is_previous: bool = False
    """Whether it is the previous action, and not a part of the observation."""

    @property
    def newest(self) -> int:
        """Where the newest frame's values start."""
        return self.size - self.size // self.frames

    def tiled(self, values: Any) -> Array:
        """One frame's values, flat and repeated for each frame."""
        return np.tile(np.ravel(values), self.frames)


class Motion(NamedTuple):
    """What `Actuator` does with a choice. `previous` is None without `max_change`."""

    travel: Travel
    baseline: Input | None
    previous: Input | None


@dataclass(frozen=True, eq=False)
class Output(Port):
    """`centre + radius * code` in float64, clipped, and rounded if the leaf holds integers.

    With a `motion`, that is a choice, and not yet the action.
    """

    code: Node
    centre: Array
    radius: Array
    low: Array
    high: Array
    motion: Motion | None = None


class Scaling(NamedTuple):
    mean: Array
    scale: Array
    limit: float


class Reals(Node):
    """An input's values. `scaling` is `(x - mean) * scale` in float64, clipped to ±`limit`."""

    source: Input
    scaling: Scaling | None = None


class OneHot(Node):
    """Each value of a discrete input in turn, on `counts` columns that start at `low`."""

    source: Input
    low: Array
    counts: Array


class Digits(NamedTuple):
    source: Input
    low: Array
    strides: Array


class Lookup(Node):
    """The table's row whose number is the sum of `(x - low) * strides` over discrete inputs."""

    digits: tuple[Digits, ...]
    table: Array


class Join(Node):
    parts: tuple[Node, ...]


class Slice(Node):
    x: Node
    start: int
    stop: int


class Multiply(Node):
    x: Node
    factors: Array


class Squash(Node):
    """Brings the entries that `where` flags into [-1, 1], by "tanh" or by "clip"."""

    x: Node
    function: str
    where: Array


class Norm(NamedTuple):
    """Layer normalisation: `(x - mean) / sqrt(variance + epsilon) * scale + shift`."""

    scale: Array
    shift: Array
    epsilon: float


class Layer(NamedTuple):
    weight: Array
    bias: Array
    activation: str | None
    norm: Norm | None = None
    """It comes before the activation."""


class Layers(Node):
    """Dense layers, on the last axis."""

    x: Node
    layers: tuple[Layer, ...]


class Expectation(Node):
    """The mean of `atoms` under the softmax of each run of that many logits."""

    logits: Node
    atoms: Array


class Best(Node):
    """The position of the best legal score in each run of `counts`. The lowest wins a tie."""

    scores: Node
    legal: Node | None
    counts: tuple[int, ...]


class Pick(Node):
    """The run of `width` entries whose number is `choice`, which a `Best` gives."""

    x: Node
    choice: Node
    width: int


class Grid(Node):
    """A vector seen as `unfolded`, with its axes put in `order`, as `[*sites, channels]`."""

    x: Node
    unfolded: Shape
    order: tuple[int, ...]
    shape: Shape
    origin: str
    """The encoder and its leaf, for a format that refuses grids."""


class Convolve(Node):
    """`wrap` and `zeros` are the periodic and the zero padding on both sides of each axis."""

    x: Node
    layer: Layer
    stride: int
    wrap: tuple[tuple[int, int], ...]
    zeros: tuple[tuple[int, int], ...]
    sites: Shape


class Pool(Node):
    """From a grid back to a vector: the mean over its sites, or else all of its values."""

    x: Node
    mean: bool


class Imported(Node):
    """A PyTorch module's graph, which the `setting` holds, on flat `inputs`."""

    inputs: tuple[Node, ...]
    graph: graphs.Graph
    weights: Mapping[str, Array]
    setting: str


class Graph(NamedTuple):
    algorithm: str
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]

    @property
    def has_baseline(self) -> bool:
        return any(output.motion and output.motion.baseline for output in self.outputs)


def shape_of(node: Node) -> Shape:
    match node:
        case Reals():
            return (node.source.size,)
        case OneHot():
            return (int(node.counts.sum()),)
        case Lookup():
            return node.table.shape[1:]
        case Join():
            return (sum(map(width_of, node.parts)),)
        case Slice():
            return (node.stop - node.start,)
        case Multiply() | Squash():
            return shape_of(node.x)
        case Layers():
            return (*shape_of(node.x)[:-1], len(node.layers[-1].bias))
        case Expectation():
            return (width_of(node.logits) // len(node.atoms),)
        case Best():
            return (len(node.counts),)
        case Pick():
            return (node.width,)
        case Grid():
            return node.shape
        case Convolve():
            return (*node.sites, len(node.layer.bias))
        case Imported():
            return node.graph.nodes[-1].shape[1:]
        case Pool():
            return (width_of(node.x) if node.mean else math.prod(shape_of(node.x)),)
    raise AssertionError(node)


def width_of(node: Node) -> int:
    return shape_of(node)[-1]


def join(*nodes: Node) -> Node:
    """A `Join` with nothing nested or empty in it, and none at all round a single node."""
    parts = [part for node in nodes for part in parts_of(node) if width_of(part)]
    return parts[0] if len(parts) == 1 else Join(tuple(parts))


def parts_of(node: Node) -> tuple[Node, ...]:
    return node.parts if isinstance(node, Join) else (node,)


def cut(node: Node, start: int, stop: int) -> Node:
    """A `Slice`, unless it would take everything."""
    return node if stop - start == width_of(node) else Slice(node, start, stop)
