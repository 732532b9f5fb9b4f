"""One contract for each driver: Basler's emulator, Aravis's fake GigE camera, and the GenTL producer viky.

Each is opened by its driver's name or its address on loopback, so no test searches a real network.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncedge import NcedgeError
from ncedge.sources.checking import check_camera
from ncedge.sources.genicam import device as devices
from ncedge.sources.genicam.aravis import AravisLink
from ncedge.sources.genicam.clock import CameraClock
from ncedge.sources.genicam.link import unpacked
from ncedge.sources.opening import open_source
from ncedge.sources.settings import CameraSettings
from tests.peers import camera, eventually, free_port, program

SMALL = {"size": "128x104", "pixel_format": "Mono8"}
FAKE = {"source": "genicam:127.0.0.1", **SMALL}


@contextmanager
def fake_gige(*options):
    with subprocess.Popen([program("arv-fake-gv-camera-0.8"), "-i", "127.0.0.1", *options]) as process:
        try:
            eventually(lambda: "0100007F:0F74" in Path("/proc/net/udp").read_text())  # it listens
            yield process
        finally:
            process.kill()


def viky_folder():
    return str(Path(pytest.importorskip("genicam").__file__).parent)


@pytest.fixture
def pylon(monkeypatch):
    pytest.importorskip("pypylon")
    monkeypatch.setenv("PYLON_CAMEMU", "2")
    return {"source": "genicam:0815-0000", **SMALL}


@pytest.fixture
def aravis():
    with fake_gige():
        yield FAKE


@pytest.fixture
def gentl(monkeypatch):
    monkeypatch.setenv("GENICAM_GENTL64_PATH", viky_folder())
    return {"source": "genicam:1", "driver": "gentl", **SMALL}


@pytest.fixture(params=["pylon", "aravis", "gentl"])
def settings(request):
    return request.getfixturevalue(request.param)


@contextmanager
def connected(settings, stall_s=30, **changes):
    source = open_source(CameraSettings(**settings | changes), stall_s, triggered=True)
    with closing(iter(source)) as frames:
        assert not next(frames).fault
        yield source, frames


def take(source, frames):
    source.request(time.monotonic() + 30)
    return next(frames)


def whole(source, frames):
    """On a busy machine, the fake camera's packets may come too late for their frame."""
    return eventually(lambda: (frame := take(source, frames)).image is not None and frame)


def test_each_request_gets_a_new_frame_that_was_exposed_after_it(settings):
    with connected(settings) as (source, frames):
        former = None
        for _ in range(3):
            asked, frame = time.monotonic(), whole(source, frames)
            assert asked <= frame.taken <= frame.exposed_by <= time.monotonic()
            assert frame.image.shape == (104, 128) and frame.image.dtype == np.uint8 and np.ptp(frame.image)
            assert not np.array_equal(frame.image, former)  # each peer's picture moves
            former = frame.image
        looked = source._looked
        eventually(lambda: source._looked > looked + 0.3)
        assert not source._waiting  # nothing comes unasked


def test_a_skipped_frame_is_an_error(settings, monkeypatch):
    with connected(settings) as (source, frames):
        whole(source, frames)
        receive = source.device.link.receive
        lost = iter(range(1, 9999))

        def skipping(timeout_s):
            buffer = receive(timeout_s)
            return buffer and buffer._replace(number=buffer.number + next(lost))

        monkeypatch.setattr(source.device.link, "receive", skipping)
        eventually(lambda: "frames were skipped" in str(take(source, frames).fault))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"size": "9000x100"}, "it does not take Width 9000: .*9000"),
        ({"features": {"Sharpnes": "1"}}, "it has no feature Sharpnes"),
        ({"features": {"Width": "wide"}}, "it does not take Width wide"),
        ({"features": {"PixelFormat": "Grey"}}, "it does not take PixelFormat Grey"),
    ],
)
def test_the_check_names_a_setting_that_is_refused_and_frees_the_camera(settings, changes, message):
    with pytest.raises(NcedgeError, match=message):
        check_camera(CameraSettings(**settings | changes))
    with closing(devices.Device(CameraSettings(**settings))) as device:
        assert str(device).endswith(", 128×104 Mono8")


def test_the_check_takes_a_frame_unless_that_needs_a_pulse(pylon):
    assert check_camera(CameraSettings(**pylon), 30) == "Basler CamEmu, 128×104 Mono8"
    assert "needs a pulse on Line1" in check_camera(CameraSettings(**pylon, trigger="Line1"))


