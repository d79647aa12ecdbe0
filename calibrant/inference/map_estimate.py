"""The mode of the posterior: ridge regression under normal priors, and the lasso under Laplace priors."""

import time
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from calibrant.errors import ConvergenceWarning, InputError
from calibrant.inference.arrays import Array, Seed, generator
from calibrant.inference.compiled import log_prior_function
from calibrant.inference.evaluate import one_draw
from calibrant.inference.fit import Fit
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective, ValueAndGradient
from calibrant.inference.optimise import curvature, maximise
from calibrant.inference.parallel import single_threaded_blas
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Real

_MOST_POLISHED = 300


class MapFit(Fit):
    """The parameters of highest posterior density, each on its own scale."""

    def headline(self) -> str:
        return f"{self.model.describe()} at the posterior mode, on {len(self.data):,} observations"

    def update(self, new: Any, seed: Seed = None, **options: Any) -> "MapFit":
        return map_estimate(self.model, self.model.extend(self.data, new), **options)


def map_estimate(model: Model, data: Any, *, start: Any = None, seed: Seed = 0) -> MapFit:
    """Maximise likelihood times prior, from the model's several starts or from the parameters `start` alone.

    A Laplace prior on a real parameter can put it exactly at `mu`.
    """
    began = time.perf_counter()
    objective = Objective(model, data)
    model.check_estimable(objective.data)
    values, converged = objective.layout.constrain(np.zeros(objective.layout.size)), True
    if objective.layout.size:
        with single_threaded_blas():
            values, converged = _mode(objective, objective.starts(generator(seed), start))
    problems = [] if converged else ["The search for the mode stopped while the density was still rising."]
    for problem in problems:
        warnings.warn(problem, ConvergenceWarning, stacklevel=2)
    record = {"method": "map", "problems": problems, "seconds": time.perf_counter() - began}
    return MapFit(objective, one_draw(values), record)


def _mode(objective: Objective, starts: list[Array]) -> tuple[Values, bool]:
    """A coordinate with a kink is split as kink + up - down, which makes its penalty linear on a box."""
    layout = objective.layout
    centres, rates = np.zeros((2, layout.size))
    for p in filter(_is_kinked, layout.free):
        mu, b = (np.broadcast_to(p.prior.arguments[name], p.shape) for name in ("mu", "b"))
        if not (b > 0).all():
            raise InputError(f"The prior {p.prior.describe(p.name)} needs a positive b.")
        centres[layout.slices[p.name]], rates[layout.slices[p.name]] = (
            p.unconstrain(mu).ravel(),
            (p.unit / b).ravel(),
        )
    split = np.flatnonzero(rates)
    smooth = Layout(list(map(_smooth_part, layout.free)), {})
    log_prior = log_prior_function(smooth, jacobian=False, gradient=True)

    def join(point: Array) -> Array:
        free = centres + point[: layout.size]
        free[split] -= point[layout.size :]
        return free

    def log_density(point: Array) -> tuple[float, Array]:
        free = join(point)
        (prior, prior_slope), (value, slope) = log_prior(free), objective.loglik_gradient(free)
        penalty = np.concatenate([rates, rates[split]])
        value += float(prior) - penalty @ point
        if not np.isfinite(value):
            return -np.inf, np.zeros_like(point)
        slope = slope + prior_slope
        return value, np.concatenate([slope, -slope[split]]) - penalty

    limits = np.concatenate([layout.limits, layout.limits[:, split]], axis=1)
    limits[0, split] = limits[0, layout.size :] = 0.0
    offsets = (start - centres for start in starts)
    starts = [np.clip(np.concatenate([offset, -offset[split]]), *limits) for offset in offsets]
    optimum = maximise(log_density, starts, limits, objective.data.observed.size)
    free = join(_polished(log_density, optimum.free, limits))
    values = layout.constrain(free)
    for p in filter(_is_kinked, layout.free):
        at_kink = (free == centres)[layout.slices[p.name]].reshape(p.shape)
        values[p.name] = np.where(at_kink, p.prior.arguments["mu"], values[p.name])
    return values, optimum.converged


def _polished(function: ValueAndGradient, point: Array, limits: Array) -> Array:
    """Newton steps off the bounds, which finish what the search leaves along a narrow ridge."""
    moving = (limits[0] < point) & (point < limits[1])
    if not 0 < moving.sum() <= _MOST_POLISHED:
        return point
    inverse = np.linalg.pinv(curvature(function, point, moving), hermitian=True)
    for _ in range(3):
        (value, slope), tried = function(point), point.copy()
        tried[moving] += inverse @ slope[moving]
        tried = np.clip(tried, *limits)
        if function(tried)[0] < value - 1e-12 * abs(value):
            break
        point = tried
    return point


def _is_kinked(p: Parameter) -> bool:
    laplace = p.prior.family == "Laplace" and p.prior.on == "x" and set(p.prior.arguments) == {"mu", "b"}
    return laplace and isinstance(p.support, Real)


def _smooth_part(p: Parameter) -> Parameter:
    return replace(p, prior=Prior("Flat")) if _is_kinked(p) else p
