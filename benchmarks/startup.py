"""How long Trimtab takes to start, and what the compilation cache saves.

Usage: python benchmarks/startup.py [imports | cache]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from timing import in_turns

IMPORTS = {
    "Python alone": ["-c", "pass"],
    "import gymnasium": ["-c", "import gymnasium"],
    "import trimtab": ["-c", "import trimtab"],
    "trimtab --help": ["-m", "trimtab", "--help"],
    "trimtab train --help": ["-m", "trimtab", "train", "--help"],
}
TRAINING = "train Pendulum-v1 --algo sac --steps 2000 --set run.eval_episodes=1"
IMPORT_ROUNDS, CACHE_ROUNDS = 9, 3


def seconds(arguments: list[str], **options) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True, **options)
    return time.perf_counter() - start


def report(names: list[str], rounds: list[list[float]]) -> None:
    for name, times in zip(names, zip(*rounds, strict=True), strict=True):
        median = statistics.median(times)
        print(f"{name:22} {median:6.3f} s ({min(times):.3f} to {max(times):.3f})")


def report_imports() -> None:
    # The first round fills the file cache.
    rounds = in_turns((partial(seconds, line) for line in IMPORTS.values()), IMPORT_ROUNDS)
    report(list(IMPORTS), rounds.tolist())


def cold_and_cached() -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        variables = {name: value for name, value in os.environ.items() if name[:4] != "JAX_"}
        variables["TRIMTAB_CACHE"] = str(Path(folder, "cache"))
        line = ["-m", "trimtab", *TRAINING.split()]
        return [seconds(line, cwd=folder, env=variables) for _ in range(2)]


def report_cache() -> None:
    print(f"trimtab {TRAINING}, from start to exit:")
    report(["empty cache", "filled cache"], [cold_and_cached() for _ in range(CACHE_ROUNDS)])


if __name__ == "__main__":
    parts = sys.argv[1:] or ["imports", "cache"]
    if "imports" in parts:
        report_imports()
    if "cache" in parts:
        report_cache()
