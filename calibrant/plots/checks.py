"""Plots that check a fit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

from calibrant.plots.style import DATA, POSTERIOR, WIDTH, panels, styled

_MOST_TRACES = 9


@styled
def plot_chains(draws: pd.DataFrame, chains: int) -> Figure:
    """ArviZ's trace plot of the first columns of `draws`, whose rows run chain after chain."""
    import arviz_plots
    import matplotlib.pyplot as plt
    import xarray as xr

    shown = {
        name: (("chain", "draw"), draws[name].to_numpy().reshape(chains, -1))
        for name in draws.columns[:_MOST_TRACES]
    }
    coords = {"chain": range(chains), "draw": range(len(draws) // chains)}
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset(shown, coords)})
    size = {"figsize": (WIDTH, 1.6 * -(-len(shown) // 3))}
    visuals: Any = {"trace": {"linewidth": 0.4, "alpha": 0.7}, "xlabel": False}
    figure = (
        arviz_plots.plot_trace(tree, backend="matplotlib", col_wrap=3, figure_kwargs=size, visuals=visuals)
        .viz["figure"]
        .item()
    )
    plt.close(figure)
    return figure


@styled
def plot_calibration(pit: Any) -> Figure:
    """A histogram of probability integral transforms, and their normal quantile plot, which shows the tails."""
    figure, (left, right) = panels(1, 2, height=2.8)
    bins = 20 if len(pit) >= 400 else 10
    expected, noise = len(pit) / bins, 1.96 * np.sqrt(len(pit) / bins * (1 - 1 / bins))
    left.hist(pit, bins, range=(0, 1), color=POSTERIOR, alpha=0.45, rwidth=0.92)
    left.axhspan(expected - noise, expected + noise, color=DATA, alpha=0.2, linewidth=0)
    left.set(
        title="Flat if the forecasts are right", xlabel="Forecast probability of a lower value", ylabel="Days"
    )
    normal = special.ndtri((np.arange(len(pit)) + 0.5) / len(pit))
    right.plot(
        normal, special.ndtri(np.clip(np.sort(pit), 1e-12, 1 - 1e-12)), ".", color=POSTERIOR, markersize=3
    )
    right.axline((0, 0), slope=1, color=DATA, linewidth=0.8)
    right.set(title="On the line if the tails are right", xlabel="Expected, in normal sds", ylabel="Observed")
    return figure
