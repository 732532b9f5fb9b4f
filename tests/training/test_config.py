import pytest

from ncedge import NcedgeError
from ncedge.settings.config import Config
from ncedge.settings.loading import PRESETS, load_config

CLEAN = "false_reject: 0.001\nseed: 10\nignore: masks/belt.png\nbranches:\n  pc: {rows: 1000}\n"


def load(tmp_path, text):
    (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(file=tmp_path / "c.yaml")


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_are_valid_and_survive_storage(preset):
    config = load_config(preset, counts=["nut", "screw=C:\\parts\\a.png:1,2,30,40"])
    assert Config.model_validate(config.model_dump(mode="json")) == config
    assert [(c.name, c.image, c.box) for c in config.branches["count"].concepts] == [
        ("screw", "C:/parts/a.png", (1, 2, 30, 40)),
        ("nut", None, None),
    ]


def test_a_file_overlays_the_preset_and_options_overlay_the_file(tmp_path):
    config = load(tmp_path, CLEAN + "  set-cnn: null\n")
    assert (config.branches["pc"].rows, config.branches["pc"].encoder) == (1000, "vit")
    assert "set-cnn" not in config.branches and config.ignore == str(tmp_path / "masks/belt.png")
    config = load_config(file=tmp_path / "c.yaml", backbone="a/b", seed=3, false_reject=None)
    assert (config.seed, config.false_reject, config.encoders["vit"]) == (3, 0.001, "a/b")


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("seed: 10", "seed: 010"),
        CLEAN.replace("masks/belt.png", "masks\\belt.png"),
        f"---\n# a comment\n{CLEAN}\n\n",
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(tmp_path, typed):
    assert load(tmp_path, typed) == load(tmp_path, CLEAN)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("false_rejects: 0.1", "false_rejects: unknown key; the nearest is 'false_reject'"),
        ("branches: {pc: {row: 9}}", r"branches\.pc\.row: unknown key; the nearest is 'rows'"),
        ("fusion: {quantil: 0.9}", "the nearest is 'quantile'"),
        ("false_reject: 5%", "false_reject: .* number, not '5%'"),
        ("false_reject: 5", r"less than or equal to 0\.5"),
        ("false_reject: nan", "false_reject"),
        ("seed: 1\nseed: 2", "line 2: seed is given twice"),
        ("branches: {pc-fine: {scale: 0.5}}", "zoomed takes no scale"),
        ("seed:1", "key: value"),
        ("branches:\n\tpc: 1", "line 2: it is indented with a tab"),
        ("seed: 1\nfalse_reject:\xa00.1", "line 2: it has a no-break"),
        ("branches:\n\xa0\xa0pc: null", "line 2: it has a no-break"),
        ("seed\uff1a1", "wide colon"),
        ("```yaml\nseed: 1\n```", "line 1: remove the lines of backticks"),
        ("Seed: 1", "the nearest is 'seed'"),
        ("encoders: {ViT: a/b}", "encoders.ViT: letter case matters; write 'vit'"),
        ("branches: {PC: null}", "write 'pc'"),
        ("branches: {more: {Kind: memory}}", "write 'kind'"),
        ("branches: {more: {kind: Memory}}", "memory, .*not 'Memory'"),
        ("branches: {pc: {encoder: nope}}", "'nope' is not one of vit, cnn"),
        ('ignore: "C:\\Users\\m.png"', "single quotes"),
        ('ignore: "D:\\new\\belt.png"', "single quotes"),
        ("ignore: é.png".encode("cp1252"), "UTF-8"),
        (BOMB, "a0: unknown key"),
        ("roi: &a [*a]", "roi"),
        ("roi:\n" + "- " * 2000, "nested too deeply"),
        ("#" * 200_000, "larger than"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_mistakes_are_named(tmp_path, typed, message):
    with pytest.raises(NcedgeError, match=message):
        load(tmp_path, typed)


def test_counting_gets_enough_patches_unless_they_are_typed(tmp_path):
    (tmp_path / "c.yaml").write_text("patches: 200")
    found = [load_config("fast", file, counts=["nut"]).patches for file in (None, tmp_path / "c.yaml")]
    assert [load_config("fast").patches, *found] == [150, 400, 200]
