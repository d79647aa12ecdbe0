"""What all regressions share: data as `(X, y)`, coordinates taken from least squares, and prediction."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_choice, check_level
from calibrant.inference.arrays import Array
from calibrant.inference.compiled import LawGraph
from calibrant.inference.data import Data
from calibrant.inference.inputs import as_pair, extended_pair, new_inputs
from calibrant.inference.laws.independent import IndependentLaw
from calibrant.inference.least_squares import LeastSquares
from calibrant.inference.model import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from calibrant.inference.fit import Fit

MOST_INPUTS = 1000
EXACT = 1e-5
"""The noise sd's unit is at least this share of the data's, so that an exact fit ends on a bound."""
_VALUES_AT_ONCE = 2_000_000


class Pilot(NamedTuple):
    """Least squares made finite: where searches start, and their units. The series is the first axis."""

    coefficients: Array
    units: Array
    noise: Array

    @staticmethod
    def of(design: Array, y: Array) -> "Pilot":
        ols = LeastSquares.of(design, y)
        scale = Data(y, pd.RangeIndex(len(y))).scale
        noise = np.maximum(np.nan_to_num(ols.noise, nan=scale), EXACT * scale)
        sizes = np.sqrt((design**2).mean(axis=0))
        per_row = ols.unit_errors * np.sqrt(ols.count)[:, None]
        units = np.where(ols.identified, per_row, 1 / np.where(sizes > 0, sizes, 1.0))
        return Pilot(ols.coefficients, noise[:, None] * units, noise)


@dataclass(frozen=True)
class Regression(Model):
    """Independent observations whose law depends on a linear function of the inputs."""

    observes = "other"
    fewest_observations = 3
    reading: ClassVar[dict[str, bool]] = {}
    """The options of `as_pair`."""

    def design(self, data: Data) -> Array:
        """A column per coefficient: ones for an intercept, then the inputs."""
        return np.column_stack([np.ones(len(data)), data.covariates["X"]])

    def prepare(self, raw: Any) -> Data:
        data = as_pair(raw, **self.reading)
        if len(data.details["inputs"]) not in range(1, MOST_INPUTS + 1):
            raise InputError(
                f"X has {len(data.details['inputs']):,} columns; it needs from 1 to {MOST_INPUTS:,}."
            )
        return data

    def extend(self, data: Data, new: Any) -> Data:
        return self.prepare(extended_pair(data, new, **self.reading))

    def blank(self, n: int) -> Data:
        raise InputError(f"{type(self).__name__} simulates at given inputs: pass like=(X, y).")

    def remarks(self, fit: "Fit") -> list[str]:
        if fit.data.y.ndim == 1 and not LeastSquares.of(self.design(fit.data), fit.data.y).identified.all():
            return [
                "The inputs are collinear, or outnumber the rows: only a prior can tell their effects apart."
            ]
        return []

    def predict(self, fit: "Fit", inputs: Any, **options: Any) -> pd.DataFrame:
        return predict(fit, inputs, **options)

    def plot(self, fit: "Fit") -> "Figure":
        from calibrant.plots.regression import plot_regression

        data = fit.data
        X = pd.DataFrame(data.covariates["X"], columns=data.details["inputs"])
        line = np.linspace(X.min(), X.max(), 60)[:, 0]
        band = predict(fit, line, level=0.9, draws=400).set_axis(line) if X.shape[1] == 1 else None
        fitted = predict(fit, X.to_numpy(), draws=100)
        return plot_regression(X, pd.Series(data.y, name=data.name), fitted, band, 0.9)


def predict(
    fit: "Fit", inputs: Any, *, level: float | None = None, noise: bool = True, draws: int = 4000
) -> pd.DataFrame:
    """The `mean` and `sd` of a new observation at each row of `inputs`, mixed over parameter draws.

    `level` adds an equal-tailed interval in `lower` and `upper`. With `noise=False`, all describe the
    regression function instead. For a table of series, each of these has a column per series.
    """
    check_choice("noise", noise, (True, False))
    if level is not None:
        check_level(level)
    X, index = new_inputs(inputs, fit.data)
    graph = LawGraph.of(fit.model, fit.layout, fit.data)
    values = [fit.values_at(draw) for draw in fit.spread_draws(draws)]
    step = max(1, _VALUES_AT_ONCE // (len(values) * fit.data.y[0].size))
    parts = []
    for first in range(0, len(X), step):
        at = replace(fit.data, covariates={"X": X[first : first + step]})
        shape = (len(at.covariates["X"]), *fit.data.y.shape[1:])
        parts.append(mix(_stack([graph.law(each, at) for each in values], shape), level, noise))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if fit.data.y.ndim == 1:
        return pd.DataFrame(columns, index)
    series = fit.data.details["columns"]
    return pd.concat({name: pd.DataFrame(column, index, series) for name, column in columns.items()}, axis=1)


def _stack(laws: list[IndependentLaw], shape: tuple[int, ...]) -> IndependentLaw:
    """One law whose fields have shape (draws, *shape)."""
    stacked = (np.array([getattr(law, field.name) for law in laws]) for field in fields(laws[0]))
    aligned = (np.expand_dims(array, tuple(range(1, 2 + len(shape) - array.ndim))) for array in stacked)
    return type(laws[0])(*(np.broadcast_to(array, (len(laws), *shape)) for array in aligned))


def mix(law: IndependentLaw, level: float | None, noise: bool = True) -> dict[str, Array]:
    """The columns of a prediction, from a law whose fields lead with an axis of draws."""
    means, variances = law.moments()
    variance = means.var(axis=0) + (variances.mean(axis=0) if noise else 0.0)
    columns = {"mean": means.mean(axis=0), "sd": np.sqrt(variance)}
    if level is not None:
        for name, share in (("lower", 0.5 - level / 2), ("upper", 0.5 + level / 2)):
            columns[name] = _mixture_quantile(law, share) if noise else np.quantile(means, share, axis=0)
    return columns


def _mixture_quantile(law: IndependentLaw, share: float) -> Array:
    """By Newton steps, kept inside a bracket that starts from Chebyshev's inequality."""
    means, variances = law.moments()
    centre, sd = means.mean(axis=0), np.sqrt(means.var(axis=0) + variances.mean(axis=0))
    low, high = centre - sd / np.sqrt(share), centre + sd / np.sqrt(1 - share)
    x = centre
    with np.errstate(all="ignore"):
        for _ in range(200):
            excess = law.cdf(x).mean(axis=0) - share
            settled = (np.abs(excess) < 1e-8 * min(share, 1 - share)) | (high - low < 1e-12 * sd)
            if settled.all():
                break
            low, high = np.where(excess < 0, x, low), np.where(excess > 0, x, high)
            newton = x - excess / np.exp(law.log_pdf(x)).mean(axis=0)
            x = np.where(settled, x, np.where((low < newton) & (newton < high), newton, (low + high) / 2))
    return x
