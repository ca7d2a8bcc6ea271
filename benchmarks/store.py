"""The store's memory against its frames' raw size, and its sampling against a plain copy.

    python benchmarks/store.py [--frames 1000000]

The default takes 7 GB of memory and of the temporary folder. Take times on a quiet machine.
"""

import argparse
import resource
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from timing import in_turns

import trimtab as tt

SHAPE, EPISODE = (84, 84), 1000
WINDOWS, LENGTH, STACK = 256, 16, 4
FRAME_BYTES = SHAPE[0] * SHAPE[1]
REPEATS = 15


def build(count):
    """The log repeats one frame without copying it, so all memory that is taken is the store's."""
    frame = np.random.default_rng(0).integers(256, size=SHAPE, dtype=np.uint8)
    t = np.arange(count)
    log = np.broadcast_to(frame, (count, *SHAPE)), t % 18, t % 2.0, t % EPISODE == EPISODE - 1
    return tt.Store.from_arrays(*log, False, convention="action_follows")


def peak_bytes():
    """Resident memory, with the mapped pages of files."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def report_sampling(name, store):
    def sample():
        return store.sample(WINDOWS, length=LENGTH, stack=STACK)

    same_bytes = sample().obs
    once = [partial(timeit.timeit, call, number=1) for call in (sample, same_bytes.copy)]
    ours, plain = np.median(in_turns(once, REPEATS, warm_up=0), axis=0)
    print(
        f"sampling, {name}: {ours / plain:.2f}× a plain copy "
        f"({1e3 * ours:.0f} and {1e3 * plain:.0f} ms for {same_bytes.nbytes / 1e6:.0f} MB)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=1_000_000)
    count = parser.parse_args().frames

    build(10)
    before = peak_bytes()
    store = build(count)
    store.sample(1, stack=STACK)  # The first sample builds an index.
    ratio = (peak_bytes() - before) / (count * FRAME_BYTES)
    print(f"peak memory, {count:,} frames: {ratio:.3f}× their raw size")
    report_sampling(f"{count:,} frames", store)

    count //= 10
    store = build(count)
    report_sampling(f"{count:,} frames", store)
    with tempfile.TemporaryDirectory() as folder:
        store.save(path := Path(folder, "frames.tt"))
        ratio = path.stat().st_size / (count * FRAME_BYTES)
        print(f"file, {count:,} frames: {ratio:.3f}× their raw size")
        report_sampling(f"{count:,} frames, loaded from that file", tt.Store.load(path))


if __name__ == "__main__":
    main()
