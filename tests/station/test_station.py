"""A real station process, with real peers on loopback: mosquitto and mbpoll."""

import csv
import io
import json
import shutil
import signal
import socket
import sqlite3
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from unittest.mock import ANY

import pytest

from ncedge.datasets.folders import images_in
from ncedge.formats.record import timestamp
from ncedge.station.plc.registers import VERDICTS
from tests.peers import Client, Plc, broker, camera, eventually, free_port


def timeless(record):
    return record | {"latency_ms": None}


def recorded(ncedge, client):
    return list(csv.DictReader(io.StringIO(ncedge("record", client.data)[1].lstrip("\ufeff"))))


@pytest.mark.slow
def test_answers_equal_run_even_with_eight_clients_reloads_and_a_kill(serve, ncedge, own_bundle, plate):
    paths = images_in(plate / "test")
    lines = ncedge("run", own_bundle, *paths, "--json", "--backend", "cpu")[1].splitlines()
    station = serve()
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(station.inspect, paths * 12)
        assert station.ask("/v1/bundles/bundle/reload", b"")[0] == 200
        next(own_bundle.glob("state*")).write_bytes(b"damaged")
        code, refusal = station.ask("/v1/bundles/bundle/reload", b"")
        assert code == 409 and "truncated or altered" in refusal["detail"]
        answers = [*answers, station.inspect(paths[0])]
    assert [(code, timeless(record)) for code, record in answers] == [
        (200, timeless(json.loads(line))) for line in lines * 12 + lines[:1]
    ]
    station.process.kill()
    station.process.wait()
    rows = recorded(ncedge, station)
    assert sorted((row["source"], float(row["score"])) for row in rows) == sorted(
        (r["source"], r["score"]) for _, r in answers
    )


