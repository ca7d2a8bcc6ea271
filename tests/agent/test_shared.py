"""Shared leaves at the door and in the store, against an agent that is given a copy per stream."""

import tracemalloc
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from hypothesis import given, settings
from hypothesis import strategies as st
from support.nests import assert_same, episodes, refusal
from support.spy import NUMBER, POISON, spy_agent

import trimtab as tt
from trimtab.data.store import ring_of

FIELD = Box(-np.inf, np.inf, (2, 3), np.float64)
SPACE = Dict(cell=NUMBER, field=FIELD)


def field(t):
    return t + np.arange(6).reshape(2, 3) / 10


def seen(cells, t):
    return {"cell": np.float32(cells), "field": field(t)}


def copied(obs):
    return obs | {"field": np.broadcast_to(obs["field"], (*obs["cell"].shape, 2, 3))}


def times(agent):
    """Each episode's fields, by their numbers."""
    return [episode.observations["field"][:, 0, 0].tolist() for episode in agent.store.episodes()]


def pool(agent):
    [column] = ring_of(agent.store).shared.values()
    return column


STREAMS = st.lists(st.integers(0, 4), min_size=1, unique=True)
ENDINGS = st.lists(st.sampled_from(["", "", "terminated", "truncated", "nan"]), min_size=5)


@settings(max_examples=25)
@given(st.lists(st.tuples(STREAMS, ENDINGS), max_size=25), st.sampled_from([1, 3]), st.booleans())
def test_sharing_stores_and_shows_what_copies_would(rounds, depth, named):
    options = {"frame_stack": depth, "buffer_size": 40, "normalize_observations": True}
    ours, plain = spy_agent(SPACE, shared="field", **options), spy_agent(SPACE, **options)
    cells, last = np.zeros(5), np.zeros(5)
    for t, (streams, endings) in enumerate(rounds, 1):
        # A call has one field, so it is made of the streams that were left with the same.
        streams = [s for s in streams if last[s] == last[streams[0]]] if named else list(range(5))
        ids, ending = streams if named else None, np.array(endings)[streams]
        before = seen(cells[streams], last[streams[0]])
        cells[streams], last[streams] = 10 * t + np.array(streams), t
        after = seen(np.where(ending == "nan", np.nan, cells[streams]), t)
        outcome = cells[streams], np.isin(ending, ["terminated", "nan"]), ending == "truncated"
        for agent, form in ((ours, dict), (plain, copied)):
            agent.act(form(before), ids=ids)
            agent.observe(form(after), *outcome, ids=ids)
    assert_same(ours.spy.seen, plain.spy.seen)
    assert_same(episodes(ours.store), episodes(plain.store))
    if rounds:
        draw = {"batch_size": 8, "length": 2, "stack": depth, "seed": 0}
        assert_same(vars(ours.store.sample(**draw)), vars(plain.store.sample(**draw)))
        theirs = plain.spy.normalizers.leaves[1].settled
        for got, expected in zip(ours.spy.normalizers.leaves[1].settled, theirs, strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-9)


def test_each_value_is_kept_once_and_its_place_is_reused():
    agent, cells = spy_agent(SPACE, shared="field", buffer_size=1000), np.arange(100)
    for t in range(200):
        agent.act(seen(cells, t))
        agent.observe(seen(cells, t + 1), cells, truncated=cells == t % 100)
    assert len(pool(agent).compact().values) <= 11
    assert len(pool(agent).values) <= 25
    assert max(map(max, times(agent))) == 200
    assert all(np.all(np.diff(run) == 1) for run in times(agent))


def test_a_wide_call_never_holds_a_copy_for_each_stream():
    space, cells = Dict(cell=NUMBER, field=Box(0, 9, (100, 100))), np.zeros(1000, np.float32)
    agent = spy_agent(space, shared="field", frame_stack=2, normalize_observations=True)
    agent.spy.act = lambda stacks, *_, **__: tt.learning.model.Decision([np.zeros(1000, int)])
    frames = [{"cell": cells, "field": np.full((100, 100), t, np.float32)} for t in range(4)]
    tracemalloc.start()
    for before, after in pairwise(frames):
        agent.act(before)
        agent.observe(after, cells, truncated=np.arange(1000) < 500)
    held = agent.store.episodes()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(held) == 2000
    assert peak < 1000 * frames[0]["field"].nbytes / 4
    assert not held[0].observations["field"].flags.writeable


