"""Write an algorithm of your own. docs/extending.md is the guide."""

from trimtab.algorithms.interface import (
    Builder,
    Choice,
    Context,
    Future,
    Later,
    Loss,
    Network,
    Objective,
    Observation,
    OffPolicy,
    OnPolicy,
    Part,
    Past,
    Rollout,
    Sequences,
    Transitions,
)
from trimtab.algorithms.spr import SelfPrediction
from trimtab.schedules import Scheduled

__all__ = [
    "Builder",
    "Choice",
    "Context",
    "Future",
    "Later",
    "Loss",
    "Network",
    "Objective",
    "Observation",
    "OffPolicy",
    "OnPolicy",
    "Part",
    "Past",
    "Rollout",
    "Scheduled",
    "SelfPrediction",
    "Sequences",
    "Transitions",
]
