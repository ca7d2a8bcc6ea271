"""From a config to a trained and evaluated agent: what `trimtab train` does, less the screen."""

from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from trimtab.agent.agent import Agent
from trimtab.agent.config_file import merge
from trimtab.agent.ranks import Ranks
from trimtab.envs.adapters import make_env, make_vector_env, needs_mask
from trimtab.envs.adapters.parallel import Environment, make_parallel
from trimtab.errors import ConfigError, TrimtabError
from trimtab.runs.evaluation import Evaluation, evaluate
from trimtab.runs.folder import CHECKPOINT, RunFolder
from trimtab.runs.plan import located, plan_run
from trimtab.runs.progress import Report
from trimtab.runs.team_plan import plan_team
from trimtab.runs.training import run_until
from trimtab.team.team import Team


class Experiment:
    """An agent and its environment, set up from an environment id or a config file.

        experiment = Experiment("CartPole-v1", {"algorithm": "dqn", "seed": 1})
        reports = list(experiment.train())
        score = experiment.evaluate().mean

    Nothing is written unless `record` is called first. With a `comm`, every call is collective.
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
        with located(plan.file, plan.overrides):
            self.agent: Agent | Team = (
                Team.from_config(plan.data) if for_team else Agent.from_config(plan.data, comm=comm)
            )
        self.env_id = plan.env_id
        self.steps = plan.steps
        self.algorithm = self.agent.algorithm.name
        self.envs_per_rank = -(-plan.run.num_envs // self.ranks.size)
        self.path: Path | None = None
        self._folder: RunFolder | None = None

    def record(self, *, overwrite: bool = False) -> Path:
        """Take a folder for the run's files, and write the config to it."""
        with self.ranks.together():
            if self.leads:
                if (out := self.plan.run.out) is None:
                    folder = RunFolder.numbered(
                        f"{self.env_id.rpartition(':')[2]}-{self.algorithm}"
                    )
                else:
                    folder = RunFolder.at(Path(out).expanduser(), overwrite=overwrite)
                self._folder, self.path = folder, folder.path
                folder.announce(self._config())
        path: Path = self.ranks.from_root(self.path)
        self.path = path
        return path

    def train(self, stop: Callable[[], bool] = lambda: False) -> Generator[Report, None, None]:
        """Train for the config's steps, or until `stop()`. A failure still saves the agent."""
        try:
            opened = ExitStack()
            with self.ranks.together():
                env = self._training_env(opened)
            every = self.plan.run.report_every
            with (
                opened,
                closing(run_until(stop, self.agent, env, self.steps, every=every)) as reports,
            ):
                for number, report in enumerate(reports):
                    with self.ranks.together():
                        if self._folder:
                            if number == 0:  # The sizes that follow the streams are known by now.
                                self._folder.begin(self._config())
                            self._folder.log(report)
                    yield report
        except Exception as error:
            self._salvage(error)
            raise
        self._save()

    def evaluate(self) -> Evaluation:
        """The greedy evaluation that the config asks for, seeded by the run's seed."""
        run, result = self.plan.run, None
        with self.ranks.together():
            if self.leads:
                make = make_parallel if isinstance(self.agent, Team) else make_env
                with closing(make(self.env_id, run.env_options)) as env:
                    seed, limit = self.agent.seed, run.eval_max_steps
                    result = evaluate(
                        self.agent, env, run.eval_episodes, seed=seed, max_steps=limit
                    )
        evaluation: Evaluation = self.ranks.from_root(result)
        return evaluation

    def draw(self, evaluation: Evaluation | None = None) -> None:
        """Draw the learning curve. This is local: only the rank that has the folder does it."""
        if self._folder:
            self._folder.draw(f"{self.algorithm.upper()} on {self.env_id}", evaluation)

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

    def _config(self) -> dict[str, Any]:
        # Without `out`, running this config again takes a new folder.
        return merge(self.agent.config, {"run.out": None})

    def _save(self) -> None:
        if self.path is not None:
            self.agent.save(self.path / CHECKPOINT)

    def _salvage(self, error: Exception) -> None:
        if not any(self.ranks.each(self.agent.steps)):
            if self._folder:
                self._folder.discard()
        elif self.path is not None:
            with suppress(TrimtabError):  # The first failure is the one to tell.
                with self.ranks.together():
                    if self._folder:
                        self._folder.begin(self._config())
                self._save()
                error.add_note(f"The agent so far is saved in {self.path / CHECKPOINT}.")
                self.draw()
