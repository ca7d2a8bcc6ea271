"""Compiled simulators that can hand over their state. Each is used only if it is loaded already."""

import sys
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from trimtab.spaces.spec import Array

MUJOCO_MODEL = "mujoco._structs:MjModel"
# MuJoCo works these out during a step, and Gymnasium's tasks read them before the next one.
_MUJOCO_POSITIONS = ("xpos", "xipos", "xquat", "xmat", "site_xpos", "geom_xpos")


class Simulator(NamedTuple):
    get: Callable[[Any], Any]
    set: Callable[[Any, Any], None]


def model_checksum(model: Any) -> int:
    mujoco = sys.modules["mujoco"]
    buffer = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return zlib.crc32(buffer.data)


def _get_mujoco(data: Any) -> dict[str, Array]:
    mujoco = sys.modules["mujoco"]
    everything = mujoco.mjtState.mjSTATE_INTEGRATION
    state = np.empty(mujoco.mj_stateSize(data.model, everything))
    mujoco.mj_getState(data.model, data, state, everything)
    return {"state": state} | {name: getattr(data, name).copy() for name in _MUJOCO_POSITIONS}


def _set_mujoco(data: Any, saved: dict[str, Array]) -> None:
    mujoco = sys.modules["mujoco"]
    arguments = data.model, data, saved["state"], mujoco.mjtState.mjSTATE_INTEGRATION
    mujoco.mj_setState(*arguments)
    mujoco.mj_forward(data.model, data)
    mujoco.mj_setState(*arguments)  # The forward pass may have moved the solver's warm start.
    for name in _MUJOCO_POSITIONS:
        getattr(data, name)[...] = saved[name]


def _get_atari(emulator: Any) -> Any:
    return emulator.cloneState(include_rng=True).__getstate__()


def _set_atari(emulator: Any, saved: Any) -> None:
    kind = sys.modules["ale_py"].ALEState
    (state := kind.__new__(kind)).__setstate__(saved)
    emulator.restoreState(state)


SIMULATORS = {
    "mujoco._structs:MjData": Simulator(_get_mujoco, _set_mujoco),
    "ale_py._ale_py:ALEInterface": Simulator(_get_atari, _set_atari),
}
