"""One search and its check. Only this process writes the study, so a kill loses no finished run."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from trimtab.config.changes import value_text
from trimtab.config.config_file import dump_config
from trimtab.config.overrides import merge
from trimtab.errors import ConfigError, TrimtabError
from trimtab.files.lock import Lock
from trimtab.files.replacing import replace_bytes
from trimtab.jobs.comparison import Setting
from trimtab.jobs.folder import LOCK, writing
from trimtab.jobs.plan import plan_run
from trimtab.runs.progress import return_text
from trimtab.tuning.ranges import Between, Range, ranges_for, suggested
from trimtab.tuning.workers import Outcome, Task, Workers

STUDY, WINNER = "study.db", "best.yaml"
_EVALUATIONS = 4
_FIRST_TRIALS = 8
"""These are drawn at random, and never pruned."""
_MOST_FAILURES_AT_FIRST = 3
_FRESH_SEEDS = 1_000_000
"""Trial n trains on the run's seed plus n, and the check on those from here on."""
_ENDED = TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL
_QUIET = {
    "run.out": None,
    "run.resume": False,
    "run.seeds": 1,
    "run.tensorboard": False,
    "run.to_beat": None,
}

Tell = Callable[[str, str], None]
"""Is given a label and a text."""


class Study:
    """What `source` and `overrides` say are the defaults, which the winner is checked against."""

    def __init__(
        self, source: str, overrides: dict[str, Any], search: Mapping[str, Range], preset: bool
    ) -> None:
        self._source, self._overrides, self._preset = source, merge(overrides, _QUIET), preset
        self.plan = plan = plan_run(source, self._overrides, preset=preset)
        self.algorithm, self._seed = plan.config.resolve().algorithm, plan.config.seed or 0
        self.ranges = ranges_for(self.algorithm, plan.overrides, plan.run.num_envs) | dict(search)
        if not self.ranges:
            raise ConfigError("there is nothing left to search. Name a setting with --search.")
        if not plan.run.eval_episodes:
            raise ConfigError(
                "the winner cannot be checked on 0 episodes.", ("run", "eval_episodes")
            )
        for key, values in search.items():
            for value in values:
                self._config({key: value})

    def _config(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """For `trimtab train`. What was left unset in the algorithm stays so."""
        plan = plan_run(self._source, merge(self._overrides, settings), preset=self._preset)
        whole = plan.config.replace(observation=plan.config.resolve().observation).to_data()
        config = {key: whole[key] for key in whole if key in plan.data}
        given = plan.data.get("algorithm") or {}
        config["algorithm"] = {
            k: x for k, x in whole["algorithm"].items() if k in given or k in ("name", "source")
        }
        config["run"] = {
            k: x
            for k, x in whole["run"].items()
            if k in plan.data["run"] and f"run.{k}" not in _QUIET
        }
        return config

    @contextmanager
    def opened(self, folder: Path, *, resume: bool, jobs: int) -> Iterator[None]:
        with ExitStack() as stack:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                stack.callback(Lock.take(folder / LOCK).release)
            held = [name for name in (STUDY, WINNER) if (folder / name).exists()]
            if held and not (resume and STUDY in held):
                cure = "Go on with --resume, or choose" if STUDY in held else "Choose"
                raise ConfigError(f"{folder} already holds {held[0]}. {cure} another --out.")
            optuna.logging.set_verbosity(optuna.logging.ERROR)
            # A URL would read ? and % in a path.
            connect = partial(sqlite3.connect, folder / STUDY)
            storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs={"creator": connect})
            stack.callback(storage.engine.dispose)
            pruner = optuna.pruners.MedianPruner(_FIRST_TRIALS, n_warmup_steps=2)
            self._study = optuna.create_study(
                storage=storage,
                pruner=pruner,
                study_name="trimtab",
                direction="maximize",
                load_if_exists=True,
            )
            self._folder, self._workers = folder, Workers(jobs, self._source, self._preset)
            self._take_up()
            with closing(self._workers):
                yield

    def _take_up(self) -> None:
        study, ours = self._study, dump_config(self._config({})) + repr(self.ranges)
        if study.user_attrs.get("recipe", ours) != ours:
            raise ConfigError(
                f"{self._folder} holds a study of other settings or ranges. Choose another --out."
            )
        study.set_user_attr("recipe", ours)
        for trial in study.get_trials(states=[TrialState.RUNNING]):  # A kill cut it short.
            study.enqueue_trial(trial.params)
            study.tell(trial.number, state=TrialState.FAIL)

    @property
    def ended(self) -> list[Any]:
        return [x for x in self._study.get_trials(states=_ENDED) if "outcome" in x.user_attrs]

    def search(self, trials: int, tell: Tell) -> None:
        """Until so many trials have ended."""
        self._workers.run(self._trial(tell) for _ in range(trials - len(self.ended)))
        self._check_some_succeed(1)

    def _trial(self, tell: Tell) -> Task:
        self._check_some_succeed(_MOST_FAILURES_AT_FIRST)
        study, returns = self._study, list[float]()
        # A sampler that began afresh after each kill would draw its first trials again.
        seed = np.random.SeedSequence([self._seed, len(study.get_trials(False))]).generate_state(1)
        study.sampler = optuna.samplers.TPESampler(
            seed=int(seed[0]), n_startup_trials=_FIRST_TRIALS
        )
        settings = suggested(trial := study.ask(), self.ranges, self.algorithm)
        trial.set_user_attr("settings", settings)
        every = -(-(self.plan.run.steps or 0) // _EVALUATIONS)
        is_pruned = False

        def goes_on(mean: float) -> bool:
            nonlocal is_pruned
            returns.append(mean)
            trial.report(mean, len(returns))
            is_pruned = len(returns) < _EVALUATIONS and trial.should_prune()
            return not is_pruned

        def end(outcome: Outcome) -> None:
            if outcome.failure:
                value, state, text = None, TrialState.FAIL, f"failed: {outcome.failure}"
            elif is_pruned:
                value, state = None, TrialState.PRUNED
                text = f"pruned at {return_text(returns[-1])}"
            else:  # Two evaluations favour what is steady, and break the ties of a solved task.
                value, state = float(np.mean(returns[-2:])), TrialState.COMPLETE
                text = f"return {return_text(value)}"
            trial.set_user_attr("outcome", text)
            study.tell(trial, value, state)
            tell(f"trial {len(self.ended)}", f"{text}, with {settings_text(settings)}")

        own = {"seed": self._seed + trial.number, "run.eval_every": every, "run.eval_episodes": 0}
        return Task(merge(merge(self._overrides, settings), own), goes_on, end)

    def _check_some_succeed(self, least: int) -> None:
        if len(ended := self.ended) >= least and all(x.state == TrialState.FAIL for x in ended):
            raise TrimtabError(f"every trial so far has {ended[0].user_attrs['outcome']}")

    @property
    def winner(self) -> dict[str, Any]:
        settings: dict[str, Any] = self._study.best_trial.user_attrs["settings"]
        return settings

    def write(self) -> Path:
        with writing(path := self._folder / WINNER):
            replace_bytes(path, dump_config(self._config(self.winner)).encode())
        return path

    def check(self, seeds: int, tell: Tell) -> tuple[Setting, Setting]:
        """The winner and the defaults, on seeds that the search never had.

        The winner's own score is too high, since luck helped it to win.
        """
        study, sides = self._study, {"the winner": self.winner, "the defaults": {}}
        fresh = range(self._seed + _FRESH_SEEDS, self._seed + _FRESH_SEEDS + seeds)
        keys = {(side, seed): f"{seed} {sides[side]}" for seed in fresh for side in sides}

        def end(side: str, seed: int, outcome: Outcome) -> None:
            if outcome.score is None:
                raise TrimtabError(f"{side} failed on seed {seed}: {outcome.failure}")
            study.set_user_attr(keys[side, seed], outcome.score)
            tell("check", f"{side}, seed {seed}: return {return_text(outcome.score)}")

        self._workers.run(
            Task(
                merge(merge(self._overrides, sides[side]), {"seed": seed, "run.eval_every": None}),
                lambda _: True,
                partial(end, side, seed),
            )
            for (side, seed), key in keys.items()
            if key not in study.user_attrs
        )
        scores = study.user_attrs
        ours, theirs = (
            Setting(side, np.array([scores[keys[side, seed]] for seed in fresh])) for side in sides
        )
        return ours, theirs


def settings_text(settings: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, Between):
            return str(value)
        return value_text(value.get("start", value) if isinstance(value, dict) else value)

    return ", ".join(f"{key.removeprefix('algorithm.')}={shown(x)}" for key, x in settings.items())
