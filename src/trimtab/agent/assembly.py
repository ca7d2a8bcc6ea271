"""Builds the model and the trainer that an algorithm needs. JAX is imported only here, late."""

from typing import Any

from trimtab.agent.config import Config
from trimtab.agent.engine import Model, Trainer, Workshop
from trimtab.agent.tables import TableModel
from trimtab.agent.tables_trainer import CHOSEN, TableTrainer
from trimtab.algorithms.table_family import TableAlgorithm
from trimtab.spaces.problem import Problem


def build_model(config: Config, problem: Problem) -> Model:
    if isinstance(config.algorithm, TableAlgorithm):
        return TableModel(config.algorithm, problem, config)
    from trimtab.agent.networks import Networks

    algorithm: Any = config.algorithm
    return Networks(algorithm, problem, config)


def store_columns(algorithm: Any, model: Model) -> dict[str, int]:
    """The widths of the algorithm's own columns in the store."""
    return {
        "notes": model.notes_size,
        "memory": model.carry_size if model.remembers else 0,
        "priority": int(getattr(algorithm, "prioritized", False)),
        CHOSEN: int(getattr(algorithm, "waits_for_action", False)),
    }


def learns_once(algorithm: Any) -> bool:
    """Whether it learns from each step once, so that the store must keep each until then."""
    return not hasattr(algorithm, "learning_starts")


def build_trainer(algorithm: Any, model: Any, shop: Workshop) -> Trainer:
    if isinstance(model, TableModel):
        return TableTrainer(model, shop)
    from trimtab.agent.replay import ReplayTrainer
    from trimtab.agent.rollouts import RolloutTrainer

    return (RolloutTrainer if learns_once(algorithm) else ReplayTrainer)(model, algorithm, shop)
