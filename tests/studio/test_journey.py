"""From an empty folder to a station, an update and a rollback, with no command but `studio` and `serve`."""

import json
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack

import cv2
import pytest
import yaml

from ncedge import Model, evaluate
from ncedge.datasets.folders import images_in
from ncedge.imaging.decoding import write_image
from ncedge.settings.loading import load_config
from tests.drawn import paint
from tests.peers import HOSTILE, IN_A_TERMINAL, Client, eventually, free_port
from tests.studio.engineer import Engineer

TOKEN = "for engineers"


@pytest.fixture
def command(tmp_path):
    """Starts a command, which ends with the test."""

    def stop(process):
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]

    def start(*words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-c", IN_A_TERMINAL, *map(str, words)], cwd=tmp_path, **pipes)
        stack.callback(stop, process)
        return process

    with ExitStack() as stack:
        yield start


@pytest.fixture
def project(tiny_yaml, tmp_path):
    """Empty, but for the settings that name the tiny encoders."""
    settings = yaml.safe_load(tiny_yaml.read_text())
    settings["encoders"] = {name: str(tiny_yaml.with_name(at)) for name, at in settings["encoders"].items()}
    (folder := tmp_path / "plate").mkdir()
    (folder / "part.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return folder


@pytest.fixture
def parts(plate, tmp_path):
    """A bad part that slips in among the good ones, another on the line, and a good one with a new label."""
    good, folder = [cv2.imread(str(path)) for path in images_in(plate / "test/good")], tmp_path / "parts"
    write_image(folder / "slipped.png", paint(good[0], 100, 120, seed=1))
    write_image(folder / "bad.png", paint(good[2], 300, 150, seed=2))
    write_image(folder / "labelled.png", cv2.rectangle(good[3], (200, 150), (270, 210), (255, 255, 255), -1))
    (folder / "broken.png").write_bytes((folder / "bad.png").read_bytes()[:900])
    return folder


@pytest.mark.slow
def test_from_an_empty_folder_to_a_station_and_its_second_week(command, page, project, plate, parts, monkeypatch):
    url = re.search(r"http://\S+", command("studio", project, "--no-browser").stdout.readline())[0]
    ann, good = Engineer(page, url), images_in(plate / "train")

    ann.adds("Good, to learn", [*good[:3], parts / "broken.png"])
    ann.sees(re.compile(r"Not added: broken\.png\. The file is .*damaged"), "#problem")
    ann.goes_to("train")
    ann.sees("Add 7 more")
    ann.goes_to("images")
    ann.adds("Good, to test", plate / "test/good")
    ann.adds("Bad, to test", plate / "test/paint")
    ann.adds("Good, to learn", [*good, parts / "slipped.png"])
    ann.sees("Added 28 images. Already here: 3.")

    ann.goes_to("mark")
    marking = page.frame_locator("#marking")
    marking.get_by_text("Ignore a box").click()
    ann.drags(marking.locator("#photo"), (0.01, 0.01), (0.08, 0.06))
    marking.get_by_text("Saved.").wait_for()
    assert load_config(file=project / "part.yaml").ignore

    ann.goes_to("train")
    ann.presses("Train$")
    ann.sees("You can close this tab")
    page.reload()
    assert ann.waits_for_the_job() is None
    ann.sees("The model has learned 30 good parts")

    ann.goes_to("review")
    ann.sees("slipped.png", "#questions")
    page.locator("#questions rect").first.wait_for()
    ann.presses("It is bad")
    ann.sees("There is nothing to review")

    ann.goes_to("defects")
    ann.drags(page.locator("#photo"), (100 / 512, 120 / 384), (170 / 512, 190 / 384))
    page.get_by_label("Name of the defect").fill("paint")
    page.keyboard.press("Enter")
    ann.sees("✓ paint")
    (shape,) = json.loads((project / "defects/paint/slipped.json").read_text())["shapes"]
    assert shape["points"] == [[100, 120], [170, 190]]

    ann.goes_to("test")
    assert ann.runs("Run the test") is None
    ann.sees("The model has not learned your latest changes")
    page.frame_locator("#report").get_by_label("Limit", exact=True).fill("1.1")
    assert ann.runs("Use 1.1×") is None

    ann.goes_to("approve")
    page.get_by_label("Your name").first.fill(HOSTILE)
    for shelf in ("good", "bad"):  # the good one is a bad part, by mistake
        page.locator(f"#master-{shelf}").get_by_text("Choose").click()
        with page.expect_file_chooser() as chooser:
            ann.presses("From files")
        chooser.value.set_files(plate / "test/paint/000.png")
        ann.sees("Rejected", f"#master-{shelf}")
    assert "misjudges its master parts" in ann.runs("Approve") and not list(project.glob("approved/*"))
    page.locator("#master-good .wrong").get_by_text("Remove").click()
    ann.sees("Approve", "#approval")
    assert ann.runs("Approve") is None
    ann.sees("Version 1 is approved")

    ann.goes_to("station")
    _, _, *serve, _, _ = shlex.split(page.inner_text("#serve"))
    page.get_by_label("Address").fill(f"127.0.0.1:{(port := free_port())}")
    page.get_by_label("Engineer's token").fill(TOKEN)
    ann.presses("Connect")
    ann.sees("it may be stopped", "#problem")
    monkeypatch.setenv("NCEDGE_ENGINEER_TOKEN", TOKEN)
    line = Client(command(*serve, "--port", port, "--backend", "cpu"), port, None)
    eventually(lambda: line.ask("/health"), 120)
    ann.presses("Connect")
    ann.sees("Version 1 is running")
    first = line.status()["bundles"]["plate"]["checksum"]
    assert line.inspect(good[0])[1]["verdict"] == "pass"

    for number, (name, mark) in enumerate([("bad.png", "defect"), ("labelled.png", "good")], 2):
        assert line.inspect(parts / name)[1]["verdict"] == "reject"
        eventually(lambda marked=(number, mark): line.mark(*marked)[0] == 200)  # once its picture is stored
    ann.sees("Operators have marked 2 images")
    ann.presses("Fetch them")
    ann.sees("Fetched 1 image for Review, and 1 image for Defects")
    ann.goes_to("review")
    ann.presses("It is good")
    assert ann.runs("Train again") is None
    ann.sees("Of 2 bad parts")
    assert Model(project / "model").products == {"plate": 31}

    ann.goes_to("test")
    assert ann.runs("Run the test") is None
    page.frame_locator("#report").get_by_text("Changed verdicts").wait_for()
    figures = evaluate(project / "bundle", project / "test")
    ann.goes_to("approve")
    ann.sees(f"{figures.false_rejects} of 4\nBad parts passed\n0 of 1\nLimit\n1.1×")
    page.get_by_label("Your name").first.fill("Ben")
    assert ann.runs("Approve") is None

    ann.goes_to("station")
    ann.presses("Send version 2")
    ann.sees("Version 2 is running")
    ann.sees("Ben approved version 2", "#audit")
    assert line.status()["bundles"]["plate"]["checksum"] != first
    assert line.inspect(parts / "bad.png")[1]["verdict"] == "reject"
    ann.presses("Go back to version 1")
    ann.sees("Version 1 is running")
    assert line.status()["bundles"]["plate"]["checksum"] == first

    line.process.terminate()
    ann.sees("The station does not answer")
    assert not ann.crashes and page.evaluate("window.owned") is None
