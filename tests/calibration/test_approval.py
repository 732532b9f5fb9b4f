"""A bundle is approved only if it judges its master parts rightly, and it keeps them."""

import shutil
from pathlib import Path

import pytest

from ncedge import Inspector, NcedgeError
from ncedge.calibration.approval import approval_of, approve
from ncedge.calibration.masters import Misjudged, stored_masters
from ncedge.calibration.stored_limits import set_limit
from ncedge.runtime.bundle import Bundle

RELEASES = Path(__file__).parents[1] / "releases"


def contents(folder):
    masters = stored_masters(Bundle.open(folder))
    return {quality: [path.read_bytes() for path in paths] for quality, paths in masters.items()}


def test_a_misjudged_master_changes_nothing(own_bundle, good_image, bad_image, tmp_path):
    (broken := tmp_path / "broken.png").write_text("no image")
    before = Bundle.open(own_bundle).manifest.checksum
    with pytest.raises(Misjudged, match=r"the bad part 003\.png gets the verdict pass") as refusal:
        approve(own_bundle, "Ann", [bad_image], [good_image, broken], "cpu")
    assert refusal.value.paths == [bad_image, good_image, broken]
    for by, bad, cause in ((" ", [], "name"), ("Ann", [bad_image] * 51, "at most 50")):
        with pytest.raises(NcedgeError, match=cause):
            approve(own_bundle, by, [], bad)
    assert Bundle.open(own_bundle).manifest.checksum == before


def test_masters_outlast_a_new_limit_and_the_approval_does_not(own_bundle, good_image, bad_image):
    approval = approve(own_bundle, "Zoë", [good_image], [bad_image, bad_image], "cpu")
    assert approval_of(Bundle.open(own_bundle)) == approval and (approval.by, approval.limits) == ("Zoë", {"plate": 1})
    masters = {"good": [good_image.read_bytes()], "bad": [bad_image.read_bytes()] * 2}
    set_limit(own_bundle, 0.2, {})
    assert contents(own_bundle) == masters and approval_of(Bundle.open(own_bundle)) is None
    with pytest.raises(Misjudged, match=r"the good part 01-003\.png gets the verdict reject"):
        approve(own_bundle, "Zoë", backend="cpu")
    assert approve(own_bundle, "Zoë", good=[], backend="cpu").limits == {"plate": 0.2}
    assert contents(own_bundle) == masters | {"good": []} and not list(own_bundle.glob("masters-good*"))
    set_limit(own_bundle, 0.2, {"min_region": 9})
    assert approval_of(Bundle.open(own_bundle)) is None


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_an_earlier_release_s_bundle_can_be_approved(release, tmp_path):
    folder, images = shutil.copytree(RELEASES / release / "bundle", tmp_path / "bundle"), RELEASES / release / "images"

    def score():
        with Inspector(folder, "cpu") as inspector:
            return inspector.inspect(images / "stain.png").score

    before = score()
    approval = approve(folder, "Ann", [images / "good.png"], [images / "cloth.png"], "cpu")
    assert approval_of(Bundle.open(folder)) == approval and score() == before
