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


def check_resume(resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise ConfigError("--resume keeps an earlier run and --overwrite replaces it. Choose one.")


def source_and_folder(
    source: str | None, out: Path | None, resume: bool, example: str, *, allow_code: bool
) -> tuple[str, Path | None]:
    """With --resume, a run's folder stands for both."""
    from trimtab.jobs.folder import CHECKPOINT, CONFIG, METRICS, as_argument
    from trimtab.jobs.plan import is_config_file
    from trimtab.jobs.resuming import check_runs_no_code

    if source is None:
        if not (resume and out):
            raise ConfigError(f"say what to train on, as in `trimtab {example}`.")
        place = out
    else:
        place = Path(source)
    if place.name == CHECKPOINT or (place.name == CONFIG and place.with_name(METRICS).exists()):
        if not resume and place.name == CONFIG:
            return str(place), out
        place = place.parent
    is_run = (place.expanduser() / CONFIG).is_file()
    if not resume:
        if is_run and is_config_file(str(place)):
            raise ConfigError(
                f"{place} is a run's folder. Add --resume to go on with that run, "
                f"or give {as_argument(place / CONFIG)} to repeat it."
            )
    elif source is None or (is_run and (out is None or _same(out, place))):
        if not is_run:
            raise ConfigError(f"{place} holds no run to resume. Say what to train on.")
        if not allow_code and (source is None or Path(source).name != CONFIG):
            check_runs_no_code(place.expanduser())
        return str(place / CONFIG), place
    return str(source), out


def _same(first: Path, second: Path) -> bool:
    return first.expanduser().resolve() == second.expanduser().resolve()