def test_the_check_of_other_sources(tmp_path, good_image):
    assert "uploaded" in check_camera(CameraSettings()) and "folder" in check_camera(
        CameraSettings(source=str(tmp_path))
    )
    with pytest.raises(NcedgeError, match="no such folder"):
        check_camera(CameraSettings(source=str(tmp_path / "absent")))
    stream = CameraSettings(source=f"http://127.0.0.1:{(port := free_port())}/")
    with pytest.raises(NcedgeError, match=r"no new frame .*check its power"):
        check_camera(stream, 0.2)
    with pytest.raises(NcedgeError, match="measure it with `ncedge delay`"):
        check_camera(stream, triggered=True)
    with camera(port, [good_image]):
        assert check_camera(stream, 30).startswith("frames of 512×384, which cannot answer a trigger")


@pytest.mark.parametrize(
    ("pixel_format", "shape", "dtype"),
    [("Mono16", (104, 128), np.uint16), ("RGB8", (104, 128, 3), np.uint8), ("BayerRG8", (104, 128, 3), np.uint8)],
)
def test_aravis_gives_each_pixel_format(aravis, pixel_format, shape, dtype):
    with connected(aravis, pixel_format=pixel_format, exposure=10_000) as (source, frames):
        pixels = whole(source, frames).image
    assert (pixels.shape, pixels.dtype) == (shape, dtype)
    assert np.array_equal(pixels[10:90, 12:92], pixels[12:92, 10:90])  # its picture is a diagonal ramp


def test_a_gige_frame_that_lacks_packets_is_an_error():
    with fake_gige("--gvsp-lost-ratio", "150"), connected(FAKE, size="512x512") as (source, frames):
        frame = take(source, frames)
    assert frame.image is None and "incomplete" in frame.fault and not frame.outage


@pytest.mark.slow
def test_a_gige_camera_that_loses_its_power_is_an_outage_while_idle_and_returns():
    with fake_gige() as process, connected(FAKE) as (source, frames):
        process.kill()
        assert "the connection is lost" in next(frames).fault
        with fake_gige():
            eventually(lambda: next(frames).is_sign_of_life)
            assert whole(source, frames).image.shape == (104, 128)
            frames.close()


def test_a_camera_serves_one_program(request):
    for name, message in (("aravis", "another program is using it"), ("gentl", "already in use")):
        settings = CameraSettings(**request.getfixturevalue(name))
        with closing(devices.Device(settings)), pytest.raises(NcedgeError, match=message):
            check_camera(settings)


def test_a_hardware_trigger_is_refused_where_no_frame_could_be_dated(aravis, gentl):
    for settings, message in ((aravis, "does not tell when it exposed"), (gentl, "has no trigger input")):
        with pytest.raises(NcedgeError, match=message):
            check_camera(CameraSettings(**settings, trigger="Line0"))


@pytest.fixture
def latching(monkeypatch):
    """The fake camera stamps its frames with the wall clock, but cannot be asked the time. This simulates that."""
    latched, (can_set, execute, get) = {}, (AravisLink.can_set, AravisLink.execute, AravisLink.get)

    def latch(self, name):
        latched.update(TimestampLatchValue=str(time.time_ns())) if name == "TimestampLatch" else execute(self, name)

    monkeypatch.setattr(AravisLink, "can_set", lambda self, name: name == "TimestampLatch" or can_set(self, name))
    monkeypatch.setattr(AravisLink, "execute", latch)
    monkeypatch.setattr(AravisLink, "get", lambda self, name: latched.get(name) or get(self, name))


def test_the_cameras_clock_gives_each_pulse_to_its_own_request(aravis, latching, monkeypatch):
    pulsed = {"trigger": "Line0", "exposure": 20_000, "features": {"TriggerSource": "Software"}}
    with connected(aravis, **pulsed) as (source, frames):
        link, held, flowing, asked = source.device.link, [], [], []
        receive = link.receive

        def held_up(timeout_s):
            held.extend(filter(None, [receive(timeout_s)]))
            return held.pop(0) if held and flowing else None

        monkeypatch.setattr(link, "receive", held_up)
        looked = source._looked
        eventually(lambda: source._looked > looked)
        for count in range(1, 4):  # the first pulse is a stray one, and all frames come after the last request
            if count > 1:
                asked.append(time.monotonic())
                source.request(asked[-1] + 30)
                eventually(lambda: time.monotonic() > asked[-1] + 0.05)
            link.fire(30)
            eventually(lambda count=count: len(held) == count)
        flowing.append(True)
        first, second = next(frames), next(frames)
    assert asked[0] <= first.taken and first.taken + 0.02 <= first.exposed_by < asked[1] <= second.taken
    assert source.dropped == 1


