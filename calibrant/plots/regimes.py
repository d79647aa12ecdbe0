"""A series above the probabilities of its regimes."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from calibrant.plots.series import draw_series, draw_state, time_axis
from calibrant.plots.style import ALERT, DATA, panels, styled

_MOST_PANELS = 6
_RECENT = 120


@styled
def plot_regimes(observed: pd.Series | pd.DataFrame, states: pd.DataFrame) -> Figure:
    """A panel for each regime of a table of filtered states; of two regimes, only the second."""
    names = [name for name in states if name.startswith("regime_") and f"{name}_lower" in states]
    names = names[1:] if len(names) == 2 else names[-_MOST_PANELS:]
    figure, axes = panels(1 + len(names), height=1.9, sharex=True)
    draw_series(axes[0], observed)
    for axis, name in zip(axes[1:], names, strict=True):
        _draw_probability(axis, states, name, f"Filtered probability of {name.replace('_', ' ')}")
    return figure


@styled
def plot_signal(
    observed: pd.Series, signal: pd.DataFrame, path: pd.Series, thresholds: tuple[float, float], title: str
) -> Figure:
    """The returns shaded while `signal["risk_off"]`, the probability behind that, and the Viterbi `path`."""
    figure, axes = panels(4, height=1.8, height_ratios=[3, 3, 1.3, 3])
    for axis in axes[1:3]:
        axis.sharex(axes[0])
    dates = time_axis(signal.index)
    draw_series(axes[0], observed)
    axes[0].set_title(f"{observed.name}: returns, shaded while the signal is risk-off")
    whole_height = axes[0].get_xaxis_transform()
    shade = signal["risk_off"].astype(float)
    axes[0].fill_between(
        dates, 0, shade, step="post", transform=whole_height, color=ALERT, alpha=0.15, linewidth=0
    )
    recent = signal.tail(_RECENT)
    for axis, rows, heading in (
        (axes[1], signal, title),
        (axes[3], recent, f"The filtered probability on the last {len(recent)} dates"),
    ):
        _draw_probability(axis, rows, "probability", heading)
        for name, threshold, side in zip(("enter", "exit"), thresholds, ("bottom", "top"), strict=True):
            axis.axhline(threshold, color=ALERT, linewidth=0.7, linestyle="--")
            axis.text(1.005, threshold, name, color=ALERT, va=side, transform=axis.get_yaxis_transform())
    axes[2].margins(x=0.01)
    axes[2].step(dates, path, where="post", color=DATA, linewidth=0.8)
    axes[2].yaxis.get_major_locator().set_params(integer=True)
    axes[2].set_title("Hindsight, not a signal: the likeliest path of regimes given all the data (Viterbi)")
    return figure


def _draw_probability(axis: Any, table: pd.DataFrame, name: str, title: str) -> None:
    draw_state(axis, table, name, title)
    axis.set_ylim(-0.03, 1.03)
