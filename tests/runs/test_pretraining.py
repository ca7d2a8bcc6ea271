"""Two compiled runs serve nearly every test here: one on pixels, and one on a nest of vectors."""

import json
import shutil
import signal
import zipfile

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from numpy.testing import assert_allclose, assert_array_equal
from support import exported

import trimtab as tt
from trimtab.data.store import ring_of
from trimtab.encoders import MLP, Conv, Pretrained, Residual
from trimtab.extend import Context
from trimtab.files.archive import open_archive
from trimtab.learning.programs import programs_for
from trimtab.maths.random import Random
from trimtab.nets.goals import goal_distance, perturbed_goals
from trimtab.pretraining.batches import Batches
from trimtab.pretraining.config import PretrainConfig
from trimtab.pretraining.monitor import collapse, latent_health
from trimtab.pretraining.run import Run
from trimtab.pretraining.trainer import Trainer
from trimtab.spaces.problem import Problem


def seeded():
    return np.random.default_rng(0)


# Pixels


def grid_world_log(shift):
    """Row t holds the action of step t + `shift`."""
    env = gym.make("trimtab/GridWorld-v0", observation="pixels", cell_size=2, goals=[]).unwrapped
    actions = np.random.default_rng(0).integers(4, size=4001)
    frames = [env.reset(seed=0)[0], *(env.step(action)[0] for action in actions[:3999])]
    no = np.zeros(4000, bool)
    log = np.stack(frames), actions[shift : shift + 4000], np.zeros(4000), no, no
    return tt.Store.from_arrays(*log, convention="action_follows")


def on_pixels(shift, out):
    encoder = Conv(channel_axis="last", channels=8, kernel=2, stride=2, features=32)
    sgi = tt.SGI(
        batch_size=32, head_size=64, spr_steps=1, learning_rate=3e-3, spr_tau=0.05, goal_weight=0
    )
    settings = {"sgi": sgi, "encoder": encoder, "held_out": 0.25, "seed": 0}
    return tt.pretrain(grid_world_log(shift), out, 400, **settings)[-1]


def test_the_inverse_model_names_the_moves_of_a_pixel_grid_world(tmp_path):
    report = on_pixels(0, tmp_path / "encoder.tt")
    assert report["held_out_moving_accuracy"] > 0.95
    assert report["held_out_spr_loss"] < 0.5


def test_with_shifted_actions_it_stays_at_chance_and_the_audit_says_why(tmp_path):
    with pytest.warns(tt.TrimtabWarning, match=r"actions look shifted by \+1"):
        report = on_pixels(1, tmp_path / "encoder.tt")
    # About 800 held-out steps move, so one standard error is 0.015.
    assert report["held_out_moving_accuracy"] == pytest.approx(0.25, abs=0.05)
    assert report["held_out_chance"] == pytest.approx(0.25, abs=0.05)


def test_a_feature_map_is_rolled_forward_by_convolutions_whatever_the_action():
    rng, no = seeded(), np.zeros(9, bool)
    log = rng.integers(256, size=(9, 84, 84), dtype=np.uint8), rng.normal(size=(9, 3))
    store = tt.Store.from_arrays(*log, np.zeros(9), no, no, convention="action_follows")
    encoder = Residual(channel_axis=None, channels=2, stride=12, blocks=1, features=None)
    config = PretrainConfig(sgi=tt.SGI(batch_size=3, spr_steps=1), encoder=encoder)
    batches = Batches(ring_of(store), config, rng)
    programs, weights = programs_for(config.sgi, batches.problem, encoder, rng)
    nets = programs.unpack(weights)
    assert config.sgi._shift(nets["encoder"]) == 4
    assert nets["heads"].transition.first.weight.shape == (3, 3, 2, 2)

    def losses(batch, key):
        return config.sgi.measure(nets, batch, Context({}, Random(key), nets, ()), training=True)[0]

    shapes = jax.eval_shape(losses, batches.draw(rng), np.zeros(2))
    names = ("loss", "spr_loss", "inverse_loss", "goal_loss")
    assert {name: x.shape for name, x in shapes.items()} == dict.fromkeys(names, (3,))


