"""The belt's state machine, on a simulated belt where it is known which part is where."""

import heapq
import math
import random
from collections import Counter
from itertools import count

import pytest

from ncedge.station.belt import SLOTS, Belt
from ncedge.station.entries import conclude
from ncedge.station.gate import at_ejector
from ncedge.station.parts import Answer, Evidence
from ncedge.station.settings import BeltSettings
from tests.station.test_parts import MANIFEST, shot

PARTS, IN_VIEW_S, PULSE_S = 60, 0.15, 0.05
BY_TIME, BY_TRIGGERS = {"eject_after": 1.3}, {"eject_triggers": 5}


def new_belt(**settings):
    return Belt(["top"], 2, 5, BeltSettings(**{"in_view": IN_VIEW_S, "pulse": PULSE_S} | settings))


class World:
    """Parts come about every 0.25 s. The station looks at the PLC's counter, and everything is sometimes late."""

    def __init__(self, seed, ejector, in_view=IN_VIEW_S):
        self.rng, self.now, self.events, self.order = random.Random(seed), 0.0, [], count()
        self.belt, self.ejector, self.faults = new_belt(**ejector, in_view=in_view), ejector, set()
        self.counter, self.looked, self.present = 0, 0.0, None
        self.bad = {number for number in range(1, PARTS + 1) if self.rng.random() < 0.4}
        self.opened, self.rows, self.told, self.read = [], {}, {}, set()
        self.after(0, self.look)
        self.after(0.1, self.come)
        while self.events:
            self.now, _, action, arguments = heapq.heappop(self.events)
            action(*arguments)

    def after(self, delay, action, *arguments):
        heapq.heappush(self.events, (self.now + delay, next(self.order), action, arguments))

    def delay(self, often, longest):
        return self.rng.uniform(0, longest if self.rng.random() < often else 0.02)

    def come(self):
        self.counter = self.present = number = self.counter + 1
        self.after(IN_VIEW_S + 0.01, setattr, self, "present", number + 1)  # the next one is in sight
        if delay := self.ejector.get("eject_after"):
            self.after(delay, self.leave, number)
        elif number > 5:
            self.after(0.03, self.leave, number - 5)
        self.faults = {"camera"} if self.rng.random() < 0.03 else set()
        if number < PARTS:
            self.after(self.rng.uniform(0.2, 0.3), self.come)

    def look(self):
        belt = self.belt
        if part := belt.trigger(self.counter, None, "plate", self.now, self.looked):
            self.opened.append(part)
            if self.rng.random() > 0.03:
                self.after(self.delay(0.1, 0.5), self.expose)
        self.looked = self.now
        belt.expire(self.now)
        while belt.closed:
            part = belt.closed.popleft()
            self.rows[part] = row = conclude(part, {"top": MANIFEST})
            belt.answer(part, Answer(row.verdict, len(self.rows), None, self.now))
        self.read |= set(belt.verdicts(self.faults, self.now))
        if self.now < 0.3 * PARTS + 3:
            self.after(self.delay(0.004, 0.8), self.look)

    def expose(self):
        self.after(self.delay(0.1, 1.5), self.arrive, self.present, Evidence(self.now, exposed_by=self.now))

    def arrive(self, shows, evidence):
        if part := self.belt.claim("top", evidence, self.now):
            seen = shot("reject" if shows in self.bad else "pass", str(shows))
            self.after(self.delay(0.2, 1.5), lambda: self.belt.fill(part, "top", seen, self.now))

    def leave(self, number):
        self.told[number] = at_ejector(self.belt.passages(self.faults, self.now), self.now)

    def misjudged(self):
        return [row for row in self.rows.values() if row.result["source"] not in (None, str(row.trigger))]


