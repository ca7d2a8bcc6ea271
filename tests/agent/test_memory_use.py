"""What an agent takes of a real process's memory, and how much it may count on."""

import os
import subprocess
import sys

import psutil
import pytest

from trimtab.machine import total_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")

MILLION_STEPS = """
import numpy as np, psutil, trimtab as tt
from gymnasium.spaces import Box, Dict, Discrete

space = Dict(cell=Box(0, 1, (2,)), field=Box(0, 1, (4096,)))
small = {"field": tt.encoders.MLP(hidden=[2])}
algorithm = tt.DQN(hidden=4, buffer_size=5000, learning_starts=5000, batch_size=8, prioritized=True)
agent = tt.Agent(algorithm, space, Discrete(2), shared="field", encoder=small, seed=0)
rng, ids, cells = np.random.default_rng(0), np.arange(500), np.zeros((500, 2), np.float32)
field = np.zeros(4096, np.float32)
for call in range(2200):
    action = agent.act({"cell": cells, "field": field}, ids=ids)
    field, ended = rng.random(4096, np.float32), rng.random(500) < 0.2
    agent.observe({"cell": cells, "field": field}, action, ended, ids=ids)
    ids = ids + 500 * ended  # An ended stream never comes back.
    if call in (199, 2199):
        print(agent.steps, agent.updates, psutil.Process().memory_info().rss)
"""

UNDER_ULIMIT = """
import resource, psutil, trimtab as tt
from gymnasium.spaces import Discrete

tt.Agent(tt.QLearning(), Discrete(2), Discrete(2))
limit = psutil.Process().memory_info().vms + 2**28
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
tt.Agent(tt.QLearning(buffer_size=2e6), Discrete(2), Discrete(2)).act(0)
try:
    tt.Agent(tt.QLearning(buffer_size=2e7), Discrete(2), Discrete(2))
except tt.ConfigError as error:
    print(error)
"""


def output_of(code):
    # A long run is worth the compiler's optimisation, which the tests otherwise leave out.
    env = os.environ | {"XLA_FLAGS": os.environ["XLA_FLAGS"].replace("level=0", "level=3")}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_memory_is_flat_over_a_million_steps():
    early, late = ([*map(int, line.split())] for line in output_of(MILLION_STEPS).splitlines())
    steps, updates, growth = (after - before for before, after in zip(early, late, strict=True))
    assert (steps, updates) == (1_000_000, 2000)
    # Keeping one number for each step would take 8 MB, and each call's field 33 MB.
    assert growth < 4e6


def test_a_store_beyond_the_ulimit_is_refused_with_its_size():
    text = output_of(UNDER_ULIMIT)
    assert text.startswith("algorithm.buffer_size: 20,000,000 rows of 42 bytes need 801 MiB, and")
    assert "MiB of memory left under this process's ulimit" in text


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/\n", {"memory.max": 1000}),
        (
            "0::/slurm/job/step\n",
            {"slurm/job/memory.max": 1000, "slurm/job/step/memory.max": "max"},
        ),
        ("5:cpu,memory:/job/7\n1:pids:/\n", {"memory/job/7/memory.limit_in_bytes": 1000}),
        ("4:memory:/docker/unseen\n", {"memory/memory.limit_in_bytes": 1000}),
    ],
)
def test_the_tightest_control_group_counts(tmp_path, groups, files):
    assert total_memory(tmp_path) == psutil.virtual_memory().total
    texts = {f"sys/fs/cgroup/{name}": f"{limit}\n" for name, limit in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert total_memory(tmp_path) == 1000
