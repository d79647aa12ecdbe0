"""Counterparty exposure of one netting set without collateral, and its CVA."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, as_floats
from calibrant.inference.forecast import Estimate, sample_var
from calibrant.pricing.price import Price
from calibrant.pricing.pricers import check_inputs
from calibrant.pricing.revaluation import RiskFigure, risk_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Exposure:
    """A portfolio's `values` of shape (paths, times), on independent paths. `times` are years from today."""

    def __init__(self, times: Array, values: Price, rate: Any) -> None:
        check_inputs(rate=rate)
        self.times, self.values = times, values
        self.discounts = np.exp(-_broadcast(rate, times.shape, "rate") * times)

    def profile(self, level: float = 0.95) -> pd.DataFrame:
        """By time, undiscounted, each with its Monte Carlo error and its surrogate error:

        `epe` = E[max(V, 0)], `ene` = E[min(V, 0)], and `pfe`, the quantile of max(V, 0) at `level`.
        """
        measures = {
            "epe": lambda values: _average(np.maximum(values, 0)),
            "ene": lambda values: _average(np.minimum(values, 0)),
            "pfe": lambda values: sample_var(-np.maximum(values, 0), level),
        }
        dates = [Price(*pair) for pair in zip(self.values.mean.T, self.values.sd.T, strict=True)]
        rows = [
            [part for measure in measures.values() for part in risk_figure(measure, date)] for date in dates
        ]
        suffixes = ["", *(f"_{error}" for error in RiskFigure._fields[1:])]
        columns = [name + suffix for name in measures for suffix in suffixes]
        return pd.DataFrame(rows, pd.Index(self.times, name="time"), columns)

    def cva(self, intensity: Any, recovery: float = 0.4) -> RiskFigure:
        """(1 - recovery) E[sum over t of discount(t) max(V(t), 0) P(default in the period up to t | path)].

        `intensity` is the default rate a year over the period that ends at each time: a number, a vector by
        time, or an array like the paths, which allows wrong-way risk.
        """
        hazard = _broadcast(intensity, self.values.mean.shape, "intensity")
        if not (np.isfinite(hazard) & (hazard >= 0)).all():
            raise InputError("The default intensity must be finite, and not negative.")
        if not 0 <= recovery <= 1:
            raise InputError(f"recovery must be a share from 0 to 1, such as 0.4, not {recovery!r}.")
        defaulted = -np.expm1(-np.cumsum(hazard * np.diff(self.times, prepend=0.0), axis=1))
        weights = (1 - recovery) * self.discounts * np.diff(defaulted, axis=1, prepend=0.0)
        return risk_figure(
            lambda values: _average((weights * np.maximum(values, 0)).sum(axis=1)), self.values
        )

    def plot(self, level: float = 0.95) -> "Figure":
        from calibrant.plots.surrogate import plot_exposure

        return plot_exposure(self.profile(level), level)

    def __repr__(self) -> str:
        return f"Exposure(paths={len(self.values.mean):,}, times={len(self.times)})"


def _average(draws: Array) -> Estimate:
    return Estimate(float(draws.mean()), float(draws.std(ddof=1) / np.sqrt(len(draws))))


def _broadcast(given: Any, shape: tuple[int, ...], name: str) -> Array:
    values = as_floats(given, name)
    if values.shape not in ((), shape, shape[-1:]):
        raise InputError(f"{name} must be a number, or have shape {shape}, not {values.shape}.")
    return np.broadcast_to(values, shape)