def test_a_shift_as_large_as_the_grid_is_refused():
    problem, encoder = Problem(Box(0, 1, (4, 4)), Discrete(2)), Conv(channel_axis=None)
    with pytest.raises(tt.ConfigError, match=r"sgi.shift: .*all of a grid of \(4, 4\) away"):
        programs_for(tt.SGI(shift=4), problem, encoder, seeded())


def test_most_goals_lie_near_their_own_latent_and_a_fifth_near_another():
    @jax.jit
    def distances(latents):
        goals = perturbed_goals(latents, Random(jax.numpy.zeros(2)))
        return goal_distance(latents, goals), goal_distance(jax.numpy.roll(latents, 1, 0), goals)

    own, other = map(np.array, distances(seeded().normal(size=(2000, 64))))
    assert (other < own).mean() == pytest.approx(0.2, abs=0.03)
    assert np.minimum(own, other).min() < 1e-3 < 0.99 < np.maximum(own, other).min()


# Vectors

ARM = Dict(pose=Box(-np.inf, np.inf, (2,), np.float64), gear=Discrete(2, start=1))
OBSERVATION = Dict(arm=ARM, secret=Box(-9, 9, (1,)), legal=MultiBinary(2))
ACTION = tt.spaces.Parameterized([Box(-900, 900, (1,)), Box(-900, 900, (1,))])
ROLES = {"frame_stack": 2, "normalize_observations": True, "mask": "legal", "critic_only": "secret"}
SMALL = {"batch_size": 32, "head_size": 32, "spr_steps": 2, "learning_rate": 3e-3, "spr_tau": 0.05}
SETTINGS = ROLES | {"sgi": tt.SGI(**SMALL), "encoder": MLP(hidden=16), "held_out": 0.2, "seed": 0}


def arm_log(steps=1500, seed=0):
    """The choice names an axis, and its parameter pushes along that. The pose is 101325 ± 0.01."""
    rng = np.random.default_rng(seed)
    choice, pushes = rng.integers(2, size=steps), rng.uniform(100, 300, (steps, 2))
    pose = np.zeros((steps, 2))
    for t in range(steps - 1):
        pose[t + 1] = 0.5 * pose[t] + np.eye(2)[choice[t]] * pushes[t]
    obs = {
        "arm": {"pose": 101325 + pose * 1e-5, "gear": np.ones(steps, int)},
        "secret": np.zeros((steps, 1)),
        "legal": np.ones((steps, 2), np.int8),
    }
    log = obs, (choice, (pushes[:, :1], pushes[:, 1:])), np.zeros(steps)
    flags = np.zeros(steps, bool), np.arange(steps) % 10 == 9
    spaces = {"observation_space": OBSERVATION, "action_space": ACTION}
    return tt.Store.from_arrays(*log, *flags, convention="action_follows", **spaces)


@pytest.fixture(scope="module")
def log():
    return arm_log()


@pytest.fixture(scope="module")
def trained(log, tmp_path_factory):
    path = tmp_path_factory.mktemp("pretraining") / "encoder.tt"
    return path, tt.pretrain(log, path, 300, every=150, **SETTINGS)


@pytest.fixture(scope="module")
def unbroken(log, tmp_path_factory):
    path = tmp_path_factory.mktemp("pretraining") / "short.tt"
    return path, tt.pretrain(log, path, 9, every=6, **SETTINGS)


def arrays_in(path):
    with open_archive(path, "encoder") as archive:
        return archive.get(archive.manifest["state"])


def assert_same(first, second):
    jax.tree.map(assert_array_equal, first, second)


def test_every_objective_learns_on_nested_vectors_and_hybrid_actions(trained):
    first, *_, last = reports = trained[1]
    assert [report["updates"] for report in reports] == [0, 150, 300]
    assert last["held_out_accuracy"] > 0.95
    assert last["held_out_action_error"] < 0.3 < 0.9 < first["held_out_action_error"]
    assert last["held_out_spr_loss"] < first["held_out_spr_loss"] / 3
    assert last["held_out_goal_loss"] < first["held_out_goal_loss"]
    assert last["loss"] == pytest.approx(sum(last[f"{x}_loss"] for x in ("spr", "inverse", "goal")))


