"""The station's names that users' files and programs rely on. A release may add to these, and never takes away.

`format-2` holds a two-camera station's data in format 2, and what `ncedge record` printed for it. Never write it again.
"""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
import typer

from ncedge import cli
from ncedge.formats.record_search import find_part
from ncedge.sources.settings import CameraSettings
from ncedge.station.archive import Archive
from ncedge.station.faults import Faults
from ncedge.station.plc import modbus, registers
from ncedge.station.settings import OpcUaSettings, Settings
from tests.releases.test_public_surface import missing
from tests.releases.test_stored_formats import holds

COMMANDS = {
    "record": "--serial --since --until --product --verdict --json",
    "capture": "--output -o --frames --every --ask --stall",
    "cameras": "--json",
}
KEYS = {
    Settings: "cameras products host port token max_upload queue modbus opcua mqtt timeout hold stall hang data quota "
    "pass_quota record_quota picture_days record_days backend precision review min_region",
    CameraSettings: "source delay size rate exposure gain pixel_format trigger features",
    OpcUaSettings: "address user password trusted certificate key encrypted",
}
SEARCH = "serial since until product verdict kind mark after before"
PARAMETERS = {
    "post /v1/inspect": "source bundle serial trigger view",
    "post /v1/trigger": "serial bundle",
    "get /v1/latest.jpg": "view number",
    "get /v1/record.csv": SEARCH,
    "get /v1/parts": f"{SEARCH} limit",
    "get /v1/parts/{number}": "",
    "get /v1/parts/{number}/overlay.jpg": "view",
    "get /v1/parts/{number}/image": "view",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_commands_keep_their_options(name):
    parameters = typer.main.get_command(cli.app).commands[name].params
    assert not missing(COMMANDS[name], [option for each in parameters for option in each.opts])


@pytest.mark.parametrize("table", KEYS)
def test_the_station_file_keeps_its_keys(table):
    assert not missing(KEYS[table], table.model_fields)


def test_routes_keep_their_parameters(serve):
    paths = serve().ask("/openapi.json")[1]["paths"]
    for route, names in PARAMETERS.items():
        method, path = route.split()
        assert not missing(names, [each["name"] for each in paths[path][method]["parameters"]])


def test_the_plc_keeps_its_addresses_and_bits():
    assert (registers.REGISTERS[9], modbus.PRODUCT, modbus.SERIAL, modbus.TRIGGER) == ("product", 20, range(21, 53), 53)
    assert " ".join(registers._FAULTS[:7]) == "camera record input timeout backend product station"


def test_a_record_of_format_2_opens_whole(ncedge, tmp_path):
    release = shutil.copytree(Path(__file__).with_name("format-2"), tmp_path / "release")
    stored = [json.loads(line) for line in (release / "parts.jsonl").read_text().splitlines()]
    with closing(Archive(Settings(data=release / "station"), Faults())) as archive:
        assert archive.picture(find_part(archive.folder, 2), overlay=False).name == "0000000002.side.png"
    assert holds([json.loads(line) for line in ncedge("record", archive.folder, "--json")[1].splitlines()], stored)
    rows = (release / "record.csv").read_text("utf-8").splitlines()
    printed = ncedge("record", archive.folder)[1].splitlines()
    assert all(line.startswith(row) for line, row in zip(printed, rows, strict=True))
