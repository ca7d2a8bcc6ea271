"""Wherever an exception or a signal cuts into a call, the call has either happened or not."""

import copy
import itertools
import multiprocessing
import signal
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.interrupts import Cut, at_line, cut_at, fingerprint, first_runs

import trimtab as tt
from trimtab import undo
from trimtab.agent.fast_path import open_fast_path

VECTOR, FORCE, STATE = Box(-9, 9, (2,)), Box(-1, 1, (1,)), Discrete(5)
REPLAY = {"hidden": (4,), "learning_starts": 4, "batch_size": 4, "buffer_size": 14}
SCALED = {"normalize_observations": True, "normalize_rewards": True}
FIELD = Dict(own=VECTOR, field=Box(-9, 9, (3,)))

# The arguments of an agent, and the leading axes of its calls. Each store is full by the test.
AGENTS = {
    "sac": ((tt.SAC(**REPLAY), VECTOR, FORCE), {}, ()),
    "dqn": (
        (tt.DQN(**REPLAY, prioritized=True, n_step=2, train_every=1), VECTOR, Discrete(2)),
        SCALED | {"frame_stack": 2},
        (),
    ),
    "ppo": (
        (tt.PPO(hidden=(), rollout_size=8, epochs=2, memory="gru", memory_size=2), VECTOR, FORCE),
        SCALED,
        (2,),
    ),
    "shared": ((tt.DQN(**REPLAY), FIELD, Discrete(2)), {"shared": "field"}, (2,)),
    "q_learning": ((tt.QLearning(buffer_size=9), STATE, Discrete(3)), {}, ()),
    "sarsa": ((tt.Sarsa(buffer_size=9), STATE, Discrete(3)), {}, ()),
    "bandit": ((tt.GradientBandit(buffer_size=9), STATE, Discrete(3)), {}, (2,)),
}
LAST = 15  # Its `observe` makes every algorithm learn.


class Run:
    """An agent in a world that depends on the time alone."""

    files = ""

    def __init__(self, name, general, steps=LAST):
        arguments, options, self.leading = AGENTS[name]
        self.agent, self.time = tt.Agent(*arguments, seed=0, **options), 0
        self.ids = np.arange(np.prod(self.leading, dtype=int)) + 7 if general else None
        self.play(steps)

    def obs(self, time):
        rng, space = np.random.default_rng(time), self.agent.observation_space
        if space == STATE:
            return rng.integers(5, size=self.leading or None)
        own = rng.uniform(-1, 1, (*self.leading, 2)).astype("f4")
        return own if space == VECTOR else {"own": own, "field": rng.random(3, "f4")}

    def act(self):
        return self.agent.act(self.obs(self.time), ids=self.ids)

    def observe(self):
        reward = np.full(self.leading, self.time / 8) if self.leading else self.time / 8
        ends = self.time % 6 == 5
        self.agent.observe(self.obs(self.time + 1), reward, truncated=ends, ids=self.ids)

    def play(self, steps):
        for _ in range(steps):
            self.act()
            self.observe()
            self.time += 1

    def state(self):
        return fingerprint(self.agent._core)

    def twin(self):
        twin = copy.copy(self)
        twin.agent = copy.deepcopy(self.agent)
        return twin

    def reopen(self):
        """A copy, or an undone call, closes the fast path until the next `act`."""
        if self.ids is None and self.time:
            self.agent._fast_path = open_fast_path(self.agent._core)


def cut_everywhere(run, call, then, path):
    """`call(run)` is cut at each line, and `then(run)` goes on from where it has happened."""
    start, whole = run.twin(), run.twin()
    whole.reopen()
    lines = first_runs(lambda: call(whole), run.files)
    before, after = run.state(), whole.state()
    assert before != after
    then(whole)
    undone = 0
    for line in lines:
        run.reopen()
        cut_at(line, lambda run=run: call(run), (Cut, MemoryError)[line % 2])
        if (state := run.state()) != before:
            assert state == after, f"line {line} left the call half done"
            run = start.twin()
            continue
        undone += 1
        if undone == len(lines) // 2:
            run.agent.save(path)
            survivors = [run, copy.copy(run)]
            survivors[1].agent, run = type(run.agent).load(path), run.twin()
            for survivor in survivors:  # None the worse for all those cuts.
                call(survivor)
                then(survivor)
                assert survivor.state() == whole.state()
    assert undone > 0.7 * len(lines) > 10


