"""A model at given parameters."""

from typing import Any

import numpy as np

from calibrant.errors import InputError, check_count
from calibrant.inference.arrays import Array, Seed, generator
from calibrant.inference.data import MOST_OBSERVATIONS
from calibrant.inference.fit import Fit
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Values


def loglik(model: Model, data: Any, params: Any) -> float:
    """The log-likelihood, all constants included, with hidden states integrated out."""
    objective = Objective(model, data, outline=True)
    return _checked_loglik(objective, objective.layout.read(params))


def fix(model: Model, data: Any, params: Any) -> Fit:
    """A fit at given parameters, for its states and forecasts."""
    objective = Objective(model, data)
    values = objective.layout.read(params)
    if _checked_loglik(objective, values) == -np.inf:
        raise InputError("These parameters give the data no probability.")
    return Fit(objective, one_draw(values), {"method": "fixed"})


def simulate(model: Model, params: Any, n: int = 500, seed: Seed = None, like: Any = None) -> Array:
    """`n` simulated observations. A model with inputs takes them, and `n`, from the data `like`."""
    check_count("n", n, 1, MOST_OBSERVATIONS)
    objective = Objective(model, model.blank(n) if like is None else like)
    return objective.law(objective.layout.read(params)).simulate(len(objective.data), generator(seed))


def one_draw(values: Values) -> Values:
    return {name: np.asarray(value)[None, None] for name, value in values.items()}


def _checked_loglik(objective: Objective, values: Values) -> float:
    value = float(objective.law(values).log_density(objective.data.y))
    if np.isnan(value):
        raise InputError(
            "The likelihood cannot be computed at these parameters: "
            "they are too extreme for the data, or in another unit."
        )
    return value
