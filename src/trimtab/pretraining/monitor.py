"""An encoder's losses and inverse model on held-out steps, and the signs of a collapse."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trimtab.algorithms.sgi import Windows
from trimtab.data.segments import Segments
from trimtab.pretraining.batches import Batches
from trimtab.spaces.spec import Array

_MOST_WINDOWS = 2048
_MOST_LATENTS = 512
# An encoder has collapsed if its spread is this small, or has shrunk to this share of the first.
_LEAST_SPREAD, _LEAST_SHARE = 1e-3, 0.1

Measure = Callable[[Windows, np.random.Generator], tuple[Mapping[str, Any], Mapping[str, Any]]]


def evaluate(
    batches: Batches, measure: Measure, size: int, rng: np.random.Generator
) -> dict[str, float]:
    """Equal generators give equal windows and goals, so that reports can be compared."""
    metrics = {}
    if len(batches.held_out):
        seen = _sample(batches, batches.held_out, _MOST_WINDOWS, measure, size, rng)
        losses = {name: float(x.mean()) for name, x in seen.items() if name.endswith("loss")}
        metrics = {f"held_out_{name}": x for name, x in (losses | _inverse_scores(seen)).items()}
    # A few held-out steps may be alike whatever the encoder does.
    seen = _sample(batches, batches.training, _MOST_LATENTS, measure, size, rng)
    return metrics | latent_health(seen["latent"])


def _sample(
    batches: Batches,
    segments: Segments,
    most: int,
    measure: Measure,
    size: int,
    rng: np.random.Generator,
) -> dict[str, Array]:
    places = rng.choice(len(segments), count := min(len(segments), most), replace=False)
    parts: list[dict[str, Any]] = []
    # The last batch is filled up from the first, since latents are standardised over a batch.
    for chunk in np.resize(places, (-(-count // size), size)):
        batch = batches.windows(segments, chunk, rng)
        losses, details = measure(batch, rng)
        parts.append({**losses, **details, **_first_steps(batch, batches.problem.actor_inputs)})
    return {name: np.concatenate([part[name] for part in parts])[:count] for name in parts[0]}


def _first_steps(batch: Windows, positions: Sequence[int]) -> dict[str, Any]:
    newest = [np.asarray(batch.obs[position])[:, :2, -1] for position in positions]
    changes = [(x[:, 0] != x[:, 1]).reshape(len(x), x[0, 0].size).any(axis=1) for x in newest]
    return {
        "action": batch.action[:, 0],
        "used": batch.used[:, 0],
        "moved": np.any(changes, axis=0),
    }


def _inverse_scores(seen: Mapping[str, Array]) -> dict[str, float]:
    scores = {}
    if (right := seen.get("right")) is not None:
        entries = seen["action"][:, : right.shape[1]].astype(int).T
        scores["accuracy"] = right.mean()
        if seen["moved"].any():
            scores["moving_accuracy"] = right[seen["moved"]].mean()
        scores["chance"] = np.mean([np.bincount(entry).max() / len(entry) for entry in entries])
    if (error := seen.get("error")) is not None:
        reals = seen["action"][:, -error.shape[1] :]
        # The actions are standard scores, so this is the error of always guessing their mean.
        if (plain := np.square(reals).sum()) > 0:
            scores["action_error"] = error.sum() / plain
    return {name: float(score) for name, score in scores.items()}


def latent_health(latents: Array) -> dict[str, float]:
    """How far apart the latents' directions are, and along how many axes they differ.

    The spread is the root of 1 less their mean cosine. The rank is the exponential of the entropy
    of their variance over its principal axes. Both are 0 if all the latents are alike.
    """
    if not np.isfinite(latents).all():
        return {"latent_spread": np.nan, "latent_rank": np.nan}
    lengths = np.linalg.norm(latents.astype(np.float64), axis=1, keepdims=True)
    directions = latents / np.maximum(lengths, 1e-12)
    variances = np.linalg.svdvals(directions - directions.mean(axis=0)) ** 2 / len(latents)
    shares = variances[variances > 1e-14] / max(variances.sum(), 1e-14)
    rank = np.exp(-(shares * np.log(shares)).sum()) if len(shares) else 0.0
    return {"latent_spread": float(np.sqrt(variances.sum())), "latent_rank": float(rank)}


def collapse(first: Mapping[str, float], latest: Mapping[str, float]) -> str | None:
    """A warning, if the latest report shows that the encoder hardly tells observations apart."""
    before, now = first["latent_spread"], latest["latent_spread"]
    if not now < max(_LEAST_SPREAD, _LEAST_SHARE * before):
        return None
    cure = (
        "It never told them apart: if they vary little about a large mean, set "
        "normalize_observations=True."
        if before < _LEAST_SPREAD
        else "Raise `inverse_weight`, or lower `learning_rate` or `spr_tau`."
    )
    return (
        f"the encoder has collapsed: it gives all observations nearly the same latent. Their "
        f"spread is {now:.2g} after {latest['updates']:,.0f} updates, and was {before:.2g}. {cure}"
    )
