"""Hyperparameters by marginal likelihood, on plain arrays and with nothing to compile.

The evidence has several peaks, and costs n^3. So the peaks are explored on a few of the rows, and the
best one is followed through ever larger subsets.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.gp.algebra import SingularCovariance
from calibrant.inference.gp.ascent import Setting, ascend_all
from calibrant.inference.gp.checks import as_rows, refuse_conflicts
from calibrant.inference.gp.evidence import NUGGET, Evidence
from calibrant.inference.gp.exact import Exact
from calibrant.inference.gp.factor import Noise, Solver
from calibrant.inference.gp.kernel import Kernel, Plan
from calibrant.inference.gp.kronecker import Kronecker
from calibrant.inference.gp.process import GP
from calibrant.inference.gp.solvers import AUTO, as_solver
from calibrant.inference.supports import FAR

_FEW_ROWS = 80
_EXPLORED_ROWS = 300
_MOST_SUBSET_ROWS = 1000
_NOISE_LEVELS = (0.05, 0.5)


@dataclass(frozen=True, eq=False)
class Search:
    """The evidence for y, shape (n, outputs), in free coordinates: the logs of values over their `units`.

    The values are theta, and then, if there is one more, the sd of a noise added to the variance `known`.
    `limits` is the box searched, shape (2, values).
    """

    plan: Plan
    inputs: Array
    y: Array
    known: Noise
    solver: Solver
    units: Array
    limits: Array
    nugget: float = NUGGET

    def split(self, free: Array) -> tuple[Array, float]:
        """theta and the noise variance that is added."""
        values = self.units * np.exp(free)
        return values[: self.plan.size], float(values[-1] ** 2) if self._fits_noise else 0.0

    def value(self, free: Array) -> float:
        evidence = self._evidence(free)
        return evidence.log_density if evidence else -np.inf

    def value_and_gradient(self, free: Array) -> tuple[float, Array]:
        evidence = self._evidence(free)
        if evidence is None:
            return -np.inf, np.zeros_like(free)
        slopes, (theta, added) = evidence.gradient(), self.split(free)
        by_noise = [2 * added * np.sum(slopes.noise)] * self._fits_noise
        return evidence.log_density, np.append(slopes.theta * theta, by_noise)

    def climb(self, starts: list[Array]) -> Array:
        return ascend_all(self.value_and_gradient, starts, self.limits, self._setting, self._evidence).free

    def starts(self) -> list[Array]:
        """Where a search on all the rows should begin."""
        rows, few = len(self.y), len(self.y) <= _EXPLORED_ROWS
        if isinstance(self._chosen, Kronecker) or (few and isinstance(self._chosen, Exact)):
            return self._screen()
        subset = self._subset(rows if few else min(max(rows // 4, _EXPLORED_ROWS // 2), _MOST_SUBSET_ROWS))
        found = subset.climb(subset.starts())
        if not few and self.split(found)[1] > 0.5 * np.mean(self.y**2):
            # What looks like noise on a subset may be detail that only all the rows resolve.
            return self._ranked([found, *self._screen()])[:1]
        return [found]

    @property
    def _fits_noise(self) -> bool:
        return len(self.units) > self.plan.size

    @cached_property
    def _chosen(self) -> Solver:
        return self.solver.choose(self.plan.curved, self.inputs, self.known)

    def _evidence(self, free: Array) -> Evidence | None:
        theta, added = self.split(free)
        try:
            found = Evidence(
                self.plan, theta, self.inputs, self.y, self.known + added, self._chosen, self.nugget
            )
        except SingularCovariance:
            return None
        return found if np.isfinite(found.log_density) else None

    def _setting(self, free: Array) -> Setting:
        theta, added = self.split(free)
        return Setting(theta, self.known + added, self.y)

    def _subset(self, count: int) -> "Search":
        rows = np.random.default_rng(0).choice(len(self.y), count, replace=False)
        known = self.known[rows] if isinstance(self.known, np.ndarray) else self.known
        return replace(self, inputs=self.inputs[rows], y=self.y[rows], known=known, solver=Exact())

    def _ranked(self, candidates: Iterable[Array]) -> list[Array]:
        distinct = {free.tobytes(): free for free in (np.clip(free, *self.limits) for free in candidates)}
        return sorted(distinct.values(), key=lambda free: -self.value(free))

    def _screen(self) -> list[Array]:
        """The best points of a coarse grid of length scales, periods and noise levels."""
        spacing = 3.0 * len(self.y) ** (-1 / self.inputs.shape[1])
        lengths = np.log(np.geomspace(min(spacing, 0.3), 3.0, 5))
        scales = [slot.places for slot in self.plan.slots if slot.role == "length"]
        periods = [
            (place, np.log(likely_periods(self.inputs[:, column], self.y[:, 0]) / self.units[place]))
            for slot in self.plan.slots
            if slot.role == "period"
            for place, column in zip(slot.places, slot.columns, strict=True)
        ]
        grid = []
        for length, noise, rank in product(lengths, np.log(_NOISE_LEVELS), range(3 if periods else 1)):
            grid.append(free := np.zeros(len(self.units)))
            free[self.plan.size :] = noise
            # Like terms that started alike would stay alike.
            for order, places in enumerate(scales):
                free[places] = length + 0.5 * order
            for order, (place, likely) in enumerate(periods):
                free[place] = likely[(rank + order) % len(likely)]
        best = self._ranked(grid)[: 1 + len(scales) + len(periods)]
        for places in scales if len(scales) > 1 else ():
            best.append(self._ranked(_with(best[0], places, length) for length in lengths)[0])
        # One column may matter alone, in finer detail than the rows can show in all columns at once.
        lone = [
            _with(_with(best[0], places, lengths[-1]), [place], length)
            for places in scales
            for place in (places if len(places) > 1 and len(self.y) <= _FEW_ROWS else ())
            for length in np.log([5 / len(self.y), (5 / len(self.y)) ** 0.5])
        ]
        return best + self._ranked(lone)[:2]


def _with(free: Array, places: Iterable[int], value: float) -> Array:
    changed = free.copy()
    changed[list(places)] = value
    return changed


def likely_periods(x: Array, y: Array) -> Array:
    """The strongest period of y's periodogram once a line is removed, twice that, and the next two peaks."""
    from scipy.signal import find_peaks, lombscargle

    span, distinct = np.ptp(x), len(np.unique(x))
    if distinct < 4:
        return np.array([span or 1.0])
    x = (x[:_MOST_SUBSET_ROWS] - x.mean()) / span
    residual = y[: len(x)] - np.polyval(np.polyfit(x, y[: len(x)], 1), x)
    cycles = np.arange(0.5, min(distinct, _MOST_SUBSET_ROWS) / 2, 0.1)
    power = lombscargle(x, residual, 2 * np.pi * cycles)
    peaks = np.union1d(find_peaks(power)[0], power.argmax())
    strongest = span / cycles[peaks[np.argsort(-power[peaks])][:3]]
    return np.insert(strongest, 1, 2 * strongest[0])


