"""Scenarios for an underlying's price."""

from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.errors import InputError, check_count
from calibrant.inference.arrays import Array, Seed, as_floats, generator
from calibrant.pricing.pricers import check_inputs

if TYPE_CHECKING:
    from calibrant.inference.fit import Fit

MOST_VALUES = 50_000_000
_LARGEST_DECIMAL_SD = 0.25


def check_times(times: Any) -> Array:
    checked = as_floats(times, "times")
    if (
        checked.ndim != 1
        or not checked.size
        or not (np.isfinite(checked).all() and checked[0] >= 0 and (np.diff(checked) > 0).all())
    ):
        raise InputError("times must be a rising list of years from today, such as [0.5, 1.0].")
    return checked


def lognormal_paths(
    spot: float, volatility: float, times: Any, drift: float = 0.0, paths: int = 100_000, seed: Seed = None
) -> Array:
    """Geometric Brownian motion at `times` in years, shape (paths, times). For CVA, `drift` is the carry."""
    check_inputs(spot=spot, volatility=volatility, rate=drift)
    steps = np.diff(check_times(times), prepend=0.0)
    check_count("paths", paths, 2, MOST_VALUES // len(steps))
    shocks = volatility * np.sqrt(steps) * generator(seed).standard_normal((paths, len(steps)))
    return spot * np.exp(np.cumsum((drift - volatility**2 / 2) * steps + shocks, axis=1))


def forecast_paths(
    fit: "Fit", spot: float, horizon: int, paths: int = 100_000, seed: Seed = None, unit: float | None = None
) -> Array:
    """Prices along a fitted model's forecast, from `spot`, shape (paths, horizon, ...).

    A model of log returns compounds them, with `unit=0.01` if they are in percent. A model of levels
    adds its changes to `spot`. A posterior's paths carry its parameter uncertainty.
    """
    if unit is None and fit.model.observes != "levels" and fit.data.scale > _LARGEST_DECIMAL_SD:
        raise InputError(
            f"The fitted returns have an sd of {fit.data.scale:.3g}: pass unit=0.01 if they are in percent, "
            "or unit=1 if they are decimals."
        )
    future, unit = fit.forecast(horizon, seed, paths).paths, 1.0 if unit is None else unit
    if fit.model.observes == "levels":
        return spot + unit * (future - fit.model.loss_origin(fit.data))
    return spot * np.exp(unit * np.cumsum(future, axis=1))
