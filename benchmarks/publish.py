"""The tables and the chart that docs/performance.md has of `run.py`."""

from pathlib import Path

import report
from cases import CASES
from harness import Table, duration, ratio

NAMES = {
    "cotan": "cotan",
    "jax": "JAX",
    "jax-tuned": "JAX, tuned",
    "torch": "PyTorch",
    "torch-compile": "torch.compile",
}


def print_times(results: report.Results, systems: list[str]) -> None:
    table = Table("Workload", *(NAMES[system] for system in systems), "Speed", "First call", "JAX's")
    for group, mean in report.summary(results).items():
        for name, row in results.items():
            if CASES[name].group == group:
                times = [report.score(name, row[system]) for system in systems]
                firsts = [row.get(system, {}).get("first_s") for system in ("cotan", "jax")]
                times, firsts = ([duration(x) if x else "" for x in column] for column in (times, firsts))
                speed = report.speedup(name, row)
                table.add(f"`{name}`", *times, ratio(speed) if speed else "", *firsts)
        table.add(f"**mean of {group}**", *[""] * len(systems), f"**{ratio(mean['geomean'])}**", "", "")


def print_memory(results: report.Results) -> None:
    shares = [row["cotan"]["peak_rss_mb"] / row["jax"]["peak_rss_mb"] for row in results.values()]
    print(f"With glibc's defaults, cotan's process peaks at {min(shares):.0%} to {max(shares):.0%} of JAX's memory.")


def draw(results: report.Results, path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cotan", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7, 5.5), layout="constrained")
    for group in report.summary(results):
        speeds = {name: report.speedup(name, row) for name, row in results.items() if CASES[name].group == group}
        bars = axes.barh(list(speeds), [speed - 1 for speed in speeds.values()], left=1, label=group)
        axes.bar_label(bars, list(map(ratio, speeds.values())), padding=3)
    axes.set(xscale="log", xlim=(0.15, 50), xlabel="the best peer's time over cotan's: right of 1, cotan is faster")
    axes.set_xticks(ticks := [0.25, 0.5, 1, 2, 4, 8, 16, 32], map(str, ticks))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.minorticks_off()
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", frameon=False)
    figure.savefig(path, metadata={"Date": None})
