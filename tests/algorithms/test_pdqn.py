import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import UNSCALED, affine, weights

import trimtab as tt
from trimtab.extend import Observation
from trimtab.learning.programs import programs_for
from trimtab.spaces import Parameterized
from trimtab.spaces.problem import Problem

NUMBER, LEVER = Box(-9, 9, (1,)), Box(-1, 1, (1,))
SHARED = Parameterized.from_ownership(
    Tuple((Discrete(3), Box(-1, 1, (3,)))), [[1, 1, 0], [0, 1, 1], [0, 0, 0]]
)


@pytest.mark.parametrize("multi_pass", [True, False])
@pytest.mark.parametrize("space", [Parameterized([None, LEVER, Box(-1, 1, (2,))]), SHARED])
def test_only_multi_pass_keeps_other_choices_parameters_out_of_q(space, multi_pass):
    algorithm = tt.PDQN(multi_pass=multi_pass, hidden=8, activation="tanh")
    programs, first = programs_for(
        algorithm, Problem(NUMBER, space), None, np.random.default_rng(0)
    )
    obs = Observation((np.ones((1, 1), np.float32),), None)

    def q(parameters):
        return programs.unpack(first)["critic"](obs, parameters)

    slopes = np.array(jax.jit(jax.jacrev(q))(np.float32([0.3, -0.2, 0.5])))
    assert_array_equal(slopes != 0, space.ownership | (not multi_pass))


def test_time_and_batch_axes_equal_the_flattened_call():
    space = Parameterized([LEVER, LEVER, None, LEVER, LEVER])
    agent = tt.Agent(tt.PDQN(multi_pass=True, hidden=8), Box(-9, 9, (128,)), space, seed=0)
    obs = np.random.default_rng(0).normal(size=(64, 32, 128)).astype(np.float32)
    rows = obs.reshape(-1, 128)
    (choice, parameters), q = agent.predict(obs), agent.action_values(obs)
    assert (choice.shape, q.shape) == ((64, 32), (64, 32, 5))
    assert [x.shape for x in parameters] == [(64, 32, int(k != 2)) for k in range(5)]
    flat_choice, flat_parameters = agent.predict(rows)
    assert_array_equal(choice.ravel(), flat_choice)
    assert_array_equal(np.concatenate(parameters, -1).reshape(-1, 4), np.hstack(flat_parameters))
    assert_array_equal(q.reshape(-1, 5), agent.action_values(rows))
    assert_array_equal(choice, q.argmax(axis=-1))
    assert len(np.unique(choice)) == 5
    assert_allclose(agent.value(obs), q.max(axis=-1), atol=1e-6)
    assert_allclose(agent.value(obs, (choice, parameters)), q.max(axis=-1), atol=1e-6)


@pytest.mark.parametrize(
    ("start", "slope", "step"), [(0.5, 1, 0.25), (0.5, -1, -0.75), (2, 1, -0.5), (-2, 1, 1.5)]
)
def test_the_actors_gradient_fades_towards_a_bound_and_turns_round_beyond_it(start, slope, step):
    networks = {"actor": affine([[0]], start), "critic": affine([[0], [slope]])}
    algorithm = tt.PDQN(**networks, optimizer="sgd", learning_rate=1.0)
    agent = tt.Agent(algorithm, NUMBER, Parameterized([LEVER]), seed=0)
    agent.add([0], (0, ([0],)), 0.0, None, terminated=True)
    agent.update(force=True)
    assert weights(agent, "actor")[0] == pytest.approx(start + step)


def test_the_online_critic_chooses_and_the_target_critic_values():
    # Q = o · [4, 2] at first. Steps from o = 1 then teach the online critic that choice 1 is best.
    critic = affine([[0, 0], [4, 2], [0, 0]])
    settings = {"gamma": 0.5, "tau": 1e-12, "optimizer": "sgd", "learning_rate": 0.5}
    algorithm = tt.PDQN(critic=critic, hidden=(), n_step=2, prioritized=True, **settings)
    agent = tt.Agent(algorithm, Discrete(2), Parameterized([None, LEVER]), seed=0, **UNSCALED)
    agent.add(0, (0, ([], [0])), 0.0, 1, truncated=True)
    agent.add(1, (1, ([], [0])), 6.0, None, terminated=True)
    for _ in range(200):
        agent.update(force=True)
    assert agent.value([0, 1], ([0, 1], (np.zeros((2, 0)), np.zeros((2, 1))))) == pytest.approx(
        [0.5 * 2, 6], abs=0.01
    )


def test_a_random_choice_has_random_parameters_and_a_greedy_one_noisy_ones():
    networks = {"actor": affine([[0, 0, 0]], 0.5), "critic": affine(np.zeros((4, 3)), [0, 1, 0])}
    algorithm = tt.PDQN(**networks, epsilon=0.3, noise_sigma=0.01)
    choice, parameters = tt.Agent(algorithm, NUMBER, SHARED, seed=0).act(np.zeros((8192, 1)))
    near = (np.abs(parameters - 0.5) < 0.05).all(axis=1)
    assert_allclose(np.bincount(choice) / len(choice), [0.1, 0.8, 0.1], atol=0.02)
    assert near.mean() == pytest.approx(0.7, abs=0.025)
    assert parameters[near].std() == pytest.approx(0.01, rel=0.05)
    assert parameters[choice != 1].std() == pytest.approx(1 / np.sqrt(3), rel=0.05)
