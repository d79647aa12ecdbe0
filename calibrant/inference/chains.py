"""What every sampler takes and gives, and the Laplace approximation that they start from."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.diagnostics import LARGEST_R_HAT, SMALLEST_ESS, diagnose
from calibrant.inference.objective import Objective
from calibrant.inference.optimise import Optimum, curvature, maximise


class Settings(NamedTuple):
    draws: int
    chains: int
    cores: int
    rng: np.random.Generator


class Chains(NamedTuple):
    free: Array
    """Free coordinates, shape (chain, draw, coordinate)."""
    stats: dict[str, Array]
    """By chain and draw, under ArviZ's names; `loglik` where the sampler has it."""
    record: dict[str, Any]
    """`sampler`, and whatever it tuned."""

    def mixed(self, objective: Objective) -> bool:
        """Whether more effort per draw has nothing to fix. Too few draws is the caller's choice."""
        layout, shape = objective.layout, self.free.shape[:2]
        if shape[1] < 100:
            return True
        values = layout.flatten(layout.constrain(self.free), shape)[..., layout.is_free]
        table = diagnose(values, list(map(str, range(values.shape[-1])))).table
        assert table is not None
        count = shape[0] * shape[1]
        enough = table[["ess_bulk", "ess_tail"]].to_numpy().min() >= min(1.25 * SMALLEST_ESS, 0.25 * count)
        agreed = table["r_hat"].to_numpy().max() <= (LARGEST_R_HAT if count >= 1000 else 1.1)
        return bool(enough and agreed and not np.any(self.stats.get("diverging", False)))


def posterior_mode(objective: Objective, rng: np.random.Generator) -> Array:
    function, limits = objective.log_posterior_gradient, objective.layout.limits
    return maximise(function, objective.starts(rng), limits, objective.data.observed.size).free


def posterior_modes(objective: Objective, starts: list[Array]) -> list[Optimum]:
    """The distinct peaks of the posterior that the starts lead to, highest first."""
    function, limits = objective.log_posterior_gradient, objective.layout.limits
    count, modes = objective.data.observed.size, list[Optimum]()
    for start in starts:
        with suppress(InputError):
            peak = maximise(function, [start], limits, count)
            if all(np.abs(peak.free - mode.free).max() > 0.05 for mode in modes):
                modes.append(peak)
    return sorted(modes or [maximise(function, starts, limits, count)], key=lambda mode: -mode.value)


def laplace_covariance(objective: Objective, mode: Array) -> Array:
    """The inverse curvature at the mode, with no sd above three in free coordinates."""
    values, vectors = np.linalg.eigh(curvature(objective.log_posterior_gradient, mode))
    return (vectors / np.maximum(np.abs(values), 1 / 9)) @ vectors.T
