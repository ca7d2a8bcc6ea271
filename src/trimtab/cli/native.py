"""`trimtab build-lib` and `trimtab flags`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def build_lib(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put the library.")],
    cc: Annotated[
        str | None, typer.Option(help="The C compiler. By default $CC, or else cc.")
    ] = None,
    fc: Annotated[
        str | None,
        typer.Option(
            help="The Fortran compiler of your solver. By default $FC, gfortran or flang."
        ),
    ] = None,
) -> None:
    """Build the C library and the Fortran module, for this Python environment."""
    from trimtab.files.archive import as_path
    from trimtab.native.build import build_library, library_flags
    from trimtab.native.toolchain import FORTRAN

    fortran = build_library(folder, cc=cc, fc=fc)
    place = shlex.quote(str(as_path(folder).resolve()))
    example = f"{shlex.quote(fortran)} solver.f90" if fortran else "cc solver.c"
    compiling, linking = library_flags(folder)
    # A shell splits the output of `$(...)` at every space, quoted or not.
    words = shlex.join(compiling + linking) if " " in place else f"$(trimtab flags {place})"
    typer.echo(
        f"Built the C library{' and the Fortran module' if fortran else ''} in {place}.\n"
        f"  Directly:    {example} {words}\n"
        f"  CMake:       -DCMAKE_PREFIX_PATH={place} with find_package(trimtab), trimtab::trimtab\n"
        f"  pkg-config:  PKG_CONFIG_PATH={place}/lib/pkgconfig pkg-config --cflags --libs trimtab"
    )
    if not fortran:
        typer.echo(
            f"The Fortran module was left out: cannot find a Fortran compiler. {FORTRAN.cure}",
            err=True,
        )


def flags(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder given to build-lib.")],
    cflags: Annotated[bool, typer.Option("--cflags", help="Only the compiler's flags.")] = False,
    libs: Annotated[bool, typer.Option("--libs", help="Only the linker's flags.")] = False,
) -> None:
    """Print the flags that compile and link a C, C++ or Fortran program with the library."""
    from trimtab.native.build import library_flags

    compiling, linking = library_flags(folder)
    words = [*(compiling if cflags or not libs else ()), *(linking if libs or not cflags else ())]
    # Only a space needs quoting, and `$(...)` would keep the quotes round any other word.
    typer.echo(" ".join(shlex.quote(word) if " " in word else word for word in words))
