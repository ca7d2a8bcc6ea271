import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from support.tables import ACTIONS, learn_by_the_book, masked_agent, steps_of, wander

import trimtab as tt
from trimtab.algorithms import table_steps
from trimtab.engines.tables import trainer as tables_trainer
from trimtab.jobs.experiment import Experiment

BANDITS = [tt.EpsilonGreedy, tt.UCB, tt.Thompson, tt.GradientBandit]
CONTROL = [tt.QLearning, tt.Sarsa, tt.ExpectedSarsa]
TERMS = {"rate": 0.3, "gamma": 0.9, "epsilon": 0.4}
SETTINGS = {"learning_rate": 0.3, "gamma": 0.9, "epsilon": 0.4}
# States and streams: alone, crowded, partly independent, and mostly independent.
CROWDS = [(4, 1), (3, 100), (400, 300), (20_000, 200)]


def with_row(algorithm, values, **options):
    """An agent whose state 1 has these values, and whose state 0 has zeros."""
    agent = masked_agent(algorithm, 2, **options)
    agent._core.model.tables["values"][1] = values
    return agent


def at(cell, legal=(1, 1, 1)):
    return {"cell": cell, "legal": list(legal)}


@pytest.mark.parametrize(
    ("kind", "legal", "flags", "target"),
    [
        (tt.QLearning, [1, 1, 1], {}, 90.0),
        (tt.QLearning, [1, 0, 1], {}, 2.7),
        (tt.QLearning, [1, 0, 1], {"truncated": True}, 2.7),
        (tt.ExpectedSarsa, [1, 0, 1], {}, 0.9 * (0.25 * 1 + 0.75 * 3)),
        (tt.Sarsa, [1, 0, 1], {"truncated": True}, 0.9 * (0.25 * 1 + 0.75 * 3)),
        *[(kind, [0, 0, 0], {"truncated": True}, 0.0) for kind in CONTROL],
        *[(kind, [1, 1, 1], {"terminated": True}, 0.0) for kind in CONTROL],
        *[(kind, [1, 1, 1], {"terminated": True, "truncated": True}, 0.0) for kind in CONTROL],
    ],
)
def test_targets_worked_by_hand(kind, legal, flags, target):
    agent = with_row(kind(learning_rate=0.5, gamma=0.9, epsilon=0.5), [1, 100, 3])
    action = agent.act(at(0))
    agent.observe(at(1, legal), -1.0, **flags)
    assert agent.metrics["td_error"] == pytest.approx(target - 1)
    assert agent.value(at(0), action) == pytest.approx(0.5 * (target - 1))
    assert agent.updates == 1


@pytest.mark.parametrize(("states", "streams"), CROWDS)
@pytest.mark.parametrize("kind", [tt.QLearning, tt.ExpectedSarsa])
@pytest.mark.parametrize("auto_update", [True, False])
def test_streams_equal_a_sequential_loop(kind, states, streams, auto_update):
    algorithm = kind(**SETTINGS, initial_value=1, buffer_size=2 * streams)
    agent = masked_agent(algorithm, states, auto_update=auto_update)
    log, _ = wander(agent, states, streams, 40 if streams == 1 else 5, np.random.default_rng(0))
    if not auto_update:
        assert (agent.table == 1).all()
        agent.update()
    table = np.ones((states, ACTIONS))
    for step in steps_of(log):
        learn_by_the_book(table, step, **TERMS | ({"epsilon": 0} if kind is tt.QLearning else {}))
    np.testing.assert_allclose(agent.table, table, atol=1e-12)
    assert agent.update(force=True) == {}


@pytest.mark.parametrize(("states", "streams"), CROWDS)
def test_sarsa_equals_a_sequential_loop(states, streams):
    agent = masked_agent(tt.Sarsa(**SETTINGS, initial_value=1, buffer_size=2 * streams), states)
    log, _ = wander(agent, states, streams, 40 if streams == 1 else 5, np.random.default_rng(0))
    agent.abandon()
    table = np.ones((states, ACTIONS))
    for call, following in zip(log, [*log[1:], None], strict=True):
        steps, ended = steps_of([call]), call[-2] | call[-1]
        for stream in [*np.flatnonzero(ended), *np.flatnonzero(~ended)]:
            taken = None if ended[stream] or following is None else following[2][stream]
            learn_by_the_book(table, steps[stream], **TERMS, next_action=taken)
    np.testing.assert_allclose(agent.table, table, atol=1e-12)


