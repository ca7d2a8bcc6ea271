"""Servers for tests: on a thread of this process, or with no sockets at all."""

import json
import threading
import time
from contextlib import contextmanager
from itertools import count

import numpy as np

import trimtab as tt
from trimtab.serving import wire
from trimtab.serving.experiment import ServedExperiment
from trimtab.serving.fleet import Fleet, Status
from trimtab.serving.learner import Learner
from trimtab.serving.server import Server
from trimtab.serving.wire import Kind

TABLE = {"algorithm": "q_learning", "observation": {"discrete": 1000}, "action": {"discrete": 3}}


def write_config(folder, config):
    (path := folder.with_suffix(".json")).write_text(json.dumps(config))
    return path


@contextmanager
def served(folder, config, **run):
    """Serve, or go on serving, until the block ends. Gives the agent."""
    settings = {"out": folder, "resume": True, "steps": 10_000} | run
    experiment = ServedExperiment(write_config(folder, config), {"run": settings})
    stop, failures = threading.Event(), []

    def serve():
        try:
            list(experiment.train(stop.is_set))
        except Exception as error:
            failures.append(error)

    with experiment.recorded():
        (thread := threading.Thread(target=serve)).start()
        try:
            yield experiment.agent
        finally:
            stop.set()
            thread.join()
    if failures:
        raise failures[0]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return found


def clients(folder):
    return {client.name: client for client in Status.read(folder).clients}


def steps_in(store):
    """For a `TABLE`: each episode's observations, and how it ended."""
    return [
        (
            e.observations.tolist(),
            "terminated" * e.terminations[-1].item() or "truncated" * e.truncations[-1].item(),
        )
        for e in store.episodes()
    ]


class Desk:
    """A server whose requests a test hands in, and whose turns it takes. Streams see 2 numbers."""

    def __init__(self, algorithm, *, steps=10**6, max_lag=1, **options):
        spaces = {"observation": {"shape": [2]}, "action": {"shape": [1], "low": -1, "high": 1}}
        self.agent = tt.Agent.from_config(spaces | {"algorithm": algorithm, "seed": 0} | options)
        self.learner, self.fleet = Learner(self.agent, 0, max_lag), Fleet()
        self.server = Server(self.agent, self.learner, self.fleet, self, steps)
        self.inbox, self.replies, self._serials, self._times = [], {}, count(1), {}

    def receive(self, _):
        inbox, self.inbox = self.inbox, []
        return inbox

    def send(self, client, message=None):
        if message is not None:
            self.replies[client[0]] = wire.unpack(message)
        return True

    def ask(self, client, kind, body, joining=None):
        self.replies.pop(client, None)
        self.inbox.append((bytes([client]), wire.pack([next(self._serials), kind, body, joining])))

    def start(self, client):
        self._times[client] = 0
        first = wire.Act(bytes(4), [np.float32([client, 0]).tobytes()])
        self.ask(client, Kind.ACT, first, wire.Joining(str(client), []))

    def observe(self, client, **changes):
        self._times[client] += 1
        obs, reward = np.float32([client, self._times[client]]).tobytes(), np.ones(1).tobytes()
        step = wire.Observe(bytes(4), [obs], reward, b"\0", b"\0", None, None, None, 10**9)
        self.ask(client, Kind.OBSERVE, step._replace(**changes))

    def answered(self, client):
        """Take turns until it has its reply. Returns the gradient steps that it waited for."""
        before = self.agent.updates
        for _ in range(1000):
            waited = self.agent.updates - before
            self.server.turn()
            if client in self.replies:
                return waited
        raise AssertionError("no reply")

    def catch_up(self):
        while self.learner.pace.advance():
            pass
