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

import pytest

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


def ignore_a_corner(address):
    state, changes = json.load(urlopen(address + "drawing")), {"ignored": {"areas": [{"box": [0, 0, 40, 20]}]}}
    saved = json.dumps({"revision": state["revision"], "changes": changes}).encode()
    urlopen(Request(f"{address}drawing?job={state['job']}", saved, method="PATCH")).close()


@pytest.fixture
def desk(plate, bad_image, bundle, tiny_yaml, tmp_path, monkeypatch):
    """The reader's project as the studio leaves it, which is tested with the studio. Its encoders are tiny."""
    project = shutil.copytree(plate, tmp_path / "plate")
    shutil.copy(bad_image, project / "test/scratch/001.png")
    shutil.copytree(bundle, project / "approved/1/plate")
    shutil.copy(tiny_yaml, project / "part.yaml")
    for encoder in ("vit", "cnn"):
        (project / encoder).symlink_to(tiny_yaml.with_name(encoder))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROWSER", "true")
    return project


@pytest.mark.slow
def test_the_guide_works_as_written(ncedge, desk, monkeypatch):
    text = GUIDE.read_text("utf-8")
    for port in ("8000", "5020"):
        text = text.replace(port, str(free_port()))

    def run(command, shown):
        match words := shlex.split(command):
            case ["cd", folder]:
                monkeypatch.chdir(folder)
            case ["export", setting]:
                monkeypatch.setenv(*setting.split("="))
            case ["ncedge", "studio" | "serve", *_]:
                return background.enter_context(left_running(words, shown[-1]))
            case ["ncedge", "mark", *_]:
                with left_running(words, shown[-1]) as printed:
                    ignore_a_corner(re.search(r"http://\S+", printed)[0])
                return printed
            case ["ncedge", *arguments]:
                status, out, err = ncedge(*arguments)
                assert status == 0, err
                return out + err
            case [name, *arguments]:
                return subprocess.check_output([program(name), *arguments], text=True)
        return ""

    with ExitStack() as background:
        for command, shown in steps(text):
            if " -c 4 " in command:  # a PLC reads until the answer is there
                eventually(lambda reading=command: "[1]: 0" in shapes(run(reading, []).splitlines()))
            assert shapes(shown) <= shapes(run(command, shown).splitlines()), command

    trail = [json.loads(line) for line in ncedge("audit", "--json")[1].splitlines()]
    assert [each["details"]["how"] for each in trail if each["action"] == "loaded"] == ["start", "send", "rollback"]
    assert all((desk / name).exists() for name in ("part.ignore.png", "report.html"))


def test_the_guide_links_only_to_pages_that_exist():
    pages = re.findall(r"\]\(([\w-]+\.md)", GUIDE.read_text("utf-8"))
    assert len(pages) > 5 and [page for page in pages if not GUIDE.with_name(page).exists()] == []
