"""Write the files that are missing from files/, each with the answers that it gave when new.

A committed file stands for those that users hold, so it is never written again or removed. When a
release stores something new, add a recipe and run `PYTHONPATH=tests python tests/stored/write.py`.
"""

import json
import shutil
import tempfile

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from support.own_algorithms import PlainGradient, TwinQ
from support.stored import FILES, answers, play

import trimtab as tt
from trimtab.spaces.padded import Ignored, PaddedGraph, PaddedSequence

VECTOR, PUSH = Box(-np.inf, np.inf, (3,), np.float64), Box(-1, 2, (2,))
NEST = Dict(field=Box(0, 1, (4, 4, 1)), more=Tuple([Discrete(3, start=1), tt.spaces.Complex((2,))]))
HYBRID = tt.spaces.Parameterized([Box(-1, 1, (1,)), None, PUSH])
ONE_SIDED = Box(np.float32([0.01, -np.inf]), np.float32([np.inf, -0.01]))
GRID, CONV = NEST["field"], tt.encoders.Conv(channel_axis="last", channels=2, features=4)
REPLAY = {"hidden": 6, "batch_size": 8, "buffer_size": 40, "learning_starts": 16}
ROLLOUTS = {"hidden": 6, "rollout_size": 32}
NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}


def trained(algorithm, observation, action, kind=tt.Agent, **options):
    learner = kind(algorithm, observation, action, seed=1, **options)
    play(learner, 0, 30)
    return learner


def convolutional_ppo():
    algorithm = tt.PPO(**ROLLOUTS, batch_size=16, memory="gru", memory_size=4, sequence_length=4)
    return trained(algorithm, NEST, HYBRID, encoder={"field": CONV}, **NORMALIZED)


def team():
    names = ("scout_0", "scout_1", "base")
    spaces = dict.fromkeys(names, VECTOR), dict.fromkeys(names, Discrete(3))
    return trained(tt.PPO(**ROLLOUTS, batch_size=16), *spaces, tt.Team, **NORMALIZED)


def with_shared_leaves():
    space = Dict(own=VECTOR, field=Box(0, 1, (5,)))
    return trained(tt.DQN(**REPLAY), space, Discrete(3), shared="field", **NORMALIZED)


def rainbow():
    algorithm = tt.DQN(**REPLAY, atoms=7, noisy=True, dueling=True, spr_weight=1, spr_steps=2)
    return trained(algorithm, GRID, Discrete(3), encoder=CONV)


def with_pretrained_encoder():
    """Its encoder's file is kept too. The agent names a copy that is gone by the time it loads."""
    if not (path := FILES / "encoder-sgi.tt").exists():
        data = trained(tt.DQN(hidden=2), GRID, Discrete(3), auto_update=False).store
        sgi = tt.SGI(batch_size=4, spr_steps=2, goal_steps=3, head_size=4)
        tt.pretrain(data, path, 3, sgi=sgi, encoder=CONV, seed=1)
    with tempfile.TemporaryDirectory() as folder:
        encoder = tt.encoders.Pretrained(path=shutil.copy(path, folder), learning_rate=1e-4)
        return trained(tt.DQN(**REPLAY), GRID, Discrete(3), encoder=encoder)


def from_a_log():
    """With a baseline, a limit on change, a cost, a log that it keeps, and an anchor."""
    spaces = Dict(sensors=VECTOR, pid=PUSH), PUSH
    options = {"baseline": "pid", "max_change": 0.5, "cost_limit": 2.0}
    log = trained(tt.SAC(hidden=2), *spaces, **options).store
    agent = tt.Agent(tt.SAC(**REPLAY), *spaces, seed=1, **options)
    agent.add_store(log, share=0.25)
    play(agent, 0, 30)
    return agent


def with_pytorch():
    """A critic with every operator that a graph can hold."""
    import torch
    from support.torch_cases import Everything

    torch.manual_seed(1)
    return trained(tt.A2C(critic=Everything(), hidden=2), Box(-2, 2, (3, 4)), PUSH)


