import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

import trimtab as tt
from trimtab.data.store import bounded_actions, ring_of

FOLLOWS, PRECEDES = "action_follows", "action_precedes"
NAN = float("nan")


def log(observations, actions, ends, convention=FOLLOWS, rewards=None, **options):
    """`ends` has a letter for each row: T for terminated, C for cut off, B for both."""
    flags = [[end in letters for end in ends] for letters in ("TB", "CB")]
    rewards = np.zeros(len(ends)) if rewards is None else rewards
    return tt.Store.from_arrays(
        observations, actions, rewards, *flags, convention=convention, **options
    )


def summary(store):
    return [
        (
            episode.observations.tolist(),
            episode.actions.tolist(),
            episode.rewards.tolist(),
            "".join(".TCB"[code] for code in episode.terminations + 2 * episode.truncations),
        )
        for episode in store.episodes()
    ]


def episodes_of(shapes):
    """Frame t, the action chosen on it, and minus its reward all hold t."""
    episodes = []
    for number, (steps, end) in enumerate(shapes):
        times = list(range(10 * number, 10 * number + steps))
        ends = "." * (steps - 1) + end
        episodes.append(([*times, times[-1] + 1], times, [-t for t in times], ends))
    return episodes


EPISODES = st.builds(
    lambda ended, open_steps: episodes_of(ended + [(open_steps, ".")] * bool(open_steps)),
    st.lists(st.tuples(st.integers(1, 3), st.sampled_from("TCB")), min_size=1, max_size=4),
    st.integers(0, 2),
)
JUNK = st.sampled_from([None, NAN, -7, "n/a"])
few = settings(max_examples=40)
any_flags = pytest.mark.filterwarnings(
    "ignore:every truncated row", "ignore:.* right after another"
)


def joined(episodes):
    frames, actions, rewards, ends = (
        [entry for part in parts for entry in part] for parts in zip(*episodes, strict=True)
    )
    return {"observations": frames, "actions": actions, "rewards": rewards, "ends": ends}


@few
@given(EPISODES, JUNK)
@any_flags
def test_action_precedes(episodes, junk):
    rows = [(o, [junk, *a], [junk, *r], f".{ends}") for o, a, r, ends in episodes]
    assert summary(log(**joined(rows), convention=PRECEDES)) == episodes


@few
@given(EPISODES, JUNK)
@any_flags
def test_action_follows_without_final_observations(episodes, junk):
    rows, expected = [], []
    for o, a, r, ends in episodes:
        if ends[-1] in "TB":
            rows.append((o[:-1], a, r, ends))
            expected.append(([*o[:-1], o[-2]], a, r, ends))
        else:
            rows.append((o, [*a, junk], [*r, junk], f".{ends}"))
            expected.append((o, a, r, ends))
    assert summary(log(**joined(rows))) == expected


@few
@given(EPISODES, JUNK, st.booleans())
@any_flags
def test_action_follows_with_final_observations(episodes, junk, by_row):
    episodes = [episode for episode in episodes if episode[3][-1] != "."]
    finals = [[junk] * (len(a) - 1) * by_row + o[-1:] for o, a, *_ in episodes]
    rows = joined([(o[:-1], *rest) for o, *rest in episodes])
    store = log(**rows, final_observations=[entry for part in finals for entry in part])
    assert summary(store) == episodes


@pytest.mark.parametrize(
    ("finals", "tail"), [([3], [11, 12]), ([3, 13], [11, 12, 13]), ([0, 3, 0, 0], [11, 12])]
)
def test_an_unfinished_episode_takes_a_final_observation_only_by_episode(finals, tail):
    store = log([1, 2, 11, 12], [1, 2, 11, 12], ".C..", final_observations=finals)
    assert [episode[0] for episode in summary(store)] == [[1, 2, 3], tail]


@pytest.mark.parametrize("convention", [FOLLOWS, PRECEDES])
def test_an_episode_cut_off_on_its_only_row_is_left_out_and_counted(convention):
    with pytest.warns(tt.TrimtabWarning, match="3 of the log's 7 rows are left out"):
        store = log([NAN, 1, 2, None, 11, 12, 99], [0] * 7, "C.CC.C.", convention)
    assert [(episode[0], episode[3]) for episode in summary(store)] == [
        ([1, 2], "C"),
        ([11, 12], "C"),
    ]


