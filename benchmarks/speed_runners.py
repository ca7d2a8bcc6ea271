"""Each library's way through a workload.

A runner imports its library and returns `train(seed)`, which is what is timed. That returns the
number of updates made, and the greedy policy as a function of one Gymnasium observation.
"""

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path

import gymnasium as gym
import numpy as np
from speed_workloads import (
    CLIP,
    DQN_GRAD_NORM,
    FINAL_EPSILON,
    GAE_LAMBDA,
    HIDDEN,
    PPO_GRAD_NORM,
    TAU,
    UNSCALED,
    VALUE_COEF,
)
from timing import stepper


def trimtab_settings(work, block, huber_delta=1.0):
    import trimtab as tt

    common = {
        "hidden": HIDDEN,
        "batch_size": work.batch_size,
        "learning_rate": work.learning_rate,
        "gamma": work.gamma,
    }
    if work.algorithm == "PPO":
        return tt.PPO(
            **common,
            rollout_size=work.rollout_size,
            epochs=work.epochs,
            gae_lambda=GAE_LAMBDA,
            clip=CLIP,
            entropy_coef=0.0,
            value_coef=VALUE_COEF,
            max_grad_norm=PPO_GRAD_NORM,
        )
    common |= {"learning_starts": work.learning_starts, "buffer_size": 2 * work.steps, "tau": TAU}
    common |= {"train_every": block, "gradient_steps": block}
    if work.algorithm == "SAC":
        return tt.SAC(**common)
    epsilon = {"type": "linear", "start": 1, "end": FINAL_EPSILON, "steps": work.exploration_steps}
    # Plain DQN, since two of the peers have no other.
    plain = {"double": False, "huber_delta": huber_delta, "max_grad_norm": DQN_GRAD_NORM}
    return tt.DQN(**common, **plain, epsilon=epsilon)


def _step_many(agent, envs, steps, seed):
    obs = np.array([env.reset(seed=seed + number)[0] for number, env in enumerate(envs)])
    for _ in range(steps // len(envs)):
        outcomes = [env.step(action)[:4] for env, action in zip(envs, agent.act(obs), strict=True)]
        obs, reward, terminated, truncated = map(np.array, zip(*outcomes, strict=True))
        agent.observe(obs, reward, terminated, truncated)
        for number, outcome in enumerate(outcomes):
            if outcome[2] or outcome[3]:
                obs[number], _ = envs[number].reset()


def _import_trimtab():
    """What it would import on first use, as importing a peer loads its engine."""
    engines = "engines.simd.engine", "engines.xla.collector"
    trainers = "learning.replay_trainer", "learning.rollout_trainer"
    for name in (*engines, *trainers, "agent.agent", "runs.training", "runs.block_collector"):
        import_module(f"trimtab.{name}")


def trimtab_calls(work):
    import trimtab as tt

    _import_trimtab()
    settings = trimtab_settings(work, block=1)

    def train(seed):
        envs = [gym.make(work.env) for _ in range(work.copies)]
        agent = tt.Agent(
            settings, envs[0].observation_space, envs[0].action_space, seed=seed, **UNSCALED
        )
        if work.copies == 1:
            stepper(agent, envs[0], seed)(work.steps)
        else:
            _step_many(agent, envs, work.steps, seed)
        return agent.updates, agent.predict

    return train


def trimtab_compiled(work):
    import trimtab as tt

    _import_trimtab()
    # rejax's DQN has the squared loss, where the other peers have Huber's.
    settings = trimtab_settings(work, work.block, huber_delta=None)
    make, built_in = cache(tt.JaxEnv.make), f"trimtab/{work.env.replace('-v1', '-v0')}"

    def train(seed):
        env = make(built_in, num_envs=work.copies)
        agent = tt.Agent(settings, env.observation_space, env.action_space, seed=seed, **UNSCALED)
        tt.train(agent, env, work.steps)
        return agent.updates, agent.predict

    return train


def _baselines(library, work, dqn_options):
    """Stable-Baselines3 and SBX share their arguments."""
    from stable_baselines3.common.vec_env import DummyVecEnv

    options = {
        "learning_rate": work.learning_rate,
        "batch_size": work.batch_size,
        "gamma": work.gamma,
        "policy_kwargs": {"net_arch": list(HIDDEN)},
        "device": "cpu",
    }
    if work.algorithm == "PPO":
        options |= {"n_steps": work.rollout_depth, "n_epochs": work.epochs, "clip_range": CLIP}
        options |= {"gae_lambda": GAE_LAMBDA, "vf_coef": VALUE_COEF, "max_grad_norm": PPO_GRAD_NORM}
    else:
        options |= {"learning_starts": work.learning_starts, "buffer_size": work.steps}
        options |= {"tau": TAU, "train_freq": 1}
    if work.algorithm == "DQN":
        options |= dqn_options | {
            "target_update_interval": 1,
            "exploration_fraction": work.exploration_steps / work.steps,
            "exploration_final_eps": FINAL_EPSILON,
        }
    # For PPO, both libraries count epochs.
    per_count = work.rollout_size // work.batch_size or 1

    def train(seed):
        envs = DummyVecEnv([lambda: gym.make(work.env)] * work.copies)
        model = getattr(library, work.algorithm)("MlpPolicy", envs, seed=seed, **options)
        model.learn(work.steps)
        return model._n_updates * per_count, lambda obs: model.predict(obs, deterministic=True)[0]

    return train


def stable_baselines3(work):
    import stable_baselines3

    return _baselines(stable_baselines3, work, {"max_grad_norm": DQN_GRAD_NORM})


def sbx(work):
    import sbx

    return _baselines(sbx, work, {})


def _in_blocks(kind, block):
    """A rejax algorithm that collects `block` steps between rounds, where it would collect one."""
    import jax

    class InBlocks(kind):
        def collect_transitions(self, state, *arguments, **options):
            def step(state, _):
                return kind.collect_transitions(self, state, *arguments, **options)

            state, steps = jax.lax.scan(step, state, length=block)
            return state, jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), steps)

    return InBlocks if block > 1 else kind


