"""The peak of a particle likelihood, and its curvature there.

With common random numbers and continuous resampling, the surface is smooth to the eye, but rough at a fine
scale. So BFGS takes its gradients over steps of a fraction of a standard error, and the curvature comes from
a quadratic fitted to points about a standard error away. A vector state leaves small jumps in the surface:
the steps are then wider, and the peak of the quadratic, which averages over the jumps, is the estimate.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from calibrant.inference.arrays import Array
from calibrant.inference.objective import Objective
from calibrant.inference.particle_objective import Engine, ParticleObjective, choose_proposal
from calibrant.inference.particle_run import new_key
from calibrant.progress import progress

type Surface = Callable[[Array], float]

_WIDEST_SD = 2.0
_SCOUTING_SHARE = 4
_MODE_PARTICLES = {"guided": 64, "bootstrap": 1024}


class Peak(NamedTuple):
    objective: ParticleObjective
    free: Array
    information: Array
    converged: bool
    continuous: bool

    @property
    def covariance(self) -> Array:
        root = _covariance_root(self.information)
        return root @ root.T


def find_peak(
    objective: ParticleObjective, starts: list[Array], rng: np.random.Generator, prior: bool = False
) -> Peak:
    """Scout from every start with fewer particles, then climb from the best. `prior` adds the log prior."""
    starts, layout = objective.require_weight(starts), objective.layout
    continuous = objective.dynamics(layout.constrain(starts[0])).size == 1
    if not layout.size:
        return Peak(objective, starts[0], np.empty((0, 0)), True, continuous)

    def surface_of(tuned: ParticleObjective) -> Surface:
        def surface(free: Array) -> float:
            advance(1)
            base = tuned.log_prior(free) if prior else 0.0
            return base + tuned.loglik(free) if np.isfinite(base) else -np.inf

        return surface

    def climb(used: ParticleObjective, free: Array, enough: float) -> tuple[float, Array]:
        for _ in range(6):
            surface = surface_of(used.near(free))
            before = surface(free)
            value, free = _bfgs(surface, free, layout.limits, 0.25 if continuous else 1.0, enough / 100)
            if not value - before > enough:
                break
        return value, free

    with progress("Searching") as advance:
        scout = objective.changed(particles=max(objective.engine.particles // _SCOUTING_SHARE, 32))
        scouted = [climb(scout, start, 5.0) for start in starts]
        best = max(scouted, key=lambda found: found[0])[1]
        free = climb(objective, best, 0.3)[1]
        tuned = objective.near(free)
        tuned.require_weight([free])
        free, information, distance = _fit_quadratic(surface_of(tuned), free, layout.limits, continuous, rng)
    return Peak(tuned, free, information, distance < 1.0, continuous)


def posterior_peak(objective: Objective, proposal: str | None, rng: np.random.Generator) -> Peak:
    """Where the particle samplers begin: the posterior's mode and spread, found with particles alone."""
    starts = objective.starts(rng)
    proposal = choose_proposal(objective, proposal, starts[0])
    engine = Engine(_MODE_PARTICLES[proposal], proposal, new_key(rng) >> 1, period=1)
    return find_peak(ParticleObjective(objective.model, objective.data, engine), starts, rng, prior=True)


def slopes(surface: Surface, free: Array, steps: Array, limits: Array) -> Array:
    """Central differences inside the box; zero beside a point of no probability."""
    found = np.zeros(len(free))
    for coordinate, shift in enumerate(np.diag(steps)):
        above, below = np.minimum(free + shift, limits[1]), np.maximum(free - shift, limits[0])
        if width := (above - below)[coordinate]:
            found[coordinate] = (surface(above) - surface(below)) / width
    return np.where(np.isfinite(found), found, 0.0)


def _scales(surface: Surface, free: Array, limits: Array) -> Array:
    """Each coordinate's standard error with the others held, roughly: the step that costs one half."""
    centre, scales = surface(free), np.full(len(free), 0.2)
    for coordinate, axis in enumerate(np.eye(len(free))):
        for _ in range(5):
            ends = (np.clip(free + sign * 2 * scales * axis, *limits) for sign in (-1, 1))
            factor = np.clip(2 / np.sqrt(abs(2 * centre - sum(map(surface, ends))) + 1e-9), 0.1, 4.0)
            scales[coordinate] = min(scales[coordinate] * np.nan_to_num(factor, nan=0.1), _WIDEST_SD / 2)
            if 0.4 < factor < 2.5 or scales[coordinate] == _WIDEST_SD / 2:
                break
    return scales


def _bfgs(
    surface: Surface, start: Array, limits: Array, step: float, tolerance: float
) -> tuple[float, Array]:
    best = (surface(start), start)
    if not np.isfinite(best[0]):
        return best
    scales, base, reached = _scales(surface, start, limits), best[0], [best[0]] * 2

    def loss(x: Array) -> tuple[float, Array]:
        nonlocal best
        free = np.clip(start + scales * x, *limits)
        value = surface(free)
        if not np.isfinite(value):
            return 1e3, np.zeros_like(x)
        best = max(best, (value, free), key=lambda found: found[0])
        return base - value, -slopes(surface, free, step * scales, limits) * scales

    def stop_when_level(_: Array) -> None:
        reached.append(best[0])
        if reached[-1] - reached[-3] < tolerance:
            raise StopIteration

    optimize.minimize(
        loss,
        np.zeros(len(start)),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(*((limits - start) / scales)),
        callback=stop_when_level,
        options={"gtol": 3 * tolerance, "maxiter": 60, "maxls": 4, "maxcor": 30},
    )
    return best


def _covariance_root(information: Array) -> Array:
    values, vectors = np.linalg.eigh(information)
    return vectors / np.sqrt(np.maximum(np.abs(values), _WIDEST_SD**-2))


def _fit_quadratic(
    surface: Surface, free: Array, limits: Array, continuous: bool, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """The peak, minus the Hessian, and how many standard errors the last fit put its own peak away."""
    size = len(free)
    rows, columns = np.triu_indices(size)
    pairs, radius = (10 + 2 * len(rows), 1.0) if continuous else (60 + 8 * len(rows), 2.0)
    root = np.diag(_scales(surface, free, limits))
    for attempt in range(6):
        directions = rng.standard_normal((pairs, size))
        directions *= (
            radius * rng.choice([0.2, 1.0, 1.0], (pairs, 1)) / np.linalg.norm(directions, axis=1)[:, None]
        )
        points = np.clip(free + np.vstack([directions, -directions]) @ root.T, *limits)
        values, whitener = np.array([surface(point) for point in points]), np.linalg.inv(root)
        usable = np.isfinite(values)
        x, values = (points[usable] - free) @ whitener.T, values[usable]
        design = np.column_stack([np.ones(len(x)), x, x[:, rows] * x[:, columns]])
        coefficients = np.linalg.lstsq(design, values - values.max(initial=-1e300))[0]
        upper = np.zeros((size, size))
        upper[rows, columns] = coefficients[1 + size :]
        information = -whitener.T @ (upper + upper.T) @ whitener
        root = _covariance_root(information)
        step = root.T @ whitener.T @ coefficients[1 : 1 + size]
        distance = float(np.linalg.norm(step))
        moved = np.clip(free + root @ step * min(1.0, radius / max(distance, 1e-9)), *limits)
        if not continuous or surface(moved) > surface(free):
            free = moved
        elif attempt:
            return free, information, 0.0
        if attempt and distance < 0.3:
            break
    return free, information, distance