@pytest.mark.parametrize("convention", [FOLLOWS, PRECEDES])
def test_a_stack_pairs_with_the_action_chosen_on_its_newest_frame(convention):
    times = np.arange(5)
    frames = np.broadcast_to(times[:, None, None], (5, 2, 2)).astype(np.uint8)
    store = log(frames, times - (convention == PRECEDES), "....C", convention)
    window = store.sample(64, stack=4, seed=0)
    assert window.obs.dtype == np.uint8
    stacks = window.obs[..., 0, 0]
    assert (stacks[:, 0, -1] == window.action[:, 0]).all()
    assert stacks[window.action[:, 0] == 3][0].tolist() == [[0, 1, 2, 3], [1, 2, 3, 4]]


def test_a_stack_never_reaches_into_the_episode_before():
    window = log([1, 2, 3, 11, 12], [1, 2, 3, 11, 12], "..T.T").sample(64, stack=3, seed=0)
    assert window.obs[window.action[:, 0] == 11][0, 0].tolist() == [11, 11, 11]
    assert window.obs[window.action[:, 0] == 3][0, 1].tolist() == [2, 3, 3]


@pytest.mark.parametrize("lost", [None, [NAN, 0.0], [np.inf, 0.0]])
def test_a_blow_up_keeps_its_penalty(lost):
    frames, expected = [[1.0, 1.0], [2.0, 2.0]], [[1, 1], [2, 2], [2, 2]]
    for store in (
        log([*frames, lost], [0, 0, 0], "..T", PRECEDES, [0, 0, -100]),
        log(frames, [0, 0], ".T", FOLLOWS, [0, -100], final_observations=[lost]),
    ):
        assert summary(store) == [(expected, [0, 0], [0, -100], ".T")]


def test_a_target_uses_the_final_observation_and_not_the_reset():
    algorithm = tt.QLearning(learning_rate=1, gamma=0.9)
    agent = tt.Agent(algorithm, Discrete(101), Discrete(4))
    agent.add([3, 100], [0, 0], [3, 100], None, True)
    agent.add_store(log([2, 100], [1, 1], "CT", rewards=[1, 0], final_observations=[3, None]))
    agent.update()
    assert agent.table[2, 1] == pytest.approx(3.7)


def test_flags_that_other_tools_mean_otherwise_are_pointed_out():
    with pytest.warns(tt.TrimtabWarning, match="dones & ~timeouts"):
        log(range(6), [0] * 6, "..B..B")
    with (
        pytest.warns(tt.TrimtabWarning, match="1 of the log's 6 rows is left out, from row 5"),
        pytest.warns(tt.TrimtabWarning, match="2 terminated rows come right after.*AntMaze"),
    ):
        log(range(6), [0] * 6, "..TTT.")
    for chance in (0.3, 0.7, 1):  # As in a card game, or a bandit.
        ends = np.where(np.random.default_rng(0).random(500) < chance, "T", ".")
        assert len(log(range(501), [0] * 501, [*ends, "T"])) == 501


@pytest.mark.parametrize("junk", [None, NAN, "n/a", [1, 2]])
def test_an_ignored_cost_may_hold_anything(junk):
    store = log([1, 2, 3], [0, 0, 0], "..C", PRECEDES, costs=[junk, 5, 7])
    assert ring_of(store).extras["cost"][:2, 0].tolist() == [5, 7]


def test_only_an_inferred_action_space_takes_the_bounds_of_the_log():
    actions, space = [(0, ([0.25],)), (0, ([0.5],))], tt.spaces.Parameterized([Box(0, 1, (1,))])
    assert repr(bounded_actions(log([1, 2], actions, ".T", action_space=space))) == repr(space)
    assert bounded_actions(log([1, 2], actions, ".T"))[1][0] == Box(0.25, 0.5, (1,), float)


def test_the_log_is_copied():
    counter = np.arange(3.0)
    store = log(counter, counter, "...", rewards=counter)
    counter[:] = 9
    assert summary(store) == [([0, 1, 2], [0, 1], [0, 1], "..")]