def finish_step(run):
    run.observe()
    next_steps(run)


def next_steps(run):
    run.time += 1
    run.play(5)


@pytest.mark.parametrize(
    ("name", "general", "steps"),
    [
        *itertools.product(AGENTS, [False, True], [LAST]),
        # The first step of a run, and of an episode.
        ("shared", True, 0),
        ("sarsa", False, 0),
        ("sac", False, 6),
        ("sarsa", False, 6),
        ("sarsa", True, 6),
    ],
)
def test_a_step_is_whole_or_undone(name, general, steps, tmp_path):
    run = Run(name, general, steps)
    cut_everywhere(run.twin(), Run.act, finish_step, tmp_path / "agent.tt")
    run.act()
    cut_everywhere(run, Run.observe, next_steps, tmp_path / "agent.tt")


@pytest.mark.parametrize("name", ["dqn", "sarsa", "ppo"])
def test_so_is_abandon(name, tmp_path):
    cut_everywhere(Run(name, False), lambda run: run.agent.abandon(), next_steps, tmp_path / "a.tt")


@pytest.mark.parametrize("name", ["dqn", "shared", "q_learning"])
def test_so_are_added_steps_and_a_forced_update(name, tmp_path):
    store, run, path = Run(name, False, 2).agent.store, Run(name, False), tmp_path / "agent.tt"
    action = np.zeros(run.leading, int)

    def add(run):
        run.agent.add(run.obs(90), action, np.ones(run.leading), run.obs(91))

    calls = [add, lambda run: run.agent.add_store(store)]
    if name == "dqn":
        calls.append(lambda run: run.agent.update(force=True))
    for call in calls:
        cut_everywhere(run.twin(), call, lambda run: run.play(5), path)


class TeamRun(Run):
    files = "team/|recorder|ring"  # The rest is the same as for an agent.

    def __init__(self):
        seen, chosen = dict.fromkeys("ab", VECTOR), dict.fromkeys("ab", FORCE)
        self.agent, self.time = tt.Team(tt.DDPG(**REPLAY), seen, chosen, seed=0), 0
        self.play(5)

    def obs(self, time):
        return dict(zip("ab", np.random.default_rng(time).random((2, 2), "f4"), strict=True))

    def act(self):
        self.agent.act(self.obs(self.time))

    def observe(self):
        self.agent.observe(self.obs(self.time + 1), 1.0)

    def state(self):
        team = self.agent
        return repr(sorted(team._turns.state().items())), [
            fingerprint(x.core) for x in team._groups.values()
        ]

    def reopen(self):
        pass


def test_so_is_a_teams_step_in_all_of_its_policies(tmp_path):
    run = TeamRun()
    cut_everywhere(run.twin(), TeamRun.act, finish_step, tmp_path / "team.tt")
    run.act()
    cut_everywhere(run, TeamRun.observe, next_steps, tmp_path / "team.tt")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # A cut `__del__`.
