"""The base of every settings object, and the field types that they share."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from trimtab.errors import ConfigError, suggest

_BEYOND_NUMPY = ("Maximum allowed", "array is too big")
MOST_DEPTH = 200
"""How deeply a config or a manifest may nest. Each level of a space takes two."""


def too_deep(data: Any) -> bool:
    """Also true of data that contains itself."""
    level = [data]
    for _ in range(MOST_DEPTH):
        # By identity, so that a value which is there many times is looked at once.
        inner = {
            id(item): item
            for nest in level
            for item in (nest.values() if isinstance(nest, Mapping) else nest)
            if isinstance(item, dict | list | tuple)
        }
        if not (level := list(inner.values())):
            return False
    return True


def as_number(value: Any) -> Any:
    """Read a number as people write it: `1e5`, `50_000`, or Fortran's `1.0D-3`."""
    if isinstance(value, bool | np.bool_):
        raise ConfigError(f"expected a number, got {value}.")
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ConfigError(f"expected a number up to {sys.float_info.max:.0e}, got a larger one.")
    if isinstance(value, str):
        with suppress(ValueError):
            return as_number(int(value))
        try:
            return float(value.lower().replace("d", "e"))
        except ValueError:
            raise ConfigError(f"expected a number, got {value!r}.{_number_cure(value)}") from None
    return value.item() if isinstance(value, np.generic) else value


def _number_cure(text: str) -> str:
    if short := re.fullmatch(r"\s*(\d+\.?\d*) ?([kKmM])\s*", text):
        return f" Write {float(short[1]) * (1e3 if short[2] in 'kK' else 1e6):.0f}."
    return " Write a decimal point, and no separators." if "," in text else ""


def _as_word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _as_sequence(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d+(, ?\d+)+", value):
        cure = "Put several values in [brackets], and no separators within a number."
        raise ConfigError(f"expected a number or a list, got {value!r}. {cure}")
    return (value,) if isinstance(value, int | float | str | np.number) else value


def as_file_name(value: Any) -> Any:
    """YAML reads a folder named 42 as a number."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if type(value) is int else value


ANY_CASE = BeforeValidator(_as_word)
ONE_OR_MORE = BeforeValidator(_as_sequence)

Real = Annotated[float, BeforeValidator(as_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Integer = Annotated[int, BeforeValidator(as_number)]
Count = Annotated[Integer, Field(ge=1, lt=2**63)]
Natural = Annotated[Integer, Field(ge=0)]
Widths = Annotated[tuple[Count, ...], ONE_OR_MORE]
FileName = Annotated[str, Field(min_length=1), BeforeValidator(as_file_name)]


class Mark(IntEnum):
    """When a setting may differ from a checkpoint's, as in `Annotated[Count, Free]`.

    A field with no mark has that of the section which holds it, or else `FixedByRun`.

    Attributes:
        Free: Whenever a run is resumed.
        Deliberate: When a run is resumed by a caller who is known to mean that very run.
        FixedByRun: In another run, which may start from the checkpoint.
        FixedByWeights: Never, since the weights would mean something else.
    """

    Free, Deliberate, FixedByRun, FixedByWeights = range(4)


Free, Deliberate, FixedByRun, FixedByWeights = Mark


@contextmanager
def within_memory() -> Iterator[None]:
    """For code that builds what settings ask for, however large."""
    try:
        yield
    except (MemoryError, ValueError) as error:
        # NumPy raises these where a size does not even fit its integers.
        if isinstance(error, ValueError) and not str(error).startswith(_BEYOND_NUMPY):
            raise
        detail = f": {str(error).rstrip('.')}" if str(error) else ""
        raise ConfigError(f"these settings need more memory than there is{detail}.") from None


class Settings(BaseModel):
    """Frozen, validated settings. Every mistake is a `ConfigError` that names its key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    if not TYPE_CHECKING:  # Type checkers should see the fields as arguments.

        def __init__(self, /, *positional, **values):
            kind = type(self)
            if positional:
                raise ConfigError(f"{kind.__name__} takes its settings by name only.")
            for key in values:
                if key not in kind.model_fields:
                    raise ConfigError(f"unknown setting. {suggest(key, kind.model_fields)}", (key,))
            try:
                with within_memory():
                    super().__init__(**values)
            except ValidationError as error:
                raise _explain(error) from None

        def __setattr__(self, name, value):
            raise ConfigError(f"settings are frozen. Make a copy: .replace({name}=...).", (name,))

    @model_validator(mode="wrap")
    @classmethod
    def _with_keys_as_text(cls, data: Any, build: Callable[[Any], Self]) -> Self:
        """A nested section becomes keyword arguments, and YAML may give it a number for a key."""
        return build({str(k): v for k, v in data.items()} if isinstance(data, dict) else data)

    @classmethod
    def parse(cls, data: Any) -> Self:
        """Build from a section of a config file."""
        if isinstance(data, cls):
            return data
        if not isinstance(data, Mapping):
            raise ConfigError(f"expected `key: value` settings, got {data!r:.200}.")
        return cls(**{str(key): value for key, value in data.items()})

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some settings changed."""
        kept = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**(kept | changes))

    def to_data(self) -> dict[str, Any]:
        """Plain data that `parse` reads back."""
        return {name: plain(value) for name, value in self}


def plain(value: Any) -> Any:
    """A setting's value as a config file holds it."""
    if isinstance(value, Settings):
        return value.to_data()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, tuple | list) else value


def _explain(error: ValidationError) -> ConfigError:
    first = error.errors()[0]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, ConfigError):
        return cause.under(*first["loc"])
    if first["type"] == "missing":
        return ConfigError("this setting is required.", first["loc"])
    reason = first["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    return ConfigError(f"{reason}; got {first['input']!r:.200}.", first["loc"])


Kind = TypeVar("Kind", bound=Settings)


def parse_tagged(data: Any, kinds: Mapping[str, type[Kind]]) -> Kind:
    """Build the one of `kinds` that `data["type"]` names. A bare name means its defaults."""
    if isinstance(data, str):
        data = {"type": data}
    if not isinstance(data, Mapping) or "type" not in data:
        names = ", ".join(kinds)
        raise ConfigError(f"expected settings with a `type` ({names}), got {data!r:.200}.")
    name = _as_word(str(data["type"]))
    if name not in kinds:
        raise ConfigError(f"unknown type {name!r}. {suggest(name, kinds)}", ("type",))
    return kinds[name].parse({**data, "type": name})
