"""One policy over many ranks."""

import os
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from support.networks import UNSCALED, weights
from support.scenarios import scenario
from support.toy_solver import CELL, CHOICE, FIELD, PUSH, build, drive, field, shared_state, step

import trimtab as tt
from trimtab.learning import optimization
from trimtab.learning.hindsight import Hindsight
from trimtab.machine import fair_threads

pytestmark = pytest.mark.mpi

# Streams on each rank, in the first ten steps and in the next ten. Rank 0 joins late.
EARLY = {2: [0, 3], 4: [0, 3, 1, 0]}
LATE = {2: [1, 3], 4: [2, 3, 1, 0]}


def train_unevenly(comm, name):
    agent, rank = build(name, comm), comm.rank
    start = weights(agent)
    drive(agent, rank, range(10), EARLY[comm.size][rank])
    early = shared_state(agent)
    drive(agent, rank, range(10, 20), LATE[comm.size][rank])
    return {
        "early": early,
        "late": shared_state(agent),
        "moved": np.abs(weights(agent) - start).max(),
        "steps": agent.steps,
        "stored": len(agent.store),
        "config": agent.config,
    }


def check_one_policy(results):
    size, first = len(results), results[0]
    for result in results:
        for key in ("early", "late", "config"):
            np.testing.assert_equal(result[key], first[key])
        assert result["steps"] == 10 * sum(EARLY[size] + LATE[size])
    assert 0 < first["early"]["/progress/updates"] < first["late"]["/progress/updates"]
    assert first["late"].get("/metrics/skipped_updates", 0) == 0
    assert all(np.isfinite(x).all() for x in first["late"].values() if x.dtype.kind == "f")
    assert first["moved"] > 0


@scenario(2, cases=["prioritized", "recurrent dqn", "sac", "recurrent ppo", "sarsa", "sets"])
def variant(comm, folder, name):
    return train_unevenly(comm, name)


@scenario(4, cases=["dqn", "ppo"])
def normalized(comm, folder, name):
    return train_unevenly(comm, name)


@scenario(4, cases=["q_learning", "sarsa", "thompson", "lin_ucb"])
def table(comm, folder, name):
    return train_unevenly(comm, name)


def test_four_uneven_ranks_hold_one_table(table):
    check_one_policy(table)


def test_two_uneven_ranks_hold_one_policy(variant):
    check_one_policy(variant)


def test_four_uneven_ranks_hold_one_policy(normalized):
    check_one_policy(normalized)


@scenario(2)
def relabelled(comm, folder):
    rewards, relabel = set(), Hindsight.relabel

    def noted(*arguments):
        result = relabel(*arguments)
        rewards.update(result.reward.tolist())
        return result

    with mock.patch.object(Hindsight, "relabel", noted):
        return train_unevenly(comm, "hindsight") | {"rewards": rewards}


def test_each_rank_replays_its_own_steps_with_goals_that_they_reached(relabelled):
    check_one_policy(relabelled)
    assert [result["rewards"] for result in relabelled] == [{-1, 0}] * 2


def test_normalizers_count_each_observation_once(normalized):
    state = normalized[0]["late"]
    widths = [(EARLY if time < 10 else LATE)[4] for time in range(20)]
    seen = [field(rank, time, widths[time][rank]) for time in range(20) for rank in range(4)]
    seen = np.concatenate(seen)  # The last step ends one of PPO's rollouts.
    assert state["/normalizers/observation/samples"] == len(seen)
    assert state["/normalizers/return/samples"] == len(seen)
    np.testing.assert_allclose(state["/normalizers/observation/mean"], seen.mean(axis=0))
    np.testing.assert_allclose(state["/normalizers/observation/spread"], seen.var(0) * len(seen))


@scenario(4)
def default_sizes(comm, folder):
    algorithm = tt.DQN(hidden=[4], learning_starts=9999)
    agent = tt.Agent(algorithm, FIELD, CHOICE, comm=comm)
    obs = field(comm.rank, 0, 20 * comm.rank)
    agent.add(obs, np.zeros(len(obs), int), np.zeros(len(obs)), obs)
    agent.update()
    return agent.config["algorithm"], agent.seed


