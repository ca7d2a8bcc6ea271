"""Find the compilers and the parts of Python that the library is built with."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from trimtab.errors import TrimtabError

MACOS = sys.platform == "darwin"
SHARED_SUFFIX = ".dylib" if MACOS else ".so"


class BuildError(TrimtabError):
    """The C and Fortran library cannot be built, or is not where it was said to be."""


@dataclass(frozen=True)
class Language:
    name: str
    variable: str
    programs: tuple[str, ...]
    packages: str

    @property
    def cure(self) -> str:
        return (
            f"Install one ({self.packages}), "
            f"or name yours with --{self.variable.lower()} or the variable {self.variable}."
        )


C = Language("C", "CC", ("cc", "gcc", "clang"), "`apt install gcc` or `dnf install gcc`")
FORTRAN = Language(
    "Fortran", "FC", ("gfortran", "flang"), "`apt install gfortran` or `dnf install gcc-gfortran`"
)


def find_compiler(language: Language, given: str | None) -> list[str] | None:
    """The command that the user named, or else a usual one, or None if there is none."""
    if not (given := given or os.environ.get(language.variable, "")).strip():
        return next(([path] for path in map(shutil.which, language.programs) if path), None)
    try:
        program, *options = [given] if Path(given).is_file() else shlex.split(given)
    except ValueError:
        program, options = given, []
    if (path := shutil.which(program)) is None:
        raise BuildError(f"cannot find the {language.name} compiler {program!r}. {language.cure}")
    return [str(Path(path).absolute()), *options]


def find_descriptor_header(fortran: list[str]) -> Path:
    """The compiler's own ISO_Fortran_binding.h. Another compiler's would have another layout."""
    name = "ISO_Fortran_binding.h"

    def ask(option: str) -> Path:
        asked = subprocess.run([*fortran, option], capture_output=True, text=True, check=False)
        return Path(asked.stdout.strip())

    # Asking sees through a wrapper such as mpifort: first as gfortran is asked, then as flang is.
    prefix = Path(fortran[0]).resolve().parent.parent
    for path in (
        ask(f"-print-file-name=include/{name}"),
        ask("-print-resource-dir") / "../../../include/flang" / name,
        *(prefix / folder / name for folder in ("include", "include/flang")),
    ):
        if path.is_absolute() and path.is_file():
            return path
    raise BuildError(
        f"{fortran[0]} has no {name}, which Fortran 2018 requires. "
        "Install gfortran 12 or flang 22, or a later one."
    )


@dataclass(frozen=True)
class Python:
    """What it takes to embed the running Python."""

    headers: tuple[Path, ...]
    library: Path

    @classmethod
    def find(cls) -> Self:
        setting = sysconfig.get_config_var
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        package = f"`apt install libpython{version}-dev` or `dnf install python{version}-devel`"
        headers = tuple(Path(sysconfig.get_path(key)) for key in ("include", "platinclude"))
        if not (headers[0] / "Python.h").is_file():
            raise BuildError(
                f"cannot find Python.h in {headers[0]}. Install Python's headers: {package}."
            )
        # The recorded LIBDIR is stale in a Python that was moved, as uv's and conda's are. Conda's
        # also has a shared library although it records none.
        folders = [Path(sys.base_prefix, "lib"), Path(setting("LIBDIR") or sys.base_prefix)]
        stem = f"libpython{setting('LDVERSION') or version}{SHARED_SUFFIX}"
        for folder in reversed(folders):
            for name in (stem, f"{stem}.1.0"):
                if (folder / name).is_file():
                    return cls(headers, folder / name)
        raise BuildError(
            f"this Python has no shared libpython: there is no {stem} in {folders[-1]}. "
            f"For the system's Python, install it with {package}. Otherwise use a Python from uv "
            "or conda, or one configured with --enable-shared (pyenv: "
            f"`PYTHON_CONFIGURE_OPTS=--enable-shared pyenv install {version}`)."
        )
