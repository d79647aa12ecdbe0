"""Checked arrays for models of `(X, y)`, and for the new inputs that they predict at.

In the `Data` made here, `covariates["X"]` has shape (rows, inputs) and is always finite.
`details["inputs"]` names its columns, and `details["named"]` says whether the user chose those names.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, as_floats
from calibrant.inference.data import MOST_OBSERVATIONS, Data, describe_label, is_dated, refuse_levels

type Details = Mapping[str, Any]

_DATED = pd.DatetimeIndex | pd.PeriodIndex


class Inputs(NamedTuple):
    X: Array
    """Shape (rows, inputs), with the columns in the order of the fit."""
    index: pd.Index


def as_pair(raw: Any, *, several: bool = False, keep_missing: bool = False, returns: bool = False) -> Data:
    """Data from `(X, y)`. Two pandas objects are joined on their index, and dated rows are put in order.

    A row that lacks an input or `y` is dropped; with `keep_missing` it stays, with y = NaN and X = 0.
    With `several`, `y` may be a table of series, named in `details["columns"]`. With `returns`, price
    levels are refused, and a row counts as missing if its X and y start from different dates.
    """
    if not isinstance(raw, tuple | list) or len(raw) != 2:
        raise InputError("This model takes its data as a pair (X, y): the inputs, then the observations.")
    X, y = _as_table(raw[0], "X"), _as_table(raw[1], "y")
    if y.shape[1] != 1 and not (several and y.shape[1]):
        raise InputError(f"y must be one series, not {y.shape[1]} columns; the order is (X, y).")
    details: dict[str, Any] = {"inputs": _names(X, "x"), "named": _is_named(X)}
    if y.shape[1] > 1:
        details["columns"] = _names(y, "y")
    name = str(y.columns[0]) if y.shape[1] == 1 and _is_named(y) else "y"
    if returns:
        for column in (*X.to_numpy().T, *y.to_numpy().T):
            refuse_levels(Data(column, pd.RangeIndex(len(column))))

    X, y, notes = _align(X, y, [_is_labelled(part) for part in raw], returns)
    inputs, values = as_floats(X), as_floats(y)
    lacking = np.isnan(inputs).any(axis=1)
    inputs[lacking], values[lacking] = 0.0, np.nan
    missing = np.isnan(values).all(axis=1)
    if missing.all():
        raise InputError("No row has both its inputs and an observation.")
    if missing.any():
        fate = "count as missing" if keep_missing else "were left out"
        notes.append(f"Rows that lack a usable input or observation {fate}: {missing.sum():,}.")
    kept = ~missing | keep_missing
    observed = values[kept] if y.shape[1] > 1 else values[kept, 0]
    return Data(observed, y.index[kept], {"X": inputs[kept]}, name, notes=tuple(notes), details=details)


def new_inputs(raw: Any, fitted: Data | Details) -> Inputs:
    """Inputs to predict at, in the given order of rows. Named columns are matched to the fit's by name.

    For a fit with several inputs, a 1-D array or a Series is one row.
    """
    details = fitted.details if isinstance(fitted, Data) else fitted
    names = details["inputs"]
    if isinstance(raw, dict):
        raw = pd.DataFrame(raw, index=None if any(map(np.ndim, raw.values())) else [0])
    if len(names) == 1 or _dimensions(raw, "X") == 2:
        table = raw if _dimensions(raw, "X") else [raw]
    else:
        table = raw.to_frame().T if isinstance(raw, pd.Series) else [raw]
    table = _as_table(_fitted_columns(table, details), "X")
    if table.shape[1] != len(names):
        raise InputError(
            f"The fit has {len(names)} inputs ({', '.join(names)}), but the new X has {table.shape[1]}."
        )
    X = as_floats(table)
    if np.isnan(X).any():
        raise InputError(f"The new X is missing a value at {_first_row(table, np.isnan(X))}.")
    return Inputs(X, table.index)


def to_pair(data: Data) -> tuple[pd.DataFrame, pd.Series | pd.DataFrame]:
    """The `(X, y)` that `as_pair` would turn into `data`."""
    columns = data.details["inputs"] if data.details["named"] else None
    return pd.DataFrame(data.covariates["X"], data.index, columns), data.to_pandas()


def in_fitted_order(new: Any, details: Details) -> Any:
    """A later pair `(X, y)`, which may be a single observation, with X's columns in the order of the fit."""
    if not isinstance(new, tuple | list) or len(new) != 2:
        return new
    X, y = new
    return (_fitted_columns(X, details), y) if _dimensions(y, "y") else (new_inputs(X, details).X, [y])


def extended_pair(data: Data, new: Any, **options: bool) -> tuple[pd.DataFrame, pd.Series | pd.DataFrame]:
    """`data` followed by the rows of the pair `new`, for a model's `extend`. `options` go to `as_pair`.

    Dated returns must come after the last date; a table of them may bring new series.
    """
    names = data.details["inputs"]
    later = as_pair(in_fitted_order(new, data.details), **options)
    if len(later.details["inputs"]) != len(names):
        raise InputError(
            f"The fit has {len(names)} inputs, but the new X has {len(later.details['inputs'])}."
        )
    (X, y), (more_X, more_y) = to_pair(data), to_pair(later)
    if y.ndim == 2 and not (isinstance(new[1], pd.DataFrame) and _is_named(new[1])):
        if more_y.shape[1:] != y.shape[1:]:
            raise InputError(f"The new y must have the fit's {y.shape[1]} columns, or name its own.")
        more_y.columns = y.columns
    elif y.ndim != more_y.ndim:
        if y.ndim == 1:
            raise InputError("The fit is of one series, so the new y must be one series too.")
        more_y = more_y.to_frame()
    more_X.columns = X.columns
    alike = type(data.index) is type(later.index) and not pd.api.types.is_integer_dtype(data.index)
    if alike and isinstance(data.index, _DATED):
        X.index = y.index = _comparable(data.index, later.index)
        more_X.index = more_y.index = _comparable(later.index, data.index)
        if options.get("returns") and more_y.index[0] <= y.index[-1]:
            raise InputError(f"New observations must come after the fit's last date, {data.label(-1)}.")
    X, y = (pd.concat(parts, ignore_index=not alike) for parts in ((X, more_X), (y, more_y)))
    return X, y.rename(data.name) if y.ndim == 1 else y


