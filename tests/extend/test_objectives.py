"""Several objectives, delays, a carry, notes and memory, from the names in `tt.extend` alone."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import UNSCALED, target_weights, weights

import trimtab as tt
from trimtab.algorithms import registry
from trimtab.extend import (
    Choice,
    Loss,
    Objective,
    Observation,
    OffPolicy,
    OnPolicy,
    Part,
    SelfPrediction,
)

NUMBER, LEVER = Box(-9, 9, (1,)), Box(-1, 1, (1,))


@pytest.fixture(autouse=True)
def forget_the_classes(monkeypatch):
    monkeypatch.setattr(registry, "_outside", {})


def test_td3_with_a_delayed_actor_and_correlated_noise_equals_the_built_in_one():
    class OwnTD3(OffPolicy):
        actions = "bounded"

        def parts(self, build):
            build.reserve_carry(build.reals)
            actor = build.network(build.reals, gain=0.01)
            twins = [build.network(1, extra=build.reals, critic=True, gain=0.1) for _ in range(2)]
            delayed = [Objective(self.actor_loss, every=2)]
            return {
                "actor": Part(actor, acts=True, target=True, target_every=2, objectives=delayed),
                "critics": Part(twins, target=True, target_every=2),
            }

        def act(self, nets, obs, explore, context):
            action = jnp.tanh(nets["actor"](obs))
            if not explore:
                return action
            kept = jnp.where(context.carry == 0, 0.0, 0.85)
            noise = kept * context.carry + jnp.sqrt(1 - kept**2) * context.random.normal(kept.shape)
            return Choice(action + 0.1 * noise, carry=noise)

        def loss(self, nets, batch, context):
            action = jnp.tanh(context.targets["actor"](batch.next_obs))
            action += jnp.clip(0.2 * context.random.normal(action.shape), -0.5, 0.5)
            ahead = [q(batch.next_obs, jnp.clip(action, -1, 1)) for q in context.targets["critics"]]
            target = batch.reward + batch.discount * jnp.minimum(*ahead)[:, 0]
            errors = [q(batch.obs, batch.action)[:, 0] - target for q in nets["critics"]]
            return Loss(sum(error**2 for error in errors) / 2)

        def actor_loss(self, nets, batch, context):
            return Loss(-nets["critics"][0](batch.obs, jnp.tanh(nets["actor"](batch.obs)))[:, 0])

    def run(algorithm):
        agent, actions = tt.Agent(algorithm, NUMBER, LEVER, seed=0, **UNSCALED), []
        for step in range(16):
            actions.append(agent.act([np.sin(step)]))
            agent.observe([np.sin(step + 1)], actions[-1][0], truncated=step % 6 == 5)
        return actions, weights(agent), target_weights(agent, "actor"), agent.metrics["actor_loss"]

    settings = {"hidden": 4, "batch_size": 4, "learning_starts": 5, "max_grad_norm": None}
    for own, built_in in zip(
        run(OwnTD3(**settings)), run(tt.TD3(noise="ou", **settings)), strict=True
    ):
        assert_allclose(own, built_in, atol=1e-5)


def test_q_learning_with_noise_augmentation_and_self_prediction_equals_the_built_in_one():
    class OwnDQN(OffPolicy):
        actions = "discrete"

        @property
        def lookahead(self):
            return 2

        def parts(self, build):
            q = build.network(build.choices[0], gain=0.1, shift=1)
            return {
                "q": Part(q, acts=True, target=True, average=0.01),
                "noise": Part(build.noise(q, 0.5)),
                "spr": Part(SelfPrediction(q, build), average=0.01),
            }

        def act(self, nets, obs, explore, context):
            return nets["q"](obs).argmax(axis=-1, keepdims=True)

        def loss(self, nets, batch, context):
            q, random = nets["q"], context.random
            obs, next_obs = q.augment(batch.obs, random), q.augment(batch.next_obs, random)
            target = batch.reward + batch.discount * context.targets["q"](next_obs).max(axis=-1)
            features, latent = q.encode(obs)
            values = q.with_noise(nets["noise"], random).head(features)
            taken = jnp.take_along_axis(values, batch.action.astype(int), axis=-1)[:, 0]
            future = replace(batch.future, obs=q.augment(batch.future.obs, random))
            averages = context.averages["q"], context.averages["spr"]
            prediction, _ = nets["spr"].loss(q, latent, future, averages)
            return Loss((taken - target) ** 2 / 2 + prediction)

    def run(algorithm):
        encoder = tt.encoders.Conv(channel_axis=None, channels=2, features=None)
        agent = tt.Agent(
            algorithm, Box(-9, 9, (4,)), Discrete(2), encoder=encoder, seed=0, **UNSCALED
        )
        for step in range(6):
            agent.add(np.sin(step + np.arange(4)), step % 2, 1.0, np.sin(step + np.arange(1, 5)))
        agent.update(force=True)
        return weights(agent)

    settings = {"hidden": (), "batch_size": 4, "learning_rate": 0.1, "optimizer": "sgd"}
    extras = {"noisy": True, "shift": 1, "spr_weight": 1, "spr_steps": 2}
    built_in = tt.DQN(double=False, huber_delta=None, **extras, **settings)
    assert_allclose(run(OwnDQN(**settings)), run(built_in), atol=1e-5)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda build: build.noise(build.network(None), 0.5), "noise needs a network with `outp"),
        (lambda build: build.network(1, extra=1).encode(Observation((), None)), "in two halves"),
    ],
)
def test_a_network_of_the_wrong_form_for_noise_or_for_encode_is_refused(use, message):
    class Wrong(Slopes):
        def parts(self, build):
            use(build)

    with pytest.raises(tt.TrimtabError, match=message):
        tt.Agent(Wrong(), NUMBER, LEVER)


class Slopes(OffPolicy):
    """`loss` has a slope of 1 in both weights, and `steeper` one of 10."""

    def parts(self, build):
        return {"a": Part(np.zeros(1), acts=True), "b": Part(np.zeros(1))}

    def act(self, nets, obs, explore, context):
        return 0 * context.carry.sum(axis=-1, keepdims=True)

    def loss(self, nets, batch, context):
        return Loss(batch.weight * (nets["a"] + nets["b"]), metrics={"q": batch.reward})

    def steeper(self, nets, batch, context):
        return Loss(10 * batch.weight * (nets["a"] + nets["b"]))


def slopes(b, optimizer="sgd", options=None, **members):
    """An agent with one step to learn from. `b` gives the options of that part."""

    def parts(self, build):
        return Slopes.parts(self, build) | {"b": Part(np.zeros(1), **b(self))}

    kind = type("Sloped", (Slopes,), {"__module__": "__main__", "parts": parts} | members)
    algorithm = kind(optimizer=optimizer, learning_rate=1, max_grad_norm=None)
    agent = tt.Agent(algorithm, Discrete(1), Discrete(1), **options or {})
    agent.add(0, 0, 2.0, None, terminated=True)
    return agent


def stepped(agent, steps):
    for _ in range(steps):
        agent.update(force=True)
    return weights(agent).tolist()


def in_both(self):
    return {"objectives": [Objective(self.loss), Objective(self.steeper, every=2)]}


def test_a_part_in_two_objectives_takes_one_step_on_the_sum_of_those_that_are_due():
    agent = slopes(in_both)
    assert [stepped(agent, 1) for _ in range(3)] == [[-1, -1], [-2, -12], [-3, -13]]
    assert {"loss", "steeper"} <= set(agent.metrics)
    # Each of Adam's steps has a length of about 1, however steep the slope.
    assert stepped(slopes(in_both, "adam"), 2) == pytest.approx([-2, -1.8], abs=0.02)


def test_two_metrics_of_one_name_are_refused():
    agent = slopes(in_both, steeper=lambda *given: Slopes.loss(*given))
    with pytest.raises(tt.ContractError, match="two objectives report the metric 'q'"):
        agent.update(force=True)


def test_a_projection_follows_each_step_and_the_slow_copies_follow_it():
    def report(self, nets, batch, context):
        average = batch.weight * context.averages["b"]
        return Loss(batch.weight * nets["b"], metrics={"average": average})

    options = {"project": lambda b: jnp.maximum(b, -1.5), "target": True, "tau": 1, "average": 0.5}
    agent = slopes(lambda self: options, loss=report)
    assert stepped(agent, 3)[1] == target_weights(agent, "b") == -1.5
    assert agent.metrics["average"] == -1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda self: {"objectives": [self.steeper]}, r"objectives as \[Objective"),
        (lambda self: {"objectives": Objective(self.steeper)}, r"objectives as \[Objective"),
        (lambda self: {"objectives": [Objective(self.steeper, every=0)]}, "whole numbers from 1"),
        (lambda self: {"target_every": 2}, "without target=True"),
        (lambda self: {"average": 2}, "above 0 and up to 1"),
        (lambda self: {"project": lambda b: b.sum()}, "changes the form of 'b'"),
    ],
)
def test_a_mistake_in_a_part_is_explained(options, message):
    with pytest.raises(tt.ConfigError, match=message):
        slopes(options)


def test_a_metric_that_is_a_value_is_in_the_units_of_the_rewards():
    def loss(self, nets, batch, context):
        names = ("q", "target_q", "next_value", "q_loss")
        return Loss(batch.weight * nets["b"], metrics=dict.fromkeys(names, batch.reward))

    agent = slopes(lambda self: {}, options={"normalize_rewards": True}, loss=loss)
    agent.add([0] * 50, [0] * 50, [1e4, 1.0001e4] * 25, None, terminated=True)
    metrics = agent.update(force=True)
    assert metrics["q"] == metrics["target_q"] == metrics["next_value"]
    assert metrics["q"] == pytest.approx(1e4, rel=0.1)
    assert metrics["q_loss"] < 100


def test_an_argmax_does_not_hide_a_networks_overflow():
    class Greedy(Slopes):
        def parts(self, build):
            return {"a": Part(build.network(2, hidden=(), gain=1e30), acts=True)}

        def act(self, nets, obs, explore, context):
            return nets["a"](obs).argmax(axis=-1, keepdims=True)

    agent = tt.Agent(Greedy(), Box(-np.inf, np.inf, (2,)), Discrete(2), seed=0, **UNSCALED)
    assert agent.predict([1, 1]) in (0, 1)
    with pytest.raises(tt.ContractError, match="finite"):
        agent.predict([1e30, 1e30])


def test_an_on_policy_one_has_memory_and_gets_its_notes_back():
    class Recalling(OnPolicy):
        sequence = property(lambda self: 3)

        def parts(self, build):
            build.reserve_notes(1)
            return {"net": Part(build.network(1, memory="gru", memory_size=2), acts=True)}

        def value(self, nets, obs):
            return nets["net"](obs)[..., 0]

        def act(self, nets, obs, explore, context):
            seen = nets["net"](obs)
            return Choice(seen, log_probability=0 * seen[:, 0], notes=2 * seen)

        def loss(self, nets, batch, context):
            value = self.value(nets, batch.obs)
            return Loss(0 * value, metrics={"gap": abs(2 * value - batch.notes[..., 0])})

    agent, actions = (
        tt.Agent(Recalling(hidden=[], rollout_size=8), NUMBER, NUMBER, seed=0, **UNSCALED),
        [],
    )
    for step in range(8):
        actions.append(agent.act([1.0])[0])
        agent.observe([1.0], 0.0, terminated=step % 4 == 3)
    assert len(set(actions)) == 4
    assert actions[:4] == actions[4:]
    assert agent.metrics["gap"] == pytest.approx(0, abs=1e-6)


def test_a_users_own_names_collide_with_nothing():
    class Wordy(Slopes):
        objectives: int = 2
        random_warm_up: bool = False
        memory: str = "short"

        def carry_size(self):
            return "large"

        def actor_loss(self):
            raise AssertionError

    agent = tt.Agent(Wordy(optimizer="sgd", learning_rate=1), Discrete(1), Discrete(9), seed=0)
    assert len(set(agent.act(np.zeros(99, int)))) == 9
    agent.observe(None, np.zeros(99), terminated=True)
    assert stepped(agent, 1) == [-1, -1]


def test_a_subclass_that_changes_only_settings_is_still_the_built_in_algorithm(tmp_path):
    class Tuned(tt.PPO):
        clip: float = 0.1

        def value(self):
            return "a helper"

    agent = tt.Agent(Tuned(hidden=[]), NUMBER, LEVER, seed=0)
    assert "source" not in agent.config["algorithm"]
    assert agent.algorithm.at(0)["clip"] == 0.1
    agent.save(tmp_path / "agent.tt")
    loaded = tt.Agent.load(tmp_path / "agent.tt")
    assert type(loaded.algorithm) is tt.PPO
    assert loaded.value([1.0]) == agent.value([1.0])


def test_a_subclass_that_changes_a_method_is_the_users_own(tmp_path):
    class Timid(tt.SAC):
        def act(self, nets, obs, explore, context):
            return jax.lax.full_like(super().act(nets, obs, explore, context), self.gamma)

    tt.Agent(Timid(hidden=[], gamma=0.5), NUMBER, LEVER).policy().save(tmp_path / "policy.tt")
    policy = tt.Policy.load(tmp_path / "policy.tt")
    assert policy.config["algorithm"]["name"] == "timid"
    assert_array_equal(policy.act([1.0]), [0.5])
