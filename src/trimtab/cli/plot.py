"""`trimtab plot`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import options, screen
from trimtab.errors import ConfigError, suggest


def plot(
    runs: options.Runs,
    out: options.Picture = Path("comparison.png"),
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="A column of metrics.csv, or evaluation.")
    ] = "return_mean",
    x: Annotated[
        str, typer.Option("--x", metavar="NAME", help="steps, seconds, episodes or updates.")
    ] = "steps",
    smooth: Annotated[
        int, typer.Option(metavar="N", min=1, help="Average each run over its last N rows.")
    ] = 1,
    band: Annotated[
        str, typer.Option(metavar="range|std", help="What the band round the seeds' mean shows.")
    ] = "range",
    ymin: Annotated[
        float | None, typer.Option(metavar="Y", help="Where the vertical axis starts.")
    ] = None,
    ymax: Annotated[float | None, typer.Option(metavar="Y", help="Where it ends.")] = None,
    to_beat: Annotated[
        float | None,
        typer.Option(metavar="Y", help="Draw a line here, such as a controller's return."),
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="TEXT", help="Names a curve. Give one for each, in order."),
    ] = None,
    title: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The title; what the runs share if unset.")
    ] = None,
) -> None:
    """Draw learning curves. Runs that differ only in their seed make one curve, with a band."""
    from trimtab.jobs import curves as found
    from trimtab.jobs.plot import BANDS, check_format, picture_at, plot_curves
    from trimtab.runs.progress import return_text

    check_format(out)
    if band not in BANDS:
        raise ConfigError(f"--band: there is no {band!r}. {suggest(band, BANDS)}")
    if not all(math.isfinite(y) for y in (ymin, ymax, to_beat) if y is not None):
        raise ConfigError("--ymin, --ymax and --to-beat take finite numbers.")
    groups = found.find_groups(runs)
    names = found.labels_for(groups)
    if labels and len(labels) != len(names):
        raise ConfigError(f"--label: got {len(labels)}, for these curves: {', '.join(names)}.")
    curves = found.curves_for(groups, labels or names, x=x, metric=metric, smooth=smooth, band=band)
    heading = found.title_for(groups) if title is None else title
    with picture_at(out) as file:
        plot_curves(file, curves, heading, x, metric, band, (ymin, ymax), to_beat)
    for curve in curves:
        mean, low, high = (return_text(part[-1]) for part in (curve.mean, curve.low, curve.high))
        spread = f" ({low} to {high})" if low != high else ""
        screen.show("curve", f"{curve.legend}: {mean}{spread} at {curve.x[-1]:,.10g} {x}")
    screen.show("saved", out, "bold green")
