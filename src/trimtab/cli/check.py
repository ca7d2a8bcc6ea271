"""`trimtab check`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trimtab.cli import launch, screen
from trimtab.cli.options import Convention, EnvOptions, read_env_options
from trimtab.errors import ConfigError

if TYPE_CHECKING:
    from trimtab.data.store import Store

_STEPS = 5000
_SHIFTED = 3


def check(
    source: Annotated[
        str,
        typer.Argument(
            metavar="DATA|ENV",
            help="A file or folder that tt.Store.load reads, or an environment to play: an id "
            "or FILE.py:CLASS.",
        ),
    ],
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The log's columns, convention and spaces, in YAML."),
    ] = None,
    convention: Convention = None,
    steps: Annotated[
        str | None,
        typer.Option(
            metavar="N",
            help=f"Random steps in an environment; {_STEPS} if unset. Other checks add up to half.",
        ),
    ] = None,
    env_options: EnvOptions = None,
) -> None:
    """Describe and audit logged data, or an environment and what will hinder learning in it."""
    launch.prepare()
    from trimtab.data.audit import audit
    from trimtab.data.store import ring_of
    from trimtab.data.summary import Summary
    from trimtab.files.archive import as_path

    with screen.busy("checking"):
        notes: list[tuple[str, str, str]] = []
        # A missing file with a suffix is reported as one, and not as an unknown environment.
        if os.path.lexists(path := as_path(source)) or re.search(r"\.[a-zA-Z]\w{0,3}$", source):
            _refuse({"--steps": steps, "--env-option": env_options}, "an environment")
            store, kind = _load(path, config, convention)
        else:
            from trimtab.jobs.diagnosis import Diagnosis

            _refuse(
                {"--config": config, "--convention": convention}, f"data, and {source} is no file"
            )
            found = Diagnosis(source, read_env_options(env_options), steps or _STEPS)
            store, kind = found.store, "played at random"
            hindrances = [("hindrance", finding, "yellow") for finding in found.findings()]
            notes = [("baselines", found.baselines, "")]
            notes += hindrances or [("hindrances", "none found", "bold green")]
        summary = Summary(ring_of(store))
        result = None if summary.non_finite else audit(store)
    screen.show("source", f"{source} ({kind})", "bold")
    for label, text in summary.lines:
        screen.show(label, text)
    if result is None:
        raise ConfigError(f"{source} holds values that are not finite.")
    if result.scores:
        scores = (f"{f'{s:+}' if s else 0}: {max(x, 0):.2f}" for s, x in result.scores.items())
        screen.show("shift scores", "   ".join(scores))
    shifted = result.action_shift or result.reward_shift
    colour = "bold red" if shifted else "yellow" if result.action_shift is None else "bold green"
    screen.show("alignment", result, colour)
    for note in notes:
        screen.show(*note)
    if shifted:
        raise typer.Exit(_SHIFTED)


def _refuse(flags: dict[str, object], subject: str) -> None:
    for flag, value in flags.items():
        if value:
            raise ConfigError(f"{flag} applies only to {subject}.")


def _load(path: Path, config: Path | None, convention: str | None) -> tuple["Store", str]:
    from trimtab.config.config import open_config
    from trimtab.data.formats.options import LogOptions
    from trimtab.data.loading import kind_of, load
    from trimtab.data.store import Store

    given = {} if convention is None else {"convention": convention}
    with open_config(config or {}, given, LogOptions) as parsed:
        options = parsed
    return Store(*load(path, options)), kind_of(path)
