"""`trimtab tune`."""

import importlib.util
import shlex
from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import launch, options, screen
from trimtab.errors import ConfigError


def tune(
    source: Annotated[str, typer.Argument(metavar="ENV|CONFIG", help="As for `trimtab train`.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The study's folder.")],
    algo: options.Algo = None,
    steps: options.Steps = None,
    trials: Annotated[int, typer.Option(metavar="N", min=1, help="How many runs to try.")] = 30,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, help="Processes that run them.")] = 1,
    seeds: Annotated[
        int, typer.Option(metavar="N", min=1, help="Fresh seeds for the winner and the defaults.")
    ] = 5,
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=RANGE",
            help="Search this too, as in algorithm.tau=0.01..0.5 or frame_stack=[1,2,4].",
        ),
    ] = None,
    settings: options.AgentSettings = None,
    env_options: options.EnvOptions = None,
    no_preset: options.NoPreset = False,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Go on with the study in DIR, or start if there is none."),
    ] = False,
) -> None:
    """Search for better settings, check them on fresh seeds, and write them as a config."""
    if launch.launched_ranks() > 1:
        raise ConfigError("tuning starts its own processes. Use --jobs, and no MPI launcher.")
    if importlib.util.find_spec("optuna") is None:
        raise ConfigError("tuning needs Optuna. Install it with `pip install optuna`.")
    launch.prepare()
    from trimtab.jobs.comparison import verdict
    from trimtab.jobs.folder import as_argument
    from trimtab.tuning.ranges import parse_ranges
    from trimtab.tuning.study import Study, settings_text

    flags = {"algorithm.name": algo, "run.steps": steps, **options.env_flags(env_options)}
    overrides = options.read_overrides(settings, flags)
    study = Study(source, overrides, parse_ranges(search or ()), not no_preset)
    with study.opened(out.expanduser(), resume=resume, jobs=jobs):
        run, done = study.plan.run, len(study.ended)
        screen.show("environment", run.env, "bold")
        screen.show("algorithm", study.algorithm.name, "bold")
        screen.show("ranges", settings_text(study.ranges))
        cost = f"{trials} trials and {2 * seeds} checks, of up to {run.steps:,} steps each"
        screen.show("study", cost + f"; {done} have ended" * bool(done))
        study.search(trials, screen.show)
        screen.show("winner", settings_text(study.winner), "bold")
        file = study.write()
        sides = study.check(seeds, screen.show)
    for side in sides:
        screen.show("fresh seeds", side)
    screen.show("verdict", verdict(*sides), "bold")
    screen.show_command("to train", shlex.join(["trimtab", "train", as_argument(file)]))
