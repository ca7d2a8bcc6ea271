"""What only a real device can show. `make gpu-check` names one."""

import os

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.stored import play

import trimtab as tt

DEVICE = os.environ.get("TRIMTAB_TEST_DEVICE")
pytestmark = pytest.mark.skipif(DEVICE is None, reason="TRIMTAB_TEST_DEVICE names no device")

FIELD, PUSH = Box(0, 1, (12, 12, 2)), Box(-1, 1, (2,))
CONV = tt.encoders.Conv(channel_axis="last", channels=(16, 16), features=64)
SGD = {"optimizer": "sgd", "learning_rate": 0.01, "batch_size": 32}
REPLAY = SGD | {"learning_starts": 16}
CASES = {
    "sac": (tt.SAC(**REPLAY), PUSH, None),
    "ppo with memory": (
        tt.PPO(**SGD, rollout_size=32, memory="gru", sequence_length=4),
        PUSH,
        None,
    ),
    "dqn with all": (
        tt.DQN(**REPLAY, atoms=11, noisy=True, spr_weight=1, shift=1),
        Discrete(3),
        CONV,
    ),
}


def trained(case, device):
    algorithm, action, encoder = CASES[case]
    agent = tt.Agent(algorithm, FIELD, action, encoder=encoder, seed=0, device=device, engine="xla")
    play(agent, 0, 20)
    assert agent.updates
    return agent


def values(agent):
    return agent.value(np.random.default_rng(0).random((9, 2, *FIELD.shape)), history=True)


@pytest.mark.parametrize("case", CASES)
def test_it_learns_what_a_cpu_does_and_its_checkpoint_opens_on_one(case, tmp_path):
    """Products that were rounded to ten bits would be off by ten times the tolerance."""
    agent = trained(case, DEVICE)
    agent.save(tmp_path / "agent.tt")
    for other in (trained(case, "cpu"), tt.Agent.load(tmp_path / "agent.tt", device="cpu")):
        np.testing.assert_allclose(
            values(agent), values(other), atol=1e-4 * np.abs(values(other)).max()
        )


def test_it_takes_arrays_that_live_there():
    import torch

    agent, frames = (
        tt.Agent(tt.SAC(), FIELD, PUSH, device=DEVICE),
        np.random.default_rng(0).random((3, *FIELD.shape), "f4"),
    )
    moves = [lambda x: jax.device_put(x, jax.devices(DEVICE)[0])]
    moves += [lambda x: torch.tensor(x).cuda()] * torch.cuda.is_available()
    for move in moves:
        agent.act(move(frames))
        agent.observe(move(frames), move(np.ones(3, "f4")), move(np.ones(3, bool)))
        np.testing.assert_array_equal(agent.predict(move(frames)), agent.predict(frames))


@pytest.mark.skipif(DEVICE == "cpu", reason="a CPU has no pool")
def test_a_small_agent_leaves_the_card_s_memory_to_the_solver():
    trained("sac", DEVICE)
    assert jax.devices(DEVICE)[0].memory_stats()["pool_bytes"] < 2**30
