"""The exploration of DDPG and TD3. Trimtab measures action noise in halves of the range."""

import math
from typing import Any

from trimtab.torchfort import keys
from trimtab.torchfort.source import Block, tidy

NOISES: dict[str, type[keys.Noise]] = {
    "space_noise": keys.Noise,
    "space_noise_ou": keys.CorrelatedNoise,
    "parameter_noise": keys.Noise,
    "parameter_noise_ou": keys.CorrelatedNoise,
}


def noise_settings(actor: Block[keys.Noise]) -> dict[str, Any]:
    given, on_weights = actor.keys, actor.type.startswith("parameter")
    half_range = 1.0 if on_weights else (given.a_high - given.a_low) / 2
    settings, spread = _correlation(actor)
    settings["noise_sigma"] = tidy(spread * given.sigma_explore / half_range)
    if given.adaptive:
        actor.drop("adaptive", "The noise has a fixed size. `noise_sigma` may be a schedule.")
    if on_weights:
        for key in ("sigma_train", "clip"):
            actor.drop(key, "Target noise is on actions, never on weights. See `target_noise`.")
        return settings | {"noise_on": "parameters"}
    if half_range != 1:
        for key in ("sigma_explore", "sigma_train", "clip"):
            actor.differs(
                key, f"Actions are scaled to [-1, 1], so it is divided by {half_range:g}."
            )
    settings["target_noise"] = tidy(spread * given.sigma_train / half_range)
    if given.sigma_train:
        settings["target_noise_clip"] = tidy(given.clip / half_range) if given.clip > 0 else None
    return settings


def _correlation(actor: Block[keys.Noise]) -> tuple[dict[str, Any], float]:
    """Settings for Ornstein-Uhlenbeck noise, and its lasting deviation for a σ of 1."""
    if not isinstance(given := actor.keys, keys.CorrelatedNoise):
        return {}, 1.0
    theta = tidy(given.xi * given.dt)
    if not 0 < theta <= 1:
        for key in ("xi", "dt"):
            actor.drop(key, f"xi × dt is {theta:g}, and `noise_theta` must be above 0, up to 1.")
        return {"noise": "ou"}, 1.0
    # Each step keeps 1 - θ of the noise, and adds a variance of σ² dt.
    spread = math.sqrt(given.dt / (theta * (2 - theta)))
    actor.differs(
        "type",
        f"Sigmas are now the lasting deviation, {spread:.3g} times TorchFort's. The noise starts "
        "afresh with each episode, and the target's is not correlated.",
    )
    return {"noise": "ou", "noise_theta": theta}, spread
