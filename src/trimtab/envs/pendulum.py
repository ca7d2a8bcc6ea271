"""The pendulum swing-up, equal to Gymnasium's `Pendulum-v1`.

A state is the angle from upright, anticlockwise, and the angular velocity.
"""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from trimtab.envs.base import Environment, Options, read_number
from trimtab.envs.canvas import AMBER, INK, Canvas, Image
from trimtab.envs.dynamics import Array, Dynamics, Floats, action_for, components

_GRAVITY = 10.0
_INERTIA = 1 / 3  # A rod of unit mass and length, about its end.
_TIME_STEP = 0.05
_MAX_TORQUE = 2.0
_MAX_SPIN = 8.0


def _integrate(xp: Any, state: list[Any], torque: Any) -> tuple[list[Any], Any]:
    """One semi-implicit Euler step on the state's components, and its reward."""
    angle, spin = state
    torque = xp.clip(torque, -_MAX_TORQUE, _MAX_TORQUE)
    tilt = (angle + math.pi) % math.tau - math.pi
    cost = tilt * tilt + 0.1 * spin * spin + 0.001 * torque * torque
    acceleration = (_GRAVITY / 2 * xp.sin(angle) + torque) / _INERTIA
    spin = xp.clip(spin + _TIME_STEP * acceleration, -_MAX_SPIN, _MAX_SPIN)
    return [angle + _TIME_STEP * spin, spin], -cost


def _features(xp: Any, state: list[Any]) -> list[Any]:
    angle, spin = state
    return [xp.cos(angle), xp.sin(angle), spin]


def _reset(uniform: Array) -> Array:
    turn, speed = components(uniform, 2, "uniform")
    return uniform.__array_namespace__().stack([math.tau * turn - math.pi, 2 * speed - 1], axis=-1)


def _step(state: Array, action: Array) -> tuple[Array, Array, Array]:
    xp = state.__array_namespace__()
    before = components(state, 2, "state")
    after, reward = _integrate(xp, before, action_for(state, action, (1,))[..., 0])
    return xp.stack(after, axis=-1), reward, xp.zeros_like(reward, dtype=bool)


def _observe(state: Array) -> Array:
    xp = state.__array_namespace__()
    return xp.stack(_features(xp, components(state, 2, "state")), axis=-1).astype(np.float32)


class Pendulum(Environment):
    """Swing a rod up and hold it there, with too little torque to lift it directly."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    dynamics = Dynamics(2, _reset, _step, _observe)

    def __init__(self, **options: Any) -> None:
        super().__init__(Options(**options))
        high = np.array([1.0, 1.0, _MAX_SPIN], np.float32)
        self.observation_space = Box(-high, high)
        self.action_space = Box(-_MAX_TORQUE, _MAX_TORQUE, (1,))
        self.state = np.zeros(2)

    def _start(self) -> None:
        self.state = _reset(self.np_random.random(2))

    def _advance(self, action: Any) -> tuple[float, bool]:
        after, reward = _integrate(Floats, self.state.tolist(), read_number(action))
        self.state = np.array(after)
        return reward, False

    def _observe(self) -> Array:
        return np.array(_features(Floats, self.state.tolist()), np.float32)

    def _draw(self) -> Image:
        angle = float(self.state[0])
        canvas = Canvas((-1.28, -1.28), (1.28, 1.28), scale=100)
        canvas.line((0.0, 0.0), (-math.sin(angle), math.cos(angle)), 0.16, AMBER)
        canvas.disc((0.0, 0.0), 0.04, INK)
        return canvas.image
