"""Environments made of pure JAX functions. JAX is imported only when one is built."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Self

from gymnasium import Env, Space, registry
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from pydantic import Field

from trimtab.envs.cartpole import CartPole, CartPoleNoVelocity
from trimtab.envs.contract import layers
from trimtab.envs.making import make_registered, making
from trimtab.envs.pendulum import Pendulum
from trimtab.errors import ConfigError, ContractError
from trimtab.settings import Count, Settings
from trimtab.spaces.arguments import read_flag, read_seed
from trimtab.spaces.reader import Reader

if TYPE_CHECKING:
    from trimtab.engines.xla.simulation import Simulator
    from trimtab.learning.simulator import World

_GYMNAX = "gymnax/"
# By exact type, since a subclass may have changed what a step does.
_BUILT_IN = (CartPole, CartPoleNoVelocity, Pendulum)
_DEFAULT_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, TimeLimit)
# One for each built-in class, so that all its environments share their compilations.
_simulators: dict[Any, "Simulator"] = {}


class _Sizes(Settings):
    num_envs: Annotated[Count, Field(le=2**24)]
    max_episode_steps: Count | None


class JaxEnv(Env[Any, Any]):
    """An environment that `tt.train` steps inside a compiled call, many steps at a time.

    It is a Gymnasium environment too: its spaces, `reset` and `step` are those of one copy.

    Args:
        reset: `reset(key) -> (state, observation)` for one copy. The state is any tree of arrays.
        step: `step(key, state, action) -> (state, observation, reward, terminated, truncated)`.
            It never resets: when the episode ends, the observation is its final one.
        observation_space: Of one copy.
        action_space: Of one copy.
        num_envs: The copies that `tt.train`, `tt.run` and `tt.evaluate` step together.
        max_episode_steps: Truncate an episode at this length.
    """

    def __init__(
        self,
        reset: Callable[[Any], tuple[Any, Any]],
        step: Callable[[Any, Any, Any], tuple[Any, Any, Any, Any, Any]],
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
    ) -> None:
        from trimtab.engines.xla.simulation import Simulator

        _check_function("reset", reset, "key")
        _check_function("step", step, "key", "state", "action")
        simulator = Simulator(reset, step, observation_space, action_space)
        self._adopt(simulator, num_envs, max_episode_steps)

    def _adopt(self, simulator: "Simulator", num_envs: Any, limit: Any) -> Self:
        sizes = _Sizes(num_envs=num_envs, max_episode_steps=limit)
        self._simulator = simulator
        self.observation_space = copy.deepcopy(simulator.observation.space)
        self.action_space = copy.deepcopy(simulator.action.space)
        self.num_envs, self.max_episode_steps = sizes.num_envs, sizes.max_episode_steps
        self._actions = Reader(simulator.action)
        self._world: World | None = None
        self._device: str | None = None
        return self

    @classmethod
    def make(cls, env_id: str, *, num_envs: int = 1, **options: Any) -> "JaxEnv":
        """From an id such as "trimtab/Pendulum-v0" or "gymnax/CartPole-v1", with its options."""
        if not isinstance(env_id, str):
            raise ConfigError(f"expected an environment's id, got {env_id!r}.")
        if is_gymnax_id(env_id):
            from trimtab.envs.gymnax_bridge import make_gymnax

            with making(env_id, options):
                made = make_gymnax(env_id.removeprefix(_GYMNAX), options)
                return cls.from_gymnax(*made, num_envs=num_envs)
        with closing(make_registered(env_id, options)) as env:
            found = as_jax_env(env, num_envs)
        if found is None:
            raise ConfigError(
                f"{env_id} is not written in JAX. Those that are: trimtab/CartPole-v0, "
                "trimtab/CartPoleNoVelocity-v0, trimtab/Pendulum-v0, and gymnax's, such as "
                "gymnax/CartPole-v1."
            )
        return found

    @classmethod
    def from_gymnax(cls, env: Any, params: Any = None, *, num_envs: int = 1) -> Self:
        """From what `gymnax.make` returns. Its time limit truncates, and does not terminate."""
        from trimtab.envs.gymnax_bridge import gymnax_functions

        return cls(*gymnax_functions(env, params), num_envs=num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode in one copy. It takes no `options`."""
        if options:
            raise ConfigError(f"JaxEnv.reset takes no options, got {options!r}.")
        super().reset(seed=read_seed(seed))
        limit = self.max_episode_steps
        self._world, obs = self._simulator.start(self.np_random, 1, limit, self._device)
        return self._present(obs), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Step that copy. After an episode's end, call `reset`."""
        if self._world is None:
            raise ContractError("step: no episode is running. Call reset() to start one.")
        chosen = self._actions.read(action)
        if chosen.leading:
            raise ContractError(f"action: expected one, got {chosen.leading} of them.")
        world, outcome = self._simulator.step(self._world, chosen.arrays)
        terminated = read_flag(outcome.terminated[0], "terminated").item()
        truncated = read_flag(outcome.truncated[0], "truncated").item()
        self._world = None if terminated or truncated else world
        return self._present(outcome.next_obs), outcome.reward.item(), terminated, truncated, {}

    def _present(self, obs: list[Any]) -> Any:
        """In the space's dtypes, where no value changes. An agent says what is wrong otherwise."""
        spec = self._simulator.observation
        for position, leaf in enumerate(spec.leaves):
            if obs[position].dtype != leaf.dtype and (obs[position] == obs[position]).all():
                converted = obs[position].astype(leaf.dtype)
                if leaf.dtype.kind in "fc" or (converted == obs[position]).all():
                    obs[position] = converted
        return spec.present(obs, ())


