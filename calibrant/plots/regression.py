"""A regression's fit and its residuals."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibrant.plots.style import DATA, POSTERIOR, draw_band, panels, styled


def draw_line(axis: Axes, x: pd.Series, y: pd.Series, band: pd.DataFrame, level: float) -> None:
    """The observations under a prediction whose index is the input."""
    axis.scatter(x, y, s=7, color=DATA, alpha=0.5, linewidths=0)
    draw_band(axis, band.index, band["lower"], band["upper"])
    axis.plot(band.index, band["mean"], color=POSTERIOR)
    axis.locator_params("x", nbins=6)
    axis.set(title=f"Fit and {level:.0%} predictive band", xlabel=x.name, ylabel=y.name)


@styled
def plot_regression(
    X: pd.DataFrame, y: pd.Series, fitted: pd.DataFrame, band: pd.DataFrame | None, level: float
) -> Figure:
    """The `band` along a single input, or else observed against fitted; beside it, the residuals."""
    figure, (left, right) = panels(1, 2, height=3.4)
    if band is None:
        left.scatter(fitted["mean"], y, s=7, color=DATA, alpha=0.5, linewidths=0)
        left.axline((y.mean(), y.mean()), slope=1, color=POSTERIOR)
        left.set(title="Observed against fitted", xlabel="fitted", ylabel=y.name)
    else:
        draw_line(left, X.iloc[:, 0], y, band, level)
    right.scatter(
        fitted["mean"], (y - fitted["mean"]) / fitted["sd"], s=7, color=DATA, alpha=0.5, linewidths=0
    )
    right.axhline(0, color=POSTERIOR)
    right.set(title="Residuals, in predictive sds", xlabel="fitted")
    return figure
