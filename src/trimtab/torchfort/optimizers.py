"""Optimisers, and schedules that count optimiser steps turned into ones that count transitions."""

from typing import Any, NamedTuple

from trimtab.settings import Settings
from trimtab.torchfort import keys
from trimtab.torchfort.source import Block, Source, tidy

_OPTIMIZERS: dict[str, type[keys.Optimizer]] = {"adam": keys.Adam, "sgd": keys.SGD}
_SCHEDULERS: dict[str, type[Settings]] = {
    "step": keys.Step,
    "multistep": keys.MultiStep,
    "polynomial": keys.Polynomial,
    "cosine_annealing": keys.Cosine,
    "linear": keys.Linear,
}


class Clock(NamedTuple):
    """Steps come `pace` transitions apart, once `start` transitions have passed."""

    start: int
    pace: float

    def span(self, steps: int) -> int:
        return max(1, round(steps * self.pace))

    def after(self, steps: int) -> int:
        return self.start + self.span(steps)

    def slower(self, times: int) -> "Clock":
        return self._replace(pace=self.pace * times)


class Optimization:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._block = source.block("optimizer", _OPTIMIZERS, also=["general"])
        self._gradients = source.flat(("optimizer", "general"), keys.Gradients)

    def settings(self) -> dict[str, Any]:
        block, given, gradients = self._block, self._block.keys, self._gradients.keys
        optimizer = {"type": block.type} | {
            key: value
            for key, value in given
            if key not in ("learning_rate", "dampening")
            and value != type(given).model_fields[key].default
        }
        if isinstance(given, keys.SGD) and given.dampening:
            block.drop("dampening", "Trimtab's momentum has none.")
        if isinstance(given, keys.SGD) and given.nesterov and not given.momentum:
            block.drop("nesterov", "It needs a momentum.")
            del optimizer["nesterov"]
        if block.has("beta1") != block.has("beta2"):
            alone = "beta1" if block.has("beta1") else "beta2"
            block.differs(alone, "It now takes effect. TorchFort ignores one beta on its own.")
        if gradients.grad_accumulation_steps > 1:
            optimizer["accumulate"] = gradients.grad_accumulation_steps
        if (limit := gradients.max_grad_norm) > 0:
            self._gradients.differs(
                "max_grad_norm", "Each network is clipped on its own; the critics count as one."
            )
        return {"optimizer": optimizer, "max_grad_norm": limit if limit > 0 else None}

    def rate(self, name: str, clock: Clock) -> float | dict[str, Any]:
        """The learning rate under the scheduler `name`. `clock` counts its minibatches."""
        block, rate = self._source.block(name, _SCHEDULERS), self._block.keys.learning_rate
        clock = clock.slower(self._gradients.keys.grad_accumulation_steps)
        schedule = _schedule(block, rate, clock)
        if isinstance(schedule, dict):
            early = f" It starts at once, though learning waits for {clock.start:,} of them."
            block.differs(
                "type",
                f"The schedule counts transitions: {clock.pace:g} for each optimiser step."
                + early * (clock.start > 0 and block.type != "multistep"),
            )
        if isinstance(block.keys, keys.Cosine):
            block.differs("t_max", "The rate then stays at its end. TorchFort's rises again.")
        return schedule


def _schedule(block: Block[Settings], rate: float, clock: Clock) -> float | dict[str, Any]:
    match given := block.keys:
        case keys.Step(gamma=factor) | keys.MultiStep(gamma=factor) if factor >= 1:
            if factor > 1:
                block.drop("gamma", "Trimtab's steps cannot raise a rate, so it stays constant.")
            return rate
        case keys.Step():
            every = clock.span(given.step_size)
            return {"type": "step", "start": rate, "every": every, "factor": given.gamma}
        case keys.MultiStep():
            moments = [clock.after(step) for step in given.milestones]
            return {
                "type": "multistep",
                "start": rate,
                "milestones": moments,
                "factor": given.gamma,
            }
        case keys.Polynomial():
            steps = clock.after(given.total_iters)
            return {"type": "polynomial", "start": rate, "steps": steps, "power": given.power}
        case keys.Cosine():
            steps = clock.after(given.t_max)
            return {"type": "cosine", "start": rate, "end": given.eta_min, "steps": steps}
    assert isinstance(given, keys.Linear)
    start, end = tidy(rate * given.start_factor), tidy(rate * given.end_factor)
    steps = clock.after(given.total_iters)
    return start if start == end else {"type": "linear", "start": start, "end": end, "steps": steps}
