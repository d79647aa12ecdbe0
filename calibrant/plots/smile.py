"""Smiles beside their quotes, residuals, total variance and implied densities."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from calibrant.plots.style import ALERT, DATA, POINT, POSTERIOR, draw_band, panels, styled, wrapped

MOST_PANELS = 48


@styled
def plot_smiles(quotes: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    """Each expiry's bids and asks, and its `curves`: mean, lower, upper and extrapolated by strike."""
    figure, panel_of = panels_by_expiry(quotes["maturity"], 2.2)
    for maturity, axes in panel_of.items():
        seen, curve = quotes[quotes["maturity"] == maturity], curves[curves["maturity"] == maturity]
        strike, mean = curve["strike"], 100 * curve["mean"]
        draw_band(axes, strike, 100 * curve["lower"], 100 * curve["upper"])
        axes.plot(strike, mean, ":", color=POSTERIOR)
        axes.plot(strike, mean.mask(curve["extrapolated"]), color=POSTERIOR)
        for side in ("bid_iv", "ask_iv"):
            axes.plot(seen["strike"], 100 * seen[side], "_", color=POINT, ms=3, mew=0.8)
    figure.supxlabel("Strike")
    figure.supylabel("Implied volatility, %")
    return figure


@styled
def plot_residuals(fitted: pd.DataFrame) -> Figure:
    """Bid, ask and mid, each less the fitted `mean`. A mid is red where the fit misses its bid-ask range."""
    figure, panel_of = panels_by_expiry(fitted["maturity"], 1.7)
    for maturity, axes in panel_of.items():
        rows = fitted[fitted["maturity"] == maturity]
        bid, ask = (100 * (rows[side] - rows["mean"]) for side in ("bid_iv", "ask_iv"))
        axes.vlines(rows["strike"], bid, ask, color=DATA, alpha=0.45, lw=0.8)
        axes.scatter(rows["strike"], (bid + ask) / 2, 5, np.where(bid * ask > 0, ALERT, POSTERIOR), lw=0)
        axes.axhline(0, color=DATA, lw=0.5)
        reach = 1.5 * np.quantile(np.maximum(-bid, ask), 0.9) + 1e-6
        axes.set_ylim(np.array([-1, 1]) * max(reach, 1.1 * np.abs(bid + ask).max() / 2))
    figure.supxlabel("Strike")
    figure.supylabel("Quote less fit, volatility points")
    return figure


@styled
def plot_surface(curves: pd.DataFrame, densities: pd.DataFrame) -> Figure:
    """Total variance, whose curves must not cross, and `densities` (maturity, moneyness, density)."""
    figure, (left, right) = panels(1, 2, 3.4)
    scale = mpl.colors.LogNorm(0.99 * curves["maturity"].min(), 1.01 * curves["maturity"].max())
    colours = mpl.cm.ScalarMappable(scale, "viridis")
    for maturity, curve in curves.groupby("maturity"):
        k, law = np.log(curve["strike"] / curve["forward"]), densities[densities["maturity"] == maturity]
        colour = colours.to_rgba(maturity)
        left.plot(k, curve["mean"] ** 2 * maturity, color=colour, lw=0.8)
        right.plot(law["moneyness"], law["density"] / law["density"].max(), color=colour, lw=0.8)
    left.set(title="Total variance", xlabel="log(strike / forward)", yscale="log")
    visible = law["moneyness"][law["density"] > 0.005 * law["density"].max()]
    right.set(
        title="Implied density, over its peak", xlabel="Strike / forward", xlim=(visible.min(), visible.max())
    )
    bar = figure.colorbar(colours, ax=right, label="Maturity, years", format="%.2g")
    bar.ax.yaxis.set_minor_formatter(mpl.ticker.NullFormatter())
    bar.set_ticks(np.geomspace(curves["maturity"].min(), curves["maturity"].max(), 5).tolist())
    left.yaxis.set(major_formatter="{x:g}", minor_formatter=mpl.ticker.NullFormatter())
    left.locator_params("y", subs=(1.0, 3.0))
    return figure


def panels_by_expiry(
    maturity: pd.Series, height: float, most: int = MOST_PANELS
) -> tuple[Figure, dict[float, Any]]:
    """A titled panel per expiry, or for an even spread of them if there are over `most`."""
    expiries = np.unique(maturity)
    shown = expiries[np.linspace(0, len(expiries) - 1, min(len(expiries), most)).round().astype(int)]
    count = len(shown)
    figure, axes = wrapped(count, 3 if count <= 15 else 4, height if count > 3 else 1.6 * height)
    for years, own in zip(shown, axes, strict=True):
        own.set_title(f"{365 * years:.1f} days" if years < 0.5 else f"{years:.3f} years")
        own.locator_params(nbins=4)
    return figure, dict(zip(shown, axes, strict=True))
