"""The `run` section of a config file."""

from os import PathLike, fspath
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from trimtab.settings import Count, Natural, Settings


def _as_path(value: Any) -> Any:
    # YAML reads a folder named 42 as a number.
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    return fspath(value) if isinstance(value, PathLike) else value


def _none_as_empty(value: Any) -> Any:
    return {} if value is None else value


class RunSettings(Settings):
    """What `trimtab train` does with the agent. An `Agent` only carries these along.

    Attributes:
        env: A Gymnasium id, or `module:id` for one that importing `module` registers.
        env_options: Keyword arguments for `gymnasium.make`.
        num_envs: Copies of the environment that step together, counted over all MPI ranks.
        steps: Transitions to train for.
        out: The folder for the run's files.
        report_every: Transitions between rows of metrics.csv; by default a hundredth of `steps`.
        eval_episodes: Episodes of the final greedy evaluation; 0 skips it.
        eval_max_steps: Where an evaluation episode is cut off.
    """

    env: Annotated[str, Field(min_length=1)] | None = None
    env_options: Annotated[dict[str, Any], BeforeValidator(_none_as_empty)] = Field(
        default_factory=dict
    )
    num_envs: Count = 1
    steps: Count | None = None
    out: Annotated[str, Field(min_length=1), BeforeValidator(_as_path)] | None = None
    report_every: Count | None = None
    eval_episodes: Natural = 100
    eval_max_steps: Count | None = None