def test_a_reset_of_some_streams_may_move_the_field_for_all():
    agent = spy_agent(SPACE, shared="field", frame_stack=2)
    agent.act(seen([1, 2], 0))
    agent.observe(seen([3, 4], 1), [0, 0], truncated=[True, False])
    with pytest.raises(tt.ContractError, match="non-finite"):
        agent.act(seen([POISON, 4], 7))
    assert times(agent) == [[0, 1], [0, 1]]
    agent.act(seen([5, 4], 2))
    agent.observe(seen([6, 7], 3), [0, 0])
    assert agent.spy.seen[-1]["field"][..., 0, 0].tolist() == [[2, 2], [0, 2]]
    assert times(agent) == [[0, 1], [0, 2, 3], [2, 3]]


def test_named_streams_act_together_on_the_field_of_a_later_call():
    agent = spy_agent(SPACE, shared="field")
    agent.act(seen([1, 2], 0), ids=[7, 8])
    agent.observe(seen([3], 1), [0], ids=[7])
    agent.observe(seen([4], 2), [0], ids=[8])
    assert "stream id 7" in refusal(tt.ContractError, agent.act, seen([3, 4], 9), ids=[7, 8])
    agent.act(seen([3, 4], 2), ids=[7, 8])
    assert times(agent) == [[0, 2], [0, 2]]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (field(2), 'observation["field"] at [0, 0] was 1.0, and is now 2.0'),
        (np.stack([field(1)] * 2), "expected shape (2, 3), got (2, 2, 3). It is shared: pass it"),
        (field(1).T, "The axes look reversed"),
        (field(np.nan), "not finite"),
        (None, "expected an array, got None"),
    ],
)
def test_a_wrong_shared_leaf_is_refused_and_changes_nothing(changed, message):
    agent = spy_agent(SPACE, shared="field")
    agent.act(seen([1, 2], 0))
    agent.observe(seen([3, 4], 1), [0, 0])
    assert message in refusal(tt.ContractError, agent.act, seen([3, 4], 1) | {"field": changed})
    agent.act(seen([3, 4], 1))
    assert times(agent) == [[0, 1], [0, 1]]


def test_a_blown_up_field_is_excused_only_if_every_stream_terminates():
    agent = spy_agent(SPACE, shared="field")
    agent.act(seen([1, 2], 0))
    blown = seen([3, 4], np.nan)
    assert "not finite" in refusal(tt.ContractError, agent.observe, blown, [-9, -9], [True, False])
    agent.observe(blown, [-9, -9], True)
    agent.act(seen([1, 2], 5))
    agent.observe(None, [-9, -9], True)
    assert times(agent) == [[0, 0], [0, 0], [5, 5], [5, 5]]


def test_any_leading_axes_go_with_one_field():
    agent = spy_agent(SPACE, shared="field")
    for leading in ((), (1,), (0,), (2, 3)):
        assert np.shape(agent.act(seen(np.zeros(leading), 1))) == leading
        agent.observe(seen(np.ones(leading), 2), np.zeros(leading))
        agent.abandon()
    assert times(agent) == [[1, 2]] * 8


def test_add_takes_one_field_on_each_side_and_a_break_starts_an_episode():
    agent = spy_agent(SPACE, shared="field")
    for before, after in ((0, 1), (1, 2), (5, 6)):
        agent.add(seen([0, 0], before), [1, 1], [0, 0], seen([0, 0], after))
    assert times(agent) == [[0, 1, 2], [0, 1, 2], [5, 6], [5, 6]]