def whole_box(size: int) -> Array:
    return np.outer([-FAR, FAR], np.ones(size))


def fit_gp(
    kernel: Kernel,
    X: Any,
    y: Any,
    noise: Any = 0.0,
    solver: Solver | str = AUTO,
    start: GP | None = None,
    *,
    nugget: float = NUGGET,
) -> GP:
    """The zero-mean GP whose hyperparameters maximise the marginal likelihood, the same in any units.

    `noise` is the known variance, or None to fit a common one. The search begins at `start` if given.
    """
    X, y, known = as_rows(X, y, 0.0 if noise is None else noise)
    if noise is not None:
        refuse_conflicts(X, y, known)
    scale, outputs = float(np.sqrt(np.mean(y**2))) or 1.0, y.reshape(len(y), -1)
    units = np.append(kernel.units(X, scale), [scale] * (noise is None))
    search = Search(
        kernel.plan(X.shape[1]), X, outputs, known, as_solver(solver), units, whole_box(len(units)), nugget
    )
    if start is None:
        starts = search.starts()
    else:
        values = np.append(start.theta, np.sqrt(np.mean(start.evidence.noise)))[: len(units)]
        starts = [np.clip(np.log(values / units), *search.limits)]
    theta, added = search.split(search.climb(starts))
    return GP(kernel, theta, X, y, known + added, solver, nugget=nugget)
