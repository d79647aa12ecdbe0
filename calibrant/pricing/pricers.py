"""Pricers to wrap. Bind the inputs that stay fixed with `functools.partial`.

Maturity is in years. Rates, dividend yields and volatilities are decimals a year, continuously compounded.
"""

from typing import Any

import numpy as np
from scipy import special

from calibrant.black import black_price, intrinsic_value
from calibrant.errors import InputError
from calibrant.inference.arrays import Array, as_floats
from calibrant.pricing.domain import common_shape
from calibrant.pricing.heston import Expiry, HestonParameters

_RANGES = {
    "spot": (1e-300, 1e300, "positive"),
    "strike": (1e-300, 1e300, "positive"),
    "maturity": (0, 200, "in years, from 0 to 200"),
    "volatility": (0, 10, "a decimal from 0 to 10, such as 0.2 for 20%"),
    "rate": (-1, 1, "a decimal from -1 to 1, such as 0.045 for 4.5%"),
    "dividend": (-1, 1, "a decimal from -1 to 1, such as 0.02 for 2%"),
    "variance": (0, 100, "from 0 to 100, such as 0.04 for a volatility of 20%"),
    "theta": (0, 100, "a variance from 0 to 100"),
    "kappa": (0, 1e4, "from 0 to 10,000"),
    "vol_of_vol": (1e-12, 100, "positive, and at most 100"),
    "rho": (-1, 1, "from -1 to 1"),
}


def check_inputs(call: Any = True, **inputs: Any) -> None:
    flags = np.asarray(call)
    if flags.dtype != bool and not ((flags == 0) | (flags == 1)).all():
        raise InputError(f"call must be True, or False for a put, not {call!r:.60}.")
    for name, given in inputs.items():
        lower, upper, wanted = _RANGES[name]
        values = as_floats(given, name)
        if not (valid := (values >= lower) & (values <= upper)).all():
            raise InputError(f"{name} must be {wanted}, not {values[~valid].flat[0]:g}.")
    common_shape(inputs | {"call": flags})


def black_scholes(
    *,
    spot: Any,
    strike: Any,
    maturity: Any,
    volatility: Any,
    rate: Any = 0.0,
    dividend: Any = 0.0,
    call: Any = True,
) -> Any:
    """A European call or put. Every argument broadcasts."""
    forward, discount = _checked_forward(
        spot, maturity, rate, dividend, strike=strike, volatility=volatility, call=call
    )
    return black_price(forward, strike, maturity, volatility, call, discount)


def digital(
    *,
    spot: Any,
    strike: Any,
    maturity: Any,
    volatility: Any,
    rate: Any = 0.0,
    dividend: Any = 0.0,
    call: Any = True,
) -> Any:
    """One unit of cash if the option ends in the money, under Black-Scholes. Every argument broadcasts."""
    forward, discount = _checked_forward(
        spot, maturity, rate, dividend, strike=strike, volatility=volatility, call=call
    )
    deviation = np.maximum(np.multiply(volatility, np.sqrt(maturity)), 1e-100)
    d2 = np.log(forward / strike) / deviation - deviation / 2
    return discount * special.ndtr(np.where(call, d2, -d2))


def heston(
    *,
    spot: Any,
    strike: Any,
    maturity: float,
    variance: float,
    kappa: float,
    theta: float,
    vol_of_vol: float,
    rho: float,
    rate: Any = 0.0,
    dividend: Any = 0.0,
    call: Any = True,
) -> Any:
    """A European call or put, within its no-arbitrage bounds. The arguments typed `Any` broadcast."""
    parameters = HestonParameters(variance, kappa, theta, vol_of_vol, rho)
    check_inputs(**parameters._asdict())
    if any(np.ndim(value) for value in (maturity, *parameters)):
        raise InputError("The Heston pricer takes one maturity and one set of parameters at a time.")
    forward, discount = _checked_forward(spot, maturity, rate, dividend, strike=strike, call=call)
    k = np.log(strike / forward)
    time_value = (
        Expiry(maturity, np.ravel(k)).time_values(parameters).reshape(np.shape(k)) if maturity else 0.0
    )
    return discount * (intrinsic_value(forward, strike, call) + forward * time_value)


def _checked_forward(
    spot: Any, maturity: Any, rate: Any, dividend: Any, **others: Any
) -> tuple[Array, Array]:
    """The forward and the discount factor, once these inputs and the `others` are checked together."""
    check_inputs(spot=spot, maturity=maturity, rate=rate, dividend=dividend, **others)
    growth = np.exp(np.multiply(np.subtract(rate, dividend), maturity))
    return np.multiply(spot, growth), np.exp(-np.multiply(rate, maturity))
