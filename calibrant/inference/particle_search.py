"""The peak of a particle likelihood, and its curvature there.

With common noise and continuous resampling, the surface is continuous, but has small kinks. So BFGS takes its
gradients over steps of a fraction of a standard error, and the curvature comes from a quadratic fitted
around the peak. A vector state leaves small jumps in the surface: the steps are then wider, and the peak of
the quadratic, which averages over the jumps, is the estimate.

Scouts with few particles find the peaks and their shapes. All the particles then need only a few steps.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import optimize

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.particle_program import padded
from calibrant.inference.objective import Objective
from calibrant.inference.optimise import maximise
from calibrant.inference.particle_objective import Engine, ParticleObjective, choose_proposal
from calibrant.inference.particle_run import new_key
from calibrant.progress import progress

type Surface = Callable[[Array], float]

_WIDEST_SD = 2.0
_MODE_PARTICLES = {"guided": 32, "bootstrap": 2048}
_SCOUTING_SHARE = {"guided": 4, "bootstrap": 8}
_WANTED_ERROR, _WANTED_VECTOR_ERROR = 0.02, 0.06
"""Of the estimate, in standard errors, over all its directions."""
_VAGUE_SD, _HOP, _HOPPING_DATES = 0.7, 2.0, 4000
_RIVAL_GAP = 2.0
"""A peak that scouts put this little below the best may yet be the higher."""


class Peak(NamedTuple):
    objective: ParticleObjective
    free: Array
    information: Array
    converged: bool
    continuous: bool

    @property
    def root(self) -> Array:
        return _covariance_root(self.information)

    @property
    def covariance(self) -> Array:
        return self.root @ self.root.T

    def checked(self) -> "Peak":
        self.objective.require_weight([self.free])
        return self


class _Place(NamedTuple):
    value: float
    free: Array


class _Levelled(Exception):
    pass


def find_peak(
    objective: ParticleObjective, starts: list[Array], rng: np.random.Generator, most_particles: int
) -> Peak:
    """The highest peak that `starts` lead to, with more particles, up to a limit, if it is hard to place."""
    starts, count = objective.require_weight(starts), objective.engine.particles
    with progress("Searching") as advance:

        def search_with(particles: int) -> _Search:
            return _Search(objective.changed(particles=particles), starts[0], rng, advance)

        scout, full = search_with(_scouting_count(objective, starts)), search_with(count)
        if not objective.layout.size:
            return Peak(objective.near(starts[0]), starts[0], np.empty((0, 0)), True, full.continuous)
        ends = scout.ends(starts, 0.003)
        ends = scout.ends(scout.hops(ends[0].free), 0.003, ends)
        rivals = [scout.fit_peak(end.free) for end in scout.rivals(ends)]
        if most_particles > count:
            error = max(map(full.error_at, rivals))
            # Errors fall as one over the particles where a lattice can order them, and else as its root.
            factor = error / _WANTED_ERROR if full.continuous else (error / _WANTED_VECTOR_ERROR) ** 2
            full = search_with(padded(int(np.clip(count * factor, count, most_particles))))
        if not full.continuous:
            return full.fit_peak(rivals[0].free, rivals[0].root).checked()
        climbs = [(full.climb(rival.free, 0.001, rival.root), rival.root) for rival in rivals]
        best, root = max(climbs, key=lambda climb: climb[0].value)
        peak = full.fit_peak(best.free, root)
        for _ in range(3):
            # A quadratic that still gains has found a bend in the ridge, and the axes to follow it by.
            if not peak.objective.loglik(peak.free) > best.value + 0.003:
                break
            best = full.climb(peak.free, 0.001, peak.root)
            peak = full.fit_peak(best.free, peak.root)
    return peak.checked()


def posterior_peak(objective: Objective, proposal: str | None, rng: np.random.Generator) -> Peak:
    """Where the particle samplers begin: the posterior's rough mode and spread."""
    starts = objective.starts(rng)
    proposal = choose_proposal(objective, proposal, starts[0])
    engine = Engine(_MODE_PARTICLES[proposal], proposal, new_key(rng) >> 1, common=True)
    noisy = ParticleObjective(objective.model, objective.data, engine)
    starts = noisy.require_weight(starts)
    noisy = noisy.changed(particles=_scouting_count(noisy, starts))
    with progress("Searching") as advance:
        search = _Search(noisy, starts[0], rng, advance, prior=True)
        return search.fit_peak(search.ends(starts, 0.05)[0].free)


