"""Nothing is lost, and nothing damaged is used."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ncedge import Inspector, NcedgeError
from ncedge.datasets.folders import images_in
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import MANIFEST, drafting, json_digest, read_manifest
from ncedge.runtime.bundle import Bundle


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.parametrize("pattern", ["graph-fp32*", "graph-int8*", "state*", "probes*", MANIFEST])
@pytest.mark.parametrize("harm", [lambda data: data[:-9], lambda data: data.replace(b"6", b"7", 1)])
def test_a_damaged_bundle_is_refused_by_name(own_bundle, pattern, harm):
    (path,) = own_bundle.glob(pattern)
    path.write_bytes(harm(path.read_bytes()))
    with pytest.raises(NcedgeError, match=path.name):
        Inspector(own_bundle)


def test_a_damaged_model_is_refused_by_name(own_model):
    (weights,) = own_model.glob("encoder-vit*/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(NcedgeError, match=weights.parent.name):
        read_manifest(own_model, ModelManifest)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest.update(format=99), "format 99.*upgrade"),
        (
            lambda manifest: manifest["parts"]["state"].update(path="../state-0123456789ab.safetensors"),
            "parts.state.path",
        ),
        (lambda manifest: manifest["parts"]["state"].update(path="/state-0123456789ab"), "parts.state.path"),
    ],
)
def test_a_newer_format_or_an_outside_path_is_refused(own_bundle, edit, message):
    manifest = Bundle.open(own_bundle).manifest.document()
    edit(manifest)
    (own_bundle / MANIFEST).write_text(json.dumps(manifest | {"checksum": json_digest(manifest)}))
    with pytest.raises(NcedgeError, match=message):
        Inspector(own_bundle)


def rewrite(folder, edit):
    """Change a manifest as another release might have written it, and return its checksum."""
    stored = json.loads((folder / MANIFEST).read_text())
    del stored["checksum"]
    edit(stored)
    (folder / MANIFEST).write_text(json.dumps(stored | {"checksum": json_digest(stored)}))
    return json_digest(stored)


def test_a_manifest_spells_out_defaults_and_keeps_its_checksum_when_a_release_adds_a_setting(own_bundle):
    assert rewrite(own_bundle, lambda _: None) == Bundle.open(own_bundle).manifest.checksum
    assert rewrite(own_bundle, lambda stored: stored.pop("region_filter")) == Bundle.open(own_bundle).manifest.checksum


def test_a_bundle_does_not_depend_on_training_settings(bundle, tmp_path):
    assert "config" not in json.loads((bundle / MANIFEST).read_text())
    old = shutil.copytree(Path(__file__).parents[1] / "releases/format-1", tmp_path / "old")
    rewrite(
        old / "bundle",
        lambda stored: (stored["config"].update(new=1), stored["config"]["branches"]["pc"].update(new=1)),
    )
    assert Inspector(old / "bundle", "cpu").inspect(old / "images/good.png").verdict == "pass"


@pytest.mark.slow
def test_only_what_a_manifest_named_is_deleted(ncedge, own_model, own_bundle, plate):
    names = (
        "backup-202612261330/notes.txt",
        "state-0123456789ab.safetensors",
        "engines/notes.txt",
        "triton/other/config.pbtxt",
    )
    for path in (mine := [folder / name for folder in (own_model, own_bundle) for name in names]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    (stale := own_bundle / "engines/tensorrt-10.3-orin-fp16-0123456789ab.engine").touch()
    rewrite(own_bundle, lambda stored: stored["families"][0].update(graph_key="another"))
    for image in images_in(plate / "test/good")[:2]:
        assert ncedge("update", own_model, image, "--keep-suspects")[0] == 0
    assert ncedge("export", own_model, "-o", own_bundle, "--force", "--precision", "fp32")[0] == 0
    assert ncedge("calibrate", own_bundle, "--review", 0.9)[0] == 0
    assert [path.read_text() for path in mine] == ["mine"] * 8
    assert len(list(own_model.glob("state-*"))) == 3  # the present one, the previous one and mine
    assert not stale.exists() and not list(own_bundle.glob("graph-int8*"))


def test_the_folder_is_synced_before_and_after_its_manifest_is_replaced(own_bundle, monkeypatch):
    seen, before = [], Bundle.open(own_bundle).manifest

    def fsync(descriptor):
        if os.path.samestat(os.fstat(descriptor), own_bundle.stat()):
            seen.append(Bundle.open(own_bundle).manifest.min_region)

    monkeypatch.setattr(os, "fsync", fsync)
    with drafting(own_bundle) as draft:
        draft.commit(before.model_copy(update={"min_region": 5}))
    assert seen == [0, 5]


def test_a_link_out_of_the_folder_is_refused(own_bundle, tmp_path):
    (state,) = own_bundle.glob("state*")
    state.symlink_to(shutil.move(state, tmp_path))
    with pytest.raises(NcedgeError, match="outside"):
        Inspector(own_bundle)


def test_output_replaces_only_our_own_folder_and_only_when_asked(ncedge, plate, tiny_yaml, own_model, own_bundle):
    (own_model / "notes.txt").write_text("mine")
    arguments = ("train", *images_in(plate / "train")[:10], "--config", tiny_yaml, "-o")
    for folder, options, message in [
        (own_model, (), "--force"),
        (own_bundle, ("--force",), "not an ncedge model"),
        (plate, ("--force",), "not an ncedge model"),
    ]:
        before = contents(folder)
        status, _, err = ncedge(*arguments, folder, *options)
        assert status == 1 and message in err and contents(folder) == before
    assert ncedge(*arguments, own_model, "--force")[0] == 0
    assert read_manifest(own_model, ModelManifest).products[0].images == 10
    assert (own_model / "notes.txt").read_text() == "mine" and len(list(own_model.glob("state*"))) == 1


@pytest.mark.parametrize(
    "failure",
    [
        OSError(errno.ENOSPC, "No space left on device"),
        OSError(errno.EROFS, "Read-only file system"),
        KeyboardInterrupt(),
    ],
)
def test_a_failed_write_leaves_nothing_behind(
    ncedge, plate, tiny_yaml, own_model, own_bundle, tmp_path, monkeypatch, failure
):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise failure

    before = contents(tmp_path)
    monkeypatch.setattr(Path, "write_bytes", write_half)
    for command in (
        ("train", *images_in(plate / "train")[:10], "--config", tiny_yaml, "-o", tmp_path / "new"),
        ("update", own_model, plate / "test/good", "--keep-suspects"),
        ("export", own_model, "-o", own_bundle, "--force"),
        ("calibrate", own_bundle, "--review", 0.9),
        ("run", own_bundle, plate / "test/good", "--overlays", tmp_path / "overlays"),
    ):
        status, _, err = ncedge(*command)
        assert status != 0 and getattr(failure, "strerror", "") in err
        assert isinstance(failure, KeyboardInterrupt) or (
            f"error: {tmp_path}" in err and ".tmp" not in err and "staging" not in err
        )
        assert contents(tmp_path) == before and not (tmp_path / "new").exists()


# Rewrites a folder as every command does, and dies without cleaning up at the n-th change to the disk.
CRASH = """
import os, sys
from pathlib import Path
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import drafting, read_manifest

