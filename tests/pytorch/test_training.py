"""Imported networks in training, in files, and on their way back."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from support.archives import rewrite
from support.exported import Compiled, onnx_session, run_onnx
from support.torch_agents import (
    FORCE,
    QUICK,
    STATE,
    assert_close,
    mlp,
    outputs,
    play,
    q_agent,
    states,
)
from torch import nn

import trimtab as tt
from trimtab.cli import main
from trimtab.config.config_file import dump_config
from trimtab.torchfort import Loop, convert

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


class Careful(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.first, self.second, self.held, self.unused = (
            nn.Linear(3, 3) for _ in range(5)
        )
        self.frozen.requires_grad_(False)
        self.second.weight = self.first.weight
        self.norm, self.fixed = nn.BatchNorm1d(3, momentum=0.3), nn.BatchNorm1d(3).eval()

    def forward(self, x):
        with torch.no_grad():
            x = x + self.held(x)
        return self.second(self.fixed(self.norm(self.first(self.frozen(x)).tanh())))[:, :2]


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_step_is_pytorchs_own_with_tied_and_frozen_weights_and_batch_norm(accumulate):
    optimizer = {"type": "sgd", "weight_decay": 0.1, "accumulate": accumulate}
    settings = {"optimizer": optimizer, "learning_rate": 0.5, "max_grad_norm": 0.05}
    algorithm = tt.A2C(
        critic=(module := nn.Sequential(Careful(), nn.Linear(2, 1))),
        rollout_size=8,
        hidden=(),
        **settings,
    )
    before = copy.deepcopy(module.state_dict())
    agent = tt.Agent(algorithm, STATE, Discrete(2), seed=0)
    x, reward = states(8), np.linspace(-3, 3, 8)
    for _ in range(accumulate):
        agent.act(x)
        agent.observe(x, reward, terminated=True)
    assert same(module.state_dict(), before)

    torch.square(module(torch.tensor(x))[:, 0] - torch.tensor(reward)).mean().mul(0.5).backward()
    assert nn.utils.clip_grad_norm_(module.parameters(), 0.05) > 0.05
    torch.optim.SGD(module.parameters(), 0.5, weight_decay=0.1).step()
    ours = agent.torch_state_dict("critic")
    assert ours.keys() == before.keys()
    for key, expected in module.state_dict().items():
        if "num_batches" not in key:
            assert_close(ours[key], expected)
    moved = {key.split(".")[1] for key in before if not torch.equal(ours[key], before[key])}
    assert moved == {"first", "second", "norm", "fixed", "weight", "bias"}
    module.load_state_dict(ours)
    assert_close(agent.value(x), outputs(module.eval(), x)[:, 0])


def test_dropout_is_on_in_gradient_steps_alone():
    module = nn.Sequential(nn.Linear(3, 3), nn.Dropout(1.0), nn.Linear(3, 2))
    after = play(agent := q_agent(module)).torch_state_dict("critic")
    assert torch.equal(after["0.weight"], module[0].weight)
    assert not torch.equal(after["2.bias"], module[2].bias)
    module.load_state_dict(after)
    assert_close(agent.action_values(states()), outputs(module.eval(), states()))


@pytest.fixture(scope="module")
def trained():
    """An encoder for one leaf beside a plain one, with the algorithm that users get by default."""
    space, module = Dict(a=STATE, b=Box(0, 900, (1,))), mlp(3, 2, nn.BatchNorm1d(4), nn.Dropout())
    auto = tt.Auto(learning_starts=8, batch_size=8, hidden=(4,))
    agent = tt.Agent(auto, space, FORCE, encoder={"a": module}, seed=0)
    return step(agent, range(4)), module


def observed(call):
    return {"a": states(4, seed=call), "b": 400 + 100 * states(4, (1,), call)}


def step(agent, calls):
    for call in calls:
        agent.act(observed(call))
        agent.observe(observed(call + 1), np.arange(4.0))
    return agent


def test_each_network_trains_its_own_encoder_on_values_as_they_are(trained):
    agent, module = trained
    states = [agent.torch_state_dict("encoder/a", i)["0.weight"] for i in range(2)]
    assert len({str(x.tolist()) for x in (*states, module[0].weight)}) == 3
    assert torch.equal(agent.policy().torch_state_dict("encoder/a")["0.weight"], states[0])
    assert list(agent.policy().scaling) == ["b"]
    with pytest.raises(tt.ContractError, match="no PyTorch network as 'actor'. It has 'encoder/a'"):
        agent.torch_state_dict("actor")
    with pytest.raises(tt.ContractError, match="index"):
        agent.torch_state_dict("encoder/a", 9)


def test_a_checkpoint_and_a_pickle_go_on_exactly(trained, tmp_path):
    (agent := copy.deepcopy(trained[0])).save(tmp_path / "agent.tt")
    data = pickle.dumps(agent)
    assert b"torch" not in data
    others = [tt.Agent.load(tmp_path / "agent.tt"), pickle.loads(data)]
    expected = step(agent, range(4, 6)).torch_state_dict("encoder/a")
    for other in others:
        assert same(step(other, range(4, 6)).torch_state_dict("encoder/a"), expected)


def test_files_load_and_export_without_pytorch(trained, tmp_path):
    trained[0].save(tmp_path / "agent.tt")
    trained[0].policy().save(tmp_path / "policy.tt")
    program = (
        "import sys; sys.modules['torch'] = None\n"
        "import trimtab as tt; from trimtab.cli import main\n"
        "for learner in tt.Agent.load('agent.tt').policy(), tt.Policy.load('policy.tt'):\n"
        "    print(*learner.act({'a': [1, 0, 1], 'b': [400]}))\n"
        "try: learner.torch_state_dict('encoder/a')\n"
        "except tt.ConfigError as error: print(error)\n"
        "main(['export', 'agent.tt', '--out', 'policy.c'])"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    *actions, message = result.stdout.splitlines()[:3]
    assert_close(np.loadtxt(actions), [trained[0].predict({"a": [1, 0, 1], "b": [400]})] * 2)
    assert "pip install torch" in message
    assert (tmp_path / "policy.c").exists()


def test_an_estimate_does_without_the_encoder(trained):
    assert np.isfinite(tt.estimate(trained[0], trained[0].store, updates=2).mean)


def test_a_graph_holds_no_weights_and_so_starts_no_other_agent():
    with pytest.raises(tt.ConfigError, match="another agent's"):
        tt.Agent(q_agent(mlp(3, 2)).algorithm, STATE, Discrete(2))


def test_large_values_get_a_warning_unless_the_caller_has_chosen():
    def run(**options):
        agent = q_agent(mlp(3, 2), Box(0, 1e6, (3,)), settings={"learning_starts": 99}, **options)
        agent.act(np.full((16, 3), 1e5))
        agent.observe(np.full((16, 3), 1e5), np.zeros(16))

    with pytest.warns(tt.TrimtabWarning, match=r"reaches 1e\+05.*unscaled"):
        run()
    run(normalize_observations=False)


def test_with_scaling_the_module_gives_the_agents_outputs_on_scaled_values():
    agent = play(q_agent(module := mlp(3, 2), normalize_observations=True))
    module.load_state_dict(agent.torch_state_dict("critic"))
    [(mean, deviation)] = agent.policy().scaling.values()
    scaled = ((states() - mean) / deviation).astype(np.float32)
    assert_close(agent.action_values(states()), outputs(module, scaled))


@pytest.fixture
def run_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.jit.script(mlp(4, 2)).save("q.pt")
    run = {"env": "CartPole-v1", "steps": 4, "eval_episodes": 0}
    (tmp_path / "q.yaml").write_text(
        dump_config({"algorithm": {"name": "dqn", "critic": "q.pt"}, "run": run})
    )
    assert command("train q.yaml --out run") == 0
    monkeypatch.setattr(torch.jit, "load", lambda *_: pytest.fail("a PyTorch file was opened"))
    return tmp_path / "run"


def command(line):
    try:
        main(line.split())
    except SystemExit as end:
        return end.code or 0
    return 0


def test_neither_a_checkpoint_nor_a_run_folder_opens_a_pytorch_file(run_folder, capsys):
    assert command("train run --resume --steps 8") == 0
    assert tt.Agent.load(run_folder, allow_code=True).steps == 8
    assert command("inspect run") == command("eval run --episodes 1") == 0

    rewrite(run_folder / "agent.tt", lambda manifest, _: manifest.pop("graphs"))
    with pytest.raises(tt.CheckpointError, match=r"q\.pt, and opening that could run code"):
        tt.Agent.load(run_folder, allow_code=True)
    assert command("train run --resume --steps 12") == 1
    (run_folder / "agent.tt").unlink()
    assert command("train run --resume") == 1
    assert "If you trust it, add --allow-code" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    "damage",
    [
        lambda nodes: nodes[-1].__setitem__(0, "__class__"),
        lambda nodes: nodes[-1].__setitem__(1, [99, 0]),
        lambda nodes: nodes[-1].__setitem__(2, [1, -2]),
        lambda nodes: nodes[0].__setitem__(2, [1, 4]),
        lambda nodes: nodes[1].__setitem__(4, {"name": "none"}),
        lambda nodes: nodes.clear(),
    ],
)
def test_a_damaged_graph_is_refused(damage, tmp_path):
    q_agent(nn.Linear(3, 2)).save(path := tmp_path / "agent.tt")
    rewrite(path, lambda manifest, _: damage(manifest["graphs"][0]["acting"]["nodes"]))
    with pytest.raises(tt.CheckpointError):
        tt.Agent.load(path)


@pytest.mark.parametrize("own", ["encoder", "critic"])
def test_a_team_and_its_policies_keep_their_graphs(own, tmp_path):
    class Central(nn.Module):
        def forward(self, obs):
            return obs["own"][:, :1]

    algorithm = tt.A2C(hidden=(), critic=Central() if own == "critic" else None)
    spaces = dict.fromkeys("ab", STATE), dict.fromkeys("ab", FORCE)
    team = tt.Team(algorithm, *spaces, encoder=mlp(3, 2) if own == "encoder" else None, seed=0)
    team.save(tmp_path / "team.tt")
    loaded = tt.Team.load(tmp_path / "team.tt")
    loaded.policy("a").save(tmp_path / "a.tt")
    expected = team.predict(dict.fromkeys("ab", states()))["a"]
    assert_close(tt.Policy.load(tmp_path / "a.tt").act(states()), expected)


class Policy(nn.Module):
    """As TorchFort's are. It gives `parts` results."""

    def __init__(self, parts: int):
        super().__init__()
        self.layer, self.parts = nn.Linear(3, 5), parts

    def forward(self, state):
        x = self.layer(state)
        return [12 + 3 * x[:, :2], x[:, 2:4] - 1, x[:, 4]][: self.parts]


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 1)

    def forward(self, state, action):
        return self.layer(torch.cat([state, action], 1))


