"""Every command of docs/guide.md, in its order, on tiny encoders."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import cv2
import pytest

from ncedge.datasets.folders import images_in
from ncedge.formats.record_search import find_part
from tests.peers import IN_A_TERMINAL, eventually, free_port, program

GUIDE = Path(__file__).parents[1] / "docs/guide.md"


def steps(text):
    """Each command, with the lines that the guide shows of its output."""
    for block in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *lines = step.splitlines()
            yield command, [line for line in lines if line != "…"]


def shapes(lines):
    """Without the numbers, which depend on the encoders. Only a register's value must be the guide's."""
    return {" ".join((line if line.startswith("[") else re.sub(r"\d[\d.]*", "0", line)).split()) for line in lines}


@contextmanager
def left_running(words, last_line):
    """Yields what a command has printed up to a line like `last_line`, and ends it with Ctrl+C."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", IN_A_TERMINAL, *words[1:]], **pipes) as process:
        try:
            printed = []
            for line in process.stdout:
                printed.append(line)
                if shapes([line]) == shapes([last_line]):
                    break
            yield "".join(printed)
        finally:
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[0]


@pytest.fixture
def desk(plate, bad_image, tiny_yaml, tmp_path, monkeypatch):
    """The reader's folder. A video stands in for the camera, and the settings file names the tiny encoders."""
    shutil.copytree(plate / "test", tmp_path / "parts/test")
    shutil.copy(bad_image, tmp_path / "parts/test/scratch/001.png")
    video = cv2.VideoWriter(str(tmp_path / "camera.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 10, (512, 384))
    for path in images_in(plate / "train"):
        video.write(cv2.imread(str(path)))
    video.release()
    shutil.copy(tiny_yaml, tmp_path / "part.yaml")
    for encoder in ("vit", "cnn"):
        (tmp_path / encoder).symlink_to(tiny_yaml.with_name(encoder))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROWSER", "true")
    return tmp_path


@pytest.mark.slow
def test_the_guide_works_as_written(ncedge, desk):
    text = GUIDE.read_text("utf-8").replace("capture 0 ", "capture camera.avi ")
    for port in ("8000", "5020"):
        text = text.replace(port, str(free_port()))

    def run(command, shown):
        words = shlex.split(command)
        if words[:2] == ["ncedge", "serve"]:
            return background.enter_context(left_running(words, shown[-1]))
        if words[:2] == ["ncedge", "mark"]:
            with left_running(words, shown[-1]) as printed:
                address, changes = (
                    re.search(r"http://\S+", printed)[0],
                    {"ignored": {"areas": [{"box": [0, 0, 40, 20]}]}},
                )
                state = json.load(urlopen(address + "drawing"))
                saved = json.dumps({"revision": state["revision"], "changes": changes}).encode()
                urlopen(Request(f"{address}drawing?job={state['job']}", saved, method="PATCH")).close()
            return printed
        if words[0] == "ncedge":
            status, out, err = ncedge(*words[1:])
            assert status == 0, err
            return out + err
        printed = subprocess.check_output([program(words[0]), *words[1:]], text=True)
        assert '"detail"' not in printed, printed  # the station's word for a refusal
        return printed

    with ExitStack() as background:
        for command, shown in steps(text):
            if " -c 4 " in command:  # a PLC reads until the answer is there
                eventually(lambda reading=command: "[1]: 0" in shapes(run(reading, []).splitlines()))
            if "/mark" in command:  # a picture is stored a moment after its verdict
                eventually(lambda: list(desk.glob("ncedge-station/rejects/*.overlay.jpg")))
            assert shapes(shown) <= shapes(run(command, shown).splitlines()), command

    assert find_part(desk / "ncedge-station", 2).mark == "defect"
    assert all((desk / name).exists() for name in ("part.ignore.png", "report.html", "update.html", "old-bundle"))


def test_the_guide_links_only_to_pages_that_exist():
    pages = re.findall(r"\]\(([\w-]+\.md)", GUIDE.read_text("utf-8"))
    assert len(pages) > 5 and [page for page in pages if not GUIDE.with_name(page).exists()] == []
