import copy
import math
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import trimtab as tt
from trimtab.cli import main
from trimtab.config.config_file import ConfigFile, dump_config
from trimtab.torchfort import Loop, convert
from trimtab.torchfort.source import Topic


def block(kind, **parameters):
    return {"type": kind, "parameters": parameters}


COMMON = {
    "general": {
        "report_frequency": 10,
        "enable_wandb_hook": 1,
        "verbose": 1,
        "enable_cuda_graphs": 0,
    },
    "optimizer": block(
        "adam", learning_rate=0.002, beta1=0.8, beta2=0.9, eps=1e-6, weight_decay=0.01, amsgrad=0
    )
    | {"general": {"grad_accumulation_steps": 1, "max_grad_norm": 0.0}},
}
LEARNING = {"batch_size": 32, "gamma": 0.95, "normalize_states": False}
REPLAYING = LEARNING | {
    "rho": 0.99,
    "nstep": 2,
    "nstep_reward_reduction": "sum",
    "normalize_rewards": False,
}
BOUNDS = {"a_low": -1.0, "a_high": 3.0}
NOISE = BOUNDS | {"sigma_explore": 0.4, "sigma_train": 0.2, "clip": 0.6, "adaptive": 0}
OFF_POLICY = COMMON | {
    "replay_buffer": block("uniform", max_size=5000, min_size=100, n_envs=4),
    "policy_model": block(
        "MLP", layer_sizes=[5, 16, 8, 2], dropout=0.0, flatten_non_batch_dims=True
    ),
    "critic_model": block("CriticMLP", layer_sizes=[7, 16, 8, 1], dropout=0.0),
    "policy_lr_scheduler": block("linear", total_iters=1000, start_factor=0.5, end_factor=0.1),
    "critic_lr_scheduler": block("cosine_annealing", T_max=1000, eta_min=1e-4),
}
# Between them, these hold every key that TorchFort has.
FILES = {
    "ddpg": OFF_POLICY
    | {
        "algorithm": block("ddpg", **REPLAYING),
        "actor": block("space_noise_ou", **NOISE, dt=0.1, xi=2.0, noise_actor_type="any"),
        "optimizer": block("sgd", learning_rate=0.01, momentum=0.5, dampening=0.0, nesterov=0),
        "policy_lr_scheduler": block("step", step_size=50, gamma=0.5),
        "critic_lr_scheduler": block("multistep", milestones=[10, 30], gamma=0.5),
    },
    "td3": OFF_POLICY
    | {
        "algorithm": block("td3", **REPLAYING, num_critics=3, policy_lag=2),
        "actor": block("space_noise", **NOISE),
    },
    "sac": OFF_POLICY
    | {
        "algorithm": block("sac", **REPLAYING, num_critics=2, alpha=0.2, target_entropy=-3.0),
        "actor": block("gaussian", **BOUNDS),
        "replay_buffer": block(
            "prioritized",
            max_size=900,
            min_size=50,
            alpha=0.5,
            beta0=0.3,
            beta_max=0.9,
            beta_steps=70,
        ),
        "policy_model": block(
            "SACMLP", layer_sizes=[5, 16, 8, 2], state_dependent_sigma=False, log_sigma_init=-1.0
        ),
        "alpha_optimizer": block("adam", learning_rate=1e-4),
        "alpha_lr_scheduler": block("linear", total_iters=100),
    },
    "ppo": COMMON
    | {
        "algorithm": block(
            "ppo",
            **LEARNING,
            gae_lambda=0.9,
            epsilon=0.1,
            clip_q=0.3,
            target_kl_divergence=0.02,
            entropy_loss_coefficient=0.03,
            value_loss_coefficient=0.4,
            normalize_advantage=False,
            normalize_returns=True,
        ),
        "actor": block("squashed_gaussian_ac", **BOUNDS),
        "rollout_buffer": block("gae_lambda", size=256, n_envs=4),
        "actor_critic_model": block(
            "ActorCriticMLP",
            encoder_layer_sizes=[5, 16, 8],
            actor_layer_sizes=[6, 2],
            value_layer_sizes=[6, 1],
            dropout=0.0,
            state_dependent_sigma=False,
            log_sigma_init=0.0,
        ),
        "lr_scheduler": block("polynomial", total_iters=1000, power=2.0),
    },
}