def test_independent_streams_take_no_python_loop(monkeypatch):
    monkeypatch.setattr(table_steps, "_one_by_one", lambda *_: pytest.fail("it looped"))
    agent = tt.Agent(tt.QLearning(learning_rate=1, gamma=1), Discrete(20_000), Discrete(1))
    cells = np.arange(10_000)
    agent.add(cells, 0 * cells, cells, cells + 10_000)
    agent.add(cells + 10_000, 0 * cells, cells, cells)
    np.testing.assert_array_equal(agent.table[:, 0], np.concatenate([cells, 2 * cells]))


@pytest.mark.parametrize("auto_update", [True, False])
def test_sarsa_waits_for_the_action_really_taken(auto_update):
    algorithm = tt.Sarsa(learning_rate=1, gamma=1, epsilon=1)
    seen = set()
    for seed in range(12):
        agent = with_row(algorithm, [1, 100, 3], seed=seed, auto_update=auto_update)
        first = agent.act(at(0))
        agent.observe(at(1), 0.0)
        assert agent.update(force=True) == {}
        second = agent.act(at(1))
        if not auto_update:
            assert not agent.table[0].any()
            agent.update()
        assert agent.table[0, first] == agent.metrics["td_error"] == [1, 100, 3][second]
        seen.add(second)
    assert seen == {0, 1, 2}


def test_sarsa_keeps_an_idle_streams_step_and_in_the_end_gives_up(monkeypatch):
    monkeypatch.setattr(tables_trainer, "_PATIENCE", 50)
    agent = with_row(tt.Sarsa(learning_rate=1, gamma=1, epsilon=1, buffer_size=6), [3, 6, 12])

    def others_run(steps):
        for _ in range(steps):
            agent.act(at(0, [0, 0, 1]), ids=9)
            agent.observe(None, 0.0, terminated=True, ids=9)

    for stream, legal in enumerate([[1, 0, 0], [0, 1, 0]]):
        agent.act(at(0, legal), ids=stream)
        agent.observe(at(1), 0.0, ids=stream)
    others_run(15)
    taken = agent.act(at(1), ids=0)
    assert agent.table[0].tolist() == [[3, 6, 12][taken], 0, 0]
    others_run(15)
    assert agent.table[0, 1] == 7


@pytest.mark.parametrize("kind", [tt.QLearning, tt.ExpectedSarsa, *BANDITS[:3]])
def test_add_and_add_store_teach_what_acting_did(kind):
    actor, by_add, by_store = (masked_agent(kind(), 4) for _ in range(3))
    log, _ = wander(actor, 4, 1, 30, np.random.default_rng(0))
    for state, legal, action, reward, after, next_legal, *flags in steps_of(log):
        by_add.add(at(state, legal), action, reward, at(after, next_legal), *flags)
    by_store.add_store(actor.store)
    by_store.update()
    assert actor.table.any()
    np.testing.assert_allclose(by_add.table, actor.table)
    np.testing.assert_allclose(by_store.table, actor.table)


def test_an_added_step_whose_frames_are_lost_is_left_out():
    spaces = Discrete(10), Discrete(1)
    source = tt.Agent(tt.QLearning(buffer_size=4), *spaces)
    for t in range(9):
        source.add(t, 0, 1.0, t + 1)
    agent = tt.Agent(tt.QLearning(), *spaces, frame_stack=2)
    agent.add_store(source.store)
    agent.update()
    assert np.argwhere(agent.table).tolist() == [[6, 7, 0], [7, 8, 0]]


def test_the_actuators_action_is_the_one_learned():
    agent = tt.Agent(tt.QLearning(learning_rate=1), Discrete(1), Discrete(2))
    other = 1 - agent.act(0)
    agent.observe(0, 5.0, True, action=other)
    assert agent.table[0, other] == agent.table.sum() == 5


@pytest.mark.parametrize("kind", [tt.Sarsa, tt.GradientBandit])
def test_on_policy_algorithms_refuse_others_actions(kind):
    with pytest.raises(tt.ContractError, match="on-policy"):
        tt.Agent(kind(), Discrete(1), Discrete(2)).add(0, 0, 1.0, 0)


def test_a_nest_and_its_stack_index_the_table():
    space = Dict(b=Tuple([Discrete(3, start=-1), MultiBinary(1)]), a=MultiDiscrete([4, 5]))
    agent = tt.Agent(tt.QLearning(learning_rate=1), space, Discrete(2, start=7), frame_stack=2)
    old, new = {"a": [3, 1], "b": (-1, [1])}, {"a": [2, 4], "b": (1, [0])}
    agent.add(old, 7, 1.0, new)
    agent.add(new, 8, 2.0, None, True)
    assert agent.table.shape == (4, 5, 3, 2, 4, 5, 3, 2, 2)
    assert agent.table[3, 1, 0, 1, 3, 1, 0, 1, 0] == 1
    assert agent.table[3, 1, 0, 1, 2, 4, 2, 0, 1] == 2
    assert agent.predict([old, new], history=True) == 8
    policy = agent.policy()
    assert [policy.act(old), policy.act(new)] == [7, 8]


