"""The cart and pole of Barto, Sutton and Anderson (1983), equal to Gymnasium's `CartPole-v1`.

A state is the cart's position and velocity, then the pole's angle and angular velocity.
"""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from trimtab.envs.base import Environment, Options, read_choice
from trimtab.envs.canvas import AMBER, BLUE, GREY, INK, Canvas, Image
from trimtab.envs.dynamics import Array, Dynamics, Floats, action_for, check_size, components

_GRAVITY = 9.8
_POLE_MASS = 0.1
_TOTAL_MASS = 1.1
_HALF_LENGTH = 0.5
_FORCE = 10.0
_TIME_STEP = 0.02
_MAX_POSITION = 2.4
_MAX_ANGLE = math.radians(12)
_START_SPREAD = 0.05

# Twice the limits, so that a final observation is in bounds too.
_OBSERVATION_HIGH = np.array([2 * _MAX_POSITION, np.inf, 2 * _MAX_ANGLE, np.inf], np.float32)


def _integrate(xp: Any, state: list[Any], action: Any) -> tuple[list[Any], Any]:
    """One Euler step on the state's components, and whether it ends the episode."""
    position, velocity, angle, spin = state
    sin, cos = xp.sin(angle), xp.cos(angle)
    force = _FORCE * (2 * action - 1)
    push = (force + _POLE_MASS * _HALF_LENGTH * spin * spin * sin) / _TOTAL_MASS
    angular_acceleration = (_GRAVITY * sin - cos * push) / (
        _HALF_LENGTH * (4 / 3 - _POLE_MASS * cos * cos / _TOTAL_MASS)
    )
    acceleration = push - _POLE_MASS * _HALF_LENGTH * angular_acceleration * cos / _TOTAL_MASS

    position, velocity = position + _TIME_STEP * velocity, velocity + _TIME_STEP * acceleration
    angle, spin = angle + _TIME_STEP * spin, spin + _TIME_STEP * angular_acceleration
    terminated = (abs(position) > _MAX_POSITION) | (abs(angle) > _MAX_ANGLE)
    return [position, velocity, angle, spin], terminated


def _reset(uniform: Array) -> Array:
    check_size(uniform, 4, "uniform")
    return 2 * _START_SPREAD * uniform - _START_SPREAD


def _step(state: Array, action: Array) -> tuple[Array, Array, Array]:
    xp = state.__array_namespace__()
    after, terminated = _integrate(xp, components(state, 4, "state"), action_for(state, action, ()))
    return xp.stack(after, axis=-1), xp.ones_like(after[0]), terminated


def _observe(state: Array) -> Array:
    check_size(state, 4, "state")
    return state.astype(np.float32)


def _observe_without_velocity(state: Array) -> Array:
    return _observe(state)[..., ::2]


class CartPole(Environment):
    """Push the cart left (0) or right (1). Every step earns 1, until the pole or cart strays."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012
    dynamics = Dynamics(4, _reset, _step, _observe)

    def __init__(self, **options: Any) -> None:
        super().__init__(Options(**options))
        self.observation_space = Box(-_OBSERVATION_HIGH, _OBSERVATION_HIGH)
        self.action_space = Discrete(2)
        self.state = np.zeros(4)

    def _start(self) -> None:
        self.state = _reset(self.np_random.random(4))

    def _advance(self, action: Any) -> tuple[float, bool]:
        after, terminated = _integrate(Floats, self.state.tolist(), read_choice(action, 2))
        self.state = np.array(after)
        return 1.0, terminated

    def _observe(self) -> Array:
        return self.state.astype(np.float32)

    def _draw(self) -> Image:
        position, _, angle, _ = self.state.tolist()
        length = 2 * _HALF_LENGTH
        tip = (position + length * math.sin(angle), length * math.cos(angle))
        canvas = Canvas((-2.8, -0.6), (2.8, 1.4), scale=100)
        canvas.line((-_MAX_POSITION, -0.12), (_MAX_POSITION, -0.12), 0.04, GREY)
        canvas.rectangle((position - 0.25, -0.24), (position + 0.25, 0.0), BLUE)
        canvas.line((position, 0.0), tip, 0.08, AMBER)
        canvas.disc((position, 0.0), 0.03, INK)
        return canvas.image


class CartPoleNoVelocity(CartPole):
    """`CartPole` that shows the position and angle only, so that balancing needs memory."""

    dynamics = Dynamics(4, _reset, _step, _observe_without_velocity)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.observation_space = Box(-_OBSERVATION_HIGH[::2], _OBSERVATION_HIGH[::2])

    def _observe(self) -> Array:
        return self.state[::2].astype(np.float32)
