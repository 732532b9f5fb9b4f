"""The frames of a video file. With PyAV, because OpenCV fills the rest of a cut frame with the frame before."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from ncedge.errors import ImageError

_WHOLE, _SLACK_S = 0.95, 0.5  # of the length that a video promises, since some containers only estimate it


def read_video(path: Path) -> Iterator[np.ndarray]:
    """Upright BGR frames. An `ImageError` follows the last whole one of a damaged video."""
    count = 0
    with suppress(av.FFmpegError, EOFError), av.open(path.resolve(), metadata_errors="replace") as container:
        for frame in _whole_frames(container) if container.streams.video else ():
            yield np.ascontiguousarray(np.rot90(frame.to_ndarray(format="bgr24"), round(frame.rotation / 90)))
            count += 1
        if count:
            return
    raise ImageError(f"the video is damaged or truncated after {count} frames")


def _whole_frames(container: InputContainer) -> Iterator[av.VideoFrame]:
    """Raises `EOFError` where they end too soon."""
    video, packets, reached, begun = container.streams.video[0], 0, 0.0, False
    video.codec_context.options, video.thread_count = {"err_detect": "explode"}, 1  # threads hide some damage
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:  # the sound may go on for longer than the picture
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != video.index:
            continue
        if packet.is_corrupt:
            raise EOFError
        packets, begun = packets + (packet.size > 0), begun or packet.is_keyframe
        for frame in video.decode(packet) if begun else ():  # a recording may start between two key frames
            if frame.is_corrupt:
                raise EOFError
            yield frame
    promised_s = (container.duration or 0) / av.time_base
    if packets < _WHOLE * video.frames or (not video.frames and 0 < reached < _WHOLE * promised_s - _SLACK_S):
        raise EOFError
