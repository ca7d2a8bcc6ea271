import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.native import FC, FLANG, ROOT, need, run, run_bare, run_mpi
from support.serving import clients

import trimtab as tt

pytestmark = pytest.mark.native

EXAMPLES = ROOT / "examples"
FLOW = EXAMPLES / "ginzburg_landau"
SHORT_RUN = FLOW / "agent.yaml", 30  # episodes
# Spare threads only spin on networks this small.
ONE_THREAD = {"PJRT_NPROC": "1", "OPENBLAS_NUM_THREADS": "1"}
# Code that is compiled hastily is four times as slow, which a long run does not make up for.
FOR_MANY_UPDATES = ONE_THREAD | {"XLA_FLAGS": ""}


@pytest.fixture(scope="module")
def built(library, tmp_path_factory):
    need("cmake", "make", "c++")
    folder = tmp_path_factory.mktemp("examples")
    options = [f"-DCMAKE_PREFIX_PATH={library.folder}", f"-DCMAKE_Fortran_COMPILER={FC}"]
    options += [] if FLANG else ["-DCMAKE_Fortran_FLAGS=-std=f2018"]
    run("cmake", "-S", EXAMPLES, "-B", ".", *options, cwd=folder)
    run("cmake", "--build", ".", cwd=folder)
    return folder


def figure(label, output):
    return float(re.search(rf"^{label}\s+(\S+)$", output, re.MULTILINE)[1])


def test_a_short_run_halves_the_cost_of_the_flow(built, tmp_path):
    done = run_bare(built / "ginzburg_landau", *SHORT_RUN, cwd=tmp_path, settings=FOR_MANY_UPDATES)
    assert figure("controlled cost", done.stdout) < figure("uncontrolled cost", done.stdout) / 2
    run(sys.executable, FLOW / "plot.py", "flow.png", cwd=tmp_path)
    assert (tmp_path / "flow.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.mpi
def test_so_does_a_short_run_on_two_ranks(built, tmp_path):
    program = built / "ginzburg_landau_mpi"
    done = run_mpi(2, program, *SHORT_RUN, cwd=tmp_path, settings=FOR_MANY_UPDATES)
    assert figure("controlled cost", done.stdout) < figure("uncontrolled cost", done.stdout) / 2


def test_a_fleet_runs_as_a_job_array_and_goes_on_on_one_machine(built):
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    env = os.environ | ONE_THREAD | {"PATH": path, "LISTEN": "127.0.0.1"}

    def task(number):
        script = "bash", FLOW / "fleet.slurm", FLOW / "agent.yaml", 200
        return run(*script, cwd=built, env=env | {"SLURM_ARRAY_TASK_ID": str(number)})

    with ThreadPoolExecutor() as pool:
        list(pool.map(task, (2, 1, 0)))
    assert sum(client.steps for client in clients(built / "fleet").values()) == 200
    done = run(FLOW / "fleet.sh", 2, 400, cwd=built, env=env)
    assert figure("uncontrolled cost", done.stdout) == pytest.approx(30, abs=0.1)
    assert len(tt.Agent.load(built / "fleet").store) == 400


def test_the_cart_learns_to_balance_its_pole(built, tmp_path):
    config = EXAMPLES / "cartpole/agent.yaml"
    done = run_bare(built / "cartpole", config, 10_000, cwd=tmp_path, settings=ONE_THREAD)
    # Pushing at random keeps it up for about 22 steps.
    assert figure("mean steps upright, of 500:", done.stdout) > 100
