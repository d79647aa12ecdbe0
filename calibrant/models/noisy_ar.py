"""A mean-reverting fair value seen through noise."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from calibrant.inference.data import Data
from calibrant.inference.kernels.kalman_series import scales
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from calibrant.inference.model import Model
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Interval, Positive, Real


@dataclass(frozen=True)
class NoisyAR1(Model):
    """The fair value starts from its stationary law. All but phi are in the data's unit.

    y[t]            = fair_value[t] + noise_sd e[t]
    fair_value[t+1] = mean + phi (fair_value[t] - mean) + state_sd w[t]
    """

    observes = "levels"
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"noisy-ar1": {}}

    def parameters(self, data: Data) -> Sequence[Parameter]:
        mean, sd, change = scales(data.y)
        support, prior = Positive(closed=True), Prior("HalfNormal", sigma=2 * change)
        return [
            Parameter("mean", Real(), Prior("Normal", mu=mean, sigma=3 * sd), mean, unit=sd, origin=mean),
            Parameter("phi", Interval(-1.0, 1.0), Prior("Uniform", lower=-1.0, upper=1.0), 0.8),
            Parameter("state_sd", support, prior, 0.5 * change, unit=change),
            Parameter("noise_sd", support, prior, 0.5 * change, unit=change),
        ]

    def law(self, p: Values, covariates: Values) -> LinearGaussian:
        return LinearGaussian(
            design=1.0,
            observation_cov=p["noise_sd"] ** 2,
            state_intercept=p["mean"] * (1 - p["phi"]),
            transition=p["phi"],
            state_cov=p["state_sd"] ** 2,
            initial_mean=p["mean"],
            initial_cov=p["state_sd"] ** 2 / ((1 - p["phi"]) * (1 + p["phi"])),
            names=("fair_value",),
        )

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        """Each matches the sample variance: a fair value like the data, a slow one, an alternating one."""
        mean, sd, change = scales(data.y)
        like_data = np.clip(1 - 0.25 * (change / sd) ** 2, 0.1, 0.9999)
        for phi, noise in ((like_data, 0.5 * change), (0.97, 0.95 * sd), (-0.7, 0.9 * sd)):
            state_sd = np.sqrt(max(sd**2 - noise**2, 0.05 * sd**2) * (1 - phi**2))
            yield {"mean": mean, "phi": phi, "state_sd": state_sd, "noise_sd": noise}
