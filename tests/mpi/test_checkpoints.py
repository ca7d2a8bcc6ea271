"""Saving under MPI, and resuming on the same number of ranks or on another."""

import resource

import numpy as np
import pytest
from support.networks import spy_on_rollouts, weights
from support.scenarios import scenario
from support.toy_solver import build, caught, drive, shared_state, step

import trimtab as tt

pytestmark = pytest.mark.mpi

WIDTHS = [3, 1, 0, 2]
IDLE = {"learning_starts": 999}


def in_pairs(comm):
    return comm.Split(comm.rank // 2)


def stored_steps(agent):
    """Each transition, as its two observations, action and reward."""
    return sorted(
        (*e.observations[t], *e.observations[t + 1], e.actions[t], e.rewards[t])
        for e in agent.store.episodes()
        for t in range(len(e))
    )


@scenario(4, cases=["prioritized and ppo", "sarsa and thompson"])
def resumed(comm, folder, names):
    """Two ranks train each agent. They save in mid-episode, with steps not yet shared."""
    name, rank = names.split(" and ")[comm.rank // 2], comm.rank
    pair, width = in_pairs(comm), WIDTHS[rank]
    unbroken = build(name, pair)
    drive(unbroken, rank, range(7), width)
    step(unbroken, rank, 7, width)
    unbroken.save(folder / name, metadata={"saved by": rank})
    saved, loaded = weights(unbroken), tt.Agent.load(folder / name, comm=pair)
    for agent in (unbroken, loaded):
        drive(agent, rank, range(8, 20), width)
    moved = np.abs(weights(loaded) - saved).max()
    return shared_state(unbroken), shared_state(loaded), moved, loaded.metadata


@pytest.mark.parametrize("rank", range(4))
def test_a_resumed_run_equals_an_unbroken_one(resumed, rank):
    unbroken, loaded, moved, _ = resumed[rank]
    assert moved > 0
    np.testing.assert_equal(loaded, unbroken)


def test_every_rank_gets_the_metadata_of_the_first(resumed):
    assert [metadata["saved by"] for *_, metadata in resumed] == [0, 0, 2, 2]


def summary(agent):
    ends = [e.truncations[-1] for e in agent.store.episodes()]
    return {"weights": weights(agent), "stored": stored_steps(agent), "closed": all(ends)}


@scenario(4)
def regrouped(comm, folder):
    """From two ranks to four, and then saved again for one process."""
    rank, pair, stages = comm.rank, in_pairs(comm), {"folder": folder}
    if rank < 2:
        agent = build("dqn", pair, buffer_size=60)
        drive(agent, rank, range(7), WIDTHS[rank])
        step(agent, rank, 7, WIDTHS[rank])
        agent.save(folder / "two")
        stages["two"] = summary(agent)
    agent = tt.Agent.load(folder / "two", comm=comm)
    stages["loaded"] = summary(agent)
    drive(agent, rank, range(100, 103), 1)
    step(agent, rank, 103, 1)
    agent.save(folder / "four")
    agent.save(folder / "bare", store=rank > 0)
    stages |= {"four": summary(agent), "state": shared_state(agent)}
    agent = tt.Agent.load(folder / "bare", comm=comm)
    updates = [agent.updates]
    for time in (104, 105, 106):
        drive(agent, rank, [time], 1)
        updates.append(agent.updates)
    return stages | {"bare": (len(agent.store), np.diff(updates).tolist(), shared_state(agent))}


def joined(results, stage):
    return sorted(step for result in results if stage in result for step in result[stage]["stored"])


def test_more_ranks_take_over_the_weights_and_every_stored_step(regrouped):
    assert len(joined(regrouped, "two")) == 8 * 4
    assert joined(regrouped, "loaded") == joined(regrouped, "two")
    for result in regrouped:
        np.testing.assert_equal(result["loaded"]["weights"], regrouped[0]["two"]["weights"])


def test_another_rank_count_abandons_open_episodes(regrouped):
    assert not regrouped[0]["two"]["closed"]
    assert all(result["loaded"]["closed"] for result in regrouped)


def test_more_ranks_go_on_as_one(regrouped):
    first = regrouped[0]["state"]
    assert first["/progress/steps"] == first["/normalizers/observation/samples"] == 8 * 4 + 3 * 4
    assert not np.array_equal(regrouped[0]["four"]["weights"], regrouped[0]["two"]["weights"])
    for result in regrouped:
        np.testing.assert_equal(result["state"], first)


def test_one_process_takes_over_from_four_ranks(regrouped):
    agent = tt.Agent.load(regrouped[0]["folder"] / "four")
    np.testing.assert_equal(weights(agent), regrouped[0]["four"]["weights"])
    assert stored_steps(agent) == joined(regrouped, "four")
    assert agent.steps == 8 * 4 + 4 * 4
    updates = agent.updates
    step(agent, 0, 200, 2)
    assert agent.updates > updates
    assert shared_state(agent)["/normalizers/observation/samples"] == agent.steps


def test_without_its_store_a_run_gathers_steps_before_it_learns_again(regrouped):
    for stored, updates, state in (result["bare"] for result in regrouped):
        assert stored == 3
        assert updates[0] == 0
        assert updates[-1] > 0
        np.testing.assert_equal(state, regrouped[0]["bare"][2])


@scenario(4)
def waiting(comm, folder):
    """Two ranks save steps that they have not learned from. One process saves a store for four."""
    name, pair = ("ppo", "q_learning")[comm.rank // 2], in_pairs(comm)
    agent = build(name, pair)
    drive(agent, comm.rank, range(4), 1)
    step(agent, comm.rank, 4, 1)
    agent.save(folder / name)
    if not comm.rank:
        alone = build("dqn", None, buffer_size=100, **IDLE)
        drive(alone, 0, range(70), 1)
        alone.save(folder / "dqn")
    comm.Barrier()
    agent = tt.Agent.load(folder / "dqn", comm=comm)
    drive(agent, comm.rank, range(100, 102), 1)
    return folder, len(agent.store)


def test_steps_that_wait_for_learning_still_do_on_another_number_of_ranks(waiting):
    table, ppo = (tt.Agent.load(waiting[0][0] / name) for name in ("q_learning", "ppo"))
    assert table.updates == 8
    table.update()
    assert table.updates == 10
    rollouts = []
    spy_on_rollouts(ppo, lambda rollout: rollouts.append(len(rollout.weight)))
    drive(ppo, 0, range(100, 102), 1)
    assert rollouts == [12]


def test_a_store_that_is_not_full_evicts_nothing_on_more_ranks(waiting):
    assert [stored for _, stored in waiting] == [72, 2, 2, 2]


@scenario(4)
def bad_files(comm, folder):
    rank, agent, path = comm.rank, build("dqn", comm, **IDLE), folder / "agent.tt"
    agent.save(folder / "earlier.tt")
    agent.save(path)
    before = path.read_bytes()
    for time in range(3):
        step(agent, rank, time, 1000 if rank == 1 else 1)
    errors = {
        "unwritable": caught(agent.save, path / "inside a file"),
        "metadata": caught(agent.save, path, metadata=object()),
    }
    # The limit lets rank 0 write its own part, and not that of rank 1.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), limits[1]))
    errors["full"] = caught(agent.save, path)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    intact = path.read_bytes() == before, sorted(file.name for file in folder.iterdir())
    agent.save(path)
    for name, other in [("missing", "none.tt"), ("different", "earlier.tt")]:
        errors[name] = caught(tt.Agent.load, folder / other if rank == 2 else path, comm=comm)
    errors["no path"] = caught(tt.Agent.load, None if rank == 2 else path, comm=comm)
    return errors, intact, len(tt.Agent.load(path, comm=comm).store)


@pytest.mark.parametrize(
    ("fault", "culprit", "words"),
    [
        ("unwritable", 0, "cannot write"),
        ("metadata", 0, "must be JSON"),
        ("full", 0, "File too large"),
        ("missing", 2, "cannot read"),
        ("different", 2, "not the checkpoint that rank 0 reads"),
    ],
)
def test_a_bad_file_fails_on_every_rank(bad_files, fault, culprit, words):
    for rank, (errors, _, _) in enumerate(bad_files):
        kind, message = errors[fault]
        assert kind == "CheckpointError"
        assert words in message
        assert message.startswith(f"on rank {culprit}: ") == (rank != culprit)


def test_so_does_a_path_that_is_none_on_one(bad_files):
    assert [errors["no path"][0] for errors, _, _ in bad_files] == ["ContractError"] * 4


def test_a_failed_save_loses_nothing(bad_files):
    assert bad_files[0][1] == (True, ["agent.tt", "earlier.tt"])
    assert [stored for *_, stored in bad_files] == [3, 3000, 3, 3]
