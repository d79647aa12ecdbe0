"""Backtest plots, from each method's table of forecasts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from calibrant.plots.series import time_axis
from calibrant.plots.style import ALERT, DATA, POINT, POSTERIOR, panels, styled


@styled
def plot_exceptions(by_method: Mapping[str, pd.DataFrame]) -> Figure:
    """Returns against the 99% VaR, above the posterior's running gain in log score over each other method."""
    figure, (top, bottom) = panels(2, sharex=True)
    ours = by_method["posterior"]
    dates, broken = (
        np.asarray(time_axis(pd.Index(ours["date"]))),
        (-ours["realised"] > ours["var_99"]).to_numpy(),
    )
    top.plot(dates, ours["realised"], color=DATA, linewidth=0.4)
    top.plot(dates, -by_method["mle"]["var_99"], color=POINT, linewidth=0.7, label="Plug-in")
    top.plot(dates, -ours["var_99"], color=POSTERIOR, linewidth=0.7, label="Posterior")
    top.plot(dates[broken], ours["realised"][broken], ".", color=ALERT, label="Exception")
    top.set_title("Returns and the one-day 99% VaR")
    for colour, (method, theirs) in enumerate(by_method.items()):
        if method != "posterior":
            bottom.plot(
                dates,
                (ours["log_score"] - theirs["log_score"]).cumsum(),
                color=f"C{colour or 1}",
                label=method,
            )
    bottom.axhline(0, color=DATA, linewidth=0.6)
    bottom.set_yscale("symlog", linthresh=10)
    bottom.yaxis.set_major_formatter("{x:g}")
    bottom.set_title("The posterior's running gain in log score over each method")
    for axis in (top, bottom):
        axis.legend(ncols=4, loc="lower right", bbox_to_anchor=(1, 0.98), borderpad=0)
    return figure
