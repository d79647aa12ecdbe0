"""Checked observations, and the checks that every series goes through."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, as_floats
from calibrant.io.oddities import when

MOST_OBSERVATIONS = 5_000_000


@dataclass(frozen=True, eq=False)
class Data:
    """What a model sees.

    `y` has a row per entry of `index`, with NaN for a missing value. `covariates` are the other arrays
    that the law needs. If the model treats some values before it sees them, `untreated` keeps the user's
    own and `notes` say what was done. `details` holds labels and settings that JSON can store.
    """

    y: Array
    index: pd.Index
    covariates: Mapping[str, Array] = field(default_factory=dict)
    name: str = "y"
    untreated: Array | None = None
    notes: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def observed(self) -> Array:
        """The values of `y` that are not missing, flattened."""
        return self.y[~np.isnan(self.y)]

    @cached_property
    def scale(self) -> float:
        """The sample sd, the unit that priors and searches scale to; never zero."""
        spread = float(self.observed.std()) if self.observed.size else 0.0
        return spread or float(np.abs(self.observed).max(initial=0.0)) or 1.0

    @cached_property
    def typical_size(self) -> float:
        """The sd that the median absolute value implies, which one wild value cannot move; never zero."""
        return (float(np.median(np.abs(self.observed))) / 0.6745 if self.observed.size else 0.0) or self.scale

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the numbers, as little-endian doubles."""
        arrays = [self.given, *(self.covariates[name] for name in sorted(self.covariates))]
        return hashlib.sha256(b"".join(np.asarray(array, "<f8").tobytes() for array in arrays)).hexdigest()

    @property
    def given(self) -> Array:
        return self.y if self.untreated is None else self.untreated

    def to_pandas(self) -> pd.Series | pd.DataFrame:
        if self.y.ndim == 1:
            return pd.Series(self.given, self.index, name=self.name)
        return pd.DataFrame(self.given, self.index, self.details.get("columns"))

    def label(self, position: int) -> str:
        return describe_label(self.index[position])


def describe_label(label: Any) -> str:
    """A row's label for a message: a date without its midnight, or a position."""
    if isinstance(label, pd.Timestamp):
        return when(label)
    return f"position {label}" if isinstance(label, int | np.integer) else str(label)


def is_dated(index: pd.Index) -> bool:
    """Whether sorting the labels puts them in time order, as it does dates that were left as ISO text."""
    if index.inferred_type == "string":
        return bool(index.str.fullmatch(r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?").all())
    return index.inferred_type in ("datetime64", "period", "date", "datetime")


def as_series(raw: Any, *, several: bool = False) -> Data:
    """Observations in time order, from a Series or an array; with `several`, from a table of series."""
    if np.ndim(raw) == 0:
        raise InputError("The data must be a pandas Series or an array; read a file with cb.read_returns.")
    if len(raw) > MOST_OBSERVATIONS:
        raise InputError(f"The series has {len(raw):,} rows; the limit is {MOST_OBSERVATIONS:,}.")
    labelled = isinstance(raw, pd.Series | pd.DataFrame)
    if labelled and is_dated(raw.index):
        raw = _in_time_order(raw)
    y = as_floats(raw)
    if y.ndim == 2 and y.shape[1] == 1 and not several:
        y = y[:, 0].copy()
    if y.ndim != 1 + several:
        expected = "a table with a column per series" if several else "one series"
        raise InputError(f"The data must be {expected}, not an array of shape {y.shape}.")
    if not y.size:
        raise InputError("The series is empty.")
    index = raw.index if labelled else pd.RangeIndex(len(y))
    if np.isinf(y).any():
        raise InputError(
            f"The series is infinite at {describe_label(index[np.argwhere(np.isinf(y))[0, 0]])}."
        )
    name = raw.name if isinstance(raw, pd.Series) and raw.name is not None else "y"
    details = {"columns": list(map(str, raw.columns))} if several and labelled else {}
    return Data(y, index, name=str(name), details=details)


def _in_time_order(raw: Any) -> Any:
    if raw.index.hasnans:
        raise InputError("Some rows of the series have no date.")
    if not raw.index.is_unique:
        raise InputError(
            f"The series has more than one row for {describe_label(raw.index[raw.index.duplicated()][0])}."
        )
    return raw if raw.index.is_monotonic_increasing else raw.sort_index()


def refuse_levels(data: Data) -> None:
    """Refuse prices, and gross returns near 1, where returns belong."""
    values = data.y if data.y.ndim == 1 else data.y[:, 0]
    if len(values) < 20 or (values < 0).sum() > 0.02 * len(values):
        return
    values = values[~np.isnan(values)]
    if (
        len(values) >= 20
        and np.ptp(values) > 0
        and np.median(values) > 3 * np.median(np.abs(np.diff(values))) >= 0
    ):
        raise InputError(
            "These values look like price levels, not returns: take log differences, "
            "or read the file with cb.read_returns."
        )


def require_variation(data: Data, least: int) -> None:
    """Refuse data too short or too flat to estimate anything from."""
    if data.observed.size < least:
        raise InputError(
            f"The series is too short: it has {data.observed.size} values and this model needs {least}."
        )
    if np.ptp(data.observed) <= 1e-12 * np.abs(data.observed).max():
        raise InputError("The series is constant, so there is no variation to fit.")