def torchfort_agent(name, folder, policy, critic):
    def block(kind, **parameters):
        return {"type": kind, "parameters": parameters}

    bounds, rate = {"a_low": 10.0, "a_high": 14.0}, block("linear", total_iters=9)
    settings = {"batch_size": 8, "gamma": 0.9}
    data = {"optimizer": block("adam", learning_rate=0.01)}
    scripts = [block("torchscript", filename=f"{role}.pt") for role in ("policy", "critic")]
    if name == "ppo":
        settings |= {"gae_lambda": 0.9, "epsilon": 0.2, "target_kl_divergence": 0}
        data |= {"actor": block("gaussian_ac", **bounds), "actor_critic_model": scripts[0]}
        data |= {"rollout_buffer": block("gae_lambda", size=8), "lr_scheduler": rate}
    else:
        settings |= {"nstep": 1, "nstep_reward_reduction": "sum", "rho": 0.9}
        noise = {"clip": 0.3, "sigma_train": 0.1, "sigma_explore": 0.1} if name == "ddpg" else {}
        data |= {"actor": block("space_noise", **bounds, **noise)}
        data |= {"policy_model": scripts[0], "critic_model": scripts[1]}
        data |= {"replay_buffer": block("uniform", max_size=99, min_size=8)}
        data |= {"policy_lr_scheduler": rate, "critic_lr_scheduler": rate}
    (folder / "fort.yaml").write_text(dump_config(data | {"algorithm": block(name, **settings)}))
    torch.jit.script(policy).save(folder / "policy.pt")
    torch.jit.script(critic).save(folder / "critic.pt")
    text = convert(folder / "fort.yaml", Loop(observation_size=3, action_size=2)).text()
    (folder / "agent.yaml").write_text(text)
    one = {"algorithm.critics": 1} if name == "sac" else {}
    return tt.Agent.from_config(folder / "agent.yaml", overrides={"seed": 0} | one)


