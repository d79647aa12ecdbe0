"""The peak of a particle likelihood, and its curvature there.

With common noise and continuous resampling, the surface is continuous, but has small kinks. So BFGS takes its
gradients over steps of a fraction of a standard error, and the curvature comes from a quadratic fitted
around the peak. A vector state leaves small jumps in the surface: the steps are then wider, and the peak of
the quadratic, which averages over the jumps, is the estimate.

Scouts with few particles find the peaks and their shapes. All the particles then need only a few steps.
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
_MODE_PARTICLES = {"guided": 32, "bootstrap": 256}
_SCOUTING_SHARE = {"guided": 16, "bootstrap": 8}
_RIVAL_GAP = 2.0
"""A peak that scouts put this little below the best may yet be the higher."""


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


class _Place(NamedTuple):
    value: float
    free: Array


def find_peak(objective: ParticleObjective, starts: list[Array], rng: np.random.Generator) -> Peak:
    """The highest peak of the likelihood that `starts` lead to."""
    starts, engine = objective.require_weight(starts), objective.engine
    few = max(engine.particles // _SCOUTING_SHARE[engine.proposal], min(engine.particles, 32))
    with progress("Searching") as advance:
        full = _Search(objective, starts[0], rng, advance)
        if not objective.layout.size:
            return Peak(objective.near(starts[0]), starts[0], np.empty((0, 0)), True, full.continuous)
        scout = _Search(objective.changed(particles=few), starts[0], rng, advance)
        climbs = []
        for place in scout.rival_peaks(starts, 0.003):
            root = _covariance_root(scout.fit_peak(place.free).information)
            climbs.append((full.climb(place.free, 0.001, root), root))
        best, root = max(climbs, key=lambda climb: climb[0].value)
        peak = full.fit_peak(best.free, root)
    peak.objective.require_weight([peak.free])
    return peak


def posterior_peak(objective: Objective, proposal: str | None, rng: np.random.Generator) -> Peak:
    """Where the particle samplers begin: the posterior's rough mode and spread."""
    starts = objective.starts(rng)
    proposal = choose_proposal(objective, proposal, starts[0])
    engine = Engine(_MODE_PARTICLES[proposal], proposal, new_key(rng) >> 1, common=True)
    noisy = ParticleObjective(objective.model, objective.data, engine)
    starts = noisy.changed(particles=4 * engine.particles).require_weight(starts)
    with progress("Searching") as advance:
        search = _Search(noisy, starts[0], rng, advance, prior=True)
        return search.fit_peak(search.rival_peaks(starts, 0.05)[0].free)


