"""Point and posterior calibrations in one picture."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from calibrant.plots.style import POINT, POSTERIOR, styled, wrapped

_MOST_PANELS = 24


@styled
def plot_parameters(draws: pd.DataFrame, table: pd.DataFrame, level: float) -> Figure:
    """A histogram per column of `draws`, under the two intervals of a comparison's `table`."""
    names = list(draws.columns[:_MOST_PANELS])
    figure, axes = wrapped(max(len(names), 1), 4, height=2.2)
    for axis, name in zip(axes, names, strict=False):
        row = table.loc[name]
        # A heavy tail would squeeze the histogram into one bar.
        lower, upper = row["posterior_lower"], row["posterior_upper"]
        low, high = draws[name].quantile([0.002, 0.998]).clip(2 * lower - upper, 2 * upper - lower)
        heights, edges = np.histogram(draws[name], 40, (low, high))
        axis.stairs(heights, edges, fill=True, color=POSTERIOR, alpha=0.3)
        marks = [
            ("posterior", "posterior_mean", POSTERIOR, 0.06, "Posterior mean"),
            ("mle", "mle", POINT, 0.18, "MLE"),
        ]
        for prefix, centre, colour, height, label in marks:
            ends = np.clip([row[f"{prefix}_lower"], row[f"{prefix}_upper"]], -1e300, 1e300)
            axis.plot(ends, [height * heights.max()] * 2, color=colour, linewidth=2.5)
            axis.plot(
                row[centre],
                height * heights.max(),
                "o",
                color=colour,
                label=f"{label} and {level:.0%} interval",
            )
        # An MLE far outside the posterior would squeeze the histogram to a line.
        shown = np.nan_to_num([low, high, row["mle_lower"], row["mle_upper"]], nan=low)
        shown = np.clip(shown, 2 * low - high, 2 * high - low)
        margin = 0.04 * np.ptp(shown)
        axis.set(title=name, yticks=[], xlim=(shown.min() - margin, shown.max() + margin))
        axis.locator_params(axis="x", nbins=4)
        axis.spines["left"].set_visible(False)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


@styled
def plot_risk(risk: pd.DataFrame, scale: float, unit: str) -> Figure:
    """The three figures for each row of a risk table, with two Monte Carlo errors either side."""
    figure, axes = wrapped(len(risk), 3, height=1.9, sharey=True)
    marks = {
        "plug_in": ("Plug-in", POINT),
        "predictive": ("Predictive", POSTERIOR),
        "draws_90": ("90% of draws below", "#444"),
    }
    for axis, (name, row) in zip(axes, risk.iterrows(), strict=True):
        for place, (column, (_, colour)) in enumerate(marks.items()):
            axis.errorbar(
                scale * row[column], -place, xerr=2 * scale * row[f"{column}_error"], fmt="o", color=colour
            )
        axis.set(title=name, xlabel=unit, ylim=(-2.6, 0.6))
        axis.set_yticks([0, -1, -2], [label for label, _ in marks.values()])
        axis.margins(x=0.15)
        axis.locator_params(axis="x", nbins=4)
    return figure
