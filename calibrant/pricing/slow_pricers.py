"""Pricers slow enough to need a surrogate, from QuantLib. Units are those of `calibrant.pricing.pricers`.

QuantLib counts whole days, which would make a price a staircase in maturity. So every option here
runs for exactly one year, with its rates and variance scaled by the real maturity: the same price.
"""

import zlib
from typing import Any

import numpy as np

from calibrant.black import intrinsic_value
from calibrant.errors import check_count
from calibrant.pricing.price import Price
from calibrant.pricing.pricers import check_inputs

_DAYS = 360


def american(
    *,
    spot: float,
    strike: float,
    maturity: float,
    volatility: float,
    rate: float = 0.0,
    dividend: float = 0.0,
    call: bool = False,
    steps: int = 400,
) -> float:
    """An American put or call under Black-Scholes, by finite differences on `steps` by `steps` nodes."""
    check_count("steps", steps, 10, 20_000)
    check_inputs(call=call)
    ql = quantlib()
    process, today = _one_year_process(spot, strike, maturity, volatility, rate, dividend)
    exercised = float(intrinsic_value(spot, strike, call))
    if not maturity:
        return exercised
    option = ql.VanillaOption(_payoff(strike, call), ql.AmericanExercise(today, today + _DAYS))
    option.setPricingEngine(ql.FdBlackScholesVanillaEngine(process, steps, steps))
    return max(option.NPV(), exercised)


def asian(
    *,
    spot: float,
    strike: float,
    maturity: float,
    volatility: float,
    rate: float = 0.0,
    dividend: float = 0.0,
    call: bool = True,
    paths: int = 10_000,
    seed: int = 0,
) -> Price:
    """An option on the mean of 12 evenly spaced fixings, by Monte Carlo, with its standard error.

    The random numbers depend on the seed and on the inputs. A price therefore repeats, and the errors
    of different prices are independent, so that a surrogate averages them away.
    """
    check_count("paths", paths, 100, 100_000_000)
    check_inputs(call=call)
    ql = quantlib()
    process, today = _one_year_process(spot, strike, maturity, volatility, rate, dividend)
    fixings = [today + day for day in range(_DAYS // 12, _DAYS + 1, _DAYS // 12)]
    option = ql.DiscreteAveragingAsianOption(
        ql.Average.Arithmetic, 0.0, 0, fixings, _payoff(strike, call), ql.EuropeanExercise(fixings[-1])
    )
    stream = zlib.crc32(np.array([seed, spot, strike, maturity, volatility, rate, dividend], "<f8").tobytes())
    option.setPricingEngine(
        ql.MCDiscreteArithmeticAPEngine(process, "pseudorandom", requiredSamples=paths, seed=1 + stream // 4)
    )
    return Price(option.NPV(), option.errorEstimate())


def quantlib() -> Any:
    try:
        import QuantLib
    except ImportError as error:
        raise ImportError('This pricer needs QuantLib: pip install ".[quantlib]"') from error
    return QuantLib


def _payoff(strike: float, call: bool) -> Any:
    ql = quantlib()
    return ql.PlainVanillaPayoff(ql.Option.Call if call else ql.Option.Put, float(strike))


def _one_year_process(
    spot: float, strike: float, maturity: float, volatility: float, rate: float, dividend: float
) -> tuple[Any, Any]:
    """The scaled process, and the date it starts on. QuantLib's global settings are only read."""
    check_inputs(
        spot=spot, strike=strike, maturity=maturity, volatility=volatility, rate=rate, dividend=dividend
    )
    ql = quantlib()
    today, clock = ql.Settings.instance().evaluationDate, ql.Actual360()
    curves = (
        ql.YieldTermStructureHandle(ql.FlatForward(today, float(r * maturity), clock))
        for r in (dividend, rate)
    )
    surface = ql.BlackConstantVol(today, ql.NullCalendar(), float(volatility * np.sqrt(maturity)), clock)
    quote = ql.QuoteHandle(ql.SimpleQuote(float(spot)))
    return ql.BlackScholesMertonProcess(quote, *curves, ql.BlackVolTermStructureHandle(surface)), today