@given(st.sampled_from([1e6, 125e6, 1e9]), st.sampled_from([1, 1.8e9]), st.floats(0.01, 4.99), st.randoms())
def test_a_stamp_is_placed_whatever_the_length_of_a_tick(ticks_per_s, uptime, exposed, random):
    def ticks(moment):
        return round(uptime * ticks_per_s) + round(moment * ticks_per_s)

    clock = CameraClock()
    for moment in range(6):
        clock.note(ticks(moment), moment - random.uniform(1e-5, 0.002), moment + random.uniform(1e-5, 0.002))
    earliest, latest = clock.when(ticks(exposed))
    assert exposed - 0.0021 < earliest <= exposed <= latest < exposed + 0.0021
    assert clock.when(ticks(-0.5)) is clock.when(ticks(5.5)) is clock.when(None) is None
    clock.note(ticks(0), 6, 6)  # it was set back
    assert clock.when(ticks(exposed)) is None


def test_a_producer_gives_colour_and_a_lost_camera_is_looked_for_while_another_runs(gentl):
    with connected(gentl, source="genicam:0", pixel_format="RGBa8") as (source, frames):
        with pytest.raises(NcedgeError, match="those that are: genicam:0, genicam:1, genicam:2"):
            check_camera(CameraSettings(**gentl | {"source": "genicam:7"}))
        pixels = take(source, frames).image
    assert pixels.shape == (104, 128, 3) and pixels.min((0, 1)).tolist() == [0, 0, 255]  # a red ball on white


def test_a_producer_that_is_absent_or_broken_is_named(gentl, tmp_path, monkeypatch):
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(tmp_path))
    with pytest.raises(NcedgeError, match="GENICAM_GENTL64_PATH names no folder"):
        check_camera(CameraSettings(**gentl))
    (tmp_path / "broken.cti").write_text("no library")
    with pytest.raises(NcedgeError, match=r"broken\.cti does not work"):
        check_camera(CameraSettings(**gentl))
    monkeypatch.setenv("GENICAM_GENTL64_PATH", f"{tmp_path}:{viky_folder()}")
    assert "128×104" in check_camera(CameraSettings(**gentl), 30)


def test_rows_lose_their_padding_and_a_short_buffer_gives_no_frame():
    rows = np.arange(24, dtype="<u2").reshape(3, 8)
    assert np.array_equal(unpacked(rows.tobytes(), 6, 3, 0x01100005, padding=4), rows[:, :6])
    assert unpacked(rows.tobytes()[:-1], 8, 3, 0x01100005) is None


@pytest.mark.slow
def test_cameras_of_every_driver_are_listed_and_found_by_serial_number(tmp_path):
    """A search is a broadcast, so this runs in a network of its own."""
    alone = [program("unshare"), "--net", "--map-root-user"]
    if subprocess.run([*alone, "true"]).returncode:
        pytest.skip("this user may not make a network namespace")
    script = (
        f"{program('ip')} link set lo up; {program('arv-fake-gv-camera-0.8')} -s 4711 >&2 & trap 'kill $!' EXIT\n"
        "until grep -q 0100007F:0F74 /proc/net/udp; do sleep 0.1; done\n"
        '"$0" -m ncedge cameras --json && "$0" -c "$1"'
    )
    opening = (
        "from ncedge.sources.checking import CameraSettings, Device\n"
        "for serial in (4711, 2): print(device := Device(CameraSettings(source=f'genicam:{serial}'))); device.close()"
    )
    environment = os.environ | {"GENICAM_GENTL64_PATH": viky_folder(), "PYLON_CAMEMU": ""}
    *listed, gige, producer = subprocess.check_output(
        [*alone, "bash", "-c", script, sys.executable, opening], env=environment, text=True, timeout=120
    ).splitlines()
    found = {each["source"].removeprefix("genicam:"): each["model"] for each in json.loads("".join(listed))}
    assert found == {"0": "Viky", "1": "Viky", "2": "Viky", "4711": "Fake"}
    assert (gige, producer) == ("Aravis Fake, 512×512 Mono8", "camera, 400×400 RGBa8")
