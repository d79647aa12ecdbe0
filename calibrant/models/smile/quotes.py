"""From a table of quotes to the arrays that the smile's law needs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from calibrant.black import black_vega
from calibrant.errors import InputError
from calibrant.inference.arrays import Array, as_floats
from calibrant.inference.data import Data
from calibrant.io.chain_layouts import call_flags
from calibrant.io.chain_terms import check_years
from calibrant.io.chains import HIGHEST_TYPICAL_VOLATILITY
from calibrant.models.smile.shape import Basis, position

MOST_QUOTES = 100_000
MOST_EXPIRIES = 150
COLUMNS = ["maturity", "strike", "forward", "discount", "bid_iv", "ask_iv"]

_NOMINAL_HALF_SPREAD = 0.01
"""Relative to the volatility; it stands in where a table gives no spreads."""
_SAME_EXPIRY = 1e-6
_FARTHEST_POSITION = 25.0


def as_table(raw: Any, what: str) -> pd.DataFrame:
    """A DataFrame from itself, from one of its rows, or from a dict whose scalars are repeated."""
    if isinstance(raw, pd.DataFrame):
        return raw
    if not isinstance(raw, Mapping | pd.Series):
        raise InputError(
            f"The {what} must be a DataFrame or a dict of columns, as cb.read_option_chain gives."
        )
    try:
        return pd.DataFrame(dict(raw), index=None if any(np.ndim(v) for _, v in raw.items()) else [0])
    except ValueError as error:
        raise InputError(f"The columns of the {what} must be flat and of one length ({error}).") from error


def positive_column(table: pd.DataFrame, name: str) -> Array:
    if name not in table:
        raise InputError(f"There is no {name} column among {', '.join(map(str, table.columns))}.")
    values = as_floats(table[name], f"The {name} column")
    if (wrong := ~(np.isfinite(values) & (values > 0))).any():
        raise InputError(
            f"{name} must be a positive number, but is {values[wrong][0]} in row {table.index[wrong][0]}."
        )
    return values


def call_column(table: pd.DataFrame, strike: Array, forward: Array) -> Array:
    """Which rows are calls. Without a column that says, each is its out-of-the-money option."""
    for name in ("call", "type", "option_type"):
        if name in table:
            flags = call_flags(table[name])
            if flags.isna().any():
                raise InputError(f"{name} must say call or put, not {table[name][flags.isna()].iloc[0]!r}.")
            return flags.to_numpy() == 1
    return strike >= forward


def quote_table(data: Data) -> pd.DataFrame:
    """The quotes of a fit, by maturity and strike."""
    return pd.DataFrame({name: data.covariates[name] for name in COLUMNS}, data.index)


def joined_quotes(data: Data, new: Any) -> pd.DataFrame:
    """The quotes of a fit, and then `new` ones."""
    return pd.concat([quote_table(data), quote_table(as_quotes(new))])


def as_quotes(raw: Any) -> Data:
    """Log mid volatilities, by maturity and strike. `theta` and `log_gap` have an entry per expiry."""
    quotes, notes = _checked(as_table(raw, "quotes"))
    columns = {name: as_floats(quotes[name]) for name in COLUMNS}
    maturities, expiry = np.unique(columns["maturity"], return_inverse=True)
    if len(maturities) > MOST_EXPIRIES:
        raise InputError(
            f"The quotes have {len(maturities):,} distinct maturities and the limit is {MOST_EXPIRIES}; "
            "the quotes of one expiry must share one maturity."
        )
    k, mid = np.log(columns["strike"] / columns["forward"]), (columns["bid_iv"] + columns["ask_iv"]) / 2
    half_spread = _half_spreads(columns["ask_iv"] / mid - 1)
    slices = np.split(np.arange(len(k)), np.flatnonzero(np.diff(expiry)) + 1)
    stray = np.concatenate(
        [_strays(k[r], mid[r], half_spread[r], t) for r, t in zip(slices, maturities, strict=True)]
    )
    if stray.any():
        notes.append(
            f"Quotes far from their neighbours, and given little weight: {np.count_nonzero(stray):,}."
        )
    theta = _money_variances([(k[r][stray[r] == 0], mid[r][stray[r] == 0]) for r in slices], maturities)
    troughs = np.array([k[r][np.argmin(mid[r] * np.exp(stray[r]))] for r in slices]) / np.sqrt(theta)
    centre = float(np.clip(np.median(troughs), -1.0, 1.0))
    u = position(k, theta[expiry], centre)
    if np.abs(u).max() > _FARTHEST_POSITION:
        raise InputError(
            "Some strikes lie over 1,000 standard deviations from their forward; check the units of both."
        )
    basis = Basis.around(u, centre)
    price_spread = half_spread * mid * black_vega(1.0, np.exp(k), columns["maturity"], mid) + 1e-300
    derived = {
        "k": k,
        "expiry": expiry.astype(np.int64),
        "theta": theta,
        "log_gap": np.diff(np.log(maturities), prepend=np.log(maturities[0])),
        "knots": basis.knots,
        "centre": np.array([centre]),
        "nodes": basis.nodes,
        "design": basis.design(u),
        "half_spread": half_spread,
        "tick": half_spread * np.minimum(1.0, np.quantile(price_spread, 0.02) / price_spread),
        "stray": stray,
    }
    return Data(np.log(mid), quotes.index, columns | derived, "log implied volatility", notes=tuple(notes))


def _checked(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    if not 0 < len(table) <= MOST_QUOTES:
        raise InputError(f"A smile takes from 1 to {MOST_QUOTES:,} quotes, not {len(table):,}.")
    sides = ("bid_iv", "ask_iv") if "bid_iv" in table or "ask_iv" in table else ("iv", "iv")
    if any(side not in table for side in sides):
        raise InputError("The quotes need implied volatilities, in the columns bid_iv and ask_iv, or iv.")
    bid, ask = (as_floats(table[side], f"The {side} column") for side in sides)
    usable = (bid >= 0) & (ask >= bid) & (ask > 0) & np.isfinite(ask)
    if not usable.any():
        raise InputError("No quote has a positive ask_iv and a bid_iv at or below it.")
    notes = (
        [] if usable.all() else [f"Quotes left out for a missing or crossed volatility: {(~usable).sum():,}."]
    )
    table = table[usable] if "discount" in table else table[usable].assign(discount=1.0)
    terms = {name: positive_column(table, name) for name in COLUMNS[:4]}
    quotes = pd.DataFrame(terms | {"bid_iv": bid[usable], "ask_iv": ask[usable]})
    check_years(quotes["maturity"].max())
    if (typical := quotes["ask_iv"].median()) > HIGHEST_TYPICAL_VOLATILITY:
        raise InputError(
            f"Volatilities are decimals, and {typical:.3g} looks like a percentage: divide by 100."
        )
    quotes = quotes.sort_values("maturity")
    expiry = (quotes["maturity"].diff() > _SAME_EXPIRY).cumsum()
    quotes["maturity"] = quotes.groupby(expiry)["maturity"].transform("first")
    order = np.lexsort([quotes["ask_iv"], quotes["bid_iv"], quotes["strike"] / quotes["forward"], expiry])
    quotes = quotes.iloc[order].reset_index(drop=True)
    _refuse_conflicts(quotes[quotes["bid_iv"] == quotes["ask_iv"]])
    return quotes, notes


def _refuse_conflicts(exact: pd.DataFrame) -> None:
    """Quotes with a spread may repeat a strike, and are pooled by it. Exact ones must agree."""
    step = exact.assign(k=np.log(exact["strike"] / exact["forward"])).diff()
    clash = (step["maturity"] == 0) & (step["k"] < 1e-9) & (step["ask_iv"].abs() > 1e-7)
    if clash.any():
        row = exact[clash].iloc[0]
        raise InputError(
            f"Strike {row.strike:g} at maturity {row.maturity:.4g} has two different volatilities "
            "with no spread; keep one, or give each a bid and an ask."
        )


def _half_spreads(relative: Array) -> Array:
    """A quote without a spread counts as one of the chain's tightest."""
    quoted = relative > 1e-12
    return np.where(
        quoted, relative, np.quantile(relative[quoted], 0.1) if quoted.any() else _NOMINAL_HALF_SPREAD
    )


