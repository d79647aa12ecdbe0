import numpy as np
import pytest
from scipy import integrate, stats

from calibrant.black import black_price, black_vega, implied_deviation, implied_volatility, log_time_value


@pytest.mark.parametrize("call", [True, False])
@pytest.mark.parametrize("strike", [40.0, 100.0, 130.0])
def test_price_is_the_expected_payoff(strike, call):
    law = stats.lognorm(0.3 * np.sqrt(2), scale=100 * np.exp(-0.09))
    ends = (strike, np.inf) if call else (0, strike)
    payoff = integrate.quad(lambda x: abs(x - strike) * law.pdf(x), *ends)[0]
    assert black_price(100, strike, 2, 0.3, call, 0.9) == pytest.approx(0.9 * payoff, rel=1e-8)


def test_vega_is_the_slope():
    up, down = black_price(100, 120, 0.5, [0.2 + 1e-6, 0.2 - 1e-6], discount=0.9)
    assert black_vega(100, 120, 0.5, 0.2, 0.9) == pytest.approx((up - down) / 2e-6, rel=1e-7)


def test_inverse_holds_where_the_price_underflows():
    k = np.concatenate([-np.geomspace(1e-9, 20, 60), [0], np.geomspace(1e-9, 20, 60)])[:, None]
    s = np.geomspace(1e-4, 8, 80)
    np.testing.assert_allclose(implied_deviation(k, log_time_value(k, s)) / s, 1, rtol=1e-9)


def test_bounds():
    found = implied_volatility([19.0, 20.0, 100.0, np.nan, black_price(100, 80, 1, 0.25)], 100, 80, 1)
    np.testing.assert_allclose(found, [np.nan, 0, np.nan, np.nan, 0.25], rtol=1e-12)
    np.testing.assert_array_equal(black_price(100, [80, 100, 120], 0, 0.2), [20, 0, 0])
    assert implied_volatility(black_price(100, 90, 1, 0.2, False), 100, 90, 1, False) == pytest.approx(0.2)
