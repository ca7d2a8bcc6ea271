"""Platform, from Masson, Ranchod and Konidaris (2016), by the rules of Bester's gym-platform.

Things are located by their lower left corner. The speeds of the player are `u` along and `w` up.
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from trimtab.envs.base import Environment, Options, read_parameterized
from trimtab.envs.canvas import BLUE, INK, RED, Canvas, Image
from trimtab.spaces import Parameterized

_PLATFORMS = ((0.0, 250.0), (475.0, 750.0), (985.0, 1035.0))  # Left and right edges.
_LENGTH = 1035.0
_GROUND = 40.0
_BODY_WIDTH, _BODY_HEIGHT = 20.0, 30.0  # The player's and the enemies'.
_SECOND_ENEMY_FROM = _PLATFORMS[1][0]
_ENEMY_RANGES = tuple((left, right - _BODY_WIDTH) for left, right in _PLATFORMS[:2])

_RUN, _HOP, _LEAP = range(3)
_RANGES = ((0.0, 30.0), (0.0, 720.0), (0.0, 430.0))
_LIFT = {_HOP: 35.0, _LEAP: 25.0}
_RUN_TICKS = 20

_TICK = 0.05
_GRAVITY = 9.8
_DRAG = 0.99
_MAX_KICK = 30.0
_MAX_GROUND_SPEED = 70.0
_MAX_ENEMY_SPEED = 30.0
_JITTER = 0.025
_NOISE_BLOCK = 512

# From each platform: its width, the next one's, the gap between them, and its left edge.
_TERRAIN = (
    (250 / 275, 275 / 275, 225 / 235, 0 / _LENGTH),
    (275 / 275, 50 / 275, 235 / 235, 475 / _LENGTH),
    (50 / 275, 0.0, 0.0, 985 / _LENGTH),
)


def _is_grounded(x: float, y: float) -> bool:
    if y == _GROUND:
        for left, right in _PLATFORMS:
            if left - _BODY_WIDTH <= x <= right:
                return True
    return False


def _push_out(x: float, y: float) -> tuple[float, float] | None:
    """The shortest way out of the platform that a player below ground level is in, if any.

    A fall ends within one tick of passing ground level, so that way is up or sideways.
    """
    for left, right in _PLATFORMS:
        if left - _BODY_WIDTH < x < right:
            side = left - _BODY_WIDTH if x < left else right if x > right - _BODY_WIDTH else None
            if side is not None and abs(x - side) < _GROUND - y:
                return side, y
            return x, _GROUND
    return None


class Platform(Environment):
    """Run (0), hop (1) or leap (2) over two enemies and two gaps. The return is the part covered.

    One step simulates a whole run or jump: up to about 145 ticks.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, **options: Any) -> None:
        super().__init__(Options(**options))
        self.observation_space = Box(0.0, 1.0, (9,))
        self.action_space = Parameterized([Box(low, high, (1,)) for low, high in _RANGES])
        self._start()

    def _start(self) -> None:
        # A step that the player survives ends at ground level, so w need not be kept.
        self._x, self._y, self._u = 0.0, _GROUND, 0.0
        self._enemies = [(high, -_MAX_ENEMY_SPEED) for _, high in _ENEMY_RANGES]
        self._noise: list[float] = []

    def _advance(self, action: Any) -> tuple[float, bool]:
        # The hot loop: everything is a local float, and clips are comparisons, not calls.
        choice, parameter = read_parameterized(action, _RANGES)
        x, y, u, w = self._x, self._y, self._u, 0.0
        noise, draw, enemies = self._noise, self._noise.pop, self._enemies
        active = int(x > _SECOND_ENEMY_FROM)
        enemy, enemy_speed = enemies[active]
        low, high = _ENEMY_RANGES[active]
        grounded, ticks = _is_grounded(x, y), 0

        while True:
            if len(noise) < 4:  # The most that a tick draws.
                noise[:0] = self.np_random.standard_normal(_NOISE_BLOCK)[::-1].tolist()

            if grounded:
                kick = parameter
                if choice != _RUN:
                    lift = _LIFT[choice]
                    flight_time = 2 * lift / _GRAVITY + 1
                    kick = parameter / flight_time - u - abs(draw())
                    kick = max(-_MAX_KICK, min(kick, _MAX_KICK))
                    w = lift - abs(draw())
                u += kick - _JITTER * abs(draw())
                if u > _MAX_GROUND_SPEED:
                    u = _MAX_GROUND_SPEED
            else:
                u -= _JITTER * abs(draw())
                w -= _GRAVITY * _TICK
            if u < 0.0:
                u = 0.0

            if (x > _SECOND_ENEMY_FROM) != active:
                enemies[active] = enemy, enemy_speed
                active = 1 - active
                enemy, enemy_speed = enemies[active]
                low, high = _ENEMY_RANGES[active]

            x += u * _TICK
            if x > _LENGTH:
                x = _LENGTH
            y += w * _TICK
            u *= _DRAG

            if not low < enemy < high:
                enemy_speed = -enemy_speed
            enemy_speed += _JITTER * draw()
            if enemy_speed > _MAX_ENEMY_SPEED:
                enemy_speed = _MAX_ENEMY_SPEED
            elif enemy_speed < -_MAX_ENEMY_SPEED:
                enemy_speed = -_MAX_ENEMY_SPEED
            enemy += enemy_speed * _TICK
            if enemy > high:
                enemy = high
            elif enemy < low:
                enemy = low

            ticks += 1
            if y >= _GROUND + _BODY_HEIGHT and x < _LENGTH:  # Nothing can be hit up here.
                grounded = False
                continue

            if y < _GROUND and (freed := _push_out(x, y)) is not None:
                (x, y), u, w = freed, 0.0, 0.0
            caught = abs(x - enemy) < _BODY_WIDTH or abs(x - enemies[1 - active][0]) < _BODY_WIDTH
            terminated = y < _GROUND or x >= _LENGTH or caught
            grounded = _is_grounded(x, y)
            if terminated or (ticks == _RUN_TICKS if choice == _RUN else grounded):
                break

        reward = (x - self._x) / _LENGTH
        self._x, self._y, self._u = x, y, u
        enemies[active] = enemy, enemy_speed
        return reward, terminated

    def _observe(self) -> NDArray[np.float32]:
        x = self._x
        enemy, enemy_speed = self._enemies[x > _SECOND_ENEMY_FROM]
        features = (
            (x + _BODY_WIDTH) / (_LENGTH + _BODY_WIDTH),
            self._u / 100,
            enemy / _LENGTH,
            (enemy_speed + _MAX_ENEMY_SPEED) / (2 * _MAX_ENEMY_SPEED),
            *_TERRAIN[(x >= _PLATFORMS[1][0]) + (x >= _PLATFORMS[2][0])],
            0.0,  # The next platform's height above this one.
        )
        return np.array(features, np.float32)

    def _draw(self) -> Image:
        canvas = Canvas((-12.0, 0.0), (1068.0, 160.0), scale=0.8)
        for left, right in _PLATFORMS:
            canvas.rectangle((left, 0.0), (right, _GROUND), INK)
        bodies = [(enemy, _GROUND, RED) for enemy, _ in self._enemies]
        for x, y, colour in (*bodies, (self._x, self._y, BLUE)):
            canvas.rectangle((x, y), (x + _BODY_WIDTH, y + _BODY_HEIGHT), colour)
        return canvas.image
