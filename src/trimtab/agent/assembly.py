"""Builds the model and the trainer that an algorithm needs. JAX is imported only here, late."""

from typing import Any

from trimtab.algorithms.base import HOW_TO_EXTEND, Algorithm
from trimtab.algorithms.table_family import TableAlgorithm
from trimtab.config.config import Config
from trimtab.engines.tables.tables import TableModel
from trimtab.engines.tables.trainer import CHOSEN, TableTrainer
from trimtab.errors import ConfigError
from trimtab.learning.engine import Model, Trainer, TrainingContext
from trimtab.spaces.problem import Problem


def build_model(config: Config, problem: Problem) -> Model:
    if isinstance(config.algorithm, TableAlgorithm):
        return TableModel(config.algorithm, problem, config)
    from trimtab.algorithms.families import Neural
    from trimtab.engines.xla.networks import Networks

    if not isinstance(algorithm := config.algorithm, Neural):
        reason = f"{type(algorithm).__name__} has no way to act or learn. {HOW_TO_EXTEND}"
        raise ConfigError(reason, ("algorithm",))
    return Networks(algorithm, problem, config)


def store_columns(algorithm: Algorithm, model: Model) -> dict[str, int]:
    """The widths of the algorithm's own columns in the store."""
    return {
        "notes": model.notes_size,
        "memory": model.carry_size if model.remembers else 0,
        "priority": int(algorithm.draws_by_priority),
        CHOSEN: int(algorithm.waits_for_action),
    }


def build_trainer(algorithm: Any, model: Any, shop: TrainingContext) -> Trainer:
    if isinstance(model, TableModel):
        return TableTrainer(model, shop)
    from trimtab.learning.replay import ReplayTrainer
    from trimtab.learning.rollouts import RolloutTrainer

    return (RolloutTrainer if algorithm.learns_once else ReplayTrainer)(model, algorithm, shop)
