"""The server's turns, one at a time: batches, refusals, and the pace of learning."""

import numpy as np
import pytest
from support.plants import SMALL
from support.serving import Desk

import trimtab as tt
from trimtab.learning.neural_model import NeuralModel
from trimtab.serving import wire
from trimtab.serving.wire import Kind, Verdict

SAC = tt.SAC(**SMALL)
PPO = tt.PPO(hidden=(8,), rollout_size=8, batch_size=4, epochs=3)


def started(algorithm, clients, **options):
    desk = Desk(algorithm, **options)
    for client in range(clients):
        desk.start(client)
    desk.server.turn()
    return desk


def verdicts(desk):
    return {client: reply[1] for client, reply in desk.replies.items()}


def action_of(desk, client):
    return np.frombuffer(wire.Chosen(*desk.replies[client][-1]).action[0], np.float32)


def test_requests_that_come_together_are_one_call_and_each_gets_its_own_action(monkeypatch):
    widths, act = [], NeuralModel.act

    def counted(self, stacks, *rest, **options):
        widths.append(len(stacks[0]))
        return act(self, stacks, *rest, **options)

    monkeypatch.setattr(NeuralModel, "act", counted)
    desk, given = started(SAC, 4), {client: [] for client in range(4)}
    for _ in range(2):
        for client in (2, 0, 3, 1):
            given[client].append(action_of(desk, client))
            desk.observe(client)
        desk.server.turn()
    assert widths == [4, 4, 4]
    for episode in desk.agent.store.episodes():
        client = int(episode.observations[0, 0])
        np.testing.assert_array_equal(episode.observations, [[client, t] for t in range(3)])
        np.testing.assert_array_equal(episode.actions, given.pop(client))
    assert not given


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"reward": np.array([np.nan]).tobytes()}, "reward: got nan"),
        ({"obs": [np.float32([np.inf, 0]).tobytes()]}, "not finite"),
        ({"obs": [bytes(16)]}, "sizes of the spaces"),
        ({"obs": "text"}, "sizes of the spaces"),
        ({"slots": np.uint32([5]).tobytes()}, "no action that waits"),
        ({"action": [np.float32([np.nan]).tobytes()]}, "action"),
        ({"first_sent": None}, "cannot read"),
    ],
)
@pytest.mark.parametrize("others", [0, 3])
def test_a_bad_request_is_refused_to_its_sender_alone(fault, words, others):
    desk = started(SAC, 4)
    desk.replies.clear()
    for client in range(1 + others):
        desk.observe(client, **(fault if client == others // 2 else {}))
    desk.server.turn()
    *_, (kind, message) = desk.replies.pop(others // 2)
    assert kind == "ContractError"
    assert words in message
    assert list(verdicts(desk).values()) == [Verdict.OK] * others
    assert desk.agent.steps == len(desk.agent.store) == others
    desk.observe(others // 2)
    desk.server.turn()
    assert desk.agent.steps == others + 1


def test_no_message_ends_the_server_or_stores_a_step():
    desk, rng = started(SAC, 1), np.random.default_rng(0)
    odd = [None, -1, 2**63, 1.5, "x", b"", b"abc", bytes(4), [], [b""], [[1], b"x"], {"a": 1}]
    for size in range(40):
        desk.inbox.append((b"\1", rng.bytes(size)))
    for _ in range(1500):
        body = [odd[i] for i in rng.integers(len(odd), size=rng.choice([0, 2, 6, 9]))]
        joining = [None, ["name", [body[:3]]], ["name", []], 3][rng.integers(4)]
        desk.ask(1, int(rng.integers(7)), body if rng.random() < 0.8 else odd[3], joining)
        desk.server.turn()
    assert desk.agent.steps == 0
    desk.observe(0)
    desk.server.turn()
    assert desk.agent.steps == 1


def test_a_request_that_is_delivered_twice_is_stored_once():
    desk = started(SAC, 1)
    desk.observe(0)
    [request] = desk.inbox
    for times in (2, 1):
        desk.inbox = [request] * times
        desk.server.turn()
    assert desk.agent.steps == 1


def test_a_state_that_is_not_finite_is_not_taken_up():
    desk = started(SAC, 1)
    state = bytes([255]) * len(wire.Chosen(*desk.replies[0][-1]).state)
    desk.ask(1, Kind.STEPS, None, wire.Joining("other", [wire.Held(bytes(4), [[bytes(8)]], state)]))
    desk.server.turn()
    assert "damaged" in desk.replies[1][-1][1]


@pytest.mark.parametrize(("every", "steps"), [(1, 3), (5, 1), (50, 100)])
def test_the_ratio_of_updates_is_kept_and_no_request_waits_for_a_whole_round(every, steps):
    desk, waits, leads = started(SAC.replace(train_every=every, gradient_steps=steps), 1), [], []
    for _ in range(200):
        desk.observe(0)
        waits.append(desk.answered(0))
        leads.append(desk.learner.pace.owed * every / steps)
    desk.catch_up()
    assert desk.agent.updates == (200 // every - 7 // every) * steps
    assert max(waits) <= -(-steps // every)
    assert max(leads) < 1 + max(64, 2 * every)


def test_a_rollout_is_learned_from_while_the_next_is_gathered():
    desk, during = started(PPO.replace(epochs=10), 1), []
    for _ in range(32):
        desk.observe(0)
        assert desk.answered(0) <= 8  # A round has 20.
        during.append(not desk.learner.pace.is_between_rounds)
    desk.catch_up()
    assert all(during[8:15])
    assert desk.agent.updates == 4 * 20
    assert desk.fleet.members[b"\0"].stale == 0


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(("rollouts", "max_lag", "stale"), [(1, 1, 0), (2, 1, 1), (1, 0, 1)])
def test_a_late_step_keeps_its_probability_until_it_is_too_old(
    monkeypatch, rollouts, max_lag, stale, together
):
    desk = started(PPO.replace(learning_rate=0.1), 2, max_lag=max_lag, normalize_observations=False)
    source, learned = desk.agent._core.trainer.source, []
    chosen_with, rollout = desk.agent._core.acting.streams.tables["notes"][1].copy(), source.rollout
    monkeypatch.setattr(source, "rollout", lambda *x: learned.append(y := rollout(*x)) or y)

    def gather(count):
        while len(learned) < count:
            desk.observe(0)
            desk.answered(0)
            desk.catch_up()

    gather(rollouts)
    desk.observe(1)
    if together:
        desk.observe(0)
    desk.answered(1)
    gather(rollouts + 1)
    last = learned[-1][0]
    late = last.obs[0][:, 0, 0] == 1
    assert (len(late), late.sum(), desk.fleet.members[b"\1"].stale) == (8, 1 - stale, stale)
    np.testing.assert_array_equal(last.notes[late], np.tile(chosen_with, (1 - stale, 1)))
    assert desk.fleet.members[b"\1"].steps == 1


def test_default_sizes_follow_the_fleet_as_they_would_one_wide_call():
    desk = started(tt.SAC(hidden=(8,)), 1)
    for client in range(1, 20):
        desk.start(client)
        desk.server.turn()
    assert desk.agent.algorithm == desk.agent.algorithm.replace(**tt.SAC().sizes_for(20))