class _Search:
    """On the log-likelihood or, with `prior`, the log posterior. Lengths are in standard errors."""

    def __init__(
        self,
        objective: ParticleObjective,
        start: Array,
        rng: np.random.Generator,
        advance: Callable[[float], None],
        prior: bool = False,
    ) -> None:
        self._objective, self._rng, self._advance, self._prior = objective, rng, advance, prior
        self._limits = objective.layout.limits
        self.continuous = objective.dynamics(objective.layout.constrain(start)).size == 1
        fine = objective.engine.proposal == "guided" and not prior
        self._step, self._radius = (0.05, 0.3) if fine else (0.25, 1.0) if self.continuous else (1.0, 2.0)

    def rival_peaks(self, starts: list[Array], tolerance: float) -> list[_Place]:
        """The best end of the climbs from `starts`, then the close ones that lie across a valley."""
        ends = sorted((self.climb(start, tolerance) for start in starts), key=lambda end: -end.value)

        def parted(end: _Place, higher: _Place) -> bool:
            middle = (end.free + higher.free) / 2
            return self._surface(self._objective.near(middle))(middle) < end.value - 0.1

        rivals = ends[:1]
        for end in ends[1:]:
            if end.value > ends[0].value - _RIVAL_GAP and all(parted(end, higher) for higher in rivals):
                rivals.append(end)
        return rivals

    def climb(self, free: Array, tolerance: float, root: Array | None = None) -> _Place:
        """BFGS in the coordinates of a covariance's `root`, steered afresh while it gains much."""
        for _ in range(8):
            surface = self._surface(self._objective.near(free))
            start = _Place(surface(free), free)
            if not np.isfinite(start.value):
                return start
            axes = np.diag(self._scales(surface, start)) if root is None else root
            end = self._bfgs(surface, start, axes, tolerance)
            if end.value - start.value < 0.5:
                break
            free = end.free
        return end

    def fit_peak(self, free: Array, root: Array | None = None) -> Peak:
        """Fit quadratics until one was laid out along the right axes, and has its peak nearby."""
        tuned = self._objective.near(free)
        surface, aligned = self._surface(tuned), root is not None and self.continuous
        here = _Place(surface(free), free)
        root = np.diag(self._scales(surface, here)) if root is None else root
        for _ in range(6):
            slope, information = self._quadratic(surface, here, root)
            root = _covariance_root(information)
            distance = float(np.linalg.norm(root.T @ slope))
            step = root @ root.T @ slope * min(1.0, max(self._radius, 1.0) / max(distance, 1e-9))
            moved = np.clip(here.free + step, *self._limits)
            there = _Place(surface(moved), moved)
            if there.value > here.value or (not self.continuous and np.isfinite(there.value)):
                here = there
            else:
                distance = 0.0
            if aligned and distance < 0.3:
                break
            aligned = True
        return Peak(tuned, here.free, information, distance < 1.0, self.continuous)

    def _surface(self, tuned: ParticleObjective) -> Surface:
        def surface(free: Array) -> float:
            self._advance(1)
            base = tuned.log_prior(free) if self._prior else 0.0
            return base + tuned.loglik(free) if np.isfinite(base) else -np.inf

        return surface

    def _scales(self, surface: Surface, centre: _Place) -> Array:
        """Each coordinate's standard error with the others held, roughly: the step that costs one half."""
        scales = np.full(len(centre.free), 0.2)
        for coordinate, axis in enumerate(np.eye(len(scales))):
            for _ in range(5):
                ends = (np.clip(centre.free + sign * 2 * scales * axis, *self._limits) for sign in (-1, 1))
                fall = abs(2 * centre.value - sum(map(surface, ends)))
                factor = np.clip(2 / np.sqrt(fall + 1e-9), 0.1, 4.0)
                scales[coordinate] = min(scales[coordinate] * np.nan_to_num(factor, nan=0.1), _WIDEST_SD / 2)
                if 0.4 < factor < 2.5 or scales[coordinate] == _WIDEST_SD / 2:
                    break
        return scales

    def _bfgs(self, surface: Surface, start: _Place, axes: Array, tolerance: float) -> _Place:
        best, reached = start, [start.value] * 2

        def loss(x: Array) -> tuple[float, Array]:
            nonlocal best
            free = np.clip(start.free + axes @ x, *self._limits)
            value = surface(free) if x.any() else start.value
            if not np.isfinite(value):
                return 1e3, np.zeros_like(x)
            best = max(best, _Place(value, free), key=lambda place: place.value)
            return start.value - value, -slopes(surface, free, self._step * axes, self._limits) / self._step

        def stop_when_level(_: Array) -> None:
            reached.append(best.value)
            if reached[-1] - reached[-3] < tolerance:
                raise StopIteration

        options = {"gtol": 10 * tolerance, "maxiter": 60, "maxls": 4, "maxcor": 30}
        optimize.minimize(
            loss, np.zeros(len(axes)), jac=True, method="L-BFGS-B", callback=stop_when_level, options=options
        )
        return best

    def _quadratic(self, surface: Surface, centre: _Place, root: Array) -> tuple[Array, Array]:
        """The gradient and minus the Hessian, from points along each axis of `root` and each pair of them."""
        size = len(root)
        rows, columns = np.triu_indices(size)
        directions = np.eye(size)[rows] + np.eye(size)[columns]
        scattered = self._rng.standard_normal((0 if self.continuous else 60 + 7 * len(rows), size))
        directions = np.vstack([directions, scattered])
        directions *= self._radius / np.linalg.norm(directions, axis=1)[:, None]
        directions[len(rows) :: 3] *= 0.2
        points = np.clip(centre.free + np.vstack([directions, -directions]) @ root.T, *self._limits)
        gains = np.array([0.0, *(surface(point) - centre.value for point in points)])
        usable, whitener = np.isfinite(gains), np.linalg.inv(root)
        x = np.vstack([np.zeros(size), points - centre.free])[usable] @ whitener.T
        design = np.column_stack([np.ones(len(x)), x, x[:, rows] * x[:, columns]])
        coefficients = np.linalg.lstsq(design, gains[usable], rcond=1e-6)[0]
        upper = np.zeros((size, size))
        upper[rows, columns] = coefficients[1 + size :]
        return whitener.T @ coefficients[1 : 1 + size], -whitener.T @ (upper + upper.T) @ whitener


def slopes(surface: Surface, free: Array, steps: Array, limits: Array) -> Array:
    """The rise over each column of `steps`, by central differences; zero beside a point of no probability."""
    rises = np.array(
        [surface(np.clip(free + step, *limits)) - surface(np.clip(free - step, *limits)) for step in steps.T]
    )
    return np.where(np.isfinite(rises), rises / 2, 0.0)


def _covariance_root(information: Array) -> Array:
    values, vectors = np.linalg.eigh(information)
    return vectors / np.sqrt(np.maximum(np.abs(values), _WIDEST_SD**-2))