def _is_labelled(raw: Any) -> bool:
    return isinstance(raw, pd.Series | pd.DataFrame)


def _is_named(table: pd.DataFrame) -> bool:
    return list(table.columns) != list(range(table.shape[1]))


def _names(table: pd.DataFrame, stem: str) -> list[str]:
    names = [str(name) if _is_named(table) else f"{stem}{name}" for name in table.columns]
    if len(set(names)) < len(names):
        raise InputError(f"More than one column is named {max(names, key=names.count)!r}.")
    return names


def _dimensions(raw: Any, name: str) -> int:
    return raw.ndim if hasattr(raw, "ndim") else as_floats(raw, name).ndim


def _as_table(raw: Any, name: str) -> pd.DataFrame:
    """Floats that are finite or NaN, under the labels that `raw` has."""
    if _dimensions(raw, name) not in (1, 2):
        raise InputError(f"{name} must have a row per observation, not the shape {np.shape(raw)}.")
    if not 0 < len(raw) <= MOST_OBSERVATIONS:
        raise InputError(f"{name} has {len(raw):,} rows; it needs from 1 to {MOST_OBSERVATIONS:,}.")
    labels = (raw.index, pd.DataFrame(raw).columns) if _is_labelled(raw) else ()
    table = pd.DataFrame(as_floats(raw, name), *labels)
    infinite = np.isinf(table.to_numpy())
    if infinite.any():
        raise InputError(f"{name} is infinite at {_first_row(table, infinite)}.")
    return table


def _first_row(table: pd.DataFrame, flagged: Array) -> str:
    return describe_label(table.index[flagged.any(axis=1).argmax()])


def _fitted_columns(raw: Any, details: Details) -> Any:
    names = details["inputs"]
    if not (details["named"] and isinstance(raw, pd.DataFrame) and _is_named(raw)):
        return raw
    table = raw.rename(columns=str)
    absent = [name for name in names if name not in table.columns]
    if absent:
        raise InputError(f"The new X lacks the fit's columns {', '.join(absent)}.")
    return table[list(names)]


def _comparable(index: pd.Index, other: pd.Index) -> pd.Index:
    """Dates on their local clock, where `other` has no time zone."""
    zoned = getattr(index, "tz", None) and not getattr(other, "tz", None)
    return index.tz_localize(None) if zoned else index


def _align(
    X: pd.DataFrame, y: pd.DataFrame, labelled: Sequence[bool], returns: bool
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """X and y on one index, with notes on the rows that this cost."""
    if all(labelled):
        X.index, y.index = _comparable(X.index, y.index), _comparable(y.index, X.index)
    elif len(X) == len(y):
        X.index = y.index = X.index if labelled[0] else y.index
    else:
        raise InputError(f"X has {len(X):,} rows and y has {len(y):,}; they need a row per observation.")
    same = X.index.equals(y.index)
    dated = is_dated(X.index) and is_dated(y.index)
    for name, table in (("X", X), ("y", y)):
        if dated and table.index.hasnans:
            raise InputError(f"Some rows of {name} have no date.")
        if not table.index.is_unique and (not same or (dated and returns)):
            repeated = describe_label(table.index[table.index.duplicated()][0])
            raise InputError(f"{name} has more than one row for {repeated}, so its rows cannot be matched.")
    if dated:
        X, y = X.sort_index(kind="stable"), y.sort_index(kind="stable")
    return (X, y, []) if same else _join(X, y, dated and returns)


def _join(X: pd.DataFrame, y: pd.DataFrame, spans: bool) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    in_X = X.index.get_indexer(y.index)
    in_y = np.flatnonzero(in_X >= 0)
    if not in_y.size:
        raise InputError(
            "X and y share no date or row label; to match their rows by position, pass them as arrays."
        )
    in_X = in_X[in_y]
    notes = [f"X ({len(X):,} rows) and y ({len(y):,}) were joined on the {in_y.size:,} that they share."]
    X, y = X.iloc[in_X].set_axis(y.index[in_y]), y.iloc[in_y].copy()
    # After a date that only one side has, the other side's return may cover both periods.
    unequal = np.flatnonzero((np.diff(in_X) > 1) | (np.diff(in_y) > 1)) + 1
    if spans and unequal.size:
        if unequal.size > 0.9 * len(y):
            raise InputError(
                "X and y are returns over different periods; join the prices by date, then take returns."
            )
        y.iloc[unequal] = np.nan
        notes.append(
            f"Returns that follow a date which only one side has are not used ({unequal.size:,}), since they "
            "may cover different periods; join the prices before taking returns to keep them."
        )
    return X, y, notes
