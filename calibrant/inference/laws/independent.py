"""Laws of independent observations: normal, Student-t and Beta.

`y` has a row per observation, and may have a column per series. Each field is a scalar or broadcasts
against `y`. A NaN in `y` is a missing value, which adds nothing to the density or its gradient.
"""

from abc import abstractmethod
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import special

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.laws.base import Gradient, Law

_HALF_LOG_TWO_PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True, eq=False)
class IndependentLaw(Law):
    """A subclass gives its formulas value by value; missing values and broadcasting are handled here."""

    @abstractmethod
    def log_pdf(self, y: Array) -> Array:
        """The log-density of each value."""

    @abstractmethod
    def scores(self, y: Array) -> Gradient:
        """Per field, the derivative of each value's log-density."""

    @abstractmethod
    def cdf(self, y: Array) -> Array:
        """The probability below each value."""

    @abstractmethod
    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """One draw of each value."""

    @abstractmethod
    def moments(self) -> tuple[Any, Any]:
        """The mean and variance of each value."""

    def log_density_terms(self, y: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.where(np.isnan(y), 0.0, self.log_pdf(y)).reshape(len(y), -1).sum(axis=1)

    def log_density_gradient(self, y: Array) -> tuple[float, Gradient]:
        missing = np.isnan(y)
        with np.errstate(all="ignore"):
            gradient = {
                name: _sum_to(np.shape(getattr(self, name)), np.where(missing, 0.0, score))
                for name, score in self.scores(y).items()
            }
        return self.log_density(y), gradient

    def simulate(self, n: int, rng: np.random.Generator) -> Array:
        shape = np.broadcast_shapes(*(np.shape(getattr(self, field.name)) for field in fields(self)))
        return self.draw((n, *shape[1:]), rng)


@dataclass(frozen=True, eq=False)
class IndependentNormal(IndependentLaw):
    """y = loc + scale e, with e standard normal."""

    loc: Tensor
    scale: Tensor

    def log_pdf(self, y: Array) -> Array:
        return -0.5 * ((y - self.loc) / self.scale) ** 2 - (np.log(self.scale) + _HALF_LOG_TWO_PI)

    def scores(self, y: Array) -> Gradient:
        z = (y - self.loc) / self.scale
        return {"loc": z / self.scale, "scale": (z**2 - 1) / self.scale}

    def cdf(self, y: Array) -> Array:
        return special.ndtr((y - self.loc) / self.scale)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.normal(self.loc, self.scale, shape)

    def moments(self) -> tuple[Any, Any]:
        return self.loc, self.scale**2


@dataclass(frozen=True, eq=False)
class IndependentStudent(IndependentLaw):
    """y = loc + scale e, with e standard Student-t on `nu` degrees of freedom: `scale` is not the sd."""

    loc: Tensor
    scale: Tensor
    nu: Tensor

    def log_pdf(self, y: Array) -> Array:
        nu, z = self.nu, (y - self.loc) / self.scale
        # The Pochhammer symbol keeps the ratio of gamma functions accurate as nu grows.
        constant = np.log(special.poch(nu / 2, 0.5) / (self.scale * np.sqrt(np.pi * nu)))
        return constant - (nu + 1) / 2 * np.log1p(z**2 / nu)

    def scores(self, y: Array) -> Gradient:
        nu, z = self.nu, (y - self.loc) / self.scale
        pull = (nu + 1) * z / (nu + z**2)
        excess = pull * z - 1
        digammas = special.digamma((nu + 1) / 2) - special.digamma(nu / 2)
        return {
            "loc": pull / self.scale,
            "scale": excess / self.scale,
            "nu": (digammas - np.log1p(z**2 / nu) + excess / nu) / 2,
        }

    def cdf(self, y: Array) -> Array:
        return special.stdtr(self.nu, (y - self.loc) / self.scale)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return self.loc + self.scale * rng.standard_t(self.nu, shape)

    def moments(self) -> tuple[Any, Any]:
        with np.errstate(divide="ignore"):
            return self.loc, self.scale**2 * self.nu / np.maximum(self.nu - 2, 0.0)


@dataclass(frozen=True, eq=False)
class IndependentBeta(IndependentLaw):
    """y ~ Beta(m precision, (1 - m) precision), where the mean m has the given `logit`."""

    logit: Tensor
    precision: Tensor

    def shapes(self) -> tuple[Array, Array]:
        return special.expit(self.logit) * self.precision, special.expit(-self.logit) * self.precision

    def log_pdf(self, y: Array) -> Array:
        a, b = self.shapes()
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)

    def scores(self, y: Array) -> Gradient:
        a, b = self.shapes()
        by_a, by_b = np.log(y) - special.digamma(a), np.log1p(-y) - special.digamma(b)
        return {
            "logit": (by_a - by_b) * a * b / self.precision,
            "precision": (a * by_a + b * by_b) / self.precision + special.digamma(self.precision),
        }

    def cdf(self, y: Array) -> Array:
        return special.betainc(*self.shapes(), np.clip(y, 0.0, 1.0))

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        # Small shapes give draws that round to 0 or 1, where the density is not defined.
        return np.clip(rng.beta(*self.shapes(), shape), np.finfo(float).tiny, np.nextafter(1.0, 0.0))

    def moments(self) -> tuple[Any, Any]:
        mean = special.expit(self.logit)
        return mean, mean * special.expit(-self.logit) / (1 + self.precision)


def _sum_to(shape: tuple[int, ...], values: Array) -> Array:
    """Undo broadcasting: sum `values` over the axes that a field of this shape was stretched along."""
    values = values.sum(axis=tuple(range(values.ndim - len(shape))))
    return values.sum(axis=tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)