RECORDS = [{"arm": {"pos": [t, t + 0.5]}, "mode": t % 2} for t in range(3)]
COLUMNS = {"mode": [0, 1, 0], "arm": {"pos": np.array([[t, t + 0.5] for t in range(3)])}}
HYBRID = [(0, [0.0]), (2, [1.0]), None]
SPACES = {
    "observation_space": Dict(arm=Dict(pos=Box(-np.inf, np.inf, (2,), float)), mode=Discrete(2)),
    "action_space": Tuple([Discrete(3), Box(-np.inf, np.inf, (1,), float)]),
}


@pytest.mark.parametrize("observations", [RECORDS, tuple(RECORDS), np.array(RECORDS), COLUMNS])
@pytest.mark.parametrize("actions", [HYBRID, tuple(HYBRID), ([0, 2, -1], [[0.0], [1.0], [NAN]])])
@pytest.mark.parametrize("spaces", [{}, SPACES])
def test_nests_come_as_columns_or_records(observations, actions, spaces):
    store = log(observations, actions, "..C", **spaces)
    assert [store.observation_space, store.action_space] == list(SPACES.values())
    (episode,) = store.episodes()
    np.testing.assert_equal(episode.observations, COLUMNS)
    np.testing.assert_equal(episode.actions, ([0, 2], [[0], [1]]))


def test_nested_final_observations_and_unzipped_rows():
    rows = [(np.full(2, t, np.float32), t, 1.0, t == 2, False) for t in range(3)]
    assert len(tt.Store.from_arrays(*zip(*rows, strict=True), convention=FOLLOWS)) == 3
    final = {"arm": {"pos": [7, 7]}, "mode": 4}
    store = log(COLUMNS, [0, 0, 0], "T.C", final_observations=[None, final])
    assert [episode.observations["mode"].tolist() for episode in store.episodes()] == [
        [0, 0],
        [1, 0, 4],
    ]
    assert store.observation_space["mode"] == Discrete(5)


@pytest.mark.parametrize(
    ("values", "observation", "action"),
    [
        (np.array([1, -1], np.int8), Discrete(3, start=-1), None),
        ([True, False], Discrete(2), None),
        ([[True], [False]], MultiBinary((1,)), None),
        (np.ones(2, ">f4"), Box(-np.inf, np.inf, ()), None),
        (np.ones((2, 3), np.complex64), tt.spaces.Complex((3,), np.complex64), None),
        (np.array([[1, 4], [2, 0]], np.uint8), Box(0, 255, (2,), np.uint8), MultiDiscrete([3, 5])),
        ([[1, 4], [2, 0]], Box(-(2**63), 2**63 - 1, (2,), np.int64), MultiDiscrete([3, 5])),
    ],
)
def test_inferred_spaces(values, observation, action):
    store = log(values, values, ".T")
    assert store.observation_space == observation
    assert store.action_space == (observation if action is None else action)
    np.testing.assert_array_equal(store.episodes()[0].actions, values)


def test_an_inferred_store_goes_into_any_agent_that_its_values_fit():
    space = Dict(cell=MultiDiscrete([5, 5]), legal=MultiBinary(4))
    agent = tt.Agent(tt.QLearning(learning_rate=1), space, Discrete(4, start=1), mask="legal")
    obs = {"cell": [[1, 2], [2, 2]], "legal": np.ones((2, 4))}
    agent.add_store(log(obs, np.array([2.0, NAN]), ".C", rewards=[5, NAN]))
    agent.update()
    assert agent.table[1, 2].tolist() == [0, 5, 0, 0]


def test_a_network_agent_takes_a_log_in_its_own_dtypes():
    agent = tt.Agent(tt.DQN(hidden=4), Box(-9, 9, (1,)), Discrete(5), normalize_observations=True)
    agent.add_store(log([[1], [3], [4]], [0, 1, 0], "..C"))
    assert summary(agent.store) == [([[1], [3], [4]], [0, 1], [0, 0], ".C")]
    assert agent.store.episodes()[0].observations.dtype == np.float32


