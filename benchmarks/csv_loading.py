"""Loading a CSV log with `tt.Store.load`, against `np.loadtxt` on the same file.

    python benchmarks/csv_loading.py [--rows 1000000]

The marks are twice `np.loadtxt`'s time, and a peak of three times the memory of the arrays.
"""

import argparse
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import trimtab as tt

EPISODE, REPEATS = 200, 5
COLUMNS = {"observations": ["x", "y"], "actions": ["u"]}
LAYOUTS = {
    "flags": ["x", "y", "u", "reward", "terminated", "truncated"],
    "labels and a clock": ["episode", "time", "x", "y", "u", "reward", "terminated"],
}


def write(path, names, rows):
    step = np.arange(rows)
    whole = {
        "episode": step // EPISODE,
        "time": step % EPISODE,
        "terminated": step % (2 * EPISODE) == EPISODE - 1,
        "truncated": step % (2 * EPISODE) == 2 * EPISODE - 1,
    }
    random = np.random.default_rng(0)
    table = np.column_stack([whole.get(name, random.normal(size=rows)) for name in names])
    formats = ["%d" if name in whole else "%.6f" for name in names]
    np.savetxt(path, table, formats, ",", header=",".join(names), comments="")


def seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def report(name, path):
    def ours():
        return tt.Store.load(path, convention="action_follows", columns=COLUMNS)

    def numpy():
        return np.loadtxt(path, delimiter=",", skiprows=1)

    ours()
    pairs = [(seconds(ours), seconds(numpy)) for _ in range(REPEATS)]
    tracemalloc.start()
    store = ours()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(
        f"{name}: {path.stat().st_size / 1e6:.0f} MB and {len(store):,} steps in "
        f"{statistics.median(a for a, _ in pairs):.2f} s, "
        f"{statistics.median(a / b for a, b in pairs):.2f}x np.loadtxt's time. "
        f"Peak {peak / 1e6:.0f} MB: {peak / kept:.2f}x the store, "
        f"{peak / numpy().nbytes:.2f}x np.loadtxt's array."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        for name, names in LAYOUTS.items():
            write(path := Path(folder, "log.csv"), names, rows)
            report(name, path)


if __name__ == "__main__":
    main()
