import graphlib
import subprocess
import sys

import grimp
import pytest

import trimtab as tt

TABULAR_RUN = """
import sys
import trimtab as tt
assert not {"jax", "matplotlib", "pydantic"} & set(sys.modules), "import trimtab is not light"

from gymnasium.spaces import Discrete
agent = tt.Agent(tt.QLearning(), Discrete(2), Discrete(2))
agent.act(0)
agent.observe(1, 1.0)
agent.save(sys.argv[1])
tt.Agent.load(sys.argv[1]).policy().act(1)
assert "jax" not in sys.modules, "an agent with no network loaded JAX"
"""


def test_only_a_network_loads_jax(tmp_path):
    command = [sys.executable, "-c", TABULAR_RUN, tmp_path / "agent.tt"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_every_public_name_is_there_and_no_other():
    assert all(getattr(tt, name) is not None for name in tt.__all__)
    assert dir(tt) == sorted(tt.__all__)
    with pytest.raises(AttributeError, match="attribute '?Agnet"):
        _ = tt.Agnet


def test_no_module_is_in_a_circle_of_imports_even_by_a_late_or_a_type_only_one():
    graph = grimp.build_graph("trimtab", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(imports) > 200
    graphlib.TopologicalSorter(imports).prepare()
