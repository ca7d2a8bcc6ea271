"""What the trainers of network-based algorithms share."""

from collections.abc import Callable
from typing import Any

from trimtab.learning.descent import AVERAGING
from trimtab.learning.engine import Now
from trimtab.learning.guidance import IMITATING, Guidance
from trimtab.learning.model import Listener, Trainer, TrainingContext
from trimtab.learning.neural_model import NeuralModel
from trimtab.learning.optimization import Optimization

NO_WHOLE_STEP = (
    "the store has lost the start of its episode, and none of the steps that are left has all the "
    "observations before it that the agent looks back on. Record a longer one."
)
_OFFLINE_REPORTS = 20
_IMITATION_RATE = 3e-3


class NeuralTrainer(Trainer):
    def __init__(self, model: NeuralModel, context: TrainingContext, *, errors: bool) -> None:
        self._model, self._normalizers, self._context = model, model.normalizers, context
        self.optimization = Optimization(
            model.engine, context.progress, context.ranks, errors=errors
        )

    def _metrics(self) -> dict[str, float]:
        costs, unit = self._normalizers.costs, self._normalizers.reward_unit
        return self.optimization.take_metrics(unit) | (costs.metrics if costs else {})

    def _move_price(self, patience: int) -> None:
        if (costs := self._normalizers.costs) is not None:
            costs.move(self._context.ranks, self._context.progress.updates, patience)

    def _offline(
        self, run: Callable[[int, Now], int], updates: int, guidance: Guidance, listen: Listener
    ) -> dict[str, float]:
        """`run` takes at most so many steps, and says how many. The rates fall evenly to 0."""
        progress, problem, done = self._context.progress, self._context.problem, 0
        progress.guide(progress.updates)
        now, metrics = {**progress.scheduled(), AVERAGING: 1.0}, dict[str, float]()
        rates = {name: rate for name, rate in now.items() if name.endswith("learning_rate")}
        settings: Any = progress.algorithm
        usual = settings.learning_rate == type(settings).model_fields["learning_rate"].default
        # A default rate is made for the noisy gradients of rewards, and a copy can bear more.
        if guidance is IMITATING and usual and not problem.images:
            rates["learning_rate"] = max(rates["learning_rate"], _IMITATION_RATE)
        while done < updates:
            left = {name: rate * (1 - done / updates) for name, rate in rates.items()}
            before, done = done, done + run(updates - done, now | left | guidance.now)
            if before * _OFFLINE_REPORTS // updates < done * _OFFLINE_REPORTS // updates:
                metrics = self._metrics() | {"learning_rate": left["learning_rate"]}
                listen(done, updates, metrics)
        progress.guide(progress.updates)
        return metrics
