"""The types of a config's top-level fields, each with the forms in which users may write it."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import Space
from pydantic import BeforeValidator, PlainValidator, ValidationInfo

from trimtab.config.log_settings import LogSettings
from trimtab.errors import ConfigError
from trimtab.settings import ANY_CASE, Count, Free, Positive, Settings
from trimtab.spaces.description import parse_space


def _as_path(value: Any) -> Any:
    # The members of a Tuple are named by number.
    return str(value) if type(value) is int else value


def _as_paths(value: Any) -> Any:
    return () if value is None else (value,) if isinstance(value, str | int) else value


def _as_space(value: Any, info: ValidationInfo) -> Space[Any] | None:
    return (
        None if value is None else parse_space(value, fortran=info.data.get("order") == "fortran")
    )


class _Limit(Settings):
    value: Positive


class _Size(Settings):
    value: Count


class _Flag(Settings):
    value: bool


def _read(kind: type[_Limit | _Size | _Flag], value: Any) -> Any:
    try:
        return kind(value=value).value
    except ConfigError as error:
        raise ConfigError(error.reason) from None


def _by_path(read: Callable[[Any], Any], value: Any) -> Any:
    """For a setting that is None, one value, or a value for each of some leaves."""
    if not isinstance(value, Mapping):
        return None if value is None else read(value)
    found = {}
    for path, item in value.items():
        try:
            found[str(path)] = read(item)
        except ConfigError as error:
            raise error.under(str(path)) from None
    return found


def _as_limit(value: Any) -> Any:
    return _read(_Limit, value)


def _as_max_size(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, list | tuple):
        return _read(_Size, value)
    if len(value) != 2:
        raise ConfigError(f"expected a number, or a Graph's nodes and edges; got {value!r:.80}.")
    return tuple(_read(_Size, size) for size in value)


def _as_change(value: Any) -> Any:
    """A number, or nested lists of them."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, list | tuple):
        return _as_limit(value)
    rows = [_as_change(item) for item in value]
    if len({np.shape(row) for row in rows}) > 1:
        raise ConfigError("its rows differ in length.")
    return rows


class _InCOrder(list[Any]):
    """Rows that have been parsed, and must not be turned round again."""


def _as_changes(value: Any, info: ValidationInfo) -> Any:
    def one(change: Any) -> Any:
        numbers = np.array(_as_change(change))
        turned = info.data.get("order") == "fortran" and not isinstance(change, _InCOrder)
        return (
            _InCOrder((numbers.T if turned else numbers).tolist())
            if numbers.ndim
            else numbers.item()
        )

    return _by_path(one, value)


def _as_log(value: Any) -> Any:
    return {"path": value} if isinstance(value, str | os.PathLike) else value


def _as_scaling(value: Any) -> Any:
    if isinstance(value, str) and value.lower() == "auto":
        return "auto"
    try:
        return _read(_Flag, value)
    except ConfigError:
        raise ConfigError(f"expected true, false or auto; got {value!r:.80}.") from None


Scaling = Annotated[bool | Literal["auto"], PlainValidator(_as_scaling)]
LeafPath = Annotated[str, BeforeValidator(_as_path)]
LeafPaths = Annotated[tuple[LeafPath, ...], BeforeValidator(_as_paths)]
Limits = Annotated[
    float | dict[str, float] | None, PlainValidator(lambda x: _by_path(_as_limit, x))
]
MaxSizes = Annotated[Any, PlainValidator(lambda x: _by_path(_as_max_size, x))]
MaxChange = Annotated[Any, PlainValidator(_as_changes)]
OptionalLog = Annotated[LogSettings | None, BeforeValidator(_as_log)]
Device = Annotated[str | None, ANY_CASE, Free]
OptionalSpace = Annotated[Space[Any] | None, PlainValidator(_as_space)]