@pytest.mark.parametrize("ejector", [BY_TIME, BY_TRIGGERS])
def test_the_ejector_lets_by_only_parts_that_passed_on_their_own_frame(ejector):
    seen = Counter()
    for seed in range(40):
        world = World(seed, ejector)
        assert list(world.rows) == world.opened and not world.misjudged(), seed
        passed = {row.trigger for row in world.rows.values() if row.verdict == "pass"}
        assert {trigger for trigger, verdict in world.read if verdict == "pass"} <= passed - world.bad, seed
        for number, told in world.told.items():
            assert told or ejector is BY_TRIGGERS, seed  # that needs the trigger to be noticed in time
            assert not (told and told.passes) or (told.trigger == number and number in passed), seed
            seen[bool(told and told.passes), number in world.bad] += 1
        assert bool(world.belt.news) == (len(world.opened) < PARTS), seed
        seen["lost"] += PARTS - len(world.opened)
    assert seen[True, False] > 500 and seen["lost"] > 20


def test_the_simulation_would_catch_a_part_that_is_taken_to_be_in_view_for_too_long():
    assert any(World(seed, BY_TIME, in_view=1).misjudged() for seed in range(10))


def passed(belt, trigger, now):
    part = belt.trigger(trigger, None, "plate", now)
    assert belt.fill(belt.claim("top", Evidence(now, exposed_by=now), now), "top", shot("pass"), now)
    belt.answer(belt.closed.popleft(), Answer("pass", 1, None, now))
    return part


def told(belt, now, faults=()):
    leaving = at_ejector(belt.passages(faults, now), now)
    return leaving and leaving.passes


def test_a_pass_holds_only_for_its_pulse_and_not_through_a_fault_or_a_lost_connection():
    passed(belt := new_belt(eject_after=1), 1, 10)
    assert [told(belt, now) for now in (10.99, 11.01, 11.06)] == [None, True, None]
    assert told(belt, 11.01, ["backend"]) is False
    belt.withdraw("the connection was lost", 10.5)
    assert [told(belt, now) for now in (10.6, 11.01, 11.5, 11.6)] == [False, False, False, None]
    assert belt.verdicts((), 10.6)[1] == (1, "error")


def test_a_part_with_no_verdict_at_the_ejector_is_an_error():
    for ejector, reason in (({"eject_after": 1}, "no verdict within 1 s"), ({"eject_triggers": 1}, "no verdict")):
        part = (belt := new_belt(**ejector)).trigger(1, None, "plate", 10)
        belt.trigger(2, None, "plate", 11.01)
        assert list(belt.closed) == [part] and reason in part.unfinished and told(belt, 11.02) is False


def test_a_slot_never_shows_the_verdict_of_the_part_before():
    passed(belt := new_belt(), 1, 10)
    belt.trigger(0, None, "plate", 10.1)
    assert belt.verdicts((), 10.1)[1] == (1, "pass")
    for again in (1, 1 + SLOTS):
        belt.trigger(again, None, "plate", 10.2)
        assert belt.verdicts((), 10.2)[1] == (again, None) and belt.handshake((), 10.2).verdict is None


@pytest.mark.parametrize(("last", "then", "lost"), [(32767, 1, False), (65535, 1, False), (7, 1, True), (7, 9, True)])
def test_a_counter_may_wrap_but_not_skip(last, then, lost):
    passed(belt := new_belt(eject_after=1), last, 10)
    passed(belt, then, 10.5)
    assert (bool(belt.news), told(belt, 11.3), told(belt, 11.51)) == (lost, False if lost else None, not lost)


def test_with_no_sensor_whatever_crossed_while_the_camera_was_blind_is_ejected():
    belt = new_belt(eject_after=1, moves="left")
    assert told(belt, 9) is False
    assert [belt.watch(now, now, now) for now in (10, 10.1, 10.2, 10.6, 10.7)] == [False, True, True, False, True]
    assert [told(belt, now) for now in (10.9, 11.1, 11.3, 11.66, 11.71)] == [False, None, False, None, False]
    assert len(belt.news) == 1 and belt.passages((), 11)[-1].end == math.inf
