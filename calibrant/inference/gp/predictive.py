"""Predictions from a fitted GP model, mixed over its parameter draws."""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_count, check_level
from calibrant.inference.arrays import Array, Seed, Tensor, generator
from calibrant.inference.data import Data
from calibrant.inference.fit import STATE_DRAWS, Fit
from calibrant.inference.gp.algebra import covariance_root
from calibrant.inference.gp.covariance import Wrt
from calibrant.inference.gp.data import read_inputs
from calibrant.inference.gp.process import GP, MOST_DRAWN, MOST_JOINT
from calibrant.inference.mixture import Mixture
from calibrant.inference.parameter import Values

_conditioned: WeakKeyDictionary[Fit, GP] = WeakKeyDictionary()
"""A point fit is factorised once, however often it predicts."""


class Predictive:
    """m + f, for a fit whose law is a GP around `mean_function(values, centred inputs)`."""

    def __init__(self, fit: Fit, mean_function: Callable[[Values, Tensor], Tensor]) -> None:
        self._fit, self._data, self._mean_function = fit, fit.data, mean_function

    def table(
        self,
        inputs: Any,
        noise: bool = False,
        level: float | None = None,
        wrt: Any = (),
        draws: int = STATE_DRAWS,
    ) -> pd.DataFrame:
        """`mean` and `sd` by row; with `level`, the equal-tailed band `lower` to `upper` as well.

        `noise` adds the noise that all rows share, for a new observation. `wrt` asks for the derivative
        in one or two columns, by name or position. A posterior is mixed over up to `draws` of its draws.
        """
        points, index = self._centred(inputs)
        wrt, known = self._positions(wrt), self._data.covariates["known"]
        if noise and wrt:
            raise InputError("Noise has no derivative; leave out noise or wrt.")
        means, sds = [], []
        for values, gp in self._processes(draws):
            mean, sd = gp.predict(points, wrt)
            shared = values.get("noise", 0.0) ** 2 + (0.0 if known.ndim else known)
            means.append(mean + self._mean(values, points, wrt))
            sds.append(np.sqrt(sd**2 + shared) if noise else sd)
        return summarise(np.transpose(means), np.transpose(sds), level, index)

    def paths(self, inputs: Any, count: int, seed: Seed, prior: bool) -> Array:
        points, rng = self._centred(inputs)[0], generator(seed)
        check_count("The number of inputs", len(points), 1, MOST_JOINT)
        check_count("count", count, 1, MOST_DRAWN // len(points))
        paths, used = np.empty((count, len(points))), min(count, STATE_DRAWS, self._fit.draw_count)
        for turn, (values, gp) in enumerate(self._processes(used)):
            own = paths[turn::used]
            if prior:
                covariance = gp.kernel.at(gp.theta, points.shape[1]).matrix(points, points)
                own[:] = rng.standard_normal(own.shape) @ covariance_root(covariance)
            else:
                own[:] = gp.draw(points, len(own), rng)[:, 0]
            own += self._mean(values, points, ())
        return paths

    def remarks(self) -> list[str]:
        gp = next(self._processes(1))[1]
        remarks = [f"Solver: {gp.method}.", *gp.caveats]
        if np.min(gp.noise) < gp.evidence.floor:
            remarks.append(
                f"The noise sd is held at {np.sqrt(gp.evidence.floor):.2g}, the least that rounding allows."
            )
        return remarks

    def _processes(self, most: int) -> Iterator[tuple[Values, GP]]:
        fit = self._fit
        for draw in fit.spread_draws(most):
            values = fit.values_at(draw)
            gp = _conditioned.get(fit) or fit.objective.law(values).condition(fit.data.y)
            if fit.draw_count == 1:
                _conditioned[fit] = gp
            yield values, gp

    def _centred(self, inputs: Any) -> tuple[Array, pd.Index]:
        points, index = read_inputs(self._data, inputs)
        return points - self._data.covariates["centre"], index

    def _positions(self, wrt: Any) -> Wrt:
        names = self._data.details["inputs"] or []
        columns = wrt if isinstance(wrt, tuple | list) else (wrt,)
        if unknown := [column for column in columns if isinstance(column, str) and column not in names]:
            raise InputError(f"No input is named {unknown[0]!r}.")
        return tuple(names.index(column) if isinstance(column, str) else column for column in columns)

    def _mean(self, values: Values, points: Array, wrt: Wrt) -> Any:
        if not wrt:
            return self._mean_function(values, points)
        import pytensor.tensor as pt

        x = pt.matrix()
        slope = pt.as_tensor(self._mean_function(values, x)).astype(float) + pt.zeros(x.shape[:1])
        for column in wrt:
            slope = pt.grad(slope.sum(), x, disconnected_inputs="ignore")[:, column]
        return slope.eval({x: points}, mode="FAST_COMPILE", on_unused_input="ignore")


def section(data: Data, column: int) -> tuple[str, Array]:
    """An input's name, and points along it to a little beyond the data, with the others at their means."""
    x, points = data.covariates["inputs"][:, column], np.tile(data.covariates["centre"], (300, 1))
    points[:, column] = x.min() + np.ptp(x) * np.linspace(-0.15, 1.15, len(points))
    return data.details["inputs"][column] if data.details["inputs"] else f"x{column}", points


def summarise(means: Array, sds: Array, level: float | None, index: pd.Index) -> pd.DataFrame:
    """The equal mixture of normals in each row."""
    mixture = Mixture(np.full(means.shape, 1 / means.shape[1]), means, sds)
    columns = {"mean": mixture.mean(), "sd": mixture.sd()}
    if level is not None:
        check_level(level)
        columns |= {"lower": mixture.quantile(0.5 - level / 2), "upper": mixture.quantile(0.5 + level / 2)}
    return pd.DataFrame(columns, index)
