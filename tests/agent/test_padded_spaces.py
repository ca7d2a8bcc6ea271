"""Sequences, graphs, and leaves that are ignored."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, Sequence, Text, Tuple

import trimtab as tt
from trimtab.jobs.experiment import Experiment

POINT = Box(-9, 9, (2,))
DROP = Dict(place=POINT, kind=Discrete(2, start=1))
NEST = Dict(drops=Sequence(DROP), mesh=Graph(POINT, Discrete(3)), log=Tuple([Text(9), Box(0, 1)]))
SMALL = tt.DQN(hidden=8, learning_starts=4, batch_size=4)
OPTIONS = {"ignore": "log/0", "max_size": {"drops": 4, "mesh": (5, 6)}, "seed": 0}


def sample(seed, order=slice(None)):
    rng = np.random.default_rng(seed)
    drops = [{"place": rng.normal(size=2), "kind": 1 + i % 2} for i in range(seed % 4)]
    names, links = np.arange(4)[order], np.array([[0, 1], [1, 2], [1, 3]])
    mesh = GraphInstance(rng.normal(size=(4, 2))[order], np.arange(3)[order], names[links][order])
    return {"drops": tuple(drops[order]), "mesh": mesh, "log": ("any text", [0.5])}


@pytest.fixture(scope="module")
def agent():
    agent = tt.Agent(SMALL, NEST, Discrete(2), **OPTIONS)
    for step in range(12):
        agent.act([sample(step), sample(step + 50)])
        agent.observe([sample(step + 1), sample(step + 51)], [1.0, -1.0])
    assert agent.updates
    return agent


def test_order_makes_no_difference_and_contents_do(agent):
    values, backwards = (agent.action_values(sample(3, slice(None, None, way))) for way in (1, -1))
    np.testing.assert_allclose(values, backwards, atol=1e-6)
    obs = sample(3)
    turned = obs["mesh"]._replace(edge_links=obs["mesh"].edge_links[:, ::-1])
    no_edges = obs["mesh"]._replace(edges=None, edge_links=None)
    for change in (
        {"drops": obs["drops"][1:]},
        {"drops": ()},
        {"mesh": turned},
        {"mesh": no_edges},
    ):
        assert 1e-5 < np.abs(agent.action_values(obs | change) - values).max() < 9


def test_padding_makes_no_difference(agent):
    roomy = tt.Agent(SMALL, NEST, Discrete(2), **OPTIONS | {"max_size": 9})
    roomy._core.model.restore(agent._core.model.state())
    roomy._core.model.normalizers.restore(agent._core.model.normalizers.state())
    values = agent.action_values(obs := sample(2))
    np.testing.assert_allclose(roomy.action_values(obs), values, atol=1e-6)
    obs["drops"] = agent.observation_space["drops"].convert(obs["drops"])
    obs["drops"]["items"]["place"][2:] = 7
    np.testing.assert_array_equal(agent.action_values(obs), values)


def test_many_streams_and_a_saved_policy_take_them_too(agent, tmp_path):
    each = [sample(seed) for seed in range(3)]
    as_gymnasium_batches = {key: tuple(obs[key] for obs in each) for key in ("drops", "mesh")}
    batch = as_gymnasium_batches | {"log": (("a", "b", "c"), np.full((3, 1), 0.5))}
    np.testing.assert_allclose(agent.value(batch), [agent.value(obs) for obs in each], atol=1e-6)
    agent.save(tmp_path / "a.tt")
    assert tt.Agent.load(tmp_path / "a.tt").value(each[1]) == agent.value(each[1])
    assert tt.Policy.load(tmp_path / "a.tt").act(each[2]) == agent.predict(each[2])
    with pytest.raises(tt.TrimtabError, match="a Sequence or a Graph cannot be exported"):
        tt.export.export_policy(agent.policy(), tmp_path / "policy.c")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"drops": sample(3)["drops"] * 2}, "drops.*6 items, and `max_size` allows 4"),
        ({"drops": ({"place": [1, 2, 3], "kind": 1},)}, r"shape \(3,\)"),
        ({"drops": ({"place": [1, np.nan], "kind": 1},)}, "not finite"),
        ({"drops": ({"place": [1, 2], "kind": 1.5},)}, "kind"),
        ({"drops": ({"place": [1, 2], "kind": 1, "mass": 3},)}, "other parts"),
        (
            {"mesh": sample(0)["mesh"]._replace(nodes=np.zeros((3, 2)))},
            "links node 3, .* has 3 nodes",
        ),
        ({"mesh": sample(0)["mesh"]._replace(edges=[1])}, r"\[1, 3\] items"),
        ({"mesh": 3}, "expected a GraphInstance"),
    ],
)
def test_a_bad_value_is_refused(agent, change, message):
    with pytest.raises(tt.ContractError, match=message):
        agent.predict(sample(0) | change)


def test_a_padded_graph_whose_links_count_from_1_is_refused_on_the_fast_path_too():
    agent = tt.Agent(SMALL, Graph(POINT, None), Discrete(2), max_size=(5, 2))

    def graph(links):
        nodes = {"count": np.array(3, np.int32), "items": np.zeros((5, 2), np.float32)}
        items = {"links": np.array([links, [4, 4]], np.int32)}  # The second is padding.
        return {"nodes": nodes, "edges": {"count": np.array(1, np.int32), "items": items}}

    for _ in range(2):
        agent.act(graph([0, 2]))
        with pytest.raises(tt.ContractError, match="links node 3, .* count from 0"):
            agent.observe(graph([1, 3]), 0.0)
        agent.observe(graph([0, 2]), 0.0)
    assert agent.steps == 2
    agent.observation_space.seed(0)
    assert len(agent.predict([agent.observation_space.sample() for _ in range(30)])) == 30


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ignore": ()}, "drop it with `ignore`"),
        ({"ignore": "logs"}, "Did you mean 'log'"),
        ({"max_size": None}, "as `max_size`"),
        ({"max_size": (3, 4)}, "a Sequence takes a number"),
        ({"max_size": 0}, "^max_size: expected greater than or equal to 1; got 0"),
        ({"max_size": {"mesh": (5, "x")}}, "^max_size.mesh: expected a number, got 'x'"),
        ({"max_size": [1, 2, 3]}, "^max_size: expected a number, or a Graph's nodes and edges"),
        ({"encoder": {"drops": tt.encoders.Conv(channel_axis=None)}}, "takes an MLP"),
        ({"shared": "drops"}, "cannot be shared"),
    ],
)
def test_a_bad_setting_is_refused(change, message):
    with pytest.raises(tt.ConfigError, match=message):
        tt.Agent(SMALL, NEST, Discrete(2), **OPTIONS | change)


class Outlier(gym.Env):
    """Say whether any of a few particles is hot."""

    observation_space = Dict(name=Text(5), particles=Sequence(Box(0, 999, (1,)), stack=True))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat = self.np_random.uniform(300, 301, (self.np_random.integers(1, 6), 1))
        self.heat[self.np_random.integers(len(self.heat))] += 3 * self.np_random.integers(2)
        return {"name": "run", "particles": self.heat.astype("f4")}, {}

    def step(self, action):
        reward = float(action == (self.heat.max() > 302))
        return self.reset()[0], reward, True, False, {}


@pytest.mark.parametrize("copies", [1, 2])
def test_a_run_learns_from_a_set(copies):
    algorithm = {"name": "dqn", "learning_starts": 50, "learning_rate": 3e-3, "epsilon": 0.5}
    run = {"steps": 400, "num_envs": copies, "eval_episodes": 50}
    settings = {"algorithm": algorithm, "ignore": "name", "max_size": 5, "run": run}
    list((experiment := Experiment(f"{__file__}:Outlier", settings)).train())
    assert (result := experiment.evaluate()).mean > 0.95
    assert experiment.judge(result)[1] is None
    assert "failed" not in experiment.judge(result)[0]
