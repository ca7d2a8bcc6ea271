"""The store against plain lists of episodes, under any order of calls.

Every observation is a number that no other has, and its step's action and reward follow from it.
So whatever the store returns can be looked up in the lists.
"""

import copy
import itertools
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from trimtab.data.priorities import Priorities
from trimtab.data.ring import Ring, Steps
from trimtab.data.starts import Starts
from trimtab.data.store import Store
from trimtab.data.windows import link_steps, n_step
from trimtab.learning.normalizers import Normalizers
from trimtab.spaces.problem import Problem
from trimtab.streams.recorder import Recorder

NUMBER = Box(-1e6, 1e6, (), np.float64)
IDS = (7, -2, 10**12, 0)
GAMMA, N = 0.5, 3

SOME_IDS = st.just(IDS) | st.sampled_from(
    [ids for size in range(1, len(IDS) + 1) for ids in itertools.permutations(IDS, size)]
)
ENDINGS = st.sampled_from(["", "", "", "", "terminated", "truncated", "terminated truncated"])


@dataclass
class Step:
    obs: int
    next_obs: int
    stack: list
    terminated: bool
    truncated: bool
    may_be_cut: bool
    """Whether its stream had been idle for so long that its frames may have been written anew."""
    before: "Step | None"

    @property
    def facts(self):
        return self.obs, self.next_obs, -self.obs, self.obs / 4, self.terminated, self.truncated


@dataclass
class Stream:
    frames: list
    pending: bool = False
    steps: list = field(default_factory=list)


