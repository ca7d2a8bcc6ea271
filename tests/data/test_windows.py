"""Rings, windows and priorities on examples that are worked by hand."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from support.nests import refusal

from trimtab import ContractError, Store
from trimtab.data.priorities import Priorities, SumTree
from trimtab.data.ring import Ring, Steps
from trimtab.data.starts import Starts
from trimtab.data.windows import n_step
from trimtab.spaces.spec import Spec

NUMBER = Box(-np.inf, np.inf, (), np.float64)


def new_ring(capacity=64):
    return Ring(Spec(NUMBER, "observation"), Spec(NUMBER, "action"), capacity, {"priority": 1})


def write(ring, frames, rewards=None, terminated=False, truncated=False):
    """One episode, whose action t is frame t. Returns the rows of its steps."""
    rows, last = [ring.begin([np.float64([frames[0]])])], len(frames) - 2
    for t in range(last + 1):
        outcome = rewards[t] if rewards else 0.0, terminated and t == last, truncated and t == last
        action, after = np.float64(frames[t : t + 2])[:, None]
        rows.append(ring.advance(rows[-1], Steps([action], *np.array(outcome)[:, None], [after])))
    return np.concatenate(rows[:-1])


def target(ring, rows, n, value):
    reward, discount, bootstrap, _ = n_step(ring, rows, n, 0.9)
    return reward + discount * value(ring.gather(ring.observations, bootstrap)[0])


@pytest.mark.parametrize(
    ("terminated", "truncated", "one_step", "three_steps"),
    [
        (False, True, 10, 10.9),
        (False, False, 10, 10.9),
        (True, False, 1, 2.8),
        (True, True, 1, 2.8),
    ],
)
def test_only_termination_stops_bootstrapping(terminated, truncated, one_step, three_steps):
    ring = new_ring()
    short = write(ring, [0, 1], [1], terminated, truncated)
    rows = write(ring, [0, 1, 2], [1, 2], terminated, truncated)
    write(ring, [7, 8], [1000])
    assert target(ring, short, 1, lambda obs: 10) == pytest.approx([one_step])
    assert target(ring, rows[:1], 3, lambda obs: 10) == pytest.approx([three_steps])


@pytest.mark.parametrize("n", [1, 3])
def test_a_truncation_bootstraps_from_the_final_observation(n):
    ring = new_ring()
    rows = write(ring, [2, 3], [1], truncated=True)
    write(ring, [100, 101])
    assert target(ring, rows, n, lambda obs: obs) == pytest.approx([3.7])


@pytest.mark.parametrize("n", [1, 3])
def test_a_terminated_final_observation_is_never_valued(n):
    ring = new_ring()
    rows = write(ring, [2, np.inf], [-100], terminated=True)
    assert target(ring, rows, n, lambda obs: obs).tolist() == [-100]


def test_a_stack_repeats_its_episodes_first_frame():
    ring = new_ring()
    rows = np.append(write(ring, [1, 2, 3], terminated=True), write(ring, [11, 12, 13]))
    assert ring.stacks(rows, 3)[0].tolist() == [[1, 1, 1], [1, 1, 2], [11, 11, 11], [11, 11, 12]]


def test_a_stack_pairs_with_the_action_of_its_newest_frame():
    write(ring := new_ring(), range(5))
    window = Store(ring).sample(64, stack=4, seed=0)
    assert window.obs.shape == (64, 2, 4)
    assert window.obs[window.action[:, 0] == 3][0].tolist() == [[0, 1, 2, 3], [1, 2, 3, 4]]


def test_a_shared_leaf_is_sampled_as_plain_arrays():
    ring = Ring(Spec(NUMBER, "observation"), Spec(NUMBER, "action"), 8, shared=[0])
    write(ring, [1, 2])
    for stack, expected in [(None, [[1, 2]]), (2, [[[1, 1], [1, 2]]])]:
        obs = Store(ring).sample(1, stack=stack).obs
        assert (type(obs), obs.tolist()) == (np.ndarray, expected)


def test_an_episode_that_wraps_keeps_whole_windows_and_no_lost_history():
    write(ring := new_ring(8), range(13))
    store = Store(ring)
    assert [episode.observations.tolist() for episode in store.episodes()] == [list(range(5, 13))]
    window = store.sample(200, length=3, stack=3, seed=0)
    assert set(window.action[:, 0]) == {7, 8, 9, 10, 11}
    for obs, valid in zip(window.obs, window.valid, strict=True):
        newest = np.minimum(obs[0, -1] + np.arange(4), 12)
        assert obs.tolist() == (newest[:, None] + [-2, -1, 0]).tolist()
        assert valid.tolist() == (newest[:-1] < 12).tolist()


def test_samples_are_uniform_over_steps_and_follow_their_seed():
    ring = new_ring()
    write(ring, [0, 9], terminated=True)
    write(ring, [1, 2, 3, 9])
    store = Store(ring)
    drawn = store.sample(4000, seed=0).action[:, 0]
    assert np.bincount(drawn.astype(int)) == pytest.approx([1000] * 4, abs=4 * 27.4)
    assert store.sample(4000, seed=0).action[:, 0].tolist() == drawn.tolist()
    assert store.sample(64).action.tolist() != store.sample(64).action.tolist()


def test_what_cannot_be_sampled_is_refused():
    store = Store(ring := new_ring(3))
    assert (len(store), store.episodes()) == (0, [])
    assert "holds no transition to sample yet" in refusal(ContractError, store.sample, 1)
    write(ring, range(9))
    assert "with 3 frames of history" in refusal(ContractError, store.sample, 1, stack=3)
    assert "length: expected a whole" in refusal(ContractError, store.sample, 1, length=0)


def test_a_large_ring_leaves_at_most_a_64th_undrawn_whenever_it_is_refreshed():
    ring, width = new_ring(2048), 50
    often, seldom = Starts(ring, 2), Starts(ring, 2)
    rows = ring.begin([np.zeros(width)])
    for call in range(130):
        zeros = np.zeros(width)
        rows = ring.advance(rows, Steps([zeros], zeros, zeros > 0, zeros > 0, [zeros]))
        often.refresh()
        steps = ring.completed()
        whole = steps[ring.reach(steps, 2) >= ring.oldest]
        assert set(often.rows) <= set(whole)
        # A first row is also the history of its successor.
        assert len(whole) - len(often.rows) <= 2 * 2048 // 64
        if call % 43 == 0:
            seldom.refresh()
            assert seldom.rows.tolist() == often.rows.tolist()


@given(
    size=st.sampled_from([1, 32, 33, 1025]),
    writes=st.lists(st.tuples(st.integers(0, 1024), st.integers(0, 9)), min_size=1, max_size=30),
)
def test_the_sum_tree_agrees_with_a_running_sum(size, writes):
    tree, weights = SumTree(size), np.zeros(size, int)
    for slot, weight in writes:
        tree.set(np.array([slot % size]), float(weight))
        weights[slot % size] = weight
    assert tree.total == weights.sum()
    if total := weights.sum():
        slots = np.repeat(np.arange(size), weights)
        assert tree.find((np.arange(total) + 0.5) / total).tolist() == slots.tolist()
        assert tree.find(np.array([0.0, 1.0])).tolist() == [slots[0], slots[-1]]


def test_the_sum_tree_forgets_a_huge_value_without_rounding():
    tree = SumTree(100)
    tree.set(np.array([3, 70]), np.array([1e30, 1e-6]))
    tree.set(np.array([3]), 0.0)
    assert (tree.total, tree.find(np.array([0.0, 0.5])).tolist()) == (1e-6, [70, 70])


def test_rows_are_drawn_by_priority_and_a_new_one_gets_the_highest():
    ring = new_ring()
    priorities, rows = Priorities(ring, 1), write(ring, range(4))
    assert priorities.refresh() == 3
    priorities.update(rows, np.array([0.5, np.nan, 4.25]))
    rows = np.append(rows, write(ring, [8, 9]))
    assert priorities.refresh() == 10
    drawn, _ = priorities.draw(10_000, np.random.default_rng(0))
    shares = [np.mean(drawn == row) for row in rows]
    assert shares == pytest.approx([0.05, 0.1, 0.425, 0.425], abs=4 * 0.005)
