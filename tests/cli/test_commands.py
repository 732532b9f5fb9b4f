"""The commands as a contract, and what a user sees when something is wrong."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from ncedge import cli, errors
from ncedge.models import weights
from ncedge.settings.config import KINDS, Config
from tests.drawn import draw_plates

DOCS = Path(__file__).parents[2] / "docs"


def test_run_prints_the_result_record_and_goes_on_after_an_error(ncedge, bundle, good_image, bad_image, tmp_path):
    (broken := tmp_path / "broken.png").write_text("no image")
    status, out, _ = ncedge("run", bundle, good_image, broken, bad_image, "--json")
    good, error, bad = records = [json.loads(line) for line in out.splitlines()]
    assert status == 1 and [record["verdict"] for record in records] == ["pass", "error", "reject"]
    fields = {
        "source",
        "verdict",
        "score",
        "branches",
        "axis",
        "reason",
        "product",
        "regions",
        "counts",
        "instances",
        "pieces",
        "defect",
        "latency_ms",
    }
    assert all(set(record) == fields for record in records)
    assert (good["source"], good["regions"], good["product"]) == (str(good_image), [], "plate")
    assert error["score"] is None and "not an image" in error["reason"]
    assert bad["score"] > 1 > good["score"] and set(bad["regions"][0]) == {"box", "area", "peak"}


def test_rejects_are_no_failure_and_overlays_keep_equal_names_apart(ncedge, bundle, plate, tmp_path):
    status, out, err = ncedge("run", bundle, plate / "test", "--overlays", tmp_path / "out")
    assert status == 0 and len(out.splitlines()) == 11 and "reject" in err
    assert len(list(tmp_path.glob("out/*/00?.png.overlay.jpg"))) == 10


def test_a_file_name_cannot_control_the_terminal(ncedge, bundle, good_image, tmp_path):
    shutil.copy(good_image, tmp_path / "\x1b[2J[red]\n\udcff.png")
    out = ncedge("run", bundle, tmp_path)[1]
    assert "\\x1b[2J[red]\\n" in out and len(out.splitlines()) == 2


def test_bench_reports_every_stage_and_enforces_a_budget(ncedge, bundle, plate):
    record = json.loads(ncedge("bench", bundle, "--json", "--runs", 5, "--backend", "cpu")[1])
    assert (record["backend"], record["precision"], record["runs"]) == ("cpu", "int8", 5)
    assert list(record["stages"]) == ["decode", "preprocess", "model", "postprocess"]
    assert 0 < record["p50_ms"] <= record["p95_ms"] <= record["p99_ms"] <= record["max_ms"]
    status, _, err = ncedge("bench", bundle, plate / "test", "--runs", 2, "--budget", 0)
    assert status == 1 and "over the budget" in err


def test_bench_can_time_the_pytorch_model(ncedge, bundle, model):
    assert json.loads(ncedge("bench", bundle, "--pytorch", model, "--json", "--runs", 2)[1])["backend"] == "torch"


def test_a_station_needs_no_pytorch(bundle, model, plate, own_bundle, tmp_path):
    """The real commands, in a process to which the training libraries are absent."""
    program = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "timm", "transformers", "onnx", "sklearn", "scipy"]))
from ncedge import cli
assert not {"numpy", "cv2", "pydantic"} & set(sys.modules), "help must not wait for these"
import ncedge.station.server
for arguments in json.loads(sys.argv[1]):
    sys.argv[1:] = arguments
    try:
        cli.main()
    except SystemExit as stop:
        print("status", stop.code or 0)
"""
    commands = [
        ["--help"],
        ["info"],
        ["info", model],
        ["info", bundle, "--json"],
        ["build", bundle],
        ["run", bundle, plate / "test/good"],
        ["eval", bundle, plate, "--report", tmp_path / "r.html"],
        ["bench", bundle, "--runs", 2],
        ["calibrate", own_bundle, draw_plates(tmp_path / "more", 12, 1)],
        ["train", plate, "-o", tmp_path / "m"],
    ]
    arguments = json.dumps([[str(word) for word in command] for command in commands])
    child = subprocess.run([sys.executable, "-c", program, arguments], capture_output=True, text=True)
    assert re.findall(r"status (\d)", child.stdout) == ["0"] * 9 + ["1"], child.stderr
    assert child.stderr.endswith('pip install ".[train]"\n')


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("train {empty} -o {new}", 1, "holds no images"),
        ("train {new} -o {new}", 1, "no such file or folder"),
        ("train {junk} -o {new}", 1, "no image can be read"),
        ("train {image} -o {new} --config {tiny}", 1, "at least 10"),
        ("train {plate} -o {new} --config {typo}", 2, "the nearest is 'patches'"),
        ("train {plate} -o {new} --preset nope", 2, "no preset 'nope'"),
        ("train {plate} -o {new} --false-reject 5", 2, "false_reject"),
        ("train {plate} -o {new} --backbone {empty}", 1, "must hold config.json"),
        ("train {plate} -o {new} --config {tiny} --roi 500,0,99,99", 2, "lies outside"),
        ("train {plate} -o {new} --config {tiny} --ignore {image}", 2, "ignores everything"),
        ("train {plate} -o {new} --config {tiny} --count nut={image}:480,0,60,60", 2, "lies outside"),
        ("train {plate} -o {new} --count nut={image}", 2, "NAME=IMAGE:X,Y,W,H"),
        ("update {model}", 2, "either images"),
        ("update {model} --rollback", 1, "nothing to roll back"),
        ("export {bundle} -o {new}", 1, "needs an ncedge model"),
        ("run {model} {image}", 1, "needs an ncedge bundle"),
        ("run {new} {image}", 1, "no such folder"),
        ("run {bundle} {new}", 1, "no such file or folder"),
        ("run {bundle} {junk} --overlays {junk}/out", 2, "put them elsewhere"),
        ("eval {bundle} {empty}", 1, "no test images"),
        ("info {empty}", 1, "no manifest.json"),
        ("serve {bundle} --host 0.0.0.0", 2, "needs a token"),
        ("demo {junk}", 1, "in use"),
    ],
)
def test_a_mistake_gives_one_clear_message(
    ncedge, tmp_path, plate, good_image, tiny_yaml, model, bundle, command, status, message
):
    for folder in ("empty", "junk"):
        (tmp_path / folder).mkdir()
    (tmp_path / "junk/a.png").write_text("no image")
    (tmp_path / "typo").write_text("patchs: 100")
    places = {name: tmp_path / name for name in ("empty", "junk", "new", "typo")}
    places |= {"plate": plate, "image": good_image, "tiny": tiny_yaml, "model": model, "bundle": bundle}
    found, out, err = ncedge(*(word.format(**places) for word in command.split()))
    assert (found, out, err.count("error: ")) == (status, "", 1)
    assert message in err.splitlines()[-1] and not (tmp_path / "new").exists()


def test_weights_that_cannot_be_downloaded_give_advice(ncedge, plate, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(weights, "hf_hub_download", offline)
    status, _, err = ncedge("train", plate, "-o", tmp_path / "model")
    assert status == 1 and "cannot download the weights of facebook/dinov2-small" in err and "folder" in err


def test_a_missing_extra_gives_the_install_command(ncedge, model, tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: name != "tensorrt_rtx")
    assert 'pip install ".[rtx]"' in ncedge("export", model, "-o", tmp_path / "bundle", "--target", "rtx")[2]


def test_the_docs_name_every_command_option_and_setting():
    commands, settings = ((DOCS / name).read_text() for name in ("commands.md", "configuration.md"))
    manual = "\n## ".join(path.read_text() for path in sorted(DOCS.glob("*.md")))
    for name, command in typer.main.get_command(cli.app).commands.items():
        section = manual.split(f"## `{name}`")[1].split("\n## ")[0] + commands.split("\n## ")[0]
        options = [option for parameter in command.params for option in parameter.opts if option.startswith("--")]
        assert [option for option in options if option not in section] == [], name
    keys = [key for table in (Config, *KINDS.values()) for key in table.model_fields]
    assert [key for key in keys if f"`{key}" not in settings] == []
