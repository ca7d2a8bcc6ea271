"""The arguments of a C call that are not arrays: flags and text."""

import json
import os
from enum import IntEnum
from typing import Any

from trimtab.config.config_file import parse_value
from trimtab.errors import ConfigError, ContractError


class Flag(IntEnum):
    """As in trimtab.h."""

    SAMPLE = 1
    HISTORY = 2
    WITHOUT_STORE = 4
    ALLOW_CODE = 8
    COLUMN_MAJOR = 16


def read_flags(flags: int, *taken: Flag) -> list[bool]:
    """Whether each of the flags that a call takes is set."""
    if flags & ~sum(taken):
        names = " and ".join(f"TRIMTAB_{flag.name}" for flag in taken)
        raise ContractError(f"flags: this call takes only {names}, got {flags}.")
    return [bool(flags & flag) for flag in taken]


def require(pointer: int, name: str) -> None:
    if not pointer:
        raise ContractError(f"{name}: expected a place to write the result to, got a null pointer.")


def read_path(path: bytes | None) -> str:
    if not path:
        raise ContractError("path: expected the name of a file, got none.")
    return os.fsdecode(path)


def read_overrides(text: bytes | None) -> dict[str, Any]:
    try:
        overrides = parse_value(os.fsdecode(text or b""))
    except ConfigError as error:
        raise error.under("overrides") from None
    if not isinstance(overrides, dict | None):
        raise ConfigError(f"overrides: expected YAML such as {{seed: 3}}, got {overrides!r}.")
    return overrides or {}


def read_metadata(text: bytes | None) -> Any:
    try:
        return json.loads(text) if text else None
    except (ValueError, RecursionError) as error:
        raise ContractError(f'metadata: expected JSON such as {{"step": 3}}. {error}.') from None
