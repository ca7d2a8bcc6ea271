"""The names and files that a page of the manual takes for granted, made in the working folder."""

import json
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
from gymnasium.spaces import Box, Dict
from support.pages import blocks

import trimtab as tt

ROWS = 40


def an_agent(observations=None):
    """For Pendulum, with a step in its store."""
    observations = observations or Box(np.float32([-1, -1, -8]), np.float32([1, 1, 8]))
    agent = tt.Agent(tt.SAC(), observations, Box(-2, 2, (1,)), seed=0)
    agent.act(observations.sample())
    agent.observe(observations.sample(), 0.0)
    return agent


def _a_saved_run():
    Path("runs/pendulum").mkdir(parents=True)
    an_agent().save("runs/pendulum/agent.tt")


def _a_log():
    rng, last = np.random.default_rng(0), np.arange(ROWS) == ROWS - 1
    return {
        "observations": rng.normal(size=(ROWS, 2)),
        "actions": rng.uniform(-1, 1, (ROWS, 1)),
        "rewards": rng.normal(size=ROWS),
        "terminals": last,
    }


def _logged_data():
    _a_saved_run()
    log = _a_log()
    with h5py.File("hopper_medium-v2.hdf5", "w") as file:
        file.update(log, timeouts=np.zeros(ROWS, bool))
    store = tt.Store.from_arrays(*log.values(), np.zeros(ROWS, bool), convention="action_follows")
    store.save("steps.tt")
    header = "pressure,wall shear,jet,drag saved,blew up"
    np.savetxt("log.csv", np.column_stack([*log.values()]), "%g", ",", header=header, comments="")
    Path("log.yaml").write_text(blocks(["docs/logged-data.md"], "yaml")[0].code)
    return {}


def _steps():
    log = *_a_log().values(), np.zeros(ROWS, bool)
    store = tt.Store.from_arrays(*log, convention="action_follows", action_space=Box(-1, 1, (1,)))
    store.save("steps.tt")
    return {}


def _config():
    Path("agent.yaml").write_text(blocks(["docs/config.md"], "yaml")[0].code)
    return {"tt": tt}


def _export():
    _a_saved_run()
    point = Box(-1, 1, (2,))
    an_agent(Dict(arm=Dict(position=point), goal=point)).save("agent.tt")
    points = np.zeros((5, 2), np.float32)
    return {"onnxruntime": onnxruntime, "positions": points, "goals": points}


def _teams():
    from mpe2 import simple_spread_v4

    return {"env": simple_spread_v4.parallel_env()}


def _torchfort():
    layers = {"type": "MLP", "parameters": {"layer_sizes": [5, 16, 2]}}
    learning = {"batch_size": 32, "gamma": 0.99, "rho": 0.99, "nstep": 1}
    noise = {"a_low": -1, "a_high": 1, "sigma_explore": 0.1, "sigma_train": 0.1, "clip": 0.5}
    halving = {"type": "step", "parameters": {"step_size": 50, "gamma": 0.5}}
    config = {
        "algorithm": {"type": "ddpg", "parameters": learning},
        "actor": {"type": "space_noise", "parameters": noise},
        "replay_buffer": {"type": "uniform", "parameters": {"max_size": 500, "min_size": 50}},
        "optimizer": {"type": "adam", "parameters": {"learning_rate": 1e-3}},
        "policy_model": layers,
        "critic_model": {"type": "MLP", "parameters": {"layer_sizes": [7, 16, 1]}},
        "policy_lr_scheduler": halving,
        "critic_lr_scheduler": halving,
    }
    Path("torchfort.yaml").write_text(json.dumps(config))
    return {}


GIVENS = {
    "docs/checkpoints.md": lambda: {"tt": tt, "agent": an_agent()},
    "docs/config.md": _config,
    "docs/export.md": _export,
    "docs/learning-from-logs.md": _steps,
    "docs/algorithms/iql.md": _steps,
    "docs/logged-data.md": _logged_data,
    "docs/teams.md": _teams,
    "docs/torchfort.md": _torchfort,
}