source, target, steps = Path(sys.argv[1]), Path(sys.argv[2]), iter(range(int(sys.argv[3])))
manifest = read_manifest(source, ModelManifest)
changes = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
sys.addaudithook(lambda event, _: event in changes and next(steps, None) is None and os._exit(9))
with drafting(target) as draft:
    with draft.part("state", ".safetensors") as path:
        path.write_bytes(b"new")
    with draft.part("encoder-vit") as path:
        path.mkdir()
        (path / "a").write_bytes(b"a"), (path / "b").write_bytes(b"b")
    draft.commit(manifest.model_copy(update={"parts": draft.parts, "preset": "new"}))
"""


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.slow
def test_a_kill_at_any_step_leaves_the_old_folder_or_the_new(model, tmp_path, exists):
    seen = []
    for step in range(99):
        target = shutil.copytree(model, tmp_path / str(step)) if exists else tmp_path / str(step)
        status = subprocess.run([sys.executable, "-c", CRASH, model, target, str(step)]).returncode
        seen.append(read_manifest(target, ModelManifest).preset if target.exists() else None)
        if status == 0:
            break
        assert status == 9
    assert set(seen) == {"default" if exists else None, "new"} and seen[-1] == "new"


def test_outputs_can_be_read_by_other_users(model, bundle):
    os.umask(umask := os.umask(0))
    assert read_manifest(bundle, BundleManifest)
    for path in (model, bundle, *model.rglob("[!.]*"), *bundle.rglob("[!.]*")):
        assert path.stat().st_mode & 0o044 == 0o044 & ~umask, path
