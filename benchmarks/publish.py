"""Turn a run into the chart and the table of docs/performance.md. Needs matplotlib.

python benchmarks/run.py --json run.json
python benchmarks/publish.py run.json docs/performance.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

import report
from cases import CASES

NAMES = {"jax": "JAX", "jax-tuned": "JAX, tuned", "torch": "PyTorch", "torch-compile": "torch.compile"}


def markdown(results: report.Results) -> str:
    rows = [
        ["Workload", "cotan", *NAMES.values(), "Best peer / cotan", "First call: cotan, JAX"],
        ["---", *["---:"] * (len(NAMES) + 3)],
    ]
    for group, mean in report.summary(results).items():
        rows.append([f"**{group}**, geometric mean", *[""] * (len(NAMES) + 1), f"**{mean['geomean']:.2f}**", ""])
        for name, row in results.items():
            if CASES[name].group == group:
                times = [report.score(name, row.get(system)) for system in ("cotan", *NAMES)]
                cells = [report.duration(time).replace("us", "µs") if time else "" for time in times]
                first = f"{row['cotan']['first_s']:.2f} s, {row['jax']['first_s']:.2f} s"
                rows.append([f"`{name}`", *cells, f"{report.speedup(name, row):.2f}", first])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(results: report.Results, path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cotan", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7, 5.5), layout="constrained")
    for group in report.summary(results):
        ratios = {name: report.speedup(name, row) for name, row in results.items() if CASES[name].group == group}
        bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, label=group)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3)
    axes.set(xscale="log", xlim=(0.15, 50), xlabel="the best peer's time over cotan's: right of 1, cotan is faster")
    axes.set_xticks(ticks := [0.25, 0.5, 1, 2, 4, 8, 16, 32], map(str, ticks))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.minorticks_off()
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    results = json.loads(Path(sys.argv[1]).read_text())["results"]
    draw(results, Path(sys.argv[2]))
    print(markdown(results))
