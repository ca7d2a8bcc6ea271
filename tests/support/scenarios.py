"""Run functions on real MPI ranks, and hand what they return to ordinary tests.

`@scenario(2, 4)` turns a function of `(comm, folder)` into a fixture that holds each rank's result.
Every rank must import JAX and compile, so all scenarios share one launch for each rank count. Ranks
assert nothing, so a failed check cannot strand the others.
"""

import fcntl
import os
import pickle
import runpy
import subprocess
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest
from support.mpi import skip_without_mpi

MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # One machine: shared memory will do, and probing for networks takes a second.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct",
}
_SECONDS_FOR_A_LAUNCH = 600
_SECONDS_FOR_ALL_TO_FAIL = 30

_scenarios = {}


class _Run(NamedTuple):
    """These sort in the order that they run."""

    later: bool
    file: str
    name: str
    case: str
    ranks: int

    def __str__(self):
        return f"{Path(self.file).stem}-{self.name}-{self.case}"


def mpiexec(ranks, *arguments):
    """Run Python on `ranks` ranks, whose thread pools are left for the library to size."""
    skip_without_mpi()
    kept = {k: v for k, v in os.environ.items() if not k.endswith(("_NUM_THREADS", "NPROC"))}
    environment = kept | MPI_SETTINGS | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = ["mpiexec", "-n", str(ranks), sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            output, _ = process.communicate(timeout=_SECONDS_FOR_A_LAUNCH)
        except subprocess.TimeoutExpired:
            process.terminate()  # mpiexec passes this on to its ranks.
            return subprocess.CompletedProcess(command, None, f"{process.communicate()[0]}\nHung.")
    return subprocess.CompletedProcess(command, process.returncode, output)


def scenario(*rank_counts, cases=("",), first=False):
    """With `cases`, the function takes one as a third argument. `first` is for fresh processes."""

    def declare(function):
        file, name = function.__code__.co_filename, function.__name__
        _scenarios[file, name] = function
        runs = [_Run(not first, file, name, case, n) for n in rank_counts for case in cases]
        ids = [f"{run.ranks} ranks" + (f", {run.case}" if run.case else "") for run in runs]

        @pytest.fixture(name=name, params=runs, ids=ids)
        def results(request, tmp_path_factory):
            root, run = tmp_path_factory.getbasetemp(), request.param
            if hasattr(request.config, "workerinput"):  # pytest-xdist's workers share the launch.
                root = root.parent
            folder = root / f"{run.ranks}-ranks"
            _launch_once(request.session, folder, run.ranks)
            return _results(folder, run)

        return results

    return declare


def _launch_once(session, folder, ranks):
    """Run the scenarios that the selected tests need."""
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (folder / "output").exists():
            return
        runs = {
            run
            for item in session.items
            if hasattr(item, "callspec")
            for run in item.callspec.params.values()
            if isinstance(run, _Run) and run.ranks == ranks
        }
        folder.mkdir(exist_ok=True)
        (folder / "runs").write_bytes(pickle.dumps(sorted(runs)))
        done = mpiexec(ranks, "-c", f"import {__name__} as s; s.main()", folder)
        (folder / "output").write_text(done.stdout)


def _results(folder, run):
    if failures := sorted(folder.glob(f"{run}.*.failure")):
        pytest.fail(f"{failures[0].name}:\n{failures[0].read_text()}", pytrace=False)
    files = [folder / f"{run}.{rank}.result" for rank in range(run.ranks)]
    if not all(file.exists() for file in files):
        output = (folder / "output").read_text()
        pytest.fail(f"the launch ended before {run} did:\n{output}", pytrace=False)
    return [pickle.loads(file.read_bytes()) for file in files]


def _all_arrive(comm, seconds=float("inf")):
    """Wait asleep. MPI would spin, on a core that the rank which is compiling needs."""
    arrival, deadline = comm.Ibarrier(), time.monotonic() + seconds
    while not (arrived := arrival.Test()) and time.monotonic() < deadline:
        time.sleep(0.0005)
    return arrived


def main():
    from mpi4py import MPI

    from trimtab import TrimtabWarning

    class Patient(MPI.Intracomm):
        def Allreduce(self, *arguments):
            _all_arrive(self)
            super().Allreduce(*arguments)

    warnings.simplefilter("error", TrimtabWarning)
    folder, world, control = Path(sys.argv[1]), Patient(MPI.COMM_WORLD), MPI.COMM_WORLD.Dup()
    for run in pickle.loads((folder / "runs").read_bytes()):
        if (run.file, run.name) not in _scenarios:
            runpy.run_path(run.file, run_name="on_ranks")
        place, seconds = folder / str(run), float("inf")
        place.mkdir(exist_ok=True)
        try:
            result = _scenarios[run.file, run.name](world, place, *[run.case] * bool(run.case))
            Path(f"{place}.{world.rank}.result").write_bytes(pickle.dumps(result))
        except Exception:
            Path(f"{place}.{world.rank}.failure").write_text(traceback.format_exc())
            seconds = _SECONDS_FOR_ALL_TO_FAIL
        if not _all_arrive(control, seconds):
            print(f"Rank {world.rank} failed in {run}, and the others went on.", flush=True)
            control.Abort(1)
