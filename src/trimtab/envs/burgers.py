"""Burgers' equation with a noisy inlet, by the rules of Beacon (Viquerat et al., 2024)."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from trimtab.envs.base import Environment, Options, read_number
from trimtab.envs.dynamics import Floats
from trimtab.settings import NonNegative

_POINTS, _ACTUATOR, _PROBES = 500, 250, 5
_SPACING, _TIME_STEP, _SUBSTEPS = 0.004, 0.0008, 62
_STREAM = 0.5
_STRENGTH = 10.0


class BurgersOptions(Options):
    noise: NonNegative = 0.1


class Burgers(Environment):
    """Cancel the waves that pass an actuator, seeing only the five points before it.

    The reward counts every point downstream, so an action goes on paying for some 40 steps.
    """

    def __init__(self, **options: Any) -> None:
        settings = BurgersOptions(**options)
        super().__init__(settings)
        self.observation_space = Box(-np.inf, np.inf, (_PROBES,))
        self.action_space = Box(-1.0, 1.0, (1,))
        self._noise = settings.noise
        self._start()

    def _start(self) -> None:
        self.velocity = np.full(_POINTS, _STREAM)
        self._earlier = self.velocity.copy()

    def _advance(self, action: Any) -> tuple[float, bool]:
        force = _STRENGTH * Floats.clip(read_number(action), -1.0, 1.0)
        inlet = _STREAM + self.np_random.uniform(-self._noise, self._noise)
        u, earlier, faces = self.velocity, self._earlier, np.empty(_POINTS - 1)
        faces[0] = inlet
        for _ in range(_SUBSTEPS):
            u[0], u[-1] = inlet, u[-2]
            rise = u[1:] - u[:-1]
            # Van Leer's limiter, of which half is r / (1 + r) for a positive ratio r.
            ratio = np.maximum(rise[:-1] / (rise[1:] + 1e-8), 0.0)
            faces[1:] = u[1:-1] + ratio / (1 + ratio) * rise[1:]
            loss = u[1:-1] * (faces[1:] - faces[:-1]) / _SPACING
            loss[_ACTUATOR - 1] += force
            earlier[1:-1] = (4 * u[1:-1] - earlier[1:-1] - 2 * _TIME_STEP * loss) / 3
            earlier[-1] = u[-1]
            u, earlier = earlier, u
        self.velocity, self._earlier = u, earlier
        return -_SPACING * float(np.abs(u[_ACTUATOR:] - _STREAM).sum()), False

    def _observe(self) -> NDArray[np.float32]:
        return self.velocity[_ACTUATOR - _PROBES : _ACTUATOR].astype(np.float32)
