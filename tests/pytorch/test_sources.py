"""The ways to give a module, what it is handed, and what is refused."""

import inspect
import warnings

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from support.torch_agents import FORCE, STATE, assert_close, mlp, outputs, q_agent, states
from torch import nn

import trimtab as tt

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Mixed(nn.Module):
    """What TorchScript's own converter fails on."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 4, 3, padding=1, padding_mode="circular")
        self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout()
        self.attend = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
        self.gru = nn.GRU(4, 2, batch_first=True)

    def forward(self, x):
        x = self.drop(self.norm(self.conv(x))) + torch.tensor([1.0, 2.0])
        return self.gru(self.attend(x.transpose(1, 2)))[0][:, -1]


class Branching(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            return x[:, :2]
        return x[:, 1:]


class Lacking(nn.Module):
    def forward(self, x):
        return torch.lgamma(x[:, :2])


def line_with(kind, text):
    lines, start = inspect.getsourcelines(kind)
    return f"test_sources.py, line {start + next(i for i, x in enumerate(lines) if text in x)}"


def saved(module, kind, folder, shape=(3,)):
    example, path = (
        (torch.zeros(4, *shape),),
        folder / ("net.pt2" if "export" in kind else "net.pt"),
    )
    if kind == "script":
        torch.jit.script(module).save(path)
    elif kind == "trace":
        with warnings.catch_warnings(action="ignore"):
            torch.jit.trace(module, example, check_trace=False).save(path)
    else:
        batch = ({0: torch.export.Dim.AUTO},) if kind == "export" else None
        torch.export.save(torch.export.export(module, example, dynamic_shapes=batch), path)
    return path


@pytest.mark.parametrize("kind", ["script", "trace", "export", "export of one batch size"])
def test_a_file_gives_its_modules_outputs_and_trains_all_its_parameters(kind, tmp_path):
    path = saved(module := Mixed(), kind, tmp_path, (3, 2))
    if kind == "trace":  # Tracing ran it, which moved batch norm's statistics.
        module.load_state_dict(torch.jit.load(path).state_dict())
    agent, x = q_agent(path, Box(-2, 2, (3, 2))), states(5, (3, 2))
    assert_close(agent.action_values(x), outputs(module.eval(), x))
    own = agent._core.model.nets()["q"]._network.own
    assert own.weights.keys() == dict(module.named_parameters()).keys()
    assert own.captured.training.has("dropout")
    assert own.statistics.values.keys() == {"norm.running_mean", "norm.running_var"}
    module.load_state_dict(agent.torch_state_dict("critic"))


def test_a_config_finds_files_beside_it_and_hands_a_class_its_arguments(tmp_path):
    saved(actor := mlp(3, 2), "script", tmp_path)
    (tmp_path / "nets.py").write_text(
        "import torch\n"
        "def critic(observation_space, action_space, outputs, bias):\n"
        "    inputs = observation_space.shape[0] + action_space.shape[0]\n"
        "    return torch.nn.Linear(inputs, outputs, bias)\n"
    )
    (tmp_path / "agent.yaml").write_text(
        "algorithm:\n  name: td3\n  actor: net.pt\n"
        "  critic: {source: 'nets.py:critic', arguments: {bias: false}}\n"
        "observation: {shape: [3]}\naction: {shape: [2], low: -1, high: 1}\n"
    )
    with warnings.catch_warnings(action="error", category=UserWarning):
        agent = tt.Agent.from_config(tmp_path / "agent.yaml")
    assert_close(agent.predict(states()), np.tanh(outputs(actor, states())))
    assert list(agent.torch_state_dict("critic", 1)) == ["weight"]


def test_a_function_builds_from_the_agents_seed_and_leaves_pytorchs_alone():
    def critics(seed):
        agent = tt.Agent(tt.TD3(critic=lambda: nn.Linear(5, 1)), STATE, FORCE, seed=seed)
        return [agent.torch_state_dict("critic", i)["weight"].tolist() for i in range(2)]

    state = torch.get_rng_state()
    first, again, other = critics(0), critics(0), critics(1)
    assert first == again != other
    assert first[0] != first[1]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("given", [lambda module: module, lambda module: lambda: module])
def test_a_second_critic_from_one_module_is_a_shuffle_of_it(given):
    agent = tt.Agent(tt.TD3(critic=given(module := mlp(5, 1))), STATE, FORCE, seed=0)
    first, second = (agent.torch_state_dict("critic", i)["0.weight"] for i in range(2))
    assert torch.equal(first, module[0].weight)
    assert not torch.equal(first, second)
    assert torch.equal(first.ravel().sort()[0], second.ravel().sort()[0])


class ByName(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = nn.Embedding(3, 2), nn.Linear(4, 2)

    def forward(self, mode, field, scale=2.0):
        return self.table(mode) + scale * self.layer(field.flatten(1))


class Whole(ByName):
    def forward(self, obs):
        return super().forward(*(obs if isinstance(obs, tuple) else (obs["mode"], obs["field"])))


@pytest.mark.parametrize("kind", [ByName, Whole])
@pytest.mark.parametrize("nest", [Dict, Tuple])
def test_members_come_as_arguments_or_whole_and_choices_count_from_0(kind, nest):
    spaces = {"mode": Discrete(3, start=5), "field": Box(0, 255, (2, 2), np.uint8)}
    obs = {"mode": np.array([5, 7]), "field": np.arange(8, dtype=np.uint8).reshape(2, 2, 2) * 30}
    agent = q_agent(module := kind(), nest(spaces if nest is Dict else spaces.values()))
    expected = ByName.forward(module, torch.tensor([0, 2]), torch.tensor(obs["field"]) / 255)
    assert_close(
        agent.action_values(obs if nest is Dict else tuple(obs.values())), expected.detach()
    )


def test_a_module_that_cannot_take_integers_gets_one_hot_values():
    agent = q_agent(module := nn.Sequential(nn.Flatten(), nn.Linear(6, 2)), MultiDiscrete([3, 2]))
    assert_close(agent.action_values([[2, 0]]), outputs(module, [[0.0, 0, 1, 1, 0, 0]]))


def test_frames_come_on_an_axis_after_the_batch():
    agent = q_agent(module := nn.Sequential(nn.Flatten(), nn.Linear(6, 2)), frame_stack=2)
    x = states(4, (2, 3))
    assert_close(agent.action_values(x, history=True), outputs(module, x))


class Squeezing(nn.Module):
    def forward(self, x):
        return x[:, None].squeeze()[:, :2]


def with_old_weight_norm():
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(nn.Linear(3, 2))


@pytest.mark.parametrize(
    "module", [Squeezing(), nn.LazyLinear(2), nn.Linear(3, 2).double(), with_old_weight_norm()]
)
def test_common_habits_work_at_any_batch_size(module):
    agent = q_agent(module)
    assert_close(agent.action_values(states(1)[0]), agent.action_values(states(7))[0])


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.round()

    @staticmethod
    def backward(_, slope):
        return slope


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, nn.Linear(3, 2)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return self.function(self, self.layer(x))


def unfinished(*_):
    raise NotImplementedError


@pytest.mark.parametrize("kind", [None, "script"])
@pytest.mark.parametrize(
    ("module", "text", "words"),
    [(Branching, "if x.sum()", "depends on the data"), (Lacking, "lgamma", "aten.lgamma")],
)
def test_a_refusal_names_the_cause_and_the_users_line(module, text, words, kind, tmp_path):
    with pytest.raises(tt.ConfigError, match=r"algorithm\.critic") as raised:
        q_agent(saved(module(), kind, tmp_path) if kind else module())
    assert words in str(raised.value)
    assert line_with(module, text) in str(raised.value)


def test_an_exported_programs_refusal_has_the_line_too(tmp_path):
    with pytest.raises(tt.ConfigError, match=line_with(Lacking, "lgamma")):
        q_agent(saved(Lacking(), "export", tmp_path))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda _, x: x - x.mean(0), "depend on that sample alone"),
        (lambda _, x: x * len(x), "depend on that sample alone"),
        (lambda _, x: torch.tensor(np.sin(x.detach().numpy())), "leave PyTorch"),
        (lambda _, x: x * x.max().item(), "depends on the data"),
        (lambda _, x: x * x[x > 0].sum(), "depends on the data"),
        (lambda _, x: x + torch.randn_like(x), "outside training"),
        (lambda own, x: x + own.calls.add_(x.mean()), "module's own state"),
        (lambda own, x: x + own.calls.add_(1), "module's own state"),
        (lambda _, x: torch.batch_norm(x, *[None] * 4, True, 0.1, 1e-5, False), "running stat"),
        (lambda _, x: StraightThrough.apply(x), "`backward` would be lost"),
        (lambda _, x: x.cumprod(1), "aten.cumprod"),
        (lambda _, x: x[:, :1], "must return 2 for each sample, but returns 1"),
        (lambda _, x: x.argmax(1), "must return a real tensor"),
        (lambda own, x: own.layer(x), r"fails on a batch of float32 \(3, 3\)"),
        (unfinished, "fails on a batch of .*: NotImplementedError"),
    ],
)
def test_what_would_be_wrong_is_refused(function, words):
    with pytest.raises(tt.ConfigError, match=words):
        q_agent(Wrapped(function))


def test_files_that_hold_no_network_are_refused(tmp_path):
    torch.save(mlp(3, 2).state_dict(), tmp_path / "weights.pth")
    (tmp_path / "text.pt").write_text("not a network")
    causes = {"weights.pth": "from torch.save", "text.pt": "not a whole", "none.pt2": "cannot read"}
    for name, words in causes.items():
        with pytest.raises(tt.ConfigError, match=words):
            q_agent(tmp_path / name)


def test_a_function_must_build_the_same_network_each_time():
    widths = iter([1, 2])
    with pytest.raises(tt.ConfigError, match="another network each time"):
        tt.Agent(tt.PPO(), STATE, FORCE, encoder=lambda: nn.Linear(3, next(widths)))


def test_action_units_are_refused_where_they_would_mean_nothing():
    own = {"source": mlp(3, 2), "action_units": True}
    with pytest.raises(tt.ConfigError, match="through tanh"):
        tt.SAC(actor=own)
    with pytest.raises(tt.ConfigError, match="neither takes nor gives"):
        q_agent(own)


def test_auto_says_why_it_takes_no_actor():
    with pytest.raises(tt.ConfigError, match=r"algorithm\.actor: .* name one"):
        tt.Agent(tt.Auto(actor=mlp(3, 2)), STATE, FORCE)
