"""Choose the one MPI that the tests use: the system's, or else the wheel that `make test` installs.

The wheel has a prefix of its own. In the environment itself, mpi4py would prefer its library under
the system's launcher, and its launcher would hide the system's from a Fortran program.
"""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

WHEEL = Path(sys.prefix, "mpi")
_LOAD = "import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI"


@functools.cache
def _works():
    if shutil.which("mpiexec") is None:
        return False
    return subprocess.run([sys.executable, "-c", _LOAD], capture_output=True).returncode == 0


def choose_mpi():
    """Every process that a test starts inherits the choice."""
    if WHEEL.is_dir() and not _works():
        os.environ["PATH"] = os.pathsep.join([str(WHEEL / "bin"), *os.get_exec_path()])
        os.environ["MPI4PY_LIBMPI"] = str(WHEEL / "lib")
        _works.cache_clear()


def skip_without_mpi(*, compilers=False):
    if not _works():
        pytest.skip("needs mpiexec and an MPI library that mpi4py loads; `make test` installs one")
    is_wheel = Path(shutil.which("mpiexec")).is_relative_to(WHEEL)
    if compilers and (is_wheel or not all(map(shutil.which, ("mpicc", "mpifort")))):
        pytest.skip("needs the system's MPI, with mpicc and mpifort")
