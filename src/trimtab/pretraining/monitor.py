"""An encoder's losses and inverse model on held-out steps, and the signs of a collapse."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trimtab.algorithms.sgi import Windows
from trimtab.data.segments import Segments
from trimtab.maths.latents import effective_rank
from trimtab.pretraining.batches import Batches
from trimtab.spaces.spec import Array

_MOST_WINDOWS = 2048
_MOST_LATENTS = 512
_LEAST_SPREAD, _LEAST_SHARE, _LEAST_RANK = 1e-3, 0.1, 2
_CLEAR_GAIN = 0.1

Measure = Callable[[Windows, np.random.Generator], tuple[Mapping[str, Any], Mapping[str, Any]]]


def evaluate(
    batches: Batches, measure: Measure, size: int, rng: np.random.Generator
) -> tuple[dict[str, float], dict[str, Array]]:
    """The figures of a report, and what standardises the projection.

    Equal generators give equal windows and goals, so that reports can be compared.
    """
    metrics = {}
    if len(batches.held_out):
        seen = _sample(batches, batches.held_out, _MOST_WINDOWS, measure, size, rng)
        losses = {name: float(x.mean()) for name, x in seen.items() if name.endswith("loss")}
        metrics = {f"held_out_{name}": x for name, x in (losses | _inverse_scores(seen)).items()}
    # A few held-out steps may be alike whatever the encoder does.
    seen = _sample(batches, batches.training, _MOST_LATENTS, measure, size, rng)
    mean, variance = seen["projected"].mean(axis=0), seen["projected"].var(axis=0)
    scale = np.float32(variance.mean() + 1e-10) ** -0.5
    return metrics | latent_health(seen["latent"]), {"mean": mean, "scale": np.array(scale)}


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

    The spread is the root of 1 less their mean cosine. Both are 0 if all the latents are alike.
    """
    if not np.isfinite(latents).all():
        return {"latent_spread": np.nan, "latent_rank": np.nan}
    lengths = np.linalg.norm(latents.astype(np.float64), axis=1, keepdims=True)
    directions = latents / np.maximum(lengths, 1e-12)
    spread = np.sqrt(directions.var(axis=0).sum())
    return {"latent_spread": float(spread), "latent_rank": float(effective_rank(directions))}


def collapse(first: Mapping[str, float], latest: Mapping[str, float]) -> str | None:
    """Why the latest report shows that the encoder hardly tells observations apart, if it does.

    Few axes may be all that a task has, and a common background hides a wide spread. So an encoder
    whose latents still give the actions away has not collapsed.
    """
    spread, rank = latest["latent_spread"], latest["latent_rank"]
    is_narrow = spread < max(_LEAST_SPREAD, _LEAST_SHARE * first["latent_spread"])
    is_flat = rank < min(_LEAST_RANK, _LEAST_SHARE * first["latent_rank"])
    gain = latest.get("held_out_accuracy", 0) - latest.get("held_out_chance", 0)
    if (
        not (is_narrow or is_flat)
        or max(gain, 1 - latest.get("held_out_action_error", 1)) > _CLEAR_GAIN
    ):
        return None
    cure = (
        "It never told them apart: if they vary little about a large mean, set "
        "normalize_observations=True."
        if first["latent_spread"] < _LEAST_SPREAD
        else "Raise `inverse_weight`, or lower `learning_rate` or `spr_tau`."
    )
    return (
        f"the encoder has collapsed: it hardly tells observations apart. In "
        f"{latest['updates']:,.0f} updates, its latents' spread went from "
        f"{first['latent_spread']:.2g} to {spread:.2g}, and their rank from "
        f"{first['latent_rank']:.3g} to {rank:.3g}. {cure}"
    )
