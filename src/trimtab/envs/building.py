"""A house with radiators in winter, as two stores of heat, in SI units."""

import math
from collections import deque
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray

from trimtab.envs.base import Environment, Options, read_number
from trimtab.envs.dynamics import Floats
from trimtab.settings import Natural

_AIR, _WALLS = 3e6, 2e7  # J/K. The air's includes the furniture.
_AIR_TO_WALLS, _AIR_TO_OUTSIDE, _WALLS_TO_OUTSIDE = 800.0, 100.0, 130.0  # W/K
_WINDOWS = 6.0  # m²
_MOST_POWER = 15_000.0  # W

_SECONDS, _SUBSTEPS, _HOUR, _DAY = 900.0, 3, 3600.0, 86_400.0
_BY_DAY, _BY_NIGHT = 294.0, 290.0  # K
_PRICE = 0.1 / 3.6e6  # For a joule.
_TOO_COLD, _TOO_WARM = 0.3, 0.1  # The price of a kelvin for a step.
_PERSISTENCE = 0.98


class BuildingOptions(Options):
    dead_time: Natural = 2


class Building(Environment):
    """Keep a room at its setpoint, which is higher by day, on little energy.

    The boiler's power reaches the radiators `dead_time` steps late. The walls are not measured.
    """

    def __init__(self, **options: Any) -> None:
        settings = BuildingOptions(**options)
        super().__init__(settings)
        self.observation_space = Dict({name: Box(0.0, np.inf, (1,)) for name in self._readings()})
        self.action_space = Box(0.0, _MOST_POWER, (1,))
        self._dead_time = settings.dead_time

    _room = _time = _season = _weather = _clouds = 0.0

    def _start(self) -> None:
        draw = self.np_random
        self._time, self._season = 0.0, draw.uniform(268.0, 283.0)
        self._weather, self._clouds = draw.standard_normal(2).tolist()
        self._room = draw.uniform(289.0, 292.0)
        share = _WALLS_TO_OUTSIDE / (_WALLS_TO_OUTSIDE + _AIR_TO_WALLS)
        self._walls = self._room + share * (self._season - self._room)
        self._pipe = deque([0.0] * self._dead_time)

    def _advance(self, action: Any) -> tuple[float, bool]:
        power = Floats.clip(read_number(action), 0.0, _MOST_POWER)
        self._pipe.append(power)
        now, tick = self._readings(), _SECONDS / _SUBSTEPS
        gain, outdoor = self._pipe.popleft() + _WINDOWS * now["sunshine"], now["outdoor"]
        for _ in range(_SUBSTEPS):
            stored = _AIR_TO_WALLS * (self._room - self._walls)
            self._room += tick * (gain - stored - _AIR_TO_OUTSIDE * (self._room - outdoor)) / _AIR
            self._walls += tick * (stored - _WALLS_TO_OUTSIDE * (self._walls - outdoor)) / _WALLS
        self._time = (self._time + _SECONDS) % _DAY
        fresh = math.sqrt(1 - _PERSISTENCE**2) * self.np_random.standard_normal(2)
        self._weather = _PERSISTENCE * self._weather + float(fresh[0])
        self._clouds = _PERSISTENCE * self._clouds + float(fresh[1])
        error = self._room - now["setpoint"]
        discomfort = max(_TOO_WARM * error, -_TOO_COLD * error)
        return -(discomfort + _PRICE * power * _SECONDS), False

    def _readings(self) -> dict[str, float]:
        hour = self._time / _HOUR
        warmest_at_three = math.cos(math.tau * (hour - 15) / 24)
        sun_height = max(math.cos(math.pi * (hour - 12) / 9), 0.0) if 6 < hour < 18 else 0.0
        return {
            "outdoor": self._season + 3.0 * warmest_at_three + 2.0 * self._weather,
            "room": self._room,
            "setpoint": _BY_DAY if 7 <= hour < 22 else _BY_NIGHT,
            "sunshine": 500.0 * sun_height / (1 + math.exp(2 * self._clouds)),
            "time_of_day": self._time,
        }

    def _observe(self) -> dict[str, NDArray[np.float32]]:
        return {name: np.array([x], np.float32) for name, x in self._readings().items()}
