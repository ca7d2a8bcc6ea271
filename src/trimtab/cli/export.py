"""`trimtab export`."""

from typing import Annotated, Any

import typer

from trimtab.cli import launch, screen
from trimtab.cli.options import AllowCode, Trained


def export(
    checkpoint: Trained,
    out: Annotated[
        str,
        typer.Option(
            metavar="PATH", help="NAME.onnx, or NAME.c, with NAME.h and NAME_mod.f90 beside it."
        ),
    ],
    format: Annotated[
        str | None, typer.Option(metavar="c|onnx", help="The suffix of --out if unset.")
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="What C and Fortran names start with; the file's if unset.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that are not an earlier export's.")
    ] = False,
    unfamiliar: Annotated[
        bool,
        typer.Option(
            "--unfamiliar", help="Give ONNX an output that flags inputs never trained on."
        ),
    ] = False,
    allow_code: AllowCode = False,
) -> None:
    """Write the greedy policy as C with a Fortran module, or as ONNX, to run without Python."""
    launch.prepare()
    from trimtab.export.exporting import export_policy, load_for_export
    from trimtab.jobs.saved import checkpoint_in

    unchecked: Any = format
    with screen.busy("exporting"):
        policy = load_for_export(checkpoint_in(checkpoint), allow_code=allow_code)
        paths = export_policy(
            policy, out, format=unchecked, name=name, overwrite=overwrite, unfamiliar=unfamiliar
        )
    for path in paths:
        screen.show("wrote", path)
