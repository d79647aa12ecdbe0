"""Plots of a calibration study."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from calibrant.plots.style import DATA, POINT, POSTERIOR, draw_band, panels, styled, wrapped

_METHODS = {"mle": ("MLE", POINT), "mcmc": ("Posterior", POSTERIOR)}
_COLUMNS = 4


@styled
def plot_recovery(table: pd.DataFrame, level: float) -> Figure:
    """A row of panels per parameter, from a table by parameter, size and method."""
    names = table.index.unique("parameter")
    figure, axes = panels(len(names), 3, height=1.3 + 0.8 / len(names), sharex=True)
    for name, (bias, rmse, coverage) in zip(names, axes.reshape(-1, 3), strict=True):
        for axis, column in ((bias, "bias"), (rmse, "rmse"), (coverage, "coverage")):
            _against_size(axis, table.loc[name], column)
        bias.set_ylabel(name)
        bias.axhline(0, color=DATA, linewidth=0.6)
        rmse.set_ylim(bottom=0)
        coverage.axhline(level, color=DATA, linewidth=0.6)
        coverage.yaxis.set_major_formatter("{x:.0%}")
        coverage.set_ylim(top=1.01)
    for axis, title in zip(axes, ("Bias", "RMSE", f"Coverage of {100 * level:g}% intervals"), strict=False):
        axis.set_title(title)
    figure.legend(*axes[0].get_legend_handles_labels(), ncols=2, loc="outside upper right")
    figure.supxlabel("Observations", fontsize="medium")
    return figure


@styled
def plot_exceedance(table: pd.DataFrame, var_level: float) -> Figure:
    """From a table by size and method."""
    figure, (exceedance, seconds) = panels(1, 2)
    _against_size(exceedance, table, "exceedance")
    exceedance.axhline(1 - var_level, color=DATA, linewidth=0.6)
    exceedance.yaxis.set_major_formatter("{x:.2%}")
    exceedance.set(title=f"Chance of a loss beyond the {100 * var_level:g}% VaR", xlabel="Observations")
    _against_size(seconds, table, "seconds")
    seconds.set(title="Median seconds a fit", xlabel="Observations", ylim=(0, None))
    exceedance.legend()
    return figure


@styled
def plot_ranks(gaps: pd.DataFrame, lower: Any, upper: Any) -> Figure:
    """`gaps` is the ranks' distribution less the uniform, with a column per parameter and size."""
    names, sizes = gaps.columns.unique(0), list(gaps.columns.unique(1))
    figure, axes = wrapped(len(names), _COLUMNS, height=2.1, sharey=True)
    for name, axis in zip(names, axes, strict=True):
        draw_band(axis, gaps.index, lower, upper, DATA)
        for size, gap in gaps[name].items():
            axis.plot(gap, color=f"C{sizes.index(size)}", label=f"{size:,} observations")
        axis.set(title=name, xlim=(0, 1))
    figure.legend(*axes[0].get_legend_handles_labels(), ncols=_COLUMNS, loc="outside upper right")
    figure.supxlabel("Share of posterior draws below the truth", fontsize="medium")
    figure.supylabel("Excess over uniform", fontsize="medium")
    return figure


def _against_size(axis: Any, table: pd.DataFrame, column: str) -> None:
    """A line per method, with bars of two standard errors where the table has them."""
    if axis.get_xscale() != "log":
        axis.set_xscale("log")
    for method, (label, colour) in _METHODS.items():
        rows = table.xs(method, level="method")
        bars = 2 * rows[f"{column}_error"] if f"{column}_error" in rows else None
        axis.errorbar(rows.index, rows[column], bars, fmt=".-", color=colour, label=label, capsize=2)
    axis.set_xticks(rows.index, [f"{size:,}" for size in rows.index])
    axis.minorticks_off()
