"""A few filter steps for all draws at once.

One date of a Kalman or regime filter takes under a microsecond, and calling it draw by draw fifty times that.
Here each law's fields come as arrays over the draws. The law's own filter checks the first draw, so a law
that differs from its kind, or a field that reads covariates of other dates, is left to that filter.
"""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from scipy import special

from calibrant.inference.arrays import Array
from calibrant.inference.draw_graphs import law_fields
from calibrant.inference.kernels import kalman_draws
from calibrant.inference.kernels.kalman_step import System
from calibrant.inference.laws.hidden_markov.autoregression import AutoregressiveHMM
from calibrant.inference.laws.hidden_markov.base import HiddenMarkov
from calibrant.inference.laws.hidden_markov.categorical import CategoricalHMM
from calibrant.inference.laws.hidden_markov.gaussian import GaussianHMM, StudentHMM
from calibrant.inference.laws.hidden_markov.multivariate import MultivariateHMM
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Values

_MOST_VALUES = 4_000_000
"""Draws times dates times the size of a state. Past it, the cost of a call per draw hardly matters."""

type Fields = dict[str, Array]
type Stepped = tuple[Array, Array]
"""Each draw's log-likelihood of the new rows, and its state after them."""


def step_together(
    objective: Objective, values: Values, start: int, states: Sequence[Array] | Array
) -> Stepped | None:
    """Carry `states` over the rows from `start`; None if the draws must be filtered one by one."""
    data, law = objective.data, objective.law({name: draws[0] for name, draws in values.items()})
    step = _stepper(law)
    if step is None or not 0 < len(states) * (len(data) - start) * len(states[0]) <= _MOST_VALUES:
        return None
    recent = {
        name: array[start - 1 :] if array.shape[:1] == (len(data),) else array
        for name, array in data.covariates.items()
    }
    with np.errstate(all="ignore"):
        logliks, ends = step(law, law_fields(objective, values, recent), data.y, start, np.array(states))
    terms, end = law.filter(data.y, start, states[0])
    agreed = np.isclose(logliks[0], terms.sum(), 1e-9, 1e-9) and np.allclose(
        np.abs(ends[0]), np.abs(end), 1e-7, 1e-9 * np.abs(end).max()
    )
    return (logliks, ends) if agreed else None


def _stepper(law: Any) -> Callable[..., Stepped] | None:
    if isinstance(law, LinearGaussian):
        return _kalman_steps
    return None if _log_emission.dispatch(type(law)) is _log_emission.dispatch(object) else _regime_steps


def _kalman_steps(law: LinearGaussian, fields: Fields, y: Array, start: int, states: Array) -> Stepped:
    """A state is a filtered one. So the run opens on a blank row, and its last transition does nothing."""
    table = y[start - 1 :].reshape(len(y) - start + 1, -1).copy()
    table[0] = np.nan
    size, arrays = law.system.design.shape[2], []
    for name, own in zip(System._fields, law.system, strict=True):
        shape, array = own.shape[1:], fields.get(name, own[None])
        if array.ndim == 1:
            array = np.multiply.outer(array, np.ones(shape) if len(shape) == 1 else np.eye(*shape))
        array = array.reshape(len(array), -1, *shape)
        first = start - 1 if array.shape[1] > len(table) else 0
        arrays.append(array.take(first + np.arange(len(table)), axis=1, mode="clip"))
    systems = System(*arrays)
    systems.transition[:, -1], systems.state_intercept[:, -1], systems.state_cov[:, -1] = np.eye(size), 0, 0
    run = kalman_draws.run_scalar_filters if size == table.shape[1] == 1 else kalman_draws.run_filters
    logliks = np.empty(len(states))
    run(systems, table, states.reshape(len(states), -1, size), logliks)
    return logliks, states


def _regime_steps(law: HiddenMarkov, fields: Fields, y: Array, start: int, states: Array) -> Stepped:
    """A hidden state is a history of regimes, as digits with the latest first. Draws are the last axis."""
    (draws, size), regimes = states.shape, law.regimes
    given = {name: np.asarray(getattr(law, name))[None] for name in ("transition", *law.shapes)} | fields
    given = {name: np.moveaxis(array, 0, -1).copy() for name, array in given.items()}
    moves, ahead, logliks = (
        given["transition"].repeat(size // regimes, axis=0),
        states.T.copy(),
        np.zeros(draws),
    )
    for t in range(start, len(y)):
        joint = np.log(ahead) + _log_emission(law, given, y, t)
        peak = joint.max(axis=0)
        joint = np.exp(joint - peak)
        mass = joint.sum(axis=0)
        logliks += peak + np.log(mass)
        flows = ((joint / mass)[:, None] * moves).reshape(-1, regimes, regimes, draws)
        ahead = flows.sum(axis=1).swapaxes(0, 1).reshape(size, draws)
    return logliks, ahead.T.copy()


@singledispatch
def _log_emission(law: Any, fields: Fields, y: Array, t: int) -> Array | float:
    """The log-density of row t by hidden state and draw; zero if it is missing."""
    raise NotImplementedError


def _log_normal(error: Array, sd: Array) -> Array:
    return -0.5 * ((error / sd) ** 2 + np.log(2 * np.pi)) - np.log(sd)


@_log_emission.register
def _(law: GaussianHMM, fields: Fields, y: Array, t: int) -> Array | float:
    return 0.0 if np.isnan(y[t]) else _log_normal(y[t] - fields["mean"], fields["sd"])


@_log_emission.register
def _(law: StudentHMM, fields: Fields, y: Array, t: int) -> Array | float:
    nu, width = fields["nu"], fields["sd"] * np.sqrt(fields["nu"] - 2)
    shape = -0.5 * (nu + 1) * np.log1p(((y[t] - fields["mean"]) / width) ** 2)
    return 0.0 if np.isnan(y[t]) else shape - np.log(width) - special.betaln(nu / 2, 0.5)


@_log_emission.register
def _(law: CategoricalHMM, fields: Fields, y: Array, t: int) -> Array | float:
    if np.isnan(y[t]):
        return 0.0
    return np.log(fields["emission"][:, np.arange(law.emission.shape[1]) == y[t]].sum(axis=1))


@_log_emission.register
def _(law: AutoregressiveHMM, fields: Fields, y: Array, t: int) -> Array | float:
    lags = len(law.ar)
    if t < lags or np.isnan(y[t - lags : t + 1]).any():
        return 0.0
    error = y[t] - fields["mean"]
    for lag, coefficient in enumerate(fields["ar"], 1):
        error = error[:, None] - coefficient * (y[t - lag] - fields["mean"])
        error = error.reshape(-1, error.shape[-1])
    sd = fields["sd"]
    return _log_normal(error, sd.repeat(law.regimes**lags, axis=0) if sd.ndim == 2 else sd)


@_log_emission.register
def _(law: MultivariateHMM, fields: Fields, y: Array, t: int) -> Array | float:
    """Series by series, each given those before it."""
    mean, covariance = fields["mean"], fields["covariance"]
    total: Array | float = 0.0
    for series in np.flatnonzero(~np.isnan(y[t])):
        error, shared = y[t, series] - mean[:, series], covariance[:, series]
        total = total + _log_normal(error, np.sqrt(shared[:, series]))
        gain = shared / shared[:, series, None]
        mean, covariance = mean + gain * error[:, None], covariance - gain[:, :, None] * shared[:, None]
    return total