def _strays(k: Array, mid: Array, half_spread: Array, maturity: float) -> Array:
    """How far each log volatility lies from its neighbours', if that is beyond all explanation; else zero.

    The neighbours speak through the nine chords between three quotes on the left and three on the right.
    """
    u, y = position(k, np.interp(0.0, k, mid) ** 2 * maturity), np.log(mid)
    inner, reach = np.arange(1, len(k) - 1), np.arange(1, 4)[:, None]
    left = np.repeat(np.maximum(inner - reach, 0), 3, axis=0)
    right = np.tile(np.minimum(inner + reach, len(k) - 1), (3, 1))
    before, after = u[inner] - u[left] + 1e-12, u[right] - u[inner] + 1e-12
    chords = (after * y[left] + before * y[right]) / (before + after)
    centre = np.median(chords, axis=0)
    scatter, curvature = np.median(np.abs(chords - centre), axis=0), np.median(before * after, axis=0)
    spread = np.maximum(half_spread[inner], np.median(half_spread[np.vstack([left, right])], axis=0))
    distance = np.zeros(len(k))
    distance[inner] = np.abs(y[inner] - centre)
    distance[inner] *= distance[inner] > 2 * spread + 8 * scatter + curvature
    return distance


def _money_variances(slices: list[tuple[Array, Array]], maturities: Array) -> Array:
    """theta, read off the quotes and made to rise. An expiry with none near the money borrows it."""
    volatility = np.array([np.interp(0.0, k, mid) for k, mid in slices])
    distance = np.array([max(k[0], -k[-1], 0.0) for k, _ in slices]) / (volatility * np.sqrt(maturities))
    near = distance <= max(0.25, distance.min())
    log_theta = np.log(np.interp(maturities, maturities[near], volatility[near]) ** 2 * maturities)
    least_rise = np.cumsum(np.maximum(0.02 * np.diff(np.log(maturities), prepend=0.0), 1e-3))
    return np.exp(optimize.isotonic_regression(log_theta - least_rise).x + least_rise)
