"""Maximum likelihood with a particle filter, and a profile that shows why resampling must be continuous."""

import time
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calibrant.errors import ConvergenceWarning, InputError, check_choice, check_count
from calibrant.inference.arrays import Array, Seed, as_floats, generator
from calibrant.inference.kernels.resampling import SYSTEMATIC
from calibrant.inference.mle import PointFit, point_fit
from calibrant.inference.objective import Objective
from calibrant.inference.optimise import Optimum
from calibrant.inference.particle_objective import Engine, ParticleObjective, choose_proposal
from calibrant.inference.particle_run import MOST_PARTICLES, new_key
from calibrant.inference.particle_search import find_peak, slopes
from calibrant.inference.uncertainty import Uncertainty

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PARTICLES = {"guided": (256, 4096), "bootstrap": (2048, 16_384)}
"""The range that the search chooses from."""
_NOISIEST = 1.0
"""The Monte Carlo sd of the log-likelihood past which its peak says little."""


def estimate(
    objective: Objective,
    starts: list[Array],
    seed: Seed,
    particles: int | None = None,
    proposal: str | None = None,
) -> PointFit:
    """The peak of the likelihood under common random numbers."""
    began, rng = time.perf_counter(), generator(seed)
    proposal = choose_proposal(objective, proposal, starts[0])
    least, most = _PARTICLES[proposal] if particles is None else (particles, particles)
    check_count("particles", least, 16, MOST_PARTICLES)
    engine = Engine(int(least), proposal, new_key(rng) >> 1, common=True)
    peak = find_peak(ParticleObjective(objective.model, objective.data, engine), starts, rng, most)
    error = min(peak.objective.spread(peak.free, 10), 1e300)
    record = {
        "engine": "particle",
        "options": {"particles": peak.objective.engine.particles, "proposal": proposal},
        "filter": peak.objective.engine._asdict(),
        "continuous": peak.continuous,
        "information": peak.information.tolist(),
        "loglik_error": error,
    }
    optimum = Optimum(peak.free, peak.objective.loglik(peak.free), peak.converged)
    fit = point_fit(objective, optimum, record | {"seconds": time.perf_counter() - began})
    if error > _NOISIEST:
        problem = f"A Monte Carlo sd of {error:.2g} in the log-likelihood hides its peak; use more particles."
        fit.record["problems"].append(problem)
        warnings.warn(problem, ConvergenceWarning, stacklevel=3)
    return fit


class _Differenced(ParticleObjective):
    """With a gradient over `steps`, for the profile intervals of a model that has no exact one."""

    steps: Array

    def loglik_gradient(self, free: Array) -> tuple[float, Array]:
        return self.loglik(free), slopes(
            self.loglik, free, np.diag(self.steps), self.layout.limits
        ) / self.steps


