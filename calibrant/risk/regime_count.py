"""Choosing the number of regimes by forecasting.

The likelihood in sample always rises with another regime, and the usual tests and penalties do not hold
for mixtures. So each candidate forecasts data that it has not seen.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calibrant.errors import CalibrantWarning, InputError, check_count
from calibrant.inference.arrays import Array
from calibrant.inference.data import Data
from calibrant.inference.mle import mle
from calibrant.inference.objective import Objective
from calibrant.models.regime_chain import RegimeModel
from calibrant.models.regime_switching import RegimeSwitching
from calibrant.progress import progress


class Choice(NamedTuple):
    states: int
    """The fewest regimes that score within one standard error of the best."""
    table: pd.DataFrame
    """By number of states: the `log_score`, its `shortfall` from the best, and that gap's `std_error`."""


def choose_states(
    y: Any,
    candidates: Iterable[int] = (1, 2, 3, 4),
    model: RegimeModel | None = None,
    start: int | None = None,
    refits: int = 4,
    seed: int = 0,
) -> Choice:
    """Score one-step forecasts of the rows from `start`, by default the second half.

    Those rows are cut into `refits` blocks, and each is forecast by the MLE on the rows before it.
    `model` gives every setting but the number of states.
    """
    model = RegimeSwitching() if model is None else model
    if not isinstance(model, RegimeModel):
        raise InputError("model must be a regime model, such as cb.RegimeSwitching(tails='student').")
    if not isinstance(candidates, Iterable):
        raise InputError(f"candidates must list numbers of states, such as (1, 2, 3), not {candidates!r}.")
    models = {states: replace(model, states=states) for states in sorted(set(candidates))}
    check_count("The number of candidates", len(models), 1, 30)
    data = model.read(y)
    model.check_estimable(data)
    start = len(data) // 2 if start is None else start
    check_count("start", start, 1, len(data) - 1)
    check_count("refits", refits, 1, 10_000)
    cuts = np.unique(np.linspace(start, len(data), refits + 1).astype(int))
    with progress("Scoring"), warnings.catch_warnings(action="ignore", category=CalibrantWarning):
        scores = pd.DataFrame({states: _scores(each, data, cuts, seed) for states, each in models.items()})
    gaps = scores.rsub(scores[scores.sum().idxmax()], axis=0)
    errors = gaps.apply(lambda gap: _error_of_sum(gap.to_numpy()))
    table = pd.DataFrame({"log_score": scores.sum(), "shortfall": gaps.sum(), "std_error": errors})
    return Choice(int((table["shortfall"] <= errors).idxmax()), table.rename_axis("states"))


def first_rows(data: Data, count: int) -> Data:
    """The beginning of a regime model's data."""
    return replace(data, y=data.y[:count], index=data.index[:count])


def _scores(model: RegimeModel, data: Data, cuts: Array, seed: int) -> Array:
    whole, blocks = Objective(model, data), []
    for begin, end in pairwise(cuts):
        try:
            fit = mle(model, first_rows(data, begin), seed=seed)
        except InputError as error:
            raise InputError(
                f"Choosing the number of states starts from the first {begin:,} rows. {error}"
            ) from error
        blocks.append(whole.law(fit.values_at(0)).log_density_terms(data.y[:end])[begin:])
    return np.concatenate(blocks)


def _error_of_sum(values: Array) -> float:
    """Newey-West, since a model that misreads a regime loses on many dates in a row."""
    window = np.ones(1 + round(len(values) ** (1 / 3)))
    return float(np.sqrt((np.convolve(values - values.mean(), window) ** 2).sum() / len(window)))
