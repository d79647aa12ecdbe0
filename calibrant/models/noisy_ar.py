"""A mean-reverting fair value seen through noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.data import Data
from calibrant.inference.kernels import kalman_noisy
from calibrant.inference.kernels.kalman_series import scales
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.optimise import Optimum, maximise
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.samplers.sweeps import Sweep, is_usual
from calibrant.inference.supports import Interval, Positive, Real

_NAMES = ("mean", "phi", "state_sd", "noise_sd")
_ANY_PHI = Prior("Uniform", lower=-1.0, upper=1.0)


@dataclass(frozen=True)
class NoisyAR1(Model):
    """The fair value starts from its stationary law. All but phi are in the data's unit.

    y[t]            = fair_value[t] + noise_sd e[t]
    fair_value[t+1] = mean + phi (fair_value[t] - mean) + state_sd w[t]
    """

    observes = "levels"
    sampler = "sweeps"
    presets: ClassVar = {"noisy-ar1": {}}
    meanings: ClassVar = {
        "mean": "long-run level",
        "phi": "persistence of the fair value",
        "state_sd": "sd of a shock to the fair value",
        "noise_sd": "sd of the passing noise",
    }

    def parameters(self, data: Data) -> Sequence[Parameter]:
        mean, sd, change = scales(data.y)
        support, prior = Positive(closed=True), Prior("HalfNormal", sigma=2 * change)
        return [
            Parameter("mean", Real(), Prior("Normal", mu=mean, sigma=3 * sd), mean, unit=sd, origin=mean),
            Parameter("phi", Interval(-1.0, 1.0), _ANY_PHI, 0.8),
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

    def search(self, objective: Objective, starts: list[Array]) -> Optimum | None:
        """The mean and the common scale of the sds have closed forms, which leaves two numbers to search."""
        if self.fixed or type(self) is not NoisyAR1:
            return None
        layout, y = objective.layout, objective.data.y
        centre, values = scales(y)[0], layout.constrain(np.array(starts))
        each = zip(values["phi"], values["state_sd"], values["noise_sd"], strict=True)
        _, (shift, *rest) = max(kalman_noisy.climb(y - centre, *start) for start in each)
        start = layout.unconstrain(dict(zip(_NAMES, (centre + shift, *rest), strict=True)))
        return maximise(objective.loglik_gradient, [start], layout.limits, objective.data.observed.size)

    def sweep(self, objective: Objective) -> Sweep | None:
        usual = type(self) is NoisyAR1 and is_usual(objective)
        return _Sweep(objective) if usual and objective.layout.parameters[1].prior == _ANY_PHI else None


class _Sweep:
    starts: Sequence[Values] = ()

    def __init__(self, objective: Objective) -> None:
        layout, self._y = objective.layout, objective.data.y[:, None]
        mean, _, state, noise = (p.prior.arguments for p in layout.parameters)
        lower, upper = layout.flatten(layout.constrain(layout.limits), (2,))
        widths = (mean["mu"], mean["sigma"], state["sigma"], noise["sigma"])
        self._priors = kalman_noisy.Priors._make([*map(float, widths), lower, upper])
        self.cost = (len(self._y) + 600) * 2e-8

    def __call__(
        self, starts: Values, draws: int, thin: int, rng: np.random.Generator
    ) -> tuple[Values, Array, Array]:
        rows = np.column_stack([starts[name] for name in _NAMES])
        points, logliks, states = kalman_noisy.sweep(self._y, self._priors, rows, draws, thin, rng)
        return {name: points[..., i] for i, name in enumerate(_NAMES)}, logliks, states
