"""Adding a kind of branch."""

import yaml

import ncedge as package
from ncedge.branches.registry import BRANCHES
from ncedge.settings.config import KINDS
from ncedge.settings.loading import load_config
from tests.branches.toy import Toy, ToySettings


def test_one_module_and_two_registry_lines_train_export_and_run(
    monkeypatch, plate, tiny_yaml, tmp_path, good_image, bad_image
):
    settings = yaml.safe_load(tiny_yaml.read_text())
    settings["encoders"] = {"vit": None, "cnn": str(tiny_yaml.parent / "cnn")}
    settings["branches"] = dict.fromkeys(load_config().branches) | {
        "mine": {"kind": "toy", "encoder": "cnn", "power": 2}
    }
    (tmp_path / "toy.yaml").write_text(yaml.safe_dump(settings))
    with monkeypatch.context() as patched:
        patched.setitem(KINDS, "toy", ToySettings)
        patched.setitem(BRANCHES, "toy", Toy)
        model = package.train(plate, tmp_path / "model", config=tmp_path / "toy.yaml")
        bundle = model.export(tmp_path / "bundle", target="onnx", precision="fp32")
    good, bad = package.Inspector(bundle, "cpu").inspect_batch([good_image, bad_image])  # a station needs no registry
    assert (good.verdict, bad.verdict, list(bad.branches), bad.axis) == ("pass", "reject", ["mine"], "logical")
