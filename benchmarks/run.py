"""Measures cellhost beside its peers, and prints a Markdown table. Run it on a quiet machine: tox -e bench"""

import argparse
import os
import platform
import statistics
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from measuring import Row

GROUPS = ["calls", "starts", "reloads", "loops", "keys"]
PACKAGES = ["cellhost", "mcp", "fastmcp", "pydantic-ai-slim", "openai-agents", "nono-py"]


def figure(samples: list[float], unit: str) -> str:
    """The median, and in brackets the 99th percentile, which among few samples is the largest."""
    median, slowest = statistics.median(samples), sorted(samples)[int(len(samples) * 0.99)]
    digits = ",.0f" if median >= 100 else ".3g"
    return f"{median:{digits}} {unit}" + (f" ({slowest:{',.0f' if slowest >= 100 else '.3g'}})" if unit == "ms" else "")


def line(row: Row) -> str:
    target = "" if row.target is None else f"{row.target:.2g}x" + (", missed" if row.ratio < row.target else "")
    cells = [row.work, figure(row.ours, row.unit), row.peer, figure(row.theirs, row.unit), f"{row.ratio:.3g}x", target]
    return f"| {' | '.join(cells)} |"


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(9, 0.36 * len(rows) + 1), layout="constrained")
    labels = [f"{row.work.replace('`', '')}  /  {row.peer}" for row in rows]
    colours = ["#2a7ab0" if row.ratio >= 1 else "#c8553d" for row in rows]
    axes.barh(labels, [row.ratio - 1 for row in rows], left=1, color=colours)
    for index, row in enumerate(rows):
        axes.annotate(f" {row.ratio:.3g}x", (max(row.ratio, 1), index), va="center")
    axes.set(xscale="log", xlim=(0.1, 1000), xlabel="the peer's time or memory, divided by cellhost's")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--chart", type=Path, help="also draw the ratios into this file")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in PACKAGES))
    print("\n| work | cellhost: median (p99) | peer | median (p99) | ratio | target |\n|---|--:|---|--:|--:|--:|")
    rows = []
    for group in options.groups or GROUPS:
        for row in import_module(group).rows():
            rows.append(row)
            print(line(row), flush=True)
    if options.chart:
        draw(rows, options.chart)


if __name__ == "__main__":
    main()
