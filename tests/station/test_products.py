"""Only the selected product passes, though a bundle may know several."""

import shutil

import pytest

import ncedge
from ncedge.datasets.folders import images_in
from ncedge.station.settings import Settings
from ncedge.station.station import Station
from tests.drawn import draw_cloth
from tests.station.test_faults import inspect

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cloth(tmp_path_factory):
    return images_in(draw_cloth(tmp_path_factory.mktemp("products") / "cloth", 12))


@pytest.fixture(scope="module")
def both(model, bundle, cloth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    (updated := ncedge.Model(shutil.copytree(model, folder / "model"))).update(cloth, new_products=True)
    updated.export(shutil.copytree(bundle, folder / "both"), force=True)
    return folder / "both"


def test_each_product_of_a_bundle_is_selected_by_its_name(running, both, good_image, cloth):
    station = running(bundles=[both], supervised=False)
    assert station.products.names == ["plate", "cloth"]
    assert [inspect(station, image).verdict for image in (good_image, cloth[0])] == ["pass", "reject"]
    station.trigger(1, product="cloth")
    wrong = inspect(station, good_image)
    assert (station.handshake().verdict, wrong.worst.result["verdict"]) == ("reject", "reject")
    assert wrong.result["reason"] == "wrong product: this is plate, but cloth is selected"
    assert inspect(station, cloth[0]).verdict == "pass"


def test_a_station_file_must_say_which_products_pass(both, good_image, cloth, tmp_path):
    keys = {"products": {"part": {"camera": both}}, "data": tmp_path, "backend": "cpu"}
    with pytest.raises(ncedge.NcedgeError, match="knows plate, cloth, and it is not clear which is the product part"):
        Station(Settings(**keys))
    station = Station(Settings(**keys, accepts={"part": ["plate", "cloth"]}))
    assert [inspect(station, image).verdict for image in (good_image, cloth[0])] == ["pass", "pass"]
    station.close()


def test_a_reload_lets_no_other_product_pass(running, bundle, own_bundle, both, good_image, cloth):
    def put(new):
        shutil.rmtree(own_bundle)
        shutil.copytree(new, own_bundle)

    station = running(bundles=[own_bundle], supervised=False)
    put(both)
    station.products.reload("bundle")
    assert [inspect(station, image).verdict for image in (good_image, cloth[0])] == ["pass", "reject"]
    station = running(bundles=[own_bundle], supervised=False)
    station.products.select("cloth")
    put(bundle)
    with pytest.raises(ncedge.NcedgeError, match="which is the product cloth"):
        station.products.reload("cloth")
    assert inspect(station, good_image).verdict == "reject"
