"""What `ncedge mark` does to the user's files, and whom it serves."""

import shutil
import threading

import numpy as np
import pytest

from ncedge import NcedgeError
from ncedge.datasets.masks import read_mask
from ncedge.imaging.decoding import write_image
from ncedge.settings.loading import load_config
from ncedge.studio.marking.routes import marking_server
from ncedge.studio.marking.settings_file import Drawing, SettingsFile
from ncedge.training.survey import Survey
from tests.peers import Client

AREA = {"box": (10, 20, 30, 40)}
TYPED = """\
# Für Linie 3
seed: 010
roi: [1, 2, 300, 200]  # the fixture
false_reject: 1e-2
branches:
  set-cnn: null
  count:
    kind: count
    encoder: vit
    max_instances: 8
    concepts:
      - nut
      - screw=images\\1.png:48,131,70,70
"""


@pytest.fixture(scope="module")
def survey(good_image):
    return Survey([good_image])


@pytest.fixture
def file(tmp_path, survey):
    return SettingsFile(tmp_path / "part.yaml", survey)


def place_example(good_image, path):
    path.parent.mkdir()
    return str(shutil.copy(good_image, path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_other_settings_and_comments_are_kept(file, good_image, tmp_path, encoding):
    place_example(good_image, tmp_path / "images/1.png")
    file.path.write_text(TYPED, encoding, newline="\r\n")
    before, drawing = load_config(file=file.path), file.drawing()
    assert drawing.concepts[1].image == str(tmp_path / "images/1.png")
    file.save(drawing.model_copy(update={"roi": (5, 6, 370, 280)}))
    assert load_config(file=file.path) == before.model_copy(update={"roi": (5, 6, 370, 280)})
    assert "# Für Linie 3" in file.path.read_text("utf-8") and "# the fixture" in file.path.read_text("utf-8")

    file.save(Drawing(roi=None, concepts=()))
    emptied = load_config(file=file.path)
    assert (emptied.roi, emptied.seed, [*emptied.branches]) == (None, 10, [*before.branches][:-1])


def test_the_file_can_move_with_its_images(file, good_image, tmp_path):
    file.path.write_text("# nothing yet")
    example = {"name": "null", "image": place_example(good_image, tmp_path / "a=b: c/1.png"), "box": (1, 2, 50, 60)}
    file.save(Drawing(concepts=[example], ignored={"areas": [AREA]}))
    moved = shutil.copytree(tmp_path, tmp_path / "moved")
    config = load_config(file=moved / "part.yaml")
    assert (config.ignore, file.path.read_text()[:14]) == (str(moved / "part.ignore.png"), "# nothing yet\n")
    assert [(each.name, each.image) for each in config.branches["count"].concepts] == [
        ("null", str(moved / "a=b: c/1.png"))
    ]


def test_a_painted_mask_is_added_to_and_never_replaced(file, tmp_path):
    painted = np.zeros((192, 256), np.uint8)
    painted[100:] = 255
    write_image(own := tmp_path / "part.ignore.png", painted)
    file.path.write_text(f"ignore: {own.name}")
    original = own.read_bytes()
    for _ in range(2):
        file.save(Drawing(ignored={"areas": [AREA], "painted": True}))
    assert file.drawing().ignored.model_dump() == {"areas": (AREA,), "painted": True}
    assert read_mask(tmp_path / "part.ignore-2.png").sum() == 184 * 512 + 30 * 40
    for areas in ([{"box": (100, 150, 70, 90)}], [AREA]):  # the paint under an area outlasts the area
        file.save(Drawing(ignored={"areas": areas, "painted": True}))
    assert read_mask(tmp_path / "part.ignore-2.png").sum() == 184 * 512 + 30 * 40
    file.save(Drawing(ignored={"areas": [AREA], "painted": False}))
    with pytest.raises(NcedgeError, match="took the painted mask out"):
        file.save(Drawing(ignored={"areas": [AREA], "painted": True}))
    assert read_mask(tmp_path / "part.ignore-2.png").sum() == 30 * 40
    assert own.read_bytes() == original and len(list(tmp_path.glob("*.png"))) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ignored": {"areas": [{"box": (0, 0, 512, 384)}]}}, "cover the whole image"),
        ({"roi": (12, 22, 20, 20), "ignored": {"areas": [AREA]}}, "cover the whole region"),
        ({"roi": (500, 0, 13, 10)}, "512×384"),
        ({"ignored": {"areas": [{"box": (600, 0, 10, 10)}]}}, "outside the images"),
        ({"ignored": {"areas": [{"points": [(0, 0), (9, 0), (0, 385)]}]}}, "outside the images"),
        ({"concepts": ["screw=gone.png:1,2,50,50"]}, "the example of screw"),
        ({"concepts": ["screw", "screw"], "ignored": {"areas": [AREA]}}, "a name of its own"),
    ],
)
def test_a_drawing_that_cannot_train_writes_nothing(file, tmp_path, changes, message):
    with pytest.raises(NcedgeError, match=message):
        file.save(Drawing(**changes))
    assert not list(tmp_path.iterdir())


def test_the_files_other_settings_are_tried_too(file):
    file.path.write_text("size: [224, 224]\n")
    with pytest.raises(NcedgeError, match="fixed input size"):
        file.save(Drawing(smallest_defect=9))
    file.path.write_text("patchs: 100\n")
    with pytest.raises(NcedgeError, match=r"part\.yaml: patchs"):
        file.save(Drawing(smallest_defect=9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("roi: [1, 2", "line 1"),
        ("roi: 5", "part.yaml: roi"),
        ("ignore: gone.png", "gone.png"),
        ("a note", "key: value"),
    ],
)
def test_a_file_that_cannot_be_edited_is_refused_at_once(ncedge, file, good_image, text, message):
    file.path.write_text(text)
    status, out, err = ncedge("mark", good_image, "-o", file.path, "--no-browser")
    assert status and not out and message in err and file.path.read_text() == text


def test_only_this_machines_own_page_is_served(file, good_image):
    with marking_server([good_image], file.path, 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        ask = Client(None, server.server_port, None).ask
        job = ask("/drawing")[1]["job"]
        assert server.server_address[0] == "127.0.0.1" and ask(f"/picture?index=0&job={job}")[0] == 200
        assert ask(f"/picture?index=0&job={job}", Host="other.example")[0] == 403
        assert ask("/drawing", Origin="http://other.example")[0] == 403
        assert (ask(f"/picture?index=1&job={job}")[0], ask("/../routes.py")[0]) == (400, 404)
        server.shutdown()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_of_comments_alone_keeps_them_in_any_encoding(file, encoding, newline):
    file.path.write_text("# Für Linie 3\n# zweite Zeile\n", encoding, newline=newline)
    file.save(Drawing(roi=(1, 2, 30, 40)))
    assert file.path.read_text("utf-8") == "# Für Linie 3\n# zweite Zeile\nroi: [1, 2, 30, 40]\n"


@pytest.mark.parametrize("key", ["roi", "branches", "count", "concepts"])
def test_a_key_in_another_case_is_named_rather_than_left_off_the_drawing(file, key):
    file.path.write_text(TYPED.replace(f"{key}:", f"{key.upper()}:"), "utf-8")
    with pytest.raises(NcedgeError, match=f"{key.upper()}: letter case matters; write '{key}'"):
        file.drawing()
