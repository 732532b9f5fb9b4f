"""Sending a bundle to a running station and going back, through the client that the studio uses."""

import csv
import io
import json
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from socket import create_server
from types import SimpleNamespace

import pytest
import uvicorn

from ncedge import NcedgeError
from ncedge.calibration.approval import approve
from ncedge.calibration.masters import Misjudged
from ncedge.calibration.stored_limits import set_limit
from ncedge.runtime.bundle import Bundle
from ncedge.station.certificates import own_certificate
from ncedge.station.client import StationClient
from ncedge.station.web.app import create_app
from tests.peers import Client, eventually, free_port

STORED = Path(__file__).parents[1] / "releases"
GOOD, BAD = (STORED / "format-2/images" / name for name in ("good.png", "cloth.png"))
TOKENS = {"token": "operator", "engineer_token": "ключ"}
OPERATOR, ENGINEER = ({"authorization": f"Bearer {token}".encode().decode("latin-1")} for token in TOKENS.values())


def checksum(folder):
    return Bundle.open(folder).manifest.checksum


@pytest.fixture
def version(tmp_path):
    """A small bundle with this limit, in a folder of this name."""

    def make(name, limit):
        set_limit(folder := shutil.copytree(STORED / "format-2/bundle", tmp_path / name), limit, {})
        return folder

    return make


@pytest.fixture
def online(running, tmp_path):
    """Starts a station and its HTTP server in this process. Starting another stops the first."""
    with ExitStack() as stack:

        def start(*bundles, tls=(None, None), **options):
            stack.close()
            station = running(bundles=bundles, supervised=False, **TOKENS | options)
            listener = stack.enter_context(create_server(("127.0.0.1", 0)))
            config = uvicorn.Config(create_app(station), log_config=None, ssl_certfile=tls[0], ssl_keyfile=tls[1])
            server, port = uvicorn.Server(config), listener.getsockname()[1]
            (thread := threading.Thread(target=server.run, args=[[listener]])).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            eventually(lambda: server.started)
            engineer = StationClient(f"127.0.0.1:{port}", TOKENS["engineer_token"], "Zoë")
            return SimpleNamespace(station=station, port=port, engineer=engineer, ask=Client(None, port, None).ask)

        yield start


def runs(line):
    return line.engineer.status()["bundles"]["plate"]["checksum"]


def test_a_bundle_is_sent_and_taken_back_while_parts_come_and_across_restarts(online, version, ncedge, tmp_path):
    first, second = version("plate", 1), version("second", 1.1)
    approve(second, "=Ann", [GOOD], [BAD], "cpu")
    old, new, line, stop = checksum(first), checksum(second), online(first), threading.Event()

    def feed():
        verdicts = []
        while not stop.is_set() or len(verdicts) < 2:
            verdicts.append(line.ask("/v1/inspect", GOOD.read_bytes(), **OPERATOR)[1]["verdict"])
        return set(verdicts)

    with pytest.raises(NcedgeError, match="no earlier bundle"):
        line.engineer.roll_back()
    with ThreadPoolExecutor(1) as pool:
        verdicts = pool.submit(feed)
        try:
            view = line.engineer.send(second)["views"]["camera"]
        finally:
            stop.set()
    assert verdicts.result() == {"pass"} and checksum(first) == old
    assert (view["checksum"], view["previous"], view["masters"]) == (new, old, {"good": 1, "bad": 1})
    assert line.ask("/v1/bundles/plate/reload", b"", **OPERATOR)[1]["checksum"] == new
    line = online(first)
    assert runs(line) == new and view["approval"]["by"] == "=Ann"

    set_limit(first, 1.2, {})  # as when a studio on the same machine goes on working
    assert line.engineer.roll_back()["checksum"] == old and runs(online(first)) == old
    set_limit(first, 1.3, {})
    line = online(first)
    assert runs(line) == checksum(first) and line.engineer.roll_back()["checksum"] == old
    assert [path.name for path in (tmp_path / "data/shelf").iterdir() if path.is_dir()] == [old[:12]]

    line.ask("/v1/bundles/plate/select", b"", x_name="J%C3%BCrgen", **OPERATOR)
    trail = line.engineer.audit()[::-1]
    assert [(each["who"], each["role"], each["words"].split()[0]) for each in trail] == [
        (None, "station", "started"),
        ("=Ann", "engineer", "approved"),
        ("Zoë", "engineer", "sent"),
        ("Zoë", "engineer", "went"),
        (None, "station", "started"),
        ("Zoë", "engineer", "went"),
        ("Jürgen", "operator", "selected"),
    ]
    assert trail[2]["words"] == f"sent bundle {new[:12]} for plate, at 1.1 times the trained limit (approved by =Ann)"
    assert (trail[1]["time"], trail[2]["address"]) == (view["approval"]["time"], "127.0.0.1")
    assert [json.loads(each) for each in ncedge("audit", tmp_path / "data", "--json")[1].splitlines()] == trail
    printed = ncedge("audit", tmp_path / "data")[1]
    assert printed == line.ask("/v1/audit.csv", **OPERATOR)[1].decode()
    assert list(csv.DictReader(printed.splitlines()))[1]["who"] == "'=Ann"


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def test_a_refused_bundle_changes_nothing(online, version, tmp_path, monkeypatch):
    first, second, loose = version("plate", 1), version("second", 1.1), version("loose", 1)
    approve(loose, "Ann", [GOOD], [BAD], "cpu")
    set_limit(loose, 0.2, {})
    line = online(first)
    with pytest.raises(NcedgeError, match=r"old bundle keeps running: .* the good part 01-good\.png gets the verdict"):
        line.engineer.send(loose)
    for token, cause in (("operator", "needs the engineer's token"), ("guess", "does not know the one")):
        client = StationClient(f"http://127.0.0.1:{line.port}/", token)
        for attempt in (lambda client=client: client.send(second), client.roll_back):
            with pytest.raises(NcedgeError, match=cause):
                attempt()
    files = {f"my bundle/{path.name}": path.read_bytes() for path in second.iterdir()}
    for body, cause in (
        (zipped(files)[:5000], "no zip file"),
        (zipped({"notes.txt": ""}), "must hold one bundle"),
        (zipped(files | {"my bundle/../../outside": ""}), "must hold one bundle"),
        (zipped({name: content for name, content in files.items() if "state" not in name}), "is missing"),
    ):
        status, answer = line.ask("/v1/bundles/plate", body, "PUT", **ENGINEER)
        assert status == 409 and cause in answer["detail"]
    with monkeypatch.context() as patch, pytest.raises(NcedgeError, match="disk is too full"):
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e6))
        line.engineer.send(second)
    assert runs(line) == checksum(first) and len(line.engineer.audit()) == 1
    assert {path.name for path in (tmp_path / "data/shelf").iterdir()} == {"history.json", checksum(first)[:12]}
    assert line.ask("/v1/bundles/plate", zipped(files), "PUT", **ENGINEER)[1]["checksum"] == checksum(second)
    with pytest.raises(Misjudged):
        online(loose)


