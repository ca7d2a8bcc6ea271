import gymnasium as gym
import pytest

import trimtab.envs  # noqa: F401
from trimtab import ConfigError


@pytest.mark.parametrize("walk", [0, 1])
@pytest.mark.parametrize("answer", [0, 1])
def test_only_the_first_observation_tells_which_last_action_pays(walk, answer):
    env = gym.make("trimtab/CueRecall-v0", length=4)
    env.reset(seed=0)
    cues = []
    for _ in range(200):
        cue, *rest = env.reset()[0].tolist()
        steps = [env.step(action) for action in (walk, walk, walk, answer)]
        assert rest == [0, 0]
        assert [(step[0].tolist(), *step[1:3]) for step in steps] == [
            ([0, 0.25, 0], 0, False),
            ([0, 0.5, 0], 0, False),
            ([0, 0.75, 1], 0, False),
            ([0, 1, 0], cue if answer else -cue, True),
        ]
        cues.append(cue)
    assert set(cues) == {-1, 1}
    assert 70 < cues.count(1) < 130


def test_a_corridor_too_short_to_need_memory_is_refused():
    with pytest.raises(ConfigError, match="^length"):
        gym.make("trimtab/CueRecall-v0", length=1)
