"""`trimtab fit` and `trimtab estimate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import launch, options, screen
from trimtab.errors import ConfigError

Log = Annotated[
    Path, typer.Argument(metavar="LOG", help="A file or folder that tt.Store.load reads.")
]
_NOT_TRUSTED = 3


def fit(
    log: Log,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The agent's config. Its `log` names the columns."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to save the agent.")] = Path(
        "agent.tt"
    ),
    algo: Annotated[
        str | None, typer.Option(metavar="NAME", help="iql if unset; with --imitate, auto.")
    ] = None,
    updates: Annotated[
        str | None, typer.Option(metavar="N", help="Gradient steps; by the log's size if unset.")
    ] = None,
    imitate: Annotated[
        bool, typer.Option("--imitate", help="Copy the logged actions, whatever they earned.")
    ] = False,
    seed: options.FittingSeed = None,
    convention: options.Convention = None,
    settings: Annotated[list[str] | None, options.set_option("algorithm.expectile=0.9")] = None,
    overwrite: options.Replace = False,
) -> None:
    """Learn a policy from a log alone, with no environment."""
    if launch.launched_ranks() > 1:
        raise ConfigError("fitting runs in one process. Start it without an MPI launcher.")
    launch.prepare()
    from trimtab.jobs.fitting import Fit

    flags = {
        "algorithm.name": algo,
        "seed": seed,
        "log.updates": updates,
        "log.imitate": imitate or None,
        "log.convention": convention,
    }
    with screen.busy("reading"):
        job = Fit(log, out, config, options.read_overrides(settings, flags), overwrite=overwrite)
    screen.show("data", f"{log}: {len(job.store):,} steps", "bold")
    screen.show("actions", job.agent.action_space)
    screen.show("algorithm", job.agent.algorithm.name, "bold")

    def tell(done: int, total: int, metrics: Mapping[str, float]) -> None:
        losses = [f"{name} {value:.3g}" for name, value in metrics.items() if "loss" in name]
        screen.show_list(f"{100 * done // total}%", losses)

    job.run(tell)
    screen.show("saved", f"{out}, after {job.agent.updates:,} updates", "bold green")


def estimate(
    checkpoint: options.Trained,
    log: Log,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A config whose `log` names the columns, if not its own."
        ),
    ] = None,
    convention: options.Convention = None,
    updates: Annotated[
        int | None, typer.Option(metavar="N", help="Gradient steps; by the discount if unset.")
    ] = None,
    allow_code: options.AllowCode = False,
) -> None:
    """Estimate a policy's return from a log. The exit status is 3 if that cannot be trusted."""
    launch.prepare()
    from trimtab.jobs.fitting import estimate_from_file
    from trimtab.jobs.saved import checkpoint_in

    with screen.busy("estimating"):
        file = checkpoint_in(checkpoint)
        result = estimate_from_file(file, log, config, convention, updates, allow_code=allow_code)
    screen.show("policy", file)
    screen.show("estimate", result, "bold green" if result.trusted else "bold red")
    if not result.trusted:
        raise typer.Exit(_NOT_TRUSTED)