def test_questions_keep_leading_axes_and_respect_the_mask():
    agent = with_row(tt.QLearning(), [1, 100, 3])
    obs = {"cell": np.ones((2, 4), int), "legal": np.tile([1, 0, 1], (2, 4, 1))}
    assert agent.predict(obs).tolist() == [[2] * 4] * 2
    assert agent.value(obs).tolist() == [[3] * 4] * 2
    assert agent.action_values(obs).tolist() == [[[1, 100, 3]] * 4] * 2
    assert agent.value(at(1, [0, 0, 0])) == 0
    none = {"cell": np.zeros(0, int), "legal": np.zeros((0, 3), bool)}
    assert agent.predict(none).shape == agent.value(none).shape == (0,)


def test_the_table_and_a_policy_are_copies():
    agent = with_row(tt.QLearning(learning_rate=1), [1, 2, 3])
    agent.table[:], policy = 0, agent.policy()
    agent.add(at(1), 0, 9.0, None, True)
    assert agent.table[1].tolist() == [9, 2, 3]
    assert policy.act(at(1)) == 2


def test_ties_are_random_only_in_act():
    agent = with_row(tt.QLearning(epsilon=0), [0, 5, 5])
    obs = {"cell": np.ones(2000, int), "legal": np.ones((2000, 3), bool)}
    np.testing.assert_allclose(np.bincount(agent.act(obs)) / 2000, [0, 0.5, 0.5], atol=0.04)
    for actions in (agent.predict(obs), agent.predict(obs, sample=True), agent.policy().act(obs)):
        assert (actions == 1).all()


def test_exploration_is_uniform_over_legal_actions_and_follows_its_schedule():
    epsilon = tt.schedules.Linear(start=0.5, end=0, steps=4000)
    agent = with_row(tt.QLearning(epsilon=epsilon, learning_rate=0), [1, 100, 3])
    obs = {"cell": np.ones(4000, int), "legal": np.tile([1, 0, 1], (4000, 1))}
    np.testing.assert_allclose(np.bincount(agent.act(obs)) / 4000, [0.25, 0, 0.75], atol=0.03)
    agent.observe(obs, np.zeros(4000))
    assert (agent.act(obs) == 2).all()


@pytest.mark.parametrize("kind", BANDITS + CONTROL)
@pytest.mark.parametrize("auto_update", [True, False])
def test_resuming_is_exact(kind, auto_update, tmp_path):
    agent = masked_agent(kind(buffer_size=30), 4, frame_stack=2, auto_update=auto_update)
    _, obs = wander(agent, 4, 3, 12, np.random.default_rng(0))
    agent.update()
    _, obs = wander(agent, 4, 3, 2, np.random.default_rng(1), obs)
    agent.save(tmp_path / "agent.tt")
    resumed = tt.Agent.load(tmp_path / "agent.tt")
    for each in (agent, resumed):
        wander(each, 4, 3, 6, np.random.default_rng(2), obs)
        each.update()
    np.testing.assert_array_equal(resumed.table, agent.table)
    assert (resumed.updates, resumed.metrics) == (agent.updates, agent.metrics)
    agent.policy().save(tmp_path / "policy.tt")
    loaded = tt.Policy.load(tmp_path / "policy.tt")
    assert loaded.act(obs).tolist() == agent.policy().act(obs).tolist()


def test_a_checkpoint_without_its_store_carries_on(tmp_path):
    agent = masked_agent(tt.Sarsa(), 4)
    _, obs = wander(agent, 4, 3, 10, np.random.default_rng(0))
    agent.save(tmp_path / "agent.tt", store=False)
    resumed = tt.Agent.load(tmp_path / "agent.tt", overrides={"epsilon": 0})
    np.testing.assert_array_equal(resumed.table, agent.table)
    wander(resumed, 4, 3, 5, np.random.default_rng(1), obs)
    resumed.abandon()
    assert resumed.updates == agent.updates + 15


