"""One contestant in `versus_anomalib.py`, in a process and an environment of its own.

It answers each line of image paths on stdin with their scores, their times from decoded frame to
result, and its peak memory.
"""

import json
import resource
import sys
import time

import cv2

sys.modules["openvino_telemetry"] = None


def load(runtime, artefact):
    """A function from a BGR frame to its score."""
    if runtime == "ncedge":
        from ncedge import Inspector

        inspector = Inspector(artefact)
        return lambda frame: inspector.inspect(frame).score
    from anomalib.deploy import OpenVINOInferencer

    inferencer = OpenVINOInferencer(artefact, device="CPU")
    return lambda frame: inferencer.predict(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)).pred_score.item()


def main():
    inspect = load(*sys.argv[1:])
    for line in sys.stdin:
        scores, milliseconds = [], []
        for path in json.loads(line):
            frame = cv2.imread(path)
            start = time.perf_counter()
            scores.append(inspect(frame))
            milliseconds.append(1000 * (time.perf_counter() - start))
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        print(json.dumps({"scores": scores, "ms": milliseconds, "memory_mb": memory}), flush=True)


if __name__ == "__main__":
    main()
