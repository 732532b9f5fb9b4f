"""What the install recipes must keep to, since no test can run them on their machines."""

from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("recipe", ["docs/deployment.md", "deploy/Dockerfile.jetson"])
def test_pip_is_upgraded_before_ncedge_is_installed_on_a_jetson(recipe):
    after_venv = (ROOT / recipe).read_text().partition("--system-site-packages")[2]
    assert "--upgrade pip" in after_venv[: after_venv.index("[gpu,station")]


def test_the_service_may_use_a_gpu_and_is_always_restarted():
    lines = (ROOT / "deploy/ncedge.service").read_text().splitlines()
    unit = dict(line.split("=", 1) for line in lines if "=" in line and not line.startswith("#"))
    assert unit["SupplementaryGroups"] == "video render"
    assert not {"DynamicUser", "NoNewPrivileges", "PrivateDevices"} & set(unit)  # each keeps CUDA from its devices
    assert (unit["Restart"], unit["StartLimitIntervalSec"]) == ("always", "0")


def test_a_container_has_every_connection_and_is_restarted():
    for name in ("Dockerfile.jetson", "Dockerfile.x86"):
        assert '"/src[gpu,station,genicam,opcua,ethernet-ip,s7,gpio]"' in (ROOT / "deploy" / name).read_text()
    assert (
        yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["station"]["restart"] == "unless-stopped"
    )


def gpu_extra(machine, python):
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]
    environment = {"platform_machine": machine, "python_version": python}
    wanted = map(Requirement, project["optional-dependencies"]["gpu"])
    return [each for each in wanted if not each.marker or each.marker.evaluate(environment)]


@pytest.mark.parametrize(("python", "refused"), [("3.10", {"cuda-bindings", "numpy"}), ("3.12", set())])
def test_the_gpu_extra_suits_each_jetpack(python, refused):
    extra, newest = gpu_extra("aarch64", python), {"cuda-bindings": "13.0", "numpy": "2.0", "pycuda": "2026.1"}
    assert {each.name for each in extra if newest[each.name] not in each.specifier} == refused


@pytest.mark.parametrize(("python", "extras"), [("3.10", set()), ("3.12", {"cuda", "cudnn"})])
def test_onnx_runtime_brings_cudnn_unless_it_would_replace_pytorchs(python, extras):
    assert {name for each in gpu_extra("x86_64", python) for name in each.extras} == extras
