"""A controller that the user has already: a function, or an object with a `predict` method."""

import copy
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import Env, Space, Wrapper
from gymnasium.spaces import Box, Dict

from trimtab.envs.adapters.batches import rows_of
from trimtab.errors import ConfigError, ContractError
from trimtab.spaces.reader import Reader
from trimtab.spaces.spec import Array, Leaves, Spec


def is_controller(value: Any) -> bool:
    return not isinstance(value, type) and (callable(value) or hasattr(value, "predict"))


class Controller:
    """Calls one for a single stream, and holds what it returns to the action space."""

    def __init__(self, given: Any, action_space: Space[Any]) -> None:
        if not is_controller(given):
            cure = f" Write {given.__name__}()." if isinstance(given, type) else ""
            raise ConfigError(
                "expected a function from an observation to an action, or an object with a "
                f"`predict` method; got {given!r:.80}.{cure}"
            )
        self._given, self._spec = given, Spec(action_space, "the controller's action")
        self._reader = Reader(self._spec)
        self._state: Any = None

    def another(self) -> "Controller":
        """For another stream. Only one with a `reset` method is taken to have state."""
        given = copy.deepcopy(self._given) if hasattr(self._given, "reset") else self._given
        return Controller(given, self._spec.space)

    def reset(self) -> None:
        self._state = None
        if hasattr(self._given, "reset"):
            self._given.reset()

    def act(self, obs: Any, *, sample: bool = False) -> Any:
        return self._spec.present(self.leaves(obs, sample=sample), ())

    def leaves(self, obs: Any, *, sample: bool = False) -> Leaves:
        """The action as a batch of one."""
        if hasattr(self._given, "predict"):
            memory = {} if self._state is None else {"state": self._state}
            action, self._state = self._given.predict(obs, deterministic=not sample, **memory)
        else:
            action = self._given(obs)
        space = self._spec.space
        if isinstance(space, Box) and np.shape(action) == () and space.shape == (1,):
            action = [action]
        leading, arrays, _ = self._reader.read(action)
        if leading:
            raise ContractError(f"the controller gave {leading} actions for one observation.")
        return arrays


class Controllers:
    """One for each of `width` streams, with the calls of a `Policy`. None is no leading axis."""

    def __init__(self, given: Any, action_space: Space[Any], width: int | None) -> None:
        first, self._spec = Controller(given, action_space), Spec(action_space, "action")
        self._each = [first, *(first.another() for _ in range(1, width or 1))]
        self._single = width is None

    def reset(self) -> None:
        for controller in self._each:
            controller.reset()

    def act(self, obs: Any, *, ids: Array | None, sample: bool, seed: int | None) -> Any:
        if self._single:
            return self._each[0].act(obs, sample=sample)
        streams = range(len(self._each)) if ids is None else ids
        rows = [
            self._each[i].leaves(rows_of(obs, at), sample=sample) for at, i in enumerate(streams)
        ]
        actions = list(map(np.concatenate, zip(*rows, strict=True))) or self._spec.zeros(0)
        return self._spec.present(actions, (len(rows),))


class WithController(Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env[Any, Any], controller: Any, name: str) -> None:
        super().__init__(env)
        self._controller, self._name = Controller(controller, env.action_space).another(), name
        self._nested = isinstance(space := env.observation_space, Dict)
        members = dict(space.spaces) if isinstance(space, Dict) else {"observation": space}
        if name in members:
            raise ConfigError(f"the observation has a leaf {name!r} already.", ("name",))
        self.observation_space = Dict(members | {name: env.action_space})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        self._controller.reset()
        return self._joined(obs), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        # A terminated episode's last observation may be a blow-up, and nothing acts on it.
        return self._joined(obs, ask=not terminated), reward, terminated, truncated, info

    def _joined(self, obs: Any, *, ask: bool = True) -> Any:
        if ask:
            self._action = self._controller.act(obs)
        if obs is None:
            return None
        return {**(obs if self._nested else {"observation": obs}), self._name: self._action}


def with_controller(env: Env[Any, Any], controller: Any, name: str = "controller") -> Env[Any, Any]:
    """The environment, with a controller's action as one more leaf of its observation.

    Give that `name` to an agent as its `baseline`. An observation that is not a Dict becomes the
    leaf "observation".

    Args:
        env: One Gymnasium environment. For a vector environment, wrap each copy.
        controller: As for `evaluate`. One with a `reset` method is copied, and reset with `env`.
        name: The new leaf's key.
    """
    if not isinstance(env, Env):
        raise ConfigError(f"expected one Gymnasium environment, got {env!r:.80}.", ("env",))
    return WithController(env, controller, name)
