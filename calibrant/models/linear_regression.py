"""Bayesian linear regression."""

from dataclasses import dataclass

import numpy as np

from calibrant.errors import check_choice
from calibrant.inference.arrays import Array
from calibrant.inference.coefficients import coefficients, linear_predictor
from calibrant.inference.data import Data
from calibrant.inference.laws.base import Law
from calibrant.inference.linear import Linear
from calibrant.inference.parameter import Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.regression import Pilot
from calibrant.inference.supports import Positive


@dataclass(frozen=True)
class LinearRegression(Linear):
    """y[i] = intercept + X[i] . coefficient + sigma e[i], for data `(X, y)`.

    e is standard normal or, with `tails="student"`, Student-t on `nu` degrees of freedom, which makes
    `sigma` a scale and not an sd. The default priors are weak, in any units of X and y.
    """

    intercept: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("intercept", self.intercept, (True, False))

    def parameters(self, data: Data) -> list[Parameter]:
        pilot = Pilot.of(self.design(data), data.y)
        mean, noise = data.observed.mean(), pilot.noise[0]
        size = data.scale if self.intercept else np.hypot(data.scale, mean)
        return [
            *coefficients(data, pilot, mean if self.intercept else None, 10 * size),
            Parameter("sigma", Positive(), Prior("HalfNormal", sigma=2.5 * size), noise, unit=noise),
            *self.tail(),
        ]

    def law(self, p: Values, covariates: Values) -> Law:
        return self.errors_around(linear_predictor(p, covariates), p)

    def design(self, data: Data) -> Array:
        return super().design(data) if self.intercept else data.covariates["X"]
