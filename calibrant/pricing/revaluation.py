"""VaR and ES of a portfolio's gains, with the surrogate's error and the Monte Carlo error apart."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from calibrant.inference.arrays import Array
from calibrant.inference.forecast import Estimate, sample_es, sample_var
from calibrant.pricing.price import Price

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RiskFigure(NamedTuple):
    value: float
    monte_carlo_error: float
    """The standard error from a finite number of scenarios."""
    surrogate_error: float
    """How far the figure moves if every price is off by one sd the same way: a bound on its own sd."""


def risk_figure(measure: Callable[[Array], Estimate], values: Price) -> RiskFigure:
    """Any figure that is monotone in the values, with its two errors."""
    shift = measure(values.mean + values.sd).value - measure(values.mean - values.sd).value
    return RiskFigure(*measure(values.mean), abs(shift) / 2)


class Revaluation:
    """A portfolio's value `today`, and its `gains` by scenario. Losses are positive, in the prices' unit."""

    def __init__(self, today: Price, later: Price) -> None:
        self.today = today
        self.gains = Price(later.mean - today.mean, later.sd + today.sd)

    def var(self, level: float = 0.99) -> RiskFigure:
        return risk_figure(lambda gains: sample_var(gains, level), self.gains)

    def es(self, level: float = 0.975) -> RiskFigure:
        return risk_figure(lambda gains: sample_es(gains, level), self.gains)

    def table(self, levels: Sequence[float] = (0.975, 0.99)) -> pd.DataFrame:
        measures = {"VaR": self.var, "ES": self.es}
        rows = {
            f"{name} {100 * level:g}%": measure(level)
            for name, measure in measures.items()
            for level in levels
        }
        return pd.DataFrame(rows.values(), list(rows))

    def plot(self, level: float = 0.99) -> "Figure":
        from calibrant.plots.surrogate import plot_gains

        return plot_gains(self.gains.mean, self.table([level]))

    def __repr__(self) -> str:
        return f"Revaluation(today={self.today.mean:.6g}, scenarios={len(self.gains.mean):,})"