@pytest.mark.parametrize(
    ("cells", "actions", "options", "message"),
    [
        ([0, 1], [0, 3], {}, r"action: got 3 at \[1\], outside the range"),
        ([0, 1], [0, 0.5], {}, "action: got 0.5"),
        ([0, 1], [0, 2], {}, r"action at \[1\]: its observation's mask forbids it"),
        ([0, 1], [[0], [1]], {}, r"action: expected shape \(\), and the log has \(1,\)"),
        ([0, 1], {"a": [0, 1]}, {}, "action: expected Discrete"),
        ([0, 1], [0, 1], {"action_space": Discrete(2)}, r"expected Discrete\(3\)"),
        ([0, 1], [0, 1], {"final_observations": [{"cell": 4, "legal": [1] * 3}]}, "got 4"),
    ],
)
def test_add_store_refuses_what_does_not_fit_and_changes_nothing(cells, actions, options, message):
    space = Dict(cell=Discrete(4), legal=MultiBinary(3))
    agent = tt.Agent(tt.QLearning(), space, Discrete(3), mask="legal")
    store = log({"cell": cells, "legal": [[1, 1, 0]] * 2}, actions, ".T", **options)
    with pytest.raises(tt.ContractError, match=message):
        agent.add_store(store)
    assert (len(agent.store), agent.update()) == (0, {})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action_space": "discrete"}, "action_space: expected a Gymnasium space"),
        ({"observation_space": Box}, "observation_space: expected a Gymnasium space"),
        ({"convention": "follows"}, 'expected "action_follows".*"action_precedes"'),
        ({"observations": [1, 2, 3, 4, 5]}, "observations: has 5 rows, and rewards has 4"),
        ({"observations": list(range(6))}, "has 6 rows.*to final_observations="),
        ({"actions": {"a": [0] * 4, "b": [0] * 3}}, r'actions\["b"\]: has 3 rows'),
        ({"actions": None}, "actions: expected an entry for each row"),
        ({"terminated": [0, 1]}, r"terminated: expected shape \(4,\)"),
        ({"truncated": [0, 0, 2, 0]}, "truncated: expected true or false"),
        ({"rewards": np.zeros((4, 1))}, r"rewards: .* got shape \(4, 1\)"),
        ({"costs": [0, 0]}, "costs: expected one number for each of the 4 rows, got 2"),
        ({"costs": [0, [1, 2], 0, 0]}, "costs: this list does not make a regular array"),
        ({"costs": np.ma.array([0, 1, 2, 3], mask=[0, 1, 0, 0])}, "costs: got a masked array"),
        ({"rewards": []}, "the log has no rows"),
        ({"rewards": [0, 0, NAN, 0]}, r"reward: got nan at \[2\]"),
        (
            {"observations": [1, 2, 3, NAN]},
            r"observations: got nan at \[3\], which is not finite.$",
        ),
        ({"observations": [1, NAN, 3, 4]}, r"observations: got nan at \[1\]"),
        ({"observations": [{"c": 1}, {"d": 1}] * 2}, r"record \[1\]: .*lacks \['c'\]"),
        ({"observations": np.ones((4, 2)), "observation_space": Box(0, 1, ())}, "one leading axis"),
        ({"actions": [0, 0, 5, 0], "action_space": Discrete(2)}, r"actions: got 5 at \[2\]"),
        ({"actions": [0, NAN, 0, 0], "convention": PRECEDES}, r"actions: got nan at \[1\]"),
        ({"final_observations": [5]}, "has 1 entries.*2 episodes.*4 rows"),
        ({"final_observations": [5, None]}, "episode 1.*2 observations for 2 steps, and needs 3"),
        ({"final_observations": [5, 6], "convention": PRECEDES}, "already holds its final"),
        ({"terminated": [0, 1, 1, 0], "convention": PRECEDES}, "episode 1 .*1 observation for 1"),
        ({"terminated": False, "truncated": True}, "no whole step"),
    ],
)
def test_refusals_name_the_cause(changes, message):
    arguments = {
        "observations": [1, 2, 3, 4],
        "actions": [0, 0, 0, 0],
        "rewards": [0, 0, 0, 0],
        "terminated": [0, 1, 0, 0],
        "truncated": [0, 0, 0, 1],
        "convention": FOLLOWS,
    }
    with pytest.raises(tt.ContractError, match=message):
        tt.Store.from_arrays(**arguments | changes)
