"""One small log, with t written into every frame and action, and the proof of its pairing."""

import numpy as np

# The length of each episode, and how it ends. Episode e counts its steps from 20e + 1.
EPISODES = [(6, "terminated"), (5, "truncated"), (1, "terminated"), (7, "truncated"), (4, None)]


def frames(times, shape=(2, 3)):
    return np.multiply.outer(np.asarray(times), np.ones(shape)).astype(np.uint8)


def stamped(episodes=EPISODES):
    """Row by row, in "action_follows": the time, and the two flags."""
    times = np.concatenate([20 * e + 1 + np.arange(n) for e, (n, _) in enumerate(episodes)])
    ends = np.concatenate([[None] * (n - 1) + [end] for n, end in episodes])
    return times, ends == "terminated", ends == "truncated"


def assert_paired(store, *, finals, episodes=EPISODES):
    """Frame t goes with action t and reward t / 2, in every stack and up to every boundary."""
    expected = []
    for e, (length, end) in enumerate(episodes):
        times = 20 * e + 1 + np.arange(length + 1)
        if not finals:
            times = np.append(times[:-1], times[-2]) if end == "terminated" else times[:-1]
        expected.append((times, end))
    found = store.episodes()
    assert len(found) == len(expected)
    for episode, (times, end) in zip(found, expected, strict=True):
        seen = episode.observations.reshape(len(episode) + 1, -1)
        assert (seen == times[:, None]).all()
        assert episode.actions.ravel().tolist() == times[:-1].tolist()
        assert episode.rewards.tolist() == (times[:-1] / 2).tolist()
        quiet = [False] * (len(episode) - 1)
        assert episode.terminations.tolist() == [*quiet, end == "terminated"]
        assert episode.truncations.tolist() == [*quiet, end == "truncated"]
    for depth in (1, 2, 4, 9):
        window = store.sample(300, length=3, stack=depth, seed=0)
        stacks = window.obs.reshape(300, 4, depth, -1)[..., 0].astype(int)
        action, valid = window.action.reshape(300, 3).astype(int), window.valid
        assert len(np.unique(action[:, 0])) == len(store)
        ages = np.arange(1 - depth, 1)
        first = (action // 20 * 20 + 1)[..., None]
        assert (stacks[:, :-1] == np.maximum(action[..., None] + ages, first))[valid].all()
        newest = action + (1 if finals else ~window.terminated)
        assert (stacks[:, 1:, -1] == newest)[valid].all()
        assert (stacks // 20 == action[:, :1, None] // 20).all()
