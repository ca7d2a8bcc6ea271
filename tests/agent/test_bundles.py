"""Arrays that cross together come apart as they were, and kept transitions never go stale."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from numpy.testing import assert_array_equal
from support.networks import UNSCALED

import trimtab as tt
from trimtab.algorithms import registry
from trimtab.engines.xla import program_cache
from trimtab.engines.xla.bundles import Bundling
from trimtab.extend import Loss, OffPolicy, Part, Scheduled
from trimtab.learning.optimization import Optimization
from trimtab.learning.transition_cache import Rows

NEST = Dict(x=Box(-9, 9, (2,)), k=Discrete(5, start=2), b=MultiBinary(2), p=Box(0, 255, (), "u1"))


def assert_same_trees(got, expected):
    jax.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), got, expected)


def test_a_bundle_holds_the_small_arrays_of_one_dtype():
    tree = {
        "small": (
            np.arange(6, dtype="f4").reshape(2, 3),
            np.zeros((2, 0), "f4"),
            np.ones((), "f4"),
        ),
        "counts": [np.array(2**31 - 1, "i4"), np.array([-5], "i4")],
        "lone": np.array([True]),
        "large": np.arange(2**15, dtype="f4"),
    }
    bundling = Bundling(tree)
    arrays = bundling.join(tree)
    assert sorted(array.size for array in arrays) == [1, 2, 7, 2**15]
    assert_same_trees(bundling.split(arrays), tree)


def test_a_setting_may_be_named_like_a_counter_that_crosses_with_it(monkeypatch):
    monkeypatch.setattr(registry, "_outside", {})

    class Counting(OffPolicy):
        count: Scheduled = 7.0

        def parts(self, build):
            return {"w": Part(np.zeros(1, "f4"), acts=True)}

        def act(self, nets, obs, explore, context):
            raise NotImplementedError

        def loss(self, nets, batch, context):
            return Loss(batch.reward * nets["w"] + context.now["count"])

    agent = tt.Agent(Counting(), Discrete(2), Discrete(2))
    agent.add(0, 0, 0.0, 0)
    assert agent.update(force=True)["loss"] == 7


@pytest.fixture
def batches(monkeypatch):
    """What each update would learn from, with no network run, and whether it was kept ready."""
    seen = []

    def run(_, batch, count, rng, now):
        kept = isinstance(batch, Rows)
        seen.append((kept, batch.columns.split(batch.table[batch.slots]) if kept else batch))

    monkeypatch.setattr(Optimization, "run", run)
    return seen


def feed(agent, steps):
    rng, space = np.random.default_rng(0), agent.observation_space
    space.seed(0)
    obs = space.sample()
    for _ in range(steps):
        after, ending = space.sample(), rng.random()
        agent.add(obs, rng.integers(3), rng.normal(), after, ending < 0.1, ending > 0.9)
        obs = after


def test_kept_transitions_equal_fresh_ones_over_many_laps_of_the_store(batches):
    algorithm = tt.DQN(buffer_size=40, learning_starts=1, batch_size=8, gradient_steps=2)
    keeping, building = (
        tt.Agent(algorithm, NEST, Discrete(3), frame_stack=2, seed=0, **UNSCALED) for _ in range(2)
    )
    building._core.trainer.source._cache = None
    feed(keeping, 200)
    feed(building, 200)
    assert [ready for ready, _ in batches] == [True] * 200 + [False] * 200
    for (_, kept), (_, fresh) in zip(batches[:200], batches[200:], strict=True):
        assert_same_trees(kept, fresh)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"n_step": 2}, {}),
        ({"prioritized": True}, {}),
        ({"buffer_size": 2_000_000}, {}),
        ({}, {"normalize_observations": True}),
        ({}, {"normalize_rewards": True}),
    ],
    ids=str,
)
def test_transitions_that_change_or_are_many_are_not_kept(batches, settings, options):
    feed(tt.Agent(tt.DQN(learning_starts=1, **settings), NEST, Discrete(3), **options), 3)
    assert [ready for ready, _ in batches] == [False] * 3


@pytest.mark.parametrize("kind", [tt.DQN, tt.A2C])
def test_many_leaves_cross_as_a_few_arrays_and_each_is_still_read(kind, monkeypatch):
    space = Dict({f"k{i:02}": Box(-9, 9, (2,)) if i % 2 else Discrete(3) for i in range(40)})
    crossing, compile = [], program_cache.compiled

    def counting(function, **options):
        program = compile(function, **options)
        return lambda *given: crossing.append(len(jax.tree.leaves(given))) or program(*given)

    monkeypatch.setattr(program_cache, "compiled", counting)
    agent = tt.Agent(kind(hidden=()), space, Discrete(2), seed=0, engine="xla")
    obs = {name: np.zeros(leaf.shape, leaf.dtype) for name, leaf in space.items()}
    agent.act(obs)
    agent.observe(obs, 1.0)
    assert agent.update(force=True)
    values = [agent.value(obs | {name: zero + 1}).item() for name, zero in obs.items()]
    assert len({*values, agent.value(obs).item()}) == 41
    assert max(crossing) < 12
