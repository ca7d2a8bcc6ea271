"""The `trimtab` command. A command imports what is heavy inside its function, to keep help fast."""

import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from trimtab import __version__
from trimtab.cli import (
    check,
    collect,
    compare,
    convert,
    evaluate,
    export,
    fit,
    inspect,
    launch,
    native,
    plot,
    pretrain,
    screen,
    serve,
    train,
    tune,
)

app = typer.Typer(
    help="Reinforcement learning that plugs into a loop somebody else owns.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's help takes half a second to import.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

app.command("train")(train.train)
app.command("serve")(serve.serve)
app.command("eval", cls=evaluate.EvalCommand)(evaluate.evaluate)
app.command("plot")(plot.plot)
app.command("compare")(compare.compare)
app.command("tune")(tune.tune)
app.command("inspect")(inspect.inspect)
app.command("collect")(collect.collect)
app.command("check")(check.check)
app.command("fit")(fit.fit)
app.command("estimate")(fit.estimate)
app.command("pretrain")(pretrain.pretrain)
app.command("export")(export.export)
app.command("build-lib")(native.build_lib)
app.command("flags")(native.flags)
app.command("convert")(convert.convert)
for _command in app.registered_commands:  # Typer would cut each summary off after a line.
    _command.short_help = _command.callback.__doc__


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"trimtab {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. A failure is one message, unless TRIMTAB_TRACEBACK is set."""
    with warnings.catch_warnings():
        warnings.showwarning = screen.show_warning
        try:
            app(arguments, prog_name="trimtab")
        except SystemExit as end:
            sys.exit(end.code or (128 + launch.SIGPIPE if launch.output_lost else 0))
        except Exception as error:
            with launch.failing() as speaks:
                if speaks:
                    if os.environ.get("TRIMTAB_TRACEBACK"):
                        traceback.print_exc()
                    screen.show_error(error)
            sys.exit(1)
