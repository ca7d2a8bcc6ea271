"""Take a caller's nested value apart into one raw value per leaf."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from trimtab.errors import ContractError, suggest
from trimtab.spaces.arguments import reset_cure
from trimtab.spaces.notation import path_text
from trimtab.spaces.padded import StandIn
from trimtab.spaces.spec import KeyPath, children


class Records(list[Any]):
    """One leaf's value in each of a list of records. That list can only be a leading axis."""

    @property
    def depth(self) -> int:
        return 1 + max((item.depth for item in self if isinstance(item, Records)), default=0)


class Structure:
    """One level of a space's nesting. Leaves whose paths are `optional` may be left out."""

    def __init__(
        self,
        space: Space[Any],
        label: str,
        optional: frozenset[KeyPath] = frozenset(),
        path: KeyPath = (),
    ) -> None:
        members = children(space)
        self._space = space
        self._where = path_text(label, path)
        self._is_leaf = members is None
        self._members: dict[Any, Structure] = {
            key: Structure(member, label, optional, (*path, key)) for key, member in members or ()
        }
        parts = self._members.values()
        self._leaves: int = 1 if self._is_leaf else sum(part._leaves for part in parts)
        self._optional: bool = (
            path in optional if self._is_leaf else all(part._optional for part in parts)
        )

    def split(self, value: Any, record: str = "") -> list[Any]:
        """The value of each leaf, None where one is absent. Lists of records are transposed."""
        if self._is_leaf:
            if isinstance(value, Mapping):
                self._refuse(record, f"expected an array, got a dict with keys {list(value)}.")
            return [value]
        if value is None:
            return [None] * self._leaves
        if isinstance(self._space, StandIn):
            try:
                value = self._space.convert(value)
            except ContractError as error:
                self._refuse(record, str(error))
        if self._holds_records(value):
            records = [self.split(item, f"{record}[{i}]") for i, item in enumerate(value)]
            return [Records(leaves[i] for leaves in records) for i in range(self._leaves)]
        if isinstance(self._space, Dict):
            self._check_keys(value, record)
            items = [value.get(key) for key in self._members]
        else:
            self._check_length(value, record)
            items = value
        return [
            leaf
            for member, item in zip(self._members.values(), items, strict=True)
            for leaf in member.split(item, record)
        ]

    def _holds_records(self, value: Any) -> bool:
        if isinstance(value, np.ndarray):
            return value.dtype == object and value.ndim > 0
        if isinstance(self._space, Dict):
            if reset_cure(value) and value[1].keys().isdisjoint(self._members):
                return False
            return isinstance(value, list | tuple) and all(
                item is None or isinstance(item, Mapping | list | tuple) for item in value
            )
        # A list stands for the tuple itself unless its items can only be whole records.
        all_tuples = all(isinstance(part._space, Tuple) for part in self._members.values())
        return (
            isinstance(value, list)
            and all(item is None or isinstance(item, tuple) for item in value)
            and not (all_tuples and len(value) == len(self._members))
        )

    def _check_keys(self, value: Any, record: str) -> None:
        keys = list(self._members)
        if not isinstance(value, Mapping):
            self._refuse(record, f"expected a dict with keys {keys}, got {_describe(value)}.")
        if value.keys() == self._members.keys():
            return
        missing = [key for key in keys if key not in value and not self._members[key]._optional]
        unknown = [key for key in value if key not in self._members]
        if unknown:
            lacking = f" and lacks {missing}" if missing else ""
            cure = suggest(unknown[0], missing or keys)
            self._refuse(record, f"has the unknown keys {unknown}{lacking}. {cure}")
        if missing:
            self._refuse(record, f"lacks the keys {missing}; expected {keys}, got {list(value)}.")

    def _check_length(self, value: Any, record: str) -> None:
        if not isinstance(value, tuple | list) or len(value) != len(self._members):
            self._refuse(
                record, f"expected a tuple of {len(self._members)}, got {_describe(value)}."
            )

    def _refuse(self, record: str, reason: str) -> NoReturn:
        where = f"{self._where}, record {record}" if record else self._where
        raise ContractError(f"{where}: {reason}")


def _describe(value: Any) -> str:
    if cure := reset_cure(value):
        return f"a tuple of 2. {cure.removesuffix('.')}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    if hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    name = type(value).__name__
    return f"an {name}" if name[0].lower() in "aeiou" else f"a {name}"
