"""The names that came with marking, the sign-off report and the operator's page. A release never takes from them."""

import inspect
import json

import pytest
import typer

import ncedge as package
from ncedge import cli
from ncedge.station.marks import FOLDERS
from tests.releases.test_public_surface import RESULT, missing

COMMANDS = {"mark": "--output -o --port --no-browser", "eval": "--previous"}
PREVIOUS = "false_rejects escapes reviews errors changed"
CHANGE = "source label verdict score previous_verdict previous_score"
MARK_ROUTE = "/v1/parts/{number}/mark"


@pytest.mark.parametrize("name", COMMANDS)
def test_commands_keep_their_options(name):
    command = typer.main.get_command(cli.app).commands[name]
    assert not missing(COMMANDS[name], [option for parameter in command.params for option in parameter.opts])


def test_an_evaluation_keeps_its_results_and_its_comparison(ncedge, bundle, own_bundle, plate):
    assert "previous" in inspect.signature(package.evaluate).parameters
    ncedge("calibrate", own_bundle, "--limit", 0.3)
    record = json.loads(ncedge("eval", bundle, plate, "--previous", own_bundle, "--json", "--backend", "cpu")[1])
    assert not missing(f"{RESULT} label", record["results"][0])
    assert not missing(PREVIOUS, record["previous"]) and not missing(CHANGE, record["previous"]["changed"][0])


def test_marks_keep_their_route_and_their_folders(serve):
    assert not missing("put delete", serve().ask("/openapi.json")[1]["paths"][MARK_ROUTE])
    assert FOLDERS == {"good": "false-rejects", "defect": "defects"}
