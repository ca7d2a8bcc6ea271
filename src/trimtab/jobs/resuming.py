"""The one rule for resuming: a checkpoint is taken up only by a config of the same run."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trimtab.agent.agent import Agent
from trimtab.agent.imported import torch_files
from trimtab.agent.pretrained import names_code
from trimtab.config.changes import Change, all_of, changes_for
from trimtab.config.config import Config
from trimtab.config.config_file import ConfigFile
from trimtab.config.overrides import Whole, merge
from trimtab.errors import ConfigError
from trimtab.files.archive import open_archive
from trimtab.jobs.folder import CHECKPOINT, CONFIG
from trimtab.jobs.presets import DURATIONS
from trimtab.jobs.saved import imports_code, is_same_env
from trimtab.ranks import Ranks
from trimtab.settings import Deliberate, Free
from trimtab.team.config import TeamConfig
from trimtab.team.team import Team

_MAY_NAME_CODE = {"algorithm", "encoder", "critic_encoder"}

Refusal = Callable[[Change], str]
"""The message for a change that would make it another run."""


def resume(
    checkpoint: Path, wanted: Config, ranks: Ranks, refusal: Refusal, *, deliberate: bool = False
) -> tuple[Any, list[Change]]:
    """The saved agent or team, with the changes that a config asks for. Collective.

    Args:
        deliberate: Whether the caller is known to mean this very run, and so may adjust it.
    """
    is_team = isinstance(wanted, TeamConfig)
    with ranks.together():
        with open_archive(checkpoint, "team" if is_team else "agent") as archive:
            saved = dict(archive.manifest["config"])
            if not is_team:  # The sizes that the first call decided are the run's too.
                sizes = archive.manifest["state"]["progress"]["sizes"]
                saved["algorithm"] = saved["algorithm"] | sizes
        changes = allowed_changes(saved, wanted, refusal, deliberate=deliberate)
    overrides = {c.key: Whole(c.after) if isinstance(c.after, dict) else c.after for c in changes}
    # Whatever code the file names, the caller's own config names too.
    options: dict[str, Any] = {"overrides": overrides, "device": wanted.device, "allow_code": True}
    return (Team if is_team else Agent).load(checkpoint, comm=ranks.comm, **options), changes


def allowed_changes(
    saved: Mapping[str, Any], wanted: Config, refusal: Refusal, *, deliberate: bool
) -> list[Change]:
    """How `wanted` differs from the `saved` config, unless that makes it another run."""
    given = wanted.following(saved, algorithm=True)
    wanted = given.resolve()
    filled = wanted.algorithm.model_fields_set - given.algorithm.model_fields_set
    left_open = {f"algorithm.{name}" for name in filled}
    changes = changes_for(saved, wanted)
    changes = [c for c in changes if c.key not in left_open and not _is_left_open(c, wanted)]
    is_longer = any(change.key == "run.steps" for change in changes)
    # Another environment or algorithm differs in much else, so it is named first.
    for change in sorted(changes, key=lambda c: (c.key != "run.env", c.key != "algorithm.name")):
        # A preset's schedules stretch with the run.
        stretches = is_longer and len(change.keys) > 2 and change.keys[-1] in DURATIONS
        if change.mark > (Deliberate if deliberate or stretches else Free):
            raise ConfigError(refusal(change))
    return changes


def _is_left_open(change: Change, wanted: Config) -> bool:
    """Whether the config leaves the setting to the checkpoint."""
    *section, name = change.keys
    in_encoder = "encoder" in section or "critic_encoder" in section
    if in_encoder and name == "path" and isinstance(change.after, str):
        # A pretrained file that is gone cannot be found beside its config, so its folder differs.
        file = Path(change.after)
        return not file.exists() and file.name == Path(str(change.before)).name
    if change.key == "run.env":
        return is_same_env(change.before, str(change.after))
    if change.after is not None:
        return False
    if in_encoder and name == "heads":
        return True
    if in_encoder and name == "layers":
        return not names_code(change.before)
    sizes = (f"algorithm.{size}" for size in wanted.algorithm.sized)
    return change.key in ("seed", "weights", "team.policies", *sizes)


def code_in(config: Mapping[str, Any]) -> list[str]:
    """The Python code that the data of a config names. Parsing it would run that."""
    data = merge({}, config)
    run = data["run"] if isinstance(data.get("run"), dict) else {}
    named = [
        x for x in (run.get("env"), run.get("to_beat")) if isinstance(x, str) and imports_code(x)
    ]
    for keys, text in all_of(str, data):
        is_pretrained = keys[-1] == "path" and text.endswith(".tt")
        if ":" in text and _MAY_NAME_CODE.intersection(keys) and not is_pretrained:
            named.append(text)
    return named


def check_runs_no_code(folder: Path) -> None:
    """A run's folder may name no code, but for PyTorch files whose graphs its checkpoint holds."""
    config = ConfigFile.read(folder / CONFIG).data
    named = dict(torch_files(config))
    if named and (folder / CHECKPOINT).is_file():
        with open_archive(folder / CHECKPOINT, "agent", "team") as archive:
            saved = dict(torch_files(archive.manifest["config"]))
        named = {keys: file for keys, file in named.items() if saved.get(keys) != file}
    if code := [*code_in(config), *named.values()]:
        raise ConfigError(
            f"going on with {folder} would run code from {code[0]}. "
            "If you trust it, add --allow-code."
        )


def start_afresh(agent: Agent | Team, ranks: Ranks) -> None:
    """For a loaded agent whose simulation starts anew. Afterwards all ranks agree on its steps."""
    with ranks.together():
        agent.abandon()
    if ranks.size > 1:
        agent.update()
