"""A station in this process, and one started from a station file."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
import yaml

from ncedge.sources.opening import open_source
from ncedge.station.settings import from_bundles
from ncedge.station.station import Station
from ncedge.station.supervisor import Supervisor
from tests.peers import Client, eventually, free_port


@pytest.fixture
def running(bundle, tmp_path):
    """Starts a station with its threads, but with no network. Starting another stops the first."""
    with ExitStack() as stack:

        def start(source=None, bundles=(bundle,), supervised=True, products=None, **options):
            stack.close()
            options = {"data": tmp_path / "data", "backend": "cpu", "timeout": 30, "hold": 60} | options
            settings = from_bundles(bundles, source and str(source), **options)
            station = Station(
                settings.model_copy(update={"products": products, "accepts": {}}) if products else settings
            )
            stack.callback(station.close)
            if source:
                camera = settings.cameras["camera"]
                station.sources["camera"] = open_source(camera, settings.stall, triggered=True, watch="new")
            if supervised:
                station.supervisor = Supervisor(station)
                stack.callback(station.supervisor.close)
            return station

        yield start


@pytest.fixture
def serve_file(tmp_path, monkeypatch):
    """Starts `ncedge serve` on a station file with these keys. `prelude` is Python that runs in its process first."""
    monkeypatch.setenv("PYLON_CAMEMU", "2")
    processes = []

    def start(prelude="", **keys):
        port, file = free_port(), tmp_path / "station.yaml"
        file.write_text(yaml.safe_dump({"data": "data", "backend": "cpu", **keys}, sort_keys=False))
        command = [sys.executable, "-c", f"{prelude}\nfrom ncedge.cli import main\nmain()", "serve", file]
        processes.append(subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.PIPE, text=True))
        client = Client(processes[-1], port, tmp_path / "data")
        eventually(lambda: client.process.poll() is not None or client.ask("/health"), 60)
        return client

    yield start
    for process in processes:
        if process.poll() is None:
            process.terminate()
            errors = process.communicate(timeout=30)[1]
            assert process.returncode == 0 and "Traceback" not in errors, errors
