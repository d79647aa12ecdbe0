"""Gaussian-process regression."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_choice
from calibrant.inference.arrays import Array, Seed, Tensor
from calibrant.inference.data import Data
from calibrant.inference.fit import Fit
from calibrant.inference.gp import Kernel, Solver
from calibrant.inference.gp.checks import refuse_conflicts
from calibrant.inference.gp.data import append_rows, read_rows
from calibrant.inference.gp.kernel import as_kernel, column_spread
from calibrant.inference.gp.predictive import Predictive, section
from calibrant.inference.gp.search import Search, whole_box
from calibrant.inference.gp.solvers import as_solver
from calibrant.inference.laws.gaussian_process import GaussianProcessLaw, ascend_law
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.optimise import Optimum
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Positive, Real

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS = 8


@dataclass(frozen=True)
class GaussianProcess(Model):
    """y = m(x) + f(x) + e, with f ~ GP(0, kernel) and e ~ N(0, noise_sd^2 + noise^2).

    The data are `(X, y)`, or `(X, y, noise_sd)` with a known sd for each row or for all. x is a row of X
    less the column means, and m(x) is 0, `mean`, or `mean + x . slope`. `noise=False` fits no further noise.
    For another m, subclass and write `mean_parameters` and `mean_function`.
    """

    kernel: Kernel | str = "rbf"
    mean: str = "constant"
    noise: bool = True
    solver: Solver | str = "auto"

    observes: ClassVar = "other"
    fewest_observations: ClassVar[int] = 3

    def __post_init__(self) -> None:
        as_kernel(self.kernel), as_solver(self.solver)
        check_choice("mean", self.mean, ("constant", "zero", "linear"))
        if not isinstance(self.noise, bool):
            raise InputError(
                "noise must be True or False; pass a known noise with the data, as (X, y, noise_sd)."
            )

    def parameters(self, data: Data) -> Sequence[Parameter]:
        # Without a mean, f must reach the level of y as well as its variation.
        reach = float(np.hypot(data.scale, data.observed.mean())) if self.mean == "zero" else data.scale
        prior = Prior("HalfNormal", sigma=data.scale)
        noise = Parameter("noise", Positive(closed=True), prior, 0.3 * data.scale, unit=data.scale)
        own = as_kernel(self.kernel).parameters(data.covariates["inputs"], reach, data.details["inputs"])
        return [*own, *[noise] * self.noise, *self.mean_parameters(data)]

    def mean_parameters(self, data: Data) -> Sequence[Parameter]:
        if self.mean == "zero":
            return []
        level, sd = float(data.observed.mean()), data.scale
        mean = Parameter(
            "mean", Real(), Prior("Normal", mu=level, sigma=3 * sd), level, unit=sd, origin=level
        )
        if self.mean == "constant":
            return [mean]
        seen = ~np.isnan(data.y)
        inputs, spread = data.covariates["inputs"][seen], column_spread(data.covariates["inputs"])
        start = np.linalg.lstsq((inputs - inputs.mean(axis=0)) / spread, data.y[seen] - level)[0] / spread
        prior, axes = (
            Prior("Normal", mu=0.0, sigma=3 * sd / spread),
            data.details["inputs"] or range(len(spread)),
        )
        return [mean, Parameter("slope", Real(), prior, start, unit=sd / spread, axes={"input": axes})]

    def mean_function(self, p: Values, x: Tensor) -> Tensor:
        """m at the rows of x, for PyTensor variables and for arrays alike."""
        level = p.get("mean", 0.0)
        return level + (x * p["slope"]).sum(axis=1) if self.mean == "linear" else level

    def law(self, p: Values, covariates: Values) -> GaussianProcessLaw:
        kernel, x = as_kernel(self.kernel), covariates["inputs"] - covariates["centre"]
        noise = covariates["known"] + p.get("noise", 0.0) ** 2
        return GaussianProcessLaw(
            kernel, kernel.pack(p), x, self.mean_function(p, x), noise, as_solver(self.solver)
        )

    def prepare(self, raw: Any) -> Data:
        return self._checked(read_rows(raw))

    def extend(self, data: Data, new: Any) -> Data:
        return self._checked(append_rows(data, new))

    def blank(self, n: int) -> Data:
        raise InputError("A Gaussian process is simulated at inputs; pass like=(X, y).")

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        declared = {p.name: p.start for p in layout.parameters} | layout.fixed
        law = self.law(declared | {"noise": 0.0}, dict(data.covariates))
        inputs, residual, known = law.rows(data.y)
        searched = [p for p in layout.parameters if p.name in (*law.kernel.names, "noise")]
        units = np.concatenate([np.ravel(p.unit) for p in searched])
        held = np.concatenate([np.ravel(layout.fixed.get(p.name, np.nan * p.unit)) for p in searched])
        limits = np.where(np.isnan(held), whole_box(len(units)), np.log(np.maximum(held / units, 1e-100)))
        plan = law.kernel.plan(inputs.shape[1])
        search = Search(plan, inputs, residual[:, None], known, law.solver, units, limits)
        for theta, noise in map(search.split, search.starts()):
            yield declared | law.kernel.unpack(theta, inputs.shape[1]) | {"noise": np.sqrt(noise)}

    def search(self, objective: Objective, starts: list[Array]) -> Optimum:
        return ascend_law(objective, starts)

    def predict(self, fit: Fit, inputs: Any, **options: Any) -> pd.DataFrame:
        """m + f at the rows of `inputs`. `Predictive.table` describes the options."""
        return Predictive(fit, self.mean_function).table(inputs, **options)

    def draw(self, fit: Fit, inputs: Any, count: int = 100, seed: Seed = None, prior: bool = False) -> Array:
        """Paths of m + f, shape (count, rows of `inputs`): given the data, or with `prior` ignoring them."""
        return Predictive(fit, self.mean_function).paths(inputs, count, seed, prior)

    def plot(self, fit: Fit, *others: Fit, level: float = 0.95) -> "Figure":
        """The predictive band along each input, with those of `others` on the same data laid over it."""
        from calibrant.plots.gp import Panel, plot_bands

        inputs, panels = fit.data.covariates["inputs"], []
        for column, x in enumerate(inputs.T[:_MOST_PANELS]):
            label, points = section(fit.data, column)
            bands = {
                each.record["method"]: each.predict(points, level=level).set_axis(points[:, column])
                for each in (fit, *others)
            }
            panels.append(Panel(label, x, fit.data.name, fit.data.y, bands))
        return plot_bands(panels, level, inputs.shape[1] > 1)

    def remarks(self, fit: Fit) -> Sequence[str]:
        return Predictive(fit, self.mean_function).remarks()

    def _checked(self, data: Data) -> Data:
        inputs, known, seen = data.covariates["inputs"], data.covariates["known"], ~np.isnan(data.y)
        terms = as_kernel(self.kernel).plan(inputs.shape[1]).curved
        as_solver(self.solver).choose(terms, inputs[seen], known[seen] if known.ndim else float(known))
        if not self.noise or np.all(self.fixed.get("noise", 1.0) == 0):
            refuse_conflicts(inputs, np.nan_to_num(data.y), np.where(seen, known, np.inf))
        return data
