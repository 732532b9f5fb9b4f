"""One connection to a network stream, a USB camera or a GStreamer pipeline."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

import av
import cv2
import numpy as np

from ncedge.errors import NcedgeError
from ncedge.sources.settings import CameraSettings
from ncedge.sources.starving import Starvation


class Picture(NamedTuple):
    pixels: np.ndarray
    arrived: float
    stamp: float | None  # seconds by the camera's or the driver's clock, if it has one
    starved_s: float = 0  # the longest that this process had lately had to wait when it came


Pictures = Generator[Picture, None, None]

_V4L2_MANUAL, _V4L2_EXPOSURE_US = 1, 100


def read_stream(url: str, patience_s: float, certificate: Path | None = None) -> Pictures:
    """With PyAV, because OpenCV hides a change of size and a frame that was decoded from damaged data."""
    stamped = url.startswith("rtsp")  # over HTTP, FFmpeg makes the times up
    # Cameras sign their own certificates, which FFmpeg refuses by default from version 9.
    tls = {"tls_verify": "1", "ca_file": str(certificate)} if certificate else {"tls_verify": "0"}
    try:
        with av.open(
            url, options={"rtsp_flags": "prefer_tcp", **tls}, timeout=(5 * patience_s, patience_s)
        ) as container:
            if not container.streams.video:
                raise NcedgeError("it holds no video")
            video = container.streams.video[0]
            video.thread_type = "SLICE"  # threads that take a frame each hold as many frames back
            with closing(_as_they_arrive(container.demux(video))) as packets:
                for packet, arrived, starved_s in packets:
                    for frame in video.decode(packet):
                        if frame.is_corrupt:  # it is patched with an older picture, and later ones build on it
                            raise NcedgeError("its data is damaged")
                        stamp = frame.time if stamped else None
                        yield Picture(frame.to_ndarray(format="bgr24"), arrived, stamp, starved_s)
    except av.FFmpegError as error:
        raise NcedgeError(error.strerror) from None  # the whole message would hold the password


def _as_they_arrive(packets: Iterator[av.Packet]) -> Generator[tuple[av.Packet, float, float], None, None]:
    """A thread that does nothing else takes them from the network, and notes the time and any starvation.

    Otherwise a station that is short of time for decoding would take its own pace for the camera's.
    """
    waiting: SimpleQueue[tuple[av.Packet, float, float] | Exception | None] = SimpleQueue()
    ended, starvation = threading.Event(), Starvation()

    def receive() -> None:
        try:
            for packet in packets:
                if ended.is_set():
                    break
                waiting.put((packet, time.monotonic(), starvation.longest_s()))
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    (receiver := threading.Thread(target=receive, daemon=True)).start()
    try:
        while news := waiting.get():
            if isinstance(news, Exception):
                raise news
            yield news
    finally:
        ended.set()
        starvation.close()
        receiver.join()  # before its connection is closed


def read_device(settings: CameraSettings) -> Pictures:
    address = str(settings.source)
    usb = " ! " not in address
    backend = cv2.CAP_V4L2 if usb else cv2.CAP_GSTREAMER  # left to choose, JetPack's OpenCV takes GStreamer for both
    capture = cv2.VideoCapture(int(address) if address.isdecimal() else address, backend)
    try:
        if not capture.isOpened():
            raise NcedgeError("it cannot be opened")
        for name, key, value in _properties(settings):
            if not capture.set(key, value):
                raise NcedgeError(f"it does not take this {name}")
        while (read := capture.read())[0]:
            stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if usb else None
            yield Picture(read[1], time.monotonic(), stamp)
    finally:
        capture.release()


def _properties(settings: CameraSettings) -> list[tuple[str, int, float]]:
    """In this order, since the format limits the sizes, and the size the rates."""
    properties: list[tuple[str, int, float]] = []
    if settings.pixel_format:
        properties.append(("pixel_format", cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*settings.pixel_format)))
    if settings.size:
        properties.append(("size", cv2.CAP_PROP_FRAME_WIDTH, settings.size[0]))
        properties.append(("size", cv2.CAP_PROP_FRAME_HEIGHT, settings.size[1]))
    if settings.rate:
        properties.append(("rate", cv2.CAP_PROP_FPS, settings.rate))
    if settings.exposure:
        properties.append(("exposure", cv2.CAP_PROP_AUTO_EXPOSURE, _V4L2_MANUAL))
        properties.append(("exposure", cv2.CAP_PROP_EXPOSURE, max(1, round(settings.exposure / _V4L2_EXPOSURE_US))))
    if settings.gain is not None:
        properties.append(("gain", cv2.CAP_PROP_GAIN, settings.gain))
    return properties