def test_unset_sizes_follow_the_streams_of_all_ranks_and_the_seed_is_shared(default_sizes):
    assert default_sizes == default_sizes[:1] * 4
    assert [default_sizes[0][0][key] for key in ("train_every", "batch_size")] == [120, 1024]


JOINED_WIDTHS = [1, 3]


def rollout_update(comm, ranks):
    """Two full-batch epochs. The draws are pinned, so that one process can act as both ranks."""
    algorithm = tt.PPO(
        hidden=[4], rollout_size=32, batch_size=32, epochs=2, optimizer="sgd", learning_rate=0.1
    )
    agent = tt.Agent(algorithm, FIELD, PUSH, seed=0, normalize_rewards=True, comm=comm)
    start = weights(agent)
    for time in range(8):
        for rank in ranks:
            agent._core.rng.bit_generator.state = np.random.PCG64([rank, time]).state
            width = JOINED_WIDTHS[rank]
            step(agent, rank, time, width, ids=10 * rank + np.arange(width))
        agent.update()
    return weights(agent) - start, agent.metrics


@scenario(2)
def split_rollout(comm, folder):
    return rollout_update(comm, [comm.rank])


def test_two_ranks_make_the_update_of_one_process_on_the_joined_rollout(split_rollout):
    expected, metrics = rollout_update(None, [0, 1])
    assert np.abs(expected).max() > 1e-2
    for change, measured in split_rollout:
        np.testing.assert_allclose(change, expected, atol=1e-6)
        assert measured == pytest.approx(metrics, abs=1e-5)


BATCH, COPIES = 256, [30, 10]


def replay_agent(comm):
    algorithm = tt.DQN(
        hidden=[4], batch_size=BATCH, optimizer="sgd", learning_rate=0.1, max_grad_norm=None
    )
    return tt.Agent(algorithm, FIELD, CHOICE, seed=0, auto_update=False, comm=comm, **UNSCALED)


def replay_update(agent, rank):
    """One step on a store that holds copies of one transition."""
    start, (obs, next_obs) = weights(agent), field(rank, 0, 2)
    for _ in range(COPIES[rank]):
        agent.add(obs, rank, 1.0, next_obs)
    agent.update(force=True)
    return weights(agent) - start


@scenario(2)
def split_store(comm, folder):
    return replay_update(replay_agent(comm), comm.rank)


def test_two_ranks_make_the_update_of_one_process_on_the_joined_store(split_store):
    """A batch with k copies of one transition gives k parts of that one's step."""
    alone = np.stack([replay_update(replay_agent(None), rank) for rank in (0, 1)], axis=1)
    draws = np.linalg.lstsq(alone, BATCH * split_store[0])[0].round()
    assert draws.sum() == BATCH
    np.testing.assert_allclose(split_store[0], alone @ draws / BATCH, atol=1e-6)
    # Three quarters of the steps are on rank 0, and the count's deviation is 7.
    assert abs(draws[0] - 0.75 * BATCH) < 4 * 7


def learned_table(comm, ranks):
    agent = tt.Agent(tt.QLearning(), CELL, CHOICE, auto_update=False, comm=comm)
    for time in range(10):
        for rank in ranks:
            rng = np.random.default_rng([rank, time])
            obs, action, next_obs = rng.integers(3, size=(3, 2 * rank))
            agent.add(obs, action, rng.normal(size=2 * rank), next_obs)
        agent.update()
    return agent.table


@scenario(4)
def split_table(comm, folder):
    return learned_table(comm, [comm.rank])


def test_a_table_learns_the_steps_of_all_ranks_in_their_order(split_table):
    expected = learned_table(None, range(4))
    assert expected.any()
    np.testing.assert_equal(split_table, [expected] * 4)


