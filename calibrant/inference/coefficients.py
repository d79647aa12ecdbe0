"""An intercept and a coefficient per input, with weak priors that follow the units of X and y."""

import numpy as np

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.data import Data
from calibrant.inference.parameter import Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.regression import Pilot
from calibrant.inference.supports import Real


def coefficients(data: Data, pilot: Pilot, level: float | None, effect: float) -> list[Parameter]:
    """A move of one sd in an input has a prior effect of sd `effect`, as has the level at the mean input.

    `level` is the intercept's prior mean, or None for no intercept.
    """
    X = data.covariates["X"]
    sizes = np.sqrt((X**2).mean(axis=0))
    spreads = sizes if level is None else np.where(X.std(axis=0) > 1e-12 * sizes, X.std(axis=0), sizes)
    sd = effect / np.where(spreads > 0, spreads, 1.0)
    last = slice(-X.shape[1], None)
    axes = {"input": data.details["inputs"]}
    slopes = coefficient("coefficient", 0.0, sd, pilot.coefficients[0, last], pilot.units[0, last], axes)
    if level is None:
        return [slopes]
    reach = np.hypot(effect, np.linalg.norm(sd * X.mean(axis=0)))
    return [coefficient("intercept", level, reach, pilot.coefficients[0, 0], pilot.units[0, 0], {}), slopes]


def coefficient(name: str, mean: Tensor, sd: Tensor, start: Array, unit: Array, axes: dict) -> Parameter:
    """A real parameter with a normal prior, measured from its start, and shaped by its `axes`."""
    shape = tuple(map(len, axes.values()))
    start, unit = np.reshape(start, shape), np.reshape(unit, shape)
    return Parameter(name, Real(), Prior("Normal", mu=mean, sigma=sd), start, unit, start, axes)


def linear_predictor(p: Values, covariates: Values) -> Tensor:
    return p.get("intercept", 0.0) + covariates["X"] @ p["coefficient"]
