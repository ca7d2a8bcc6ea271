"""Record a random or a trained policy into a store."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Env

from trimtab.config.run_settings import RunSettings
from trimtab.data.recording import Recording
from trimtab.data.store import Store
from trimtab.envs.adapters import adapt, make_env
from trimtab.envs.adapters.batched import as_vector
from trimtab.envs.adapters.masks import observed_mask, showing_mask
from trimtab.envs.jax_env import JaxEnv
from trimtab.errors import ConfigError, ContractError
from trimtab.jobs.baselines import plain_policy
from trimtab.runs.arguments import whole_number

if TYPE_CHECKING:
    from trimtab.agent.policy import Policy


def collect(
    env_id: str,
    steps: Any,
    *,
    env_options: Mapping[str, Any],
    seed: int = 0,
    checkpoint: Path | None = None,
    sample: bool = False,
    epsilon: float = 0.0,
    allow_code: bool = False,
    stop: Callable[[], bool] = lambda: False,
    salvage: Callable[[Store], object] = lambda _: None,
) -> Store:
    """`steps` transitions. Without a checkpoint, or with probability `epsilon`, at random.

    Args:
        stop: Ends it early, between two steps.
        salvage: Is given the steps so far, if there are any, before a failure is raised.
    """
    steps, seed = whole_number("steps", steps, least=1), whole_number("seed", seed, least=0)
    if not 0 <= epsilon <= 1:
        raise ConfigError(f"expected a probability, got {epsilon}.", ("epsilon",))
    policy = None
    if checkpoint is not None:
        from trimtab.agent.policy import Policy, quiet_copy
        from trimtab.jobs.saved import is_same_env

        policy = quiet_copy(Policy.load(checkpoint, allow_code=allow_code))
        if epsilon and policy.config["max_change"] is not None:
            raise ConfigError("--epsilon would break the policy's max_change. Use --sample.")
        run = RunSettings.parse(policy.config.get("run") or {})
        env_options = {**(run.env_options if is_same_env(run.env, env_id) else {}), **env_options}
    elif sample or epsilon:
        raise ConfigError("--sample and --epsilon apply to a trained policy. Add --policy.")
    with one_copy(env_id, env_options) as env:
        recording = None
        try:
            for recording in _play(env, steps, seed, policy, sample, epsilon):  # noqa: B007
                if stop():
                    break
        except Exception:
            if recording:
                salvage(Store(recording.ring))
            raise
    assert recording is not None
    return Store(recording.ring)


@contextmanager
def one_copy(env_id: str, options: Mapping[str, Any]) -> Iterator[Env[Any, Any]]:
    """Episodes are recorded one after another."""
    with closing(make_env(env_id, options)) as env:
        if as_vector(env) is not env:
            raise ConfigError(f"{env_id} steps many copies at once. Give it options for one copy.")
        if isinstance(env.unwrapped, JaxEnv):
            env.unwrapped.num_envs = 1
        yield env


@contextmanager
def at_step(step: int) -> Iterator[None]:
    """Says where a refusal came, without the advice that is for a caller's own loop."""
    try:
        yield
    except ContractError as error:
        reason = str(error).partition(" If the simulation blew up")[0]
        raise ContractError(f"at step {step:,} of the environment: {reason}") from None


def _play(
    env: Env[Any, Any], steps: int, seed: int, policy: "Policy | None", sample: bool, epsilon: float
) -> Iterator[Recording]:
    """The same recording, after each step."""
    if policy is None:
        env = showing_mask(env)
        fitted = adapt(env, env.observation_space, env.action_space)
    else:
        optional = tuple(policy.config.get("critic_only") or ())
        spaces = policy.observation_space, policy.action_space
        fitted = adapt(env, *spaces, mask=policy.mask, optional=optional)
    # The environment has `seed` itself, and its noise must not be the actions' too.
    rng = np.random.default_rng([seed, 1])
    with fitted as adapter:
        mask = observed_mask(adapter.env) if policy is None else policy.mask
        draw = plain_policy(env, mask, rng)
        # Every step may end an episode. Rows that are never written take no memory.
        recording = Recording(adapter.env.observation_space, env.action_space, 2 * steps)
        adapter.reset(seed)
        fresh = True
        for step in range(steps):
            obs = adapter.observation
            with at_step(step):
                if fresh:
                    recording.start(obs)
                if policy is not None:
                    # Also when a random action replaces its own, so that its history is whole.
                    first_seed = None if step else int(rng.integers(2**31))
                    action = policy.act(obs, sample=sample, seed=first_seed)
                if policy is None or rng.random() < epsilon:
                    action = draw(obs)
                # An environment may change the action that it is given.
                next_obs, reward, terminated, truncated, _ = adapter.step(deepcopy(action), 1)
                recording.add(action, reward, terminated, truncated, next_obs)
            yield recording
            adapter.advance()
            if (fresh := bool(terminated or truncated)) and policy is not None:
                policy.reset()