@pytest.mark.parametrize("kind", [tt.QLearning, tt.Sarsa])
def test_the_store_keeps_recent_episodes_and_does_not_grow(kind):
    agent = tt.Agent(kind(buffer_size=10), Discrete(100), Discrete(1))
    for t in range(99):
        agent.act(t)
        agent.observe(t + 1, 0.0)
    assert [episode.observations.tolist() for episode in agent.store.episodes()] == [
        list(range(90, 100))
    ]


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (
            Dict(a=Discrete(2), b=Box(0, 1, (2,))),
            {},
            r'observation\["b"\] is Box.*it: Auto, LinUCB.*DQN',
        ),
        (Box(0, 3, (2,), int), {}, "Declare whole numbers as Discrete.*DQN"),
        (MultiBinary(30), {}, "2.1e9 cells.*limit is 100,000,000.*DQN"),
        (MultiBinary((84, 84)), {}, "e2124 cells"),
        (Discrete(1000), {"frame_stack": 3}, "2.0e9 cells.*stack of 3"),
        (Dict(a=Discrete(2), b=Discrete(2)), {"critic_only": "b"}, "critic_only"),
        (Discrete(2), {"encoder": {"type": "mlp"}}, "encoder: QLearning has no network"),
        (Discrete(2), {"normalize_observations": True}, "normalize_observations: QLearning"),
        (Discrete(2), {"normalize_rewards": True}, "normalize_rewards: QLearning"),
        (Discrete(2), {"device": "gpu"}, "device: QLearning.*'gpu'"),
    ],
)
def test_refusals_name_the_cause(space, options, message):
    with pytest.raises(tt.ConfigError, match=message):
        tt.Agent(tt.QLearning(), space, Discrete(2), **options)


def test_other_actions_and_overshooting_steps_are_refused():
    with pytest.raises(tt.ConfigError, match="single Discrete action.*SAC"):
        tt.Agent(tt.Sarsa(), Discrete(2), Box(-1, 1, (1,)))
    with pytest.raises(tt.ConfigError, match="learning_rate: a step over 1"):
        tt.QLearning(learning_rate=1.5)


def test_a_preset_finds_the_shortest_path():
    overrides = {"algorithm": "Q-learning", "seed": 0, "run.steps": 2000}
    experiment = Experiment("trimtab/GridWorld-v0", overrides)
    list(experiment.train())
    assert tt.evaluate(experiment.agent, "trimtab/GridWorld-v0", 1).mean == -7


WITHOUT_JAX = """
import sys
import trimtab as tt
from trimtab.cli import main

for name in "epsilon_greedy ucb thompson gradient_bandit q_learning sarsa expected_sarsa".split():
    spaces = {"observation": {"discrete": 1}, "action": {"discrete": 10}}
    agent = tt.Agent.from_config({"algorithm": name} | spaces)
    tt.train(agent, "trimtab/Bandit-v0", 10)
    agent.save("agent.tt")
    tt.evaluate(tt.Agent.load("agent.tt"), "trimtab/Bandit-v0")
sys.argv = ["trimtab", "eval", "agent.tt", "--env", "trimtab/Bandit-v0"]
try:
    main()
except SystemExit as exit:
    assert not exit.code
assert not {"jax", "equinox", "optax"} & sys.modules.keys()
"""


def test_jax_is_never_imported(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_JAX], cwd=tmp_path, check=True)


ON_RANKS = """
import numpy as np
from mpi4py import MPI
from support.tables import learn_by_the_book, masked_agent, steps_of, wander
import trimtab as tt

comm = MPI.COMM_WORLD
rng, terms = np.random.default_rng(comm.rank), dict(rate=0.3, gamma=0.9, epsilon=0.4)
settings = dict(learning_rate=0.3, gamma=0.9, epsilon=0.4)
for kind in (tt.ExpectedSarsa, tt.Sarsa):
    agent, table = masked_agent(kind(**settings), 4, comm=comm), np.zeros((4, 3))
    for calls in ([3, 5], [0, 2], [0, 0]):
        log, _ = wander(agent, 4, 1, calls[comm.rank], rng)
        agent.abandon()
        np.testing.assert_allclose(agent.table, table, atol=1e-12)
        agent.update()
        for steps in comm.allgather(steps_of(log)):
            for step, after in zip(steps, [*steps[1:], None]):
                taken = after[2] if kind is tt.Sarsa and after and not step[-1] else None
                learn_by_the_book(table, step, **terms, next_action=taken)
        np.testing.assert_allclose(agent.table, table, atol=1e-12)
    assert agent.updates == agent.steps == 10
"""


@pytest.mark.mpi
def test_ranks_apply_their_steps_in_rank_order(monkeypatch):
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"):
        monkeypatch.setenv(f"OMPI_{name}", "1")
    command = ["mpiexec", "-n", "2", sys.executable, "-m", "mpi4py", "-c", ON_RANKS]
    subprocess.run(command, cwd=Path(__file__).parent.parent, check=True, timeout=120)