def _check_function(name: str, function: Any, *arguments: str) -> None:
    if isinstance(function, type) or not callable(function):
        raise ConfigError(
            f"expected a function, got {function!r}. For an id, use JaxEnv.make; for a gymnax "
            "environment, JaxEnv.from_gymnax.",
            (name,),
        )
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments)
    except TypeError as error:
        raise ConfigError(
            f"it is called as {name}({', '.join(arguments)}): {error}.", (name,)
        ) from None
    except ValueError:  # A compiled function may not show its arguments.
        pass


def is_gymnax_id(env_id: str) -> bool:
    return env_id.startswith(_GYMNAX) and env_id not in registry


@contextmanager
def on_device(env: Any, device: str | None) -> Iterator[None]:
    """Meanwhile, every `JaxEnv` in `env` starts its episodes on `device`, and so steps there."""
    with ExitStack() as stack:
        for layer in layers(env):
            if isinstance(layer, JaxEnv):
                stack.callback(setattr, layer, "_device", layer._device)
                layer._device = device
        yield


def simulator_of(env: JaxEnv) -> "Simulator":
    return env._simulator


def as_jax_env(env: Any, num_envs: int | None = None) -> JaxEnv | None:
    """A `JaxEnv` that does just what `env` does, if there is one. `num_envs` changes its width.

    A wrapper is Python code that must see every step, except those that `gymnasium.make` adds.
    """
    members = env.envs if type(env) is SyncVectorEnv and _is_unchanged(env) else [env]
    found = {_source_and_limit(member) for member in members}
    if len(found) > 1 or (only := found.pop()) is None:
        return None
    source, limit = only
    simulator = _built_in(source) if isinstance(source, type) else source
    if num_envs is None:
        inner = env.unwrapped
        num_envs = inner.num_envs if isinstance(inner, JaxEnv) else len(members)
    return JaxEnv.__new__(JaxEnv)._adopt(simulator, num_envs, limit)


def in_python(env: Any) -> Any:
    """One copy of a built-in `JaxEnv` as the plain environment, whose single steps cost less."""
    if not isinstance(env, JaxEnv) or env.num_envs > 1 or not _source_and_limit(env):
        return env
    for kind, simulator in _simulators.items():
        if simulator is env._simulator:
            return TimeLimit(kind(), env.max_episode_steps) if env.max_episode_steps else kind()
    return env


def _is_unchanged(env: Any) -> bool:
    return "reset" not in vars(env) and "step" not in vars(env)


def _source_and_limit(env: Any) -> tuple[Any, int | None] | None:
    """An environment's simulator or built-in class, and its step limit."""
    limits = []
    while type(env) in _DEFAULT_WRAPPERS and _is_unchanged(env):
        limits += [env._max_episode_steps] if type(env) is TimeLimit else []
        env = env.env
    kind = type(env)
    if kind in _BUILT_IN and _is_unchanged(env):
        return kind, min(limits, default=None)
    own_calls = isinstance(env, JaxEnv) and (kind.reset, kind.step) == (JaxEnv.reset, JaxEnv.step)
    if own_calls and _is_unchanged(env):
        return env._simulator, min(filter(None, [*limits, env.max_episode_steps]), default=None)
    return None


def _built_in(kind: Any) -> "Simulator":
    if kind in _simulators:
        return _simulators[kind]
    import jax

    from trimtab.engines.xla.simulation import Simulator
    from trimtab.maths.random import Random

    env = kind()
    dynamics = env.dynamics

    def reset(key: Any) -> tuple[Any, Any]:
        state = dynamics.reset(Random(jax.random.key_data(key)).uniform((dynamics.state_size,)))
        return state, dynamics.observe(state)

    def step(key: Any, state: Any, action: Any) -> tuple[Any, Any, Any, Any, Any]:
        state, reward, terminated = dynamics.step(state, action)
        return state, dynamics.observe(state), reward, terminated, False

    simulator = Simulator(reset, step, env.observation_space, env.action_space)
    return _simulators.setdefault(kind, simulator)
