"""`trimtab serve` as a process, with clients that are killed, suspended or slow."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import gymnasium
import pytest
from support.commands import learning, line_of, started
from support.serving import TABLE, clients, eventually, served, steps_in, write_config

import trimtab as tt
from trimtab.serving import service

JOB = """
import sys, trimtab as tt
agent, first = tt.connect(sys.argv[1], name=sys.argv[2]), int(sys.argv[2])
agent.act(first)
agent.observe(first + 1, 1.0)
agent.act(first + 1)
print(sorted({"jax", "matplotlib"} & set(sys.modules)), flush=True)
input()
agent.observe(first + 2, 1.0, True)
"""


@contextmanager
def job(folder, first):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", JOB, folder, str(first)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_killed_and_the_silent_are_cut_and_the_slow_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "_STATUS_SECONDS", 0.05)
    folder = tmp_path / "run"
    with (
        job(folder, 10) as killed,
        job(folder, 20) as suspended,
        job(folder, 30) as slow,
        served(folder, TABLE, client_timeout=1) as agent,
    ):
        assert [each.stdout.readline() for each in (killed, suspended, slow)] == ["[]\n"] * 3
        killed.kill()
        suspended.send_signal(signal.SIGSTOP)
        eventually(lambda: [c.state for c in clients(folder).values()].count("lost") == 2)
        assert sorted(steps_in(agent.store)) == [
            ([10, 11], "truncated"),
            ([20, 21], "truncated"),
            ([30, 31], ""),
        ]
        suspended.send_signal(signal.SIGCONT)
        for each in (suspended, slow):
            each.communicate("\n")
            assert each.returncode == 0
        eventually(lambda: [c.state for c in clients(folder).values()].count("closed") == 2)
    assert sorted(steps_in(agent.store))[2:] == [
        ([21, 22], "terminated"),
        ([30, 31, 32], "terminated"),
    ]


def test_clients_carry_on_through_kills_of_the_server(trimtab, tmp_path):
    folder = tmp_path / "run"
    config = write_config(folder, TABLE | {"observation": {"discrete": 4000}})
    line = f"serve {config} --out {folder} --steps 600 --checkpoint-every 50 --resume"
    acknowledged = []

    def play(first):
        with tt.connect(folder, name=f"job-{first}", timeout=60) as agent:
            for now in range(first, first + 2000):
                if agent.done:
                    return
                action = agent.act(now)
                time.sleep(0.002)
                agent.observe(now + 1, float(action), now % 10 == 9)
                acknowledged.append(now)

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(play, first) for first in (0, 2000)]  # They come before the server.
        kept = set()
        for steps in (170, 370):
            with started(line) as server:
                eventually(lambda steps=steps: len(acknowledged) > steps)
                server.kill()
            kept |= {x for frames, _ in steps_in(tt.Agent.load(folder).store) for x in frames[:-1]}
        assert len(kept) >= 250
        with started(line) as server:
            output, errors = server.communicate(timeout=120)
        assert (server.returncode, errors, [each.result() for each in jobs]) == (0, "", [None] * 2)

    episodes = tt.Agent.load(folder).store.episodes()
    rows = [pair for episode in episodes for pair in pairwise(episode.observations.tolist())]
    assert len(rows) == len(set(rows)) == 600
    assert kept <= {now for now, _ in rows}
    assert all(after == now + 1 for now, after in rows)
    for episode in episodes:
        assert episode.rewards.tolist() == episode.actions.tolist()
        assert episode.terminations.tolist() == [x % 10 == 9 for x in episode.observations[:-1]]
    logged = [float(row["steps"]) for row in learning(folder)]
    assert logged == sorted(set(logged))
    assert logged[-1] == 600
    assert "tcp://127.0.0.1:" in line_of("listening", output)
    assert (folder / "curve.png").exists()

    _, output, _ = trimtab(f"inspect {folder}")
    assert "done, 600 steps" in line_of("server", output)
    assert "2 closed" in line_of("clients", output)
    assert output.count("steps/s") == output.count("last contact") == 2
    assert sum(client.steps for client in clients(folder).values()) == 600


@pytest.mark.usefixtures("no_curve")
def test_a_served_run_is_an_ordinary_one(trimtab, tmp_path):
    def play():
        env, agent = gymnasium.make("FrozenLake-v1"), tt.connect(tmp_path / "run", timeout=60)
        obs, _ = env.reset(seed=0)
        with agent:
            while not agent.done:
                obs, *outcome, _ = env.step(agent.act(obs))
                agent.observe(obs, *outcome)
                obs = env.reset()[0] if any(outcome[1:]) else obs

    (tmp_path / "lake.yaml").write_text(
        "algorithm: sarsa\nrun: {env: FrozenLake-v1, eval_every: 60}"
    )
    with ThreadPoolExecutor() as pool:
        playing = pool.submit(play)
        status, output, errors = trimtab("serve lake.yaml --out run --steps 100")
        playing.result()
    assert (status, errors) == (0, "")
    assert "100 episodes" in line_of("evaluation", output)
    assert [row["steps"] for row in learning("run", "evaluations.csv")] == ["60.0", "100.0"]
    assert trimtab("eval run --best --episodes 2")[0] == trimtab("plot run")[0] == 0
    assert "already holds" in trimtab("serve lake.yaml --out run")[2]
    assert "100 steps already" in trimtab("serve run --resume")[1]
    assert tt.connect("run", timeout=0).done
    assert trimtab("train run --resume --steps 120")[0] == 0
    assert tt.Agent.load("run").steps == 120


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("serve run.json", "Add --out DIR"),
        ("serve run.json --out run --set run.seeds=2", "a server has one agent"),
        ("serve run.json --out run --set run.eval_every=5", "needs `run.env`"),
        ("serve run.json --out run --set action=null", "this space is required"),
        ("serve run.json --out run --listen a:b", "expected HOST or HOST:PORT"),
        ("serve trimtab/TwoStep-v0 --out run", "a team cannot be served"),
    ],
)
def test_what_cannot_be_served_leaves_no_folder(trimtab, tmp_path, line, words):
    write_config(tmp_path / "run", TABLE)
    status, _, errors = trimtab(line)
    assert status == 1
    assert words in errors
    assert not (tmp_path / "run").exists()


def test_a_signal_saves_and_says_how_to_go_on(trimtab, tmp_path):
    folder = tmp_path / "run"
    line = f"serve {write_config(folder, TABLE)} --out {folder}"
    with started(line) as server, tt.connect(folder, timeout=60) as agent:
        agent.act(1)
        assert "serving, 0 steps" in trimtab(f"inspect {folder}")[1]
        agent.observe(2, 1.0)
        server.terminate()
        output, _ = server.communicate()
    assert server.returncode == 128 + signal.SIGTERM
    assert f"trimtab serve {folder} --resume" in output
    assert steps_in(tt.Agent.load(folder).store) == [([1, 2], "truncated")]
