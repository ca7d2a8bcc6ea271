from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

import trimtab.envs  # noqa: F401
from trimtab.spaces import Parameterized

RUN, HOP, LEAP = range(3)
HIGHS = (30, 720, 430)
PLAN = [(HOP, 720), (RUN, 30), (RUN, 30), (LEAP, 430), (RUN, 30), (HOP, 200), (RUN, 30)]
PLAN += [(HOP, 720), (LEAP, 430)]


def make():
    return gym.make("trimtab/Platform-v0").unwrapped


def action(choice, parameter):
    return choice, tuple(np.array([parameter if k == choice else np.nan]) for k in range(3))


def clip(value, low, high):
    return min(max(value, low), high)


class Rules:
    """The task's rules, tick by tick, with none of the environment's short cuts."""

    PLATFORMS = ((0, 250), (475, 275), (985, 50))

    def __init__(self, seed):
        self.normal = np.random.default_rng(seed).standard_normal
        self.x, self.y, self.u, self.w = 0, 40, 0, 0
        self.e, self.v = [230, 730], [-30, -30]

    def grounded(self):
        return self.y == 40 and any(-20 <= self.x - left <= width for left, width in self.PLATFORMS)

    def kick(self, a, b):
        self.u = clip(self.u + clip(a, -30, 30) - abs(0.025 * self.normal()), 0, 100)
        self.w = clip(self.w + clip(b, -200, 200), -200, 200)

    def tick(self, choice, p):
        if not self.grounded():
            self.kick(0, -0.49)
        elif choice == RUN:
            self.kick(p, 0)
        else:
            h = 35 if choice == HOP else 25
            a = clip(p / (2 * h / 9.8 + 1) - self.u, -600, 200 - h)
            self.kick(a - abs(self.normal()), h - abs(self.normal()))
        if self.grounded():
            self.u = clip(self.u, 0, 70)

        i = int(self.x > 475)
        self.x = clip(self.x + self.u * 0.05, 0, 1035)
        self.y += self.w * 0.05
        self.u *= 0.99

        left, width = self.PLATFORMS[i]
        if not left < self.e[i] < left + width - 20:
            self.v[i] *= -1
        self.v[i] = clip(self.v[i] + 0.025 * self.normal(), -30, 30)
        self.e[i] = clip(self.e[i] + self.v[i] * 0.05, left, left + width - 20)

        for left, width in self.PLATFORMS:
            x, y = self.x, self.y
            if left - 20 < x < left + width and -30 < y < 40:
                out_x = left - 20 if x < left else left + width if x > left + width - 20 else x
                out_y = -30 if y < 0 else 40 if y > 10 else y
                if out_x != x and (out_y == y or abs(x - out_x) < abs(y - out_y)):
                    self.x = out_x
                else:
                    self.y, self.w = out_y, 0
                self.u = 0

        if self.x >= 1035:
            return "goal"
        if self.y < 40:
            return "wall" if self.x in (455, 965) else "fall"
        hits = [f"enemy {i}" for i in (0, 1) if abs(self.x - self.e[i]) < 20 and 10 < self.y < 70]
        return hits[0] if hits else None

    def step(self, choice, p):
        before, ticks = self.x, 0
        while True:
            ending, ticks = self.tick(choice, clip(p, 0, HIGHS[choice])), ticks + 1
            if ending or (ticks == 20 if choice == RUN else self.grounded()):
                return (self.x - before) / 1035, ending

    def observe(self):
        x, i = self.x, int(self.x > 475)
        terrain = (
            (250, 275, 225, 0) if x < 475 else (275, 50, 235, 475) if x < 985 else (50, 0, 0, 985)
        )
        raw = [x + 20, self.u, self.e[i], self.v[i] + 30, *terrain, 0]
        return np.divide(raw, [1055, 100, 1035, 60, 275, 275, 235, 1035, 1])


def test_spaces():
    assert make().action_space == Parameterized([Box(0, high, (1,)) for high in HIGHS])


def test_follows_the_rules_on_shared_noise():
    env, rng, endings = make(), np.random.default_rng(0), Counter()
    for seed in range(150):
        rules = Rules(seed)
        assert env.reset(seed=seed)[0] == pytest.approx(rules.observe(), abs=1e-7)
        # Follow the plan part of the way, so that random actions are tried on every platform.
        plan, ending = PLAN[: seed % 10], None
        while not ending:
            choice = rng.integers(3)
            move = plan.pop(0) if plan else (choice, rng.uniform(-0.1, 1.1) * HIGHS[choice])
            observation, reward, terminated, *_ = env.step(action(*move))
            expected, ending = rules.step(*move)
            assert (reward, terminated) == (pytest.approx(expected, abs=1e-12), bool(ending))
            assert observation == pytest.approx(rules.observe(), abs=1e-7)
            assert observation in env.observation_space
        endings[ending] += 1
    assert set(endings) == {"goal", "wall", "fall", "enemy 0", "enemy 1"}


def test_a_random_policy_scores_0_149():
    env, rng, returns = make(), np.random.default_rng(0), np.zeros(1000)
    env.reset(seed=0)
    for episode in range(len(returns)):
        env.reset()
        terminated = False
        while not terminated:
            _, reward, terminated, *_ = env.step((rng.integers(3), rng.random(3) * HIGHS))
            returns[episode] += reward
    # Three standard errors of the difference: that figure's is 0.005, and this mean's 0.0033.
    assert returns.mean() == pytest.approx(0.149, abs=0.018)


def test_a_fixed_plan_mostly_reaches_the_goal():
    env, returns = make(), np.zeros(40)
    for seed in range(len(returns)):
        env.reset(seed=seed)
        for move in PLAN:
            _, reward, terminated, *_ = env.step(action(*move))
            returns[seed] += reward
            if terminated:
                break
    assert returns.max() == pytest.approx(1)
    assert np.isclose(returns, 1).mean() > 0.5
