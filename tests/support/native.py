"""Compile and run C and Fortran programs against a built library."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.scenarios import MPI_SETTINGS

from trimtab.native.build import library_flags

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests/native/programs"

C_OPTIONS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]

FC = os.environ.get("TRIMTAB_TEST_FC", "gfortran")
"""The Fortran compiler under test: gfortran, or a flang."""
FLANG = "flang" in Path(FC).name
if FLANG:  # With -std, it warns of all that Fortran 2018 added. It has no option for traps.
    FORTRAN_OPTIONS, FORTRAN_WARNINGS = ["-O1"], ["-Werror"]
else:
    FORTRAN_OPTIONS = ["-std=f2018", "-O1", "-ffpe-trap=invalid,zero,overflow"]
    FORTRAN_WARNINGS = ["-std=f2018", "-Wall", "-Wextra", "-Werror", "-fcheck=all"]


def need(*programs):
    if missing := [name for name in programs if shutil.which(name) is None]:
        pytest.skip(f"needs {' and '.join(missing)} on the PATH")


def run(*command, cwd, env=None, status=0):
    """Run a command to its end. A hang fails the test, and so does another exit status."""
    words = [str(word) for word in command]
    # With no variables, the library would find the real home folder.
    env = None if env is None else {"TRIMTAB_CACHE": "off"} | env
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, cwd=cwd, env=env, text=True, **pipes) as process:
        try:
            out, err = process.communicate(timeout=300)
        except subprocess.TimeoutExpired:
            process.terminate()  # mpiexec passes this on to its ranks
            pytest.fail(f"{words} hung:\n" + "".join(process.communicate()))
    assert process.returncode == status, f"{words} gave {process.returncode}:\n{out}{err}"
    return subprocess.CompletedProcess(words, process.returncode, out, err)


def run_bare(*command, cwd, status=0, settings=None):
    """Run a linked program with no variables set but `settings` and the tests' compiler's."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(("JAX_", "XLA_"))}
    return run(*command, cwd=cwd, env=kept | (settings or {}), status=status)


def run_mpi(ranks, *command, cwd, settings=None):
    env = os.environ | MPI_SETTINGS | (settings or {})
    return run("mpiexec", "-n", ranks, *command, cwd=cwd, env=env)


@dataclass(frozen=True)
class Library:
    folder: Path

    def compile(self, name, into, *, mpi=False, flags=None):
        """Build the test program `name` in the folder `into`."""
        source, program = PROGRAMS / name, into / Path(name).stem
        if source.suffix == ".c":
            compiler = ["mpicc", "-DWITH_MPI"] if mpi else ["cc"]
            command = [*compiler, *C_OPTIONS, source, "-pthread", "-lm"]
        else:
            compiler = "mpifort" if mpi else FC
            command = [compiler, *FORTRAN_OPTIONS, PROGRAMS / "checks.f90", source]
        compiling, linking = library_flags(self.folder)
        run(*command, *(flags or compiling + linking), "-o", program, cwd=into)
        return program
