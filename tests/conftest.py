"""Most tests run on tiny encoders with random weights, and every image is drawn by the tests."""

import logging
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from subprocess import CompletedProcess
from types import SimpleNamespace

import cv2
import pytest
import timm
import torch
import yaml
from filelock import FileLock
from hypothesis import settings
from transformers import Dinov2Config, Dinov2Model

from ncedge import Inspector, NcedgeError, cli, train
from ncedge.demo.tour import draw_data_set
from ncedge.export.exporter import export
from ncedge.imaging.decoding import write_image
from ncedge.models.weights import fetch
from ncedge.runtime.backends import engines, race
from ncedge.runtime.pipeline import Pipeline
from ncedge.settings.loading import load_config
from tests.drawn import paint
from tests.peers import Client, eventually, free_port, program
from tests.simulation import gpu as simulated_gpu
from tests.simulation import tensorrt as simulated_tensorrt

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# A shell starts background jobs with Ctrl-C ignored, and the servers that tests stop with it would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ[race.SWITCH] = "0"  # or this machine's load could decide which graph a test runs


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    for module in (engines, race):
        monkeypatch.setattr(module, "user_cache_path", lambda _: tmp_path / "user-cache")


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """A folder that all of a run's workers share."""
    own = tmp_path_factory.getbasetemp()
    (folder := (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "workshop").mkdir(exist_ok=True)
    return folder


def made_once(path, make):
    """By the first worker that needs it."""
    with FileLock(f"{path}.lock"):
        if not path.exists():
            make(path)
    return path


@pytest.fixture(scope="session")
def tiny_yaml(workshop):
    """The default preset as it ships, but for tiny random encoders and sizes to match."""
    return made_once(workshop / "tiny.yaml", _write_tiny_settings)


def _write_tiny_settings(file):
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 112}
    Dinov2Model(Dinov2Config(**sizes)).save_pretrained(file.with_name("vit"))
    timm.models._hub.save_for_hf(
        timm.create_model("test_resnet", zero_init_last=False), file.with_name("cnn"), safe_serialization=True
    )
    tiny = {
        "encoders": {"vit": "vit", "cnn": "cnn"},
        "patches": 108,
        "branches": {"pc": {"rows": 512, "dimensions": 32}, "pc-fine": {"rows": 512, "dimensions": 16}},
    }
    file.write_text(yaml.safe_dump(tiny, sort_keys=False))


@pytest.fixture(scope="session")
def plate(workshop):
    def draw(root):
        draw_data_set(root, training=30, good=4, per_defect=1)
        write_image(root / "test/paint/000.png", paint(cv2.imread(str(root / "test/good/001.png")), 220, 170))

    return made_once(workshop / "plate", draw)


@pytest.fixture(scope="session")
def good_image(plate):
    return plate / "train/good/003.png"


@pytest.fixture(scope="session")
def bad_image(plate):
    """A defect so blatant that random weights see it."""
    return plate / "test/paint/000.png"


@pytest.fixture(scope="session")
def model(workshop, plate, tiny_yaml):
    return made_once(workshop / "model", lambda folder: train(plate, folder, config=tiny_yaml))


@pytest.fixture(scope="session")
def bundle(workshop, model):
    return made_once(workshop / "bundle", partial(export, model))


@pytest.fixture(scope="session")
def float_model(workshop, plate, tiny_yaml):
    """As the papers' presets compute, so that backends can be held to PyTorch within 0.1%."""
    settings = made_once(workshop / "float.yaml", lambda file: file.write_text(tiny_yaml.read_text() + "int8: false\n"))
    return made_once(workshop / "float-model", lambda folder: train(plate, folder, config=settings))


@pytest.fixture(scope="session")
def float_bundle(workshop, float_model):
    return made_once(workshop / "float-bundle", partial(export, float_model))


@pytest.fixture
def own_model(model, tmp_path):
    return Path(shutil.copytree(model, tmp_path / "model"))


@pytest.fixture
def own_bundle(bundle, tmp_path):
    return Path(shutil.copytree(bundle, tmp_path / "bundle", ignore=shutil.ignore_patterns("engines")))


@pytest.fixture(scope="module")
def pipeline(bundle):
    with closing(Pipeline(bundle, "cpu")) as opened:
        yield opened


@pytest.fixture(scope="module")
def inspector(bundle):
    with Inspector(bundle, "cpu") as opened:
        yield opened


def need_weights(*names, tokenizer=False):
    try:
        for name in names:
            fetch(name, tokenizer)
    except NcedgeError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def real_weights():
    need_weights(*load_config().used_encoders.values())


@pytest.fixture
def ncedge(capfd, monkeypatch):
    """Run the command in this process, as `(status, stdout, stderr)`."""

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["ncedge", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capfd.readouterr()
        assert "Traceback" not in err and "NCEDGE_DEBUG" not in err, err
        return stop.value.code or 0, out, err

    monkeypatch.delenv("NCEDGE_DEBUG", raising=False)
    return run


@pytest.fixture
def said(monkeypatch):
    """The messages that ncedge logs."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    log = logging.getLogger("ncedge")
    monkeypatch.setattr(log, "handlers", [handler])
    log.setLevel(logging.INFO)
    return messages


@pytest.fixture
def simulation(monkeypatch):
    """Put the simulated GPU in place of pycuda, TensorRT and the engine builder."""
    gpu, faults, builds = simulated_gpu.Gpu(), {}, []
    modules = {
        "pycuda": SimpleNamespace(),
        "pycuda.driver": simulated_gpu.pycuda_driver(gpu),
        "cuda.bindings.driver": simulated_gpu.cuda_bindings(gpu),
        "tensorrt": simulated_tensorrt.tensorrt(gpu, faults),
    }
    for name, module in modules.items():
        module.__spec__ = ModuleSpec(name, None)
        monkeypatch.setitem(sys.modules, name, module)

    def build(command, **_):
        builds.append(command[4])
        Path(command[5]).write_bytes(simulated_tensorrt.plan(command[4], gpu))
        return CompletedProcess(command, 0, "")

    monkeypatch.setattr(engines, "subprocess", SimpleNamespace(run=build, PIPE=None, STDOUT=None))
    yield SimpleNamespace(gpu=gpu, faults=faults, builds=builds, modules=modules)
    assert not gpu.violations
    assert not gpu.stack, "a context was pushed and never popped"


@pytest.fixture
def serve(own_bundle, tmp_path):
    processes = []

    def start(*options):
        port, data = free_port(), tmp_path / "data"
        command = ["serve", own_bundle, "--port", port, "--data", data, "--backend", "cpu", *options]
        processes.append(
            subprocess.Popen([sys.executable, "-m", "ncedge", *map(str, command)], stderr=subprocess.PIPE, text=True)
        )
        client = Client(processes[-1], port, data)
        eventually(lambda: client.process.poll() is not None or client.ask("/health"))
        return client

    yield start
    for process in processes:
        process.terminate()
        errors = process.communicate(timeout=30)[1]
        assert process.returncode in (0, -9) and "Traceback" not in errors, errors


@pytest.fixture(scope="module")  # not longer: Playwright's event loop would be in the way of other tests' own
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program("chromium"))
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    yield browser.new_page()
    for context in browser.contexts:
        context.close()
