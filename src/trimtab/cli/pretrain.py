"""`trimtab pretrain`."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trimtab.cli import launch, screen
from trimtab.cli.options import Convention, FittingSeed, Replace, read_overrides, set_option
from trimtab.errors import ConfigError

if TYPE_CHECKING:
    from trimtab.pretraining.run import Run

_SHOWN = {
    "loss": "loss {:.3f}",
    "held_out_loss": "held-out {:.3f}",
    "held_out_accuracy": "actions named {:.1%}",
    "held_out_chance": "chance {:.1%}",
    "held_out_action_error": "action error {:.3f}",
    "latent_spread": "spread {:.3f}",
    "latent_rank": "rank {:.1f}",
}


def pretrain(
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A file or folder that tt.Store.load reads.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to save the encoder.")],
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The settings, and the log's columns, in YAML."),
    ] = None,
    updates: Annotated[
        str | None, typer.Option(metavar="N", help="Gradient steps in all; 10000 if unset.")
    ] = None,
    seed: FittingSeed = None,
    convention: Convention = None,
    settings: Annotated[list[str] | None, set_option("sgi.goal_weight=0")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from FILE, or start if there is none.")
    ] = False,
    overwrite: Replace = False,
) -> None:
    """Pretrain an encoder on logged steps, without their rewards, for an agent to start from."""
    if launch.launched_ranks() > 1:
        raise ConfigError("pretraining runs in one process. Start it without an MPI launcher.")
    launch.prepare()
    from trimtab.cli.progress import progress_bar
    from trimtab.pretraining.run import open_run

    flags = {"updates": updates, "seed": seed, "convention": convention}
    overrides = read_overrides(settings, flags)
    with screen.busy("reading"):
        run = open_run(data, out, config, overrides, resume=resume, overwrite=overwrite)
    _introduce(run, data)
    stop, start = launch.StopRequest(), time.monotonic()
    with stop.listening(), progress_bar(run.config.updates, lambda: run.trainer.updates, "updates"):
        for report in run.reports(stop):
            seconds = time.monotonic() - start
            screen.show_list(f"{report['updates']:,}", [*_figures(report), f"{seconds:,.0f} s"])
    if run.trainer.updates < run.config.updates:
        text = f"at update {run.trainer.updates:,}; add --resume to go on from {out}"
        screen.show("stopped", text, "yellow")
        raise typer.Exit(128 + stop.signal)
    screen.show("saved", f"{out}, after {run.trainer.updates:,} updates", "bold green")


def _introduce(run: "Run", data: Path) -> None:
    batches, done = run.batches, run.trainer.updates
    steps = f"{len(batches.training):,} steps, and {len(batches.held_out):,} held out"
    screen.show("data", f"{data}: {steps}", "bold")
    resumed = f", resumed at {done:,}" if done else ""
    screen.show("run", f"{run.config.updates:,} updates, seed {run.config.seed}{resumed}")


def _figures(report: Mapping[str, float]) -> list[str]:
    parts = [form.format(report[name]) for name, form in _SHOWN.items() if name in report]
    skipped = report["skipped_updates"]
    return [*parts, f"skipped {skipped:,}"] if skipped else parts
