"""The `run` section of a config file."""

import math
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

from trimtab.errors import ConfigError
from trimtab.settings import (
    Count,
    Deliberate,
    FileName,
    FixedByRun,
    Natural,
    Positive,
    Settings,
    as_number,
)

MAY_BE_BLANK = BeforeValidator(lambda section: {} if section is None else section)


def _as_line(value: Any) -> float | str | None:
    if value is None or (isinstance(value, str) and ":" in value):
        return value
    with suppress(ConfigError):
        if isinstance(number := as_number(value), int | float) and math.isfinite(number):
            return float(number)
    raise ConfigError(f"expected a return, or a controller as FILE.py:NAME; got {value!r:.80}.")


_Options = Annotated[dict[str, Any], MAY_BE_BLANK]


class RunSettings(Settings):
    """What the commands and the C library do with the agent, which only carries these along.

    Attributes:
        env: A Gymnasium id, a class as `file.py:NAME`, or `module:id` for an id that importing
            `module` registers.
        env_options: Its keyword arguments.
        num_envs: Copies of the environment that step together, counted over all MPI ranks.
        steps: Transitions to train for.
        out: The folder for the run's files.
        resume: Continue from the checkpoint in `out`, if there is one.
        seeds: How many runs to train, with consecutive seeds and a folder each.
        report_every: Transitions between rows of metrics.csv; by default a hundredth of `steps`.
        tensorboard: Write the rows as TensorBoard events too.
        checkpoint_every: Transitions between checkpoints.
        checkpoint_seconds: The longest time between checkpoints. If it is unset, `trimtab train`
            takes 300, or 20 times as long as the last save took if that is more.
        eval_every: Transitions between interim evaluations, whose best policy is kept.
        interim_eval_episodes: Episodes of each of those.
        eval_episodes: Episodes of the final greedy evaluation; 0 skips it.
        eval_env_options: Laid over `env_options` for every evaluation.
        eval_max_steps: Where an evaluation episode is cut off.
        to_beat: A return that reports and plots show as a line. Or a controller, as
            `file.py:NAME`, which plays the final evaluation's episodes to give that.
        listen: Where `trimtab serve` listens, as HOST or HOST:PORT. By default, on 127.0.0.1.
        client_timeout: The seconds after which a server and a client take each other for gone,
            if the other's process does not answer. Time between calls does not count.
        max_lag: A served on-policy agent learns from a step only if at most so many rollouts
            were begun between its action and its outcome.
    """

    env: Annotated[str | None, Field(min_length=1), FixedByRun] = None
    env_options: Annotated[_Options, Deliberate] = Field(default_factory=dict)
    num_envs: Annotated[Count, Deliberate] = 1
    steps: Count | None = None
    out: FileName | None = None
    resume: bool = False
    seeds: Count = 1
    report_every: Count | None = None
    tensorboard: bool = False
    checkpoint_every: Count | None = None
    checkpoint_seconds: Positive | None = None
    eval_every: Count | None = None
    interim_eval_episodes: Count = 10
    eval_episodes: Natural = 100
    eval_env_options: _Options = Field(default_factory=dict)
    eval_max_steps: Count | None = None
    to_beat: Annotated[float | str | None, PlainValidator(_as_line)] = None
    listen: Annotated[str, Field(min_length=1)] | None = None
    client_timeout: Positive = 30.0
    max_lag: Natural = 1
