"""`trimtab compare`."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import options, screen


def compare(
    runs: options.Runs,
    score: Annotated[
        str | None,
        typer.Option(
            metavar="final|late|mean",
            help="The last greedy evaluation, or the training return in the last tenth or over "
            "the whole run. If unset, final where all runs have it, and else late.",
        ),
    ] = None,
    out: options.Picture = Path("scores.png"),
) -> None:
    """Say which setting is better, with intervals over its seeds, or that they cannot tell."""
    from trimtab.jobs.comparison import SCORES, Comparison
    from trimtab.jobs.plot import check_format, picture_at, plot_scores

    check_format(out)
    found = Comparison(runs, score)
    with picture_at(out) as file:
        plot_scores(file, found.settings, found.title, SCORES[found.score])
    screen.show("score", f"{SCORES[found.score]}, as the interquartile mean of the seeds")
    for setting in found.settings:
        screen.show("setting", setting, "bold")
    for verdict in found.verdicts():
        screen.show("verdict", verdict)
    screen.show("saved", out, "bold green")
