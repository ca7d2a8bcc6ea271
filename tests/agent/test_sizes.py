"""Sizes that follow the number of streams and the memory."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.nests import refusal
from support.spy import NUMBER, play, spy_agent

import trimtab as tt
from trimtab.data.ring import Ring
from trimtab.engines.xla.tiling import in_tiles
from trimtab.learning.progress import Progress
from trimtab.spaces.spec import Spec

WIDE = 10_000
ROW_BYTES = 4 + 8 + 8 + 2 + 16  # Observation, action, reward, flags, links.


def sized(algorithm, *widths, memory=2**32, frame_stack=1):
    """The settings and the store's rows after `act` calls of these widths."""
    ring = Ring(Spec(NUMBER, "observation"), Spec(Discrete(2), "action"), 1)
    progress = Progress(
        algorithm,
        ring,
        SimpleNamespace(frame_stack=frame_stack, near_sigma=0.1),
        SimpleNamespace(size=1, memory=memory),
    )
    for width in widths:
        progress.adopt(progress.plan(width, "act", ragged=False))
    return progress.algorithm, ring.capacity


def test_one_stream_gets_the_quoted_defaults():
    dqn, rows = sized(tt.DQN(), 1)
    assert (dqn.train_every, dqn.batch_size, dqn.learning_starts, rows) == (1, 64, 1000, 50_000)
    assert dqn.epsilon == tt.schedules.Linear(start=1, end=0.05, steps=10_000)


def test_explicit_sizes_stay_and_the_others_scale():
    dqn, rows = sized(tt.DQN(train_every=1, learning_starts=1000, epsilon=0.1), WIDE)
    assert (dqn.train_every, dqn.learning_starts, dqn.epsilon) == (1, 1000, 0.1)
    assert (dqn.batch_size, dqn.buffer_size, rows) == (1024, 100 * WIDE, 100 * WIDE)


def test_a_default_store_takes_at_most_a_quarter_of_the_memory():
    sac, rows = sized(tt.SAC(), 1, memory=4 * 500 * ROW_BYTES)
    assert (sac.buffer_size, rows) == (500, 500)


@pytest.mark.parametrize(
    ("algorithm", "widths", "options", "message"),
    [
        (
            tt.DQN(buffer_size=1000, n_step=3),
            [200],
            {"frame_stack": 4},
            "buffer_size: the store has 1,000 rows. For 200 streams it needs at least 1,400.",
        ),
        (
            tt.DQN(),
            [300],
            {"memory": 4 * 500 * ROW_BYTES},
            "buffer_size: the store has 500 rows, a quarter of the memory. For 300 streams it",
        ),
        (
            tt.DQN(),
            [100, 300],
            {"memory": 4 * 500 * ROW_BYTES},
            "buffer_size: the store has 500 rows, a quarter of the memory. For a call of 300",
        ),
        (
            tt.DQN(buffer_size=1e9),
            [],
            {},
            "buffer_size: 1,000,000,000 rows of 38 bytes need 35.4 GiB, and there are 4.0 GiB of",
        ),
        (
            tt.PPO(rollout_size=1e9),
            [],
            {},
            "rollout_size: 2,000,000,000 rows of 38 bytes need 70.8 GiB, and there are 4.0 GiB of",
        ),
        (
            tt.PPO(rollout_size=2048),
            [WIDE],
            {},
            "rollout_size: 2,048 transitions are fewer than one step of 10,000 streams. It counts "
            "over all streams: leave it unset, or try 160,000.",
        ),
    ],
)
def test_a_size_that_cannot_work_is_refused(algorithm, widths, options, message):
    text = refusal(tt.ConfigError, sized, algorithm, *widths, **options)
    assert text.startswith(f"algorithm.{message}")


def test_a_call_far_from_the_first_earns_one_warning_and_gets_room():
    with pytest.warns(tt.TrimtabWarning, match="40,000 streams.*train_every.*call's 2.") as caught:
        dqn, rows = sized(tt.DQN(), 2, 32, 40_000, 40_001)
    assert (len(caught), dqn.train_every, dqn.buffer_size, rows) == (1, 2, 4_000_000, 4_000_000)
    with pytest.warns(tt.TrimtabWarning, match="this call has 1 stream, but"):
        sized(tt.DQN(), 17, 1)
    sized(tt.A2C(rollout_size=500), 1, 100)


def test_named_streams_may_dwindle_without_a_warning():
    agent = spy_agent()
    play(agent, np.zeros((2, 100)), ids=range(100))
    play(agent, [0, 0], ids=7)
    assert agent.steps == 101


