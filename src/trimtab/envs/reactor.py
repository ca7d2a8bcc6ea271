"""A cooled stirred tank with one exothermic reaction, in SI units.

The constants are those of the textbook case in Seborg et al., Process Dynamics and Control.
"""

import math
from collections import deque
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray

from trimtab.envs.base import Environment, Options, read_number
from trimtab.envs.dynamics import Floats
from trimtab.settings import Natural

_VOLUME = 0.1  # m³
_FEED = 1000.0  # mol/m³
_FLOW, _FEED_TEMPERATURE = 0.1 / 60, 350.0  # m³/s and K: what the disturbances wander about.
_RATE, _ACTIVATION = 1.2e9, 8750.0  # 1/s and K
_HEATING = 5e4 / 2.39e5  # K for each mol/m³ that reacts.
_COOLING = 5e4 / 60 / (2.39e5 * _VOLUME)  # 1/s

_JACKET = (280.0, 310.0)
_SETPOINTS, _STEPS_OF_A_SETPOINT = (880.0, 940.0), 30
_SECONDS, _SUBSTEPS = 15.0, 30
_TRIP, _SHUTDOWN_COST = 345.0, 100.0
_PERSISTENCE = 0.97


class ReactorOptions(Options):
    dead_time: Natural = 2


class Reactor(Environment):
    """Hold the outlet's concentration at a setpoint by the jacket's temperature.

    The jacket follows `dead_time` steps late. One that is too warm makes the reaction run away,
    and the plant then shuts down.
    """

    def __init__(self, **options: Any) -> None:
        settings = ReactorOptions(**options)
        super().__init__(settings)
        self.observation_space = Dict({name: Box(0.0, np.inf, (1,)) for name in self._readings()})
        self.action_space = Box(*_JACKET, (1,))
        self._dead_time = settings.dead_time

    _concentration = _temperature = _setpoint = _feed_temperature = _flow = 0.0

    def _start(self) -> None:
        draw = self.np_random
        self._concentration, self._temperature = draw.uniform(900, 940), draw.uniform(316, 320)
        self._setpoint, self._steps = draw.uniform(*_SETPOINTS), 0
        self._pipe = deque([sum(_JACKET) / 2] * self._dead_time)
        self._upsets = np.zeros(2)
        self._disturb(persistence=0.0)

    def _disturb(self, persistence: float) -> None:
        fresh = math.sqrt(1 - persistence**2) * self.np_random.standard_normal(2)
        self._upsets = persistence * self._upsets + fresh
        warmer, faster = self._upsets.tolist()
        self._feed_temperature = _FEED_TEMPERATURE + 2.0 * warmer
        self._flow = _FLOW * math.exp(0.04 * faster)

    def _advance(self, action: Any) -> tuple[float, bool]:
        self._pipe.append(Floats.clip(read_number(action), *_JACKET))
        jacket, renewal, tick = self._pipe.popleft(), self._flow / _VOLUME, _SECONDS / _SUBSTEPS
        for _ in range(_SUBSTEPS):
            left, heat = self._concentration, self._temperature
            reacting = _RATE * math.exp(-_ACTIVATION / heat) * left
            carried = renewal * (self._feed_temperature - heat) + _COOLING * (jacket - heat)
            self._concentration += tick * (renewal * (_FEED - left) - reacting)
            self._temperature += tick * (carried + _HEATING * reacting)
            if self._temperature > _TRIP:
                return -_SHUTDOWN_COST, True
        reward = -abs(self._concentration - self._setpoint) / 100
        self._steps += 1
        if self._steps % _STEPS_OF_A_SETPOINT == 0:
            self._setpoint = self.np_random.uniform(*_SETPOINTS)
        self._disturb(_PERSISTENCE)
        return reward, False

    def _readings(self) -> dict[str, float]:
        return {
            "concentration": self._concentration,
            "feed_flow": self._flow,
            "feed_temperature": self._feed_temperature,
            "setpoint": self._setpoint,
            "temperature": self._temperature,
        }

    def _observe(self) -> dict[str, NDArray[np.float32]]:
        return {name: np.array([x], np.float32) for name, x in self._readings().items()}