def edited(name, changes):
    """A key is `block` or `block.key`. None removes it."""
    data = copy.deepcopy(FILES[name])
    for dotted, value in changes.items():
        *outer, key = dotted.split(".")
        section = data[outer[0]] if outer else data
        if outer and key not in section and key != "type":
            section = section["parameters"]
        if value is None:
            del section[key]
        else:
            section[key] = value
    return data


@pytest.fixture
def path(tmp_path):
    return tmp_path / "torchfort.yaml"


def convert_data(data, **loop):
    """As if read from a file. Parsing YAML would take most of these tests' time."""
    file = ConfigFile(Path("torchfort.yaml"), data, {(): 1})
    with patch.object(ConfigFile, "read", return_value=file):
        return convert(file.path, Loop(**loop))


def converted(name, changes=None, **loop):
    return convert_data(edited(name, changes or {}), **loop)


def said(conversion, topic, key):
    notes = [note for note in conversion.notes if note.topic is topic]
    return " ".join(n.text for n in notes if n.key.replace(".parameters", "") == key)


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(["convert", *map(str, arguments)])
    return exit_info.value.code, *capsys.readouterr()


@pytest.mark.parametrize("name", FILES)
def test_what_the_command_prints_builds_an_agent(name, path, capsys):
    path.write_text(dump_config(FILES[name]))
    status, out, err = run(capsys, path)
    assert status == 0
    assert "general.verbose" in out
    assert "general.verbose" in err
    # Both streams are YAML, in case they go to one file.
    path.write_text(out + err, encoding="utf-8")
    agent = tt.Agent.from_config(path)
    assert agent.algorithm.name == name
    assert (agent.observation_space.shape, agent.action_space.shape) == ((5,), (2,))
    assert (agent.action_space.low[0], agent.action_space.high[0]) == (-1, 3)


def test_td3_in_full():
    assert converted("td3").config == {
        "normalize_observations": False,
        "normalize_rewards": False,
        "algorithm": {
            "name": "td3",
            "gamma": 0.95,
            "batch_size": 32,
            "optimizer": {
                "type": "adam",
                "beta1": 0.8,
                "beta2": 0.9,
                "eps": 1e-6,
                "weight_decay": 0.01,
            },
            "max_grad_norm": None,
            "tau": 0.01,
            "n_step": 2,
            "buffer_size": 5000,
            "learning_starts": 100,
            "train_every": 4,
            "critics": 3,
            "policy_delay": 2,
            # 4 transitions for each step of the critics, and the policy takes every other step.
            "learning_rate": {"type": "linear", "start": 0.001, "end": 0.0002, "steps": 8100},
            "critic_learning_rate": {"type": "cosine", "start": 0.002, "end": 1e-4, "steps": 4100},
            # Half the range is 2.
            "noise_sigma": 0.2,
            "target_noise": 0.1,
            "target_noise_clip": 0.3,
            "hidden": [16, 8],
        },
        "observation": {"shape": [5]},
        "action": {"shape": [2], "low": -1, "high": 3},
        "run": {"out": "logs", "report_every": 40},
    }


