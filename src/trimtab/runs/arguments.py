"""Check the numbers that `run`, `train` and `evaluate` are given."""

from typing import Any

from trimtab.errors import ConfigError
from trimtab.settings import as_number


def whole_number(name: str, value: Any, *, least: int) -> int:
    """`value` as an int. People write sizes such as `1e5`, so a whole float is one."""
    try:
        number = as_number(value)
    except ConfigError as error:
        raise error.under(name) from None
    if not isinstance(number, int | float) or number % 1 != 0 or number < least:
        raise ConfigError(f"expected a whole number of {least} or more, got {value!r}.", (name,))
    return int(number)
