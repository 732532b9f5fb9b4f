"""The state machine, on a simulated line where it is known which part each frame shows."""

import heapq
import random
from collections import Counter
from itertools import count
from types import SimpleNamespace

import pytest

from ncedge.runtime.pipeline import Inspection
from ncedge.runtime.result import Result
from ncedge.sources.base import Frame
from ncedge.sources.pace import Pace
from ncedge.station.entries import Shot, conclude
from ncedge.station.parts import STOPPING, Answer, Evidence, Line, Part

MANIFEST = SimpleNamespace(checksum="bundle", model="model")
TIMEOUT_S, HOLD_S, RUN_S = 1.0, 1.5, 25


def shot(verdict, shows=""):
    result = Result(source=shows, verdict=verdict, reason="seen", score=None if verdict == "error" else 0.5)
    return Shot(Frame(shows), Inspection(result), MANIFEST)


class World:
    """A PLC, cameras of each kind and a station, with delays and faults drawn from one seed."""

    def __init__(self, seed, pace=Pace):
        self.rng, self.now, self.events, self.order, self.new_pace = random.Random(seed), 0.0, [], count(), pace
        self.views = self.rng.sample(["stream", "exposed", "upload"], self.rng.randint(1, 3))
        self.line, self.faults = Line(self.views, TIMEOUT_S, HOLD_S), set()
        self.serials, self.present, self.bad = (f"SN{n}" for n in count()), "none", {"none"}
        self.opened, self.answers, self.read = [], {}, []
        self.period, self.latency = self.rng.choice([1 / 10, 1 / 25, 1 / 50]), self.rng.choice([0, 0.2])
        self.stamped, self.pace, self.free_at, self.losing_until = self.rng.random() < 0.5, pace(), 0.0, 0.0
        for process in (self.plc, self.poll, self.trouble, *([self.film] if "stream" in self.views else [])):
            self.after(0, process)
        while self.events:
            self.now, _, action, arguments = heapq.heappop(self.events)
            action(*arguments)

    def after(self, delay, action, *arguments):
        heapq.heappush(self.events, (self.now + delay, next(self.order), action, arguments))

    def again(self, delay, action):
        if self.now < RUN_S:
            self.after(delay, action)

    def delay(self):
        """Mostly short, and now and then longer than the timeout."""
        return self.rng.uniform(0, 0.05 if self.rng.random() < 0.85 else 2)

    def plc(self):
        """It may repeat a write, clear the trigger, reuse a value, or move on without waiting."""
        rng, value = self.rng, self.rng.choice([self.line.value, 0, 1, 2, 3, 3, 2, 1])
        if value != self.line.value:
            self.present = next(self.serials)
            self.bad |= {self.present} if rng.random() < 0.4 else set()
        serial = self.present if rng.random() < 0.7 else None
        if part := self.line.trigger(value, serial, "plate", self.now):
            self.opened.append((part, self.present))
            for _ in range(rng.choice([0, 1, 1, 1, 1, 2])):
                self.after(self.delay(), self.expose)
                self.after(self.delay(), self.upload)
        self.again(rng.uniform(0, 1.5), self.plc)

    def expose(self):
        self.after(self.delay(), self.arrive, "exposed", self.present, Evidence(self.now))

    def upload(self):
        """One that names its part may be sent long after; one for another product shows something else."""
        if self.rng.random() < 0.15:
            return self.arrive("upload", "none", Evidence(self.now, product="cookies"))
        if self.rng.random() < 0.5 or not self.opened[-1][0].serial:
            return self.after(self.delay(), self.arrive, "upload", self.present, Evidence(self.now))
        shows, sent = self.present, self.delay()
        self.after(sent, self.named_upload, shows)

    def named_upload(self, shows):
        if self.opened[-1][0].serial:  # a name is evidence only if the PLC gave one too
            self.arrive("upload", shows, Evidence(self.now, serial=shows))

    def film(self):
        """The network keeps the order, holds frames up or loses them, and then catches up at some speed."""
        rng = self.rng
        if rng.random() < self.period / 4:
            self.free_at, self.hurry = max(self.free_at, self.now) + rng.uniform(0.05, 1.8), rng.uniform(1.3, 30)
        elif rng.random() < self.period / 10:
            self.losing_until = self.now + rng.uniform(0, 1)
        if self.now >= self.losing_until:
            on_time = self.now + self.latency + rng.uniform(0, 0.2 * self.period)
            self.free_at = max(on_time, self.free_at + self.period / getattr(self, "hurry", 30))
            self.after(self.free_at - self.now, self.stream, self.present, self.now)
        self.again(self.period, self.film)

    def stream(self, shows, stamp):
        taken = self.pace.taken(self.now, stamp if self.stamped else None) - self.latency
        self.arrive("stream", shows, Evidence(taken))

    def arrive(self, view, shows, evidence):
        if view in self.views and (part := self.line.claim(view, evidence, self.now)):
            verdict = "error" if self.rng.random() < 0.05 else "reject" if shows in self.bad else "pass"
            self.after(self.delay(), lambda: self.line.fill(part, view, shot(verdict, shows), self.now))

    def trouble(self):
        self.faults = {self.rng.choice(STOPPING)} if self.rng.random() < 0.15 else set()
        self.again(self.rng.uniform(0, 2), self.trouble)

    def poll(self):
        self.line.expire(self.now)
        while self.line.closed:
            self.after(self.delay() / 4, self.record, self.line.closed.popleft())
        if (state := self.line.handshake(self.faults, self.now)).verdict:
            self.read.append((state, self.opened[-1][0], bool(self.faults)))
        if self.now < RUN_S + 5:
            self.after(0.05, self.poll)

    def record(self, part):
        assert part not in self.answers, "a trigger was answered twice"
        recorded = conclude(part, dict.fromkeys(self.views, MANIFEST), next(iter(self.faults), None))
        self.answers[part] = len(self.answers) + 1, recorded
        self.line.answer(part, Answer(recorded.verdict, len(self.answers), None, self.now))

    def stale_passes(self):
        return [
            recorded
            for part, present in self.opened
            if (recorded := self.answers[part][1]).verdict == "pass"
            and ({view.result["source"] for view in recorded.views} != {present} or present in self.bad)
        ]


