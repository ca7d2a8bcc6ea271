"""An agent's parts, wired together, and their state as a whole."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from trimtab import undo
from trimtab.agent.assembly import build_model, build_trainer, no_ranges, store_columns
from trimtab.agent.forked import unless_forked
from trimtab.agent.imported import ready_for_graphs, with_graphs_alone
from trimtab.agent.pretrained import fix_statistics, with_pretrained
from trimtab.config.config import Config
from trimtab.data.ranges import Ranges
from trimtab.data.ring import Ring
from trimtab.encoders import Imported
from trimtab.errors import CheckpointError, ConfigError
from trimtab.learning.backlog import NO_ROWS, Backlog
from trimtab.learning.model import Model, TrainingContext
from trimtab.learning.progress import Progress
from trimtab.ranks import Ranks
from trimtab.settings import within_memory
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array
from trimtab.streams.call_checker import CallChecker
from trimtab.streams.recorder import Recorder
from trimtab.streams.streams import CLOSED

# Each use of randomness has a stream of its own, so that none disturbs another.
_TRAINING, _QUERIES = 1, 2


class Core:
    """Building one is collective, so do it inside `ranks.together`."""

    @within_memory()
    def __init__(self, config: Config, ranks: Ranks) -> None:
        self.ranks = ranks
        self.problem = problem = config.problem()
        config = ready_for_graphs(with_pretrained(config, problem))
        # Ranks draw different numbers from one seed, so only the first rank's counts.
        self.seed: int = ranks.from_root(
            secrets.randbits(32) if config.seed is None else config.seed
        )
        config = config.resolve(problem).replace(seed=self.seed)
        self.auto_update = ranks.comm is None if config.auto_update is None else config.auto_update
        check_agreement(config, ranks)
        config, model = _with_model(config, problem)
        self.model = model
        fix_statistics(config, problem, model)
        self.config = config = with_graphs_alone(config)
        algorithm = config.algorithm
        self.ring = self._empty_ring()
        self._common_ranges = self.ring.ranges()
        self.log: tuple[Ring, float] | None = None
        """What `add_store` was given with a share, and that share."""
        self.progress = Progress(algorithm, self.ring, problem, ranks)
        self.progress.random_warm_up = config.weights is None
        if problem.corrects:
            self.progress.guide(0)
        self.rng = self._generator(_TRAINING)
        self.query_rng = self._generator(_QUERIES)
        self.trainer = build_trainer(
            algorithm,
            model,
            TrainingContext(problem, self.ring, self.progress, ranks, self.rng, self.seed),
        )
        self.checker = CallChecker(problem, normalized=config.normalize_observations)
        self.acting, self.adding = (
            Recorder(problem, self.ring, model, self.progress) for _ in range(2)
        )
        self.adding.writer.chooses = False
        self.metrics: dict[str, float] = {}
        self.calls_without_update = 0
        running = [*model.normalizers.named().values(), *filter(None, [model.normalizers.costs])]
        self.changing = [self, self.progress, self.ring, *running, *self.trainer.changing]
        """The objects whose attributes a step may set."""
        self.calls = undo.Calls(self.changing, self.forget)

    def forget(self) -> None:
        """A call was undone, so whatever was derived from the rings' rows must start afresh."""
        for ring in (self.ring, *(self.log or ())[:1]):
            ring.forget()

    @property
    def sized_config(self) -> Config:
        """With the sizes that the first call decided."""
        return self.config.replace(algorithm=self.progress.algorithm)

    def _empty_ring(self, capacity: int = 1) -> Ring:
        problem, extras = self.problem, store_columns(self.config.algorithm, self.model)
        ring = Ring(problem.observation, problem.action, capacity, extras, problem.shared)
        ring.track(no_ranges(self.config, problem))
        return ring

    def log_ring(self, rings: Sequence[Ring]) -> Ring:
        """A copy of all their rows, with the algorithm's own columns."""
        log = self._empty_ring(max(sum(ring.head - ring.oldest for ring in rings), 1))
        for ring in rings:
            log.extend(ring)
        return log

    def keep_log(self, rings: Sequence[Ring], share: float) -> None:
        self._use_log(self.log_ring([*(self.log or ())[:1], *rings]), share)

    def _use_log(self, log: Ring, share: float) -> None:
        self.log = log, share
        self.ring.track(self.ring.ranges().joined([log.ranges()]))
        self.trainer.replay(log, share)

    def ranges(self) -> Ranges:
        """For a query. Keeping them spares the next one from reading the same rows again."""

        def caught_up() -> Ranges:
            self.ring.track(ranges := self.ring.ranges())
            return ranges

        return self.calls.read(caught_up)

    def share_ranges(self) -> None:
        """Collective."""
        if self.ranks.size > 1:
            ours = self.ring.ranges()
            self._common_ranges = ours.joined(self.ranks.each(ours))
            self.ring.track(self._common_ranges)

    def _generator(self, use: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, use, self.ranks.rank, self.progress.steps])

    def state(self) -> dict[str, Any]:
        """What is the same on every rank."""
        return {
            "progress": self.progress.state(),
            "model": self.model.state(),
            "normalizers": self.model.normalizers.state(),
            "trainer": self.trainer.state(),
            "metrics": self.metrics,
            "ranges": (self._common_ranges if self.ranks.size > 1 else self.ring.ranges()).state(),
            "costs": (costs := self.model.normalizers.costs) and costs.state(),
            "log_share": self.log and self.log[1],
        }

    def local_state(self, with_store: bool) -> dict[str, Any]:
        return {
            "progress": self.progress.local_state(),
            "normalizers": self.model.normalizers.local_state(),
            "random": self.rng.bit_generator.state,
            "acting": self.acting.streams.state(),
            "adding": self.adding.streams.state(),
            "trainer": self.trainer.local_state() if with_store else None,
            "store": self.ring.state() if with_store else None,
            "ranges": self.ring.ranges().state(),
            "log": self.log[0].state() if with_store and self.log else None,
            "costs": (costs := self.model.normalizers.costs) and costs.local_state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.progress.restore(state["progress"])
        self.model.restore(state["model"])
        self.model.normalizers.restore(state["normalizers"])
        self.trainer.restore(state["trainer"])
        self.metrics = state["metrics"]
        self._common_ranges = self.ring.ranges().restored(state.get("ranges", {}))
        self.ring.track(self._common_ranges)
        if (costs := self.model.normalizers.costs) is not None:
            costs.restore(state["costs"])
        self.query_rng = self._generator(_QUERIES)

    def restore_local(self, state: Mapping[str, Any], local: Mapping[str, Any]) -> None:
        """Carry on exactly as the rank that saved `local`."""
        self._add_counts(local)
        self.progress.restore_widths(state["progress"], local["progress"])
        self.rng.bit_generator.state = local["random"]
        with_store = local["store"] is not None
        if with_store:
            self.ring.restore(local["store"])
        if local.get("log") is not None:
            self._use_log(self._restored_ring(local["log"]), state["log_share"])
        self.acting.restore(local["acting"], with_store=with_store)
        self.adding.restore(local["adding"], with_store=with_store)

    def _restored_ring(self, state: Mapping[str, Any]) -> Ring:
        ring = self._empty_ring()
        ring.restore(state)
        return ring

    def inherit(
        self, state: Mapping[str, Any], parts: Iterable[Mapping[str, Any]], with_store: bool
    ) -> None:
        """Take over the data of some ranks from a run of another size. Collective."""
        unlearned, logs = [NO_ROWS], []
        for local in parts:
            self._add_counts(local)
            if with_store:
                unlearned.append(self._append_store(local))
            if local.get("log") is not None:
                logs.append(self._restored_ring(local["log"]))
        if with_store and state.get("log_share"):
            self.keep_log(logs, state["log_share"])
        self.progress.inherited = self.ring.head
        self.rng.bit_generator.state = self._generator(_TRAINING).bit_generator.state
        backlog = {"consumed": self.ring.head, "waiting": np.concatenate(unlearned)}
        keeps_backlog = with_store and self.config.algorithm.learns_once
        self.trainer.restore_local(backlog if keeps_backlog else None)

    def _append_store(self, local: Mapping[str, Any]) -> Array:
        """Its open episodes end. Returns the new rows of the steps that it had yet to learn."""
        ring, theirs = self.ring, self._restored_ring(local["store"])
        for tables in (local["acting"]["tables"], local["adding"]["tables"]):
            theirs.close(tables["row"][tables["phase"] != CLOSED])
        backlog = Backlog(theirs, self.problem.frame_stack)
        backlog.restore(local["trainer"] if self.config.algorithm.learns_once else None)
        shift = ring.head - theirs.oldest
        ring.resize(max(ring.capacity, ring.head + theirs.head - theirs.oldest))
        ring.extend(theirs, extras=True)
        return backlog.take() + shift

    def _add_counts(self, local: Mapping[str, Any]) -> None:
        self.progress.add_local(local["progress"])
        self.model.normalizers.add_local(local["normalizers"])
        ours = self.ring.ranges()
        self.ring.track(ours.joined([ours.restored(local.get("ranges", {}))]))
        if (costs := self.model.normalizers.costs) is not None:
            costs.add_local(local["costs"])

    def __getstate__(self) -> dict[str, Any]:
        """Compiled programs can be neither copied nor pickled, so a copy is built from state."""
        if self.ranks.comm is not None:
            raise CheckpointError(
                "an agent with a `comm` is one rank's part of a whole, so it cannot be copied or "
                "pickled. Call save() and Agent.load() on every rank, or copy its policy()."
            )
        return {
            "config": self.config,
            "shared": self.state(),
            "local": self.local_state(True),
            "queries": self.query_rng.bit_generator.state,
        }

    @unless_forked
    def __setstate__(self, state: dict[str, Any]) -> None:
        Core.__init__(self, state["config"], Ranks(None))
        self.restore(state["shared"])
        self.restore_local(state["shared"], state["local"])
        self.trainer.restore_local(state["local"]["trainer"])
        self.query_rng.bit_generator.state = state["queries"]


def _with_model(config: Config, problem: Problem) -> tuple[Config, Model]:
    """A PyTorch critic gives values in the reward's own units, unless the caller asks otherwise."""
    if config.normalize_rewards == "auto":
        critic = config.own_critic
        assert isinstance(critic, Imported)
        if not critic.graphs:  # Only building it shows which kind it is.
            scaled = config.replace(normalize_rewards=True).resolve(problem)
            model = build_model(scaled, problem)
            if not critic.graphs:
                return scaled, model
        config = config.replace(normalize_rewards=False)
    return config, build_model(config, problem)


def check_agreement(config: Config, ranks: Ranks) -> None:
    if ranks.size == 1:
        return
    ours = {k: v for k, v in config.to_data().items() if k not in ("device", "run")}
    first = ranks.from_root(ours)
    if differing := [key for key in ours if ours[key] != first[key]]:
        raise ConfigError("every rank needs the same as rank 0.", (differing[0],))
    if config.auto_update:
        reason = "update() is collective, so under MPI the caller must call it."
        raise ConfigError(reason, ("auto_update",))