def with_pretrained_heads():
    """Its latent is its encoder's features, which only `heads` in its config tells."""
    if not (path := FILES / "encoder-heads.tt").exists():
        data = trained(tt.DQN(hidden=2), VECTOR, Discrete(3), auto_update=False).store
        sgi = tt.SGI(batch_size=4, spr_steps=2, goal_steps=3, head_size=6)
        tt.pretrain(data, path, 3, sgi=sgi, encoder=tt.encoders.MLP(hidden=5), seed=1)
    with tempfile.TemporaryDirectory() as folder:
        algorithm = tt.DQN(**REPLAY, spr_weight=1, spr_steps=2)
        return trained(algorithm, VECTOR, MultiDiscrete([2, 3]), encoder=shutil.copy(path, folder))


def with_sets():
    mesh = PaddedGraph(PUSH, Discrete(2), (4, 5))
    space = Dict(drops=PaddedSequence(PUSH, 3), mesh=mesh, note=Ignored(), own=VECTOR)
    return trained(tt.SAC(**REPLAY), space, PUSH, encoder=tt.encoders.MLP(hidden=3))


RECIPES = {
    "agent-heads": with_pretrained_heads,
    "agent-sets": with_sets,
    "agent-linear": lambda: trained(tt.LinUCB(), NEST, Discrete(3)),
    "agent-pytorch": with_pytorch,
    "agent-limits": from_a_log,
    "policy-limits": lambda: from_a_log().policy(),
    "store-costs": lambda: from_a_log().store,
    "agent-iql": lambda: trained(tt.IQL(**REPLAY, critic_hidden=6), VECTOR, HYBRID),
    "agent-nsac": lambda: trained(
        tt.NSAC(**REPLAY, critic_hidden=6, longest_delay=4), VECTOR, HYBRID
    ),
    "agent-ucb": lambda: trained(tt.UCB(), Discrete(2), Discrete(3)),
    "agent-sarsa": lambda: trained(tt.Sarsa(), Discrete(4), Discrete(3, start=1), frame_stack=2),
    "agent-dqn": lambda: trained(
        tt.DQN(**REPLAY, dueling=True, prioritized=True, n_step=2),
        *(VECTOR, Discrete(3)),
        frame_stack=2,
        **NORMALIZED,
    ),
    "agent-ppo": convolutional_ppo,
    "agent-td3": lambda: trained(tt.TD3(**REPLAY, noise="ou"), VECTOR, PUSH),
    "agent-sac": lambda: trained(tt.SAC(**REPLAY), VECTOR, PUSH, **NORMALIZED),
    "agent-pdqn": lambda: trained(tt.PDQN(**REPLAY, multi_pass=True), VECTOR, HYBRID),
    "policy-ddpg": lambda: trained(
        tt.DDPG(**REPLAY), VECTOR, PUSH, frame_stack=2, **NORMALIZED
    ).policy(),
    "team-ppo": team,
    "store-wrapped": lambda: trained(tt.QLearning(buffer_size=25), Discrete(5), Discrete(2)).store,
    "store-nested": lambda: convolutional_ppo().store,
    "agent-shared": with_shared_leaves,
    "store-shared": lambda: with_shared_leaves().store,
    "agent-rainbow": rainbow,
    "agent-pretrained": with_pretrained_encoder,
    "agent-own-off-policy": lambda: trained(TwinQ(**REPLAY), VECTOR, Discrete(3)),
    "agent-own-on-policy": lambda: trained(PlainGradient(**ROLLOUTS), VECTOR, ONE_SIDED),
    "policy-own": lambda: trained(PlainGradient(**ROLLOUTS), VECTOR, PUSH).policy(),
    "agent-one-sided": lambda: trained(tt.PPO(**ROLLOUTS, learning_rate=0.1), VECTOR, ONE_SIDED),
}

if __name__ == "__main__":
    for name, make in RECIPES.items():
        if not (path := FILES / f"{name}.tt").exists():
            thing = make()
            if isinstance(thing, tt.Agent):
                thing.metadata = {"solver_step": 30}
            thing.save(path)
            path.with_suffix(".json").write_text(json.dumps(answers(thing)) + "\n")
            print("wrote", path)
