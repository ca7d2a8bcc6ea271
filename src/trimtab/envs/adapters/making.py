"""Make environments from their ids, and fit them to an agent's spaces."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from gymnasium import Env, Space
from gymnasium.spaces import Dict
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from trimtab.envs.adapters.base import Adapter, AnyEnv, spaces_of
from trimtab.envs.adapters.batched import as_vector
from trimtab.envs.adapters.masks import needs_mask, with_action_mask
from trimtab.envs.adapters.parallel import is_parallel_id
from trimtab.envs.adapters.pure import PureAdapter
from trimtab.envs.adapters.single import SingleAdapter
from trimtab.envs.adapters.stand_ins import with_stand_ins_of
from trimtab.envs.adapters.vector import VectorAdapter
from trimtab.envs.contract import check_env
from trimtab.envs.jax_env import JaxEnv, as_jax_env, in_python, is_gymnax_id, on_device
from trimtab.envs.making import make_own, make_registered, own_maker
from trimtab.errors import ConfigError, warn
from trimtab.spaces.padded import StandIn
from trimtab.spaces.spec import Spec

_EXPECTED = "a Gymnasium environment, a vector environment or an id"


def make_env(env_id: str, options: Mapping[str, Any] | None = None) -> Env[Any, Any]:
    """`gymnasium.make`, which also knows gymnax's ids and users' classes. Raises `ConfigError`."""
    if is_gymnax_id(env_id):
        return JaxEnv.make(env_id, **options or {})
    maker, options = own_maker(env_id), options or {}
    env: Env[Any, Any] = (
        make_own(env_id, maker, options) if maker else make_registered(env_id, options)
    )
    check_env(env, _EXPECTED)
    return env


def make_vector_env(
    env_id: str,
    options: Mapping[str, Any],
    width: int,
    *,
    masked: bool = False,
    like: Space[Any] | None = None,
) -> AnyEnv:
    """`width` copies, in a form where every call is a transition for all of them.

    `like` is the agent's observation space.
    """

    def member() -> Env[Any, Any]:
        env = make_env(env_id, options)
        env = with_action_mask(env) if masked else env
        shaped: Env[Any, Any] = env if like is None else with_stand_ins_of(env, like)
        return shaped

    first = member()
    if isinstance(batched := as_vector(first), VectorEnv):  # Its own options set its width.
        return batched
    if (pure := as_jax_env(first, width)) is not None:
        first.close()
        return pure
    members = [lambda: first, *[member] * (width - 1)]
    return SyncVectorEnv(members, copy=False, autoreset_mode=AutoresetMode.DISABLED)


@contextmanager
def open_env(env: str | AnyEnv) -> Iterator[AnyEnv]:
    """The caller's environment, left open, or one made from an id and closed afterwards."""
    if is_parallel_id(env):
        raise ConfigError(f"{env} names an environment with many agents, which needs a tt.Team.")
    if isinstance(env, str):
        with closing(make_env(env)) as made:
            yield made
    elif _is_gymnax(env):
        yield JaxEnv.from_gymnax(env)
    else:
        check_env(env, _EXPECTED)
        yield env


def _is_gymnax(env: Any) -> bool:
    """`gymnax.make` gives a pair, of the environment and its parameters."""
    first = env[0] if isinstance(env, tuple) and env else env
    return hasattr(first, "step_env") and not isinstance(env, Env | VectorEnv)


@contextmanager
def adapt(
    env: AnyEnv,
    observation_space: Space[Any],
    action_space: Space[Any],
    *,
    mask: str | None = None,
    optional: tuple[str, ...] = (),
    pure: bool = False,
    device: str | None = None,
) -> Iterator[Adapter]:
    """An adapter that serves an agent with these spaces, or a refusal that says why none can.

    `optional` names leaves of the observation that the environment need not have. With `pure`,
    the adapter is a `PureAdapter` wherever the environment has pure functions. Such functions
    run on `device`.
    """
    if type(env).__module__ == "gymnasium.wrappers.vector.numpy_to_torch":
        env = vars(env)["env"]  # Its tensors would only be turned back, and it fails on final_obs.
    env = as_vector(env)
    if needs_mask(spaces_of(env)[0], observation_space, mask):
        env = with_action_mask(env)
    env = with_stand_ins_of(env, observation_space)
    observed, acted = spaces_of(env)
    for name in optional:
        observation_space, observed = _without(observation_space, name), _without(observed, name)
    if reason := check_spaces(observation_space, action_space, observed, acted):
        batched = isinstance(env, VectorEnv) and observation_space == env.observation_space
        if batched:
            reason += (
                ". Build it from single_observation_space and single_action_space, which are "
                f"those of one copy: {observed} and {acted}"
            )
        raise ConfigError(f"the environment does not fit the agent. {reason}.")
    adapter = _adapter_for(env, pure, device)
    try:
        with on_device(adapter.env, device):
            yield adapter
    finally:
        adapter.release()


def _adapter_for(env: AnyEnv, pure: bool, device: str | None) -> Adapter:
    inner = env.unwrapped
    copies = inner.num_envs if isinstance(inner, JaxEnv) else 1
    if (pure or copies > 1) and (found := as_jax_env(env)) is not None:
        return PureAdapter(found, device)
    if copies > 1:
        warn(
            f"{type(env).__name__} must see each step, so one copy of the JaxEnv runs by step "
            f"calls, and not {copies:,} in compiled blocks. Do its work in the JAX functions."
        )
    return VectorAdapter(env) if isinstance(env, VectorEnv) else SingleAdapter(in_python(env))


def check_spaces(
    observation_space: Space[Any], action_space: Space[Any], observed: Space[Any], acted: Space[Any]
) -> str | None:
    """Why an agent with the first two spaces cannot serve an environment with the other two."""
    ours, theirs = Spec(action_space, "action"), Spec(acted, "action")
    return (
        Spec(observation_space, "observation").mismatch(Spec(observed, "observation"))
        or ours.mismatch(theirs)
        or _beyond_bounds(ours, theirs)
    )


def _without(space: Space[Any], name: str) -> Space[Any]:
    if not isinstance(space, Dict) or isinstance(space, StandIn):
        return space
    first, _, rest = name.partition("/")
    return Dict(
        [
            (key, _without(member, rest) if str(key) == first else member)
            for key, member in space.items()
            if rest or str(key) != first
        ]
    )


def _beyond_bounds(ours: Spec, theirs: Spec) -> str | None:
    for leaf, allowed in zip(ours.leaves, theirs.leaves, strict=True):
        # The same bound may have been rounded to float32 on one side only.
        slack = 1e-6 * np.abs(np.nan_to_num([allowed.low, allowed.high], posinf=0, neginf=0) * 1.0)
        if (leaf.low < allowed.low - slack[0]).any() or (leaf.high > allowed.high + slack[1]).any():
            return f"{ours.where(leaf)}: the agent's {leaf.space} reaches outside {allowed.space}"
    return None
