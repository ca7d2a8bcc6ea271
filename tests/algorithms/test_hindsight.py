import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.goals import Reach
from support.networks import UNSCALED

import trimtab as tt

LINE = Dict(achieved_goal=Box(0, 99, (1,)), desired_goal=Box(0, 99, (1,)))


def at(place, goal=50):
    return {"achieved_goal": [place], "desired_goal": [goal]}


def walked(*, ends="truncated", **options):
    """Two episodes, from 0 to 3 and from 10 to 12."""
    settings = {"hindsight": 0.75, "gamma": 0.5, "hidden": 2, "batch_size": 8000}
    algorithm = tt.DQN(**settings | options.pop("algorithm", {"goal_tolerance": 0}))
    agent = tt.Agent(algorithm, LINE, Discrete(2), auto_update=False, seed=0, **UNSCALED | options)
    for place in (0, 1, 2, 10, 11):
        agent.add(at(place), 0, -1.0, at(place + 1), **{ends: place in (2, 11)})
    return agent


def drawn(agent):
    (source := agent._core.trainer.source).refresh()
    batch = source.draw(1, 0, None)[0]
    np.testing.assert_array_equal(batch.obs[1], batch.next_obs[1])
    assert (batch.obs[1] == batch.obs[1][..., :1, :]).all()
    return batch.obs[0][0, :, -1, 0], batch.obs[1][0, :, -1, 0], batch.reward[0], batch.discount[0]


def test_a_goal_is_any_later_place_of_the_same_episode_with_its_own_reward():
    place, goal, reward, discount = drawn(walked(frame_stack=2))
    pairs = {(p, g) for p in (0, 1, 2, 10, 11) for g in (50, *range(p + 1, 4 if p < 9 else 13))}
    assert set(zip(place, goal, strict=True)) == pairs
    shares = [np.mean(goal[place == 0] == g) for g in (1, 2, 3, 50)]
    assert shares == pytest.approx([0.25] * 4, abs=0.04)
    np.testing.assert_array_equal(reward, (goal == place + 1) - 1.0)
    assert (discount == 0.5).all()


def test_reaching_a_goal_ends_an_episode_if_the_rule_says_so_and_a_crash_still_does():
    agent = walked(ends="terminated", algorithm={})
    # These take one goal at a time.
    agent.set_goal_reward(lambda a, d, _: float(a[0] == d[0]) - 1, lambda a, d, _: bool(a == d))
    place, goal, _, discount = drawn(agent)
    np.testing.assert_array_equal(discount == 0, (goal == place + 1) | np.isin(place, (2, 11)))


def test_a_batch_may_keep_all_its_goals():
    agent = walked(algorithm={"goal_tolerance": 0, "hindsight": 1e-9})
    assert set(drawn(agent)[1]) == {50}


def test_a_goal_that_never_varies_is_scaled_as_the_places_are():
    (agent := walked(normalize_observations=True)).update(force=True)
    assert len(set(drawn(agent)[1])) == 6


def test_a_reward_that_is_unknown_or_not_the_environment_s_is_refused():
    with pytest.raises(tt.ContractError, match="set_goal_reward"):
        walked(algorithm={}).update()
    with pytest.raises(tt.ContractError, match="earned -1, and the goals' reward gives 0"):
        walked(algorithm={"goal_tolerance": 99}).update(force=True)
    (agent := walked()).set_goal_reward(lambda a, d, info: info["contact"])
    with pytest.raises(tt.ContractError, match="empty `info`.*contact"):
        agent.update(force=True)


@pytest.mark.parametrize(
    ("settings", "space", "message"),
    [
        ({"hindsight": 0.8}, Box(0, 1), "achieved_goal and desired_goal"),
        ({"hindsight": 0.8, "n_step": 2}, LINE, "single steps"),
        ({"hindsight": 0.8, "memory": "gru"}, LINE, "single steps"),
        ({"goal_tolerance": 1}, LINE, "no effect"),
    ],
)
def test_what_cannot_work_is_refused(settings, space, message):
    with pytest.raises(tt.ConfigError, match=message):
        tt.Agent(tt.DQN(**settings), space, Discrete(2))


@pytest.mark.parametrize("kind", [tt.SAC, tt.TD3])
def test_it_reaches_goals_that_chance_never_does(kind):
    env, algorithm = (
        Reach(),
        kind(hindsight=0.8, gamma=0.9, tau=0.05, learning_starts=300, batch_size=64),
    )
    agent = tt.Agent(algorithm, env.observation_space, env.action_space, seed=0)
    tt.train(agent, env, 2500)
    assert tt.evaluate(agent, env, 20).mean > -7  # Never arriving scores -12.


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    env, algorithm = (
        gym.make("trimtab/BitFlipping-v0", bits=4),
        tt.DQN(hindsight=0.8, learning_starts=20),
    )
    agent = tt.Agent(algorithm, env.observation_space, env.action_space, seed=0)
    tt.train(agent, env, 60)
    agent.save(tmp_path / "a.tt")
    both = agent, tt.Agent.load(tmp_path / "a.tt")
    for each in both:
        tt.train(each, env, 30, seed=1)
    np.testing.assert_equal(*(each._core.model.state() for each in both))
