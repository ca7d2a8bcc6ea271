"""A space, compiled once into a list of leaves."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Tuple
from gymnasium.spaces import Sequence as SequenceSpace

from trimtab.errors import ConfigError, suggest
from trimtab.settings import MOST_DEPTH, too_deep
from trimtab.spaces.description import describe_space
from trimtab.spaces.kinds import Array as Array
from trimtab.spaces.kinds import Complex, old_gym_cure
from trimtab.spaces.kinds import Shape as Shape
from trimtab.spaces.notation import path_text
from trimtab.spaces.padded import PaddedGraph, PaddedSequence

Leaves = list[Array]
"""One array for each leaf of a spec, in its order, with the same leading axes."""
KeyPath = tuple[str | int, ...]

# Up to this many levels, any space's description fits in a checkpoint.
_SHALLOW = 32


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array of a space. `low` and `high` are inclusive, and infinite for a complex leaf."""

    path: KeyPath
    space: Space[Any]
    kind: Literal["box", "complex", "categorical", "binary"]
    shape: Shape
    dtype: np.dtype[Any]
    low: Array
    high: Array

    @property
    def name(self) -> str:
        """The path as users write it: `"a/b"`, or `""` for a space with no nesting."""
        return "/".join(map(str, self.path))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def features(self) -> int:
        """Its width as real numbers, with a category one-hot and a complex number as two."""
        if self.kind == "categorical":
            return int(self.counts.sum())
        return self.size * (2 if self.kind == "complex" else 1)

    @property
    def discrete(self) -> bool:
        return self.kind in ("categorical", "binary")

    @property
    def counts(self) -> Array:
        """How many values each element of a discrete leaf can take, flattened."""
        return np.ravel(self.high).astype(np.int64) - np.ravel(self.low).astype(np.int64) + 1


class Items(NamedTuple):
    """The positions of a padded sequence's leaves. A graph is its edges', and then its nodes'."""

    count: int  # type: ignore[assignment]
    positions: tuple[int, ...]
    are_edges: bool


class Composed(Dict):
    """A space that is put together from checked ones, and is never written to a checkpoint."""


def children(space: Space[Any]) -> list[tuple[Any, Space[Any]]] | None:
    """A nest's members, or None for a leaf. Keys are sorted, so their order never matters."""
    if isinstance(space, Dict):
        return sorted(space.spaces.items(), key=lambda item: str(item[0]))
    return list(enumerate(space.spaces)) if isinstance(space, Tuple) else None


