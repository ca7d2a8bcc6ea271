"""How a config differs from a saved one. Each field's `Mark` says whether it may."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from trimtab.algorithms.base import Algorithm
from trimtab.errors import ConfigError
from trimtab.settings import FixedByRun, FixedByWeights, Mark, Settings, plain

Keys = tuple[str, ...]
Found = TypeVar("Found")


class Change(NamedTuple):
    """One setting that differs, with both values as a config file holds them."""

    keys: Keys
    before: Any
    after: Any
    mark: Mark

    @property
    def key(self) -> str:
        return ".".join(self.keys)

    def __str__(self) -> str:
        return f"{self.key} from {value_text(self.before)} to {value_text(self.after)}"


def value_text(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str).replace('"', "")
    return text if len(text) <= 70 else f"{text[:67]}..."


def changes_for(saved: Mapping[str, Any], wanted: Settings) -> list[Change]:
    """Every setting in which `wanted` differs from the `saved` data, which is never parsed."""
    data = json.loads(json.dumps(wanted.to_data(), default=str))
    return list(_changes(Change((), saved, data, FixedByRun), wanted))


def mark_of(kind: type, name: str, of_section: Mark = FixedByRun) -> Mark:
    """A class that declares a field again, to give it another default, keeps its mark."""
    for base in kind.__mro__:
        if issubclass(base, Settings) and name in base.model_fields:
            for item in base.model_fields[name].metadata:
                if isinstance(item, Mark):
                    return item
    return of_section


def _changes(whole: Change, wanted: Any) -> Iterator[Change]:
    keys, before, after, mark = whole
    if before == after:
        return
    if after is None or not _has_same_settings(before, wanted):
        yield whole
    elif isinstance(wanted, Algorithm) and _identity(before) != _identity(after):
        names = (section.get("source") or section.get("name") for section in (before, after))
        yield Change((*keys, "name"), next(names), next(names), FixedByWeights)
    else:
        members = dict(wanted)
        # `to_data` may leave out a setting that was given.
        given = (before.keys() - after.keys()) & getattr(wanted, "model_fields_set", set())
        for name, value in (after | {name: plain(members[name]) for name in given}).items():
            old = before[name] if name in before else _before_it_existed(wanted, name, value)
            member = Change((*keys, name), old, value, mark_of(type(wanted), name, mark))
            yield from _changes(member, members.get(name))


def _has_same_settings(saved: Any, wanted: Any) -> bool:
    """Whether to compare member by member. A space, a list or a plain dict is one value."""
    if not isinstance(saved, Mapping):
        return False
    if isinstance(wanted, Settings):
        return saved.get("type") == getattr(wanted, "type", None)
    by_path = isinstance(wanted, dict) and all(isinstance(x, Settings) for x in wanted.values())
    return by_path and saved.keys() == wanted.keys()


def _identity(algorithm: Mapping[str, Any]) -> tuple[Any, bool]:
    """A user's own has a `source`, and may have a name that Trimtab has gained since."""
    return algorithm.get("name"), "source" in algorithm


def _before_it_existed(wanted: Settings, name: str, value: Any) -> Any:
    """A setting that is newer than the file differs only if the caller asks for a new value."""
    if name not in wanted.model_fields_set:
        return value
    return plain(type(wanted).model_fields[name].get_default(call_default_factory=True))


def all_of(kind: type[Found], value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Found]]:
    """At any depth of settings and mappings."""
    if isinstance(value, kind):
        yield keys, value
    elif isinstance(value, Settings | Mapping):
        for key, item in dict(value).items():
            yield from all_of(kind, item, (*keys, key))


def changed(value: Any, kind: type[Found], change: Callable[[Found], Any]) -> Any:
    """Settings with `change` made to each of a `kind` in them, at any depth."""
    if isinstance(value, kind):
        return change(value)
    if not isinstance(value, Settings | dict):
        return value
    changes = {}
    for key, item in dict(value).items():
        try:
            if (new := changed(item, kind, change)) is not item:
                changes[key] = new
        except ConfigError as error:
            raise error.under(key) from None
    if not changes:
        return value
    return value | changes if isinstance(value, dict) else value.replace(**changes)