def test_a_save_leaves_the_old_file_or_the_new(tmp_path):
    run, path = Run("q_learning", False, 3), tmp_path / "agent.tt"
    run.agent.save(path)
    old = path.read_bytes()
    run.play(1)
    before = run.state()
    for line in first_runs(lambda: run.agent.save(tmp_path / "other.tt")):
        cut_at(line, lambda: run.agent.save(path))
        if path.read_bytes() != old:
            assert tt.Agent.load(path).steps == 4
            path.write_bytes(old)
    assert run.state() == before
    run.agent.save(path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["agent.tt", "other.tt"]


@pytest.mark.parametrize("name", ["dqn", "q_learning"])
def test_a_signal_handler_saves_the_state_before_the_call_which_then_goes_on(name, tmp_path):
    start, path = Run(name, False), tmp_path / "agent.tt"
    start.act()
    whole = start.twin()
    whole.observe()
    saved = []
    for line in itertools.count(0, 23):
        run = start.twin()
        run.reopen()
        if not at_line(line, run.observe, lambda run=run: run.agent.save(path)):
            break
        assert run.state() == whole.state()
        saved.append(fingerprint(tt.Agent.load(path)._core))
        assert saved[-1] in (start.state(), whole.state())
    assert saved.count(start.state()) > 4


def test_ctrl_c_waits_for_the_compiler_which_would_crash_if_it_were_left_running():
    agent, events = tt.Agent(tt.DQN(hidden=(13,)), VECTOR, Discrete(7), engine="xla"), []

    def interrupt(event, *_, **__):
        if "backend_compile" in event:
            signal.raise_signal(signal.SIGINT)
            events.append("compiling")

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    jax.monitoring.register_scalar_listener(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            agent.act([0, 0])
    finally:
        jax.monitoring.unregister_scalar_listener(interrupt)
        restored = signal.signal(signal.SIGINT, usual)
    assert (events, restored) == (["compiling"], signal.default_int_handler)
    assert agent.act([0, 0]) in range(7)


def test_a_signal_handler_may_not_step():
    run = Run("q_learning", False)
    run.act()
    before = run.state()
    with pytest.raises(tt.ContractError, match="signal handler. Only save"):
        at_line(30, run.observe, run.agent.abandon)
    assert run.state() == before


def test_a_second_interrupt_while_undoing_is_made_good_by_the_next_call(monkeypatch, tmp_path):
    run = Run("q_learning", False)
    run.act()
    before = run.state()

    def cut(*_):
        raise Cut

    with monkeypatch.context() as patch:
        patch.setattr(run.agent._core.trainer, "learn_step", cut)
        patch.setattr(undo, "_apply", cut)
        with pytest.raises(Cut):
            run.observe()
    assert run.state() != before
    run.agent.save(tmp_path / "agent.tt")
    assert run.state() == fingerprint(tt.Agent.load(tmp_path / "agent.tt")._core) == before


def test_state_that_could_not_be_loaded_never_replaces_a_file(tmp_path):
    run, path = Run("q_learning", False), tmp_path / "agent.tt"
    run.agent.save(path)
    run.agent._core.ring.next[0] = 999
    with pytest.raises(tt.CheckpointError, match="nothing was saved.*`next` link"):
        run.agent.save(path)
    assert tt.Agent.load(path).steps == LAST


def test_a_policys_history_is_whole_or_undone():
    policy, obs = Run("dqn", False).agent.policy(), np.float32([[1, 2], [3, 4]])
    policy.act(obs[0])
    for line in itertools.count():
        trial = copy.copy(policy)
        trial.act(obs[0])
        if not cut_at(line, lambda trial=trial: trial.act(obs[1])):
            break
        assert trial._streams.frames[0][0].tolist() in ([[1, 2], [1, 2]], obs.tolist())


@pytest.mark.parametrize("name", ["sac", "q_learning"])
def test_threads_with_ids_of_their_own_take_turns(name, tmp_path):
    first, errors = Run(name, True, 0), []
    runs = [copy.copy(first) for _ in range(3)]

    def work(number):
        run = runs[number]
        run.ids, run.time = [number], 1000 * number
        try:
            for _ in range(6):
                run.play(20)
                run.agent.save(tmp_path / f"{number}.tt")
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(usual)
    assert not errors
    assert max(tt.Agent.load(tmp_path / f"{number}.tt").steps for number in range(3)) == 360


_IN_A_POOL = """
import multiprocessing, numpy as np, trimtab as tt
from gymnasium.spaces import Box, Discrete

agent = tt.Agent(tt.DQN(hidden=()), Box(-1, 1, (1,)), Discrete(2))
table = tt.Agent(tt.QLearning(), Discrete(2), Discrete(2)).policy()
policy, obs = agent.policy(), np.zeros(1, "f4")
policy.act(obs)

def use(given, obs=obs):
    return (given or policy).act(obs)

with multiprocessing.get_context("fork").Pool(1) as pool:
    for given in (policy, agent, None):
        try:
            pool.apply_async(use, (given,)).get(60)
        except tt.TrimtabError as error:
            print(error)
    print(pool.apply_async(use, (table, 0)).get(60))
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_networks_are_refused_in_a_forked_pool_and_tables_act():
    done = subprocess.run([sys.executable, "-c", _IN_A_POOL], capture_output=True, text=True)
    *refusals, action = done.stdout.splitlines()
    assert ["Use spawn" in line for line in refusals] == [True] * 3, done.stderr
    assert action == "0"
