"""What `Store.load` is told about a flat log, and where that leads it to look."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Literal

from gymnasium import Space
from pydantic import BeforeValidator, field_validator

from trimtab.data.logged import Convention
from trimtab.errors import ConfigError, ContractError, suggest, warn
from trimtab.settings import ANY_CASE, Settings
from trimtab.spaces.description import parse_space

USUAL_NAMES = {
    "observations": ("observations", "observation", "obs"),
    "actions": ("actions", "action"),
    "rewards": ("rewards", "reward"),
    "costs": (),  # A column named "cost" may well be money, and a part of the reward.
    "terminated": ("terminated", "terminations", "terminals", "terminal"),
    "truncated": ("truncated", "truncations", "timeouts", "timeout"),
    "done": ("done", "dones", "episode_terminals"),
    "episode": ("episode", "episode_id"),
    "episode_starts": ("episode_starts", "episode_start"),
    "next_observations": ("next_observations", "next_observation", "next_obs"),
    "final_observations": ("final_observations", "final_observation"),
}
REQUIRED = ("observations", "actions", "rewards")
FLAGS = ("terminated", "truncated", "done", "episode_starts")
NESTED = ("observations", "actions", "next_observations", "final_observations")


def _as_space(value: Any) -> Space[Any] | None:
    return None if value is None else parse_space(value)


class LogOptions(Settings):
    convention: Annotated[Convention | None, ANY_CASE] = None
    columns: Mapping[str, Any] | None = None
    decimal: Literal[".", ","] | None = None
    observation_space: Annotated[Any, BeforeValidator(_as_space)] = None
    action_space: Annotated[Any, BeforeValidator(_as_space)] = None

    @field_validator("columns")
    @classmethod
    def _check_roles(cls, columns: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        for role, names in (columns or {}).items():
            if role not in USUAL_NAMES:
                raise ConfigError(f"unknown key. {suggest(role, USUAL_NAMES)}", (role,))
            if names is None and role not in REQUIRED:
                continue
            if not (_is_nest(names) if role in NESTED else isinstance(names, str)):
                more = ", a list of names, or a mapping of either" if role in NESTED else ""
                raise ConfigError(f"expected a column's name{more}; got {names!r}.", (role,))
        return columns

    def refuse(self, kind: str, *, allowed: Collection[str] = ()) -> None:
        for name, value in self:
            if value is not None and name not in allowed:
                raise ConfigError(f"does not apply to {kind}. Leave it out.", (name,))

    def wanted(self) -> set[str]:
        """The plain form of each name that may be looked for."""
        names = {**USUAL_NAMES, **(self.columns or {})}
        return {plain(name) for name in names_in(names)}

    def roles(self, present: Collection[str]) -> dict[str, Any]:
        """The names in `present` that play each role: one, a list, or a nest of those."""
        given, roles = self.columns or {}, {}
        taken = {plain(name) for name in names_in(given)}
        for role, usual in USUAL_NAMES.items():
            if role in given:
                found = None if given[role] is None else _resolve(given[role], present, role)
            else:
                # A reward or an action may be a part of the observation as well.
                free = [name for name in usual if role in REQUIRED or name not in taken]
                matches = (_find(name, present) for name in free)
                found = next(filter(None, matches), None)
            if found is not None:
                roles[role] = found
            elif role in REQUIRED:
                raise ContractError(
                    f"found no {role} among {_listed(present)}. Name them in `columns`."
                )
        told = roles.keys() | given.keys()
        # The ends that are not time limits are the terminations.
        if "terminated" in told or ("done" in roles and "truncated" in told):
            return roles
        if "done" in roles or "episode_starts" not in roles:
            raise ContractError(
                f"found no `terminated` among {_listed(present)}. Name it in `columns`, or set it "
                "to null there if no episode terminates. A `done` that also marks time limits is "
                "not the same thing."
            )
        warn(
            f"{roles['episode_starts']!r} does not say how episodes end, so all are read as "
            'truncated. In `columns`, name the flag of terminations as "terminated", or set that '
            "to null if there are none."
        )
        return roles


def plain(name: str) -> str:
    """A name without the case, spacing and comment mark that differ from one file to the next."""
    return re.sub(r"[\s_]+", "_", name.strip().lstrip("#%!").strip().strip("'\"").casefold())


def names_in(nest: Any) -> Iterator[str]:
    if isinstance(nest, str):
        yield nest
    elif nest is not None:
        for item in nest.values() if isinstance(nest, Mapping) else nest:
            yield from names_in(item)


def _is_nest(names: Any) -> bool:
    if isinstance(names, Mapping):
        return bool(names) and all(map(_is_nest, names.values()))
    if isinstance(names, list | tuple):
        return bool(names) and all(isinstance(name, str) for name in names)
    return isinstance(names, str)


def _resolve(names: Any, present: Collection[str], role: str) -> Any:
    if isinstance(names, Mapping):
        return {key: _resolve(item, present, role) for key, item in names.items()}
    if not isinstance(names, str):
        columns = [_resolve(name, present, role) for name in names]
        if groups := [name for name, x in zip(names, columns, strict=True) if isinstance(x, dict)]:
            raise ContractError(
                f"{groups[0]!r} is a group, and cannot be a part of a vector of {role}. "
                "List its members, or give a mapping."
            )
        return columns
    if (found := _find(names, present)) is None:
        raise ContractError(f"found no {names!r} for the {role}. {suggest(names, present)}")
    if isinstance(found, str) and _is_other_symbol(names, found, present):
        warn(f"found no {names!r} for the {role}, and took {found!r}. Check that it is the same.")
    return found


def _is_other_symbol(name: str, found: str, present: Collection[str]) -> bool:
    """Case tells T from t and Cp from cp, except in a file that has even words in capitals."""
    symbol = re.match(r"[^\W\d_]{1,2}(?![^\W\d_])", name)
    capitals = all(map(str.isupper, present)) and max(map(len, present)) > 3
    return symbol is not None and symbol[0] not in found and not capitals


def _find(name: str, present: Collection[str]) -> Any:
    """The column of this name, or else the nest of those under `name/`."""
    matches = [other for other in present if other == name] or [
        other for other in present if plain(other) == plain(name)
    ]
    if len(matches) > 1:
        raise ContractError(f"{len(matches)} columns are named {name!r}. Rename all but one.")
    if matches:
        return matches[0]
    depth = name.count("/") + 1
    under = [other.split("/") for other in present if plain(other).startswith(f"{plain(name)}/")]
    return {parts[depth]: _find("/".join(parts[: depth + 1]), present) for parts in under} or None


def _listed(present: Collection[str]) -> str:
    return f"{', '.join(map(repr, present)):.400}" if present else "no columns"
