"""A particle filter's state and health, and the likelihood surface that each way of resampling gives."""

import pandas as pd
from matplotlib.figure import Figure

from calibrant.plots.series import draw_state, time_axis
from calibrant.plots.style import ALERT, DATA, POINT, POSTERIOR, panels, styled

_FILTERS = {
    "ordinary": ("Ordinary resampling", POINT, "-"),
    "continuous": ("Continuous resampling", POSTERIOR, "-"),
    "exact": ("Exact filter", "black", "--"),
}


@styled
def plot_filter(states: pd.DataFrame, ess: pd.Series, particles: int, threshold: float) -> Figure:
    """The first state of the table with its band, above the effective sample size."""
    figure, (above, below) = panels(2, sharex=True)
    name = states.columns[0]
    draw_state(above, states, name, f"Filtered {name.replace('_', ' ')}, with its 90% band")
    below.plot(time_axis(states.index), ess, color=DATA, linewidth=0.6)
    if 0 < threshold < 1:
        below.axhline(threshold * particles, color=ALERT, linestyle=":")
    below.set(
        yscale="log", ylim=(0.9, 1.5 * particles), title=f"Effective sample size, of {particles:,} particles"
    )
    return figure


@styled
def plot_profile(table: pd.DataFrame) -> Figure:
    """A curve per filter, against the parameter in the index."""
    figure, (axes,) = panels(height=3.8)
    for name, logliks in table.items():
        label, colour, dashes = _FILTERS[str(name)]
        axes.plot(table.index, logliks, color=colour, linestyle=dashes, label=label)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set(xlabel=table.index.name, title="Profile log-likelihood, with common random numbers")
    axes.legend()
    return figure
