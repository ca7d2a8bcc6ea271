"""Builds the model and the trainer that an algorithm needs. JAX is imported only here, late."""

from typing import TYPE_CHECKING, Any

import numpy as np

from trimtab.algorithms.base import Algorithm
from trimtab.algorithms.table_family import TableAlgorithm
from trimtab.config.config import Config
from trimtab.data.ranges import Ranges
from trimtab.data.ring import COST
from trimtab.engines.tables.tables import TableModel
from trimtab.engines.tables.trainer import CHOSEN, TableTrainer
from trimtab.errors import ConfigError
from trimtab.learning.model import Model, Trainer, TrainingContext
from trimtab.learning.normalizers import Normalizers
from trimtab.spaces.problem import Problem

if TYPE_CHECKING:
    from trimtab.learning.engine import Engine


def build_model(config: Config, problem: Problem) -> Model:
    if isinstance(config.algorithm, TableAlgorithm):
        return TableModel(config.algorithm, problem, config)
    from trimtab.learning.neural_model import NeuralModel

    rng = np.random.default_rng(config.seed)
    engine = build_engine(
        config.algorithm, problem, config.encoder, rng, config.device, config.engine
    )
    normalizers = Normalizers(
        problem,
        observations=config.normalize_observations,
        rewards=config.normalize_rewards is True,
        cost_limit=config.cost_limit,
        hindsight=bool(getattr(config.algorithm, "hindsight", 0)),
    )
    return NeuralModel(engine, problem, normalizers)


def build_engine(
    settings: Any,
    problem: Problem,
    encoder: Any,
    rng: np.random.Generator,
    device: str | None,
    engine: str = "auto",
) -> "Engine":
    from trimtab.engines.simd.engine import SimdEngine, is_quicker, objection
    from trimtab.engines.xla.devices import find_device, refuse_if_forked
    from trimtab.engines.xla.engine import XlaEngine
    from trimtab.learning.programs import programs_for

    refuse_if_forked()  # Before a user's module is built, which may run JAX.
    programs, weights = programs_for(settings, problem, encoder, rng)
    if engine == "xla":
        return XlaEngine(programs, weights, device)
    modules = programs.unpack(weights)
    if engine == "simd" or is_quicker(programs, modules):
        if (reason := objection(programs, modules, find_device(device))) is None:
            return SimdEngine(programs, weights, device, asked_for=engine == "simd")
        if engine == "simd":
            raise ConfigError(f"simd cannot run this agent: {reason}", ("engine",))
    return XlaEngine(programs, weights, device)


def no_ranges(config: Config, problem: Problem) -> Ranges:
    """Those of an agent that has seen nothing. A table takes no notice of real values."""
    return Ranges({}) if isinstance(config.algorithm, TableAlgorithm) else Ranges.empty(problem)


def store_columns(algorithm: Algorithm, model: Model) -> dict[str, int]:
    """The widths of the algorithm's own columns in the store."""
    return {
        "notes": model.notes_size,
        "memory": model.carry_size if model.remembers else 0,
        "priority": int(algorithm.draws_by_priority),
        "error": int(algorithm.keeps_errors),
        COST: int(model.normalizers.costs is not None),
        CHOSEN: int(algorithm.waits_for_action),
    }


def build_trainer(algorithm: Any, model: Any, context: TrainingContext) -> Trainer:
    if isinstance(model, TableModel):
        return TableTrainer(model, context)
    from trimtab.learning.replay_trainer import ReplayTrainer
    from trimtab.learning.rollout_trainer import RolloutTrainer

    return (RolloutTrainer if algorithm.learns_once else ReplayTrainer)(model, context)
