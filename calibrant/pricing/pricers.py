"""Pricers to wrap. Bind the inputs that stay fixed with `functools.partial`.

Maturity is in years. Rates, dividend yields and volatilities are decimals a year, continuously compounded.
"""

from typing import Any

import numpy as np
from scipy import special

from calibrant.black import black_price, intrinsic_value
from calibrant.errors import InputError
from calibrant.inference.arrays import Array, as_floats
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


def check_inputs(**inputs: Any) -> None:
    for name, given in inputs.items():
        lower, upper, wanted = _RANGES[name]
        values = as_floats(given, name)
        if not (valid := (values >= lower) & (values <= upper)).all():
            raise InputError(f"{name} must be {wanted}, not {values[~valid].flat[0]:g}.")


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
    check_inputs(strike=strike, volatility=volatility)
    forward, discount = _forward_and_discount(spot, maturity, rate, dividend)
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
    check_inputs(strike=strike, volatility=volatility)
    forward, discount = _forward_and_discount(spot, maturity, rate, dividend)
    deviation = np.maximum(volatility * np.sqrt(maturity), 1e-100)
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
    check_inputs(strike=strike, **parameters._asdict())
    if any(np.ndim(value) for value in (maturity, *parameters)):
        raise InputError("The Heston pricer takes one maturity and one set of parameters at a time.")
    forward, discount = _forward_and_discount(spot, maturity, rate, dividend)
    k = np.log(strike / forward)
    time_value = (
        Expiry(maturity, np.ravel(k)).time_values(parameters).reshape(np.shape(k)) if maturity else 0.0
    )
    return discount * (intrinsic_value(forward, strike, call) + forward * time_value)


def _forward_and_discount(spot: Any, maturity: Any, rate: Any, dividend: Any) -> tuple[Array, Array]:
    check_inputs(spot=spot, maturity=maturity, rate=rate, dividend=dividend)
    return spot * np.exp(np.subtract(rate, dividend) * maturity), np.exp(-np.multiply(rate, maturity))
