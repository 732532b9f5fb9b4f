"""What the studio does to a project's folder, and whom it serves."""

import base64
import errno
import json
import os
import shutil
import ssl
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import cv2
import numpy as np
import pytest

from ncedge import NcedgeError
from ncedge.datasets.annotations import read_outlines
from ncedge.datasets.defects import find_marked
from ncedge.datasets.folders import images_in
from ncedge.datasets.layouts import find_good_images, find_samples
from ncedge.imaging.decoding import encode_image, read_image
from ncedge.studio import training
from ncedge.studio.app import _tls, studio_server
from ncedge.studio.camera import readings
from ncedge.studio.jobs import Job
from ncedge.studio.overview import overview
from ncedge.studio.places import Place, read_places, write_places
from ncedge.studio.project import Project
from ncedge.studio.words import in_plain_words, without_options
from tests.drawn import paint
from tests.peers import Client, camera, eventually, free_port
from tests.studio.engineer import Engineer


class Studio(Client):
    def get(self, route, **query):
        return self.ask(f"/{route}?{urlencode(query)}")[1]

    def post(self, route, body, **query):
        """The answer, or the reason for a refusal."""
        status, answer = self.ask(f"/{route}?{urlencode(query)}", body if isinstance(body, bytes) else json.dumps(body))
        return answer if status == 200 else answer["detail"]


@pytest.fixture
def open_studio(tmp_path):
    def open_studio(prepare=lambda _: None, **options):
        prepare(server := stack.enter_context(studio_server(tmp_path / "part", 0, **options)))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return Studio(None, server.server_port, tmp_path / "part")

    with ExitStack() as stack:
        yield open_studio


@pytest.fixture
def studio(open_studio):
    return open_studio()


def test_images_land_where_the_commands_read_them_and_replace_nothing(studio, good_image, bad_image):
    good, bad = good_image.read_bytes(), bad_image.read_bytes()
    added = [studio.post("images", data, shelf="good", name=name) for name, data in (("a.png", good), ("a.png", good))]
    added += [studio.post("images", bad, shelf="good", name=name) for name in ("a.png", "a.png", "../a.PNG")]
    assert added == ["train/good/a.png", None, "train/good/a-2.png", None, "train/good/a-3.PNG"]
    assert studio.post("move", {"paths": added[2:3], "shelf": "test-bad", "kind": "Lack ü"}) == ["test/Lack ü/a-2.png"]
    assert studio.post("move", {"paths": added[4:], "shelf": "test-good"}) == ["test/good/a-3.PNG"]
    assert [path.read_bytes() for path in find_good_images([studio.data])] == [good]
    assert {each.path.name: each.defect for each in find_samples(studio.data / "test")} == {
        "a-2.png": "Lack ü",
        "a-3.PNG": None,
    }
    assert "no longer there" in studio.post("move", {"paths": added[::2], "shelf": "removed"})  # as from a stale tab
    assert (studio.data / added[0]).exists()


@pytest.mark.parametrize(
    ("query", "why"),
    [
        ({"name": "notes.txt"}, "only photos"),
        ({"kind": "Good"}, "cannot be the name of a defect"),
        ({"kind": "a/../../b"}, "up to 40 letters"),
        ({"shelf": ".."}, "no shelf"),
    ],
)
def test_a_file_that_does_not_belong_is_refused(studio, good_image, query, why):
    assert why in studio.post("images", good_image.read_bytes(), **{"shelf": "defects", "name": "a.png"} | query)
    assert not images_in(studio.data)