def test_only_the_named_product_changes_and_it_keeps_its_engines(online, version):
    first, other, second = version("plate", 1), version("lid", 1), version("second", 1.1)
    (first / "engines").mkdir()
    (first / "engines/built.engine").write_text("slow to build")
    line = online(first, other)
    with pytest.raises(NcedgeError, match="say which product is meant; the station has plate, lid"):
        line.engineer.send(second)
    line.engineer.send(second, "plate")
    bundles = {name: line.station.products.pipelines(name)["camera"].bundle for name in ("plate", "lid")}
    assert (bundles["plate"].manifest.checksum, bundles["lid"].folder) == (checksum(second), other)
    assert (bundles["plate"].folder / "engines/built.engine").read_text() == "slow to build"


def test_the_client_says_why_it_gets_nowhere(online, version, tmp_path):
    first, tls = version("plate", 1), own_certificate(tmp_path / "tls", "127.0.0.1", opcua=False)
    port = online(first, tls=tls, token=None, engineer_token=None).port
    for address, certificate, cause in (
        ("127.0.0.1:eighty", None, "is no address"),
        (f"127.0.0.1:{free_port()}", None, "may be stopped"),
        (f"127.0.0.1:{port}", None, "needs https://"),
        (f"https://127.0.0.1:{port}", None, "is not trusted"),
        (f"https://127.0.0.1:{port}", GOOD, "must be a certificate"),
        (f"https://127.0.0.1:{port}", tls[0], "start it with NCEDGE_ENGINEER_TOKEN"),
    ):
        with pytest.raises(NcedgeError, match=cause):
            StationClient(address, "ключ", certificate=certificate).send(first)
    assert not (tmp_path / "data/shelf").exists()
    with pytest.raises(NcedgeError, match="must differ"):
        online(first, token="ключ")


def test_marks_are_fetched_and_set_aside_unless_they_have_changed(online, version, tmp_path):
    line = online(version("plate", 1))

    def mark(number, **opinion):
        body, headers = json.dumps(opinion), {"content_type": "application/json", "x_name": "Ann", **OPERATOR}
        return line.ask(f"/v1/parts/{number}/mark", body, "PUT", **headers)

    for image in (BAD, GOOD):
        line.ask("/v1/inspect", image.read_bytes(), **OPERATOR)
    assert mark(1, mark="good")[0] == mark(2, mark="defect", defect="Grat #2", places=[[5, 6]])[0] == 200
    assert line.engineer.audit(1)[0]["words"] == "marked part 2 as a defect (Grat #2)"
    marks = line.engineer.marks()
    assert [(each.number, each.mark, each.defect) for each in marks] == [(1, "good", None), (2, "defect", "Grat #2")]
    images = [line.engineer.fetch_mark(each, tmp_path / "got") for each in marks]
    assert [path.read_bytes() for path in images] == [BAD.read_bytes(), GOOD.read_bytes()]
    assert json.loads(images[1].with_suffix(".json").read_text())["shapes"][0]["points"] == [[5, 6]]
    assert line.ask("/v1/marks/files/defects/../record.sqlite", **OPERATOR)[0] == 404
    mark(2, mark="defect", defect="Grat #2", places=[[7, 8]])
    with pytest.raises(NcedgeError, match="needs the engineer's token"):
        StationClient(f"127.0.0.1:{line.port}", "operator").mark_used(marks)
    line.engineer.mark_used(marks)
    assert [each.number for each in line.engineer.marks()] == [2]
