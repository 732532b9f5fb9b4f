"""Images as people pass them from Python, and the memory that large ones take."""

import copy
import io
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from ncedge.imaging import decoding
from ncedge.runtime import pipeline as pipelines


def verdicts(results):
    return [result.verdict for result in results]


@pytest.mark.parametrize("kind", ["array", "bytearray", "file"])
def test_a_generator_may_fill_one_buffer_again_and_again(inspector, good_image, bad_image, tmp_path, kind):
    def frames():
        array, data, file = cv2.imread(str(good_image)), bytearray(), tmp_path / "frame.png"
        for path in (bad_image, bad_image, bad_image, good_image):
            array[:], data[:] = cv2.imread(str(path)), path.read_bytes()
            file.write_bytes(data)
            yield {"array": array, "bytearray": data, "file": file}[kind]

    assert verdicts(inspector.inspect_batch(frames())) == ["reject", "reject", "reject", "pass"]


def test_one_image_in_any_form_gives_one_result(inspector, bad_image):
    data, expected = bad_image.read_bytes(), inspector.inspect(bad_image).score
    for given in (bad_image, str(bad_image), data, bytearray(data), memoryview(data), cv2.imread(str(bad_image))):
        assert [result.score for result in (*inspector.inspect_batch(given), inspector.inspect(given))] == [
            expected
        ] * 2


@pytest.mark.parametrize(
    "given", [None, 5, {"a": "1.png", "b": "2.png"}, io.BytesIO(b"a\nb"), np.ones((3, 9, 9), np.uint8), np.ones(9)]
)
def test_what_is_no_image_gives_one_error(inspector, given):
    (result,) = inspector.inspect_batch(given)
    assert result.verdict == "error" and result.reason.startswith("expected")


def test_an_array_of_frames_or_of_paths_is_a_batch(inspector, good_image, bad_image):
    paths = np.array([str(good_image), str(bad_image)])
    for given in (paths, np.stack([cv2.imread(path) for path in paths])):
        assert verdicts(inspector.inspect_batch(given)) == ["pass", "reject"]


def test_images_that_come_at_once_are_decoded_only_as_there_is_room(pipeline, good_image, monkeypatch):
    """The limits are scaled down, so that this image is as large as any may be."""
    monkeypatch.setattr(decoding, "_room", decoding._Room(512 * 384 * 5 // 4))
    monkeypatch.setattr(pipelines, "LARGE_BYTES", 1000)
    decode, earlier, crowded, together = decoding._decode, [], [], threading.Barrier(4)

    def watched(*given):
        pixels = decode(*given)
        crowded.append(sum(each() is not None for each in earlier))
        earlier.append(weakref.ref(pixels))
        return pixels

    monkeypatch.setattr(decoding, "_decode", watched)
    with ThreadPoolExecutor(4) as pool:
        waiting = list(pool.map(lambda _: (together.wait(30), pipeline.prepare(good_image))[1], range(4)))
    assert crowded == [0] * 4 and not any(each() is not None for each in earlier)
    assert verdicts(each.result for each in pipeline.finish(waiting)) == ["pass"] * 4


@pytest.mark.parametrize("lazily", [False, True])
def test_a_second_family_sees_the_frame_that_the_first_did_not_know(pipeline, good_image, bad_image, lazily):
    """The bundle's one family stands for both, and the first time it knows nothing."""
    manifest, (read,), twice = pipeline.bundle.manifest, pipeline._readers, copy.copy(pipeline)
    twice.bundle = SimpleNamespace(manifest=manifest.model_copy(update={"families": 2 * manifest.families}))
    twice._readers = [lambda *given: replace(read(*given), unknown=True), read]
    twice.backends = 2 * pipeline.backends
    array = cv2.imread(str(good_image))

    def frames():
        for path in (bad_image, good_image):
            array[:] = cv2.imread(str(path))
            yield array

    found = twice.inspect_all(frames() if lazily else [bad_image, good_image])
    assert [each.score for each in found] == [pipeline.inspect(path).result.score for path in (bad_image, good_image)]
    assert verdicts(found) == ["reject", "pass"]
