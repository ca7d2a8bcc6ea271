"""Two policies that any learner should beat: acting at random, and doing nothing."""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Env

from trimtab.envs.adapters import spaces_of
from trimtab.envs.adapters.batched import as_vector
from trimtab.envs.adapters.masks import observed_mask, showing_mask
from trimtab.envs.adapters.stand_ins import with_fixed_leaves
from trimtab.errors import ContractError, summary_of
from trimtab.learning.sizing import counted
from trimtab.runs.evaluation import Evaluation, evaluate
from trimtab.runs.progress import return_text
from trimtab.spaces.actuator import nearest_zero
from trimtab.spaces.spec import Spec
from trimtab.spaces.structure import Structure

RANDOM, NOTHING = "random actions", "doing nothing"
_MOST_EPISODES, _LEAST_LIMIT = 10, 200


def plain_policy(
    env: Any, mask: str | None, rng: np.random.Generator | None
) -> Callable[[Any], Any]:
    """Uniform over the actions that the mask allows. With no `rng`, the legal one nearest 0."""
    space = deepcopy(spaces_of(as_vector(env))[1])
    spec, splitter = Spec(space, "action"), Structure(space, "action")
    if rng is not None:
        space.seed(int(rng.integers(2**31)))

    def unmasked(_: Any) -> Any:
        return space.sample() if rng else spec.nest([nearest_zero(x)[()] for x in spec.leaves])

    def draw(obs: Any) -> Any:
        for key in str(mask).split("/"):
            obs = obs[int(key) if isinstance(obs, tuple) else key]
        flags, start = np.ravel(obs), 0
        values = splitter.split(unmasked(obs))
        for place, leaf in enumerate(spec.leaves):
            if leaf.discrete:
                choices = []
                for count, low in zip(leaf.counts, leaf.low.ravel(), strict=True):
                    if not len(legal := low + np.flatnonzero(flags[start : start + count])):
                        raise ContractError("the action mask allows no action.")
                    choices.append(rng.choice(legal) if rng else legal[np.abs(legal).argmin()])
                    start += count
                values[place] = np.reshape(choices, leaf.shape).astype(leaf.dtype)[()]
        return spec.nest(values)

    return unmasked if mask is None else draw


def _baselines(
    make: Callable[[], Env[Any, Any]], episodes: int, seed: int, limit: int
) -> dict[str, float | str]:
    """The mean return of each, or why it has none: a simulation may not survive such actions."""
    found: dict[str, float | str] = {}
    for name, rng in ((RANDOM, np.random.default_rng([seed, 1])), (NOTHING, None)):
        try:
            with closing(with_fixed_leaves(showing_mask(make()))) as env:
                policy = plain_policy(env, observed_mask(env), rng)
                found[name] = evaluate(policy, env, episodes, seed=seed, max_steps=limit).mean
        except Exception as error:
            found[name] = failure_text(error)
    return found


def failure_text(error: Exception) -> str:
    return f"failed ({summary_of(error)})"


def baselines_text(found: dict[str, float | str]) -> str:
    return ", ".join(
        f"{name} {x if isinstance(x, str) else return_text(x)}" for name, x in found.items()
    )


def judged(
    result: Evaluation, make: Callable[[], Env[Any, Any]], seed: int
) -> tuple[str, str | None]:
    """The baselines on the first episodes of an evaluation, and a complaint if it is no better.

    Their episodes may be twice as long as its own, which is enough to tell and bounds their cost.
    """
    returns, longest = result.returns[:_MOST_EPISODES], int(result.lengths.max())
    limit = longest if result.cut_off.any() else max(2 * longest, _LEAST_LIMIT)
    found, ours = _baselines(make, len(returns), seed, limit), float(returns.mean())
    text = f"{baselines_text(found | {'the agent': ours})}, over {counted(len(returns), 'episode')}"
    unbeaten = [name for name, x in found.items() if not isinstance(x, str) and not ours > x]
    if len(unbeaten) == len(found):
        return text, f"the agent beats neither {RANDOM} nor {NOTHING}."
    return text, f"the agent does not beat {unbeaten[0]}." if unbeaten else None
