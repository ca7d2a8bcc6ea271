"""The options that several commands share, and how their KEY=VALUE pairs are read."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from trimtab.errors import ConfigError

AllowCode = Annotated[
    bool, typer.Option("--allow-code", help="Import the modules that the checkpoint names.")
]
Sample = Annotated[
    bool, typer.Option("--sample", help="Draw actions from the policy, not the best ones.")
]
Convention = Annotated[
    str | None, typer.Option(metavar="NAME", help="action_follows or action_precedes.")
]
EnvOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--env-option",
        metavar="KEY=VALUE",
        help="An option of the environment, as in observation=pixels. Repeat it for more.",
    ),
]


def set_option(example: str) -> Any:
    text = f"Change a config key, as in {example}. Repeat it for more."
    return typer.Option("--set", metavar="KEY=VALUE", help=text)


def read_overrides(pairs: list[str] | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The pairs of `--set`, and over them those `flags` that were given."""
    from trimtab.config.overrides import merge

    overrides: dict[str, Any] = {}
    for key, value in _read_pairs("--set", pairs):
        overrides = merge(overrides, {key: value})
    return merge(overrides, {key: value for key, value in flags.items() if value is not None})


def read_env_options(pairs: list[str] | None) -> dict[str, Any]:
    return dict(_read_pairs("--env-option", pairs))


def _read_pairs(flag: str, pairs: list[str] | None) -> Iterator[tuple[str, Any]]:
    from trimtab.config.config_file import parse_value

    for pair in pairs or ():
        key, _, text = (part.strip() for part in pair.partition("="))
        if not (key and text):
            raise ConfigError(f"{flag} takes KEY=VALUE, got {pair!r}.")
        try:
            value = parse_value(text)
        except ConfigError as error:
            raise ConfigError(f"{flag} {pair}: {error}") from None
        yield key, value