def test_a_full_disk_is_explained_and_leaves_no_half_file(studio, good_image, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    assert studio.post("images", good_image.read_bytes(), shelf="good", name="a.png").startswith("the disk is full")
    assert not list(studio.data.glob("train/good/*"))
    of_a_library = RuntimeError(f"Error while serializing: I/O error: {os.strerror(errno.ENOSPC)} (os error 28)")
    assert in_plain_words(of_a_library).startswith("the disk is full")


def test_places_are_labelmes_and_follow_their_image(studio, bad_image):
    path = studio.post("images", bad_image.read_bytes(), shelf="defects", name="a.png")
    circle = {"label": "dent", "shape_type": "circle", "points": [[400.5, 50], [410, 50]], "group_id": 3}
    theirs = {"shapes": [circle], "imageWidth": 512, "imageHeight": 384, "version": "5"}
    assert studio.post("beside", theirs, path=path, end=".json") is None
    opened = studio.get("places", path=path)
    drawn = [{"kind": "place", "box": [10, 20, 30, 40]}, {"kind": "harmless", "box": [1, 2, 3, 4]}]
    save = {"path": path, "revision": opened["revision"], "places": opened["places"] + drawn}
    revision = studio.post("places", save)
    assert "another tab" in studio.post("places", save | {"places": []})

    (path,) = studio.post("move", {"paths": [path], "shelf": "defects", "kind": "dent"})
    assert studio.get("places", path=path) == {"revision": revision, "places": save["places"]}
    (outlines,) = read_outlines(studio.data / "defects/dent/a.json")
    assert [shape.label for shape in outlines.shapes] == ["dent", "defect", "harmless"]
    assert outlines.pixels()[20:60, 10:40].all() and outlines.without({"dent"}).pixels().sum() == 30 * 40 + 3 * 4


@pytest.mark.parametrize(
    ("settings", "fewest"),
    [("branches: {count: {concepts: ['screw=EXAMPLE']}}", 10), ("piece: EXAMPLE", 1)],  # a tray holds many parts
)
def test_an_image_with_a_marked_example_stays(studio, good_image, settings, fewest):
    path = studio.post("images", good_image.read_bytes(), shelf="good", name="a.png")
    (studio.data / "part.yaml").write_text(settings.replace("EXAMPLE", f"{path}:72,62,56,56"))
    assert studio.get("state")["fewest"] == fewest
    assert "an example is marked on" in studio.post("move", {"paths": [path], "shelf": "test-good"})


def test_only_the_projects_images_and_only_its_own_page_are_served(studio, good_image, tmp_path):
    shutil.copy(good_image, tmp_path / "private.png")
    (studio.data / "test").mkdir()
    for path in (tmp_path / "private.png", "test/../../private.png"):
        assert "no image of this project" in studio.get("picture", path=path)["detail"]
    assert studio.ask("/state", Host="other.example")[0] == 403
    assert studio.ask("/job", "{}", Origin="http://other.example")[0] == 403
    with pytest.raises(NcedgeError, match="open in another studio"), studio_server(studio.data, 0):
        pass
    with pytest.raises(NcedgeError, match="needs a token"), studio_server(tmp_path / "other", 0, "127.0.0.2"):
        pass
    assert not (tmp_path / "other").exists()


def test_a_token_is_asked_for_as_a_password_over_https(open_studio, tmp_path):
    studio = open_studio(lambda server: server.encrypt(_tls(tmp_path / "tls", "127.0.0.1")), token="grün:1")
    trust = ssl.create_default_context(cafile=tmp_path / "tls/certificate.pem")

    def state(login):
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        return json.load(urlopen(Request(f"https://127.0.0.1:{studio.port}/state", headers=headers), context=trust))

    assert state("ann:grün:1")["name"] == "part"
    with pytest.raises(OSError, match="401"):
        state("ann:grün")


@pytest.fixture
def filled(plate, tiny_yaml, tmp_path):
    shutil.copytree(plate / "train", tmp_path / "part/train")
    shutil.copy(tiny_yaml, tmp_path / "part/part.yaml")
    for encoder in ("vit", "cnn"):
        (tmp_path / "part" / encoder).symlink_to(tiny_yaml.with_name(encoder))
    return tmp_path / "part"


def test_a_job_can_be_cancelled_or_crash_and_nothing_is_lost(filled, studio):
    before = images_in(filled / "train")
    assert studio.post("job", {"name": "train"}) is None
    assert "still working" in studio.post("job", {"name": "train"})
    assert "still working" in studio.post("move", {"paths": ["train/good/000.png"], "shelf": "removed"})
    eventually(lambda: studio.get("state")["job"]["stage"] == "Loading", 120)
    studio.post("cancel", {})
    assert (job := studio.get("state")["job"])["cancelled"] and not job["running"]
    assert "another tab has changed" in studio.post("job", {"name": "approve", "by": "Ann", "bundle": "older"})

    (job := Job(filled, "train", {}))._process.kill()
    assert "stopped unexpectedly" in eventually(lambda: job.state.get("problem"))
    assert images_in(filled / "train") == before and not (filled / "model").exists()


@pytest.mark.slow
def test_training_does_only_what_the_folder_asks_for(filled, plate, monkeypatch):
    monkeypatch.setattr(training, "export", lambda *_: None)
    monkeypatch.chdir(filled)
    project, shelves = Project(Path()), Project(Path()).shelves
    shelves.move([each.path for each in shelves.images("good")[14:]], "removed")

    def standing():
        model = overview(project)["model"]
        return model["images"], model["outdated"], model["anew"]

    training.train(project, print)
    assert standing() == (14, False, False)
    shutil.copy("train/good/000.png", "train/good/copy.png")
    assert standing() == (14, True, False)
    training.train(project, print)
    assert standing() == (14, False, False)

    path = shelves.add(
        "good", "", "odd.png", encode_image(paint(read_image(plate / "train/good/020.png"), 99, 99), ".png")
    )
    with pytest.raises(NcedgeError, match="under Review"):
        training.train(project, print)
    assert [each["path"] for each in overview(project)["questioned"]] == [path]
    shelves.move([path], "confirmed")
    shutil.copy("train/good/000.png", "train/good/new.png")
    assert overview(project)["commands"]["train"][:2] == [
        "ncedge update model train/good/new.png",
        "ncedge update model confirmed --keep-suspects",
    ]
    order, add = [], training._Ledger.add
    monkeypatch.setattr(training._Ledger, "add", lambda self, *given: order.append(given[0]) or add(self, *given))
    training.train(project, print)
    assert order == ["good", "confirmed"]  # so the others meet the model that has already let them by
    assert standing() == (15, False, False) and not overview(project)["questioned"]

    shelves.move(["train/good/copy.png"], "removed")  # which it never learned
    assert standing() == (15, False, False)
    shelves.move(["train/good/001.png"], "test-good")  # a test must not see what the model knows
    assert standing() == (15, True, True)
    shelves.move(["test/good/001.png"], "good")
    assert standing() == (15, False, False)
    settings = Path("part.yaml").read_text()
    Path("part.yaml").write_text(settings + "seed: 1\n")
    assert standing() == (15, True, True)
    Path("part.yaml").write_text(settings)

    spot = Path(
        shelves.add(
            "defects", "", "spot.png", encode_image(paint(read_image(plate / "train/good/021.png"), 300, 200), ".png")
        )
    )
    revision = write_places(spot, read_places(spot)["revision"], [Place(kind="harmless", box=(300, 200, 70, 70))])
    assert standing()[1:] == (True, False)
    training.train(project, print)
    assert standing()[1:] == (False, False)
    write_places(spot, revision, [Place(kind="place", box=(300, 200, 70, 70))])  # an update cannot unlearn it
    assert standing()[1:] == (True, True)


def test_advice_on_options_is_left_out():
    assert without_options("a.png is odd. If it is good, add --force") == "a.png is odd"
    assert without_options("Expect 5%; --false-reject sets another rate.") == "Expect 5%."
    assert without_options("It is not found; mark one with --piece") == "It is not found; mark one under Mark"
    assert without_options("Left out a--b.png: it is odd") == "Left out a--b.png: it is odd"


def test_the_aids_see_blur_darkness_and_glare(good_image):
    pixels = read_image(good_image)
    usual, dark, glaring = (readings(cv2.convertScaleAbs(pixels, alpha=gain)) for gain in (1, 0.3, 2))
    sharpness = [readings(cv2.GaussianBlur(pixels, (0, 0), sigma))["sharpness"] for sigma in (0.7, 1.5, 3)]
    assert usual["sharpness"] > sharpness[0] > sharpness[1] > sharpness[2]
    assert dark["level"] == pytest.approx(0.3 * usual["level"], abs=0.01)
    assert glaring["clipped"] == pytest.approx((pixels.max(2) >= 125).mean(), abs=0.02) and usual["clipped"] < 0.01


@pytest.mark.slow
def test_a_camera_gives_the_part_that_lies_there_now(studio, page, good_image, bad_image):
    ann, shown, port = Engineer(page, f"http://127.0.0.1:{studio.port}/"), [bad_image], free_port()
    ann.presses("Use a camera")
    page.get_by_label("Camera", exact=True).fill(str(good_image))
    ann.presses("Open")
    ann.sees("is no camera", "#camera")
    with camera(port, shown, rate=10):
        page.get_by_label("Camera", exact=True).fill(f"http://127.0.0.1:{port}/")
        ann.presses("Open")
        ann.sees("The sharpest so far", "#camera")
        ann.presses("Take a picture")
        ann.sees("1 picture taken", "#camera")
        ann.presses("Done")
        ann.sees("Only 1 to learn from", "#steps")
        assert "closed" in studio.get("camera")["detail"]
    (taken,) = images_in(studio.data / "train/good")
    assert np.abs(read_image(taken).astype(int) - read_image(bad_image)).mean() < 5 and not ann.crashes


@pytest.mark.slow
def test_of_2000_images_only_those_in_sight_are_loaded(studio, page):
    (folder := studio.data / "train/good").mkdir(parents=True)
    for index in range(2000):
        (folder / f"{index}.pgm").write_bytes(b"P5 8 8 255 " + bytes(range(1, 65)))
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    ann = Engineer(page, f"http://127.0.0.1:{studio.port}/")
    ann.presses("Keep 400 of the good ones")
    ann.sees("1600", "#shelves")
    page.get_by_label("0.pgm", exact=True).click()
    page.get_by_label("3.pgm", exact=True).click(modifiers=["Shift"])
    ann.presses("Remove$")
    ann.sees("Removed: 4")
    assert 0 < sum("thumbnail" in url for url in asked) < 400 and not ann.crashes
    assert [path.stem for path in images_in(studio.data / "test")[:3]] == ["4", "9", "14"]


@pytest.mark.parametrize(("answer", "learned_as"), [("confirmed", "harmless"), ("defects", "")])
def test_the_review_decides_what_an_operators_place_is(studio, good_image, tmp_path, answer, learned_as):
    (waiting := tmp_path / "part/from-station").mkdir()
    for name in ("pointed.png", "plain.png"):
        shutil.copy(good_image, waiting / name)
    revision = read_places(waiting / "pointed.png")["revision"]
    write_places(waiting / "pointed.png", revision, [Place(kind="harmless", box=(10, 20, 30, 40))])
    moved = studio.post("move", {"paths": ["from-station/pointed.png", "from-station/plain.png"], "shelf": answer})
    assert moved == [f"{answer}/plain.png", "defects/pointed.png"]
    (marked,) = find_marked([tmp_path / "part/defects/pointed.png"])
    places = marked.places(read_image(good_image).shape)
    assert list(places) == [learned_as] and places[learned_as][40, 25]
