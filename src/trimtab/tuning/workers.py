"""Processes that train one run after another. A simulation that crashes takes only its own run."""

import multiprocessing
import os
import signal
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from trimtab import machine
from trimtab.errors import TrimtabWarning, summary_of, warn
from trimtab.jobs.experiment import Experiment
from trimtab.jobs.records import Evaluated, Event


class Outcome(NamedTuple):
    """`score` is the final evaluation's, if the run had one and went on to its end."""

    score: float | None = None
    failure: str | None = None


class Task(NamedTuple):
    """`goes_on` is given each interim evaluation's return, and `end` what became of the run."""

    overrides: dict[str, Any]
    goes_on: Callable[[float], bool]
    end: Callable[[Outcome], None]


class Workers:
    def __init__(self, count: int, source: str, preset: bool) -> None:
        self._count, self._arguments = count, (source, preset, count)
        self._processes: dict[Any, Any] = {}

    def run(self, tasks: Iterator[Task]) -> None:
        """A task is asked for only when a process is free, so it can use all results so far."""
        busy: dict[Any, Task] = {}
        while True:
            while len(busy) < self._count and (task := next(tasks, None)):
                link = next((x for x in self._processes if x not in busy), None) or self._start()
                busy[link] = task
                link.send(task.overrides)
            if not busy:
                return
            ready: Any = wait(list(busy))
            for link in ready:
                if isinstance(message := self._receive(link), Outcome):
                    busy.pop(link).end(message)
                elif isinstance(message, str):
                    warn(message)
                else:
                    link.send(busy[link].goes_on(message))

    def _start(self) -> Any:
        context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork.
        ours, theirs = context.Pipe()
        self._processes[ours] = context.Process(target=_work, args=(theirs, *self._arguments))
        self._processes[ours].start()
        theirs.close()
        return ours

    def _receive(self, link: Any) -> Any:
        try:
            return link.recv()
        except (EOFError, OSError):
            (process := self._processes.pop(link)).join()
            link.close()
            return Outcome(failure=f"its process ended with the status {process.exitcode}")

    def close(self) -> None:
        """A process that is free ends by itself, and closes its environments."""
        for link in self._processes:
            link.close()
        for process in self._processes.values():
            process.join(2)
            process.kill()


def _work(link: Connection, source: str, preset: bool, workers: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it too, and ends this.
    if workers > 1:
        machine.limit_threads(max(len(machine.usable_cores()) // workers, 1))
    show = warnings.showwarning
    warnings.showwarning = lambda text, kind, *rest: (
        link.send(str(text)) if issubclass(kind, TrimtabWarning) else show(text, kind, *rest)
    )
    with suppress(EOFError, OSError):  # The parent has gone.
        while True:
            overrides = link.recv()
            try:
                outcome = _train(link, Experiment(source, overrides, preset=preset))
            except Exception as error:
                outcome = Outcome(failure=summary_of(error))
            link.send(outcome)


def _train(link: Connection, experiment: Experiment) -> Outcome:
    goes_on = True

    def listen(event: Event) -> None:
        nonlocal goes_on
        if isinstance(event, Evaluated):
            link.send(event.result.mean)
            goes_on = link.recv()

    parent: Any = multiprocessing.parent_process()
    deque(experiment.train(lambda: not goes_on or os.getppid() != parent.pid, listen), 0)
    has_score = experiment.agent.steps >= experiment.steps and experiment.plan.run.eval_episodes
    return Outcome(experiment.evaluate().mean if has_score else None)
