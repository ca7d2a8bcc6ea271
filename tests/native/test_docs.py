"""The C and Fortran in the README and the manual."""

import os
import sys
from pathlib import Path

import pytest
from support.native import C_OPTIONS, need, run
from support.pages import PAGES, blocks

import trimtab as tt
from trimtab.native.build import library_flags

pytestmark = pytest.mark.native

# These pages call generated code, which tests/docs builds.
_OF_EXPORTS = ("docs/export.md", "docs/from-a-controller.md", "docs/tutorial.md")
_PAGES = [page for page in PAGES if page not in _OF_EXPORTS]

_SOLVER = """
program solver
use, intrinsic :: iso_fortran_env
{uses}
implicit none
integer, parameter :: last = 3, periods = 3
complex(real64) :: w(64, 32, last + 1) = 0, field(64, 32) = 0, state(64, 32) = 0, q(64) = 0
real :: u(2)
integer :: t, ierr
logical :: blown_up = .false.
character(200) :: message
{declarations}
{body}
contains
subroutine advance(state, action, reward)
  complex(real64) :: state(..)
  real :: action(:)
  real, optional :: reward
end subroutine
real function reward_for(state, action)
  complex(real64) :: state(..)
  real :: action(:)
  reward_for = -sum(action**2)
end function
end program
"""
_USUAL = {"type(trimtab_agent) :: agent": "agent", "real :: action(6)": "action("}

_HOST = """
#include <mpi.h>
#include <trimtab.h>
void host(trimtab_agent *agent, MPI_Comm comm, double *p, double time) {{
{}}}
"""


def program_around(code):
    """A whole solver, which declares the names that a fragment takes for granted."""
    lines = code.splitlines()
    uses = {"use trimtab", *(line for line in lines if line.startswith("use "))}
    own = [line for line in lines if "::" in line]
    usual = [line for line, name in _USUAL.items() if not any(name in other for other in own)]
    return _SOLVER.format(
        uses="\n".join([*uses, *["use mpi_f08"] * ("MPI_" in code)]),
        declarations="\n".join([*usual, "real :: reward = 0", *own]),
        body="\n".join(line for line in lines if line not in {*uses, *own}),
    )


@pytest.mark.mpi
@pytest.mark.parametrize("block", blocks(_PAGES, "fortran", "c"), ids=str)
def test_it_compiles(block, library, tmp_path):
    if block.language == "c":
        source, command = tmp_path / "host.c", ["mpicc", *C_OPTIONS, "-Wno-unused"]
        source.write_text(_HOST.format(block.code))
    else:
        source, command = tmp_path / "solver.f90", ["mpifort", "-std=f2018"]
        source.write_text(program_around(block.code))
    compiling, _ = library_flags(library.folder)
    run(*command, *compiling, "-fsyntax-only", source, cwd=tmp_path)


def test_the_readmes_loop_runs_by_the_manuals_commands(library, tmp_path):
    need("bash", "gfortran")
    [loop] = blocks(["README.md"], "fortran")
    config, commands = (blocks(["docs/native.md"], language)[0] for language in ("yaml", "sh"))
    (tmp_path / "solver.f90").write_text(program_around(loop.code))
    (tmp_path / "agent.yaml").write_text(config.code)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"HOME": str(tmp_path), "PATH": path}
    run("bash", "-ec", commands.code, cwd=tmp_path, env=env)
    assert tt.Agent.load(tmp_path / "agent.tt").steps == 3