@pytest.mark.parametrize(("name", "parts"), [("ddpg", 1), ("sac", 2), ("ppo", 3)])
def test_torchforts_models_mean_what_they_did_there(name, parts, tmp_path):
    torch.manual_seed(0)
    policy, critic, x = Policy(parts), Critic(), states(20)
    if name == "sac":
        policy.layer.bias.data[:2] -= 4
    agent = torchfort_agent(name, tmp_path, policy, critic)
    mean, *rest = (y.detach().numpy() for y in policy(torch.tensor(x)))
    action = 12 + 2 * np.tanh(mean) if name == "sac" else mean.clip(10, 14)
    assert_close(agent.predict(x), action)
    assert_close(run_onnx(onnx_session(agent, tmp_path), [x])[0], action)
    assert_close(agent.value(x), rest[1] if name == "ppo" else outputs(critic, x, action)[:, 0])
    if name == "ppo":
        calm = int(np.argmin(np.abs(mean - 12).max(axis=1) + 4 * np.exp(rest[0]).max(axis=1)))
        draws = agent.predict(np.tile(x[calm], (2000, 1)), sample=True)
        assert_close(draws.std(axis=0) / np.exp(rest[0][calm]), 1, 0.04)
    assert not same(play(agent).torch_state_dict("actor"), policy.state_dict())


