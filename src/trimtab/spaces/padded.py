"""What stands in for a part of an observation that has no fixed shape, or is to be dropped.

Each is a Dict of plain leaves, so the store and the checks need to know nothing more of it.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Sequence, Tuple

from trimtab.errors import ConfigError, ContractError, suggest
from trimtab.spaces.arguments import as_array
from trimtab.spaces.kinds import MOST_ENTRIES

MaxSize = int | tuple[int, int]
"""The most items of a Sequence, or the most nodes and edges of a Graph."""
_EDGES_FOR_EACH_NODE = 8
_MOST_ITEMS = 2**24
"""A link is a float32 inside a network."""


class StandIn(Dict):
    def convert(self, value: Any) -> Any:
        """The caller's value in this Dict's form, which it may have already."""
        raise NotImplementedError

    def _for_each_stream(self, values: Any) -> Any:
        """One value with a leading axis. If one is None or came padded, a list of records."""
        each = [None if value is None else self.convert(value) for value in values]
        if all(isinstance(x, dict) and x is not y for x, y in zip(each, values, strict=True)):
            with suppress(ValueError):  # Lists of unequal length, which the reader refuses.
                return _stacked(each)
        return each


class Ignored(StandIn):
    def convert(self, value: Any) -> Any:
        return {}

    def __repr__(self) -> str:
        return "Ignored()"


class PaddedSequence(StandIn):
    """`items` has room for `most`, of which the first `count` are real."""

    def __init__(self, item: Space[Any], most: int, *, stack: bool = False) -> None:
        if not 1 <= most <= _MOST_ITEMS:
            raise ConfigError(f"the largest size must be from 1 to {_MOST_ITEMS:,}, got {most}.")
        super().__init__(count=Box(0, most, (), np.int32), items=_repeated(item, most))
        self.item, self.most, self.stack = item, most, bool(stack)

    def convert(self, value: Any) -> Any:
        if isinstance(value, Mapping) and value.keys() == self.keys():
            count = as_array(value["count"], "count")
            if not ((count >= 0) & (count <= self.most)).all():
                raise ContractError(f"the count must be from 0 to {self.most}, got {count}.")
            return value
        try:
            return self.pad(value)
        except _NoSequenceError:
            if isinstance(value, list | tuple) and value:
                with suppress(_NoSequenceError):
                    return self._for_each_stream(value)
            raise

    def pad(self, value: Any) -> dict[str, Any]:
        """One sequence."""
        counts: set[int] = set()
        try:
            items = _padded(self.item, value, self.most, counts, stacked=self.stack)
            if len(counts) > 1:
                raise ValueError(f"its parts have {sorted(counts)} items")
        except ContractError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            raise _NoSequenceError(f"expected a sequence of {self.item}, but {error}.") from None
        return {"count": np.array(counts.pop(), np.int32), "items": items}


class _NoSequenceError(ContractError):
    """Nor, then, is a list of such values one sequence for each stream."""


class PaddedGraph(StandIn):
    """Each of the `edges` has `links`, the numbers of its two nodes, and perhaps `values`."""

    def __init__(self, node: Space[Any], edge: Space[Any] | None, most: tuple[int, int]) -> None:
        edges = {"links": Box(0, max(most[0] - 1, 1), (2,), np.int32)} | (
            {} if edge is None else {"values": edge}
        )
        self._nodes = PaddedSequence(node, most[0], stack=True)
        self._edges = PaddedSequence(Dict(edges), most[1], stack=True)
        super().__init__(edges=self._edges, nodes=self._nodes)
        self.node, self.edge, self.most = node, edge, most

    def sample(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        """One whose edges link only nodes that it has."""
        graph = super().sample(*arguments, **options)
        nodes, edges = graph["nodes"]["count"], graph["edges"]
        edges["items"]["links"] %= max(nodes, 1)
        edges["count"] *= nodes > 0
        return graph

    def convert(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return value
        if not hasattr(value, "edge_links"):
            if isinstance(value, list | tuple) and value:
                return self._for_each_stream(value)
            raise ContractError(f"expected a GraphInstance, got {value!r:.80}.")
        given = {"links": () if value.edge_links is None else value.edge_links}
        if self.edge is not None:
            given["values"] = () if value.edges is None else value.edges
        elif value.edges is not None:
            raise ContractError("its edges have values, and its space has no `edge_space`.")
        return {"nodes": self._nodes.pad(value.nodes), "edges": self._edges.pad(given)}


def _repeated(space: Space[Any], times: int) -> Space[Any]:
    def each(values: Any) -> Any:
        return np.broadcast_to(values, (times, *np.shape(values))).copy()

    if times * math.prod(getattr(space, "shape", None) or ()) > MOST_ENTRIES:
        raise ConfigError(f"{times:,} items of {space} are over {MOST_ENTRIES:,} entries.")
    match space:
        case Box():
            return Box(each(space.low), each(space.high), dtype=np.dtype(space.dtype).type)
        case Discrete():
            return MultiDiscrete(each(space.n), start=each(space.start))
        case MultiDiscrete():
            return MultiDiscrete(each(space.nvec), start=each(space.start))
        case MultiBinary():
            return MultiBinary((times, *space.shape))
        case Dict() if len(space) and not isinstance(space, StandIn):
            return Dict([(key, _repeated(member, times)) for key, member in space.items()])
        case Tuple() if len(space):
            return Tuple([_repeated(member, times) for member in space])
    raise ConfigError(f"an item must have a fixed shape and real values, and {space} has not.")


def _padded(item: Any, values: Any, most: int, counts: set[int], *, stacked: bool) -> Any:
    if isinstance(item, Dict | Tuple):
        keys: list[Any] = list(item.keys() if isinstance(item, Dict) else range(len(item)))
        has_columns = stacked and isinstance(item, Tuple) and len(values) > 0
        is_stacked = has_columns or isinstance(values, Mapping)
        if any(len(x) != len(keys) for x in ([values] if is_stacked else values)):
            raise ValueError(f"an item has other parts than {keys}")
        columns = [values[key] if is_stacked else [x[key] for x in values] for key in keys]
        parts = [
            _padded(item[key], x, most, counts, stacked=is_stacked)
            for key, x in zip(keys, columns, strict=True)
        ]
        return dict(zip(keys, parts, strict=True)) if isinstance(item, Dict) else tuple(parts)
    if np.ma.is_masked(values):
        raise ContractError("got a masked array with hidden values. Leave those items out.")
    array = np.asarray(values) if len(values) else np.zeros((0, *item.shape), item.dtype)
    if array.shape[1:] != item.shape or array.dtype.kind not in "biuf":
        raise ValueError(f"its items are {array.dtype} of shape {array.shape[1:]}")
    if len(array) > most:
        raise ContractError(f"it has {len(array):,} items, and `max_size` allows {most:,}.")
    counts.add(len(array))
    # The padding is legal, and in a type that hides nothing of the given values from their checks.
    fill = np.clip(0, item.low, item.high) if isinstance(item, Box) else getattr(item, "start", 0)
    padded = np.empty((most, *item.shape), np.result_type(array, item.dtype))
    padded[: len(array)], padded[len(array) :] = array, fill
    return padded


def _stacked(values: Any) -> Any:
    if isinstance(first := values[0], dict):
        return {key: _stacked([value[key] for value in values]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(_stacked, zip(*values, strict=True)))
    return np.stack(values)


def replaced(
    space: Space[Any], change: Callable[[str, Space[Any]], Space[Any] | None], path: str = ""
) -> Space[Any]:
    """The space with each part that `change` gives another for. It is asked by path."""
    if (new := change(path, space)) is not None:
        return new
    if isinstance(space, StandIn) or not isinstance(space, Dict | Tuple):
        return space
    members: list[Any] = list(space.items() if isinstance(space, Dict) else enumerate(space))
    after = [
        (key, replaced(x, change, f"{path}/{key}" if path else str(key))) for key, x in members
    ]
    if all(old[1] is new[1] for old, new in zip(members, after, strict=True)):
        return space
    return Dict(after) if isinstance(space, Dict) else Tuple([member for _, member in after])


def parts_of(space: Space[Any]) -> dict[str, Space[Any]]:
    """By path, with the nests too."""
    parts: dict[str, Space[Any]] = {}
    replaced(space, parts.__setitem__)
    return parts


def padded(space: Space[Any], most: MaxSize) -> StandIn:
    if isinstance(space, Graph):
        both = most if isinstance(most, tuple) else (most, _EDGES_FOR_EACH_NODE * most)
        return PaddedGraph(space.node_space, space.edge_space, both)
    if not isinstance(space, Sequence) or isinstance(most, tuple):
        raise ConfigError(
            f"a Sequence takes a number, and a Graph one or two; got {most} for {space}."
        )
    return PaddedSequence(space.feature_space, most, stack=space.stack)


def with_stand_ins(
    space: Space[Any], ignore: tuple[str, ...], max_size: MaxSize | Mapping[str, MaxSize] | None
) -> Space[Any]:
    """The observation space under these two settings. Its own result stays as it is."""
    if not ignore and max_size is None:
        return space
    parts, by_path = parts_of(space), max_size if isinstance(max_size, Mapping) else {}
    for option, names in (("ignore", ignore), ("max_size", by_path)):
        for name in names:
            is_inside = any(name.startswith(f"{other}/") for other in ignore)
            if name not in parts and not is_inside:
                inner = list(parts)[1:]
                cure = suggest(name, inner) if inner else "It is not a Dict or Tuple."
                raise ConfigError(f"the observation has no leaf {name!r}. {cure}", (option,))
    sizable = Sequence | Graph | PaddedSequence | PaddedGraph
    if max_size is not None and not any(isinstance(x, sizable) for x in parts.values()):
        raise ConfigError("the observation has no Sequence or Graph.", ("max_size",))

    def change(path: str, part: Space[Any]) -> Space[Any] | None:
        if path in ignore:
            return Ignored()
        is_unsized = isinstance(part, Sequence | Graph) and not by_path
        most: Any = max_size if is_unsized else by_path.get(path)
        try:
            return None if most is None or isinstance(part, StandIn) else padded(part, most)
        except ConfigError as error:
            raise error.under("max_size") from None

    return replaced(space, change)
