"""Start `trimtab` as a process, and read what it leaves."""

import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.scenarios import MPI_SETTINGS

from trimtab.jobs.metrics_log import read_metrics

TESTS = Path(__file__).parents[1]


def line_of(label, output):
    return next(line for line in output.splitlines() if line.startswith(label))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def learning(folder, name="metrics.csv"):
    """A table without its timings."""
    timings = ("seconds", "steps_per_second")
    rows = read_metrics(Path(folder, name))
    return [{key: str(row[key]) for key in row if key not in timings} for row in rows]


@contextmanager
def started(line, *, ranks=1, **variables):
    launcher = ["mpiexec", "-n", str(ranks)] if ranks > 1 else []
    variables = os.environ | MPI_SETTINGS | {"PYTHONPATH": str(TESTS)} | variables
    with subprocess.Popen(
        [*launcher, sys.executable, "-m", "trimtab", *shlex.split(line)],
        env={name: value for name, value in variables.items() if value is not None},
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def finished(line, **options):
    """The exit status, output and errors."""
    with started(line, **options) as process:
        output, errors = process.communicate(timeout=300)
    return process.returncode, output, errors
