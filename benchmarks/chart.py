"""Draw docs/speed.png from the first table under "Speed" in docs/figures.md.

python benchmarks/chart.py
"""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"


def table_under(heading):
    section = (DOCS / "figures.md").read_text().split(f"## {heading}\n")[1]
    table = next(block for block in section.split("\n\n") if block.startswith("|"))
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def main():
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    for row in table_under("Speed"):
        name, point = row[""].replace("`", ""), (float(row["p50, ms"]), float(row["mean AUROC"]))
        axes.scatter(*point, s=70, color="#6e7781" if "anomalib" in name else "#1a7f37")
        axes.annotate(name, point, xytext=(0, 8), textcoords="offset points", ha="center")
    axes.set(xlabel="milliseconds per frame on two CPU cores", ylabel="mean image AUROC, seven sets")
    axes.margins(0.2)
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
