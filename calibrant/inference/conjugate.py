"""Linear regression in closed form, where each posterior is the prior for the next batch of rows.

A prior acts as imaginary rows, so an update is one QR factorisation of those rows above the new ones.
No normal equations are formed, and the covariance stays positive definite on nearly collinear inputs.
"""

from copy import copy
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg, special

from calibrant.errors import InputError, check_count, check_level
from calibrant.inference.arrays import Array, Seed, as_floats, generator
from calibrant.inference.inputs import Details, as_pair, in_fitted_order, new_inputs
from calibrant.inference.least_squares import triangular_factor


class ConjugateRegression:
    """Beliefs about y = intercept + X . coefficient + sigma e, with e standard normal.

        (intercept, coefficient) | sigma ~ Normal(mean, (sd sigma / noise_sd)^2)
        sigma^2 ~ InverseGamma(dof / 2, dof noise_sd^2 / 2)

    `mean` has an entry per coefficient, the intercept first. `sd` is a number, an sd for each (infinite
    for a flat prior), or a covariance matrix. With the default `dof`, sigma is known to be `noise_sd`;
    otherwise that is a guess worth `dof` observations.
    """

    def __init__(
        self, mean: Any, sd: Any, noise_sd: float, dof: float = np.inf, intercept: bool = True
    ) -> None:
        mean = as_floats(mean, "mean")
        if mean.ndim != 1 or len(mean) <= intercept or not np.isfinite(mean).all():
            raise InputError("mean needs a number per input, after one for the intercept if there is one.")
        if not (isinstance(noise_sd, float | Real) and 0 < noise_sd < np.inf):
            raise InputError(f"noise_sd must be a positive number, not {noise_sd!r}.")
        if not (isinstance(dof, float | Real) and dof >= 0):
            raise InputError(f"dof must be zero or more, and infinite for known noise, not {dof!r}.")
        root = noise_sd * _precision_root(as_floats(sd, "sd"), len(mean))
        self.intercept = intercept
        self.observations = 0
        self._rows = np.column_stack([root, root @ mean])
        self._prior_dof, self._guess, self._prior_diagonal = (
            float(dof),
            float(noise_sd),
            np.abs(np.diag(root)),
        )
        self._squares = 0.0
        self._details: Details = {"inputs": [f"x{i}" for i in range(len(mean) - intercept)], "named": False}

    def update(self, data: Any) -> Self:
        """The posterior after the rows `(X, y)`. Batches may have any size and order."""
        batch = as_pair(in_fitted_order(data, self._details))
        inputs = self._details["inputs"]
        if len(batch.details["inputs"]) != len(inputs):
            raise InputError(
                f"The prior is for {len(inputs)} inputs, but X has {len(batch.details['inputs'])}."
            )
        rows = np.column_stack([self._design(batch.covariates["X"]), batch.y])
        factor = triangular_factor(np.vstack([self._rows, rows]))
        posterior = copy(self)
        posterior._rows, posterior._squares = factor[:-1], self._squares + factor[-1, -1] ** 2
        posterior._details = self._details if self._details["named"] else batch.details
        posterior.observations += len(batch)
        return posterior

    @property
    def dof(self) -> float:
        """Of the Student-t laws of coefficients and predictions. Each flat prior uses one up."""
        return self._prior_dof + self.observations - np.count_nonzero(self._prior_diagonal == 0)

    @property
    def noise_sd(self) -> float:
        """The known sigma, or the scale of its posterior."""
        if self.dof == np.inf:
            return self._guess
        if self.dof <= 0:
            raise InputError("With this flat a prior, the noise needs more rows before it has a posterior.")
        return float(np.sqrt((self._prior_dof * self._guess**2 + self._squares) / self.dof))

    @property
    def params(self) -> pd.Series:
        """The centre of the coefficients' law: its mean and its mode."""
        return pd.Series(linalg.solve_triangular(self._root, self._rows[:, -1]), self._labels)

    @property
    def covariance(self) -> pd.DataFrame:
        lever = self._lever(np.eye(len(self._root)))
        return pd.DataFrame(
            self._sd_per_scale**2 * self.noise_sd**2 * (lever.T @ lever), self._labels, self._labels
        )

    @property
    def log_evidence(self) -> float:
        """The log-density of all rows so far, with the parameters integrated out. NaN under a flat prior."""
        if not (self._prior_dof and self._prior_diagonal.all()):
            return np.nan
        n, misfit = self.observations, self._squares / self._guess**2
        volume = np.log(self._prior_diagonal / np.abs(np.diag(self._root))).sum() - n * np.log(self._guess)
        if self.dof == np.inf:
            return float(volume - (n * np.log(2 * np.pi) + misfit) / 2)
        before = self._prior_dof
        constant = (
            special.gammaln(self.dof / 2) - special.gammaln(before / 2) - n / 2 * np.log(np.pi * before)
        )
        return float(volume + constant - self.dof / 2 * np.log1p(misfit / before))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient's mean, sd and equal-tailed interval."""
        return self._table(np.eye(len(self._root)), False, level).set_axis(self._labels)

    def predict(self, inputs: Any, level: float = 0.95, noise: bool = True) -> pd.DataFrame:
        """The law of a new observation at each row; with `noise=False`, that of the regression function."""
        X, index = new_inputs(inputs, self._details)
        return self._table(self._design(X), noise, level).set_axis(index)

    def draw(self, count: int = 1000, seed: Seed = None) -> pd.DataFrame:
        """Independent draws of the coefficients and of `sigma`."""
        check_count("count", count, 1, 100_000_000 // len(self._root))
        rng, sigma = generator(seed), np.full(count, self.noise_sd)
        if self.dof < np.inf:
            sigma *= np.sqrt(self.dof / rng.chisquare(self.dof, count))
        shocks = linalg.solve_triangular(self._root, sigma * rng.standard_normal((len(self._root), count)))
        return pd.DataFrame(self.params.to_numpy() + shocks.T, columns=self._labels).assign(sigma=sigma)

    def __repr__(self) -> str:
        headline = f"Conjugate regression after {self.observations:,} observations"
        try:
            noise = f"sigma {self.noise_sd:.5g} " + (
                "known" if self.dof == np.inf else f"on {self.dof:g} dof"
            )
            return f"{headline}, {noise}\n{self.summary().to_string(float_format='{:.5g}'.format)}"
        except InputError as error:
            return f"{headline}. {error}"

    @property
    def _labels(self) -> list[str]:
        return ["intercept"] * self.intercept + [f"coefficient[{name}]" for name in self._details["inputs"]]

    @property
    def _root(self) -> Array:
        """R, where the coefficients' precision given sigma is R'R / sigma^2."""
        root = self._rows[:, :-1]
        if (np.abs(np.diag(root)) <= 1e-14 * np.linalg.norm(root, axis=0)).any():
            raise InputError("A coefficient with a flat prior is not yet determined by the rows so far.")
        return root

    @property
    def _sd_per_scale(self) -> float:
        return (1 - 2 / self.dof) ** -0.5 if self.dof > 2 else np.inf

    def _design(self, X: Array) -> Array:
        return np.column_stack([np.ones(len(X)), X]) if self.intercept else X

    def _lever(self, design: Array) -> Array:
        return linalg.solve_triangular(self._root, design.T, trans="T")

    def _table(self, design: Array, noise: bool, level: float) -> pd.DataFrame:
        check_level(level)
        mean = design @ self.params.to_numpy()
        scale = self.noise_sd * np.sqrt(noise + (self._lever(design) ** 2).sum(axis=0))
        half = special.stdtrit(self.dof, 0.5 + level / 2) * scale
        columns = {"mean": mean, "sd": self._sd_per_scale * scale, "lower": mean - half, "upper": mean + half}
        return pd.DataFrame(columns)


def _precision_root(sd: Array, size: int) -> Array:
    """The upper-triangular root of the prior precision."""
    if sd.shape in ((), (size,)) and (sd > 0).all():
        return np.eye(size) / sd
    if sd.shape == (size, size) and np.allclose(sd, sd.T, atol=0):
        try:
            return triangular_factor(
                linalg.solve_triangular(linalg.cholesky(sd, lower=True), np.eye(size), lower=True)
            )
        except ValueError:
            pass
    raise InputError(
        f"sd must be a positive number, {size} of them, or a positive definite covariance matrix."
    )
