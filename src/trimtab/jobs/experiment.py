"""From a config to a trained and evaluated agent: what `trimtab train` does, less the screen."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from trimtab.agent.agent import Agent
from trimtab.agent.stand_in import without_gone_files
from trimtab.config.config import Config
from trimtab.config.overrides import merge
from trimtab.envs.adapters import make_env, make_vector_env, needs_mask
from trimtab.envs.adapters.parallel import Environment, make_parallel
from trimtab.errors import CheckpointError, ConfigError, TrimtabError
from trimtab.jobs.curves import algorithm_title
from trimtab.jobs.events import require_tensorboard
from trimtab.jobs.folder import BEST, CHECKPOINT, CONFIG, CURVE, RunFolder, resume_command, writing
from trimtab.jobs.job import Job, Listener
from trimtab.jobs.plan import Plan, located, plan_run
from trimtab.jobs.plot import plot_curve
from trimtab.jobs.resuming import Change, changes_for, load_in_place_of, saved_config
from trimtab.jobs.team_plan import plan_team
from trimtab.ranks import Ranks
from trimtab.runs.evaluation import Evaluation, evaluate
from trimtab.runs.progress import Report
from trimtab.team.config import TeamConfig
from trimtab.team.team import Team

# These say where and how a run is launched. Left out, its config repeats it in a new folder.
_LAUNCH = {"run.out": None, "run.resume": False, "run.seeds": 1}
# So that the best policy is not chosen on the episodes of the final evaluation.
_INTERIM_SEED = 1_000_003


class Experiment:
    """An agent and its environment, set up from an environment id or a config file.

        experiment = Experiment("CartPole-v1", {"algorithm": "dqn", "seed": 1})
        reports = list(experiment.train())
        score = experiment.evaluate().mean

    Nothing is written outside `recorded`. With a `comm`, every call is collective.
    """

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
            for_team = plan_team(source, overrides)
            if for_team and self.ranks.size > 1:
                raise ConfigError("a team trains in one process. Run it without mpiexec.")
            self.plan = plan = for_team or plan_run(source, overrides, preset=preset)
            if plan.run.tensorboard:
                require_tensorboard()
            stand_in = _stand_in(plan)
        self._is_stand_in = any(self.ranks.each(bool(stand_in)))
        self.agent = self._build(stand_in)
        self.env_id = plan.env_id
        self.steps = plan.steps
        self.algorithm = self.agent.algorithm.name
        self.title = f"{algorithm_title(self.algorithm)} on {self.env_id}"
        self.envs_per_rank = -(-plan.run.num_envs // self.ranks.size)
        self.path: Path | None = None
        self.folder: RunFolder | None = None
        """On the rank that leads."""
        self.changes: list[Change] = []
        """How a resumed run's settings differ from those it was saved with."""

    def _build(self, changes: Mapping[str, Any]) -> Agent | Team:
        with located(self.plan.file, self.plan.overrides):
            data = merge(self.plan.data, {**_LAUNCH, **changes})
            if "team" in data:
                return Team.from_config(data)
            return Agent.from_config(data, comm=self.ranks.comm)

    @contextmanager
    def recorded(
        self, *, overwrite: bool = False, parent: RunFolder | None = None
    ) -> Iterator[Path]:
        """Hold a folder for the run's files. With `run.resume`, take up its checkpoint."""
        with ExitStack() as stack:
            saved = None
            with self.ranks.together():
                if self.leads:
                    self.folder = stack.enter_context(closing(self._open_folder(parent)))
                    self.path, saved = self.folder.path, self._claim(self.folder, overwrite)
            path, self.changes, saved = self.ranks.from_root((self.path, self.changes, saved))
            self.path = path
            if saved:
                self.agent = load_in_place_of(self.agent, saved, self.changes)
            elif self._is_stand_in:
                self.agent = self._build({})
            with self.ranks.together():
                if self.folder:
                    config = merge(self.agent.config, {"run.seeds": self.plan.run.seeds})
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
        return RunFolder.numbered(f"{self.env_id.rpartition(':')[2]}-{self.algorithm}")

    def _claim(self, folder: RunFolder, overwrite: bool) -> Path | None:
        """Refuse a folder that this run may not write to. Gives the checkpoint to go on from."""
        run, checkpoint = self.plan.run, folder.path / CHECKPOINT
        if overwrite:
            folder.replace()
            return None
        deliberate, saved = _is_own_config(self.plan, folder), folder.written_config()
        if folder.holds(CHECKPOINT):
            is_run = bool(saved) or deliberate or not folder.holds(CONFIG)
        else:
            is_run = bool(saved) and not folder.holds(BEST)
        if not (run.resume and is_run):
            folder.require_empty()
            return None
        if folder.holds(CHECKPOINT) or saved is None:
            saved = saved_config(checkpoint, self.agent)
        if folder.holds_seeds if run.seeds == 1 else folder.holds(CHECKPOINT):
            held = "several seeds" if run.seeds == 1 else "one run"
            raise ConfigError(f"{folder.path} holds {held}. Give --seeds as it was given then.")
        self.changes = changes_for(
            saved,
            self.agent,
            any_seed=self.plan.data["seed"] is None,
            deliberate=deliberate,
            refuse=partial(_another_run, folder.path),
        )
        return checkpoint if folder.holds(CHECKPOINT) else None

    def train(
        self, stop: Callable[[], bool] = lambda: False, listen: Listener = lambda _: None
    ) -> Generator[Report, None, None]:
        """Train up to the config's steps, or until `stop()`. A failure still saves the agent."""
        run, seed = self.plan.run, self.agent.seed + _INTERIM_SEED
        job = Job(
            self.agent,
            run,
            self.ranks,
            self.path,
            own=self.folder,
            evaluate=partial(self._evaluate, run.interim_eval_episodes, seed),
            listen=listen,
        )
        altered = any(change.alters_environment for change in self.changes)
        try:
            with ExitStack() as opened:
                with self.ranks.together():
                    env = self._training_env(opened)
                yield from job.train(env, self.steps, stop, altered=altered)
        except Exception:
            with suppress(TrimtabError):  # The first failure is the one to tell.
                if self.folder and self.folder.begun:
                    self.draw()
            raise

    def evaluate(self) -> Evaluation:
        """The greedy evaluation that the config asks for, seeded by the run's seed."""
        return self._evaluate(self.plan.run.eval_episodes, self.agent.seed)

    def _evaluate(self, episodes: int, seed: int) -> Evaluation:
        run, result = self.plan.run, None
        with self.ranks.together():
            if self.leads:
                make = make_parallel if isinstance(self.agent, Team) else make_env
                with closing(make(self.env_id, run.env_options | run.eval_env_options)) as env:
                    limit = run.eval_max_steps
                    result = evaluate(self.agent, env, episodes, seed=seed, max_steps=limit)
        evaluation: Evaluation = self.ranks.from_root(result)
        return evaluation

    def draw(self, evaluation: Evaluation | None = None) -> None:
        """Draw the learning curve. This is local: only the rank that has the folder does it."""
        if self.folder:
            with writing(self.folder.path / CURVE):
                plot_curve(self.folder.path, self.title, evaluation)

    def _training_env(self, opened: ExitStack) -> Environment:
        options, width = self.plan.run.env_options, self.envs_per_rank
        if isinstance(self.agent, Team):
            copies = (make_parallel(self.env_id, options) for _ in range(width))
            return [opened.enter_context(closing(env)) for env in copies]
        if width == 1:
            return opened.enter_context(closing(make_env(self.env_id, options)))
        masked = needs_mask(
            self.plan.env_observation_space, self.agent.observation_space, self.agent.mask
        )
        env = make_vector_env(self.env_id, options, width, masked=masked)
        return opened.enter_context(closing(env))


def _stand_in(plan: Plan) -> dict[str, Any]:
    """Overrides for an agent that a checkpoint is about to replace. A new seed has none."""
    run = plan.run
    checkpoint = Path(run.out or "").expanduser() / CHECKPOINT
    if not (run.resume and run.out and run.seeds == 1 and checkpoint.is_file()):
        return {}
    config = (TeamConfig if "team" in plan.data else Config).parse(plan.data)
    try:
        return without_gone_files(config, checkpoint)
    except CheckpointError:  # Resuming tells of it, and overwriting need not.
        return {}


def _is_own_config(plan: Plan, folder: RunFolder) -> bool:
    """Whether the config is the folder's own, or that of the folder of seeds that holds it."""
    folders = [own.path for own in (folder, folder.parent) if own]
    source = plan.file and plan.file.path.expanduser().resolve()
    return any(source == (path / CONFIG).resolve() for path in folders)


def _another_run(folder: Path, change: Change, adjustable: bool) -> str:
    command = resume_command(folder)
    cure = f" To change the run that is there, use `{command} --set KEY=VALUE`." * adjustable
    return f"{folder} holds another run: this would change {change}. Choose another --out.{cure}"
