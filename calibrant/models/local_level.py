"""A random walk seen through noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from calibrant.inference.data import Data
from calibrant.inference.kernels.kalman_series import scales
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from calibrant.inference.model import Model
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Positive


@dataclass(frozen=True)
class LocalLevel(Model):
    """The level starts from a flat prior, and both sds are in the data's unit.

    y[t]       = level[t] + noise_sd e[t]
    level[t+1] = level[t] + level_sd w[t]
    """

    observes = "levels"
    presets: ClassVar = {"local-level": {}}
    meanings: ClassVar = {"level_sd": "sd of a lasting move", "noise_sd": "sd of the passing noise"}
    fewest_observations = 10

    def parameters(self, data: Data) -> Sequence[Parameter]:
        _, _, change = scales(data.y)
        support, prior = Positive(closed=True), Prior("HalfNormal", sigma=2 * change)
        return [
            Parameter("level_sd", support, prior, 0.5 * change, unit=change),
            Parameter("noise_sd", support, prior, 0.6 * change, unit=change),
        ]

    def law(self, p: Values, covariates: Values) -> LinearGaussian:
        return LinearGaussian(
            design=1.0,
            observation_cov=p["noise_sd"] ** 2,
            transition=1.0,
            state_cov=p["level_sd"] ** 2,
            diffuse=(0,),
            names=("level",),
        )

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        """A level that hardly moves can be a second maximum."""
        _, sd, _ = scales(data.y)
        yield layout.start
        yield {"level_sd": min(0.05, 3 / len(data)) * sd, "noise_sd": sd}
