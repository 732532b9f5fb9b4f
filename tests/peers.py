"""A station's real peers on loopback: an HTTP client, cameras, a PLC and a broker."""

import json
import os
import re
import shutil
import socket
import struct
import subprocess
import threading
import time
from collections import deque
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from urllib.parse import quote

import cv2
import numpy as np
import pytest

from ncedge.station.plc.registers import PRODUCT, REGISTERS, SERIAL, STATE

HOSTILE = "<script>window.owned=1</script><img src=x onerror=window.owned=1>"
# The command for `python -c`. It would otherwise inherit an ignored SIGINT from a test run in the background.
IN_A_TERMINAL = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); from ncedge.cli import main; main()"
)


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(ConnectionError):
            if found := check():
                return found
        time.sleep(0.05)
    pytest.fail("it never happened")


class Client:
    def __init__(self, process, port, data):
        self.process, self.port, self.data = process, port, data

    def ask(self, path, body=None, method="POST", **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request(
            "GET" if body is None else method, path, body, {k.replace("_", "-"): v for k, v in headers.items()}
        )
        response = connection.getresponse()
        content = response.read()
        connection.close()
        return response.status, json.loads(content) if "json" in response.headers["content-type"] else content

    def inspect(self, path, source=None):
        return self.ask(f"/v1/inspect?source={quote(source or str(path))}", path.read_bytes())

    def mark(self, number, mark, **headers):
        body = json.dumps({"mark": mark})
        return self.ask(f"/v1/parts/{number}/mark", body, "PUT", content_type="application/json", **headers)

    def status(self):
        return self.ask("/v1/status")[1]


def noisy(pixels, rng, noise=2):
    """As a sensor sees it: never the same twice."""
    pixels = pixels.copy()
    pixels[:8] = cv2.add(pixels[:8], rng.integers(noise + 1, size=pixels[:8].shape, dtype=np.uint8))
    return pixels


@contextmanager
def filming(picture, take, rate, delay=0):
    """Call `take` with the pixels of the file `picture[0]`, at an even rate and `delay` seconds late."""
    stopped, read = threading.Event(), cache(lambda path: cv2.imread(str(path)))

    def film():
        due, on_their_way = time.monotonic(), deque(maxlen=1 + round(delay * rate))
        with suppress(BrokenPipeError):
            while not stopped.wait((due := due + 1 / rate) - time.monotonic()):
                on_their_way.append(picture[0])
                take(read(on_their_way[0]))

    (thread := threading.Thread(target=film, daemon=True)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join(5)


@contextmanager
def camera(port, picture, noise=2, rate=25, delay=0):
    """An MJPEG camera that shows `picture[0]`. While the event that it yields is clear, frames pile up on their way."""
    flowing, rng, viewers = threading.Event(), np.random.default_rng(0), []

    def take(pixels):
        jpeg = cv2.imencode(".jpg", noisy(pixels, rng, noise), [cv2.IMWRITE_JPEG_QUALITY, 98])[1].tobytes()
        for frames in viewers[:]:
            frames.put(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg))

    class Stream(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            viewers.append(frames := SimpleQueue())
            with suppress(ConnectionError):
                while (frame := frames.get()) and flowing.wait():
                    self.wfile.write(frame)
            viewers.remove(frames)

        def log_message(self, *_):
            pass

    flowing.set()
    with ThreadingHTTPServer(("127.0.0.1", port), Stream) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            with filming(picture, take, rate, delay):
                yield flowing
        finally:
            server.shutdown()
            flowing.set()
            for frames in viewers[:]:
                frames.put(None)


@contextmanager
def rtsp_camera(port, picture, folder, rate=25, delay=0):
    """H.264 from ffmpeg, through mediamtx, at rtsp://127.0.0.1:PORT/camera. Yields mediamtx's process."""
    others = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
    settings = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "paths": {"camera": {}}, **others}
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    (height, width, _), rng = cv2.imread(str(picture[0])).shape, np.random.default_rng(0)
    encoding = (
        f"-v quiet -f rawvideo -pix_fmt bgr24 -s {width}x{height} -r {rate} -probesize 32 -i - "
        "-c:v libx264 -crf 6 -g 10 -pix_fmt yuv420p -preset ultrafast -tune zerolatency "
        f"-f rtsp -rtsp_transport tcp rtsp://127.0.0.1:{port}/camera"
    )
    with ExitStack() as stack:

        def start(*command, **options):
            stack.callback((process := stack.enter_context(subprocess.Popen(command, **options))).kill)
            return process

        ffmpeg = program("ffmpeg")
        server = start(program("mediamtx"), "mediamtx.yml", cwd=folder, stdout=subprocess.DEVNULL)
        eventually(lambda: socket.create_connection(("127.0.0.1", port))).close()
        encoder = start(ffmpeg, *encoding.split(), stdin=subprocess.PIPE, bufsize=0)
        with filming(picture, lambda pixels: encoder.stdin.write(noisy(pixels, rng, 12).tobytes()), rate, delay):
            yield server


class EmulatedCamera:
    """Basler's emulator, which needs PYLON_CAMEMU in the station's environment. It reads a file at each trigger."""

    def __init__(self, folder, image, index=0):
        pytest.importorskip("pypylon")
        (slides := folder / f"slides-{index}").mkdir()
        self._shown = folder / f"shown-{index}.png"
        for name in ("a.png", "b.png"):  # it would read a lone file only once
            (slides / name).symlink_to(self._shown)
        self.show(image)
        height, width, _ = cv2.imread(str(image)).shape
        self.settings = {
            "source": f"genicam:0815-{index:04}",
            "size": f"{width}x{height}",
            "pixel_format": "BGR8Packed",
            "features": {"TestImageSelector": "Off", "ImageFileMode": "On", "ImageFilename": str(slides)},
        }

    def show(self, image):
        """With None, its frames are incomplete."""
        self._shown.unlink(missing_ok=True)
        if image:
            self._shown.symlink_to(image)


def request_words(trigger, serial="", product=0):
    """The Modbus registers from the product to the trigger."""
    return [product, *struct.unpack(f">{len(SERIAL)}H", serial.encode().ljust(2 * len(SERIAL), b"\0")), trigger]


class Plc:
    def __init__(self, port=None):
        self.port = port or free_port()
        self.command = [program("mbpoll"), "-1", "-0", "-o", "10", "-p", str(self.port), "127.0.0.1"]

    def write(self, *values, register=0):
        return subprocess.run([*self.command, "-r", str(register), *map(str, values)], capture_output=True).returncode

    def words(self, block):
        command = [*self.command, "-r", str(block.start), "-c", str(len(block))]
        text = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
        return list(map(int, re.findall(r"\]:\s+(\d+)", text)))

    def read(self):
        return dict(zip(REGISTERS, self.words(STATE), strict=True))

    def answer(self, trigger):
        return eventually(lambda: (registers := self.read())["answered"] == trigger and registers)

    def cycle(self, trigger, **request):
        failed = self.write(*request_words(trigger, **request), register=PRODUCT) if request else self.write(trigger)
        assert not failed
        return self.answer(trigger)


@contextmanager
def broker(port):
    """Yields mosquitto's process, and the latest message of each topic."""
    from paho.mqtt.client import CallbackAPIVersion, Client

    messages, listener = {}, Client(CallbackAPIVersion.VERSION2)
    process = subprocess.Popen([program("mosquitto"), "-p", str(port)], stderr=subprocess.DEVNULL)
    try:
        listener.on_message = lambda _client, _data, message: messages.update(
            {message.topic: json.loads(message.payload)}
        )
        listener.on_connect = lambda *_: listener.subscribe("line/#")
        eventually(lambda: listener.connect("127.0.0.1", port) == 0)
        listener.loop_start()
        yield process, messages
    finally:
        listener.loop_stop()
        process.kill()
        process.wait()
