"""The whole job from Python."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import ncedge as package
from ncedge import NcedgeError
from ncedge.datasets.folders import images_in


def test_the_whole_job_gives_what_the_commands_give(ncedge, plate, tiny_yaml, model, own_bundle, tmp_path):
    trained = package.train([str(path) for path in images_in(plate / "train")], tmp_path / "model", config=tiny_yaml)
    assert trained.products == trained.report.learned == {"plate": 30}
    assert (trained.folder / "manifest.json").read_text() == (model / "manifest.json").read_text()
    assert package.Model(str(trained.folder)).update(plate / "test/good", keep_suspects=True).learned == {"plate": 4}
    assert trained.products == {"plate": 34}
    trained.rollback()
    assert trained.export(str(own_bundle), force=True, target="onnx") == own_bundle

    figures = package.evaluate(own_bundle, str(plate), backend="cpu")
    printed = json.loads(ncedge("eval", own_bundle, plate, "--json", "--backend", "cpu")[1])
    assert 0.5 < figures.image_auroc == printed["image_auroc"] <= 1 and figures.to_dict().keys() == printed.keys()
    listed = package.evaluate(own_bundle, {"good": plate / "test/good", "paint": images_in(plate / "test/paint")})
    assert (listed.good, listed.defective, listed.escapes) == (4, 1, 0)

    assert package.calibrate(str(own_bundle), limit=1.25).factors == {"plate": 1.25}
    weighed = package.calibrate(own_bundle, plate / "test/good", defects=plate / "test/paint", backend="cpu")
    assert weighed.factors == {"plate": 1.25}
    assert weighed.trade_off.mistakes(1) == (listed.false_rejects, listed.escapes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda at: package.train([], at.new), "empty"),
        (lambda at: package.train(np.zeros((9, 9)), at.new), "expected a path"),
        (lambda at: package.train(at.plate, at.new, roi=(1, 2)), "roi"),
        (lambda at: package.train(at.plate, at.new, config=at.tiny, device="tpu"), "no device 'tpu'"),
        (lambda at: package.train(at.plate, at.tiny / "model", config=at.tiny), "tiny.yaml"),
        (lambda at: package.Model(at.new), "no such folder"),
        (lambda at: package.Model(at.model).rollback(), "nothing to roll back"),
        (lambda at: package.Model(at.model).export(at.new, target="jetson"), "no target 'jetson'"),
        (lambda at: package.Model(at.model).export(at.new, batch=0), "1 to 64"),
        (lambda at: package.evaluate(at.model, at.plate), "needs an ncedge bundle"),
        (lambda at: package.calibrate(at.model, limit=1.1), "needs an ncedge bundle"),
        (lambda at: package.calibrate(at.new, limit=float("nan")), "from 0.01 to 100"),
        (lambda at: package.calibrate(at.new, review=2), "from 0 to 1"),
    ],
)
def test_every_mistake_is_an_ncedge_error(call, message, plate, tiny_yaml, model, tmp_path):
    with pytest.raises(NcedgeError, match=message):
        call(SimpleNamespace(plate=plate, tiny=tiny_yaml, model=model, new=tmp_path / "new"))


def test_the_interface_loads_no_pytorch():
    program = "import sys, ncedge; [getattr(ncedge, name) for name in ncedge.__all__]; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
