"""The offline stage: price a design, and fit an emulator to it."""

from collections.abc import Mapping

import numpy as np

from calibrant.errors import check_choice, check_count
from calibrant.inference.arrays import Array, Seed, generator
from calibrant.inference.gp.checks import refuse_conflicts
from calibrant.pricing import designs
from calibrant.pricing.domain import Domain
from calibrant.pricing.emulator import Emulator, View
from calibrant.pricing.ledger import Ledger
from calibrant.pricing.price import Price
from calibrant.pricing.surface import Surface
from calibrant.pricing.training import KERNELS

type Points = int | Mapping[str, int]

_ADAPTIVE_ROUNDS, _CANDIDATES = 4, 4096


class Trainer:
    """Fits the ledger's prices, less those of `baseline` if there is one."""

    def __init__(self, domain: Domain, ledger: Ledger, kernel: str, baseline: Surface | None = None) -> None:
        check_choice("kernel", kernel, KERNELS)
        self._domain, self._ledger, self._kernel, self._baseline = domain, ledger, kernel, baseline

    def train(self, design: str, points: Points | None, seed: Seed) -> Emulator:
        check_choice("design", design, ("auto", "grid", "sobol", "adaptive"))
        dimensions, known, rng = len(self._domain), self._known(), generator(seed)
        if points is None:
            points = {1: 50, 2: 900}.get(dimensions, 150 * dimensions)
        if design == "grid" or (design == "auto" and designs.suits_grid(points, dimensions)):
            return self._on_grid(designs.grid_shape(points, self._domain.names), known)
        fewest = 2 * dimensions + 4
        check_count("points", points, max(fewest - len(known), 0), designs.MOST_SCATTERED_POINTS)
        assert not isinstance(points, Mapping)
        first = min(points, max(points // 2, fewest)) if design == "adaptive" else points
        chosen = _union(self._domain.from_cube(designs.sobol(first, dimensions, rng)), known)
        emulator = self._fit(chosen)
        if design == "adaptive":
            for total in np.linspace(first, points, _ADAPTIVE_ROUNDS + 1).round().astype(int)[1:]:
                if total > len(chosen):
                    chosen = _union(chosen, self._most_doubtful(emulator, total - len(chosen), rng))
                    emulator = self._fit(chosen)
        return emulator

    def targets(self, points: Array) -> tuple[Array, Price]:
        """The points on the cube, and what an emulator is to learn there."""
        cube, prices = self._domain.to_cube(points), self._ledger.fetch(points)
        return cube, Price(prices.mean - self._baseline.mean(cube), prices.sd) if self._baseline else prices

    def _fit(self, points: Array, shape: list[int] | None = None) -> Emulator:
        return Emulator.fit(self._kernel, *self.targets(points), shape)

    def _on_grid(self, shape: list[int], known: Array) -> Emulator:
        nodes = self._domain.from_cube(designs.grid(shape))
        others = _union(nodes, known)[len(nodes) :]
        check_count("The number of known prices off the grid", len(others), 0, designs.MOST_SCATTERED_POINTS)
        emulator = self._fit(nodes, shape)
        return emulator.add(*self.targets(others)) if len(others) else emulator

    def _most_doubtful(self, emulator: Emulator, count: int, rng: np.random.Generator) -> Array:
        candidates = designs.sobol(_CANDIDATES, len(self._domain), rng)
        doubt = np.sqrt((View(emulator).predict(candidates)[1] / emulator.scale**2).mean(axis=1))
        picked = designs.most_doubtful(candidates, doubt, count, designs.spacing(emulator.gp.X))
        return self._domain.from_cube(candidates[picked])

    def _known(self) -> Array:
        """The ledger's points within the bounds."""
        points = np.reshape(list(self._ledger.entries), (-1, len(self._domain)))
        points = points[~self._domain.outside(points)]
        if len(points):
            prices = self._ledger.fetch(points)
            refuse_conflicts(points, prices.mean, prices.sd.max(axis=1) ** 2)
        return points


def _union(first: Array, second: Array) -> Array:
    """The distinct rows of both, in order."""
    if not len(second):
        return first
    return np.array(list(dict.fromkeys(map(tuple, np.concatenate([first, second]).tolist()))))