def test_bad_requests_are_refused_and_survived(serve, good_image, bundle, tmp_path):
    station = serve(shutil.copytree(bundle, tmp_path / "other"), "--max-upload", 1, "--queue", 1)
    code, record = station.ask("/v1/inspect", good_image.read_bytes()[:9000])
    assert (code, record["verdict"]) == (422, "error") and "truncated" in station.status()["faults"]["input"]
    assert station.ask("/v1/inspect", b"", content_length="2000000")[0] == 413
    assert station.ask("/v1/inspect", b"", origin="http://elsewhere.example")[0] == 403
    assert station.ask("/v1/status", host="elsewhere.example")[0] == 403
    assert station.ask("/v1/inspect?bundle=nope", b"x")[0] == 404
    with socket.create_connection(("127.0.0.1", station.port)) as slow:
        slow.sendall(b"POST /v1/inspect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
        eventually(lambda: station.ask("/v1/inspect", b"")[0] == 503)
    assert station.ask("/v1/bundles/other/select", b"")[0] == 200
    eventually(lambda: station.inspect(good_image)[0] == 200)
    assert station.status()["faults"] == {}
    assert b'ncedge_verdicts_total{bundle="other",verdict="pass"} 1.0' in station.ask("/metrics")[1]
    assert "/v1/inspect" in station.ask("/openapi.json")[1]["paths"]


def test_tls_is_served_with_a_certificate_that_a_client_can_verify(own_bundle, tmp_path):
    port, trusted = free_port(), tmp_path / "data/tls/certificate.pem"
    options = ["--port", str(port), "--data", tmp_path / "data", "--backend", "cpu", "--token", "secret", "--tls"]
    with subprocess.Popen(
        [sys.executable, "-m", "ncedge", "serve", own_bundle, *options], stderr=subprocess.PIPE
    ) as run:
        try:
            assert any(line.startswith(b"Serving on https://") for line in run.stderr)
            context = ssl.create_default_context(cafile=trusted)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            with closing(HTTPSConnection("127.0.0.1", port, timeout=30, context=context)) as connection:
                connection.request("GET", "/v1/status", headers={"Authorization": "Bearer secret"})
                assert connection.getresponse().status == 200
            with pytest.raises((ConnectionError, HTTPException)):
                Client(run, port, None).ask("/health")
        finally:
            run.terminate()


def test_a_token_guards_everything_but_health_and_the_empty_page(serve):
    station = serve("--token", "secret")
    assert [station.ask(path)[0] for path in ("/", "/health", "/v1/status", "/metrics", "/v1/record.csv")] == [
        200,
        200,
        401,
        401,
        401,
    ]
    assert station.ask("/v1/inspect", b"x", authorization="Bearer wrong")[0] == 401
    assert station.ask("/v1/status", authorization="Bearer secret")[0] == 200


def test_a_full_disk_withholds_verdicts_until_there_is_room(serve, good_image):
    resource, station = pytest.importorskip("resource"), serve()
    resource.prlimit(station.process.pid, resource.RLIMIT_FSIZE, (1, -1))  # no file can grow
    code, record = station.inspect(good_image)
    assert (code, record["verdict"]) == (503, "error")
    assert station.ask("/health") == (503, {"status": "fault", "faults": ["record"]})
    resource.prlimit(station.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    assert station.inspect(good_image)[1]["verdict"] == "pass" and station.ask("/health")[0] == 200


def test_rejects_stay_under_their_quota_and_names_stay_text_in_the_csv(serve, ncedge, bad_image):
    station = serve("--quota", 1)
    for number in range(1, 6):
        station.inspect(bad_image, "=1+1")
        assert station.ask(f"/v1/parts/{number}/overlay.jpg")[0] == 200
    assert 0 < sum(path.stat().st_size for path in station.data.glob("rejects/*")) <= 1e6
    assert station.mark(1, "good")[0] == 404
    assert {row["source"] for row in recorded(ncedge, station)} == {"'=1+1"}
    assert station.ask("/v1/record.csv")[1].decode() == ncedge("record", station.data)[1]


def test_the_record_is_searched_and_never_cut_short_without_a_word(serve, good_image, bad_image):
    station = serve()
    for serial, image in (("A", good_image), ("B", bad_image), ("A", bad_image)):
        station.ask(f"/v1/inspect?serial={serial}", image.read_bytes())

    def numbers(query):
        rows = list(csv.reader(io.StringIO(station.ask(f"/v1/record.csv?{query}")[1].decode())))[1:]
        assert [part["number"] for part in station.ask(f"/v1/parts?{query}")[1]] == [int(row[0]) for row in rows[::-1]]
        return "".join(row[0] for row in rows)

    queries = ("serial=A", "serial=A&verdict=reject", "serial=C", "product=plate&before=3", "until=2020-01-01")
    assert list(map(numbers, queries)) == ["13", "3", "", "12", ""]
    assert [station.ask(f"/v1/record.csv?{query}")[0] for query in ("sn=A", "verdict=bad", "since=today")] == [422] * 3
    with closing(sqlite3.connect(station.data / "record.sqlite")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with (station.data / "record.sqlite").open("r+b") as file:
        file.seek(4096)
        file.write(bytes(4096))
    code, answer = station.ask("/v1/record.csv")
    assert code == 500 and "record.sqlite: database disk image is malformed" in answer["detail"]


@pytest.mark.slow
def test_a_plc_gets_one_verdict_per_trigger_and_never_a_pass_from_a_lost_camera(serve, good_image, bad_image):
    plc, port, picture = Plc(), free_port(), [good_image]
    with camera(port, picture):
        source = f"http://me:secret@127.0.0.1:{port}/"
        station = serve("--source", source, "--delay", 0.05, "--modbus", plc.port, "--stall", 1, "--hold", 60)
        first = eventually(
            lambda: (found := plc.cycle(1 + plc.read()["trigger"]))["verdict"] == VERDICTS["pass"] and found
        )
        assert (first["busy"], first["fault"]) == (0, 0) and first["score"] < 1000
        assert plc.write(1, register=3) != 0  # the verdict is not the PLC's to write
        picture[0] = bad_image
        time.sleep(0.5)
        second = plc.cycle(100)
        assert (second["verdict"], second["number"]) == (VERDICTS["reject"], first["number"] + 1)
        assert second["heartbeat"] != first["heartbeat"]
        picture[0] = good_image
        time.sleep(0.5)
        assert plc.cycle(101)["verdict"] == VERDICTS["pass"]
    eventually(lambda: plc.read()["fault"] & 1)
    assert plc.read()["verdict"] == VERDICTS["error"] and station.ask("/health")[0] == 503
    assert (late := plc.cycle(102))["verdict"] == VERDICTS["error"] and late["fault"] == 0b1001
    assert "secret" not in json.dumps(station.status())
    with camera(port, picture):
        eventually(lambda: station.ask("/health")[0] == 200)
        assert plc.read()["verdict"] == VERDICTS["error"] and plc.cycle(103)["verdict"] == VERDICTS["pass"]


@pytest.mark.slow
def test_an_old_pass_is_never_read_as_a_new_one(serve, good_image, tmp_path):
    plc = Plc()
    (inbox := tmp_path / "inbox").mkdir()
    station = serve("--source", inbox, "--modbus", plc.port, "--timeout", 30, "--hold", 2)
    shutil.copy(good_image, inbox / "early.png")
    eventually(lambda: station.status()["verdicts"])
    plc.write(7)
    station.inspect(good_image)
    assert plc.read().items() >= {"busy": 1, "answered": 0, "verdict": 0}.items()
    shutil.copy(good_image, inbox / "part.png")
    eventually(lambda: plc.read()["verdict"] == VERDICTS["pass"])
    eventually(lambda: plc.read()["verdict"] == VERDICTS[None])


@pytest.mark.slow
def test_mqtt_survives_its_broker_and_leaves_a_will(serve, bad_image):
    port = free_port()
    with broker(port) as (_, messages):
        station = serve("--mqtt", f"mqtt://127.0.0.1:{port}/line")
        eventually(
            lambda: (
                messages.get("line/status") == {"online": True, "faults": {}, "drift": {}, "time": ANY, "client": ANY}
            )
        )
        before = timestamp()
        answer = station.ask("/v1/inspect?serial=SN7", bad_image.read_bytes())[1]
        message = eventually(lambda: messages.get("line/result"))
        assert message == message | {"number": 1, "bundle": "bundle", "serial": "SN7", **answer}
        assert before <= message["time"] <= timestamp() and message == station.ask("/v1/parts/1")[1]
    eventually(lambda: "broker" in station.status()["faults"])
    assert station.inspect(bad_image)[0] == station.ask("/health")[0] == 200
    with broker(port) as (_, messages):
        eventually(lambda: messages.get("line/status", {}).get("online"))
        station.process.kill()
        eventually(lambda: messages["line/status"] == {"online": False})
        assert "line/result" not in messages


@pytest.mark.slow
def test_a_pass_that_a_frozen_broker_delivers_late_says_when_it_was_given(serve, good_image):
    with broker(port := free_port()) as (mosquitto, messages):
        station = serve("--mqtt", f"mqtt://127.0.0.1:{port}/line")
        eventually(lambda: messages.get("line/status", {}).get("online"))
        mosquitto.send_signal(signal.SIGSTOP)
        assert station.ask("/v1/inspect?serial=SN8", good_image.read_bytes())[1]["verdict"] == "pass"
        answered = timestamp()
        time.sleep(1)
        assert "line/result" not in messages
        mosquitto.send_signal(signal.SIGCONT)
        late = eventually(lambda: messages.get("line/result"))
        assert late["serial"] == "SN8" and late["time"] <= answered


@pytest.mark.slow
def test_a_station_does_not_inspect_its_own_pictures_in_the_watched_folder(serve, good_image, bad_image, tmp_path):
    station = serve("--source", tmp_path)
    assert station.data.is_relative_to(tmp_path)
    shutil.copy(bad_image, tmp_path / "bad.png")
    eventually(lambda: station.ask("/v1/parts/1/overlay.jpg")[0] == 200)
    assert station.mark(1, "good")[0] == 200
    shutil.copy(good_image, last := tmp_path / "good.png")
    eventually(lambda: station.ask("/v1/parts")[1][0]["source"] == str(last))
    assert [part["verdict"] for part in station.ask("/v1/parts")[1]] == ["pass", "reject"]
