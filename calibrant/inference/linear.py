"""Linear models, y = Z w + sigma e, and the form that they take for samplers when priors are normal."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_choice, check_level
from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.data import Data
from calibrant.inference.laws.independent import IndependentLaw, IndependentNormal, IndependentStudent
from calibrant.inference.least_squares import LeastSquares
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.pooled_prior import PooledPrior
from calibrant.inference.priors import Prior
from calibrant.inference.regression import EXACT, Regression
from calibrant.inference.supports import Positive

if TYPE_CHECKING:
    from calibrant.inference.fit import Fit


@dataclass(frozen=True)
class Linear(Regression):
    """Declare the coefficients first, in the order of the design's columns, then `sigma`, then `tail`."""

    tails: Literal["normal", "student"] = field(default="normal", kw_only=True)

    sampler: ClassVar[str] = "linear"

    def __post_init__(self) -> None:
        check_choice("tails", self.tails, ("normal", "student"))

    def tail(self) -> list[Parameter]:
        prior = Prior("Gamma", on="x-2", alpha=2.0, beta=0.1)
        return [Parameter("nu", Positive(2.0), prior, 6.0)] if self.tails == "student" else []

    def errors_around(self, mean: Tensor, p: Values) -> IndependentLaw:
        if self.tails == "student":
            return IndependentStudent(mean, p["sigma"], p["nu"])
        return IndependentNormal(mean, p["sigma"])

    def layout(self, data: Data) -> Layout:
        """A fixed `sigma` takes the place of the residual sd in the coefficients' units."""
        layout = super().layout(data)
        if "sigma" not in layout.fixed:
            return layout
        coefficients = coefficient_parameters(layout)
        sigma, *tail = layout.parameters[len(coefficients) :]
        ratio = layout.fixed["sigma"] / sigma.unit
        return Layout(
            [*(replace(p, unit=(p.unit.T * ratio).T) for p in coefficients), sigma, *tail], self.fixed
        )

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        """With normal errors there is one maximum: least squares."""
        if self.tails == "student":
            yield from super().starts(data, layout, rng)
            return
        ols = LeastSquares.of(self.design(data), data.y)
        sigma = np.sqrt(ols.squared_error(ols.coefficients) / np.maximum(ols.count, 1))
        yield layout.start | {"sigma": sigma.reshape(np.shape(layout.start["sigma"]))}

    def remarks(self, fit: "Fit") -> list[str]:
        ols = LeastSquares.of(self.design(fit.data), fit.data.y)
        names = np.array(fit.data.details.get("columns", [fit.data.name]))
        exact = ", ".join(names[ols.noise < EXACT**2 * fit.data.scale])
        said = [f"The inputs explain {exact} exactly, so there is no noise to estimate."] if exact else []
        return super().remarks(fit) + said


def coefficient_parameters(layout: Layout) -> list[Parameter]:
    return [p for p in layout.parameters if p.name not in ("sigma", "nu")]


def by_series(arrays: list[Array], series: int) -> Array:
    """An array per coefficient parameter as one of shape (series, coefficients)."""
    return np.concatenate([np.reshape(array, (series, -1)) for array in arrays], axis=1)


class NormalProblem(NamedTuple):
    """A linear model with normal errors and normal priors, with its fixed coefficients taken out of `y`.

    `mean` and `sd`, of shape (series, coefficients), are the prior. In the `pooled` columns, `sd` is that
    of a shift which all series share, and `spread` is the half-normal scale of the sd between series.
    """

    design: Array
    y: Array
    mean: Array
    sd: Array
    pooled: Array
    spread: float
    parameters: list[Parameter]
    sigma: Parameter
    known_sigma: Array | None

    @staticmethod
    def of(objective: Objective) -> "NormalProblem | None":
        """None if a prior is not normal. The model's errors are taken to be normal."""
        model, data, layout = objective.model, objective.data, objective.layout
        assert isinstance(model, Linear)
        declared, series = coefficient_parameters(layout), data.y[0].size
        free = [p for p in declared if p.name not in layout.fixed]
        priors = [normal_arguments(p) for p in free]
        if not free or None in priors:
            return None
        held = by_series([layout.fixed.get(p.name, np.full(p.shape, np.nan)) for p in declared], series)
        design = model.design(data)
        mean, sd = (by_series(list(arrays), series) for arrays in zip(*priors, strict=True))
        spreads = by_series([np.full(p.shape, p.prior.arguments.get("spread", 0.0)) for p in free], series)[0]
        return NormalProblem(
            design[:, np.isnan(held[0])],
            data.y.reshape(len(data), series) - design @ np.nan_to_num(held).T,
            mean,
            sd,
            np.flatnonzero(spreads),
            spreads.max(),
            free,
            next(p for p in layout.parameters if p.name == "sigma"),
            layout.fixed.get("sigma"),
        )

    def values(self, coefficients: Array, sigma: Array) -> Values:
        """Draws by name, from shapes (*batch, series, coefficients) and (*batch, series)."""
        batch, series = sigma.shape[:-1], sigma.shape[-1]
        ends = np.cumsum([np.size(p.start) // series for p in self.parameters])
        parts = zip(self.parameters, np.split(coefficients, ends[:-1], axis=-1), strict=True)
        named = {p.name: part.reshape(*batch, *p.shape) for p, part in parts}
        return named | {"sigma": sigma.reshape(*batch, *self.sigma.shape)}


def normal_arguments(parameter: Parameter) -> tuple[Array, Array] | None:
    """The mean and sd of a parameter's prior, entry by entry, if that is normal or pooled."""
    prior, given = parameter.prior, parameter.prior.arguments
    plain = prior.family == "Normal" and prior.on == "x" and set(given) <= {"mu", "sigma", "tau"}
    if not (plain or isinstance(prior, PooledPrior)):
        return None
    with np.errstate(all="ignore"):
        sd = np.asarray(given["tau"], float) ** -0.5 if "tau" in given else given.get("sigma", 1.0)
    mean, sd = prior_entries(parameter, given.get("mu", 0.0)), prior_entries(parameter, sd)
    if not (sd > 0).all():
        raise InputError(f"The prior {prior.describe(parameter.name)} needs a positive sd.")
    return mean, sd


def prior_entries(parameter: Parameter, argument: Tensor) -> Array:
    """A prior's argument, entry by entry."""
    try:
        entries = np.broadcast_to(np.asarray(argument, float), parameter.shape)
    except ValueError:
        entries = np.array(np.nan)
    if not np.isfinite(entries).all():
        raise InputError(
            f"The prior of {parameter.name} needs finite arguments that fit its shape, {parameter.shape}."
        )
    return entries


def against_ols(fit: "Fit", level: float = 0.95) -> pd.DataFrame:
    """A row per coefficient of a linear model: classical least squares, then the fit's own summary."""
    if not isinstance(fit.model, Linear):
        raise InputError(f"Least squares estimates linear models only, not {type(fit.model).__name__}.")
    check_level(level)
    ols = LeastSquares.of(fit.model.design(fit.data), fit.data.y)
    labels = by_series([np.array(p.labels) for p in coefficient_parameters(fit.layout)], len(ols.count))
    estimate, half = np.where(ols.identified, ols.coefficients, np.nan), ols.half_widths(level)
    columns = {
        "observations": np.broadcast_to(ols.count[:, None], labels.shape),
        "ols": estimate,
        "ols_se": ols.std_errors,
        "ols_lower": estimate - half,
        "ols_upper": estimate + half,
    }
    table = pd.DataFrame({name: column.T.ravel() for name, column in columns.items()}, labels.T.ravel())
    return table.join(fit.summary(level))
