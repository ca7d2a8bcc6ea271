import equinox as eqx
import numpy as np
import pytest
from gymnasium.spaces import Box
from support.networks import affine, target_weights, weights

import trimtab as tt

NUMBER, LEVER, STREAMS = Box(-9, 9, (1,)), Box(-1, 1, (1,)), 4096
STILL = affine([[0]])


class Product(eqx.Module):
    def __call__(self, obs, action):
        return obs * action


def test_the_actor_and_all_targets_move_once_in_policy_delay_updates():
    agent = tt.Agent(tt.TD3(hidden=(), policy_delay=3, tau=0.5), NUMBER, LEVER, seed=0)
    agent.add([1], [0.5], 1.0, [2])

    def everything():
        return [f(agent, part) for f in (weights, target_weights) for part in ("critics", "actor")]

    for count in range(1, 7):
        before, metrics, due = everything(), agent.update(force=True), count % 3 == 0
        moved = [not np.array_equal(*pair) for pair in zip(before, everything(), strict=True)]
        assert moved == [True, due, due, due]
        assert ("actor_loss" in metrics) == due


@pytest.mark.parametrize(
    ("kind", "settings", "size"),
    [
        (tt.DDPG, {}, 0),
        (tt.TD3, {}, 0.2 * 0.9887),  # The deviation of a unit Gaussian that is clipped at 2.5...
        (tt.TD3, {"target_noise_clip": 0.2}, 0.2 * 0.7184),  # ...and at 1.
        (tt.TD3, {"target_noise": 1e3, "target_noise_clip": None}, 1),  # Only the bounds hold it.
    ],
)
def test_the_targets_action_is_smoothed(kind, settings, size):
    algorithm = kind(actor=STILL, critic=Product, gamma=1, batch_size=16384, **settings)
    agent = tt.Agent(algorithm, NUMBER, LEVER, seed=0)
    # Q is 0 before the step and equals the action after it, so the error is the noise.
    agent.add([0], [0], 0.0, [1])
    assert np.sqrt(2 * agent.update(force=True)["critic_loss"]) == pytest.approx(size, rel=0.025)


def test_the_lowest_of_n_critics_makes_the_target():
    levels = iter([5, 2, 9])
    algorithm = tt.TD3(actor=STILL, critic=lambda: affine([[next(levels)], [0]])(), critics=3)
    # One sample, since the rounding of a float32 sum over many differs between releases of XLA.
    agent = tt.Agent(algorithm.replace(batch_size=1), NUMBER, LEVER, seed=0)
    assert agent.value([1]) == agent.value([1], [0.3]) == 2
    agent.add([0], [0], 1.0, [1])
    assert agent.update(force=True)["critic_loss"] == pytest.approx((1 + 0.99 * 2) ** 2 / 2)


@pytest.mark.parametrize(("noise", "kept"), [({}, 0), ({"noise": "ou", "noise_theta": 0.2}, 0.8)])
@pytest.mark.parametrize(("noise_on", "gain"), [("actions", 1), ("parameters", np.hypot(2, 1))])
def test_the_four_kinds_of_noise(noise, kept, noise_on, gain):
    algorithm = tt.DDPG(
        actor=STILL, noise_on=noise_on, noise_sigma=0.02, learning_starts=0, **noise
    )
    agent = tt.Agent(algorithm, NUMBER, Box(0, 20, (1,)), seed=0, auto_update=False)
    # The action is w·2 + b, so noise on both weights is √5 times as large.
    obs, ends, noises = np.full((STREAMS, 1), 2), np.arange(STREAMS) % 2 == 0, []
    for step in range(3):
        noises.append(agent.act(obs)[:, 0] / 10 - 1)
        agent.observe(obs, np.zeros(STREAMS), truncated=ends & (step == 1))

    def correlation(step, streams):
        return np.corrcoef(noises[step - 1][streams], noises[step][streams])[0, 1]

    assert np.std(noises, axis=1) == pytest.approx([0.02 * gain] * 3, rel=0.05)
    found = [correlation(1, ends), correlation(2, ~ends), correlation(2, ends)]
    assert found == pytest.approx([kept, kept, 0], abs=0.1), "a new episode draws afresh"
    assert agent.predict([2]) == 10


@pytest.mark.parametrize("kind", [tt.TD3, tt.SAC])
def test_actions_are_uniform_until_learning_starts(kind):
    quiet = {"initial_sigma": 0.01} if kind is tt.SAC else {"noise_sigma": 0.01}
    algorithm = kind(hidden=(), learning_starts=STREAMS, **quiet)
    agent = tt.Agent(algorithm, NUMBER, Box(0, 20, (1,)), seed=0, auto_update=False)
    obs = np.zeros((STREAMS, 1))
    assert np.quantile(agent.act(obs), [0.1, 0.5, 0.9]) == pytest.approx([2, 10, 18], abs=0.6)
    agent.observe(obs, np.zeros(STREAMS))
    assert agent.act(obs).std() == pytest.approx(0.1, rel=0.05)
