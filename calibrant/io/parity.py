"""Forwards and discount factors from put-call parity: call - put = discount (forward - strike).

Parity holds for European exercise. A short expiry says little about its interest rate, so each expiry's
rate is shrunk towards the chain's by its own standard error.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from calibrant.black import Floats

_RATE_SPREAD = 0.005
"""How far one expiry's rate is expected to lie from the chain's."""
_RATE_IGNORANCE = 0.05
_NEAREST_STRIKES = 12


class Pairs(NamedTuple):
    """The strikes of one expiry that have both a call and a put."""

    strike: Floats
    difference: Floats
    """Call less put, at mid prices."""
    width: Floats
    """The two spreads combined, which says how far each difference may be off."""


def pair_up(quotes: pd.DataFrame) -> Pairs:
    """From one expiry's sound quotes."""
    calls, puts = (
        quotes[quotes["call"] == side].groupby("strike")[["bid", "ask"]].median() for side in (1, 0)
    )
    calls, puts = calls.align(puts, join="inner", axis=0)
    strike = calls.index.to_numpy()
    (call_bid, call_ask), (put_bid, put_ask) = calls.to_numpy().T, puts.to_numpy().T
    width = np.hypot(call_ask - call_bid, put_ask - put_bid) + 1e-6 * strike
    return Pairs(strike, (call_bid + call_ask - put_bid - put_ask) / 2, width)


def parity_rates(expiries: list[Pairs], maturities: Floats) -> Floats:
    """Each expiry's continuously compounded rate; NaN if no expiry has three pairs."""
    logs, errors = np.array([_log_discount(pairs) for pairs in expiries]).T
    rates, variances = -logs / maturities, (errors / maturities) ** 2
    if np.isinf(variances).all():
        return np.full(len(expiries), np.nan)
    weights = 1 / (variances + _RATE_SPREAD**2)
    common = weights @ rates / (weights.sum() + _RATE_IGNORANCE**-2)
    prior_variance = _RATE_SPREAD**2 + 1 / (weights.sum() + _RATE_IGNORANCE**-2)
    shrunk = common + (rates - common) * prior_variance / (prior_variance + variances)
    return np.where(variances < 1e-4 * _RATE_SPREAD**2, rates, shrunk)


def parity_forward(pairs: Pairs, discount: float) -> float:
    """From the strikes nearest the money, where puts hand over to calls and early exercise matters least."""
    if not pairs.strike.size:
        return np.nan
    implied = pairs.strike + pairs.difference / discount
    nearest = np.argsort(np.abs(pairs.strike - np.median(implied)))[:_NEAREST_STRIKES]
    implied, width, strike = implied[nearest], pairs.width[nearest], pairs.strike[nearest]
    weights = _outlier_weights((implied - np.median(implied)) / np.median(width)) / width**2
    forward = np.average(implied, weights=weights)
    if min((strike < forward).sum(), (strike > forward).sum()) < 3:
        return float(forward)
    # With early exercise the implied forward drifts with the strike, so read it off at the money.
    return float(np.polyfit(strike - forward, implied, 1, w=np.sqrt(weights))[1])


def _log_discount(pairs: Pairs) -> tuple[float, float]:
    """The estimate and its standard error, by weighted least squares that sets stale quotes aside."""
    strike, difference, width = pairs
    if strike.size < 3:
        return 0.0, np.inf
    half = strike.size // 2
    slope = np.median((difference[half:] - difference[:-half]) / (strike[half:] - strike[:-half]))
    residual = difference - slope * strike - np.median(difference - slope * strike)
    for _ in range(5):
        weights = _outlier_weights(residual / width) / width**2
        x = strike - np.average(strike, weights=weights)
        slope = (weights * x) @ difference / (weights @ x**2)
        residual = difference - np.average(difference, weights=weights) - slope * x
    if not slope < 0:
        return 0.0, np.inf
    # Neighbouring quotes err together, so many strikes are worth no more than a few.
    error = np.sqrt(weights @ residual**2 / (weights @ x**2) / min(strike.size - 2, 4))
    return float(np.log(-slope)), float(error / -slope)


def _outlier_weights(scores: Floats) -> Floats:
    """Near one for ordinary residuals, and near zero for those many times the median size."""
    return 1 / (1 + (scores / (6 * np.median(np.abs(scores)) + 1e-9)) ** 4)