@pytest.mark.parametrize(
    ("name", "changes", "loop", "expected"),
    [
        (
            "ddpg",
            {},
            {},
            {
                "optimizer": {"type": "sgd", "momentum": 0.5},
                "learning_rate": {"type": "step", "start": 0.01, "every": 200, "factor": 0.5},
                "critic_learning_rate": {
                    "type": "multistep",
                    "start": 0.01,
                    "milestones": [140, 220],
                    "factor": 0.5,
                },
            },
        ),
        (
            "sac",
            {},
            {},
            {
                "initial_temperature": 0.2,
                "target_entropy": -3,
                "initial_sigma": math.exp(-1),
                "state_dependent_sigma": False,
                "priority_alpha": 0.5,
                "priority_beta": {"type": "linear", "start": 0.3, "end": 0.9, "steps": 120},
            },
        ),
        (
            "ppo",
            {"actor_critic_model.state_dependent_sigma": None},
            {},
            {"state_dependent_sigma": True},
        ),
        ("sac", {"alpha_optimizer": None}, {}, {"temperature": 0.2, "target_entropy": None}),
        ("sac", {"alpha_optimizer": None, "algorithm.alpha": None}, {}, {"temperature": 0}),
        (
            "sac",
            {"algorithm.alpha": 0, "algorithm.target_entropy": 1},
            {},
            {"initial_temperature": 0.01, "temperature": None, "target_entropy": None},
        ),
        (
            "ppo",
            {},
            {"epochs": 8},
            {
                "rollout_size": 256,
                "epochs": 8,
                "learning_rate": {"type": "polynomial", "start": 0.002, "steps": 4000, "power": 2},
                "clip": 0.1,
                "value_clip": 0.3,
                "target_kl": 0.03,
                "entropy_coef": 0.03,
                "squash": True,
                "hidden": [6],
                "shared_encoder": True,
                "max_grad_norm": None,
            },
        ),
        (
            "ppo",
            {"algorithm.target_kl_divergence": -1, "algorithm.max_grad_norm": 0.5},
            {"ranks": 3},
            {"target_kl": None, "max_grad_norm": 0.5, "batch_size": 96, "rollout_size": 768},
        ),
        (
            "td3",
            {},
            {"ranks": 2},
            {"batch_size": 64, "buffer_size": 10_000, "learning_starts": 200, "train_every": 8},
        ),
        (
            "td3",
            {"optimizer.general": {"grad_accumulation_steps": 3}, "actor.clip": 0},
            {"train_every": 10},
            {
                "train_every": 10,
                "target_noise_clip": None,
                "critic_learning_rate": {
                    "type": "cosine",
                    "start": 0.002,
                    "end": 1e-4,
                    "steps": 30_100,
                },
            },
        ),
        ("td3", {"actor.sigma_train": 0}, {}, {"target_noise": 0, "target_noise_clip": None}),
        (
            "td3",
            {"actor.type": "Parameter_Noise"},
            {},
            {"noise_on": "parameters", "noise_sigma": 0.4},
        ),
        ("td3", {"policy_lr_scheduler.end_factor": 0.5}, {}, {"learning_rate": 0.001}),
        ("td3", {"algorithm.gamma": None, "algorithm.GAMMA": 0.5}, {}, {"gamma": 0.5}),
        ("td3", {"critic_model.type": "mlp"}, {}, {"hidden": [16, 8]}),
    ],
)
def test_settings(name, changes, loop, expected):
    settings = converted(name, changes, **loop).config["algorithm"]
    assert {key: settings.get(key) for key in expected} == expected


def test_correlated_noise_keeps_its_size_and_its_memory():
    settings = converted("ddpg").config["algorithm"]
    rng, xi, dt, sigma = np.random.default_rng(0), 2.0, 0.1, 0.4
    noise = np.zeros(50_000)
    for _ in range(50):
        last, noise = noise, noise - xi * noise * dt + sigma * rng.normal(0, dt**0.5, noise.shape)
    assert 2 * settings["noise_sigma"] == pytest.approx(noise.std(), rel=0.02)
    assert 1 - settings["noise_theta"] == pytest.approx(np.corrcoef(last, noise)[0, 1], rel=0.02)


def keys_of(data, path=()):
    for key, value in data.items():
        if isinstance(value, dict):
            yield from keys_of(value, (*path, key))
        elif key != "type":
            yield (*path, key), value


def another(value):
    if isinstance(value, list):
        return [size + 1 for size in value]
    if isinstance(value, str):
        return "mean"
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else value / 2 or 0.25


@pytest.mark.parametrize("name", FILES)
def test_no_key_is_passed_over_in_silence(name):
    """Change any one value: either the config changes, or a note names the key."""
    plain = convert_data(FILES[name]).config
    for (*outer, key), value in keys_of(FILES[name]):
        data = section = copy.deepcopy(FILES[name])
        for step in outer:
            section = section[step]
        section[key] = another(value)
        conversion = convert_data(data)
        named = [f"{note.key} {note.text}" for note in conversion.notes]
        is_named = any(text.startswith(outer[0]) and key in text for text in named)
        assert conversion.config != plain or is_named, (outer, key)