def test_a_clipped_actor_that_starts_beyond_its_bounds_is_drawn_back():
    (actor := nn.Linear(3, 2)).bias.data += 9
    ddpg = tt.DDPG(actor={"source": actor, "action_units": True}, learning_rate=0.1, **QUICK)
    bias = play(tt.Agent(ddpg, STATE, FORCE, seed=0)).torch_state_dict("actor")["bias"]
    assert (bias < actor.bias - 0.2).all()


@pytest.mark.native
@pytest.mark.parametrize("indices", [True, False])
def test_exports_take_discrete_values_frames_and_a_head_that_is_not_ours(indices, tmp_path):
    first = nn.Embedding(3, 2) if indices else nn.Linear(3, 2)
    module = nn.Sequential(first, nn.Flatten(), nn.Linear(4, 9), nn.BatchNorm1d(9))
    settings = {"dueling": True, "atoms": 3}
    agent = q_agent(module, Discrete(3, start=1), settings=settings, frame_stack=2)
    x = np.stack(np.meshgrid([1, 2, 3], [1, 2, 3]), -1).reshape(-1, 2)
    expected = agent.predict(x, history=True)
    assert run_onnx(onnx_session(agent, tmp_path), [x])[0].tolist() == expected.tolist()
    assert Compiled(agent, tmp_path, "-ffast-math")([x])[0].tolist() == expected.tolist()
