"""A Gaussian process's predictive bands."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from calibrant.plots.style import DATA, POINT, POSTERIOR, panels, styled

_MOST_POINTS = 3000
_LOOKS = {
    "mle": ("Marginal likelihood", POINT),
    "mcmc": ("MCMC", POSTERIOR),
    "fixed": ("Given parameters", DATA),
}


@styled
def plot_bands(
    inputs: pd.DataFrame, y: pd.Series, bands: Mapping[str, Mapping[str, pd.DataFrame]], level: float
) -> Figure:
    """A panel per input. `bands[input][method]` has `mean`, `lower` and `upper`, indexed by that input."""
    figure, axes = panels(len(bands), height=3.4 if len(bands) == 1 else 2.4)
    shown = slice(None, None, 1 + len(y) // _MOST_POINTS)
    for axis, (name, by_method) in zip(axes, bands.items(), strict=True):
        axis.plot(inputs[name][shown], y[shown], ".", color=DATA, markersize=4, alpha=0.7, label="Data")
        for method, band in by_method.items():
            label, colour = _LOOKS[method]
            axis.fill_between(band.index, band["lower"], band["upper"], color=colour, alpha=0.2, linewidth=0)
            axis.plot(band.index, band["mean"], color=colour, label=label)
        axis.set(xlabel=name, ylabel=y.name, xmargin=0)
    held = ", other inputs at their means" if inputs.shape[1] > 1 else ""
    axes[0].set_title(f"Mean and {level:.0%} band of the function{held}")
    axes[0].legend()
    return figure