def test_acting_decides_the_sizes_and_keeps_what_was_added():
    agent, zeros = tt.Agent(tt.DQN(hidden=4), NUMBER, Discrete(2), auto_update=False), np.zeros(600)
    agent.add(zeros, zeros, zeros, zeros)
    assert (agent.algorithm.train_every, agent.algorithm.buffer_size) == (600, 60_000)
    agent.act(0)
    assert (agent.algorithm.train_every, agent.algorithm.buffer_size) == (1, 60_000)
    assert len(agent.store) == 600


def test_a_default_store_grows_for_an_added_one():
    source, agent, zeros = spy_agent(), spy_agent(), np.zeros(60_000)
    source.add(zeros, zeros, zeros, zeros)
    agent.add_store(source.store)
    play(agent, list(range(50)))
    assert (len(agent.store), agent.steps, agent.algorithm.buffer_size) == (60_049, 49, 220_000)


def test_an_added_store_shortens_the_warm_up_and_moves_no_schedule():
    source, zeros = spy_agent(action=Discrete(2)), np.zeros(30)
    source.add(zeros, zeros, zeros, zeros)
    agent = tt.Agent(tt.DQN(hidden=4, learning_starts=60), NUMBER, Discrete(2))
    for warming in (True, False):
        agent.add_store(source.store)
        now = agent._core.progress.now()
        assert (now["warm_up"], now["epsilon"]) == (warming, 1)


def updates_by_call(agent, calls):
    counts, obs = [], np.random.default_rng(0).random((calls + 1, WIDE, 2), np.float32)
    for t in range(calls):
        before, action = agent.updates, agent.act(obs[t])
        agent.observe(obs[t + 1], action)
        counts.append(agent.updates - before)
    assert all(np.isfinite(value) for value in agent.metrics.values())
    return counts


def test_dqn_takes_ten_thousand_streams_on_its_defaults():
    agent = tt.Agent(tt.DQN(hidden=4, n_step=3), Box(0, 1, (2,)), Discrete(2), seed=0)
    assert updates_by_call(agent, 8) == [0, 0, 0, 1, 1, 1, 1, 1]
    assert agent.metrics["epsilon"] > 0.95
    # Of 8 steps, the first 6 have 3 to sum.
    whole = agent.store.sample(4000, length=3, seed=0).valid.all(axis=1)
    assert whole.mean() == pytest.approx(6 / 8, abs=0.03)


def test_ppo_takes_ten_thousand_streams_on_its_defaults():
    agent = tt.Agent(tt.PPO(hidden=4), Box(0, 1, (2,)), Discrete(2), seed=0)
    *waiting, learning = updates_by_call(agent, 16)
    assert not any(waiting)
    assert 0 < learning <= 32 * agent.algorithm.epochs
    assert len(agent.store) == 16 * WIDE
    assert agent.store.sample(4000, length=16, seed=0).valid.sum(axis=1).max() == 16


@pytest.mark.parametrize("one_thread", [True, False])
def test_a_wide_batch_goes_through_in_blocks_that_keep_their_order_and_draw_apart(
    one_thread, monkeypatch
):
    monkeypatch.setattr("trimtab.engines.xla.program_cache.has_one_thread", lambda: one_thread)
    agent = tt.Agent(tt.PPO(hidden=4), Box(0, 1, (2,)), Discrete(2), seed=0)
    rows = np.arange(WIDE, dtype=np.float32)[:, None]

    def numbered(block, number):
        return np.float32([1, 0]) * block + np.float32([0, 1]) * number

    tiled = np.asarray(in_tiles(numbered, rows, agent._core.model.engine.cache, ()))
    assert tiled[:, 0].tolist() == list(range(WIDE))
    size = np.count_nonzero(tiled[:, 1] == 0)
    first, second = agent.act(np.zeros((WIDE, 2)))[: 2 * size].reshape(2, size)
    assert 0.4 < (first == second).mean() < 0.6


@pytest.mark.parametrize(
    ("algorithm", "name"),
    [
        (tt.DQN(batch_size=1e9), "batch_size"),
        (tt.PPO(memory="gru", sequence_length=1e9), "sequence_length"),
    ],
)
def test_a_batch_that_cannot_fit_is_refused_at_construction(algorithm, name):
    with pytest.raises(tt.ConfigError, match=f"algorithm.{name}: a batch of 1,000,000,000 steps"):
        tt.Agent(algorithm, Box(-1, 1, (4,)), Discrete(2))


def test_streams_that_never_end_earn_one_warning():
    agent = tt.Agent(tt.QLearning(), Discrete(2), Discrete(2))

    def arrive(calls):
        for call in calls:
            agent.act(np.zeros(32, int), ids=32 * call + np.arange(32))

    with pytest.warns(tt.TrimtabWarning, match=r"4,096 streams are in mid-episode.*abandon\(\)"):
        arrive(range(200))
    arrive(range(200, 400))
