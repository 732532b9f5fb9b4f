"""The commands that measure a bundle."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import ncedge
from ncedge.cli.options import BackendName, BundlePath, Json, Precision
from ncedge.cli.output import percent, plain, print_json, print_table
from ncedge.errors import NcedgeError, require

TimedImages = Annotated[
    list[Path] | None, Argument(metavar="[IMAGES]...", help="Your camera's files; else the bundle's probes.")
]


def eval_(
    bundle: BundlePath,
    dataset: Annotated[Path, Argument(metavar="DATASET", help="One product's labelled test images.")],
    json: Json = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write the sign-off report.")] = None,
    previous: Annotated[
        Path | None, Option(metavar="BUNDLE", help="Also list the images that this earlier bundle judges otherwise.")
    ] = None,
    backend: BackendName = "auto",
    precision: Precision = "auto",
) -> None:
    """Measure accuracy on labelled images."""
    figures = ncedge.evaluate(bundle, dataset, report=report, previous=previous, backend=backend, precision=precision)
    if json:
        print_json(figures.to_dict())
    else:
        print_accuracy(figures.to_dict())
        if figures.previous:
            _print_comparison(figures.previous)
    raise typer.Exit(1 if figures.errors else 0)


def print_accuracy(summary: dict[str, Any]) -> None:
    rows = [
        ("image AUROC", percent(summary["image_auroc"])),
        ("image AP", percent(summary["image_ap"])),
        ("pixel AUROC", percent(summary["pixel_auroc"])),
        ("pixel AP", percent(summary["pixel_ap"])),
        ("AUPRO", percent(summary["aupro"])),
        ("false rejects", f"{summary['false_rejects']} of {summary['good']} good"),
        ("escapes", f"{summary['escapes']} of {summary['defective']} defective"),
    ]
    rows += [("left out", f"{len(summary['learned'])} that the model learned")] if summary.get("learned") else []
    print_table(rows + [(name, summary[name]) for name in ("reviews", "errors") if summary[name]])
    if summary["defects"]:
        print()
        defects = [(n, d["images"], d["escapes"], percent(d["image_auroc"])) for n, d in summary["defects"].items()]
        print_table([("defect", "images", "escapes", "image AUROC"), *defects])


def _print_comparison(previous: dict[str, Any]) -> None:
    counts = [(name.replace("_", " "), previous[name]) for name in ("false_rejects", "escapes", "reviews", "errors")]
    print("\nThe previous bundle:")
    print_table(counts[:2] + [(name, count) for name, count in counts[2:] if count])
    print("\nThese verdicts changed:" if previous["changed"] else "\nNo verdict changed.")
    if rows := [
        [each[key] for key in ("label", "previous_verdict", "verdict", "source")] for each in previous["changed"]
    ]:
        print_table([("label", "before", "now", "image"), *rows])


def bench(
    bundle: BundlePath,
    images: TimedImages = None,
    json: Json = False,
    runs: Annotated[int, Option(min=1, help="Timed runs.")] = 100,
    warmup: Annotated[int, Option(min=0, help="Untimed runs before them.")] = 10,
    budget: Annotated[float | None, Option(min=0, metavar="MS", help="Fail if p99 is above this.")] = None,
    pytorch: Annotated[
        Path | None, Option(metavar="MODEL", help="Time the bundle's PyTorch model instead, on CUDA if there is one.")
    ] = None,
    backend: BackendName = "auto",
    precision: Precision = "auto",
) -> None:
    """Measure latency, throughput and memory."""
    from ncedge.datasets.folders import find_images
    from ncedge.diagnostics.latency import benchmark, throughput
    from ncedge.runtime.pipeline import Pipeline

    paths = find_images(images or [])
    require(*["train"] * bool(pytorch))
    with closing(Pipeline(bundle, backend, precision)) as pipeline:
        if pytorch:
            from ncedge.export.timing import TorchBackend

            reduced = TorchBackend.reduced_precisions(["fp16"]) if precision == "auto" else []
            for index, family in enumerate(pipeline.bundle.families):
                pipeline.backends[index].close()
                pipeline.backends[index] = TorchBackend(family, (*reduced, "fp32")[0], pytorch)
        record = benchmark(pipeline, paths, runs, warmup)
        record["frames_per_second"] = throughput(pipeline, paths, runs)
    print_json(record) if json else print_latency(record)
    if budget is not None and record["p99_ms"] > budget:
        raise NcedgeError(f"p99 is {record['p99_ms']:.1f} ms, over the budget of {budget:g} ms")


def print_latency(record: dict[str, Any]) -> None:
    mode = f", power mode {record['power_mode']}" if record["power_mode"] else ""
    print(f"{record['backend']} ({record['precision']}) on {record['device']}{mode}")
    columns = ("p50_ms", "p95_ms", "p99_ms", "max_ms")
    stages = record["stages"] | {"decoded frame to result": record}
    rows = [(stage, *(f"{times[column]:7.2f}" for column in columns)) for stage, times in stages.items()]
    print_table([("ms", *(f"{column[:3]:>7}" for column in columns)), *rows])
    memory = f", peak memory {record['peak_memory_mb']} MB" if record["peak_memory_mb"] else ""
    print(f"{record['images_per_second']:.1f} images/s over {record['runs']} runs of {record['batch']}{memory}")
    if rates := record.get("frames_per_second"):
        print_table([("sources at once", *rates), ("frames/s in all", *(f"{rate:.1f}" for rate in rates.values()))])


def gpu_check(
    bundle: BundlePath,
    images: TimedImages = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The report.")] = Path("ncedge-gpu.json"),
    runs: Annotated[int, Option(min=1, help="Timed runs of each engine.")] = 100,
) -> None:
    """Build, check and time each engine, and write a report."""
    from ncedge.datasets.folders import find_images
    from ncedge.diagnostics.gpu_check import check_gpu

    report = check_gpu(bundle, find_images(images or []), runs, output)
    for trial in report["trials"]:
        if trial["error"]:
            print(plain("{backend} ({precision}) failed at the step '{step}': {error}".format_map(trial)), end="\n\n")
        else:
            print_latency(trial["timing"])
            print(f"within {trial['probe_error']:.3%} of PyTorch on the probes\n")
    print(f"The report is {plain(output)}. It holds no images. Please send it to ncedge's maintainers.", flush=True)
    if not report["passed"]:
        raise NcedgeError(report["error"] or "the check failed")


COMMANDS = (eval_, bench, gpu_check)
