"""What `trimtab serve` does, less the screen: an experiment whose steps come from clients."""

from collections.abc import Callable, Generator
from typing import Any

from trimtab.agent.agent import Agent, core_of
from trimtab.config.config import located
from trimtab.errors import ConfigError
from trimtab.jobs.experiment import Experiment
from trimtab.jobs.records import Records
from trimtab.learning.hindsight import require_goal_tolerance
from trimtab.runs.progress import Report
from trimtab.serving.service import Service
from trimtab.team.config import TeamConfig


class ServedExperiment(Experiment):
    """An environment, if the config names one, gives the spaces and the evaluations."""

    command = "serve"
    steps_an_environment = False

    def _check(self) -> None:
        plan, run = self.plan, self.plan.run
        with located(plan.file, plan.overrides):
            if isinstance(plan.config, TeamConfig):
                raise ConfigError("a team cannot be served. Train it under MPI, with `comm`.")
            if run.out is None:
                raise ConfigError("clients find the server by its folder. Add --out DIR.")
            if run.seeds > 1:
                raise ConfigError("a server has one agent. Start one for each.", ("run", "seeds"))
            plays = {"eval_every": run.eval_every, "to_beat": isinstance(run.to_beat, str)}
            for key in filter(plays.get, plays if run.env is None else ()):
                raise ConfigError("this plays episodes, so it needs `run.env`.", ("run", key))
            require_goal_tolerance(plan.config.resolve().algorithm, "a server")

    @property
    def config(self) -> dict[str, Any]:
        """Without the default sizes, which go on following the fleet."""
        assert isinstance(self.agent, Agent)
        return core_of(self.agent).config.to_data()

    def _reports(self, records: Records, stop: Callable[[], bool]) -> Generator[Report, None, None]:
        assert isinstance(self.agent, Agent)
        assert self.path is not None
        states_order = "order" in self.plan.data or self.env_id is not None
        return Service(self.agent, records, self.path, states_order).serve(self.steps, stop)
