"""The picture of the fit."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cotan._cli.demo.lynx_hare import PELTS, YEARS, populations
from cotan._ir.errors import ArgumentError


def plot_fit(params: Any, path: Path) -> None:
    times = np.linspace(YEARS[0], YEARS[-1], 401)
    curves, figure = np.asarray(populations(params, times)), Figure((8, 4.2), dpi=130, layout="constrained")
    if path.suffix.lower()[1:] not in figure.canvas.get_supported_filetypes():
        raise ArgumentError(f"cannot save a plot as {path}", "use .png, .svg or .pdf")
    axes = figure.subplots()
    for column, (name, colour) in enumerate([("hares", "#2b6cb0"), ("lynx", "#c05621")]):
        axes.plot(YEARS, PELTS[:, column], "o", color=colour, label=f"{name}, counted")
        axes.plot(times, curves[:, column], color=colour, label=f"{name}, fitted")
    axes.set(xticks=YEARS[::2], ylabel="pelts, thousands", ylim=(0, 95))
    axes.set_title("Lotka-Volterra, fitted to the Hudson's Bay Company's records")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=4, loc="upper center")
    figure.savefig(path)
