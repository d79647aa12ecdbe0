"""A prior that ties many series together, with its hyperparameters integrated out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.priors import Prior


class PooledPrior(Prior):
    """x[i] = mu[i] + shift + tau z[i], with z standard normal, shift ~ N(0, sigma), tau ~ HalfNormal(spread).

    `mu` has the parameter's shape, (series,) or (series, columns), and each column has its own shift and
    tau. Since these are no part of the likelihood, the MLE stays unpooled.
    """

    def __init__(self, mu: Array, sigma: Array, spread: float) -> None:
        super().__init__("Pooled", mu=mu, sigma=sigma, spread=spread)

    def log_density(self, value: Tensor, arguments: Mapping[str, Tensor] | None = None) -> Tensor:
        """Each entry's equal share of its column's density. The shift goes exactly, and tau by quadrature."""
        given, count = self.arguments if arguments is None else arguments, len(self.arguments["mu"])
        deviation = value - given["mu"]
        mean = deviation.mean(axis=self._axis, keepdims=True)
        squares = ((deviation - mean) ** 2).sum(axis=self._axis, keepdims=True)[..., None]
        # Given the values, log tau has an sd near (2 count)^-1/2, which this step resolves.
        step = 0.4 / np.sqrt(count)
        ratio = np.exp(np.arange(-14.0, 5.0, step))
        log_weight = np.log(step * ratio * np.sqrt(2 / np.pi)) - ratio**2 / 2
        within = (given["spread"] * ratio) ** 2
        between = within + count * pt.as_tensor(given["sigma"])[..., None] ** 2
        deviance = (count - 1) * pt.log(within) + squares / within + pt.log(between)
        deviance += count * (mean[..., None] ** 2 / between + np.log(2 * np.pi))
        return pt.zeros_like(value) + pt.logsumexp(log_weight - deviance / 2, axis=-1) / count

    def distribution(self, arguments: Mapping[str, Tensor] | None = None, **options: Any) -> Tensor:
        import pymc as pm

        given = self.arguments
        shape = options.get("shape", given["mu"].shape)
        shared = list(shape)
        shared[self._axis] = 1

        def draw(size: Tensor) -> Tensor:
            shift = pm.Normal.dist(0.0, given["sigma"], shape=shared)
            tau = pm.HalfNormal.dist(given["spread"], shape=shared)
            return pm.Normal.dist(given["mu"] + shift, tau, shape=shape)

        return pm.CustomDist.dist(
            dist=draw,
            logp=lambda value: self.log_density(value),
            support_point=lambda variable, size: pt.zeros_like(variable) + given["mu"],
            shape=shape,
            class_name=self.family,
        )

    @property
    def _axis(self) -> int:
        return -self.arguments["mu"].ndim
