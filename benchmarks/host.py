"""What a colour frame of 5 megapixels costs the processor where a GPU runs the model.

    python benchmarks/host.py BUNDLE IMAGE...

Each image is enlarged to that size. The GPU is left out: in its place, the frame is copied as the TensorRT backend
copies it, and the outputs that the model gave for it before are handed back. It runs on one thread, in CPU time.
"""

import argparse
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from ncedge.imaging.decoding import read_image
from ncedge.runtime.pipeline import Pipeline

from common import add_write_option, print_row, write_tables

PIXELS, RUNS = 5e6, 40
CAMERA_BUFFERS = 8  # a new frame is not in the processor's cache


def replay(backend):
    """From now on, the backend computes only once for each input."""
    run, known = backend.run, {}

    def replayed(frames):
        if (key := frames[:, ::16, ::16].tobytes()) not in known:
            known[key] = np.empty_like(frames), run(frames)
        upload, outputs = known[key]
        upload[:] = frames
        return {name: each.copy() for name, each in outputs.items()}

    backend.run = replayed


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    arguments.add_argument("bundle", type=Path)
    arguments.add_argument("images", type=Path, nargs="+")
    args = add_write_option(arguments).parse_args()
    cv2.setNumThreads(1)
    print_row("frame", "verdict", "before the model, ms", "after it, ms", "in all, ms", header=True)
    with closing(Pipeline(args.bundle)) as pipeline:
        for backend in pipeline.backends:
            replay(backend)
        for pixels in map(read_image, args.images):
            zoom = np.sqrt(PIXELS / np.prod(pixels.shape[:2]))
            frames = [cv2.resize(pixels, None, fx=zoom, fy=zoom) for _ in range(CAMERA_BUFFERS)]
            laps = []
            for run in range(RUNS):
                start = time.thread_time()
                prepared = pipeline.prepare(frames[run % CAMERA_BUFFERS])
                middle = time.thread_time()
                (inspection,) = pipeline.finish([prepared])
                laps.append((middle - start, time.thread_time() - middle))
            before, after = (1000 * np.median(laps, axis=0)).tolist()
            print_row("{1}×{0}".format(*frames[0].shape), inspection.result.verdict, before, after, before + after)
    write_tables(args)


if __name__ == "__main__":
    main()
