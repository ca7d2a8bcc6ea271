"""An agent from a host's config file: a new one, or with `run.resume` the latest checkpoint's."""

from functools import partial
from pathlib import Path
from typing import Any

from trimtab.agent.agent import Agent
from trimtab.config.changes import Change
from trimtab.config.config import Config, open_config
from trimtab.config.config_file import ConfigFile
from trimtab.config.run_settings import RunSettings
from trimtab.errors import ConfigError
from trimtab.files.archive import as_path
from trimtab.jobs.resuming import resume, start_afresh
from trimtab.learning.hindsight import require_goal_tolerance
from trimtab.native.journal import bring_up_to_date
from trimtab.native.slots import Slot, saved_slots
from trimtab.ranks import Ranks
from trimtab.spaces.spec import Spec

_NEED_A_FOLDER = ("resume", "tensorboard", "checkpoint_every", "checkpoint_seconds")


def create_agent(
    file: ConfigFile, overrides: dict[str, Any], ranks: Ranks, *, fortran: bool
) -> tuple[Agent, Path | None]:
    """The agent, and the checkpoint that it comes from, if any. Collective."""
    with ranks.together(), open_config(file.path, overrides, Config) as given:
        slot = _to_resume(given.run) if ranks.rank == 0 else None
        config = given.resolve()
        require_goal_tolerance(config.algorithm, "the C and Fortran library")
        if fortran and "order" not in given.model_fields_set:
            refuse_unstated_order(config.observation, config.action)
    if (slot := ranks.from_root(slot)) is None:
        return Agent.from_config(file.path, overrides=overrides, comm=ranks.comm), None
    bring_up_to_date(slot, ranks)
    agent, _ = resume(slot.checkpoint, given, ranks, partial(_another_run, slot.checkpoint))
    start_afresh(agent, ranks)  # The host cannot know at which step the checkpoint was written.
    return agent, slot.checkpoint


def _to_resume(run: RunSettings) -> Slot | None:
    if not run.out:
        for key in _NEED_A_FOLDER:
            if getattr(run, key):
                raise ConfigError("this needs a folder. Add `out: DIR` to `run`.", ("run", key))
        return None
    slots = saved_slots(as_path(run.out).absolute()) if run.resume else []
    return slots[-1] if slots else None


def _another_run(checkpoint: Path, change: Change) -> str:
    return (
        f"run.resume: {checkpoint} is another run's: this config would change {change}. "
        "Choose another `run.out`, or load that file with overrides."
    )


def refuse_unstated_order(observation: Any, action: Any) -> None:
    for key, space in (("observation", observation), ("action", action)):
        if any(len(leaf.shape) > 1 for leaf in Spec(space, key).leaves):
            raise ConfigError(
                "a shape of rank 2 or more needs its axis order. Add `order: fortran` if "
                "shapes are written as Fortran declares them, or else `order: c`.",
                (key,),
            )