def fitted_lines(comm, ranks):
    agent = tt.Agent(tt.LinUCB(), FIELD, CHOICE, auto_update=False, comm=comm)
    for time in range(10):
        for rank in ranks:
            obs, arms = field(rank, time, 2 * rank), (time + np.arange(2 * rank)) % 3
            agent.add(obs, arms, obs[np.arange(2 * rank), arms], obs, terminated=True)
        agent.update()
    return agent.action_values([1.0, 2.0, 3.0])


@scenario(4)
def split_lines(comm, folder):
    return fitted_lines(comm, [comm.rank])


def test_a_linear_bandit_fits_the_steps_of_all_ranks(split_lines):
    expected = fitted_lines(None, range(4))
    assert expected == pytest.approx([1, 2, 3], abs=0.2)
    np.testing.assert_allclose(split_lines, [expected] * 4, rtol=1e-6)


@scenario(4)
def thin_rollout(comm, folder):
    """Each rank has fewer steps than there are minibatches, as on a large machine."""
    agent = build("ppo", comm, rollout_size=8, batch_size=2)
    drive(agent, comm.rank, range(2), 1)
    start = weights(agent)
    drive(agent, comm.rank, range(2, 4), 1)
    return shared_state(agent), np.abs(weights(agent) - start).max()


def test_no_minibatch_is_left_empty(thin_rollout):
    state, moved = thin_rollout[0]
    assert all(np.isfinite(x).all() for x in state.values() if x.dtype.kind == "f")
    assert state["/progress/updates"] == 2 * 2 * 4
    assert moved > 0


@scenario(2)
def sized_store(comm, folder):
    """Rank 1 acts. Rank 0 has no streams, and brings in a recording once the sizes are set."""
    agent, recorder = (build("dqn", c, buffer_size=80, learning_starts=999) for c in (comm, None))
    drive(agent, comm.rank, range(2), 2 * comm.rank)
    if comm.rank == 0:
        drive(recorder, 0, range(10), 2)
        agent.add_store(recorder.store)
    agent.update()
    return len(agent.store)


def test_a_rank_without_streams_can_hold_a_recording(sized_store):
    assert sized_store == [20, 4]


@scenario(2, 4, first=True)
def threads(comm, folder):
    import jax
    from threadpoolctl import threadpool_info

    agent = build("dqn", comm)
    names = [file.read_text() for file in Path("/proc/self/task").glob("*/comm")]
    # Each of XLA's clients has a pool, and an agent computes on one of them.
    clients = {agent._core.model.engine.device.client, jax.devices("cpu")[0].client}
    blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    return sum("XLAEigen" in name for name in names) / len(clients), blas


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads as Linux lists them")
def test_ranks_divide_the_cores_between_their_threads(threads):
    share = max(1, len(os.sched_getaffinity(0)) // len(threads))
    assert threads == [(share, {share})] * len(threads)


@pytest.mark.parametrize(
    ("cores_by_rank", "share"),
    [
        ([range(8)] * 4, 2),
        ([range(2)] * 4, 1),
        ([range(4), range(4, 8)], 4),
        ([range(8), range(8), range(8, 16)], 4),
    ],
)
def test_a_rank_shares_its_cores_only_with_those_that_may_use_them(cores_by_rank, share):
    cores = [set(ours) for ours in cores_by_rank]
    assert fair_threads(cores[0], cores) == share


@scenario(4)
def drifted(comm, folder):
    """As if the ranks' processors had rounded differently."""
    agent = build("dqn", comm)
    model = agent._core.model
    model.restore(jax.tree.map(lambda x: x + np.float32(1e-6 * comm.rank), model.state()))
    with mock.patch.object(optimization, "_TURNS_BETWEEN_COPIES", 3):
        drive(agent, comm.rank, range(2), 1)
        apart = weights(agent)
        drive(agent, comm.rank, range(2, 4), 1)
    return apart, shared_state(agent)


def test_ranks_that_have_drifted_apart_take_the_first_ones_state(drifted):
    assert (drifted[0][0] != drifted[1][0]).any()
    for _, state in drifted:
        np.testing.assert_equal(state, drifted[0][1])
