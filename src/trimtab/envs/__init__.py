"""The built-in environments. Importing this package registers them as `trimtab/...`.

An environment's module is imported only when `gymnasium.make` first asks for it.
"""

from typing import Any

import gymnasium

__all__: list[str] = []

_CLIFF_WALK = {
    "map": "............\n............\n............\nSPPPPPPPPPPG",
    "on_pit": "restart",
    "goal_reward": -1.0,  # In Sutton and Barto's example the last move costs 1 like any other.
}


def _register(name: str, entry_point: str, **details: Any) -> None:
    gymnasium.register(f"trimtab/{name}", f"{__name__}.{entry_point}", **details)


_register("Bandit-v0", "bandit:Bandit")
_register("GridWorld-v0", "gridworld:GridWorld", max_episode_steps=1000)
_register("CliffWalk-v0", "gridworld:GridWorld", max_episode_steps=1000, kwargs=_CLIFF_WALK)
_register("CartPole-v0", "cartpole:CartPole", max_episode_steps=500, reward_threshold=475.0)
_register("CartPoleNoVelocity-v0", "cartpole:CartPoleNoVelocity", max_episode_steps=500)
_register("Pendulum-v0", "pendulum:Pendulum", max_episode_steps=200)
_register("Platform-v0", "platform:Platform", max_episode_steps=200)
_register("Moving-v0", "moving:Moving")
_register("CueRecall-v0", "cue_recall:CueRecall")
_register("BitFlipping-v0", "bit_flipping:BitFlipping", max_episode_steps=20)
_register("Burgers-v0", "burgers:Burgers", max_episode_steps=200)
_register("Reactor-v0", "reactor:Reactor", max_episode_steps=120)
_register("Building-v0", "building:Building", max_episode_steps=192)
_register("Atari100k-v0", "atari:make_atari")
