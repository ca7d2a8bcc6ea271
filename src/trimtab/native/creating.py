"""An agent from a host's config file: a new one, or with `run.resume` the latest checkpoint's."""

from pathlib import Path
from typing import Any

from trimtab.agent.agent import Agent
from trimtab.agent.stand_in import without_gone_files
from trimtab.config.config import Config, open_config
from trimtab.config.config_file import ConfigFile
from trimtab.config.run_settings import RunSettings
from trimtab.errors import ConfigError
from trimtab.files.archive import as_path
from trimtab.jobs.resuming import changes_for, load_in_place_of, saved_config, start_afresh
from trimtab.native.journal import bring_up_to_date
from trimtab.native.slots import Slot, saved_slots
from trimtab.ranks import Ranks
from trimtab.spaces.spec import Spec

_NEED_A_FOLDER = ("resume", "tensorboard", "checkpoint_every", "checkpoint_seconds")


def create_agent(
    file: ConfigFile, overrides: dict[str, Any], ranks: Ranks, *, fortran: bool
) -> tuple[Agent, Path | None]:
    """The agent, and the checkpoint that it comes from, if any. Collective."""
    given = file.data | overrides
    with ranks.together():
        with open_config(file.path, overrides, Config) as config:
            slot = _to_resume(config.run) if ranks.rank == 0 else None
        if slot := ranks.from_root(slot):
            overrides = overrides | without_gone_files(config, slot.checkpoint)
    agent = Agent.from_config(file.path, overrides=overrides, comm=ranks.comm)
    with ranks.together():
        if fortran and "order" not in given:
            _refuse_unstated_order(agent, file)
    if slot:
        bring_up_to_date(slot, ranks)
        agent = _resumed(agent, slot.checkpoint, ranks, drew_seed=given.get("seed") is None)
    return agent, slot.checkpoint if slot else None


def _to_resume(run: RunSettings) -> Slot | None:
    if not run.out:
        for key in _NEED_A_FOLDER:
            if getattr(run, key):
                raise ConfigError("this needs a folder. Add `out: DIR` to `run`.", ("run", key))
        return None
    slots = saved_slots(as_path(run.out).absolute()) if run.resume else []
    return slots[-1] if slots else None


def _resumed(new: Agent, checkpoint: Path, ranks: Ranks, *, drew_seed: bool) -> Agent:
    with ranks.together():
        changes = changes_for(
            saved_config(checkpoint, new),
            new,
            any_seed=drew_seed,
            deliberate=False,
            refuse=lambda change, _: (
                f"run.resume: {checkpoint} is another run's: this config would change {change}. "
                "Choose another `run.out`, or load that file with overrides."
            ),
        )
    agent = load_in_place_of(new, checkpoint, changes)
    start_afresh(agent, ranks)  # The host cannot know at which step the checkpoint was written.
    return agent


def _refuse_unstated_order(agent: Agent, file: ConfigFile) -> None:
    for key, space in (("observation", agent.observation_space), ("action", agent.action_space)):
        if any(len(leaf.shape) > 1 for leaf in Spec(space, key).leaves):
            with file.located():
                raise ConfigError(
                    "a shape of rank 2 or more needs its axis order. Add `order: fortran` if "
                    "shapes are written as Fortran declares them, or else `order: c`.",
                    (key,),
                )
