"""How long pictures and rows are kept."""

import os
import time
from dataclasses import replace
from datetime import datetime, timedelta

from ncedge.formats.record import timestamp
from ncedge.formats.record_search import Search, find_parts
from tests.peers import eventually
from tests.station.test_faults import inspect


def test_passes_keep_pictures_only_if_asked_and_never_at_the_rejects_cost(running, good_image, bad_image):
    unkept = inspect(running(), good_image)
    station = running(pass_quota=1)
    reject, passes = inspect(station, bad_image), []
    for _ in range(5):
        passes.append(inspect(station, good_image))
        eventually(lambda: station.archive.picture(passes[-1]))
    assert station.archive.picture(passes[-1], overlay=False).read_bytes() == good_image.read_bytes()
    assert [bool(station.archive.picture(part, overlay=False)) for part in (unkept, reject, passes[0])] == [0, 1, 0]


def test_old_rows_and_pictures_go_only_if_a_time_is_set(running, bad_image):
    station = running()
    old = station.archive.record.add(
        replace(inspect(station, bad_image), time=timestamp(datetime.now() - timedelta(40)))
    )
    new = inspect(station, bad_image)
    archive = running(supervised=False).archive
    for path in archive.folder.glob("rejects/0000000001.*"):
        os.utime(path, (time.time() - 8 * 86400,) * 2)
    for days, numbers, pictures in (({}, [3, 2, 1], 4), ({"record_days": 30, "picture_days": 7}, [3, 1], 2)):
        archive = running(supervised=False, **days).archive
        while archive.tidy():
            pass
        assert [part.number for part in find_parts(archive.folder, Search(), 9)] == numbers
        assert len(list(archive.folder.glob("rejects/*"))) == pictures
    assert (old.number, bool(archive.picture(new))) == (2, True)
