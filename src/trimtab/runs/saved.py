"""Evaluate a checkpoint on the environment that it was trained on."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from trimtab.agent.policy import Policy
from trimtab.agent.run_settings import RunSettings
from trimtab.data.archive import open_archive
from trimtab.envs.adapters import make_env
from trimtab.envs.adapters.parallel import is_parallel_id, is_published, make_parallel
from trimtab.errors import CheckpointError, ConfigError
from trimtab.runs.evaluation import Evaluation, evaluate
from trimtab.runs.folder import CHECKPOINT
from trimtab.team.team import Team


def checkpoint_in(path: Path) -> Path:
    """`path` itself, or the checkpoint in it if it is a run's folder."""
    path = path.expanduser()
    if not path.is_dir():
        return path
    if not (path / CHECKPOINT).exists():
        raise CheckpointError(f"{path} is a folder with no {CHECKPOINT} in it.")
    return path / CHECKPOINT


def evaluate_saved(
    path: Path,
    env_id: str | None = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    sample: bool = False,
    max_steps: int | None = None,
    allow_code: bool = False,
) -> tuple[str, Evaluation]:
    """The environment's id and the result. What is not given is as in the run's own evaluation."""
    with open_archive(file := checkpoint_in(path), "policy", "agent", "team") as archive:
        is_team = archive.manifest["kind"] == "team"
    policy = (Team if is_team else Policy).load(file, allow_code=allow_code)
    run = RunSettings.parse(policy.config.get("run") or {})
    if env_id is None:
        env_id = _stored_env(path, run, allow_code)
    options: Mapping[str, Any] = run.env_options if env_id == run.env else {}
    with closing((make_parallel if is_team else make_env)(env_id, options)) as env:
        return env_id, evaluate(
            policy,
            env,
            (run.eval_episodes or RunSettings().eval_episodes) if episodes is None else episodes,
            seed=(policy.config.get("seed") or 0) if seed is None else seed,
            sample=sample,
            max_steps=run.eval_max_steps if max_steps is None else max_steps,
        )


def _stored_env(path: Path, run: RunSettings, allow_code: bool) -> str:
    if run.env is None:
        raise ConfigError(f"{path} does not name its environment. Give one with --env ID.")
    imports = ":" in run.env or (is_parallel_id(run.env) and not is_published(run.env))
    if imports and not allow_code:
        raise ConfigError(
            f"{path} was trained on {run.env}, which imports a module, and a checkpoint may not "
            "run code unasked. If you trust the file, add --allow-code."
        )
    return run.env
