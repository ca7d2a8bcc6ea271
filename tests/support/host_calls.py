"""The C library's calls on agent.yaml, made from Python."""

from pathlib import Path

import numpy as np
from support.host_arrays import describe

from trimtab.jobs.metrics_log import read_metrics
from trimtab.native import bridge

NO_COMM, SOMEWHERE = -(2**31), 1


def call(name, *arguments):
    status, number, text = bridge.serve(name, *arguments)
    assert status == 0, text
    return number if text is None else text


def _opening(path, overrides, comm=NO_COMM):
    return SOMEWHERE, path, overrides, comm, 0, NO_COMM


def create(overrides=None):
    return call("agent_create", *_opening(b"agent.yaml", overrides))


def load(path):
    return call("agent_load", *_opening(path, None))


def refusal(overrides=None, comm=NO_COMM):
    """Why `create` gives TRIMTAB_CONFIG_ERROR."""
    status, _, message = bridge.serve("agent_create", *_opening(b"agent.yaml", overrides, comm))
    assert status == 2, message
    return message


def at(value):
    return 0 if value is None else describe(np.array(value)).address


def step(agent, rewards, ended=False, ids=None):
    states = at(np.zeros_like(rewards, int))
    call("agent_act", agent, states, at(rewards), at(ids))
    call("agent_observe", agent, states, at(rewards), at(ended), 0, at(ids), 0, 0)


def logged(name, *columns):
    return [tuple(row[column] for column in columns) for row in read_metrics(Path("logs", name))]