def _rejax_settings(work):
    options = {"env": work.env, "learning_rate": work.learning_rate, "gamma": work.gamma}
    options |= {"num_envs": work.copies, "skip_initial_evaluation": True}
    if work.algorithm == "PPO":
        return options | {
            "total_timesteps": work.steps,
            "eval_freq": work.steps,
            "agent_kwargs": {"hidden_layer_sizes": HIDDEN, "activation": "tanh"},
            "num_steps": work.rollout_depth,
            "num_minibatches": work.rollout_size // work.batch_size,
            "num_epochs": work.epochs,
            "gae_lambda": GAE_LAMBDA,
            "clip_eps": CLIP,
            "vf_coef": VALUE_COEF,
            "ent_coef": 0.0,
            # It always clips the value's change to `clip_eps`, which needs rewards of unit scale.
            "normalize_rewards": True,
            "max_grad_norm": PPO_GRAD_NORM,
        }
    # Its totals count rounds, its targets move once a round, and its networks are 2×64.
    rounds = work.steps // work.block
    options |= {"total_timesteps": rounds, "eval_freq": rounds, "num_epochs": work.block}
    options |= {"polyak": (1 - TAU) ** work.block, "agent_kwargs": {"activation": "relu"}}
    options |= {"buffer_size": work.steps, "fill_buffer": work.learning_starts}
    options |= {"batch_size": work.batch_size}
    if work.algorithm == "DQN":
        options |= {"ddqn": False, "eps_end": FINAL_EPSILON, "max_grad_norm": DQN_GRAD_NORM}
        options |= {"exploration_fraction": work.exploration_steps / rounds}
    return options


def rejax(work):
    import jax
    import rejax

    @cache
    def build():
        kind = _in_blocks(getattr(rejax, work.algorithm), work.block)
        # Evaluation is not timed for the others.
        algorithm = kind.create(**_rejax_settings(work)).replace(eval_callback=lambda *_: ())
        return algorithm, jax.jit(algorithm.train)

    def train(seed):
        algorithm, run = build()
        state, _ = jax.block_until_ready(run(jax.random.PRNGKey(seed)))
        trained = state.q_ts if work.algorithm == "DQN" else state.actor_ts
        return int(trained.step), _rejax_policy(algorithm, state, work)

    return train


def _rejax_policy(algorithm, state, work):
    import jax

    def greedy(obs):
        if work.algorithm == "DQN":
            return algorithm.agent.apply(state.q_ts.params, obs).argmax(axis=-1)
        actor = algorithm.actor
        mean = actor.apply(state.actor_ts.params, obs, method="_action_dist").mean()
        if work.algorithm == "SAC":
            return actor.action_loc + jax.numpy.tanh(mean) * actor.action_scale
        return mean.clip(*actor.action_range)

    compiled = jax.jit(greedy)
    return lambda obs: np.asarray(compiled(obs[None]))[0]


def _built_rltools(work):
    """With the flags that RLtools' own Python package uses, on one thread of OpenBLAS."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    headers = distribution("rltools").locate_file("rltools/external/rl_tools/include")
    blas = distribution("scipy-openblas32").locate_file("scipy_openblas32/lib")
    names = {work.algorithm: 1, "STEPS": work.steps, "BATCH": work.batch_size, "GAMMA": work.gamma}
    names |= {"EPOCHS": work.epochs, "COPIES": work.copies, "DEPTH": work.rollout_depth}
    command = ["c++", "-std=c++17", "-O3", "-march=native", "-ffast-math", "-shared", "-fPIC"]
    command += [f"-DWORK_{name}={value}" for name, value in names.items()]
    command += [f"-I{headers}", Path(__file__).with_name("speed_rltools.cpp")]
    command += [
        "-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS",
        "-DRL_TOOLS_DISABLE_UNALIGNED_MEMORY_ALLOCATIONS",
    ]
    command += [
        "-Dcblas_sgemm=scipy_cblas_sgemm",
        f"-L{blas}",
        f"-Wl,-rpath,{blas}",
        "-lscipy_openblas",
    ]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, "-o", path := f"{folder}/rltools.so"], check=True)
        return ctypes.CDLL(path)


def rltools(work):
    """Its build is not timed."""
    library = _built_rltools(work)
    library.act.restype = ctypes.c_float

    def greedy(obs):
        return np.array([2 * library.act(np.asarray(obs, np.float32).tobytes())])

    def train(seed):
        rounds = library.train(seed)
        if work.algorithm == "SAC":
            return rounds - work.learning_starts, greedy
        return rounds * work.epochs * work.rollout_size // work.batch_size, greedy

    return train


RUNNERS = {
    "Trimtab": trimtab_calls,
    "Stable-Baselines3": stable_baselines3,
    "SBX": sbx,
    "Trimtab, compiled": trimtab_compiled,
    "rejax": rejax,
    "RLtools": rltools,
}
