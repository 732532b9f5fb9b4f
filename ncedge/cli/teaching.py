"""The command that takes an operator's marks to the next bundle."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import ncedge
from ncedge.cli.learning import print_report
from ncedge.cli.options import BackendName, Device, Force, ModelPath
from ncedge.cli.output import print_table
from ncedge.cli.serving import DATA


def teach(
    model: ModelPath,
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="The bundle that the station runs. It is not changed.")],
    output: Annotated[Path, Option("--output", "-o", metavar="NEW_BUNDLE", help="The bundle folder to write.")],
    data: Annotated[Path, Option(metavar="DIR", help="The station's --data folder, or a copy of it.")] = DATA,
    product: Annotated[
        str | None, Option(metavar="NAME", help="Its name on the station. [default: the name of BUNDLE's folder]")
    ] = None,
    camera: Annotated[str | None, Option(metavar="NAME", help="The model's camera, if there are several.")] = None,
    new_products: Annotated[
        bool, Option("--new-products", help="Let good parts of something else become a new product.")
    ] = False,
    backend: BackendName = "auto",
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Learn an operator's marks, write a new bundle, and show which verdicts change."""
    taught = ncedge.teach(
        model,
        bundle,
        output,
        data=data,
        product=product,
        camera=camera,
        new_products=new_products,
        backend=backend,
        device=device,
        force=force,
    )
    print_report(model, taught.report)
    print(f"The verdict changes for {len(taught.changes)} of the {taught.compared} newest stored parts.")
    rows = [
        (each.number, each.before.verdict, each.after.verdict, each.mark or "", each.after.reason, each.image)
        for each in taught.changes
    ]
    if rows:
        print_table([("part", "before", "now", "marked as", "reason now", "image"), *rows])
    if any(each.mark for each in taught.changes):
        print("The model has learned the marked parts, so only the others test it.")
    print(f"Wrote {output}, and used {taught.marks} marks. `ncedge update --rollback` undoes the model's update.")


COMMANDS = (teach,)
