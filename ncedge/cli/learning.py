"""The commands of a workstation with PyTorch."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import ncedge
from ncedge.cli.options import Defects, Device, Force, GoodImages, KeepSuspects, ModelPath, OptionalGoodImages
from ncedge.cli.output import plain
from ncedge.errors import UsageError, name_some, require


def demo(folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to work.")] = Path("ncedge-demo")) -> None:
    """Draw images of a part, then train, export, inspect and benchmark."""
    require("train", "cpu")
    from ncedge.cli.measuring import print_accuracy, print_latency
    from ncedge.demo.tour import run_demo

    accuracy, latency = run_demo(folder)
    print_accuracy(accuracy)
    print()
    print_latency(latency)
    print(f"\nSee {folder / 'overview.jpg'}, {folder / 'report.html'} and {folder / 'overlays'}")


def train(
    images: GoodImages,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model folder to write.")],
    preset: Annotated[str, Option(help="`ncedge info` lists them.")] = "default",
    config: Annotated[Path | None, Option(help="A YAML file of settings that overlay the preset.")] = None,
    backbone: Annotated[str | None, Option(help="Replace the main encoder: a hub name or a folder.")] = None,
    false_reject: Annotated[
        float | None, Option(metavar="RATE", help="The share of good parts to reject. [default: 0.05]")
    ] = None,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
    ignore: Annotated[Path | None, Option(metavar="MASK", help="A mask or JSON file of what does not count.")] = None,
    roi: Annotated[str | None, Option(metavar="X,Y,W,H", help="Inspect only this part of each frame.")] = None,
    smallest_defect: Annotated[
        float | None, Option(metavar="PIXELS", help="Raise the resolution, with tiles, to see defects this wide.")
    ] = None,
    count: Annotated[
        list[str] | None,
        Option(metavar="NAME[=IMAGE:X,Y,W,H]", help="Count a part, by name or from one marked example."),
    ] = None,
    counter: Annotated[str | None, Option(help="The network that counts by name. [default: facebook/sam3]")] = None,
    free_pose: Annotated[bool, Option("--free-pose", help="The part may lie anywhere, at any angle.")] = False,
    piece: Annotated[
        str | None, Option(metavar="IMAGE:X,Y,W,H", help="A frame holds one or more pieces like this; judge each.")
    ] = None,
    defects: Defects = None,
    keep_suspects: KeepSuspects = False,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Learn a model from good images."""
    model = ncedge.train(
        images,
        output,
        preset=preset,
        config=config,
        backbone=backbone,
        false_reject=false_reject,
        seed=seed,
        ignore=ignore,
        roi=roi,
        smallest_defect=smallest_defect,
        count=count or (),
        counter=counter,
        free_pose=free_pose or None,
        piece=piece,
        defects=defects or (),
        keep_suspects=keep_suspects,
        device=device,
        force=force,
    )
    print_report(output, model.report)
    print(f"Wrote {output}")


def update(
    model: ModelPath,
    images: OptionalGoodImages = None,
    defects: Defects = None,
    rollback: Annotated[bool, Option("--rollback", help="Undo the last update instead.")] = False,
    new_products: Annotated[
        bool, Option("--new-products/--no-new-products", help="Let images of something else become a new product.")
    ] = False,
    keep_suspects: KeepSuspects = False,
    device: Device = "auto",
) -> None:
    """Learn more good images, a new product or bad parts, without the old images."""
    if bool(images or defects) == rollback:
        raise UsageError("give either images to learn or --rollback")
    opened = ncedge.Model(model)
    if rollback:
        opened.rollback()
        products = ", ".join(f"{name} ({count} images)" for name, count in opened.products.items())
        print(f"Rolled {model} back to {plain(products)}")
        return
    opened.update(
        images or [], defects=defects or (), new_products=new_products, keep_suspects=keep_suspects, device=device
    )
    print_report(model, opened.report)
    print(f"Updated {model}. Export it again for the station, or undo this with --rollback.")


def print_report(model: Path, report: "ncedge.Report | None") -> None:
    from ncedge.calibration.limits import promise
    from ncedge.formats.model import ModelManifest
    from ncedge.formats.storage import read_manifest

    manifest = read_manifest(model, ModelManifest)
    assert report
    for product in manifest.products:
        if learned := report.learned.get(product.name):
            total = ", as a new product, which passes from now on" if manifest.previous_families else ""
            if product.name in report.limit_change:
                total = f", {product.images} in all; the limit moved by {report.limit_change[product.name]:+.1%}"
            print(f"{plain(product.name)}: learned {learned} images{total}.")
            print(f"  {promise(product.calibration_images, product.false_reject)}")
            if manifest.previous_families and product.name in report.new_products:
                print(f"  It was made from {plain(name_some(report.new_products[product.name]))}.")
                print("  If those are not good parts of a new product, undo this with --rollback.")
    for name, taught in report.lessons.items():
        outcome = "They gain nothing yet, so they change no verdict"
        if taught.used:
            outcome = f"They are in use, and add about {100 * taught.added_false_rejects:.1f} points of false rejects"
        print(f"{plain(name)}: {taught.escapes_before} of {taught.defects} defects pass with good images alone.")
        print(f"  {taught.escapes_after} pass once the other defects are learned too. {outcome}.")
    for name, images in report.harmless.items():
        print(f"{plain(name)}: learned the harmless places of {images} images.")
    for label, paths in (
        ("Unusable, and left out", report.unreadable),
        ("Near-copies of learned images, and left out", report.copies),
        ("Of another product, and left out", report.strays),
        ("Left out, because they look defective", report.set_aside),
        ("Learned, but they look defective", report.suspects),
    ):
        if paths:
            print(f"{label}: {len(paths)} of the images.")
    if report.contact_sheet:
        print(f"See {report.contact_sheet}. If it shows good parts, run this again with --keep-suspects.")


def export(
    model: ModelPath,
    output: Annotated[Path, Option("--output", "-o", metavar="BUNDLE", help="The bundle folder to write.")],
    target: Annotated[
        Literal["auto", "onnx", "tensorrt", "rtx", "triton"],
        Option(help="An engine for this GPU (`auto`: if possible) or any RTX GPU, none, or a Triton repository."),
    ] = "auto",
    precision: Annotated[
        Literal["auto", "fp32"], Option(help="`auto` adds a faster graph, in INT8 or FP16; `fp32` does not.")
    ] = "auto",
    batch: Annotated[int, Option(min=1, max=64, help="Frames per run, for several cameras.")] = 1,
    standalone: Annotated[
        Path | None, Option(metavar="FILE.onnx", help="Also write one self-contained file, for C++ or C#.")
    ] = None,
    force: Force = False,
) -> None:
    """Export a model to a bundle for a station, and check it against PyTorch."""
    ncedge.Model(model).export(
        output, target=target, precision=precision, batch=batch, standalone=standalone, force=force
    )
    print(f"Wrote {output}")
    if standalone:
        print(f"Wrote {standalone}, with its reference input and output")
    if target == "triton":
        print(f"Wrote {output / 'triton'}")


COMMANDS = (demo, train, update, export)
