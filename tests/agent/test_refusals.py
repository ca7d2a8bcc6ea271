"""A refused call says why and changes nothing: the run goes on as if it had never been made."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from support.nests import assert_same, episodes, read_checkpoint, refusal
from support.spy import NUMBER, POISON, play, spy_agent

import trimtab as tt

SPACE = Dict(field=Box(-np.inf, np.inf, (2,)), legal=MultiBinary(3))
IDS = [4, 9]
ZEROS = [0, 0]


def obs(t=0, streams=2, **changes):
    field = t + np.arange(2 * streams).reshape(streams, 2) / 8
    return {"field": field, "legal": [[1, 1, 0]] * streams} | changes


def new_agent(buffer_size=30):
    return spy_agent(
        SPACE,
        Discrete(3),
        memory=True,
        mask="legal",
        frame_stack=2,
        buffer_size=buffer_size,
        normalize_observations=True,
        normalize_rewards=True,
    )


def long_store():
    agent = new_agent(99)
    for t in range(19):
        agent.add(obs(t), ZEROS, ZEROS, obs(t + 1))
    return agent.store


def run(path, ids, interrupt=lambda moment, agent: None):
    """Three steps, of which the first ends the second stream's episode. Returns all that shows."""
    agent = new_agent()
    interrupt("new", agent)
    for t in range(3):
        agent.act(obs(t), ids=ids)
        interrupt(f"acted {t}", agent)
        agent.observe(obs(t + 1), [t, 1], [False, t == 0], ids=ids)
        agent.add(obs(t), [0, 1], ZEROS, obs(t + 1))
        interrupt(f"observed {t}", agent)
    agent.save(path)
    saved = read_checkpoint(path)
    for name in ("acting", "adding"):
        # These hold spare rows too. What is live in them has shown in the run.
        del saved["ranks"][0][name]
    return saved, episodes(agent.store), agent.spy.seen, agent.spy.memories


NAN, POISONED = [[1, 1.125], [np.nan, 0]], [[1, 1.125], [POISON, 0]]
STUCK = [[1, 1, 0], [0, 0, 0]]

