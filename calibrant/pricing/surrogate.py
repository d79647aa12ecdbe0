"""An expensive pricer as a cache that knows when not to be trusted."""

from collections.abc import Mapping
from copy import copy
from itertools import combinations_with_replacement
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_choice
from calibrant.inference.arrays import Array, Seed
from calibrant.io.paths import PathLike
from calibrant.pricing import archive
from calibrant.pricing.cache import Cache, Outside, shaped
from calibrant.pricing.domain import Domain
from calibrant.pricing.ledger import SINGLE_OUTPUT, Ledger, Pricer
from calibrant.pricing.offline import Points, Trainer
from calibrant.pricing.price import Price
from calibrant.pricing.symbolic import SymbolicSurrogate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GREEKS = {
    ("spot",): "delta",
    ("volatility",): "vega",
    ("spot", "spot"): "gamma",
    ("spot", "volatility"): "vanna",
    ("volatility", "volatility"): "volga",
}


class Surrogate:
    """A Gaussian process in place of `pricer`, within `bounds`.

    `pricer` takes floats by keyword, or arrays too if `vectorised`. It returns a number, a `Price` with the
    sd of its noise, or a dict of either for several instruments. It is called at most `points` times, on a
    `design` that is a "grid", "sobol" or "adaptive", except where `known` already has the price.

    `scales` fits an input on a "linear", "sqrt" or "log" scale; a wide positive range defaults to "sqrt".

    A query whose sd exceeds `tolerance` goes to the pricer, and is learned. One beyond the bounds does what
    `outside` says: by default it is refused, or goes to the pricer if there is a tolerance. Both attributes
    may be set at any time.
    """

    def __init__(
        self,
        pricer: Pricer,
        bounds: Mapping[str, tuple[float, float]],
        points: Points | None = None,
        *,
        design: str = "auto",
        kernel: str = "rbf",
        scales: Mapping[str, str] | None = None,
        tolerance: float | None = None,
        outside: Outside | None = None,
        known: pd.DataFrame | None = None,
        vectorised: bool = False,
        seed: Seed = 0,
    ) -> None:
        self.tolerance, self.outside = tolerance, outside
        domain = Domain(bounds, scales)
        ledger = Ledger(pricer, domain.names, vectorised)
        if known is not None:
            ledger.absorb(known)
        self._cache = Cache(
            domain, ledger, kernel, [Trainer(domain, ledger, kernel).train(design, points, seed)]
        )

    @property
    def tolerance(self) -> float | None:
        return self._tolerance

    @tolerance.setter
    def tolerance(self, sd: float | None) -> None:
        if sd is not None and not (isinstance(sd, Real) and 0 <= sd < np.inf):
            raise InputError(
                f"tolerance is the largest sd to accept, in the price's unit, and cannot be {sd!r}."
            )
        self._tolerance = None if sd is None else float(sd)

    @property
    def outside(self) -> Outside:
        return self._outside or ("refuse" if self._tolerance is None else "pricer")

    @outside.setter
    def outside(self, policy: Outside | None) -> None:
        check_choice("outside", policy, (None, "refuse", "pricer", "extrapolate"))
        self._outside = policy

    @property
    def domain(self) -> Domain:
        return self._cache.domain

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.domain.names

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._cache.ledger.outputs

    @property
    def prices(self) -> pd.DataFrame:
        """Every real price paid for, as `known` takes them."""
        return self._cache.ledger.table()

    @property
    def pricer_calls(self) -> int:
        """How many prices this object has asked the pricer for."""
        return self._cache.ledger.calls

    @property
    def solver(self) -> str:
        return self._cache.surface.layers[0].gp.method

    def price(self, /, **inputs: Any) -> Price:
        """The price and its sd. Scalar and array inputs broadcast. Instruments add a last axis."""
        return self._cache.answer(inputs, None, self._tolerance, self.outside)

    def weighted(self, weights: Array, inputs: Mapping[str, Any]) -> Price:
        """The sum of the outputs times `weights`, with an sd that allows for their correlation."""
        return self._cache.answer(inputs, weights, self._tolerance, self.outside)

    def derivative(self, /, *by: str, **inputs: Any) -> Price:
        """In one or two inputs, analytic and with its sd: gamma is `derivative("spot", "spot", ...)`."""
        if len(by) not in (1, 2):
            raise InputError(
                'Name one or two inputs to differentiate by, as in derivative("spot", spot=100.0).'
            )
        wrt, (points, shape) = tuple(sorted(map(self.domain.position, by))), self.domain.read(inputs)
        if (beyond := self.domain.outside(points)).any():
            raise InputError(
                f"{self.domain.describe_outside(points[beyond])}, where there are no derivatives."
            )
        shape += () if self.outputs == SINGLE_OUTPUT else (len(self.outputs),)
        return Price(*(shaped(part, shape) for part in self._cache.surface.derivative(points, wrt)))

    def greeks(self, /, **inputs: float) -> pd.DataFrame:
        """Every first and second derivative at one point: its mean, its sd and any usual name."""
        if any(np.ndim(value) for value in inputs.values()):
            raise InputError("greeks takes one point; use derivative for arrays.")
        pairs = [by for order in (1, 2) for by in combinations_with_replacement(self.inputs, order)]
        found = np.reshape([tuple(self.derivative(*by, **inputs)) for by in pairs], (len(pairs), 2, -1))
        index = pd.Index([", ".join(by) for by in pairs], name="by")
        names = [GREEKS.get(tuple(sorted(by)), "") for by in pairs]
        tables = {
            output: pd.DataFrame({"mean": mean, "sd": sd, "name": names}, index)
            for output, (mean, sd) in zip(self.outputs, found.T, strict=True)
        }
        return (
            tables[self.outputs[0]]
            if self.outputs == SINGLE_OUTPUT
            else pd.concat(tables, names=["instrument"])
        )

    @property
    def symbolic(self) -> SymbolicSurrogate:
        """The surrogate as it stands, as a differentiable function of PyTensor variables."""
        return SymbolicSurrogate.of(self.domain, self._cache.surface.layers, self.outputs == SINGLE_OUTPUT)

    def update(self, pricer: Pricer, points: Points | None = None, seed: Seed = 0) -> "Surrogate":
        """A surrogate of the recalibrated `pricer`: this one, plus a GP of the change at a few new prices."""
        old, updated = self._cache, copy(self)
        ledger = Ledger(pricer, self.inputs, old.ledger.vectorised, self.outputs)
        points = 12 * len(self.inputs) + 1 if points is None else points
        change = Trainer(self.domain, ledger, old.kernel, old.surface).train("auto", points, seed)
        updated._cache = Cache(self.domain, ledger, old.kernel, [*old.surface.layers, change])
        return updated

    def save(self, path: PathLike) -> Path:
        """Write everything but the pricer. A failed write leaves an existing file as it was."""
        return archive.write(path, self._cache, {"tolerance": self._tolerance, "outside": self._outside})

    @classmethod
    def load(cls, path: PathLike, pricer: Pricer | None = None) -> "Surrogate":
        """A saved surrogate, which needs `pricer` only to fall back. Loading runs no code from the file."""
        surrogate = cls.__new__(cls)
        surrogate._cache, policy = archive.read(path, pricer)
        surrogate.tolerance, surrogate.outside = policy.get("tolerance"), policy.get("outside")
        return surrogate

    def plot(self, along: str | None = None, /, **held: float) -> "Figure":
        """The price, its first two derivatives and its sd along one input. Others default to mid-range."""
        from calibrant.plots.surrogate import plot_slice

        along = along or self.inputs[0]
        cube = np.zeros((400, len(self.inputs)))
        cube[:, (column := self.domain.position(along))] = np.linspace(-1, 1, len(cube))
        middle = dict(zip(self.inputs, self.domain.from_cube(cube).T, strict=True))
        points = self.domain.read(middle | held)[0]
        if (beyond := self.domain.outside(points)).any():
            raise InputError(f"{self.domain.describe_outside(points[beyond])}.")
        orders = range(2 if self._cache.kernel == "matern32" else 3)
        curves = [self._cache.surface.derivative(points, (column,) * order) for order in orders]
        fixed = {name: x for name, x in zip(self.inputs, points[0], strict=True) if name != along}
        return plot_slice(points[:, column], curves, along, fixed, self.outputs, self._tolerance)

    def __repr__(self) -> str:
        box = ", ".join(f"{axis.name} {axis.lower:g} to {axis.upper:g}" for axis in self.domain.axes)
        counts = " + ".join(f"{len(layer.points):,}" for layer in self._cache.surface.layers)
        return f"Surrogate({box}) on {counts} prices, by the {self.solver} solver"