def test_a_resumed_run_equals_an_unbroken_one(log, unbroken, tmp_path):
    out, seen = tmp_path / "encoder.tt", []
    tt.pretrain(log, out, 4, every=6, resume=True, **SETTINGS)
    again = SETTINGS | {"seed": None, "normalize_observations": "auto", "on_report": seen.append}
    reports = tt.pretrain(log, out, 9, every=6, resume=True, **again)
    assert [report["updates"] for report in seen] == [6, 9]
    assert reports[-1] == unbroken[1][-1]
    assert_same(arrays_in(out), arrays_in(unbroken[0]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "exists. Resume it"),
        ({"resume": True, "overwrite": True}, "contradict"),
        ({"resume": True, "seed": 1}, "seed: .*begun with 0"),
        ({"resume": True, "sgi": tt.SGI(**SMALL, gamma=0.5)}, "sgi.gamma: .*begun with 0.99"),
        ({"resume": True, "data": arm_log(seed=1)}, "other data"),
        ({"overwrite": True, "encoder": MLP(hidden=[])}, "encoder: it has no weights"),
        ({"overwrite": True, "encoder": "other.tt"}, "encoder: it is pretrained already"),
        ({"overwrite": True, "sgi": tt.SGI(shift=2)}, "sgi.shift: .*without a convolution"),
        ({"overwrite": True, "part": "leg"}, "part: the observation has no leaf 'leg'"),
        ({"overwrite": True, "data": arm_log(2)}, "the data has 1"),
        ({"overwrite": True, "data": [1]}, "expected a tt.Store or a path"),
    ],
)
def test_a_refused_run_leaves_the_file_alone(log, trained, change, message):
    before = trained[0].read_bytes()
    with pytest.raises(tt.TrimtabError, match=message):
        tt.pretrain(**{"data": log, "out": trained[0], "updates": 700} | SETTINGS | change)
    assert trained[0].read_bytes() == before


def test_some_objective_must_have_a_weight():
    with pytest.raises(tt.ConfigError, match="every objective has a weight of 0"):
        tt.SGI(spr_weight=0, inverse_weight=0, goal_weight=0)


def test_another_seed_compiles_nothing(log, tmp_path):
    configs = [PretrainConfig(**SETTINGS | {"seed": seed}) for seed in (1, 2)]
    first, second = (Run(log, tmp_path / "e.tt", config, resume=False) for config in configs)
    assert first.trainer.engine.cache is second.trainer.engine.cache


def test_a_step_that_is_not_finite_never_reaches_the_weights(log, tmp_path):
    run, rng = Run(log, tmp_path / "e.tt", PretrainConfig(**SETTINGS), resume=False), seeded()
    trainer, batch = run.trainer, run.batches.draw(rng)
    before = trainer.state()
    batch.obs[1][0, 0] = np.nan
    for _ in range(9):
        trainer.step(batch, rng)
    assert trainer.take_metrics() == {"updates": 9, "skipped_updates": 9}
    with pytest.raises(tt.DivergedError, match="the last 10"):
        trainer.step(batch, rng)
    assert_same(trainer.state() | {"counts": None}, before | {"counts": None})


def test_what_lies_past_an_episode_s_end_changes_no_loss(log, tmp_path):
    run = Run(log, tmp_path / "e.tt", PretrainConfig(**SETTINGS), resume=False)

    def losses(where):
        batch = run.batches.draw(seeded())
        chosen = batch.valid[:, 1] == where
        assert 0 < chosen.sum() < len(chosen)
        batch.obs[1][chosen, 2], batch.action[chosen, 1, 1:] = 7, 5
        return run.trainer.measure(batch, seeded())[0]

    plain = run.trainer.measure(run.batches.draw(seeded()), seeded())[0]
    assert_same(losses(False), plain)
    assert not any(np.array_equal(losses(True)[name], plain[name]) for name in plain)


