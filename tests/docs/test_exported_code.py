import pytest
from gymnasium.spaces import Box
from support.givens import an_agent
from support.native import FC, need, run
from support.pages import blocks

import trimtab as tt
from trimtab.export import export_policy

pytestmark = pytest.mark.native

_CONTROLLER = """
#include <stdio.h>
{include}
int main(void) {{
{body}
return status;
}}
"""
_SOLVER = """
{use}
real :: w(2, 3, 4) = 0, action(1)
integer :: t = 1, ierr
character(200) :: message
{body}
if (ierr /= 0) error stop
end
"""


def test_the_export_pages_c_and_fortran_build_by_its_commands_and_run(tmp_path):
    need("bash", "cc", FC)
    export_policy(an_agent(Box(-1, 1, (3, 2))).policy(), tmp_path / "policy.c")
    [c], [fortran] = (blocks(["docs/export.md"], language) for language in ("c", "fortran"))
    include, _, body = c.code.partition("\n")
    # The page leaves the observation to the reader, and static storage makes it zero.
    body = body.replace("float obs", "static float obs")
    (tmp_path / "controller.c").write_text(_CONTROLLER.format(include=include, body=body))
    use, _, body = fortran.code.partition("\n")
    (tmp_path / "solver.f90").write_text(_SOLVER.format(use=use, body=body))
    builds = [block for block in blocks(["docs/export.md"], "sh") if block.code.startswith("cc")]
    assert len(builds) == 2
    for build in builds:
        run("bash", "-ec", build.code.replace("gfortran", FC) + "./a.out", cwd=tmp_path)


def test_the_tutorials_c_builds_by_its_commands_and_gives_a_power_within_bounds(tmp_path):
    need("bash", "cc")
    agent = tt.Agent(tt.SAC(), Box(0, 120, (2,)), Box(0, 10, (1,)), seed=0)
    export_policy(agent.policy(), tmp_path / "heater.c")
    [program] = blocks(["docs/tutorial.md"], "c")
    (tmp_path / "main.c").write_text(program.code)
    printed = run("bash", "-ec", blocks(["docs/tutorial.md"], "sh")[-1].code, cwd=tmp_path).stdout
    assert 0 <= float(printed.removesuffix(" kW\n")) <= 10
