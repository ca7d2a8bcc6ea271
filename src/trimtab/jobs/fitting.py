"""What `trimtab fit` and `trimtab estimate` do, less the screen."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trimtab.agent import logs
from trimtab.agent.agent import Agent, core_of
from trimtab.agent.policy import Policy, trained_of
from trimtab.algorithms.auto import Auto
from trimtab.algorithms.iql import IQL
from trimtab.config.config import Config, open_config
from trimtab.config.log_settings import LogSettings
from trimtab.data.store import bounded_actions
from trimtab.files.outputs import check_out
from trimtab.learning.model import Listener
from trimtab.offline.estimation import Estimate, estimate


class Fit:
    """An agent and its log. The spaces are the config's, or else the log's."""

    def __init__(
        self,
        log: Path,
        out: Path,
        file: Path | None,
        overrides: Mapping[str, Any],
        *,
        overwrite: bool,
    ) -> None:
        check_out(out, "agent.tt", log, "log", overwrite=overwrite)
        self._out = out
        with open_config(file or {}, overrides, Config) as config:
            self._log = (config.log or LogSettings()).replace(path=log)
            self.store = store = logs.read_log(self._log, config.observation, config.action)
            algorithm = config.algorithm
            if isinstance(algorithm, Auto) and not (self._log.imitate or config.weights):
                algorithm = algorithm.laid_over(IQL, {})
            observed = store.observation_space if config.observation is None else config.observation
            given = {
                "algorithm": algorithm,
                "observation": observed,
                "action": bounded_actions(store) if config.action is None else config.action,
                "seed": config.seed if "seed" in config.model_fields_set else 0,
                "log": None,
            }
            self.agent = Agent.from_config(dict(config.replace(**given)) | {"order": "c"})

    def run(self, listen: Listener) -> None:
        core, learn = core_of(self.agent), logs.imitate if self._log.imitate else logs.fit
        core.calls.run(learn, core, self.store, self._log.updates, listen)
        # So that `estimate` knows the columns.
        core.config = core.config.replace(log=self._log.replace(updates=None))
        self.agent.save(self._out)


def estimate_from_file(
    checkpoint: Path,
    log: Path,
    file: Path | None,
    convention: str | None,
    updates: int | None,
    *,
    allow_code: bool,
) -> Estimate:
    policy = Policy.load(checkpoint, allow_code=allow_code)
    settings = trained_of(policy).config.log
    if file is not None:
        with open_config(file, {}, Config) as config:
            settings = config.log
    changes = {"path": log} | ({"convention": convention} if convention else {})
    settings = (settings or LogSettings()).replace(**changes)
    store = logs.read_log(settings, policy.observation_space, policy.action_space)
    return estimate(policy, store, updates=updates)
