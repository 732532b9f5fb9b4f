"""Running the physical master parts past the camera."""

import shutil
import time

import numpy as np
import pytest

from ncedge.formats.record_audit import Actor, find_events
from ncedge.imaging.decoding import read_image
from ncedge.sources.base import Frame
from ncedge.station.marks import CannotMark, Marks, Opinion
from ncedge.station.parts import Evidence
from tests.station.test_faults import inspect, registers
from tests.station.test_sending import BAD, GOOD, STORED

ANN, BUNDLE = Actor("Ann", "operator"), STORED / "format-2/bundle"


def run_master(station, quality, image):
    station.masters.announce(quality, ANN)
    station.trigger(station.handshake().trigger + 1)
    part, state = inspect(station, image), station.masters.state()
    assert (part.kind, state["next"], state[quality]["part"]) == ("master", None, part.number)
    return state[quality]["details"]["outcome"], station.handshake().verdict


def test_a_bad_master_that_passes_stops_its_product_until_one_is_rejected(running, tmp_path):
    options = {"bundles": [BUNDLE, shutil.copytree(BUNDLE, tmp_path / "other")], "supervised": False}
    station = running(**options)
    assert run_master(station, "good", GOOD) == ("right", "pass")
    assert run_master(station, "good", BAD) == ("wrong", "reject") and not station.faults.stopping()
    assert run_master(station, "bad", GOOD) == ("wrong", "error")

    station = running(**options)
    assert "a bad master passed (part 3)" in station.faults.stopping() and registers(station)["fault"] == 1 << 7
    assert (inspect(station, GOOD).verdict, inspect(station, GOOD).kind) == ("error", "part")
    assert run_master(station, "good", GOOD) == ("right", "error")
    assert run_master(station, "bad", b"no image") == ("unjudged", "error")
    station.products.select("other")
    assert run_master(station, "bad", BAD) == ("right", "reject") and inspect(station, GOOD).verdict == "pass"
    station.products.select("bundle")
    assert "bad master" in station.faults.stopping()

    assert run_master(station, "bad", BAD) == ("right", "reject") and inspect(station, GOOD).verdict == "pass"
    assert not running(**options).faults.stopping()
    (last,) = find_events(tmp_path / "data", 1)
    assert (last.actor, last.words) == (ANN, "ran a bad master of bundle, which was judged rightly")


def test_a_master_is_a_part_that_came_after_it_was_announced_and_cannot_be_marked(running):
    station, before = running(bundles=[BUNDLE], supervised=False), time.monotonic()
    station.masters.announce("bad", ANN)
    assert station.upload("camera", Frame("", GOOD, taken=before), Evidence(before)).part.kind == "part"
    with pytest.raises(CannotMark, match="master"):
        Marks(station.archive).set(inspect(station, BAD), Opinion(mark="defect"))
    station.masters.announce("bad", ANN)
    station.masters.announce(None, ANN)
    assert inspect(station, GOOD).verdict == "pass"


def test_an_empty_frame_does_not_count_as_a_bad_master_that_was_caught(running, good_image):
    station, background = running(supervised=False), read_image(good_image)
    background[:] = np.resize(background[:8], background.shape)
    assert run_master(station, "bad", background) == ("unjudged", "reject")
    with pytest.raises(CannotMark, match="empty"):
        Marks(station.archive).set(inspect(station, background), Opinion(mark="good"))