def test_each_stack_is_paired_with_its_action_its_successors_and_a_later_goal():
    times, no = np.arange(200), np.zeros(200, bool)
    obs = {"clock": times[:, None].astype(np.float32), "other": np.zeros((200, 3))}
    spaces = {"action_space": Discrete(200), "convention": "action_follows"}
    store = tt.Store.from_arrays(obs, times, times, no, times % 20 == 19, **spaces)
    sgi = tt.SGI(batch_size=500, spr_steps=3, goal_steps=6)
    config = PretrainConfig(
        sgi=sgi, part="clock", frame_stack=4, held_out=0, normalize_observations=False
    )
    batch = Batches(ring_of(store), config, seeded()).draw(seeded())
    stacks, action = batch.obs[0][..., 0], batch.action[..., 0]
    now = action[:, :1]
    first, last = now // 20 * 20, now // 20 * 20 + 19
    assert_array_equal(batch.valid, now + np.arange(3) < last)
    assert_array_equal(stacks[:, :4, -1], np.minimum(now + np.arange(4), last))
    assert_array_equal(stacks[:, :3, -1][batch.valid], action[batch.valid])
    assert_array_equal(stacks, np.maximum(stacks[..., -1:] + np.arange(-3, 1), first[..., None]))
    goal = stacks[:, 4, -1:]
    assert (goal <= last).all()
    assert set((goal - now)[now + 1 < last]) == {2, 3, 4, 5, 6}


def test_the_monitor_measures_spread_and_rank():
    assert latent_health(np.eye(5)) == pytest.approx({"latent_spread": 0.8**0.5, "latent_rank": 4})
    alike = latent_health(np.outer([1, 2, 3], [1.0, 2.0]))
    assert alike == pytest.approx({"latent_spread": 0, "latent_rank": 0}, abs=1e-9)


@pytest.mark.parametrize(
    ("latest", "has_collapsed"),
    [
        ({"latent_spread": 0.2, "latent_rank": 3}, False),
        ({"latent_spread": 0.04, "latent_rank": 30}, True),
        ({"latent_spread": 0.5, "latent_rank": 1.1}, True),
        ({"latent_spread": 0.5, "latent_rank": 1.1, "held_out_action_error": 0.5}, False),
        (
            {
                "latent_spread": 0,
                "latent_rank": 0,
                "held_out_accuracy": 0.3,
                "held_out_chance": 0.25,
            },
            True,
        ),
    ],
)
def test_latents_that_have_shrunk_and_tell_no_action_have_collapsed(latest, has_collapsed):
    first = {"latent_spread": 0.5, "latent_rank": 30}
    assert bool(collapse(first, latest | {"updates": 9})) == has_collapsed


def test_a_collapse_stops_the_run_and_replaces_no_file(tmp_path):
    store = arm_log(100)
    ring_of(store).observations[1][:] = 3.0
    (path := tmp_path / "e.tt").write_text("earlier")
    with pytest.raises(tt.DivergedError, match="has collapsed.* In 1 updates"):
        tt.pretrain(store, path, 9, every=1, overwrite=True, **SETTINGS)
    assert path.read_text() == "earlier"


# The command


@pytest.fixture
def trimtab(trimtab):
    def with_one_text(line):
        code, *texts = trimtab(line)
        return code, " ".join("".join(texts).split())

    return with_one_text


def test_the_command_gives_the_function_s_encoder(trimtab, log, unbroken, tmp_path):
    log.save("log.tt")
    config = ROLES | {"sgi": SMALL, "encoder": {"type": "mlp", "hidden": 16}, "updates": 5}
    (tmp_path / "sgi.yaml").write_text(json.dumps(config))
    code, text = trimtab("pretrain log.tt --config sgi.yaml --out e.tt --set held_out=0.2")
    assert (code, "actions named" in text) == (0, True), text
    code, text = trimtab("pretrain log.tt --out e.tt --updates 9e0 --resume")
    assert (code, "resumed at 5" in text) == (0, True), text
    assert_same(arrays_in("e.tt"), arrays_in(unbroken[0]))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_the_command_saves_on_a_signal(trimtab, log, unbroken, tmp_path, monkeypatch, number):
    log.save("log.tt")
    config = ROLES | {"sgi": SMALL, "encoder": {"type": "mlp", "hidden": 16}, "held_out": 0.2}
    (tmp_path / "sgi.yaml").write_text(json.dumps(config))
    line, step = "pretrain log.tt --config sgi.yaml --out e.tt --updates 9 --resume", Trainer.step

    def signalled(trainer, *arguments):
        if trainer.updates == 3:
            signal.raise_signal(number)
        step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", signalled)
    code, text = trimtab(line)
    assert (code, "stopped at update 4" in text) == (128 + number, True), text
    code, text = trimtab(line)
    assert (code, "resumed at 4" in text) == (0, True), text
    assert_same(arrays_in("e.tt"), arrays_in(unbroken[0]))


