"""What a study simulates from: reference data, the rows of each size, true values and frozen priors."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.inference.data import Data
from calibrant.inference.mle import mle
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Values


def true_values(model: Model, params: Any, like: Data | None) -> Values:
    """`params`, completed by the MLE on `like` or, without data, by the model's declared start."""
    layout = model.layout(model.blank(model.fewest_observations) if like is None else like)
    if params is not None and not hasattr(params, "items"):
        raise InputError("The true parameters must be a dict or a Series, by name.")
    given = {} if params is None else dict(params.items())
    absent = [label for p in layout.free if p.name not in given for label in p.labels if label not in given]
    if absent:
        starts = pd.Series(layout.flatten(layout.start), layout.labels)
        given |= dict((starts if like is None else mle(model, like).params)[absent])
    return layout.read(given)


def simulated(model: Model, rows: Data, truth: Values, rng: np.random.Generator) -> Data:
    """New observations on `rows`, which lend their inputs and their gaps."""
    y = Objective(model, rows).law(truth).simulate(len(rows), rng)
    gaps = np.isnan(rows.y) & bool(rows.observed.size)
    if not np.isfinite(y[~gaps]).all():
        raise InputError("The simulated series overflowed.")
    return replace(rows, y=np.where(gaps, np.nan, y), untreated=None, notes=())


def has_inputs(data: Data) -> bool:
    """Whether the law needs more of `data` than single numbers, so that rows cannot be made up."""
    return any(array.size > 1 for array in data.covariates.values())


def resized(data: Data, size: int) -> Data:
    """`size` rows like those of `data`: its first ones if they have inputs, and else its values recycled."""
    if not has_inputs(data):
        seen = data.y[~np.isnan(data.y.reshape(len(data), -1)).all(axis=1)]
        return replace(data, y=np.resize(seen, (size, *seen.shape[1:])), index=pd.RangeIndex(size))
    by_row = {
        name: array[:size] for name, array in data.covariates.items() if array.shape[:1] == (len(data),)
    }
    if size > len(data) or (size < len(data) and not by_row):
        raise InputError(
            f"The reference data have inputs for {len(data):,} rows, so a size cannot be {size:,}."
        )
    return replace(data, y=data.y[:size], index=data.index[:size], covariates={**data.covariates, **by_row})


def with_frozen_priors(model: Model, reference: Data) -> Model:
    """Default priors follow each data set. Ranks are uniform only under the prior that drew the truth."""
    return replace(model, priors={p.name: p.prior for p in model.parameters(reference)} | dict(model.priors))
