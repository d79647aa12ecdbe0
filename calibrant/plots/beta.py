"""Market beta: its line, how its interval narrows, how it drifts, and what pooling does to it."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from calibrant.plots.regression import draw_line
from calibrant.plots.series import draw_state
from calibrant.plots.style import DATA, POINT, POSTERIOR, draw_band, page_wide, panels, styled

_MOST_LISTED = 25


@styled
def plot_beta(
    market: pd.Series,
    asset: pd.Series,
    band: pd.DataFrame,
    beta: float,
    narrowing: pd.DataFrame | None,
    varying: pd.DataFrame | None,
    level: float,
) -> Figure:
    """The returns and their line, with a panel each for `narrowing` and `varying` where given."""
    figure = page_wide(3.2 if varying is None else 6.4)
    top = ["line", "line" if narrowing is None else "narrowing"]
    axes = figure.subplot_mosaic([top] if varying is None else [top, ["varying"] * 2])  # type: ignore[list-item]
    draw_line(axes["line"], market, asset, band, level)
    if narrowing is not None:
        _draw_narrowing(axes["narrowing"], narrowing, level)
    if varying is not None:
        _draw_varying(axes["varying"], varying, beta, level)
    return figure


@styled
def plot_pooling(betas: pd.DataFrame, level: float) -> Figure:
    """From a row per asset: how far each estimate moved, and the intervals of the least certain assets."""
    figure, (left, right) = panels(1, 2, height=max(3.2, 1.2 + 0.17 * min(len(betas), _MOST_LISTED)))
    left.axline((1, 1), slope=1, color=DATA, linewidth=0.7)
    left.scatter(betas["ols"], betas["mean"], s=12, color=POSTERIOR, alpha=0.7, linewidths=0)
    left.set(title="Beta of each asset", xlabel="least squares", ylabel="this fit")

    listed = betas.loc[betas["ols_se"].fillna(np.inf).nlargest(_MOST_LISTED).index].sort_values("mean")
    rows = np.arange(len(listed))
    for offset, colour, label, centre, stem in (
        (0.17, POINT, "least squares", "ols", "ols_"),
        (-0.17, POSTERIOR, "this fit", "mean", ""),
    ):
        right.plot(listed[centre], rows + offset, "o", markersize=3, color=colour, label=label)
        if f"{stem}lower" in listed:
            right.hlines(rows + offset, listed[f"{stem}lower"], listed[f"{stem}upper"], color=colour)
    right.set_yticks(rows, [f"{name} ({count:,})" for name, count in listed["observations"].items()])
    right.set_xlim(*np.clip(right.get_xlim(), listed["mean"].min() - 2, listed["mean"].max() + 2))
    which = "" if len(listed) == len(betas) else f" of the {len(listed)} least certain"
    right.set_title(f"{level:.0%} intervals{which} (observations)")
    figure.legend(loc="outside lower right", ncols=2)
    return figure


def _draw_narrowing(axis: Axes, table: pd.DataFrame, level: float) -> None:
    draw_band(axis, table.index, table["lower"], table["upper"])
    axis.plot(table["mean"], color=POSTERIOR, label="posterior")
    axis.plot(table["ols"], color=POINT, label="least squares")
    axis.plot(table[["ols_lower", "ols_upper"]], color=POINT, linestyle=":")
    _limit_height(axis, table["lower"].min(), table["upper"].max())
    axis.set(title=f"Beta and its {level:.0%} interval as data arrive", xlabel="observations", xscale="log")
    axis.xaxis.set_major_formatter(ScalarFormatter())
    axis.xaxis.set_minor_formatter(NullFormatter())
    axis.legend()


def _draw_varying(axis: Axes, states: pd.DataFrame, beta: float, level: float) -> None:
    title = f"Time-varying beta and its {level:.0%} band, smoothed (hindsight)"
    draw_state(axis, states.where(np.isfinite(states)), "beta", title, label="time-varying")
    axis.axhline(beta, color=POINT, label="constant")
    axis.legend(ncols=2)


def _limit_height(axis: Axes, low: float, high: float) -> None:
    """Least squares on a few rows can be so far off that it would flatten all else."""
    margin = max(0.4 * (high - low), 0.01)
    axis.set_ylim(low - margin, high + margin)
