"""What Gymnasium's wrappers count: an episode's return, and running means for normalising."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv

from trimtab.envs.contract import layers
from trimtab.errors import warn

_RUNNING = ("obs_rms", "return_rms")


def recorded_return(info: Any, own: float, length: int, stream: int | None = None) -> float:
    """The return in `info["episode"]`, from before any wrapper scaled rewards, or else `own`."""
    if not isinstance(info, Mapping):
        return own
    if isinstance(episode := info.get("episode"), Mapping):
        own = _return_in(episode, own, length, stream)
    return recorded_return(info.get("final_info"), own, length, stream)


def _return_in(episode: Mapping[str, Any], own: float, length: int, stream: int | None) -> float:
    def number(key: str) -> float:
        return float(np.asarray(episode[key] if stream is None else episode[key][stream]).item())

    try:
        total, steps = number("r"), number("l") if "l" in episode else length
    except (LookupError, TypeError, ValueError):  # The key is the environment's own.
        return own
    # A stream with no record has a length of 0, and one that was restarted too soon has too little.
    return total if steps >= length and math.isfinite(total) else own


def open_return(env: Any, own: float, stream: int) -> float:
    """As `recorded_return`, for an episode that has not ended."""
    for layer in layers(env, stream):
        if isinstance(layer, wrappers.RecordEpisodeStatistics):
            own = float(layer.episode_returns)
        elif isinstance(layer, wrappers.vector.RecordEpisodeStatistics):
            own = float(layer.episode_returns[stream])
    return own


@contextmanager
def frozen_statistics(env: Any) -> Iterator[None]:
    """Leave the statistics of `NormalizeObservation` and `NormalizeReward` as they are."""
    with ExitStack() as stack:
        for layer in layers(env):
            if isinstance(layer, AsyncVectorEnv):
                # A worker's inner wrappers cannot be switched off from here, only put back.
                for name in _RUNNING:
                    if all(layer.call("has_wrapper_attr", name)):
                        stack.callback(layer.set_attr, name, list(layer.get_attr(name)))
            elif vars(layer).get("_update_running_mean"):
                if getattr(vars(layer).get("obs_rms"), "count", 1) < 1:
                    warn(
                        "the environment's NormalizeObservation has no statistics yet, so it "
                        "scales observations unlike in training. Give it the training wrapper's "
                        "obs_rms, or use the agent's normalize_observations instead."
                    )
                else:
                    layer.update_running_mean = False
                    stack.callback(setattr, layer, "update_running_mean", True)
        yield
