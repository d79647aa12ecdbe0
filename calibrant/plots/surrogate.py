"""A surrogate along one input, and the risk of a portfolio priced by surrogates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from calibrant.plots.smile import panels_by_expiry
from calibrant.plots.style import ALERT, DATA, POINT, POSTERIOR, draw_band, panels, styled

_MOST_CURVES = 6


@styled
def plot_slice(
    x: Any,
    curves: Sequence[tuple[Any, Any]],
    along: str,
    held: Mapping[str, float],
    outputs: Sequence[str],
    tolerance: float | None,
) -> Figure:
    """`curves` holds the mean and sd of the price and then of each derivative, with a column per output."""
    figure, axes = panels(2, 2, sharex=True)
    place = ", ".join(f"{name} {value:.4g}" for name, value in held.items())
    titles = [
        "Price" + f" at {place}" * bool(held),
        "First derivative, with 3 sd",
        "Second derivative, with 3 sd",
    ]
    for column, output in enumerate(outputs[:_MOST_CURVES]):
        for axis, title, (mean, sd) in zip(axes[[0, 2, 3]], titles, curves, strict=False):
            _line_with_band(axis, x, mean[:, column], 3 * sd[:, column], f"C{column}", output)
            axis.set_title(title)
        axes[1].semilogy(x, curves[0][1][:, column], color=f"C{column}")
    axes[1].set_title("Sd of the price" + " (dashed: tolerance)" * bool(tolerance))
    axes[1].yaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())
    if tolerance:
        axes[1].axhline(tolerance, color=ALERT, linestyle="--")
    if len(outputs) > 1:
        axes[0].legend()
    axes[3].set_visible(len(curves) > 2)
    for axis in axes[2:]:
        axis.set_xlabel(along)
    return figure


@styled
def plot_gains(gains: Any, figures: pd.DataFrame) -> Figure:
    """`figures` has a row per loss figure, with its value and its two errors."""
    figure, (axis,) = panels(height=3.2)
    axis.hist(gains, bins=120, color=DATA, alpha=0.6)
    for (name, row), color in zip(figures.iterrows(), (POINT, ALERT), strict=False):
        errors = f"Monte Carlo error {row.monte_carlo_error:.2g}, surrogate error {row.surrogate_error:.2g}"
        axis.axvline(-row.value, color=color, label=f"{name}: {row.value:.4g} ({errors})")
    axis.set(title="Gain by full revaluation", ylabel="Scenarios", ymargin=0.25)
    axis.legend(loc="upper right")
    return figure


@styled
def plot_exposure(profile: pd.DataFrame, level: float) -> Figure:
    figure, (exposure, errors) = panels(1, 2, height=3.2)
    lines = {
        "pfe": f"Potential future exposure, {level:.0%}",
        "epe": "Expected positive",
        "ene": "Expected negative",
    }
    for (name, label), color in zip(lines.items(), (POINT, POSTERIOR, DATA), strict=True):
        error = np.hypot(profile[f"{name}_monte_carlo_error"], profile[f"{name}_surrogate_error"])
        _line_with_band(exposure, profile.index, profile[name], 2 * error, color, label)
    for name, label in (("monte_carlo_error", "Monte Carlo"), ("surrogate_error", "Surrogate")):
        errors.plot(profile.index, profile[f"epe_{name}"], marker=".", label=label)
    for axis, title in ((exposure, "Exposure"), (errors, "Errors of the expected positive exposure")):
        axis.set(title=title, xlabel="Years")
        axis.legend()
    return figure


@styled
def plot_chain_fit(quotes: pd.DataFrame, fitted: pd.DataFrame, most: int = 9) -> Figure:
    """Up to `most` expiries: bid to ask, and the model's `mean` with two `sd`, in implied volatility."""
    figure, panel_of = panels_by_expiry(quotes["maturity"], 2.2, most)
    table = pd.concat([quotes.reset_index(drop=True), fitted.reset_index(drop=True)], axis=1).sort_values(
        "strike"
    )
    for maturity, axis in panel_of.items():
        rows = table[table["maturity"] == maturity]
        moneyness = rows["strike"] / rows["forward"]
        axis.vlines(moneyness, rows["bid_iv"], rows["ask_iv"], color=DATA)
        axis.plot(
            moneyness, (rows["bid_iv"] + rows["ask_iv"]) / 2, ".", color=DATA, markersize=2, label="Quotes"
        )
        _line_with_band(axis, moneyness, rows["mean"], 2 * rows["sd"], POSTERIOR, "Model, with 2 sd")
    figure.supxlabel("Strike / forward")
    figure.supylabel("Implied volatility")
    figure.axes[0].legend()
    return figure


def _line_with_band(axis: Any, x: Any, y: Any, reach: Any, color: str, label: str) -> None:
    draw_band(axis, x, y - reach, y + reach, color)
    axis.plot(x, y, color=color, label=label)
