"""A series above its hidden states."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from calibrant.plots.style import DATA, POSTERIOR, draw_band, panels, styled

_MOST_PANELS = 5
_TITLES = {"predicted": "One step ahead", "filtered": "Filtered", "smoothed": "Smoothed (hindsight)"}


def time_axis(index: pd.Index) -> Any:
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    return (
        index
        if isinstance(index, pd.DatetimeIndex) or pd.api.types.is_numeric_dtype(index)
        else range(len(index))
    )


@styled
def plot_states(observed: pd.Series | pd.DataFrame, states: pd.DataFrame, kind: str) -> Figure:
    """A panel for each column of `states` that has a band. `kind` is the argument of `fit.states`."""
    names = [name for name in states if f"{name}_lower" in states][:_MOST_PANELS]
    figure, axes = panels(1 + len(names), height=2.2, sharex=True)
    draw_series(axes[0], observed)
    for axis, name in zip(axes[1:], names, strict=True):
        draw_state(axis, states, name, f"{_TITLES[kind]}, with 90% band: {name.replace('_', ' ')}")
    return figure


def draw_series(axis: Any, observed: pd.Series | pd.DataFrame) -> None:
    single = isinstance(observed, pd.Series)
    axis.plot(time_axis(observed.index), observed.to_numpy(), color=DATA if single else None, linewidth=0.5)
    axis.set(title=str(observed.name) if single else ", ".join(map(str, observed.columns[:8])), xmargin=0.01)


def draw_state(axis: Any, states: pd.DataFrame, name: str, title: str, **line: Any) -> None:
    """The column `name`, in the band from `name`_lower to `name`_upper."""
    dates = time_axis(states.index)
    draw_band(axis, dates, states[f"{name}_lower"], states[f"{name}_upper"])
    axis.plot(dates, states[name], color=POSTERIOR, linewidth=0.8, **line)
    axis.set(title=title, xmargin=0.01)
