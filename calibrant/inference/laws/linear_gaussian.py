"""The linear Gaussian state-space law, which the Kalman filter evaluates exactly."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from calibrant.errors import InputError, check_choice, check_count
from calibrant.inference.arrays import Array, Seed, Tensor, as_floats, generator
from calibrant.inference.forecast import LONGEST_HORIZON
from calibrant.inference.kernels import kalman, kalman_draws, kalman_gradient, kalman_scalar, kalman_smoother
from calibrant.inference.kernels.kalman_algebra import root_of, stationary
from calibrant.inference.kernels.kalman_series import log_density_terms
from calibrant.inference.kernels.kalman_simulation import simulate
from calibrant.inference.kernels.kalman_step import FORECASTS, TAPE, TOTAL, System
from calibrant.inference.laws.base import Filtered, Gradient, SeriesLaw, StateKind
from calibrant.inference.laws.linear_gaussian_arrays import (
    check_storage,
    on_date,
    over_draws,
    read_field,
    read_system,
    shaped_like,
    uncovered,
)
from calibrant.inference.laws.normal_bands import pool_normal_states
from calibrant.inference.mixture import Mixture

_ARRAYS = (*System._fields, "initial_mean", "initial_cov")
_READY = (float, np.ndarray, type(None), pt.TensorVariable)
_KINDS = {
    "predicted": kalman_smoother.PREDICTED,
    "filtered": kalman_smoother.FILTERED,
    "smoothed": kalman_smoother.SMOOTHED,
}


class Moments(NamedTuple):
    """Shapes (dates, k) and (dates, k, k). What is still flat has a NaN mean and an infinite variance."""

    mean: Array
    cov: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearGaussian(SeriesLaw):
    """With m states and p series, and y of shape (n,) or (n, p) holding NaN where a value is missing:

        y[t]   = observation_intercept + design @ x[t]     + N(0, observation_cov)
        x[t+1] = state_intercept       + transition @ x[t] + N(0, state_cov)
        x[0]   ~ N(initial_mean, initial_cov)

    Each of the first six may lead with a time axis. A number fills a vector or a matrix's diagonal, and
    covariances may be singular. An initial moment that is None is the stationary one. The states listed in
    `diffuse` start from a flat prior instead, and each observation that pins one adds
    -(log(2 pi) + log F) / 2 to the log-likelihood, with F its variance per unit of that prior's.
    `names` labels the leading states, and only those are reported.
    """

    design: Tensor
    transition: Tensor
    state_cov: Tensor
    observation_cov: Tensor = 0.0
    observation_intercept: Tensor = 0.0
    state_intercept: Tensor = 0.0
    initial_mean: Tensor = None
    initial_cov: Tensor = None
    diffuse: tuple[int, ...] = ()
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        given = vars(self)
        for name in _ARRAYS:
            if not isinstance(given[name], _READY):
                given[name] = _as_field(name, given[name])
        given["diffuse"], given["names"] = tuple(self.diffuse), tuple(self.names)

    @cached_property
    def system(self) -> System:
        return read_system(self)

    @cached_property
    def initial_moments(self) -> tuple[Array, Array]:
        """The mean and covariance of x[0], apart from the flat prior."""
        m, system = self._size, self.system
        if len(self.diffuse) == m:
            mean, cov = np.zeros(m), np.zeros((m, m))
        elif self.initial_mean is None or self.initial_cov is None:
            first = (system.transition[0], system.state_intercept[0], system.state_cov[0])
            mean, cov = stationary(*map(self._proper, first))
        if self.initial_mean is not None:
            mean = read_field("initial_mean", self.initial_mean, (m,), by_date=False)[0]
        if self.initial_cov is not None:
            cov = self._proper(read_field("initial_cov", self.initial_cov, (m, m), by_date=False)[0])
        return mean, cov

    def log_density(self, y: Array) -> float:
        return self._run(self.system, self._table(y), 0, self._initial_state(), TOTAL)[0]

    def log_density_gradient(self, y: Array) -> tuple[float, Gradient]:
        table, system, m = self._table(y), self.system, self._size
        check_storage(len(table), (m + table.shape[1] + 8) * (m + table.shape[1] + 2))
        value, *record = self._run(system, table, 0, self._initial_state(), TAPE)
        slopes = System(*(np.zeros(array.shape) for array in system))
        kernels = kalman_scalar if _is_scalar(system) else kalman_gradient
        by_mean, by_cov = map(self._proper, kernels.run_backward(system, table, *record, slopes))
        if len(self.diffuse) < m and (self.initial_mean is None or self.initial_cov is None):
            self._through_stationary_start(slopes, by_mean, by_cov)
        given, found = vars(self), zip(_ARRAYS, (*slopes, by_mean[None], by_cov[None]), strict=True)
        return value, {
            name: shaped_like(given[name], slope) for name, slope in found if given[name] is not None
        }

    def filter(self, y: Array, start: int = 0, state: Array | None = None) -> Filtered:
        """The state is the last date's filtered one, which does not depend on how far off the next is."""
        table = self._table(y)
        if start == len(table) and state is not None:
            return Filtered(np.empty(0), state)
        if not len(table):
            return Filtered(np.empty(0), self._initial_state().ravel())
        last, m = len(table) - 1, self._size
        block = self._predicted_state(table, min(start, last), state)
        earlier = self._run(self.system, table[:last], min(start, last), block, FORECASTS)
        held = System(*on_date(self.system, last)[:3], np.eye(m)[None], np.zeros((1, m)), np.zeros((1, m, m)))
        final = self._run(held, table[last:], 0, block, FORECASTS)
        terms = log_density_terms(table[start:last], *earlier[1:3])
        return Filtered(np.append(terms, final[0]) if start <= last else terms, block.ravel())

    def filter_draws(
        self, fields: dict[str, Array], y: Array, start: int, states: Array
    ) -> tuple[Array, Array]:
        """A state is a filtered one. So the run opens on a blank row, and its last transition does nothing."""
        table, m = self._table(y)[start - 1 :].copy(), self._size
        table[0] = np.nan
        systems = over_draws(self.system, fields, start - 1, len(table))
        systems.transition[:, -1], systems.state_intercept[:, -1], systems.state_cov[:, -1] = np.eye(m), 0, 0
        run = kalman_draws.run_scalar_filters if _is_scalar(self.system) else kalman_draws.run_filters
        logliks = np.empty(len(states))
        run(systems, table, states.reshape(len(states), -1, m), logliks)
        return logliks, states

    def predictive(self, y: Array, start: int = 0, state: Array | None = None) -> Mixture:
        """A scale is infinite while a flat state reaches the row, and NaN beyond a time-varying design."""
        table = self._table(y)
        if table.shape[1] > 1:
            raise InputError("Several series have no single one-step law; use forecast_moments.")
        if start == len(table):
            block = self._future_state(table, state, 1)
        else:
            block = self._predicted_state(table, start, state)
        ahead = np.concatenate([table, [[np.nan]]])
        _, expected, variances, _ = self._run(self.system, ahead, start, block, FORECASTS)
        if uncovered(self.system, len(ahead)):
            expected[-1] = variances[-1] = np.nan
        return Mixture(np.ones(expected.shape), expected, np.sqrt(np.where(variances < 0, np.inf, variances)))

    def forecast_moments(self, y: Array, horizon: int) -> Moments:
        """The mean and covariance of each of the next `horizon` rows of observations."""
        check_count("horizon", horizon, 1, LONGEST_HORIZON)
        table, m = self._table(y), self._size
        n, block = len(table), self._future_state(table, None, horizon)
        later = System(*(array[min(n, len(array) - 1) :][:horizon] for array in self.system))
        links = kalman_smoother.link_dates(later, np.full((horizon, table.shape[1]), np.nan), block)
        mean, loadings = links[0][:-1, 0], links[0][:-1, 1 : 1 + m] @ later.design.mT
        mean = later.observation_intercept + np.matvec(later.design, mean)
        return Moments(mean, loadings.mT @ loadings + later.observation_cov)

    def simulate(self, n: int, rng: np.random.Generator) -> Array:
        """Diffuse states start at `initial_mean`, or at zero."""
        self._require_future(n)
        y = simulate(self.system, 0, self._draw(self._checked(self._initial_state()), 1, rng), n, rng)[0]
        return self._checked(y[:, 0] if y.shape[1] == 1 else y)

    def simulate_ahead(
        self, y: Array, state: Array, horizon: int, paths: int, rng: np.random.Generator
    ) -> Array:
        starts = self._draw(self._future_state(self._table(y), state, horizon), paths, rng)
        return simulate(self.system, len(y), starts, horizon, rng).reshape(paths, horizon, *np.shape(y)[1:])

    def reveal(self, state: Array, rng: np.random.Generator) -> Array:
        block = state.reshape(-1, self._size).copy()
        block[0], block[1 : 1 + self._size] = self._draw(block, 1, rng)[0], 0.0
        return block.ravel()

    def moments(self, y: Array, kind: StateKind = "filtered") -> Moments:
        """The state on each date given the earlier rows, those up to its own, or all of them."""
        check_choice("kind", kind, _KINDS)
        mean, cov = (self._scalar_moments if _is_scalar(self.system) else self._moments)(y, _KINDS[kind])
        flat = np.isinf(cov.diagonal(axis1=1, axis2=2))
        if flat.any():
            mean[flat] = np.nan
            cov[(flat[:, None] | flat[:, :, None]) & ~np.eye(self._size, dtype=bool)] = np.nan
        return Moments(mean, cov)

    def draw_paths(self, y: Array, count: int, seed: Seed = None) -> Array:
        """Draws of all states given all of `y`, shape (count, n, m); NaN where a state is never pinned."""
        check_count("count", count, 1, 10**9)
        check_storage(len(y), count * self._size)
        (states, links), rng, kind = self._links(y), generator(seed), kalman_smoother.SMOOTHED
        paths = np.empty((count, len(links), self._size))
        for path in paths:
            shocks = rng.standard_normal((len(states), links.shape[2]))
            path[:] = kalman_smoother.state_means(states, links, kind, shocks)
        if self.diffuse:
            cov = kalman_smoother.state_covariances(states, links, kind)
            paths[:, np.isinf(cov.diagonal(axis1=1, axis2=2))] = np.nan
        return paths

    def draw_path(self, y: Array, rng: np.random.Generator) -> Array:
        """The reported states; of shape (n,) if there is one."""
        path = self.draw_paths(y, 1, rng)[0, :, : len(self._labels)]
        return path[:, 0] if path.shape[1] == 1 else path

    def states(self, y: Array, kind: StateKind) -> dict[str, Array]:
        mean, cov = self.moments(y, kind)
        return {name: np.stack([mean[:, i], np.sqrt(cov[:, i, i])]) for i, name in enumerate(self._labels)}

    @classmethod
    def pool_states(cls, draws: Iterable[dict[str, Array]], level: float) -> dict[str, Array]:
        return pool_normal_states(draws, level)

    @cached_property
    def _size(self) -> int:
        m = self.system.design.shape[2]
        if self.diffuse and len(set(self.diffuse) & set(range(m))) != len(self.diffuse):
            raise InputError(f"diffuse must list distinct states from 0 to {m - 1}, not {self.diffuse}.")
        if len(self.names) > m or len(set(self.names)) < len(self.names):
            raise InputError(f"names must be distinct, and at most one for each of the {m} states.")
        return m

    @property
    def _labels(self) -> tuple[str, ...]:
        return self.names or tuple(f"state_{i}" for i in range(self._size))

    def _table(self, y: Any) -> Array:
        """The observations with a column per series."""
        ready = type(y) is np.ndarray and y.dtype == np.float64 and y.flags.c_contiguous and y.flags.writeable
        table, p = y if ready else as_floats(y), self.system.design.shape[1]
        if table.shape[1:] != (p,) and (table.ndim, p) != (1, 1):
            raise InputError(f"The design has {p} rows, so y must have shape (n, {p}), not {table.shape}.")
        if name := uncovered(self.system, len(table), len(table) - 1):
            raise InputError(f"{name} varies over time, but has too few rows for {len(table):,} dates.")
        return table.reshape(len(table), p)

    @staticmethod
    def _run(system: System, table: Array, start: int, block: Array, keep: int) -> tuple[Any, ...]:
        kernels = kalman_scalar if _is_scalar(system) else kalman
        return kernels.run_filter(system, table, start, block, keep)

    def _proper(self, array: Array) -> Array:
        """A vector or matrix over the states, with zeros for the diffuse ones."""
        if not self.diffuse:
            return array
        array = array.copy()
        for state in self.diffuse:
            array[state] = array[..., state] = 0.0
        return array

    def _initial_state(self) -> Array:
        m, (mean, cov) = self._size, self.initial_moments
        block = np.zeros((1 + m + len(self.diffuse), m))
        block[0], block[1 : 1 + m] = mean, root_of(cov)
        for position, state in enumerate(self.diffuse):
            block[1 + m + position, state] = 1.0
        return block

    def _predicted_state(self, table: Array, date: int, filtered: Array | None) -> Array:
        """The state on `date` given the earlier rows, from the filtered state of the date before if known."""
        if not 0 <= date <= len(table):
            raise InputError(f"start must lie between 0 and {len(table):,}, not {date}.")
        if filtered is None or date == 0:
            block = self._initial_state()
            if date:
                self._run(self.system, table[:date], 0, block, TOTAL)
            return block
        block = np.array(filtered, np.float64).reshape(1 + self._size + len(self.diffuse), self._size)
        self._run(on_date(self.system, date - 1), np.full((1, table.shape[1]), np.nan), 0, block, TOTAL)
        return block

    def _future_state(self, table: Array, filtered: Array | None, horizon: int) -> Array:
        self._require_future(len(table) + horizon)
        block = self._checked(self._predicted_state(table, len(table), filtered))
        if block[1 + self._size :].any():
            raise InputError("The data leave a diffuse state undetermined, so there is no forecast.")
        return block

    def _require_future(self, dates: int) -> None:
        if name := uncovered(self.system, dates):
            raise InputError(
                f"This model's {name} changes by date and is not known that far ahead, "
                "so it can be forecast only at given inputs: use fit.predict(inputs)."
            )

    def _draw(self, block: Array, count: int, rng: np.random.Generator) -> Array:
        return block[0] + rng.standard_normal((count, self._size)) @ block[1 : 1 + self._size]

    def _moments(self, y: Array, kind: int) -> Moments:
        states, links = self._links(y)
        mean = kalman_smoother.state_means(states, links, kind, np.zeros((1, links.shape[2])))
        return Moments(mean, kalman_smoother.state_covariances(states, links, kind))

    def _scalar_moments(self, y: Array, kind: int) -> Moments:
        table = self._table(y)
        value, *forecasts, tape = self._run(self.system, table, 0, self._checked(self._initial_state()), TAPE)
        self._checked(np.array(value))
        kalman_scalar.state_moments(self.system, table, *forecasts, tape, bool(self.diffuse), kind)
        return Moments(tape[:, :1], tape[:, 1:, None])

    def _links(self, y: Array) -> tuple[Array, Array]:
        table, initial = self._table(y), self._initial_state()
        check_storage(len(table), 4 * len(initial) ** 2)
        states, links = kalman_smoother.link_dates(self.system, table, initial)
        return self._checked(states), links

    def _through_stationary_start(self, slopes: System, by_mean: Array, by_cov: Array) -> None:
        """Add the gradient that reaches the first date's arrays through the stationary moments."""
        transition, (mean, cov) = self._proper(self.system.transition[0]), self.initial_moments
        by_intercept, by_noise = stationary(transition.T.copy(), by_mean, by_cov)
        if self.initial_mean is None:
            slopes.state_intercept[0] += by_intercept
            slopes.transition[0] += by_intercept[:, None] * mean
        if self.initial_cov is None:
            slopes.state_cov[0] += by_noise
            slopes.transition[0] += 2 * by_noise.dot(transition).dot(cov)

    @staticmethod
    def _checked(values: Array) -> Array:
        if not np.isfinite(values).all():
            raise InputError(
                "The model is not defined at these numbers: covariances must be positive semi-definite, no "
                "observation may be certain beforehand, and a stationary start needs a stable transition."
            )
        return values


def _is_scalar(system: System) -> bool:
    return system.design.shape[1:] == (1, 1)


def _as_field(name: str, given: Any) -> Tensor:
    """Numbers, or nested lists that may hold PyTensor variables, as one array or variable."""
    if isinstance(given, pt.TensorVariable):
        return given
    if _is_symbolic(given):
        return pt.stack([pt.as_tensor(_as_field(name, item)) for item in given])
    array = as_floats(given, name)
    return array if array.ndim else float(array)


def _is_symbolic(given: Any) -> bool:
    return isinstance(given, pt.TensorVariable) or (
        isinstance(given, list | tuple) and any(map(_is_symbolic, given))
    )
