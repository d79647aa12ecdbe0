"""A Gaussian process's predictive bands."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from calibrant.plots.style import DATA, POINT, POSTERIOR, draw_band, panels, styled

_MOST_POINTS = 3000
_LOOKS = {
    "mle": ("Marginal likelihood", POINT),
    "mcmc": ("MCMC", POSTERIOR),
    "fixed": ("Given parameters", DATA),
}


class Panel(NamedTuple):
    """Data, and by method of fitting a table of `mean`, `lower` and `upper` indexed by the input."""

    x_label: str
    x: Any
    y_label: str
    y: Any
    bands: Mapping[str, pd.DataFrame]


@styled
def plot_bands(contents: Sequence[Panel], level: float, others_held: bool) -> Figure:
    figure, axes = panels(len(contents), height=3.4 if len(contents) == 1 else 2.4)
    for axis, panel in zip(axes, contents, strict=True):
        shown = slice(None, None, 1 + len(panel.y) // _MOST_POINTS)
        axis.plot(panel.x[shown], panel.y[shown], ".", color=DATA, markersize=4, alpha=0.7, label="Data")
        for method, band in panel.bands.items():
            label, colour = _LOOKS.get(method, (method.upper(), DATA))
            draw_band(axis, band.index, band["lower"], band["upper"], colour)
            axis.plot(band.index, band["mean"], color=colour, label=label)
        axis.set(xlabel=panel.x_label, ylabel=panel.y_label, xmargin=0)
    held = ", other inputs at their means" if others_held else ""
    axes[0].set_title(f"Mean and {level:.0%} band of the function{held}")
    axes[0].legend()
    return figure