def test_no_part_passes_on_anothers_frame_and_every_trigger_gets_one_answer():
    verdicts = Counter()
    for seed in range(200):
        world = World(seed)
        assert set(world.answers) == {part for part, _ in world.opened}, seed
        assert world.stale_passes() == [], seed
        for state, part, faulty in world.read:
            number, recorded = world.answers[part]
            assert (state.number, state.busy) == (number, False), seed
            assert state.verdict == ("error" if faulty else recorded.verdict), seed
        verdicts.update(recorded.verdict for _, recorded in world.answers.values())
    assert min(verdicts[verdict] for verdict in ("pass", "reject", "error")) > 300


def test_the_simulation_would_catch_frames_that_are_stamped_on_arrival():
    def trusting():
        return SimpleNamespace(taken=lambda arrived, _: arrived - 0.1)

    assert any(World(seed, trusting).stale_passes() for seed in range(50))


@pytest.mark.parametrize(
    ("serial", "evidence", "counts"),
    [
        ("A", Evidence(11), True),
        ("A", Evidence(9), False),
        ("A", Evidence(9, serial="A"), True),
        ("A", Evidence(11, serial="B"), False),
        (None, Evidence(9, serial="A"), False),
        ("A", Evidence(11, trigger=7), True),
        ("A", Evidence(11, trigger=6), False),
        ("A", Evidence(11, product="plate"), True),
        ("A", Evidence(11, serial="A", product="cookies"), False),
    ],
)
def test_what_counts_as_evidence(serial, evidence, counts):
    assert Part(7, serial, "plate", opened=10).is_shown_by(evidence) == counts


@pytest.mark.parametrize(
    ("top", "side", "verdict", "reason"),
    [
        ("pass", "pass", "pass", "seen"),
        ("pass", "review", "review", "side: seen"),
        ("reject", "review", "reject", "top: seen"),
        ("reject", "error", "error", "side: seen"),
        ("pass", None, "error", "side: no verdict within 1 s: no frame of this part came"),
    ],
)
def test_the_verdict_is_the_worst_of_the_views(top, side, verdict, reason):
    line = Line(["top", "side"], 1, 1)
    part = line.trigger(1, None, "plate", 0)
    for view, seen in {"top": top, "side": side}.items():
        if seen:
            assert line.fill(line.claim(view, Evidence(0.1), 0.2), view, shot(seen), 0.3)
    line.expire(2)
    result = conclude(part, {"top": MANIFEST, "side": MANIFEST}).result
    assert (list(line.closed), result["verdict"], result["reason"]) == ([part], verdict, reason)
