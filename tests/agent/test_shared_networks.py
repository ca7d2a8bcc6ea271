"""Large shared leaves in the networks: the same learning, with each value encoded once."""

from unittest.mock import patch

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.networks import weights

import trimtab as tt
from trimtab.nets.encoders import Flat

SPACE = Dict(cell=Box(-9, 9, (2,)), field=Box(-9, 9, (40,)))
PUSH = Box(-1, 1, ())
STREAMS = 48
PPO = tt.PPO(hidden=8, rollout_size=4 * STREAMS, batch_size=2 * STREAMS, epochs=1)
DQN = tt.DQN(hidden=8, n_step=2, learning_starts=3 * STREAMS, batch_size=32)
OPTIONS = {
    "seed": 0,
    "frame_stack": 2,
    "normalize_observations": True,
    "encoder": {"field": tt.encoders.MLP(hidden=[4])},
}


def frame(t, *, copies=False, streams=STREAMS):
    rng = np.random.default_rng(t)
    cell, field = rng.random((streams, 2), np.float32), rng.random(40, np.float32)
    return {"cell": cell, "field": np.tile(field, (streams, 1)) if copies else field}


def drive(agent, times, **form):
    for t in times:
        obs = frame(t, **form)
        reward = agent.act(obs) * obs["field"][..., 0]
        # Some episodes end, so that one call holds several stacks of fields.
        ending = (np.arange(len(reward)) + t) % 7
        agent.observe(frame(t + 1, **form), reward, ending == 0, ending == 1)


def test_ppo_learns_what_it_would_from_copies_and_encodes_each_field_once():
    ours = tt.Agent(PPO, SPACE, PUSH, shared="field", **OPTIONS)
    plain, start, rows = tt.Agent(PPO, SPACE, PUSH, **OPTIONS), weights(ours), []
    encode = Flat.__call__

    def counting(branch, obs, random):
        if branch.positions == (1,):
            rows.append(obs[1].shape[0])
        return encode(branch, obs, random)

    with patch.object(Flat, "__call__", counting):
        drive(ours, range(4))
    drive(plain, range(4), copies=True)
    assert ours.updates == plain.updates == 2
    assert np.abs(weights(ours) - start).max() > 1e-3
    np.testing.assert_allclose(weights(ours), weights(plain), atol=2e-5)
    assert 0 < max(rows) < STREAMS


def test_a_run_with_replay_resumes_exactly(tmp_path):
    algorithm = DQN.replace(buffer_size=4 * STREAMS)
    agent = tt.Agent(algorithm, SPACE, Discrete(2), shared="field", **OPTIONS)
    drive(agent, range(14))
    agent.save(path := tmp_path / "agent.tt")
    loaded = tt.Agent.load(path)
    for each in (agent, loaded):
        drive(each, range(14, 28))
    assert agent.updates == loaded.updates == 26
    np.testing.assert_array_equal(weights(agent), weights(loaded))
    with pytest.raises(tt.ConfigError, match="shared: the stored weights depend"):
        tt.Agent.load(path, overrides={"shared": []})
