"""A served run's life: from listening, through its rows and checkpoints, to the last client."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from trimtab.agent.agent import Agent, core_of
from trimtab.agent.calls import on_policy_refusal
from trimtab.agent.checkpoint import save_agent
from trimtab.errors import TrimtabError, reason_of, warn
from trimtab.files.archive import open_archive
from trimtab.jobs.due import next_multiple
from trimtab.jobs.folder import CHECKPOINT, writing
from trimtab.jobs.logbook import Stretch
from trimtab.jobs.records import Records
from trimtab.runs.progress import Report
from trimtab.serving.fleet import LOST, Fleet
from trimtab.serving.learner import Learner
from trimtab.serving.listener import Listener
from trimtab.serving.notice import Address, Notice
from trimtab.serving.server import Server

_STATUS_SECONDS = 2
_LINGER_SECONDS = 3
"""A finished run goes on answering until its clients have left, or have been quiet this long."""


class Service:
    def __init__(self, agent: Agent, records: Records, folder: Path, states_order: bool) -> None:
        self._agent, self._records, self._folder = agent, records, folder
        self._states_order, self._run = states_order, records.run
        served: dict[str, Any] = {}
        if agent.steps:
            with open_archive(folder / CHECKPOINT, "agent") as archive:
                served = archive.manifest.get("served", {})
            records.resume(Stretch(agent.steps))
            agent.abandon()  # The clients have moved on. They bring their streams with them.
        self._fleet = Fleet.of(served.get("clients", {}))
        for _, member in self._fleet.connected():
            member.state = LOST
        self._learner = Learner(agent, served.get("owed", 0), self._run.max_lag)
        self._row_time = self._status_time = 0.0

    def serve(self, steps: int, stop: Callable[[], bool]) -> Generator[Report, None, None]:
        """Until the run has `steps`, or `stop()`. A failure still saves the agent."""
        state = "stopped"
        with closing(Listener(self._run.listen, self._run.client_timeout)) as listener:
            server = Server(self._agent, self._learner, self._fleet, listener, steps)
            self._records.begin()
            try:
                self._announce("serving", listener.address)
                self._records.listen(("listening", listener.address.endpoint))
                yield from self._reports(server, stop)
                server.cut_episodes()
                yield from self._save()
                if self._agent.steps >= steps:
                    state = "done"
                    self._announce(state, listener.address)
                    self._see_off(server, stop)
            except BaseException as error:
                self._salvage(server, error)
                raise
            finally:
                with suppress(TrimtabError):  # Any failure before this is the one to tell.
                    self._announce(state, None)

    def _reports(self, server: Server, stop: Callable[[], bool]) -> Iterator[Report]:
        agent, records, due = self._agent, self._records, self._records.due
        score_at = next_multiple(records.scored, self._run.eval_every)
        self._row_time = time.perf_counter()
        while not stop():
            due.begin_step()
            server.turn()
            if server.has_ended:
                if self._run.eval_every and agent.steps > records.scored:
                    records.score()
                return
            # No log is left without a checkpoint.
            wanted = agent.steps >= (due.save_at if records.saved else min(due.row_at, due.save_at))
            wanted = wanted or due.saves_by_the_clock()
            if wanted and agent.steps > records.saved and self._learner.pace.is_between_rounds:
                yield from self._save()
            elif agent.steps >= due.row_at:
                yield self._report()
            if agent.steps >= score_at:
                records.score()
                score_at = next_multiple(agent.steps, self._run.eval_every)
            if time.monotonic() > self._status_time + _STATUS_SECONDS:
                self._write_status("serving")

    def _report(self) -> Report:
        logbook, core = self._records.logbook, core_of(self._agent)
        logbook.gather(self._learner.finished, self._records.ranks)
        since, self._row_time = self._row_time, time.perf_counter()
        logbook.stretch.seconds = self._row_time - since
        figures = {"clients": len(list(self._fleet.connected()))}
        if self._learner.has_age_limit:
            figures["stale_steps"] = sum(member.stale for member in self._fleet.members.values())
        core.metrics = core.metrics | {name: float(count) for name, count in figures.items()}
        return self._records.report()

    def _save(self) -> list[Report]:
        """A row goes with each checkpoint, so that a resumed log misses no episode."""
        if not self._agent.steps:
            return []
        has_news = self._agent.steps > self._records.logbook.stretch.start
        reports = [self._report()] if has_news else []
        served = {"owed": self._learner.pace.owed, "clients": self._fleet.state()}
        core, metadata = core_of(self._agent), self._agent.metadata
        self._records.save(lambda path: save_agent(core, path, True, metadata, served=served))
        return reports

    def _see_off(self, server: Server, stop: Callable[[], bool]) -> None:
        server.done, server.contact = True, time.time()
        server.turn()
        while any(self._fleet.connected()) and time.time() < server.contact + _LINGER_SECONDS:
            if stop():
                return
            server.turn()

    def _salvage(self, server: Server, error: BaseException) -> None:
        if not self._records.is_writing and self._agent.steps > self._records.saved:
            with suppress(TrimtabError):  # The first failure is the one to tell.
                server.cut_episodes()
                self._save()
        self._records.tell_what_is_saved(error)

    def _announce(self, state: Any, address: Address | None) -> None:
        agent = self._agent
        config, on_policy = core_of(agent).config.to_data(), on_policy_refusal(agent.algorithm)
        config["run"] = self._run.to_data()
        facts = agent.steps, config, self._learner.layout, on_policy, self._states_order
        with writing(self._folder):
            Notice(state, address, *facts).write(self._folder)
        self._write_status(state)

    def _write_status(self, state: str) -> None:
        self._status_time = time.monotonic()
        try:
            self._fleet.write(self._folder, state, self._agent.steps)
        except OSError as error:
            warn(f"cannot write to {self._folder}: {reason_of(error)}. Training goes on.")
