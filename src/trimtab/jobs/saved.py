"""Evaluate a checkpoint on the environment that it was trained on."""

import os
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gymnasium.error import DependencyNotInstalled

from trimtab.agent.policy import Policy
from trimtab.config.run_settings import RunSettings
from trimtab.envs.adapters import make_env
from trimtab.envs.adapters.parallel import is_parallel_id, is_published, make_parallel
from trimtab.errors import CheckpointError, ConfigError
from trimtab.files.archive import open_archive
from trimtab.jobs.controllers import load_controller
from trimtab.jobs.folder import BEST, CHECKPOINT
from trimtab.runs.evaluation import Evaluation, evaluate
from trimtab.team.team import Team
from trimtab.user_code import absolute, is_source

if TYPE_CHECKING:
    from trimtab.runs.video import Recording


def checkpoint_in(path: Path, *, best: bool = False) -> Path:
    """`path` itself, or the checkpoint in it if it is a run's folder."""
    path, name = path.expanduser(), BEST if best else CHECKPOINT
    if not path.is_dir():
        if best and path.exists():
            raise ConfigError(f"--best picks {BEST} from a run's folder, and {path} is a file.")
        return path
    if (path / name).exists():
        return path / name
    cure = " A run keeps one if it is trained with --eval-every N." * best
    if below := sorted(path.glob(f"*/{name}")):
        cure = f" Choose one of the runs in it, such as {below[0].parent}."
    raise CheckpointError(f"{path} is a folder with no {name} in it.{cure}")


class Saved:
    """A saved policy or team, or a controller. What is not given is as in the run's evaluation."""

    def __init__(
        self,
        path: Path,
        env_id: str | None = None,
        *,
        seed: int | None = None,
        sample: bool = False,
        max_steps: int | None = None,
        allow_code: bool = False,
        env_options: Mapping[str, Any] | None = None,
    ) -> None:
        if is_a_controller(path):
            policy, config, is_team = load_controller(str(path)), dict[str, Any](), False
        else:
            with open_archive(path, "policy", "agent", "team") as archive:
                is_team = archive.manifest["kind"] == "team"
            policy = (Team if is_team else Policy).load(path, allow_code=allow_code)
            config = policy.config
        run = RunSettings.parse(config.get("run") or {})
        self.env_id = _stored_env(path, run, allow_code) if env_id is None else absolute(env_id)
        if is_parallel_id(self.env_id) and not is_team:
            raise ConfigError(f"{self.env_id} is for a team, and {path} holds one agent.")
        stored = run.env_options | run.eval_env_options if is_same_env(run.env, self.env_id) else {}
        self._options = stored | dict(env_options or {})
        self._make = partial(make_parallel if is_team else make_env, self.env_id)
        self._episodes = run.eval_episodes or RunSettings().eval_episodes
        self._play = partial(
            evaluate,
            policy,
            seed=(config.get("seed") or 0) if seed is None else seed,
            sample=sample,
            max_steps=run.eval_max_steps if max_steps is None else max_steps,
        )

    def evaluate(self, episodes: int | None = None) -> Evaluation:
        with closing(self._make(self._options)) as env:
            return self._play(env, self._episodes if episodes is None else episodes)

    def record(self, recording: "Recording") -> Evaluation:
        """Play the first episode of `evaluate`, and save what the environment draws."""
        with closing(self._make(self._options)) as env:
            if "rgb_array" not in env.metadata.get("render_modes", ()):
                raise ConfigError(f"--video: {self.env_id} draws no pictures (rgb_array).")
        with closing(self._make(self._options | {"render_mode": "rgb_array"})) as env:
            try:
                result = self._play(recording.watch(env), 1)
            except DependencyNotInstalled as error:
                raise ConfigError(f"--video: {error}") from None
        recording.save()
        return result


def is_a_controller(path: Path) -> bool:
    return is_source(str(path)) and not os.path.lexists(path)


def is_same_env(stored: str | None, given: str) -> bool:
    """A user's file is still the same one if it has moved, as with its whole project."""
    (before, _, name), (after, _, other) = str(stored).rpartition(":"), given.rpartition(":")
    is_gone = before.endswith(".py") and not Path(before).exists()
    return stored == absolute(given) or (
        is_gone and (Path(before).name, name) == (Path(after).name, other)
    )


def imports_code(env_id: str) -> bool:
    return ":" in env_id or (is_parallel_id(env_id) and not is_published(env_id))


def _stored_env(path: Path, run: RunSettings, allow_code: bool) -> str:
    if run.env is None:
        raise ConfigError(f"{path} does not name its environment. Give one with --env ID.")
    if imports_code(run.env) and not allow_code:
        raise ConfigError(
            f"{path} was trained on {run.env}, which is code of its own, and a checkpoint may not "
            "run code unasked. If you trust the file, add --allow-code, or name it with --env."
        )
    return run.env
