"""From a config to a trained and evaluated agent: what `trimtab train` does, less the screen."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

from trimtab.agent.agent import Agent
from trimtab.config.changes import Change
from trimtab.config.config import located
from trimtab.config.overrides import merge
from trimtab.envs.adapters import make_env, make_vector_env, needs_mask
from trimtab.envs.adapters.parallel import Environment, make_parallel
from trimtab.errors import ConfigError, TrimtabError
from trimtab.files.replacing import replace_bytes
from trimtab.jobs.baselines import judged
from trimtab.jobs.controllers import load_controller
from trimtab.jobs.curves import title_of
from trimtab.jobs.events import require_tensorboard
from trimtab.jobs.folder import (
    BEST,
    CHECKPOINT,
    CONFIG,
    CURVE,
    FINAL,
    RunFolder,
    resume_command,
    writing,
)
from trimtab.jobs.interim import evaluation_cells
from trimtab.jobs.job import Job
from trimtab.jobs.plan import Plan, plan_run
from trimtab.jobs.plot import plot_curve
from trimtab.jobs.records import Listener, Records
from trimtab.jobs.resuming import allowed_changes, code_in, resume
from trimtab.ranks import Ranks
from trimtab.runs.evaluation import Evaluation, evaluate
from trimtab.runs.progress import Report
from trimtab.settings import Deliberate
from trimtab.team.team import Team

# These say where and how a run is launched. Left out, its config repeats it in a new folder.
_LAUNCH = {"out": None, "resume": False, "seeds": 1}
# So that the best policy is not chosen on the episodes of the final evaluation.
_INTERIM_SEED = 1_000_003


class Experiment:
    """An agent and its environment, set up from an environment id or a config file.

        experiment = Experiment("CartPole-v1", {"algorithm": "dqn", "seed": 1})
        reports = list(experiment.train())
        score = experiment.evaluate().mean

    Nothing is written outside `recorded`. With a `comm`, every call is collective.
    """

    command = "train"
    steps_an_environment = True

    def __init__(
        self,
        source: str | PathLike[str],
        overrides: Mapping[str, Any] | None = None,
        *,
        preset: bool = True,
        comm: Any = None,
    ) -> None:
        self.ranks = Ranks(comm)
        self.leads = self.ranks.rank == 0
        """Whether this is the rank that writes and evaluates."""
        with self.ranks.together():
            self.plan = plan = plan_run(
                source, overrides, preset=preset, needs_env=self.steps_an_environment
            )
            self._check()
            if plan.run.tensorboard:
                require_tensorboard()
            with located(plan.file, plan.overrides):
                self._given = plan.config.replace(run=plan.run.replace(**_LAUNCH))
                self._config = self._given.resolve()
        self.env_id, self.steps = plan.run.env, plan.run.steps or 0
        self.algorithm = self._config.algorithm.name
        self.envs_per_rank = -(-plan.run.num_envs // self.ranks.size)
        self.path: Path | None = None
        self.folder: RunFolder | None = None
        """On the rank that leads."""
        self.changes: list[Change] = []
        """How a resumed run's settings differ from those it was saved with."""

    def _check(self) -> None:
        """Refuse a plan that this kind of experiment cannot run."""

    @property
    def title(self) -> str:
        return title_of(self.algorithm, self.env_id)

    @cached_property
    def agent(self) -> Agent | Team:
        """A new one, unless `recorded` has taken up a checkpoint before this is first used."""
        data = merge(self.plan.data, {"run": _LAUNCH})
        with located(self.plan.file, self.plan.overrides):
            if "team" in data:
                return Team.from_config(data, comm=self.ranks.comm)
            return Agent.from_config(data, comm=self.ranks.comm)

    @property
    def config(self) -> dict[str, Any]:
        """As the folder holds it. Several seeds have no agent in common."""
        if (seeds := self.plan.run.seeds) == 1:
            return self.agent.config
        return merge(self._config.to_data(), {"run.seeds": seeds})

    @contextmanager
    def recorded(
        self, *, overwrite: bool = False, parent: RunFolder | None = None
    ) -> Iterator[Path]:
        """Hold a folder for the run's files. With `run.resume`, take up its checkpoint."""
        with ExitStack() as stack:
            resumes = deliberate = False
            with self.ranks.together():
                if self.leads:
                    self.folder = folder = stack.enter_context(closing(self._open_folder(parent)))
                    self.path, deliberate = folder.path, _is_own_config(self.plan, folder)
                    resumes = self._claim(folder, overwrite, deliberate)
            path, resumes, deliberate = self.ranks.from_root((self.path, resumes, deliberate))
            self.path = path
            if resumes:
                refusal = partial(self._another_run, path)
                self.agent, self.changes = resume(
                    path / CHECKPOINT, self._given, self.ranks, refusal, deliberate=deliberate
                )
                self.algorithm = self.agent.algorithm.name
            config = self.config  # Every rank takes part in building a new agent.
            with self.ranks.together():
                if self.folder:
                    self.folder.announce(config)
            yield path

    def _open_folder(self, parent: RunFolder | None) -> RunFolder:
        run = self.plan.run
        if run.out is not None:
            return RunFolder.at(Path(run.out).expanduser(), parent)
        if run.resume:
            raise ConfigError(
                "--resume needs to know the run's folder. Add --out DIR, in the first job too, "
                "or give the folder in place of the environment: trimtab train DIR --resume."
            )
        return RunFolder.numbered(f"{str(self.env_id).rpartition(':')[2]}-{self.algorithm}")

    def _claim(self, folder: RunFolder, overwrite: bool, deliberate: bool) -> bool:
        """Refuse a folder that this run may not write to. Says whether to resume its checkpoint."""
        run, written = self.plan.run, folder.written_config()
        if overwrite:
            folder.replace()
            return False
        if has_checkpoint := folder.holds(CHECKPOINT):
            is_run = bool(written) or deliberate or not folder.holds(CONFIG)
        else:
            is_run = bool(written) and not folder.holds(BEST)
        if not (run.resume and is_run):
            folder.require_empty()
            return False
        if folder.holds_seeds if run.seeds == 1 else has_checkpoint:
            held = "several seeds" if run.seeds == 1 else "one run"
            raise ConfigError(f"{folder.path} holds {held}. Give --seeds as it was given then.")
        if written and not has_checkpoint:
            refusal = partial(self._another_run, folder.path)
            self.changes = allowed_changes(written, self._given, refusal, deliberate=deliberate)
        return has_checkpoint

    def resume_command(self, folder: Path) -> str:
        return resume_command(
            folder, self.command, allow_code=bool(code_in(self._config.to_data()))
        )

    def _another_run(self, folder: Path, change: Change) -> str:
        command = self.resume_command(folder)
        cure = f" To change the run that is there, use `{command} --set KEY=VALUE`."
        reason = f"{folder} holds another run: this would change {change}. Choose another --out."
        return reason + cure * (change.mark is Deliberate)

    def train(
        self, stop: Callable[[], bool] = lambda: False, listen: Listener = lambda _: None
    ) -> Generator[Report, None, None]:
        """Train up to the config's steps, or until `stop()`. A failure still saves the agent."""
        run, seed = self.plan.run, self.agent.seed + _INTERIM_SEED
        records = Records(
            self.agent,
            run,
            self.ranks,
            self.path,
            own=self.folder,
            config=lambda: self.config,
            evaluate=partial(self._evaluate, run.interim_eval_episodes, seed),
            listen=listen,
        )
        try:
            line = self.to_beat
            with closing(self._reports(records, stop)) as reports:
                yield from (replace(report, to_beat=line) for report in reports)
        except Exception:
            with suppress(TrimtabError):  # The first failure is the one to tell.
                if self.folder and self.folder.begun:
                    self.draw()
            raise

    def _reports(self, records: Records, stop: Callable[[], bool]) -> Generator[Report, None, None]:
        altered = any(c.keys[0] == "run" and c.mark is Deliberate for c in self.changes)
        with ExitStack() as opened:
            with self.ranks.together():
                env = self._training_env(opened)
            yield from Job(records).train(env, self.steps, stop, altered=altered)

    def evaluate(self) -> Evaluation:
        """The greedy evaluation that the config asks for, seeded by the run's seed."""
        result = self._evaluate(self.plan.run.eval_episodes, self.agent.seed)
        with self.ranks.together():
            if self.folder:
                with writing(path := self.folder.path / FINAL):
                    cells = evaluation_cells(self.agent.steps, result)
                    replace_bytes(path, f"{','.join(cells)}\n{','.join(cells.values())}\n".encode())
        return result

    def judge(self, result: Evaluation) -> tuple[str, str | None]:
        """How one agent's evaluation compares with the baselines. This is local."""
        return judged(result, self._evaluation_env, self.agent.seed)

    def _evaluation_env(self) -> Any:
        make, run = make_parallel if isinstance(self.agent, Team) else make_env, self.plan.run
        return make(str(self.env_id), run.env_options | run.eval_env_options)

    @cached_property
    def to_beat(self) -> float | None:
        if not isinstance(given := (run := self.plan.run).to_beat, str):
            return given
        episodes = run.eval_episodes or run.interim_eval_episodes
        return self._evaluate(episodes, self.agent.seed, given).mean

    def _evaluate(self, episodes: int, seed: int, controller: str | None = None) -> Evaluation:
        run, result = self.plan.run, None
        with self.ranks.together():
            if self.leads:
                with closing(self._evaluation_env()) as env:
                    limit = run.eval_max_steps
                    player = self.agent if controller is None else load_controller(controller)
                    result = evaluate(player, env, episodes, seed=seed, max_steps=limit)
        evaluation: Evaluation = self.ranks.from_root(result)
        return evaluation

    def draw(self, evaluation: Evaluation | None = None) -> None:
        """Draw the learning curve. This is local: only the rank that has the folder does it."""
        if self.folder:
            with writing(self.folder.path / CURVE):
                plot_curve(self.folder.path, self.title, evaluation, vars(self).get("to_beat"))

    def _training_env(self, opened: ExitStack) -> Environment:
        env_id, options, width = str(self.env_id), self.plan.run.env_options, self.envs_per_rank
        if isinstance(self.agent, Team):
            copies = (make_parallel(env_id, options) for _ in range(width))
            return [opened.enter_context(closing(env)) for env in copies]
        if width == 1:
            return opened.enter_context(closing(make_env(env_id, options)))
        masked = needs_mask(
            self.plan.env_observation_space, self.agent.observation_space, self.agent.mask
        )
        env = make_vector_env(
            env_id, options, width, masked=masked, like=self.agent.observation_space
        )
        return opened.enter_context(closing(env))


def _is_own_config(plan: Plan, folder: RunFolder) -> bool:
    """Whether the config is the folder's own, or that of the folder of seeds that holds it."""
    folders = [own.path for own in (folder, folder.parent) if own]
    source = plan.file and plan.file.path.expanduser().resolve()
    return any(source == (path / CONFIG).resolve() for path in folders)
