"""A few filter steps for all draws at once.

One date of a Kalman or regime filter takes under a microsecond, and calling it draw by draw fifty times that.
A law's `filter_draws` takes its fields as arrays over the draws. Its own filter checks the first draw, so a
subclass that differs, or a field that reads covariates of other dates, is left to that filter.
"""

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.carried import States
from calibrant.inference.draw_graphs import law_fields
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Values

_MOST_VALUES = 4_000_000
"""Draws times dates times the size of a state. Past it, the cost of a call per draw hardly matters."""

type Stepped = tuple[Array, Array]
"""Each draw's log-likelihood of the new rows, and its state after them."""


def step_together(objective: Objective, values: Values, start: int, states: States) -> Stepped | None:
    """Carry `states` over the rows from `start`; None if the draws must be filtered one by one."""
    data, law = objective.data, objective.law({name: draws[0] for name, draws in values.items()})
    step = getattr(law, "filter_draws", None)
    if step is None or not 0 < len(states) * (len(data) - start) * len(states[0]) <= _MOST_VALUES:
        return None
    recent = {
        name: array[start - 1 :] if array.shape[:1] == (len(data),) else array
        for name, array in data.covariates.items()
    }
    with np.errstate(all="ignore"):
        logliks, ends = step(law_fields(objective, values, recent), data.y, start, np.array(states))
    terms, end = law.filter(data.y, start, states[0])
    agreed = np.isclose(logliks[0], terms.sum(), 1e-9, 1e-9) and np.allclose(
        np.abs(ends[0]), np.abs(end), 1e-7, 1e-9 * np.abs(end).max()
    )
    return (logliks, ends) if agreed else None
