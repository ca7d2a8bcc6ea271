from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from support.archives import rewrite
from support.commands import line_of

import trimtab as tt


def trained():
    agent = tt.Agent(tt.QLearning(gamma=0.5), Discrete(3, start=1), Discrete(2), seed=7)
    for _ in range(4):
        agent.act(1)
        agent.observe(1, 2.0, True)
    return agent


def test_an_agent_its_policy_and_its_store(trimtab):
    agent = trained()
    agent.save("agent.tt", metadata={"[red]note": "a\x1b]0;title\x07\nb"})
    status, output, _ = trimtab("inspect .")
    assert status == 0
    for label, text in {
        "file": "agent.tt: agent",
        "algorithm": "q_learning",
        "observation": "Discrete(3, start=1)",
        "settings": "gamma=0.5",
        "options": "seed=7",
        "progress": f"4 steps, {agent.updates} updates",
        "metadata": r"[red]note=a?]0;title?\nb",
    }.items():
        assert text in line_of(label, output)
    agent.policy().save("policy.tt")
    assert line_of("progress", trimtab("inspect policy.tt")[1]).endswith(" 4 steps")
    space = Dict(a=Box(np.float32([0, -1]), 2), b=Discrete(2))
    log = {"a": np.ones((3, 2), np.float32), "b": np.zeros(3, int)}
    flags = np.array([False, False, True]), np.zeros(3, bool)
    arrays = log, np.zeros(3, int), np.ones(3), *flags
    tt.Store.from_arrays(*arrays, convention="action_follows", observation_space=space).save("s.tt")
    output = trimtab("inspect s.tt")[1]
    assert "1 terminated" in line_of("episodes", output)
    assert "a: float32 (2,)" in output


def test_only_finite_bounds_are_shown(trimtab):
    space = Dict(free=Box(-np.inf, np.inf, (2,)), half=Box(np.float32([0, -1]), np.inf))
    tt.Agent(tt.DQN(hidden=[4]), space, Discrete(2)).policy().save("policy.tt")
    lines = [line[13:] for line in trimtab("inspect policy.tt")[1].splitlines()]
    assert {"free: float32 (2,)", "half: float32 (2,), low=[0, -1]"} <= {*lines}


def test_a_team(trimtab):
    team = tt.Team.for_env(tt.QLearning(), "trimtab/TwoStep-v0", critic="independent")
    tt.train(team, "trimtab/TwoStep-v0", 6)
    team.save("team.tt", store=False)
    output = trimtab("inspect team.tt")[1]
    assert "critic=independent" in line_of("team", output)
    assert "agent_0, agent_1" in line_of("agents", output)
    assert f"6 steps, {team.updates} updates" in line_of("progress", output)
    assert "left out" in line_of("store", output)


def test_code_that_the_file_names_is_listed_and_not_run(trimtab):
    Path("mine.py").write_text("open('ran', 'w')")
    trained().save("agent.tt")

    def name_code(manifest, _):
        manifest["config"]["algorithm"]["source"] = "mine.py:Mine"
        manifest["config"]["encoder"] = {"type": "custom", "source": "mine.py:Net"}
        manifest["config"]["run"] |= {"env": "mine:Task-v0", "to_beat": "mine.py:pid"}

    rewrite("agent.tt", name_code)
    listed = trimtab("inspect agent.tt")[1].partition("names code")[2]
    assert "mine.py:Mine, mine.py:Net, mine:Task-v0, mine.py:pid" in listed
    assert not Path("ran").exists()