@pytest.mark.parametrize(
    ("name", "changes", "key", "words"),
    [
        ("td3", {"actor.adaptive": True}, "actor.adaptive", "fixed size"),
        ("td3", {"actor.type": "parameter_noise"}, "actor.sigma_train", "never on weights"),
        ("td3", {"policy_model.dropout": 0.1}, "policy_model.dropout", "critics only"),
        ("td3", {"algorithm.nsteps": 3}, "algorithm.nsteps", "Compare 'nstep'"),
        ("td3", {"General": {"verbose": 1}, "general": None}, "General", "Compare 'general'"),
        ("td3", {"alpha_optimizer": block("adam", eps=1)}, "alpha_optimizer", "type, eps"),
        ("ddpg", {"actor.xi": 0}, "actor.xi", "xi × dt is 0"),
        ("ddpg", {"optimizer.dampening": 0.1}, "optimizer.dampening", "has none"),
        ("ddpg", {"policy_lr_scheduler.gamma": 2}, "policy_lr_scheduler.gamma", "stays constant"),
        ("sac", {}, "alpha_optimizer", "learning_rate"),
        (
            "sac",
            {"algorithm.nstep_reward_reduction": "weighted_mean"},
            "algorithm.nstep_reward_reduction",
            "discounted sum",
        ),
        (
            "td3",
            {"policy_model": block("torchscript", filename="policy.bin")},
            "policy_model.filename",
            "end in .pt",
        ),
    ],
)
def test_what_is_not_carried_over_is_named(name, changes, key, words):
    assert words in said(converted(name, changes), Topic.DROPPED, key)


def test_an_integer_that_torchfort_misreads_is_pointed_out(path):
    path.write_text(dump_config(FILES["td3"]).replace("max_size: 5000", "max_size: 1e6"))
    conversion = convert(path, Loop())
    assert conversion.config["algorithm"]["buffer_size"] == 1_000_000
    assert "1e6 is 1 there" in said(conversion, Topic.DIFFERENT, "replay_buffer.max_size")


CRITIC, POLICY = "critic_model.layer_sizes", "policy_model.layer_sizes"
VALUE, ENCODER = "actor_critic_model.value_layer_sizes", "actor_critic_model.encoder_layer_sizes"


@pytest.mark.parametrize(
    ("name", "changes", "loop", "key", "words"),
    [
        ("td3", {CRITIC: [5, 16, 8, 1]}, {}, CRITIC, "5 + 2 = 7. It seems to leave out the action"),
        ("td3", {CRITIC: [12, 16, 8, 1]}, {}, CRITIC, "It would suit a state of 10"),
        ("sac", {POLICY: [5, 16, 8, 4]}, {}, CRITIC, "both mean and σ"),
        ("td3", {CRITIC: [7, 16, 8, 2]}, {}, CRITIC, "ends with 2, but a value is one number"),
        ("td3", {CRITIC: [7, 64, 1]}, {}, CRITIC, "takes the larger, [64]"),
        ("td3", {}, {"observation_size": 9}, POLICY, "starts with 5, but the state has 9"),
        ("td3", {}, {"action_size": 6}, POLICY, "ends with 2, but the action has 6"),
        ("ppo", {VALUE: [6, 3]}, {}, VALUE, "ends with 3"),
        ("ppo", {VALUE: [1]}, {}, VALUE, "[] here and [6] in the policy"),
        ("ppo", {}, {"observation_size": 9}, ENCODER, "starts with 5, but the state has 9"),
    ],
)
def test_layer_sizes_that_disagree_are_explained(name, changes, loop, key, words):
    assert words in said(converted(name, changes, **loop), Topic.SIZES, key)


@pytest.mark.parametrize("name", FILES)
def test_layer_sizes_that_agree_need_no_word(name):
    assert Topic.SIZES not in {note.topic for note in converted(name).notes}