class Spec:
    """The leaves of a space. `label` is what messages call it: "observation" or "action"."""

    def __init__(self, space: Space[Any], label: str) -> None:
        self.space = space
        self.label = label
        self._padded: list[tuple[KeyPath, bool]] = []
        self.leaves = tuple(self._compile(space, ()))
        self.sequences = tuple(self._items(*each) for each in self._padded)
        self.graphs = tuple(pair for pair in pairwise(self.sequences) if pair[0].are_edges)
        """The edges and the nodes of each."""
        depth = max((len(leaf.path) for leaf in self.leaves), default=0)
        if depth > _SHALLOW and not isinstance(space, Composed):
            check_depth({"config": {label: describe_space(space)}}, f"the {label} space")
        if not self.leaves:
            raise ConfigError(f"the {label} space is empty: {space}.")
        name, count = Counter(leaf.name.rstrip("/") for leaf in self.leaves).most_common(1)[0]
        if count > 1:
            raise ConfigError(f"two leaves of the {label} have the path {name!r}.")

    def _compile(self, space: Any, path: KeyPath, are_edges: bool = False) -> Iterator[Leaf]:
        if (members := children(space)) is None:
            yield self._leaf(space, path)
            return
        if len(path) > MOST_DEPTH // 2:  # Before Python's own limit on recursion is reached.
            raise _too_deep(f"the {self.label} space")
        if isinstance(space, PaddedSequence):
            self._padded.append((path, are_edges))
        for key, member in members:
            if not isinstance(key, str | int):
                where = path_text(self.label, path)
                raise ConfigError(f"{where}: keys must be text or integers, got {key!r}.")
            are_edges = isinstance(space, PaddedGraph) and key == "edges"
            yield from self._compile(member, (*path, key), are_edges)

    def _items(self, path: KeyPath, are_edges: bool) -> Items:
        count, *items = (i for i, leaf in enumerate(self.leaves) if leaf.path[: len(path)] == path)
        return Items(count, tuple(items), are_edges)

    def _leaf(self, space: Any, path: KeyPath) -> Leaf:
        kind: Literal["box", "complex", "categorical", "binary"]
        low: Any
        high: Any
        match space:
            case Box():
                kind, low, high = "box", space.low, space.high
            case Complex():
                kind, low, high = "complex", -np.inf, np.inf
            case Discrete():
                kind, low, high = "categorical", space.start, space.start + (space.n - 1)
            case MultiDiscrete():
                kind, low, high = "categorical", space.start, space.start + (space.nvec - 1)
            case MultiBinary():
                kind, low, high = "binary", np.int8(0), np.int8(1)
            case SequenceSpace() | Graph() if self.label == "observation":
                raise ConfigError(
                    f"{path_text(self.label, path)}: {space!r} has no fixed size. Give its largest "
                    "as `max_size`, or drop it with `ignore`."
                )
            case _:
                cure = " Or drop it with `ignore`." * (self.label == "observation" and bool(path))
                raise ConfigError(
                    f"{path_text(self.label, path)}: {space!r} is not a space that Trimtab takes. "
                    "Use Box, Discrete, MultiDiscrete, MultiBinary, Complex or Parameterized, "
                    f"nested in Dict and Tuple.{old_gym_cure(space) or cure}"
                )
        shape = tuple(int(size) for size in space.shape or ())
        bounds = np.broadcast_to(low, shape), np.broadcast_to(high, shape)
        return Leaf(path, space, kind, shape, np.dtype(space.dtype), *bounds)

    def where(self, leaf: Leaf) -> str:
        """The leaf as messages name it."""
        return path_text(self.label, leaf.path)

    def stray_link(self, arrays: Sequence[Array], lost: Array | None = None) -> str | None:
        """Why an edge of a graph has no node, if one has none. `lost` samples do not count."""
        for edges, nodes in self.graphs:
            leaf, counts = self.leaves[edges.positions[0]], arrays[nodes.count].reshape(-1, 1, 1)
            links = arrays[edges.positions[0]].reshape(len(counts), *leaf.shape)
            is_real = np.arange(leaf.shape[0])[:, None] < arrays[edges.count].reshape(-1, 1, 1)
            strays = is_real & ((links < 0) | (links >= counts))
            if lost is not None:
                strays[lost] = False
            if strays.any():
                first = tuple(np.argwhere(strays)[0])
                return (
                    f"{self.where(leaf)}: an edge links node {links[first]}, and the graph has "
                    f"{counts[first[0]].item()} nodes. Links count from 0, in every language."
                )
        return None

    def select(self, name: str) -> list[int]:
        """The positions of the leaves at or under the path `name`."""
        found = [
            position
            for position, leaf in enumerate(self.leaves)
            if leaf.name == name or leaf.name.startswith(f"{name}/")
        ]
        if not found:
            names = [leaf.name for leaf in self.leaves if leaf.path]
            cure = suggest(name, names) if names else "It is not a Dict or Tuple."
            raise ConfigError(f"the {self.label} has no leaf {name!r}. {cure}")
        return found

    def nest(self, values: Sequence[Any]) -> Any:
        """Put one value per leaf into the space's structure. A None is left out of a dict."""
        if not self.leaves[0].path and children(self.space) is None:
            return values[0]
        return _nest(self.space, iter(values))

    def present(self, arrays: Sequence[Array], leading: Shape) -> Any:
        """What the caller gets back: flat batches in their leading shape, nested."""
        shaped = []
        for leaf, array in zip(self.leaves, arrays, strict=True):
            # One Discrete value is a NumPy scalar, which can index a list and key a dict.
            scalar = not leading and isinstance(leaf.space, Discrete)
            shaped.append(array[0] if scalar else array.reshape(leading + leaf.shape))
        return self.nest(shaped)

    def zeros(self, *leading: int) -> Leaves:
        return [np.zeros(leading + leaf.shape, leaf.dtype) for leaf in self.leaves]

    @property
    def nbytes(self) -> int:
        """The size of one sample."""
        return sum(leaf.size * leaf.dtype.itemsize for leaf in self.leaves)

    def mismatch(self, other: "Spec") -> str | None:
        """Why `other`'s data cannot stand for this spec's, or None if it can."""
        if [leaf.path for leaf in self.leaves] != [leaf.path for leaf in other.leaves]:
            return f"{self.label}: expected {self.space}, got {other.space}"
        for ours, theirs in zip(self.leaves, other.leaves, strict=True):
            casting: Any = "same_kind" if ours.dtype.kind in "fc" or ours.discrete else "safe"
            same = (ours.kind, ours.shape) == (theirs.kind, theirs.shape)
            same = same and np.can_cast(theirs.dtype, ours.dtype, casting)
            if same and ours.discrete:
                same = np.array_equal([ours.low, ours.high], [theirs.low, theirs.high])
            if not same:
                return f"{self.where(ours)}: expected {ours.space}, got {theirs.space}"
        return None


def check_depth(manifest: Any, what: str) -> None:
    """Refuse a space now, if a checkpoint could not hold it later."""
    if too_deep(manifest):
        raise _too_deep(what)


def _too_deep(what: str) -> ConfigError:
    return ConfigError(
        f"{what} nests too deeply for a checkpoint, which holds about {MOST_DEPTH // 2 - 2} "
        f"levels, or {MOST_DEPTH // 3 - 1} with integer keys. Flatten it."
    )


def _nest(space: Space[Any], values: Iterator[Any]) -> Any:
    if (members := children(space)) is None:
        return next(values)
    nested = {key: _nest(member, values) for key, member in members}
    if nested and all(value is None for value in nested.values()):
        return None
    if isinstance(space, Dict):
        return {key: nested[key] for key in space.spaces if nested[key] is not None}
    return tuple(nested.values())
