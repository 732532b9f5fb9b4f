"""The names that users' programs rely on. A release may add to these lists, and never takes from them."""

import inspect
import json
from dataclasses import fields

import pytest
import typer

import ncedge as package
from ncedge import cli

SIGNATURES = {
    "Inspector": "bundle backend * precision review min_region",
    "Inspector.inspect": "self image",
    "Inspector.inspect_batch": "self images",
    "Inspector.close": "self",
    "Result.heatmap": "self",
    "Result.to_dict": "self",
    "train": "images output * preset config backbone false_reject seed ignore roi smallest_defect count counter "
    "free_pose defects keep_suspects device force",
    "Model": "folder",
    "Model.update": "self images * defects new_products keep_suspects device",
    "Model.rollback": "self",
    "Model.export": "self output * target precision batch standalone force",
    "evaluate": "bundle dataset * report backend precision",
    "Figures.to_dict": "self",
}
PROPERTIES = {"Inspector": "backend precision device", "Model": "products"}
RESULT = "source verdict score branches axis reason product regions counts instances latency_ms"
COMMANDS = {
    "demo": "",
    "train": "--output -o --preset --config --backbone --false-reject --seed --ignore --roi --smallest-defect "
    "--count --counter --free-pose --defects --keep-suspects --device --force",
    "update": "--rollback --defects --device --no-new-products --keep-suspects",
    "export": "--output -o --target --precision --batch --standalone --force",
    "build": "--backend --precision",
    "calibrate": "--false-reject --defects --force --limit --review --min-region --backend",
    "run": "--json --overlays --watch --frames --stall --backend --precision --review --min-region",
    "eval": "--json --report --backend --precision",
    "bench": "--json --runs --warmup --budget --pytorch --backend --precision",
    "serve": "--host --port --token --source --stall --data --quota --max-upload --queue --modbus --timeout --hold "
    "--mqtt --backend --precision --review --min-region",
    "gpu-check": "--output -o --runs",
    "record": "",
    "info": "--json",
}
JSON_FIELDS = {
    "run {bundle} {image}": RESULT,
    "eval {bundle} {plate}": "good defective errors image_auroc image_ap pixel_auroc pixel_ap aupro false_rejects "
    "false_reject_rate escapes escape_rate reviews defects branches backend precision",
    "bench {bundle} --runs 1 --warmup 0": "backend device precision power_mode images batch runs p50_ms p95_ms p99_ms "
    "max_ms stages images_per_second frames_per_second peak_memory_mb",
    "info": "ncedge backends workstation presets",
    "info {model}": "kind format parts ncedge preset config geometry products previous_products checksum engines",
    "info {bundle}": "kind format parts ncedge preset config geometry products model graph_key branches precision "
    "batch review min_region checksum engines",
}


def missing(names, found):
    return [name for name in names.split() if name not in found]


def public(dotted):
    first, *rest = dotted.split(".")
    assert first in package.__all__
    return getattr(getattr(package, first), *rest) if rest else getattr(package, first)


@pytest.mark.parametrize("name", SIGNATURES)
def test_python_calls_keep_their_arguments(name):
    parameters = inspect.signature(public(name)).parameters
    positional, _, keywords = SIGNATURES[name].partition("*")
    assert [key for key, each in parameters.items() if each.kind != each.KEYWORD_ONLY] == positional.split()
    assert not missing(keywords, parameters)


def test_python_classes_keep_their_attributes():
    assert issubclass(package.NcedgeError, Exception)
    assert not missing(RESULT, [field.name for field in fields(package.Result)])
    assert [field.name for field in fields(package.Region)][:3] == ["box", "area", "peak"]
    assert not missing(JSON_FIELDS["eval {bundle} {plate}"], [field.name for field in fields(package.Figures)])
    report = "learned new_products limit_change unreadable strays suspects lessons set_aside contact_sheet"
    assert not missing(report, vars(package.Report()))
    for name, properties in PROPERTIES.items():
        assert not missing(properties, dir(public(name)))


@pytest.mark.parametrize("name", COMMANDS)
def test_commands_keep_their_options(name):
    command = typer.main.get_command(cli.app).commands[name]
    assert not missing(COMMANDS[name], [option for parameter in command.params for option in parameter.opts])


@pytest.mark.parametrize("command", JSON_FIELDS)
def test_json_keeps_its_fields(ncedge, command, model, bundle, plate, good_image):
    words = [word.format(model=model, bundle=bundle, plate=plate, image=good_image) for word in command.split()]
    assert not missing(JSON_FIELDS[command], json.loads(ncedge(*words, "--json")[1]))
