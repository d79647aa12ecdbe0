"""Observations of a Gaussian process."""

from dataclasses import dataclass

import numpy as np

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.gp.algebra import SingularCovariance
from calibrant.inference.gp.ascent import Setting, ascend_all
from calibrant.inference.gp.evidence import NUGGET, Evidence
from calibrant.inference.gp.exact import CholeskyFactor, Exact
from calibrant.inference.gp.factor import Noise, Solver
from calibrant.inference.gp.kernel import Kernel
from calibrant.inference.gp.process import GP
from calibrant.inference.gp.solvers import AUTO
from calibrant.inference.laws.base import Gradient, Law
from calibrant.inference.objective import Objective
from calibrant.inference.optimise import Optimum

_MOST_DENSE_TERMS = 4000


@dataclass(frozen=True, eq=False)
class GaussianProcessLaw(Law):
    """y = mean + f(inputs) + e, with f ~ GP(0, kernel at theta) and e normal with variance `noise`.

    `inputs`, shape (n, d), may not depend on parameters. `mean` and `noise` are scalars or of shape (n,).
    """

    kernel: Kernel
    theta: Tensor
    inputs: Tensor
    mean: Tensor
    noise: Tensor
    solver: Solver = AUTO

    def condition(self, y: Array) -> GP:
        """The posterior of f, which leaves `mean` out."""
        return GP(self.kernel, self.theta, *self.rows(y), self.solver)

    def log_density(self, y: Array) -> float:
        evidence = self.evidence(y)
        return evidence.log_density if evidence else -np.inf

    def log_density_gradient(self, y: Array) -> tuple[float, Gradient]:
        evidence = self.evidence(y)
        if evidence is None:
            return -np.inf, {}
        slopes = evidence.gradient()
        by_row = {"mean": slopes.mean[:, 0], "noise": slopes.noise}
        shaped = {name: _like(getattr(self, name), slope, y) for name, slope in by_row.items()}
        return evidence.log_density, {"theta": slopes.theta, **shaped}

    def log_density_terms(self, y: Array) -> Array:
        """These need a Cholesky factor, so they are NaN under an approximate solver or on a large grid."""
        evidence, (inputs, residual, _) = self.evidence(y), self.rows(y)
        if evidence is None:
            return np.full(len(y), -np.inf)
        method, factor = evidence.factor.method, evidence.factor
        if method != "exact" and (method != "kronecker" or len(inputs) > _MOST_DENSE_TERMS):
            return np.full(len(y), np.nan)
        if evidence.trend or not isinstance(factor, CholeskyFactor):
            try:
                factor = CholeskyFactor(self.kernel.at(self.theta, inputs.shape[1]), inputs, evidence.noise)
            except SingularCovariance:
                return np.full(len(y), np.nan)
        terms = -0.5 * factor.whiten(residual) ** 2 - np.log(np.sqrt(2 * np.pi) * factor.lower.diagonal())
        return _like(y, terms, y)

    def simulate(self, n: int, rng: np.random.Generator) -> Array:
        """A draw from the prior at `inputs`, with noise."""
        covariance = self.kernel.at(self.theta, self.inputs.shape[1])
        Exact().choose(covariance.terms, self.inputs, self.noise)
        noise = np.hypot(self.noise, NUGGET * covariance.diagonal(self.inputs).max())
        return self.mean + CholeskyFactor(covariance, self.inputs, noise).lower @ rng.standard_normal(n)

    def rows(self, y: Array) -> tuple[Array, Array, Noise]:
        """The inputs, residual and noise of the rows that are not missing."""
        residual, missing = y - self.mean, np.isnan(y)
        if not missing.any():
            return self.inputs, residual, self.noise
        return (
            self.inputs[~missing],
            residual[~missing],
            self.noise[~missing] if np.ndim(self.noise) else self.noise,
        )

    def evidence(self, y: Array) -> Evidence | None:
        """None where the covariance is singular."""
        inputs, residual, noise = self.rows(y)
        plan = self.kernel.plan(inputs.shape[1])
        try:
            with np.errstate(all="ignore"):
                return Evidence(plan, self.theta, inputs, residual[:, None], noise, self.solver)
        except SingularCovariance:
            return None


def ascend_law(objective: Objective, starts: list[Array]) -> Optimum:
    """`Model.search` for any model with this law."""
    y, layout = objective.data.y, objective.layout

    def law_at(free: Array) -> GaussianProcessLaw:
        return objective.law(layout.constrain(free))

    def setting(free: Array) -> Setting:
        _, residual, noise = (law := law_at(free)).rows(y)
        return Setting(law.theta, noise, residual[:, None])

    return ascend_all(
        objective.loglik_gradient, starts, layout.limits, setting, lambda free: law_at(free).evidence(y)
    )


def _like(field: Tensor, observed: Noise, y: Array) -> Tensor:
    """Values on the observed rows, in the shape of `field`: their sum, or with zeros where y is missing."""
    if not np.ndim(field):
        return np.sum(observed)
    full = np.zeros(len(y))
    full[~np.isnan(y)] = observed
    return full