def _scouting_count(objective: ParticleObjective, starts: list[Array]) -> int:
    """A share of the particles, unless so few lose all their weight."""
    count = objective.engine.particles
    few = max(count // _SCOUTING_SHARE[objective.engine.proposal], min(count, 32))
    return few if np.isfinite(objective.changed(particles=few).loglik(starts[0])) else count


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
        # Flat ridges bend, so a precise surface keeps its quadratic within this many free units.
        self._reach = 0.2 if fine else np.inf

    def ends(self, starts: list[Array], tolerance: float, known: Sequence[_Place] = ()) -> list[_Place]:
        """Where the climbs from `starts` end, with those `known`, highest first."""
        ends = list(known)
        for start in starts:
            free = self._approach(start)
            if all(np.abs(free - end.free).max() > 0.1 for end in ends):
                ends.append(self.climb(free, tolerance))
        return sorted(ends, key=lambda end: -end.value)

    def hops(self, free: Array) -> list[Array]:
        """Starts either side of `free` along its vaguest coordinates; the shorter the series, the more.

        An exact gradient can creep across a plateau to a higher peak, but noise hides so slight a slope.
        """
        count = _HOPPING_DATES // len(self._objective.data)
        if not (count and self.continuous):
            return []
        sds = np.sqrt(self.fit_peak(free).covariance.diagonal())
        centre = np.where(sds > _VAGUE_SD, np.clip(free, -1.5, 1.5), free)
        axes = np.eye(len(free))[np.argsort(-sds)[: np.count_nonzero(sds > _VAGUE_SD)]]
        hops = [centre + sign * _HOP * axis for axis in axes for sign in (1, -1)]
        return [np.clip(hop, *self._limits) for hop in hops[:count]]

    def rivals(self, ends: list[_Place]) -> list[_Place]:
        """The highest of `ends`, then the close ones that lie across a valley."""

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
            if end.value - start.value < 50 * tolerance:
                break
            free = end.free
        return end

    def fit_peak(self, free: Array, root: Array | None = None) -> Peak:
        """Fit quadratics until one was laid out along the right axes, and has its peak nearby."""
        tuned = self._objective.near(free)
        surface, aligned = self._surface(tuned), root is not None and self.continuous
        here = _Place(surface(free), free)
        root = np.diag(self._scales(surface, here)) if root is None else root
        radius = self._radius
        if not self.continuous:
            # A wide quadratic rises above the jumps, but a skewed likelihood pulls its peak aside.
            radius = float(np.clip(3.5 * np.sqrt(tuned.spread(free, 8)), 0.7, radius))
        for _ in range(6):
            slope, information = self._quadratic(surface, here, root, radius)
            root = _covariance_root(information)
            distance = float(np.linalg.norm(root.T @ slope))
            step = root @ root.T @ slope * min(1.0, max(radius, 1.0) / max(distance, 1e-9))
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

    def error_at(self, peak: Peak) -> float:
        """How far Monte Carlo noise moves such a peak, from the gradients under three seeds."""
        tuned, steps = self._objective.near(peak.free), self._step * peak.root
        seeded = (self._surface(tuned.changed(seed=tuned.engine.seed + run)) for run in range(3))
        gradients = [slopes(surface, peak.free, steps, self._limits) / self._step for surface in seeded]
        return float(np.sqrt(np.var(gradients, axis=0, ddof=1).sum()))

    def _approach(self, start: Array) -> Array:
        """Follow the exact engine's search until it levels off, so as to reach the peak that it would.

        Steered afresh at every point, a guided filter is precise enough for that with few particles.
        """
        if self._objective.engine.proposal != "guided":
            return start
        count, visited = self._objective.data.observed.size, [_Place(-np.inf, start)] * 4
        step = 0.1 / np.sqrt(count)

        def value_and_gradient(free: Array) -> tuple[float, Array]:
            surface = self._surface(self._objective.near(free))
            here = _Place(surface(free), free)
            visited.append(here if here.value > visited[-1].value else visited[-1])
            if not visited[-1].value > visited[-5].value + 0.005:
                raise _Levelled
            if not np.isfinite(here.value):
                return -np.inf, np.zeros_like(free)
            return here.value, slopes(surface, free, step * np.eye(len(free)), self._limits) / step

        with suppress(_Levelled):
            maximise(value_and_gradient, [start], self._limits, count)
        return visited[-1].free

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

    def _quadratic(self, surface: Surface, centre: _Place, root: Array, radius: float) -> tuple[Array, Array]:
        """The gradient and minus the Hessian, from points along each axis of `root` and each pair of them."""
        size = len(root)
        root = root * np.minimum(1.0, self._reach / radius / np.linalg.norm(root, axis=0))
        rows, columns = np.triu_indices(size)
        directions = np.eye(size)[rows] + np.eye(size)[columns]
        scattered = self._rng.standard_normal((0 if self.continuous else 30 + 4 * len(rows), size))
        directions = np.vstack([directions, scattered])
        directions *= radius / np.linalg.norm(directions, axis=1)[:, None]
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