@pytest.mark.parametrize(
    ("loop", "sizes", "placeholders"),
    [({}, [1, 1], 2), ({"action_size": 2}, [5, 2], 0), ({"observation_size": 4}, [4, 3], 0)],
)
def test_a_scripted_policy_takes_its_sizes_from_the_caller_and_the_critic(
    loop, sizes, placeholders
):
    conversion = converted("td3", {"policy_model": block("torchscript", filename="p.pt")}, **loop)
    assert [conversion.config[key]["shape"][0] for key in ("observation", "action")] == sizes
    assert said(conversion, Topic.SIZES, "policy_model.type").count("placeholder") == placeholders
    assert conversion.config["algorithm"]["actor"] == {"source": "p.pt", "action_units": True}


def test_unknown_shapes_get_a_warning(path, capsys):
    scripted = edited("td3", {"policy_model": block("torchscript", filename="p.pt")})
    path.write_text(dump_config(scripted))
    assert "# warning: The file does not give the action's size" in run(capsys, path)[2]
    assert "warning" not in run(capsys, path, "--action-size", 2)[2]


def test_a_cosine_and_a_clipped_value_loss_get_notes():
    assert "rises again" in said(converted("td3"), Topic.DIFFERENT, "critic_lr_scheduler.T_max")
    assert "larger of" in said(converted("ppo"), Topic.DIFFERENT, "algorithm.clip_q")


def test_no_note_passes_an_absent_key_off_as_given():
    changes = {"replay_buffer": block("prioritized", max_size=9, min_size=1)}
    conversion = converted("td3", changes)
    assert "n_envs" not in conversion.text()
    assert "--train-every" in said(conversion, Topic.DIFFERENT, "replay_buffer.type")
    assert "not in the file" in said(conversion, Topic.DIFFERENT, "replay_buffer.beta_steps")


def test_notes_have_their_lines_and_stay_comments(path):
    path.write_text(dump_config(edited("td3", {"odd\nseed: 3": 1})))
    conversion = convert(path, Loop())
    [note] = [note for note in conversion.notes if note.key == "general.verbose"]
    assert "verbose" in path.read_text().splitlines()[note.line - 1]
    path.write_text(conversion.text(), encoding="utf-8")
    assert ConfigFile.read(path).data == conversion.config


@pytest.mark.parametrize(
    ("changes", "on_its_line", "words"),
    [
        ({"algorithm.type": "dqn"}, "dqn", "algorithm.type: unknown type 'dqn'"),
        ({"algorithm.rho": 1}, "rho", "algorithm.parameters.rho: expected less than 1"),
        ({"algorithm.rho": None}, "parameters", "rho: this setting is required"),
        ({"algorithm.gamma": None, "algorithm.gama": 1}, "parameters", "Compare 'gama'"),
        ({"algorithm.Gamma": 0.5}, "Gamma", "already set, as 'gamma'"),
        ({"critic_lr_scheduler.T_max": "long"}, "T_max", "T_max: expected a number"),
        ({POLICY: [5, 0, 2]}, "layer_sizes", "layer_sizes.1: expected greater than or equal to 1"),
        ({"actor.a_low": 3}, "a_low", "must be below a_high"),
        ({"actor.parameters": [1]}, "parameters", "expected `key: value` settings"),
        ({"critic_model": None}, "general", "critic_model: this block is required"),
        ({"algorithm": None, "model": block("mlp")}, "model", "supervised learning"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(path, capsys, changes, on_its_line, words):
    path.write_text(dump_config(edited("td3", changes)))
    status, out, err = run(capsys, path)
    assert (status, out) == (1, "")
    assert words in err
    line = int(err.partition(", line ")[2].partition(":")[0])
    assert on_its_line in path.read_text().splitlines()[line - 1]


@pytest.mark.parametrize(("name", "flag"), [("ppo", "--train-every"), ("sac", "--epochs")])
def test_a_flag_of_the_other_family_is_refused(path, capsys, name, flag):
    path.write_text(dump_config(FILES[name]))
    status, _, err = run(capsys, path, flag, 2)
    assert status == 1
    assert flag in err
