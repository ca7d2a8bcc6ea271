"""The options that several commands share, and how their KEY=VALUE pairs are read."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from trimtab.errors import ConfigError

AllowCode = Annotated[
    bool, typer.Option("--allow-code", help="Run the code that the checkpoint or folder names.")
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
Algo = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Such as ppo, sac or dqn; or your own, as FILE.py:CLASS."),
]
NoPreset = Annotated[
    bool, typer.Option("--no-preset", help="Use the algorithm's defaults, not tuned settings.")
]
Runs = Annotated[
    list[Path],
    typer.Argument(metavar="RUN...", help="A run's folder, a folder of runs, or a CSV log."),
]
Picture = Annotated[Path, typer.Option(metavar="FILE", help="The picture: .png, .svg or .pdf.")]
Steps = Annotated[
    str | None, typer.Option(metavar="N", help="Transitions to train for, such as 1e5.")
]
Weights = Annotated[
    Path | None,
    typer.Option(metavar="CHECKPOINT", help="Start from a saved agent's or policy's weights."),
]
Resume = Annotated[
    bool,
    typer.Option("--resume", help="Go on from the checkpoint in DIR, or start if there is none."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace an earlier run's files in DIR.")
]
Replace = Annotated[bool, typer.Option("--overwrite", help="Replace FILE.")]
Trained = Annotated[
    Path, typer.Argument(metavar="CHECKPOINT", help="A saved agent or policy, or a run's folder.")
]
FittingSeed = Annotated[
    int | None, typer.Option(metavar="N", help="Seeds the weights and batches; 0 if unset.")
]
CheckpointEvery = Annotated[
    str | None,
    typer.Option(
        metavar="N", help="Save every N transitions, as well as about every five minutes."
    ),
]
Tensorboard = Annotated[bool, typer.Option("--tensorboard", help="Write TensorBoard events too.")]


def set_option(example: str) -> Any:
    text = f"Change a config key, as in {example}. Repeat it for more."
    return typer.Option("--set", metavar="KEY=VALUE", help=text)


AgentSettings = Annotated[list[str] | None, set_option("algorithm.gamma=0.9")]


def read_overrides(pairs: list[str] | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The pairs of `--set`, and over them those `flags` that were given."""
    from trimtab.config.overrides import merge

    overrides: dict[str, Any] = {}
    for key, value in _read_pairs("--set", pairs):
        overrides = merge(overrides, {key: value})
    return merge(overrides, {key: value for key, value in flags.items() if value is not None})


def read_env_options(pairs: list[str] | None) -> dict[str, Any]:
    return dict(_read_pairs("--env-option", pairs))


def env_flags(pairs: list[str] | None) -> dict[str, Any]:
    """`--env-option` as keys of a config."""
    return {f"run.env_options.{key}": x for key, x in read_env_options(pairs).items()}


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
