"""The online stage: answer from the emulators where they can be trusted, and from the pricer elsewhere."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from calibrant.errors import CalibrantWarning, InputError
from calibrant.inference.arrays import Array
from calibrant.pricing import designs
from calibrant.pricing.domain import Domain
from calibrant.pricing.emulator import Emulator
from calibrant.pricing.ledger import SINGLE_OUTPUT, Ledger
from calibrant.pricing.offline import Trainer
from calibrant.pricing.price import Price
from calibrant.pricing.surface import Surface

type Outside = Literal["refuse", "pricer", "extrapolate"]

MOST_LEARNED = 2_000
_MOST_BORDER_ENTRIES = 20_000_000
_LARGEST_ROUND = 128


class Cache:
    """The state of a surrogate. Learning replaces `surface` whole, so a query never sees half an update."""

    def __init__(self, domain: Domain, ledger: Ledger, kernel: str, layers: Sequence[Emulator]) -> None:
        self.domain, self.ledger, self.kernel = domain, ledger, kernel
        self.surface = Surface(domain, layers)

    def answer(
        self, inputs: Mapping[str, Any], weights: Array | None, tolerance: float | None, outside: Outside
    ) -> Price:
        """Each output's price or, with `weights`, their weighted sum."""
        single = weights is not None or self.ledger.outputs == SINGLE_OUTPUT
        if weights is None and single and (cube := self.domain.one_inside(inputs)) is not None:
            mean, sd = self.surface.predict(cube)
            if tolerance is None or sd.item() <= tolerance:
                return Price(mean.item(), sd.item())

        points, shape = self.domain.read(inputs)
        shape += () if single else (len(self.ledger.outputs),)
        beyond = self.domain.outside(points)
        if tolerance is None and not beyond.any():
            cube, surface = self.domain.to_cube(points), self.surface.weighted(weights)
            return Price(shaped(surface.mean(cube), shape), lambda: shaped(surface.predict(cube)[1], shape))

        answers = np.empty((2, len(points), 1 if single else len(self.ledger.outputs)))
        if beyond.any():
            answers[:, beyond] = self._beyond(points[beyond], weights, outside)
        answers[:, ~beyond] = self._within(points[~beyond], weights, tolerance)
        return Price(shaped(answers[0], shape), shaped(answers[1], shape))

    def _beyond(self, points: Array, weights: Array | None, outside: Outside) -> tuple[Array, Array]:
        if outside == "pricer":
            return self._real(points, weights)
        problem = self.domain.describe_outside(points)
        if outside == "refuse":
            raise InputError(f'{problem}; widen them, or set outside="pricer" or outside="extrapolate".')
        warnings.warn(f"{problem}, so the price is a linear extrapolation.", CalibrantWarning, stacklevel=4)
        return self.surface.weighted(weights).extrapolate(points)

    def _within(self, points: Array, weights: Array | None, tolerance: float | None) -> tuple[Array, Array]:
        cube = self.domain.to_cube(points)
        paid = np.zeros(len(points), dtype=bool) if tolerance is None else self._narrow(points, tolerance)
        mean, sd = self.surface.weighted(weights).predict(cube)
        if paid.any():
            real, noise = self._real(points[paid], weights)
            # A noisy price can be worse than the emulator that has just learned it.
            mean[paid], sd[paid] = np.where(noise <= sd[paid], real, mean[paid]), np.minimum(noise, sd[paid])
        return mean, sd

    def _narrow(self, points: Array, tolerance: float) -> Array:
        """Pay for prices until all the others are within `tolerance`, and flag the rows paid for.

        The rounds start with one price and double, since one price often settles its whole neighbourhood.
        """
        cube, paid, size = self.domain.to_cube(points), np.zeros(len(points), dtype=bool), 1
        rows, everywhere = np.arange(len(points)), True
        while True:
            sd = self.surface.predict(cube[rows])[1].max(axis=1)
            rows, sd = rows[sd > tolerance], sd[sd > tolerance]
            if not len(rows):
                if everywhere:
                    return paid
                # A surprising price widens the bands around it, so look at every row once more.
                rows, everywhere = np.flatnonzero(~paid), True
                continue
            top = self.surface.layers[-1]
            if (room := min(MOST_LEARNED, _MOST_BORDER_ENTRIES // len(top.gp.X)) - top.added) > 0:
                picked = rows[
                    designs.most_doubtful(cube[rows], sd, min(size, room), designs.spacing(top.gp.X))
                ]
                self._learn(points[picked])
            else:
                picked = rows
            paid[picked] = True
            rows, everywhere, size = rows[~paid[rows]], False, min(2 * size, _LARGEST_ROUND)

    def _learn(self, points: Array) -> None:
        fresh = points[[tuple(point) not in self.ledger.entries for point in points.tolist()]]
        if len(fresh):
            *earlier, top = self.surface.layers
            trainer = Trainer(
                self.domain, self.ledger, self.kernel, Surface(self.domain, earlier) if earlier else None
            )
            self.surface = Surface(self.domain, [*earlier, top.add(*trainer.targets(fresh))])

    def _real(self, points: Array, weights: Array | None) -> tuple[Array, Array]:
        mean, sd = self.ledger.fetch(points)
        return (mean, sd) if weights is None else (mean @ weights[:, None], sd @ np.abs(weights)[:, None])


def shaped(values: Array, shape: tuple[int, ...]) -> Any:
    return values.reshape(shape) if shape else values.item()
