"""A user's inputs and outputs as a GP model's data."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, as_floats
from calibrant.inference.data import MOST_OBSERVATIONS, Data, describe_label
from calibrant.inference.gp.checks import as_points


def read_rows(raw: Any, *, several: bool = False) -> Data:
    """`(X, y)` or `(X, y, noise_sd)`, in the order given; with `several`, y has a column per output.

    The covariates are `inputs`, their column means `centre`, and the `known` noise variance.
    """
    if not isinstance(raw, tuple | list) or len(raw) not in (2, 3) or not np.ndim(raw[0]):
        raise InputError("A Gaussian process takes its data as (X, y), or as (X, y, noise_sd).")
    X, outputs, sd = raw[0], raw[1], raw[2] if len(raw) == 3 else 0.0
    if not 0 < len(X) <= MOST_OBSERVATIONS:
        raise InputError(f"The data have {len(X):,} rows, and must have 1 to {MOST_OBSERVATIONS:,}.")
    inputs, y, sd = as_points(_numeric(X)), as_floats(outputs, "y"), as_floats(sd, "noise_sd")
    if not several and y.shape[1:] == (1,):
        y = y[:, 0].copy()
    if y.ndim != 1 + several or len(y) != len(inputs) or not y.size:
        wanted = "a row, with a column per output," if several else "one value"
        raise InputError(
            f"y must have {wanted} for each of the {len(inputs):,} rows of X, not shape {y.shape}."
        )
    indexes = [part.index for part in raw if isinstance(part, pd.Series | pd.DataFrame)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise InputError("X, y and noise_sd have different indexes; align them, or pass arrays.")
    index = indexes[0] if indexes else pd.RangeIndex(len(y))
    if np.isinf(y).any():
        raise InputError(f"y is infinite at {describe_label(index[np.argwhere(np.isinf(y))[0, 0]])}.")
    if np.isnan(y).all():
        raise InputError("Every value of y is missing.")
    if sd.shape == y.shape:
        sd[np.isnan(y)] = 0.0
    if sd.shape not in ((), y.shape) or not ((sd >= 0) & (sd < np.inf)).all():
        raise InputError("noise_sd must be finite and not negative: one number, or one for each value of y.")
    covariates = {"inputs": inputs, "centre": inputs.mean(axis=0), "known": np.asarray(sd**2)}
    details = {"inputs": _names(X), "columns": _names(outputs) if several else None}
    name = str(outputs.name) if isinstance(outputs, pd.Series) and outputs.name is not None else "y"
    return Data(y, index, covariates, name, details=details)


def read_inputs(data: Data, raw: Any) -> tuple[Array, pd.Index]:
    """New inputs and their index. Columns are matched by name where both sides have names."""
    names = data.details["inputs"]
    if names and isinstance(raw, pd.DataFrame):
        raw = raw.rename(columns=str)
        if missing := [name for name in names if name not in raw.columns]:
            raise InputError(f"The inputs lack the column {', '.join(missing)}.")
        raw = raw[names]
    points = as_points(_numeric(raw), data.covariates["inputs"].shape[1])
    labelled = isinstance(raw, pd.Series | pd.DataFrame) and len(raw) == len(points)
    return points, raw.index if labelled else pd.RangeIndex(len(points))


def append_rows(data: Data, raw: Any) -> Data:
    """`data` with more rows, around the same centre so that the parameters keep their meaning."""
    new = read_rows(raw, several=data.y.ndim > 1)
    if new.y.shape[1:] != data.y.shape[1:]:
        raise InputError(f"The new y must have {data.y.shape[1]} columns, not {new.y.shape[1]}.")
    known = np.concatenate([np.broadcast_to(part.covariates["known"], part.y.shape) for part in (data, new)])
    covariates = {
        "inputs": np.concatenate([data.covariates["inputs"], read_inputs(data, raw[0])[0]]),
        "centre": data.covariates["centre"],
        "known": known if np.ptp(known) else np.asarray(known.flat[0]),
    }
    numbered = isinstance(data.index, pd.RangeIndex) or isinstance(new.index, pd.RangeIndex)
    index = pd.RangeIndex(len(known)) if numbered else data.index.append(new.index)
    return replace(data, y=np.concatenate([data.y, new.y]), index=index, covariates=covariates)


def _numeric(X: Any) -> Any:
    """Dates would otherwise pass as counts of whichever tick their type happens to use."""
    kinds = X.dtypes if isinstance(X, pd.DataFrame) else [getattr(X, "dtype", None)]
    if any(getattr(kind, "kind", "") in ("M", "m") for kind in kinds):
        raise InputError("The inputs hold dates; turn them into numbers, such as years since the first.")
    return X


def _names(table: Any) -> list[str] | None:
    if isinstance(table, pd.Series) and table.name is not None:
        return [str(table.name)]
    names = list(map(str, table.columns)) if isinstance(table, pd.DataFrame) else []
    return names if names and len(set(names)) == len(names) else None
