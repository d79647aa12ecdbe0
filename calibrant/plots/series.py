"""A series above its hidden states."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from calibrant.plots.style import DATA, POSTERIOR, panels, styled

_MOST_PANELS = 5


def time_axis(index: pd.Index) -> Any:
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    return (
        index
        if isinstance(index, pd.DatetimeIndex) or pd.api.types.is_numeric_dtype(index)
        else range(len(index))
    )


@styled
def plot_states(observed: pd.Series | pd.DataFrame, states: pd.DataFrame, title: str) -> Figure:
    """A panel for each column `x` of `states` that has a band in `x_lower` and `x_upper`."""
    names = [name for name in states if f"{name}_lower" in states][:_MOST_PANELS]
    figure, axes = panels(1 + len(names), height=2.2, sharex=True)
    dates = time_axis(states.index)
    axes[0].plot(dates, observed.to_numpy(), color=DATA, linewidth=0.5)
    axes[0].set_title(str(observed.name) if isinstance(observed, pd.Series) else "Observations")
    for axis, name in zip(axes[1:], names, strict=True):
        axis.fill_between(
            dates, states[f"{name}_lower"], states[f"{name}_upper"], color=POSTERIOR, alpha=0.25, linewidth=0
        )
        axis.plot(dates, states[name], color=POSTERIOR, linewidth=0.7)
        axis.set_title(f"{title}: {name.replace('_', ' ')}")
    return figure
