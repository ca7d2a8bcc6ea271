import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict


class Reach(gymnasium.Env):
    """A point must come within `NEAR` of a goal, which chance all but never brings it to."""

    NEAR = 0.25

    def __init__(self):
        place = Box(-1, 1, (4,))
        self.observation_space = Dict(achieved_goal=place, desired_goal=place)
        self.action_space = Box(-0.3, 0.3, (4,))

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) <= self.NEAR) - 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.time = (
            self.np_random.uniform(-0.9, 0.9, (2, 4)).astype("f4"),
            0,
        )
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place, self.time = np.clip(self.place + action, -1, 1), self.time + 1
        obs = {"achieved_goal": self.place, "desired_goal": self.goal}
        return obs, self.compute_reward(self.place, self.goal, {}), False, self.time == 12, {}
