"""A new agent that starts from a Stable-Baselines3 model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab.agent.core import Core
from trimtab.agent.queries import Queries
from trimtab.agent.weights import start_core
from trimtab.config.config import Config, open_config
from trimtab.errors import ConfigError
from trimtab.learning.normalizers import LIMIT
from trimtab.maths.moments import Moments
from trimtab.nets.imported import sample_of
from trimtab.pytorch.sb3 import Reading
from trimtab.ranks import Ranks

_FOR_EVER = 10**15
"""Statistics of so many samples never move, so the trained weights suit the user's VecNormalize."""
_CHECKED, _TOLERANCE = 16, 1e-3


def start_from_sb3(model: Any, normalize: Any, overrides: Mapping[str, Any], ranks: Ranks) -> Core:
    reading = Reading(model, normalize, LIMIT)
    with open_config(reading.config(), overrides, Config) as config:
        core = start_core(config, ranks)
    normalizers, leaves = core.model.normalizers, core.problem.observation.leaves
    for position, running in normalizers.leaves.items():
        if (scaling := reading.scalings.get(leaves[position].name)) is not None:
            running.use(Moments(_FOR_EVER, np.array(scaling[0]), _FOR_EVER * scaling[1]))
    if reading.reward_unit is not None and normalizers.returns is not None:
        spread = np.array(_FOR_EVER * reading.reward_unit**2)
        normalizers.returns.use(Moments(_FOR_EVER, np.zeros(()), spread))
    core.progress.random_warm_up = not model.num_timesteps
    _check_acts_alike(core, reading)
    return core


def _check_acts_alike(core: Core, reading: Reading) -> None:
    """A subclass of a policy may act in some way of its own, which its layers do not show."""
    spec, rng = core.problem.observation, np.random.default_rng(0)
    arrays = [sample_of(leaf, (_CHECKED,), rng) for leaf in spec.leaves]
    for position, leaf in enumerate(spec.leaves):
        if (scaling := reading.scalings.get(leaf.name)) is not None and leaf.dtype.kind == "f":
            usual = rng.normal(scaling[0], np.sqrt(scaling[1]), arrays[position].shape)
            arrays[position] = usual.clip(leaf.low, leaf.high).astype(leaf.dtype)
    obs, code = spec.nest(arrays), core.problem.code
    ours = Queries(core).predict(obs, False, 0, False)
    gaps = np.abs(code.encode([ours]) - code.encode([reading.actions(obs).reshape(ours.shape)]))
    # Rounding may tip a near tie between two choices.
    if (gaps.max(axis=1) > _TOLERANCE).sum() > bool(code.discrete):
        raise ConfigError(
            f"from_sb3: the model's {type(reading.model.policy).__name__} acts otherwise than the "
            "agent would. It may override `_predict`, or `overrides` may have changed its inputs."
        )