class StoreAgainstLists(RuleBasedStateMachine):
    @initialize(
        depth=st.integers(1, 3), spare=st.sampled_from([0, 1, 6, 17, 400]), pins=st.booleans()
    )
    def build(self, depth, spare, pins):
        self.depth, self.pins, self.least = depth, pins, len(IDS) * (depth + 1)
        self.problem = Problem(NUMBER, NUMBER, frame_stack=depth)
        self.wire(self.least + spare)
        self.serial = itertools.count(1)
        self.streams, self.steps, self.priority = {}, {}, {}
        self.written_after = {}  # For each observation, a row id that is not above its own.
        self.promised = set()  # The steps that the store must hold, whatever its capacity.

    def wire(self, capacity):
        self.ring = Ring(self.problem.observation, self.problem.action, capacity, {"priority": 1})
        normalizers = Normalizers(self.problem, observations=False, rewards=False)
        normalizers._watches.clear()
        model = SimpleNamespace(carry_size=0, notes_size=0, normalizers=normalizers)
        progress = SimpleNamespace(algorithm=SimpleNamespace(learns_once=self.pins), count=int)
        self.recorder = Recorder(self.problem, self.ring, model, progress)
        self.store, self.starts = Store(self.ring), Starts(self.ring, self.depth)
        self.priorities = Priorities(self.ring, self.depth)

    def stack(self, frames):
        return ([frames[0]] * self.depth + frames)[-self.depth :]

    def observations(self, rows):
        return self.ring.gather(self.ring.observations, rows)[0].tolist()

    # Calls

    @rule(ids=SOME_IDS)
    def act(self, ids):
        if not (ids := [i for i in ids if i not in self.streams or not self.streams[i].pending]):
            return
        streams = [self.streams.setdefault(i, Stream([next(self.serial)])) for i in ids]
        obs = np.float64([stream.frames[-1] for stream in streams])
        call = self.recorder.streams.call(obs.shape, ids)
        self.recorder.expect_act(call, [obs])
        (acted_on,) = self.recorder.streams.stacks(call)
        assert acted_on.tolist() == [self.stack(stream.frames) for stream in streams]
        self.recorder.acted(call, [-obs], None, None)
        for stream in streams:
            stream.pending = True

    @rule(ids=SOME_IDS, endings=st.tuples(*[ENDINGS] * len(IDS)))
    def step(self, ids, endings):
        self.act(ids)
        ring, new = self.ring, []
        safe = max(ring.oldest, ring.head + len(ids) * (self.depth + 1) - ring.capacity)
        for i, ending in zip(ids, endings, strict=False):
            stream = self.streams.pop(i) if ending else self.streams[i]
            obs, stack, next_obs = stream.frames[-1], self.stack(stream.frames), next(self.serial)
            self.written_after.setdefault(obs, ring.head)
            self.written_after[next_obs] = ring.head
            before = stream.steps[-1] if stream.steps else None
            kept = self.pins and before and before.obs in self.promised
            idle = self.written_after[stack[0]] < safe and not kept
            flags = "terminated" in ending, "truncated" in ending
            self.steps[obs] = step = Step(obs, next_obs, stack, *flags, idle, before)
            stream.frames.append(next_obs)
            stream.steps.append(step)
            stream.pending = False
            new.append(step)
        _, after, _, *outcome = map(np.array, zip(*(step.facts for step in new), strict=True))
        call = self.recorder.streams.call((len(ids),), ids)
        self.recorder.record(call, Steps([], *outcome, [after]), None)
        fresh = {step.obs for step in new}
        self.promised = self.promised | fresh if self.pins else fresh

    @rule(ids=SOME_IDS, calls=st.integers(2, 7))
    def run(self, ids, calls):
        """Long enough to lap the streams that are left out."""
        for _ in range(calls):
            self.step(ids, [""] * len(ids))

    @rule(ids=st.none() | SOME_IDS)
    def abandon(self, ids):
        self.recorder.abandon(ids)
        for i in set(self.streams) & set(ids or IDS):
            if steps := self.streams.pop(i).steps:
                steps[-1].truncated = True

    @precondition(lambda self: self.pins)
    @rule()
    def finish_rollout(self):
        self.ring.release()
        self.promised = set()

    @rule(spare=st.integers(0, 30))
    def resize(self, spare):
        held = self.ring.head - self.ring.oldest
        self.ring.resize(self.least + spare)
        assert self.ring.head - self.ring.oldest == min(held, self.ring.capacity)
        self.promised = self.promised if self.pins else set()

    @rule()
    def save_and_load(self):
        highest = self.priorities.highest
        ring, streams = copy.deepcopy((self.ring.state(), self.recorder.streams.state()))
        self.wire(1)
        self.ring.restore(ring)
        self.recorder.restore(streams, with_store=True)
        self.priorities.highest = highest

    # Readings. Some are rules, so that they catch up after any number of calls.

    def pieces(self):
        """The store's episodes as lists of true steps, after checking all that they hold."""
        pieces = []
        for episode in self.store.episodes():
            obs, *rest = (column.tolist() for column in vars(episode).values())
            pieces.append([self.steps[frame] for frame in obs[:-1]])
            held = list(zip(obs[:-1], obs[1:], *rest, strict=True))
            assert held == [step.facts for step in pieces[-1]]
        return pieces

    def futures(self):
        return {step.obs: piece[t:] for piece in self.pieces() for t, step in enumerate(piece)}

    @invariant()
    def episodes_are_true_and_whole(self):
        pieces, ring = self.pieces(), self.ring
        held = [step.obs for piece in pieces for step in piece]
        assert len(held) == len(set(held)) == len(self.store)
        recent = {obs for obs in self.steps if self.written_after[obs] >= ring.oldest}
        assert set(held) >= recent | self.promised
        for first, *_ in pieces:
            assert first.before is None or first.before.obs not in held or first.may_be_cut
        if not any(step.may_be_cut and step.before for step in self.steps.values()):
            assert ring.head == len(self.written_after), "each frame is kept once"
            ages = [self.written_after[piece[0].obs] for piece in pieces]
            assert ages == sorted(ages)

    @rule()
    def replay(self):
        ring, futures, fresh = self.ring, self.futures(), Starts(self.ring, self.depth)
        self.starts.refresh()
        fresh.refresh()
        rows = self.starts.rows
        assert rows.tolist() == fresh.rows.tolist()
        steps = [self.steps[obs] for obs in self.observations(rows)]
        whole = {k for k, v in self.steps.items() if self.written_after[v.stack[0]] >= ring.oldest}
        assert {step.obs for step in steps} >= whole | self.promised
        assert ring.stacks(rows, self.depth)[0].tolist() == [step.stack for step in steps]
        for n in (1, N):
            reward, discount, bootstrap, _ = n_step(ring, rows, n, GAMMA)
            (stacks,) = ring.stacks(bootstrap, self.depth)
            for i, step in enumerate(steps):
                run = futures[step.obs][:n]
                assert reward[i] == sum(GAMMA**t * s.obs / 4 for t, s in enumerate(run))
                assert discount[i] == (0 if run[-1].terminated else GAMMA ** len(run))
                if discount[i]:
                    assert stacks[i].tolist() == [*run[-1].stack[1:], run[-1].next_obs]

    @rule()
    def rollout(self):
        rows, futures = self.ring.completed(), self.futures()
        obs = self.observations(rows)
        following = [None if i < 0 else obs[i] for i in link_steps(self.ring, rows)]
        assert following == [futures[o][1].obs if futures[o][1:] else None for o in obs]

    @precondition(lambda self: self.promised)
    @rule(length=st.integers(1, 4))
    def sequences(self, length):
        window = self.store.sample(12, length=length, stack=self.depth, seed=length)
        futures = self.futures()
        for stacks, *rest in zip(*(x.tolist() for x in vars(window).values()), strict=True):
            run = futures[stacks[0][-1]][:length]
            padding, last = length - len(run), [*run[-1].stack[1:], run[-1].next_obs]
            assert stacks == [step.stack for step in run] + [last] * (padding + 1)
            assert list(zip(*rest, strict=True)) == (
                [(*step.facts[2:], True) for step in run]
                + [(-run[-1].obs, 0, False, False, False)] * padding
            )

    @rule(seed=st.integers(0, 9))
    def prioritize(self, seed):
        starts, rng = Starts(self.ring, self.depth), np.random.default_rng(seed)
        starts.refresh()
        drawable, highest = self.observations(starts.rows), self.priorities.highest
        expected = sum(self.priority.setdefault(obs, highest) for obs in drawable)
        assert self.priorities.refresh() == pytest.approx(expected)
        if drawable:
            rows, priorities = self.priorities.draw(5, rng)
            drawn = self.observations(rows)
            assert set(drawn) <= set(drawable)
            assert priorities.tolist() == [self.priority[obs] for obs in drawn]
            errors = [obs % 5 + seed + 0.5 for obs in drawn]
            self.priorities.update(rows, np.array(errors))
            self.priority |= dict(zip(drawn, errors, strict=True))
            assert self.priorities.highest == max(highest, *errors)

    @rule(capacity=st.integers(1, 40))
    def copy_into_another_ring(self, capacity):
        other = Ring(self.problem.observation, self.problem.action, capacity)
        other.begin([np.zeros(1)])
        other.extend(self.ring)
        rows = self.ring.completed()
        fitting = self.observations(rows[rows >= self.ring.head - capacity])
        copied, futures = Store(other).episodes(), self.futures()
        assert sorted(o for e in copied for o in e.observations[:-1].tolist()) == sorted(fitting)
        for episode in copied:
            run = futures[episode.observations[0]]
            assert episode.rewards.tolist() == [step.obs / 4 for step in run]


TestStoreAgainstLists = StoreAgainstLists.TestCase
TestStoreAgainstLists.settings = settings(max_examples=120, stateful_step_count=40)