def test_the_command_names_its_faults(trimtab, tmp_path):
    (tmp_path / "log.csv").write_text("x,u,reward,terminated\n1,0,0,0\n2,1,0,0\n")
    (tmp_path / "bad.yaml").write_text("frame_stack: 2\nsgi:\n  goal_wieght: 0\n")
    (tmp_path / "log.yaml").write_text("columns: {observations: [x], actions: u}\n")
    for line, message in {
        "--out e.tt --config bad.yaml": "line 3: sgi.goal_wieght: unknown setting",
        "--out log.csv --overwrite": "is the data itself",
        "--out e.tt --config log.yaml --convention action_follows": "the data has 1",
    }.items():
        code, text = trimtab(f"pretrain log.csv {line}")
        assert (code, message in text) == (1, True), text
    assert not (tmp_path / "e.tt").exists()


# In an agent

CHOICE, REAL = Discrete(2), Box(-1, 1, (1,))
SEEN = Dict(arm=ARM)
USUAL = {"frame_stack": 2, "normalize_observations": True, "seed": 0}


def first_layers(core):
    """The first matrix of every encoder branch that has one, in all of an agent's networks."""
    state = core.model.state()
    named = (item for part in state.values() for item in part.items())
    return [array for name, array in named if "branches" in name and name.endswith("0.weight")]


def pretrained_layer(path):
    return arrays_in(path)["weights"]["encoder"]["branches.0.hidden.layers.0.weight"]


@pytest.mark.parametrize(
    ("algorithm", "action", "networks"),
    [
        (tt.DQN(), CHOICE, 1),
        (tt.PPO(), CHOICE, 2),
        (tt.A2C(shared_encoder=True, memory="gru"), REAL, 1),
        (tt.SAC(), REAL, 3),
        (tt.TD3(), REAL, 3),
        (tt.PDQN(), ACTION, 2),
    ],
)
def test_every_network_of_every_algorithm_starts_from_it(trained, algorithm, action, networks):
    agent = tt.Agent(algorithm, SEEN, action, encoder=trained[0], **USUAL)
    assert_same(first_layers(agent._core), [pretrained_layer(trained[0])] * networks)


def test_it_serves_a_branch_and_leaves_the_mask_and_the_critic_s_leaves_alone(trained):
    whole = tt.Agent(tt.PPO(), OBSERVATION, CHOICE, encoder=trained[0], **ROLES)
    space = Dict(left=SEEN, right=SEEN, clock=REAL)
    encoder = {"left": trained[0], "right": Pretrained(path=trained[0], frozen=True)}
    twice = tt.Agent(tt.DQN(), space, CHOICE, encoder=encoder, **USUAL)
    for agent in (whole, twice):
        assert_same(first_layers(agent._core), [pretrained_layer(trained[0])] * 2)


def play(agent, steps):
    rng = seeded()
    for _ in range(steps):
        obs = {"arm": {"pose": 101325 + rng.normal(size=2) * 1e-3, "gear": 1}}
        agent.act(obs)
        agent.observe(None, rng.normal(), terminated=True)
    return obs


