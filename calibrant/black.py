"""Black's formula on a forward, and its inverse. Every argument broadcasts.

Both go through the logarithm of the out-of-the-money value, so they keep their relative accuracy
however far out the strike is. Below, k = log(strike / forward) and s = volatility sqrt(maturity).
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

type Floats = NDArray[Any]

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_MOST_NEWTON_STEPS = 60


def black_price(
    forward: ArrayLike,
    strike: ArrayLike,
    maturity: ArrayLike,
    volatility: ArrayLike,
    call: ArrayLike = True,
    discount: ArrayLike = 1.0,
) -> Floats:
    """The price of a European call, or of a put where `call` is false. Maturity is in years."""
    forward, strike, maturity, volatility, discount = _floats(forward, strike, maturity, volatility, discount)
    time_value = forward * np.exp(log_time_value(np.log(strike / forward), volatility * np.sqrt(maturity)))
    return discount * (intrinsic_value(forward, strike, call) + time_value)


def black_vega(
    forward: ArrayLike,
    strike: ArrayLike,
    maturity: ArrayLike,
    volatility: ArrayLike,
    discount: ArrayLike = 1.0,
) -> Floats:
    """The slope of the price in volatility, the same for calls and puts."""
    forward, strike, maturity, volatility, discount = _floats(forward, strike, maturity, volatility, discount)
    root = np.sqrt(maturity)
    return discount * forward * root * np.exp(_log_vega(np.log(strike / forward), volatility * root))


def implied_volatility(
    price: ArrayLike,
    forward: ArrayLike,
    strike: ArrayLike,
    maturity: ArrayLike,
    call: ArrayLike = True,
    discount: ArrayLike = 1.0,
) -> Floats:
    """The volatility that gives `price`: zero at intrinsic value, and NaN outside the no-arbitrage bounds."""
    price, forward, strike, maturity, discount = _floats(price, forward, strike, maturity, discount)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_value = np.log((price / discount - intrinsic_value(forward, strike, call)) / forward)
        root = np.sqrt(np.where(maturity > 0, maturity, np.nan))
        return implied_deviation(np.log(strike / forward), log_value) / root


def intrinsic_value(forward: ArrayLike, strike: ArrayLike, call: ArrayLike = True) -> Floats:
    """Undiscounted."""
    return np.maximum(np.where(call, 1.0, -1.0) * np.subtract(forward, strike), 0.0)


def log_time_value(k: Floats, s: Floats) -> Floats:
    """The log of the undiscounted out-of-the-money price, per unit of forward."""
    return np.minimum(k, 0.0) + _log_call(np.abs(k), s)


def implied_deviation(k: Floats, log_value: Floats) -> Floats:
    """The s at which `log_time_value(k, s)` is `log_value`.

    The log price is concave in s, so Newton's steps from a lower bound rise to the root and never overshoot.
    """
    distance, target = np.broadcast_arrays(np.abs(k), log_value - np.minimum(k, 0.0))
    s = np.where(target == -np.inf, 0.0, np.nan)
    solvable = np.isfinite(target + distance) & (target < 0)
    distance, target = distance[solvable], target[solvable]
    # A call is worth less than N(d1), and less than the call at the money.
    d1 = special.ndtri_exp(target)
    found = np.maximum(d1 + np.sqrt(d1**2 + 2 * distance), np.sqrt(8) * special.erfinv(np.exp(target)))
    rising = np.arange(found.size)
    for _ in range(_MOST_NEWTON_STEPS):
        log_price = _log_call(distance[rising], found[rising])
        step = (target[rising] - log_price) * np.exp(log_price - _log_vega(distance[rising], found[rising]))
        found[rising] += step
        rising = rising[step > 1e-9 * found[rising]]
        if not rising.size:
            break
    s[solvable] = found
    return s[()]


def _log_call(k: Floats, s: Floats) -> Floats:
    """For k >= 0. Far from the money, the factor that would underflow is taken out of both terms."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        d1 = (s / 2 - k / s) / np.sqrt(2)
        d2 = d1 - s / np.sqrt(2)
        far = np.log(np.maximum(special.erfcx(-d1) - special.erfcx(-d2), 0.0)) - d1**2
        near = np.log(special.erf(d1) - special.erf(d2) - np.expm1(k) * special.erfc(-d2))
        return np.where(s == 0, -np.inf, np.where(d1 < -0.5, far, near) - np.log(2))


def _log_vega(k: Floats, s: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return -0.5 * (s / 2 - np.where(k == 0, 0.0, k / s)) ** 2 - _LOG_ROOT_TWO_PI


def _floats(*values: ArrayLike) -> list[Floats]:
    return [np.asarray(value, dtype=float) for value in values]