class ParticleUncertainty(Uncertainty):
    """Standard errors from the search's own curvature. Bounds are checked on any exact filter."""

    def __init__(self, fit: PointFit) -> None:
        self._record, size = fit.record, fit.layout.size
        self._full_information = np.reshape(fit.record["information"], (size, size))
        # The guided filter's terms are not predictive densities, so they give no scores.
        engine = Engine(**fit.record["filter"])._replace(proposal="bootstrap")
        self._particles = _Differenced(fit.model, fit.data, engine)
        sds = np.maximum(np.abs(self._full_information.diagonal()), 1.0) ** -0.5
        self._particles.steps = sds * (0.5 if fit.record["continuous"] else 1.5)
        self._exact = fit.model.engine == "exact"
        objective = fit.objective if self._exact else self._particles
        super().__init__(objective, fit.free, objective.loglik(fit.free))

    @cached_property
    def information(self) -> Array:
        return self._full_information[np.ix_(~self.at_bound, ~self.at_bound)]

    @cached_property
    def _scores(self) -> Array:
        """Two independent runs share the scores and not their noise, which would inflate the sandwich."""
        if self._exact:
            return super()._scores
        runs = (self._particles.changed(seed=self._particles.engine.seed + run) for run in range(2))
        first, second = map(self._differenced_terms, runs)
        values, vectors = np.linalg.eigh((first @ second.T + second @ first.T) / 2)
        return vectors * np.sqrt(np.maximum(values, 0))

    def remarks(self) -> list[str]:
        options, error = self._record["options"], self._record["loglik_error"]
        found = [
            f"The likelihood is a {options['proposal']} particle filter's, with {options['particles']:,} "
            f"particles; its logarithm has a Monte Carlo sd of {error:.2g}."
        ]
        if not self._record["continuous"]:
            found.append(
                "A vector state cannot be resampled continuously, so the surface has small jumps, and the "
                "estimate is the peak of a quadratic fitted through them."
            )
        return [*found, *super().remarks()]

    def _differenced_terms(self, objective: ParticleObjective) -> Array:
        def terms(free: Array) -> Array:
            return objective.terms(self._layout.constrain(free))

        shifts = np.diag(self._particles.steps)
        rows = [
            (terms(self._free + shift) - terms(self._free - shift)) / (2 * shift.sum()) for shift in shifts
        ]
        return np.nan_to_num(rows, posinf=0.0, neginf=0.0)


@dataclass(frozen=True, eq=False)
class Profile:
    """`table` has a row per value of the parameter, and a column of log-likelihoods per filter."""

    table: pd.DataFrame

    def plot(self) -> "Figure":
        from calibrant.plots.particles import plot_profile

        return plot_profile(self.table)


def particle_profile(
    fit: PointFit,
    parameter: str,
    values: Any = None,
    particles: int = 500,
    proposal: str = "bootstrap",
    seed: Seed = 0,
) -> Profile:
    """The profile log-likelihood under ordinary resampling, continuous resampling and any exact filter.

    Both particle filters use one set of random numbers for all `values`, which by default span three standard
    errors each way. The other parameters follow the ridge of the fit's quadratic approximation.
    """
    if not isinstance(fit, PointFit):
        raise InputError("A profile needs a point fit from cb.mle.")
    layout, centre = fit.layout, fit.free
    scalars = {p.name: p for p in layout.free if not p.shape}
    check_choice("parameter", parameter, scalars)
    coordinate, interior = layout.slices[parameter].start, ~fit.uncertainty.at_bound
    covariance = np.diag(np.where(interior, 0.0, 1.0))
    covariance[np.ix_(interior, interior)] = np.linalg.pinv(fit.uncertainty.information)
    variance = abs(covariance[coordinate, coordinate]) or 1.0
    if values is None:
        positions = centre[coordinate] + min(np.sqrt(variance), 2.0) * np.linspace(-3, 3, 121)
    else:
        given = as_floats(values, "values").ravel()
        check_count("The number of values", len(given), 1, 100_000)
        with np.errstate(divide="ignore"):
            positions = np.array([scalars[parameter].unconstrain(scalars[parameter].check(v)) for v in given])
    positions = np.clip(positions, *layout.limits[:, coordinate])
    points = centre + np.outer(positions - centre[coordinate], covariance[coordinate] / variance)
    points[:, coordinate] = positions
    points = np.clip(points, *layout.limits)

    engine = Engine(
        particles, choose_proposal(fit.objective, proposal, centre), new_key(generator(seed)), True
    )
    tuned = ParticleObjective(fit.model, fit.data, engine).near(centre)
    filters: dict[str, Objective] = {"ordinary": tuned.changed(scheme=SYSTEMATIC)}
    if tuned.dynamics(layout.constrain(centre)).size == 1:
        filters["continuous"] = tuned
    if fit.model.engine == "exact":
        filters["exact"] = fit.objective
    columns = {name: [objective.loglik(point) for point in points] for name, objective in filters.items()}
    return Profile(pd.DataFrame(columns, pd.Index(layout.constrain(points)[parameter], name=parameter)))
