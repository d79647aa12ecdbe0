"""Finite mixtures of normal or Student-t laws: the exact one-step forecast of every series model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from calibrant.inference.arrays import Array

_NEARLY_NORMAL = 1e9


@dataclass(frozen=True, eq=False)
class Mixture:
    """Rows of mixtures. Fields broadcast to (rows, components), and each row's weights sum to one.

    A component is `loc + scale * T`, with T standard Student-t on `nu` degrees of freedom, or standard
    normal where `nu` is None. Methods return a value per row.
    """

    weights: Array
    loc: Any
    scale: Any
    nu: Any = None

    @staticmethod
    def stack(mixtures: Sequence["Mixture"]) -> "Mixture":
        """The last row of each mixture as the rows of one, padded with zero weights."""
        width = max(mixture.weights.shape[1] for mixture in mixtures)
        fields = np.zeros((4, len(mixtures), width))
        for row, mixture in enumerate(mixtures):
            parts = (
                mixture.weights,
                mixture.loc,
                mixture.scale,
                _NEARLY_NORMAL if mixture.nu is None else mixture.nu,
            )
            size = mixture.weights.shape[1]
            for field, part in zip(fields, parts, strict=True):
                field[row, :size] = np.atleast_2d(part)[-1]
            fields[1:, row, size:] = fields[1:, row, :1]
        return Mixture(
            fields[0], fields[1], fields[2], None if all(m.nu is None for m in mixtures) else fields[3]
        )

    def pooled(self) -> "Mixture":
        """The equal mixture of all rows, as one row."""
        kept = self._rows((None, self.weights > 1e-14))
        return replace(kept, weights=kept.weights / len(self.weights))

    def cdf(self, x: Any) -> Array:
        return (self.weights * self._standard_cdf(self._standardise(x))).sum(axis=-1)

    def pdf(self, x: Any) -> Array:
        return (self.weights * self._standard_pdf(self._standardise(x)) / self.scale).sum(axis=-1)

    def mean(self) -> Array:
        return (self.weights * self.loc).sum(axis=-1)

    def sd(self) -> Array:
        inflation = 1.0 if self.nu is None else self.nu / (self.nu - 2)
        spread = (self.loc - self.mean()[:, None]) ** 2
        return np.sqrt((self.weights * (spread + inflation * self.scale**2)).sum(axis=-1))

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def quantile(self, probability: float) -> Array:
        """By Newton steps, kept between the components' own quantiles. Rows drop out as they settle."""
        own = np.broadcast_to(
            self.loc + self.scale * self._standard_quantile(probability), self.weights.shape
        )
        low, high, found = own.min(axis=-1), own.max(axis=-1), (self.weights * own).sum(axis=-1)
        rest = self
        rows: Array = np.arange(len(found))
        for _ in range(200):
            x = found[rows]
            excess = rest.cdf(x) - probability
            unsettled = np.abs(excess) > 1e-11 * min(probability, 1 - probability) + 1e-15
            unsettled &= high - low > 1e-15 * np.abs(x)
            if not unsettled.any():
                break
            if not unsettled.all():
                rest = rest._rows(unsettled)
                rows, x, excess, low, high = (part[unsettled] for part in (rows, x, excess, low, high))
            low, high = np.where(excess < 0, x, low), np.where(excess > 0, x, high)
            newton = x - excess / rest.pdf(x)
            found[rows] = np.where((newton > low) & (newton < high), newton, (low + high) / 2)
        return found

    def partial_mean(self, x: Any) -> Array:
        """E[Y; Y < x]. At the p-quantile, minus this over p is the expected shortfall."""
        z = self._standardise(x)
        tail = self._standard_pdf(z) * (1.0 if self.nu is None else (self.nu + z**2) / (self.nu - 1))
        return (self.weights * (self.loc * self._standard_cdf(z) - self.scale * tail)).sum(axis=-1)

    def _rows(self, index: Any) -> "Mixture":
        def gather(field: Any) -> Any:
            return None if field is None else np.broadcast_to(field, self.weights.shape)[index]

        return Mixture(*map(gather, (self.weights, self.loc, self.scale, self.nu)))

    def _standardise(self, x: Any) -> Array:
        return (np.asarray(x)[..., None] - self.loc) / self.scale

    def _standard_cdf(self, z: Array) -> Array:
        return special.ndtr(z) if self.nu is None else special.stdtr(self.nu, z)

    def _standard_quantile(self, probability: float) -> Any:
        if self.nu is None:
            return special.ndtri(probability)
        return self._by_nu(lambda nu: special.stdtrit(nu, probability))

    def _by_nu(self, function: Callable[[Array], Array]) -> Array:
        """A costly function of `nu`, worked out once for each run of equal entries."""
        nu = np.ravel(self.nu)
        changed = np.append(True, nu[1:] != nu[:-1])
        return function(nu[changed])[changed.cumsum() - 1].reshape(np.shape(self.nu))

    def _standard_pdf(self, z: Array) -> Array:
        if self.nu is None:
            return np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi)
        height = self._by_nu(lambda nu: 1 / (np.sqrt(nu) * special.beta(nu / 2, 0.5)))
        return height * (1 + z**2 / self.nu) ** (-(self.nu + 1) / 2)