def test_questions_take_the_field_once_or_as_a_store_gives_it():
    agent, cells = spy_agent(SPACE, shared="field", frame_stack=2), np.zeros((4, 3), np.float32)
    past = {"cell": cells, "field": np.stack([field(t) for t in range(3)])}
    for obs in (past, copied(past)):
        assert agent.predict(obs, history=True).shape == (4,)
        assert agent.spy.seen[-1]["field"][..., 0, 0].tolist() == [[1, 2]] * 4
    assert "its only leading axis is time" in refusal(
        tt.ContractError, agent.predict, seen(cells, 0), history=True
    )
    # Without history, nothing is spread over just some of the axes.
    assert "pass it once" in refusal(tt.ContractError, spy_agent(SPACE, shared="field").value, past)

    policy = agent.policy()
    for t, ids in ((1, [0, 1]), (2, [1]), (3, [0, 1, 2])):
        policy.act(seen(np.zeros(len(ids)), t), ids=ids)
    assert agent.spy.seen[-1]["field"][..., 0, 0].tolist() == [[1, 3], [2, 3], [3, 3]]


def test_a_saved_store_holds_each_value_once_and_seeds_any_agent(tmp_path):
    source, cells = spy_agent(SPACE, shared="field", buffer_size=900), np.arange(100)
    for t in range(12):
        source.act(seen(cells, t))
        source.observe(seen(cells, t + 1), cells)
    source.store.save(tmp_path / "store.tt")
    loaded = tt.Store.load(tmp_path / "store.tt")
    assert len(ring_of(loaded).observations[1].values) == 9
    assert_same(episodes(loaded), episodes(source.store))

    plain, ours = spy_agent(SPACE), spy_agent(SPACE, shared="field", observation_limit=100)
    plain.add_store(loaded)
    ours.add_store(plain.store)
    ours.add_store(loaded)
    assert_same(episodes(plain.store), episodes(loaded))
    assert_same(episodes(ours.store), episodes(loaded) * 2)
    assert len(pool(ours).values) < 20


def test_a_table_takes_a_shared_state_and_a_shared_mask():
    space = Dict(cell=Discrete(2), legal=MultiBinary(3), mode=Discrete(2))
    options = {"mask": "legal", "seed": 0}
    ours = tt.Agent(tt.QLearning(), space, Discrete(3), shared=["legal", "mode"], **options)
    plain = tt.Agent(tt.QLearning(), space, Discrete(3), **options)
    for cells in ([0, 1, 1], [1]):
        once = [{"cell": cells, "legal": [t % 2, 1, 1], "mode": t // 2 % 2} for t in range(9)]
        each = [[obs | {"cell": cell} for cell in cells] for obs in once]
        for agent, frames in ((ours, once), (plain, each)):
            for t in range(8):
                agent.observe(frames[t + 1], agent.act(frames[t]) + t)
            agent.abandon()
        assert_same(ours.predict(once[0]), plain.predict(each[0]))
    assert ours.table.any()
    assert_same(ours.table, plain.table)


def test_a_default_store_counts_the_field_once_for_each_call():
    space = Dict(cell=NUMBER, field=Box(0, 1, (2**14,)))

    def rows(width, **options):
        with patch("trimtab.machine.total_memory", return_value=2**26):
            agent = spy_agent(space, shared="field", **options)
        agent.act({"cell": np.zeros(width), "field": np.zeros(2**14)})
        return ring_of(agent.store).capacity

    assert rows(1000, buffer_size=100_000) == 100_000
    assert "100,000 rows of 8,2" in refusal(tt.ConfigError, rows, 10, buffer_size=100_000)
    assert 1500 < rows(10) < 2**24 / 2**16 * 10


def test_narrow_calls_that_fill_the_memory_with_fields_earn_one_warning():
    space = Dict(cell=NUMBER, field=Box(0, 99, (2**14,)))
    with patch("trimtab.machine.total_memory", return_value=2**22):
        agent = spy_agent(space, shared="field")
    agent.act({"cell": np.zeros(99), "field": np.zeros(2**14)}, ids=range(99))
    with pytest.warns(tt.TrimtabWarning, match="'field' take . MiB, over half") as caught:
        [agent.observe({"cell": 0, "field": np.full(2**14, i)}, 0, ids=i) for i in range(60)]
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("shared", "message"),
    [
        ("feild", "shared: the observation has no leaf 'feild'. Did you mean 'field'?"),
        (["cell", "field"], "shared: every leaf is shared"),
    ],
)
def test_a_wrong_path_is_refused(shared, message):
    assert refusal(tt.ConfigError, spy_agent, SPACE, shared=shared).startswith(message)
