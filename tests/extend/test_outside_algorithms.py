"""The examples' algorithms get the store, checkpoints, config files and the command line."""

import ast
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import UNSCALED, play_bandit, weights

import trimtab as tt
from trimtab.algorithms import registry
from trimtab.export import ExportError, export_policy
from trimtab.extend import Loss, OffPolicy, OnPolicy, Part, Scheduled

EXAMPLES = Path(__file__).parents[2] / "examples/algorithms"
MASKED = Dict(state=Discrete(2), legal=MultiBinary(2))


def new_process():
    """Forget the user's classes and files."""
    registry._outside.clear()
    for name in [name for name in sys.modules if name.startswith("trimtab_user_")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Holds the examples. Running soft_q.py leaves a file named `ran`."""
    monkeypatch.setattr(registry, "_outside", {})
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    with Path("soft_q.py").open("a") as file:
        file.write(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    return tmp_path


def soft_q(**settings):
    return registry.parse_algorithm({"name": "soft_q.py:SoftQ", "hidden": [], **settings})


def seen(state, legal=(1, 1)):
    return {"state": state, "legal": list(legal)}


def test_the_examples_use_public_names_only():
    for path in EXAMPLES.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("trimtab"):
                assert node.module == "trimtab.extend"
                assert {alias.name for alias in node.names} <= set(tt.extend.__all__)
            assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_"))


def test_an_off_policy_one_learns_from_the_store_and_resumes_bit_for_bit():
    cooling = tt.schedules.Linear(start=9, end=1, steps=3)
    algorithm = soft_q(temperature=cooling, gamma=0.5, learning_rate=0.03, tau=1, prioritized=True)
    assert isinstance(algorithm, tt.Algorithm)
    agent = tt.Agent(algorithm, MASKED, Discrete(2), mask="legal", seed=0)
    agent.add(seen(0), 0, 0.0, seen(1))
    agent.add(seen(1), 0, 1.0, None, terminated=True)
    agent.add(seen(1), 1, 2.0, None, terminated=True)
    agent.add(seen(0), 1, 0.0, seen(1, [1, 0]), truncated=True)
    assert [len(episode.rewards) for episode in agent.store.episodes()] == [2, 1, 1]
    agent.save("agent.tt")
    resumed = tt.Agent.load("agent.tt")
    for _ in range(400):
        metrics = agent.update(force=True)
        resumed.update(force=True)
    assert_array_equal(weights(resumed), weights(agent))
    assert {"loss", "q"} <= set(metrics)
    values = agent.action_values({"state": [0, 1], "legal": np.ones((2, 2), np.int8)})
    assert_allclose(values, [[0.5 * np.logaddexp(1, 2), 0.5], [1, 2]], atol=0.05)
    assert [agent.predict(seen(1, legal)) for legal in ([1, 1], [1, 0])] == [1, 0]
    with pytest.raises(tt.ContractError, match=r"SoftQ does not define value\(\)"):
        agent.value(seen(0))
    with pytest.raises(ExportError, match="soft_q is an algorithm of your own"):
        export_policy(agent.policy(), "policy.c")


def test_an_on_policy_one_learns_with_a_critic_that_sees_more():
    settings = {"hidden": [], "learning_rate": 0.05, "rollout_size": 128, "epochs": 2}
    algorithm = registry.parse_algorithm({"name": "simple_policy.py:SimplePolicy", **settings})
    space = Dict(goal=Discrete(2), bonus=Discrete(2))
    agent = tt.Agent(algorithm, space, Box(0, 4, (1,)), critic_only="bonus", seed=0)
    obs = {"goal": np.arange(128) % 2, "bonus": np.arange(128) // 64}

    def reward(obs, action):
        return obs["bonus"] - np.abs(action[:, 0] - 1 - 2 * obs["goal"])

    play_bandit(agent, 60, lambda: obs, reward)
    assert agent.updates == 60 * 2 * 2
    assert_allclose(agent.policy().act({"goal": [0, 1]}), [[1], [3]], atol=0.3)
    assert np.diff(agent.value({"goal": [0, 0], "bonus": [0, 1]})) == pytest.approx(1, abs=0.3)


def test_a_config_names_it_by_file_by_module_or_once_defined_by_name(folder, monkeypatch):
    def from_config(name):
        config = f"algorithm: {{name: '{name}', temperature: 2e-1}}\n"
        (folder / "a.yaml").write_text(config + "observation: {shape: [1]}\naction: {discrete: 2}")
        return tt.Agent.from_config(folder / "a.yaml")

    monkeypatch.chdir(folder.parent)
    with pytest.raises(tt.ConfigError, match="unknown algorithm 'soft_q'"):
        from_config("soft_q")
    agent = from_config("soft_q.py:SoftQ")
    section = (config := agent.config)["algorithm"]
    assert (section["name"], section["source"]) == ("soft_q", f"{folder / 'soft_q.py'}:SoftQ")
    assert from_config("Soft-Q").algorithm == agent.algorithm
    new_process()
    assert tt.Agent.from_config(config).algorithm.temperature == 0.2

    monkeypatch.syspath_prepend(folder.parent)
    named = from_config(f"{folder.name}.soft_q:SoftQ").config["algorithm"]["source"]
    assert named == f"{folder.name}.soft_q:SoftQ"
    for name, message in [("soft_q.py:only_legal", "not an algorithm"), ("no.py:A", "cannot load")]:
        with pytest.raises(tt.ConfigError, match=f"line 1.*{message}"):
            from_config(name)


@pytest.mark.parametrize("kind", [tt.Agent, tt.Policy])
@pytest.mark.parametrize("spelling", ["source", "name"])
def test_a_checkpoint_runs_its_file_only_if_allowed(kind, spelling, monkeypatch):
    agent = tt.Agent(soft_q(), Discrete(2), Discrete(2))
    if spelling == "name":  # As a config may have it, though no checkpoint is written so.
        section = {k: v for k, v in agent.algorithm.to_data().items() if k != "source"}
        section["name"] = "soft_q.py:SoftQ"
        monkeypatch.setattr(type(agent.algorithm), "to_data", lambda self: section)
        agent = tt.Agent(soft_q(), Discrete(2), Discrete(2))
    (agent if kind is tt.Agent else agent.policy()).save("saved.tt")
    new_process()
    Path("ran").unlink()
    with pytest.raises(tt.CheckpointError, match=r"soft_q.py:SoftQ, and loading would run it"):
        kind.load("saved.tt")
    assert not Path("ran").exists()
    assert kind.load("saved.tt", allow_code=True).config["algorithm"]["name"] == "soft_q"
    assert Path("ran").exists()


def test_a_checkpoint_finds_a_class_that_has_moved_once_it_is_defined():
    tt.Agent(soft_q(), Discrete(2), Discrete(2)).save("saved.tt")
    new_process()
    Path("soft_q.py").rename("moved.py")
    moved = registry.parse_algorithm("moved.py:SoftQ")
    assert type(tt.Agent.load("saved.tt").algorithm) is type(moved)


def test_the_command_line_trains_and_evaluates_it(trimtab):
    def afresh(line):
        new_process()
        code, *texts = trimtab(line)
        return code, "".join(texts)

    small = "--set algorithm.hidden=[] --set algorithm.learning_starts=20 --set run.eval_episodes=2"
    status, said = afresh(f"train CartPole-v1 --algo soft_q.py:SoftQ --steps 30 --out run {small}")
    assert status == 0, said
    assert "q" in Path("run/metrics.csv").read_text().splitlines()[0].split(",")
    Path("ran").unlink()
    assert afresh("inspect run")[0] == 0
    status, said = afresh("eval run")
    assert status != 0
    assert "soft_q.py:SoftQ" in said
    assert not Path("ran").exists()
    assert afresh("eval run --allow-code")[0] == 0


def still(**changes):
    """An off-policy algorithm that always takes the zero action, with some methods changed."""
    members = {
        "parts": lambda self, build: {"a": Part(build.network(1), acts=True)},
        "act": lambda self, nets, obs, explore, context: 0 * nets["a"](obs),
        "loss": lambda self, nets, batch, context: Loss(nets["a"](batch.obs)[:, 0]),
    }
    return type("StandStill", (OffPolicy,), {"__module__": "__main__"} | members | changes)


def test_an_actor_can_climb_a_critic_under_the_one_loss():
    class Climber(OffPolicy):
        actions = "bounded"

        def parts(self, build):
            actor, critic = build.network(1, hidden=()), build.network(1, extra=2, critic=True)
            return {"actor": Part(actor, acts=True), "critic": Part(critic)}

        def act(self, nets, obs, explore, context):
            return nets["actor"](obs)

        def q_value(self, nets, obs, action):
            return nets["critic"](obs, jnp.concatenate([action, action**2], axis=-1))[:, 0]

        def loss(self, nets, batch, context):
            error = self.q_value(nets, batch.obs, batch.action) - batch.reward
            shielded = jax.lax.stop_gradient(nets)
            return Loss(error**2 - self.q_value(shielded, batch.obs, nets["actor"](batch.obs)))

    agent = tt.Agent(Climber(hidden=[], learning_rate=0.05), Discrete(1), Box(0, 4, ()), seed=0)
    tried = np.linspace(0, 4, 64)
    agent.add(np.zeros(64, int), tried, -((tried - 3) ** 2) / 4, None, terminated=True)
    for _ in range(500):
        agent.update(force=True)
    assert agent.predict(0) == pytest.approx(3, abs=0.1)
    assert agent.value(0, 1.0) == pytest.approx(-1, abs=0.05)


def test_the_warm_up_takes_any_legal_action():
    kind = still(masks=True, act=lambda self, nets, obs, *_: jnp.zeros((len(obs.legal), 3)))
    actions = Tuple([Discrete(3), Discrete(2), Box(0, 8, ())])
    space = Dict(legal=MultiBinary(5))
    agent = tt.Agent(kind(), space, actions, mask="legal", seed=0)
    first, second, real = agent.act({"legal": np.tile([0, 1, 1, 1, 1], (200, 1))})
    assert (set(first), set(second), set(real.astype(int))) == ({1, 2}, {0, 1}, set(range(8)))


def test_parts_move_at_their_own_rates():
    class TwoRates(still()):
        slow: Scheduled = 0.25

        def parts(self, build):
            return {"a": Part(np.zeros(1), acts=True), "b": Part(np.zeros(1), rate="slow")}

        def loss(self, nets, batch, context):
            return Loss(batch.reward * (nets["a"] + nets["b"]))

    agent = tt.Agent(
        TwoRates(optimizer="sgd", learning_rate=1), Discrete(1), Discrete(1), **UNSCALED
    )
    agent.add(0, 0, 2.0, None, terminated=True)
    agent.update(force=True)
    assert weights(agent).tolist() == [-2, -0.5]


def test_defaults_that_are_annotated_again_take_effect():
    class Slower(still()):
        learning_rate: float = 0.25
        train_every: int = 4

    agent = tt.Agent(Slower(), Discrete(1), Discrete(1))
    agent.add([0, 0], [0, 0], [0.0, 0.0], None, terminated=True)
    assert agent.algorithm.train_every == 4 * 2
    assert agent.algorithm.at(0) == {"learning_rate": 0.25}


def test_a_final_observation_with_no_legal_action_is_worth_nothing():
    kind = still(
        masks=True,
        value=lambda self, nets, obs: jnp.full(len(obs.legal), 7.0),
        loss=lambda self, nets, batch, context: Loss(batch.discount),
    )
    agent = tt.Agent(kind(), MASKED, Discrete(2), mask="legal")
    agent.add(seen(0), 0, 0.0, seen(1, [0, 0]), truncated=True)
    assert agent.update(force=True)["loss"] == 0
    assert [agent.value(seen(1, legal)) for legal in ([0, 1], [0, 0])] == [7, 0]


def test_a_class_of_the_main_script_must_be_defined_again_even_under_a_name_of_ours():
    tt.Agent(still(name="dqn")(), Discrete(2), Discrete(2)).save("saved.tt")
    new_process()
    with pytest.raises(tt.CheckpointError, match="Define its class before loading"):
        tt.Agent.load("saved.tt", allow_code=True)
    kind = still(name="dqn")
    assert type(tt.Agent.load("saved.tt").algorithm) is kind
    assert type(registry.parse_algorithm("dqn")) is tt.DQN


def one_part(**options):
    return lambda self, build: {"a": Part(build.network(1), **options)}


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"window": lambda self: 3}, {}, "StandStill.window: Trimtab uses this name"),
        ({"__annotations__": {"discount": float}}, {}, "discount: Trimtab uses this name"),
        ({"name": "../up"}, {}, "name: expected letters"),
        ({"actions": "box"}, {}, "actions: expected one of discrete, bounded, any"),
        ({"actions": "bounded"}, {}, "StandStill needs continuous actions.* can serve it: .*DQN"),
        ({"parts": lambda self, build: {"a": 1}}, {}, "must return a dict of tt.extend.Part"),
        ({"parts": one_part()}, {}, "none with acts=True"),
        ({"parts": one_part(acts=True, rate="gamma")}, {}, "'gamma'.* is not a `Scheduled`"),
        ({}, {"tau": 0.5}, "algorithm.tau: it has no effect in StandStill"),
        ({"act": lambda self, nets, obs, *_: nets["a"](obs)[:, 0]}, {}, r"act: .*\[batch, 1\]"),
        ({"act": lambda self, nets, *_: nets["b"]}, {}, "acts=True, and 'b' is not one"),
        ({"loss": lambda self, n, b, c: Loss(n["a"](b.obs) - b.reward)}, {}, r"got \(64, 64\)"),
        ({"loss": lambda self, n, b, c: b.reward}, {}, "must return a tt.extend.Loss"),
        ({"loss": lambda self, n, b, c: c.targets["a"]}, {}, "target=True, and 'a' is not one"),
        ({}, {"prioritized": True}, "`error` for `prioritized`"),
    ],
)
def test_a_mistake_in_the_class_is_explained(changes, settings, message):
    def use():
        agent = tt.Agent(still(**changes)(**settings), Discrete(2), Discrete(2))
        if "act" in changes:
            agent.act(0)
        agent.add(0, 0, 0.0, 1)
        agent.update(force=True)

    with pytest.raises(tt.TrimtabError, match=message):
        use()


def test_what_it_would_silently_ignore_is_refused():
    with pytest.raises(tt.ConfigError, match="StandStill does not honour a `mask`"):
        tt.Agent(still()(), MASKED, Discrete(2), mask="legal")
    with pytest.raises(tt.ConfigError, match="no network with critic=True"):
        tt.Agent(still()(), MASKED, Discrete(2), critic_only="state")


def test_an_unfinished_class_is_refused():
    class Bare(tt.Algorithm):
        name = "bare"

    class Unfinished(OnPolicy):
        pass

    with pytest.raises(tt.ConfigError, match=r"Derive yours from tt\.extend\.OffPolicy"):
        tt.Agent(Bare(), Discrete(2), Discrete(2))
    with pytest.raises(tt.ConfigError, match="does not define act, loss, parts, value"):
        registry.parse_algorithm("unfinished")
