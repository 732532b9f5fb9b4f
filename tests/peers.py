"""A station's real peers on loopback: an HTTP client, a camera, a PLC and a broker."""

import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import cv2
import numpy as np
import pytest

from ncedge.station.modbus import REGISTERS

HOSTILE = "<script>window.owned=1</script><img src=x onerror=window.owned=1>"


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

    def ask(self, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request(
            "GET" if body is None else "POST", path, body, {k.replace("_", "-"): v for k, v in headers.items()}
        )
        response = connection.getresponse()
        content = response.read()
        connection.close()
        return response.status, json.loads(content) if "json" in response.headers["content-type"] else content

    def inspect(self, path, source=None):
        return self.ask(f"/v1/inspect?source={quote(source or str(path))}", path.read_bytes())

    def status(self):
        return self.ask("/v1/status")[1]


@contextmanager
def camera(port, picture, noise=2):
    """An MJPEG camera that shows `picture[0]`."""
    stopped, rng = threading.Event(), np.random.default_rng(0)

    class Stream(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(ConnectionError):
                while not stopped.wait(0.02):
                    pixels = cv2.imread(str(picture[0]))
                    pixels[:8] += rng.integers(noise + 1, size=pixels[:8].shape, dtype=np.uint8)
                    jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 98])[1].tobytes()
                    self.wfile.write(
                        b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
                    )

    with ThreadingHTTPServer(("127.0.0.1", port), Stream) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        stopped.set()
        server.shutdown()


class Plc:
    def __init__(self):
        self.port = free_port()
        self.command = [program("mbpoll"), "-1", "-0", "-p", str(self.port), "127.0.0.1"]

    def write(self, value, register=0):
        return subprocess.run([*self.command, "-r", str(register), str(value)], capture_output=True).returncode

    def read(self):
        text = subprocess.check_output([*self.command, "-r", "0", "-c", str(len(REGISTERS))], text=True)
        return dict(zip(REGISTERS, map(int, re.findall(r"\]:\s+(\d+)", text)), strict=True))

    def cycle(self, trigger):
        assert self.write(trigger) == 0
        return eventually(lambda: (registers := self.read())["answered"] == trigger and registers)


@contextmanager
def broker(port):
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
        yield messages
    finally:
        listener.loop_stop()
        process.kill()
        process.wait()