def test_frozen_it_never_changes_and_the_agent_s_files_stand_alone(trained, tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    shutil.copy(trained[0], folder / "encoder.tt")
    algorithm = {"name": "dqn", "hidden": 4, "learning_starts": 4, "batch_size": 4}
    observation = tt.Agent(tt.DQN(), SEEN, CHOICE).config["observation"]
    config = {"algorithm": algorithm, "observation": observation, "action": {"discrete": 2}}
    config["encoder"] = {"type": "pretrained", "path": "encoder.tt", "frozen": True}
    (folder / "agent.yaml").write_text(json.dumps(config | USUAL))
    monkeypatch.chdir(tmp_path)
    agent = tt.Agent.from_config("project/agent.yaml")
    (running,) = agent._core.model.normalizers.leaves.values()
    assert_allclose(running.mean, 101325.002, rtol=0, atol=5e-4)
    mean, obs = running.mean.copy(), play(agent, 8)
    assert agent.updates > 0
    agent.save("agent.tt")
    agent.policy().save("policy.tt")
    shutil.rmtree(folder)
    loaded = tt.Agent.load("agent.tt")
    assert tt.Policy.load("policy.tt").act(obs) == agent.predict([obs], history=True)
    for each in (agent, loaded):
        play(each, 4)
        assert_same(first_layers(each._core), [pretrained_layer(trained[0])])
        assert_array_equal(each._core.model.normalizers.leaves[1].mean, mean)
    assert_same(loaded._core.model.state(), agent._core.model.state())
    with pytest.raises(tt.ConfigError, match="keeps the encoder that it was trained with"):
        tt.Agent.load("agent.tt", overrides={"encoder": trained[0]})
    with pytest.raises(tt.CheckpointError, match="cannot read .*encoder.tt"):
        tt.Agent.from_config(loaded.config)


def test_it_is_fine_tuned_at_its_own_rate(trained):
    dqn = tt.DQN(hidden=4, learning_starts=4, batch_size=4, learning_rate=1e-2)
    encoder = Pretrained(path=trained[0], learning_rate=1e-4)
    agent = tt.Agent(dqn, SEEN, CHOICE, encoder=encoder, auto_update=False, **USUAL)
    before = agent._core.model.state()["q"]
    play(agent, 4)
    agent.update(force=True)
    assert agent.updates == 1
    # Adam's first step moves a weight by the rate itself.
    for name, after in agent._core.model.state()["q"].items():
        rate = 1e-4 if name.startswith("encoder") else 1e-2
        assert np.abs(after - before[name]).max() == pytest.approx(rate, rel=0.01), name


@pytest.mark.parametrize(
    ("space", "change", "message"),
    [
        (SEEN, {"frame_stack": 3}, "frame_stack=2, and the agent has frame_stack=3"),
        (SEEN, {"normalize_observations": False}, "with normalize_observations=True, and"),
        (OBSERVATION, {}, "on the leaves 'arm/gear', 'arm/pose', and is given .*'secret'"),
        (REAL, {}, "and is given one array"),
        (Dict(arm=Dict(ARM.spaces | {"pose": Box(0, 1, (1, 2))})), {}, r'\["pose"\] is Box'),
        (Dict(arm=Dict(ARM.spaces | {"gear": Discrete(2)})), {}, r"Discrete\(2, start=1\), and"),
    ],
)
def test_an_agent_that_would_feed_it_other_numbers_is_refused(trained, space, change, message):
    with pytest.raises(tt.ConfigError, match=f"encoder: .*encoder.tt was pretrained .*{message}"):
        tt.Agent(tt.DQN(), space, CHOICE, encoder=trained[0], **USUAL | change)


def test_a_team_s_checkpoint_stands_alone_too(trained, tmp_path):
    path = shutil.copy(trained[0], tmp_path / "encoder.tt")
    spaces = dict.fromkeys("ab", SEEN), dict.fromkeys("ab", CHOICE)
    tt.Team(tt.PPO(), *spaces, encoder=path, **USUAL).save(tmp_path / "team.tt")
    path.unlink()
    groups = tt.Team.load(tmp_path / "team.tt")._groups.values()
    found = [first_layers(group.core) for group in groups]
    assert_same(found, [[pretrained_layer(trained[0])] * 2] * 2)


def test_its_policy_exports_with_the_statistics_of_pretraining(trained, tmp_path):
    encoder = Pretrained(path=trained[0], frozen=True)
    agent = tt.Agent(tt.TD3(hidden=4), SEEN, REAL, encoder=encoder, **USUAL)
    arrays = [np.ones((5, 2), np.int64), 101325.002 + 1e-3 * seeded().normal(size=(5, 2, 2))]
    got = exported.run_onnx(exported.onnx_session(agent, tmp_path), arrays)
    exported.assert_same(got, exported.predicted(agent, arrays))
    assert got[0].std() > 1e-4


class Own(eqx.Module):
    weight: np.ndarray

    def __init__(self):
        self.weight = np.zeros((4, 3), np.float32)

    def __call__(self, obs):
        return obs["arm"]["pose"].ravel() @ self.weight


def test_a_file_that_names_a_module_is_not_run_unless_the_caller_names_it(log, tmp_path):
    run = Run(log, tmp_path / "own.tt", PretrainConfig(**SETTINGS | {"encoder": Own}), resume=False)
    state = run.trainer.state()
    state["weights"]["encoder"]["branches.0.module.weight"] += 5
    run.trainer.restore(state)
    run.save()
    assert b"test_pretraining:Own" in zipfile.ZipFile(tmp_path / "own.tt").read("manifest.json")

    def agent(layers):
        encoder = Pretrained(path=tmp_path / "own.tt", layers=layers)
        return tt.Agent(tt.DQN(), SEEN, CHOICE, encoder=encoder, **USUAL)

    with pytest.raises(tt.ConfigError, match="a file never runs code"):
        agent(None)
    with pytest.raises(tt.ConfigError, match="encoder.layers: .*pretrained with others"):
        agent(MLP())
    assert (agent(Own)._core.model.state()["q"]["encoder.branches.0.module.weight"] == 5).all()


@pytest.mark.parametrize("width", [32, 8, 40])
def test_an_agent_gets_the_heads_too_with_its_first_layer_standardised(log, trained, width):
    def parts(**options):
        algorithm, encoder = (
            tt.DQN(hidden=width, spr_weight=1),
            Pretrained(path=trained[0], **options),
        )
        roles = ROLES | {"critic_only": (), "ignore": "secret"}
        return tt.Agent(
            algorithm, OBSERVATION, Discrete(2), encoder=encoder, **roles
        )._core.model.state()

    ours, theirs, both = parts(), arrays_in(trained[0])["weights"]["heads"], min(width, 32)
    assert_array_equal(ours["spr"]["transition.first.weight"], theirs["transition.first.weight"])
    assert_array_equal(*(x["prediction.weight"][:both, :both] for x in (ours["spr"], theirs)))
    assert not parts(heads=False)["q"]["hidden.layers.0.bias"].any()

    run = Run(log, trained[0], PretrainConfig(updates=300, every=150, **SETTINGS), resume=True)
    latents = [
        run.trainer.measure(run.batches.draw(np.random.default_rng(i)), seeded())[1]["latent"]
        for i in range(20)
    ]
    first = (
        np.vstack(latents) @ ours["q"]["hidden.layers.0.weight"] + ours["q"]["hidden.layers.0.bias"]
    )
    assert np.abs(first[:, :both].mean(axis=0)).max() < 0.3
    assert first[:, :both].std() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("options", "rate"), [({}, 3e-4), ({"learning_rate": 1e-5}, 1e-5), ({"frozen": True}, 0)]
)
def test_auto_gives_it_a_tenth_of_the_rate_unless_it_has_its_own(trained, options, rate):
    auto = tt.Auto(budget=10**5, hidden=4, critic_hidden=4, longest_delay=0, batch_size=4)
    encoder = Pretrained(path=trained[0], **options)
    agent = tt.Agent(auto, SEEN, REAL, encoder=encoder, auto_update=False, **USUAL)
    before = agent._core.model.state()["critics"]
    play(agent, 4)
    agent.update(force=True)
    assert agent.updates == 1
    after = agent._core.model.state()["critics"]
    moves = {k: np.abs(x - before[k]).max() for k, x in after.items()}
    assert moves["0.encoder.branches.0.hidden.layers.0.weight"] == pytest.approx(rate, rel=0.01)
    assert moves["0.output.bias"] == pytest.approx(3e-3, rel=0.01)
