"""Choosing a device. What a GPU would do differently is tried on a second CPU device."""

import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import trimtab as tt
from trimtab import machine
from trimtab.engines.xla import devices as compiled

no_gpu = pytest.mark.skipif("jax.default_backend() == 'gpu'", reason="this machine has a GPU")


def agent_on(device):
    return tt.Agent(tt.DQN(hidden=()), Box(-1, 1, (1,)), Discrete(2), device=device)


@no_gpu
@pytest.mark.parametrize("name", ["gpu", "GPU", "gpu:1", "cuda"])
def test_a_missing_gpu_is_refused_with_the_cure(name):
    with pytest.raises(tt.ConfigError, match=r"device: there is no .* JAX has cpu:0\. .*jax\[cuda"):
        agent_on(name)


@no_gpu
def test_a_missing_gpu_is_refused_in_a_config_and_on_loading(tmp_path):
    config = tmp_path / "agent.yaml"
    config.write_text(
        "algorithm: {name: dqn}\nobservation: {shape: [1]}\naction: {discrete: 2}\ndevice: gpu\n"
    )
    with pytest.raises(tt.ConfigError, match=r"agent\.yaml.*4.*there is no device 'gpu'"):
        tt.Agent.from_config(config)
    agent_on("cpu").save(tmp_path / "agent.tt")
    for load in (tt.Agent.load, tt.Policy.load):
        with pytest.raises(tt.ConfigError, match="there is no device 'gpu'"):
            load(tmp_path / "agent.tt", device="gpu")


@pytest.mark.parametrize("name", ["cpu:-1", "cpu:", ":0", "", "gpu:one"])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(tt.ConfigError, match="expected cpu, gpu or gpu:1"):
        agent_on(name)


def test_a_gpu_is_used_as_jax_gives_it_with_no_cpu_options(monkeypatch):
    gpus = [SimpleNamespace(platform="gpu") for _ in range(2)]
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: gpus)
    assert compiled.find_device(None) is compiled.find_device("gpu") is gpus[0]
    assert compiled.find_device("gpu:1") is gpus[1]
    assert compiled.options(gpus[0], "small") == {}
    with pytest.raises(tt.ConfigError, match=r"JAX has gpu:0, gpu:1\.$"):
        compiled.find_device("gpu:2")


def test_the_ranks_of_a_node_take_its_cards_in_turn(monkeypatch):
    gpus = [SimpleNamespace(platform="gpu") for _ in range(2)]
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: gpus)
    for rank, card in [(1, 1), (2, 0), (5, 1)]:
        monkeypatch.setattr(machine, "local_rank", rank)
        assert compiled.find_device("gpu") is compiled.find_device(None) is gpus[card]
        assert compiled.find_device("gpu:0") is gpus[0]


def test_jax_is_told_to_take_a_cards_memory_only_as_it_needs_it():
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    assert generate_pjrt_gpu_plugin_options()["preallocate"] is False


_ON_THE_SECOND = """
import sys, jax, numpy as np, trimtab as tt
from gymnasium.spaces import Box, Discrete
from trimtab.engines.xla import devices as compiled

def trained(agent):
    for obs in np.linspace(-1, 1, 8):
        agent.observe(None, float(agent.act([obs])), terminated=True)
    held = agent._core.model.engine.held
    [device] = {device for array in jax.tree.leaves(held) for device in array.devices()}
    assert device == agent._core.model.engine.device and device.id == 1
    return agent.action_values([0.5])

def new():
    algorithm = tt.DQN(hidden=(), learning_starts=2, batch_size=4)
    return tt.Agent(algorithm, Box(-1, 1, (1,)), Discrete(2), seed=0, device="cpu:1", engine="xla")

assert new()._core.model.engine.device.id == 1
# As on a GPU: JAX's own asynchronous client, and no options.
compiled._own_cpus, compiled._options = jax.local_devices, lambda kind: {}
jax.config.update("jax_transfer_guard_device_to_device", "disallow")
agent = new()
start, first = agent.action_values([0.5]), trained(agent)
agent.save(sys.argv[1])
loaded = tt.Agent.load(sys.argv[1], device="cpu:1")
assert (start != first).any() and (trained(agent) == trained(loaded)).all()
"""


def test_all_state_lives_on_the_device_that_was_named(tmp_path):
    command = [sys.executable, "-c", _ON_THE_SECOND, tmp_path / "agent.tt"]
    subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, check=True)


class OnACard:
    """As a GPU's array: it has no NumPy form, and gives only a copy for the host."""

    def __init__(self, values):
        self._values = np.asarray(values)

    def __array__(self, *_, **__):
        raise TypeError("this is not in the host's memory")

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device != (1, 0):
            raise BufferError("the host cannot read this")
        return self._values.copy().__dlpack__(**options)


def test_arrays_on_a_device_go_in_through_dlpack_and_are_checked():
    frames = np.random.default_rng(0).random((3, 2, 4))
    stores = []
    for move in (np.asarray, OnACard):
        agent = tt.Agent(tt.LinUCB(), Box(0, 1, (4,)), Discrete(2), seed=0)
        agent.act(move(frames[0]))
        agent.observe([move(x) for x in frames[1]], move([1.0, 2.0]), move([False, True]))
        stores.append(agent._core.ring.state())
    np.testing.assert_equal(*stores)
    with pytest.raises(tt.ContractError, match="not finite"):
        agent.act(OnACard(frames[2] * np.nan))