# The moment, the call, and what its message must say.
BY_POSITION = [
    ("new", lambda a: a.observe(obs(), ZEROS), "observe: stream [0] (and 1 more) has no action"),
    ("new", lambda a: a.observe(obs(0, 1), [0]), "the stream has no action that waits for an"),
    ("new", lambda a: a.act(obs(POISON, 3)), "makes the network's output non-finite"),
    ("new", lambda a: a.act(obs(POISON, 3), ids=[1, 2, 3]), "non-finite"),
    ("new", lambda a: a.act(obs(0, 11)), "has 30 rows. For 11 streams it needs at least 33."),
    ("new", lambda a: a.act(obs(), ids=[1]), "ids: 1 is named, so the observation needs one lead"),
    ("new", lambda a: a.add(obs(0, 3), [0, 0, 3], [0] * 3, obs(1, 3)), "action: got 3 at [2]"),
    ("observed 0", lambda a: a.act(obs(1, field=NAN)), '["field"]: got nan at [1, 0], which is'),
    ("observed 0", lambda a: a.act(obs(1, field=POISONED)), "non-finite"),
    ("observed 0", lambda a: a.act(np.zeros((2, 5))), "expected a dict with keys"),
    ("observed 0", lambda a: a.act(obs(1, field=np.zeros((2, 3)))), "expected shape (..., 2)"),
    ("observed 0", lambda a: a.act(obs(1, legal=STUCK)), '["legal"] at [1]: no action is legal.'),
    (
        "observed 0",
        lambda a: a.act(obs(7)),
        "act: stream [0] is in mid-episode, so it must be given the observation that observe was "
        'just given. observation["field"] at [0] was 1.0, and is now 7.0.\nIf the episode ended, '
        "say so in observe, with terminated= or truncated=. If the simulation was reset, or starts "
        "afresh after a load, call abandon().",
    ),
    (
        "observed 0",
        lambda a: a.act(obs(1, 3)),
        "observation: earlier calls fixed the leading axes as (2,), and this one has (3,). To "
        "change them, call abandon() first. For streams that come and go, pass ids= on every call.",
    ),
    ("observed 0", lambda a: a.act(obs(1), ids=[0, 1]), "Pass ids= on every call, or call abandon"),
    ("observed 0", lambda a: a.observe(obs(2), ZEROS), "Call act first. An episode's first obs"),
    ("observed 1", lambda a: a.abandon([0, 2]), "ids: there is no stream 2. They are 0 to 1."),
    ("observed 1", lambda a: a.abandon([True, False]), "pass np.flatnonzero(mask)"),
    ("observed 1", lambda a: a.add(obs(), ZEROS, ZEROS, obs(1, 1)), "reward: expected shape (1,)"),
    ("observed 1", lambda a: a.add(obs(), ZEROS, [0], obs(1, 1)), "next_obs: expected the leading"),
    (
        "observed 1",
        lambda a: a.add(obs(), [0, 2], ZEROS, obs()),
        "action at [1]: its observation's",
    ),
    ("observed 1", lambda a: a.add(obs(), ZEROS, ZEROS, obs(), ids=[1, 1]), "1 is there twice"),
    (
        "observed 1",
        lambda a: a.add(obs(0, 11), [0] * 11, [0] * 11, obs(1, 11)),
        "algorithm.buffer_size: the store has 30 rows. For a call of 11 streams it needs at least",
    ),
    ("observed 1", lambda a: a.add_store([]), "add_store: expected a tt.Store, got list."),
    ("observed 1", lambda a: a.add_store(a.store), "this is the agent's own store"),
    ("observed 1", lambda a: a.add_store(spy_agent().store), "has other spaces than the agent"),
    ("observed 1", lambda a: a.add_store(long_store()), "For this store it needs at least 40."),
    ("observed 1", lambda a: a.predict(obs()), "this agent has memory, so one observation is not"),
    ("observed 1", lambda a: a.predict(obs(), seed=-1, history=True), "seed: expected a whole"),
    ("observed 1", lambda a: a.value(obs(0, 0), history=True), "needs a leading axis for time"),
    ("observed 1", lambda a: a.table, "this agent has networks, not a table"),
    ("observed 1", lambda a: a.save("unwritten.tt", metadata={1j}), "metadata must be JSON"),
    (
        "acted 1",
        lambda a: a.act(obs(1)),
        "act: stream [0] (and 1 more) has an action that still waits for its outcome. Call observe "
        "first, or abandon() if the simulation was reset. To only ask for an action, call predict.",
    ),
    ("acted 1", lambda a: a.observe(obs(2), 1.0), "Rewards are never broadcast."),
    ("acted 1", lambda a: a.observe(obs(2), [0, np.nan]), "reward: got nan at [1]"),
    ("acted 1", lambda a: a.observe(obs(2), ZEROS, [True]), "terminated: expected shape (2,)"),
    ("acted 1", lambda a: a.observe(obs(2), ZEROS, False, [2, 0]), "truncated: expected true or"),
    ("acted 1", lambda a: a.observe(obs(field=NAN), ZEROS, [True, False]), "terminated=True."),
    ("acted 1", lambda a: a.observe(None, ZEROS, truncated=True), "expected an array, got None."),
    ("acted 1", lambda a: a.observe(obs(legal=STUCK), ZEROS), "no action is legal"),
    ("acted 1", lambda a: a.observe(obs(2, 1), [0]), "fixed the leading axes as (2,)"),
    ("acted 1", lambda a: a.observe(obs(2), ZEROS, action=0), "action: expected the leading axes"),
    ("acted 1", lambda a: a.observe(obs(2), ZEROS, action=[2, 0]), "mask forbids it"),
]
BY_ID = [
    ("observed 0", lambda a: a.act(obs(1)), "earlier calls named their streams. Pass ids=, or"),
    ("observed 0", lambda a: a.act(obs(1), ids=[5, 4]), "act: stream id 4 is in mid-episode"),
    ("observed 0", lambda a: a.act(obs(POISON), ids=[5, 6]), "non-finite"),
    ("observed 0", lambda a: a.act(obs(0, 11), ids=range(20, 31)), "For a call of 11 streams"),
    ("observed 0", lambda a: a.act([[obs(0, 1)]] * 2, ids=IDS), "It has (2, 1, 1)."),
    ("acted 1", lambda a: a.act(obs(1), ids=[5, 9]), "stream id 9 has an action that still waits"),
    ("acted 1", lambda a: a.observe(obs(2), ZEROS, ids=[4, 5]), "stream id 5 has no action"),
    ("acted 1", lambda a: a.observe(obs(2), ZEROS, ids=[4, 4]), "ids: 4 is there twice."),
]
CASES = [(None, *case) for case in BY_POSITION] + [(IDS, *case) for case in BY_ID]


@pytest.mark.parametrize(
    ("ids", "moment", "call", "message"), CASES, ids=[case[-1][:40] for case in CASES]
)
def test_a_refused_call_changes_nothing(tmp_path, monkeypatch, ids, moment, call, message):
    monkeypatch.chdir(tmp_path)
    said = []

    def interrupt(now, agent):
        if now == moment:
            said.append(refusal(tt.TrimtabError, call, agent))

    assert_same(run("a.tt", ids, interrupt), run("b.tt", ids))
    assert message in said[0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tt", "b.tt"]


def test_a_refused_first_call_decides_no_size():
    agent = spy_agent()
    refusal(tt.ContractError, agent.act, np.full(5000, POISON))
    assert agent.config["algorithm"]["buffer_size"] is None
    agent.act(0)
    assert agent.algorithm.buffer_size == 100_000


@pytest.mark.parametrize("kind", [tt.DQN, tt.PPO])
def test_a_log_with_no_whole_stack_of_frames_is_not_imitated(kind):
    play(source := spy_agent(action=Discrete(2), buffer_size=3), list(range(9)))
    agent = tt.Agent(kind(hidden=()), NUMBER, Discrete(2), frame_stack=4)
    assert "Record a longer one" in refusal(tt.ContractError, agent.imitate, source.store, 1)
    assert not agent.policy().unfamiliar(1e9)


def test_a_mask_of_numbers_holds_only_0_and_1():
    agent = spy_agent(Dict(legal=Box(-np.inf, np.inf, (2,))), Discrete(2), mask="legal")
    assert refusal(tt.ContractError, agent.act, {"legal": [0, -1e9]}) == (
        'observation["legal"]: a mask holds 1 for legal and 0 for illegal, got -1000000000.0.'
    )
