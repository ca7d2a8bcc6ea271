"""Run functions on real MPI ranks, and hand what they return to ordinary tests.

`@scenario(2, 4)` turns a function of `(comm, folder)` into a fixture that holds each rank's result.
A module's scenarios share one launch for each rank count. Ranks assert nothing, so a failed check
cannot strand the others.
"""

import importlib.util
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import time
import traceback
import warnings
from collections import defaultdict
from pathlib import Path

import pytest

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
_SECONDS_FOR_A_LAUNCH = 400
_SECONDS_FOR_ALL_TO_FAIL = 30

_scenarios = defaultdict(dict)
_folders = {}


def mpiexec(ranks, *arguments):
    """Run Python on `ranks` ranks, whose thread pools are left for the library to size."""
    if shutil.which("mpiexec") is None or importlib.util.find_spec("mpi4py") is None:
        pytest.skip("needs mpiexec and mpi4py")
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


def scenario(*rank_counts, cases=(None,)):
    """With `cases`, the function takes one of them as a third argument."""

    def declare(function):
        file, name = function.__code__.co_filename, function.__name__
        _scenarios[file][name] = function
        runs = [(ranks, case) for ranks in rank_counts for case in cases]
        ids = [f"{ranks} ranks" + (f", {case}" if case else "") for ranks, case in runs]

        @pytest.fixture(name=name, params=runs, ids=ids)
        def results(request, tmp_path_factory):
            ranks, case = request.param
            if (file, ranks) not in _folders:
                folder = tmp_path_factory.mktemp("ranks")
                jobs = _jobs(request.session, file, ranks)
                done = mpiexec(
                    ranks, "-c", f"import {__name__} as s; s.main()", file, folder, *jobs
                )
                _folders[file, ranks] = folder, done.stdout
            return _results(*_folders[file, ranks], f"{name}-{case or ''}", ranks)

        return results

    return declare


def _jobs(session, file, ranks):
    """The scenarios that the selected tests need."""
    return dict.fromkeys(
        f"{name}-{run[1] or ''}"
        for item in session.items
        if item.path == Path(file) and hasattr(item, "callspec")
        for name, run in item.callspec.params.items()
        if name in _scenarios[file] and run[0] == ranks
    )


def _results(folder, output, job, ranks):
    if failures := sorted(folder.glob(f"{job}.*.failure")):
        pytest.fail(f"{failures[0].name}:\n{failures[0].read_text()}", pytrace=False)
    files = [folder / f"{job}.{rank}.result" for rank in range(ranks)]
    if not all(file.exists() for file in files):
        pytest.fail(f"the launch ended before {job} did:\n{output}", pytrace=False)
    return [pickle.loads(file.read_bytes()) for file in files]


def main():
    from mpi4py import MPI

    from trimtab import TrimtabWarning

    file, folder, *jobs = sys.argv[1:]
    runpy.run_path(file, run_name="on_ranks")
    warnings.simplefilter("error", TrimtabWarning)
    control, rank = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Get_rank()
    for job in jobs:
        name, _, case = job.partition("-")
        place, deadline = Path(folder, job), float("inf")
        place.mkdir(exist_ok=True)
        try:
            result = _scenarios[file][name](MPI.COMM_WORLD, place, *[case] * bool(case))
            Path(f"{place}.{rank}.result").write_bytes(pickle.dumps(result))
        except Exception:
            Path(f"{place}.{rank}.failure").write_text(traceback.format_exc())
            deadline = time.monotonic() + _SECONDS_FOR_ALL_TO_FAIL
        arrival = control.Ibarrier()
        while not arrival.Test():
            if time.monotonic() > deadline:
                print(f"Rank {rank} failed in {job}, and the others went on.", flush=True)
                control.Abort(1)
            time.sleep(0.005)
