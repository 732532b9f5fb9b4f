"""Pretrained weights come from the revision that was measured."""

import pytest

from ncedge.models import weights
from ncedge.settings.loading import load_config


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The revision of each file that is downloaded."""
    revisions = []

    def download(_source, name, revision):
        revisions.append(revision)
        (tmp_path / name).touch()
        return str(tmp_path / name)

    monkeypatch.setattr(weights, "hf_hub_download", download)
    return revisions


@pytest.mark.parametrize("preset", ["default", "fast"])
def test_every_file_of_a_presets_encoder_is_of_one_commit(asked, preset):
    for source in load_config(preset).used_encoders.values():
        asked.clear()
        weights.fetch(source, tokenizer=True)
        (revision,) = set(asked)
        assert len(bytes.fromhex(revision)) == 20


def test_another_model_comes_from_its_main_branch(asked):
    weights.fetch("someone/something")
    assert set(asked) == {None}
