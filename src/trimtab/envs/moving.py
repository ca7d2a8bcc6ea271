"""Moving, by the rules of Hirtz's gym-hybrid: steer to a target and stop in it."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from trimtab.envs.base import Environment, Options, read_parameterized
from trimtab.envs.canvas import BLUE, GREEN, INK, Canvas, Image
from trimtab.spaces import Parameterized

_ACCELERATE, _TURN = 0, 1
_RANGES = ((0.0, 1.0), (-1.0, 1.0), None)

_MAX_ACCELERATION = 0.5
_MAX_TURN = math.pi / 2
_BRAKING = 0.1
_TIME_STEP = 0.005
_TARGET_RADIUS = 0.1
_TARGET_SPREAD = 1 - _TARGET_RADIUS
_STEP_COST = 0.001
_MAX_STEPS = 200


def _observation_space() -> Box:
    """Bounds that hold a final observation too, which may lie one move outside the field."""
    speed = _MAX_ACCELERATION * (_MAX_STEPS + 1)
    reach = 1 + _TIME_STEP * speed
    distance = math.sqrt(2) * (reach + _TARGET_SPREAD)
    target, time = _TARGET_SPREAD, (_MAX_STEPS + 1) / _MAX_STEPS
    low = [-reach, -reach, 0, -1, -1, -target, -target, 0, 0, 0]
    high = [reach, reach, speed, 1, 1, target, target, distance, 1, time]
    return Box(np.array(low, np.float32), np.array(high, np.float32))


class Moving(Environment):
    """Accelerate (0), turn (1) or brake (2). The reward is the progress made, and 1 for stopping.

    Leaving the field costs 1, as does running out of time. The time is observed, so both are
    terminations.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, **options: Any) -> None:
        super().__init__(Options(**options))
        self.observation_space = _observation_space()
        self.action_space = Parameterized(
            [None if bounds is None else Box(*bounds, (1,)) for bounds in _RANGES]
        )
        self._start()

    def _start(self) -> None:
        target_x, target_y, x, y, heading = self.np_random.uniform(-1, 1, 5).tolist()
        self._target_x, self._target_y = _TARGET_SPREAD * target_x, _TARGET_SPREAD * target_y
        self._x: float = x
        self._y: float = y
        self._face(math.pi * (heading + 1))
        self._distance = math.hypot(x - self._target_x, y - self._target_y)
        self._speed = 0.0
        self._steps = 0

    def _face(self, heading: float) -> None:
        self._heading = heading % math.tau
        self._cos, self._sin = math.cos(self._heading), math.sin(self._heading)

    def _advance(self, action: Any) -> tuple[float, bool]:
        choice, parameter = read_parameterized(action, _RANGES)
        if choice == _ACCELERATE:
            self._speed += _MAX_ACCELERATION * parameter
        elif choice == _TURN:
            self._face(self._heading + _MAX_TURN * parameter)
        else:
            self._speed = max(0.0, self._speed - _BRAKING)

        self._steps += 1
        x = self._x = self._x + _TIME_STEP * self._speed * self._cos
        y = self._y = self._y + _TIME_STEP * self._speed * self._sin
        distance = math.hypot(x - self._target_x, y - self._target_y)
        reward = self._distance - distance - _STEP_COST
        self._distance = distance

        if distance < _TARGET_RADIUS and self._speed == 0:
            return reward + 1, True
        if abs(x) > 1 or abs(y) > 1 or self._steps > _MAX_STEPS:
            return -1.0, True
        return reward, False

    def _observe(self) -> NDArray[np.float32]:
        features = (
            self._x,
            self._y,
            self._speed,
            self._cos,
            self._sin,
            self._target_x,
            self._target_y,
            self._distance,
            1.0 if self._distance <= _TARGET_RADIUS else 0.0,
            self._steps / _MAX_STEPS,
        )
        return np.array(features, np.float32)

    def _draw(self) -> Image:
        x, y = self._x, self._y
        canvas = Canvas((-1.0, -1.0), (1.0, 1.0), scale=160)
        canvas.disc((self._target_x, self._target_y), _TARGET_RADIUS, GREEN)
        canvas.line((x, y), (x + 0.09 * self._cos, y + 0.09 * self._sin), 0.016, INK)
        canvas.disc((x, y), 0.04, BLUE)
        return canvas.image
