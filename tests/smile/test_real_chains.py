import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from benchmarks.smile import CHAINS, score, split
from tests.smile.markets import assert_no_arbitrage

pytestmark = pytest.mark.shared


@pytest.fixture(scope="module")
def read(shared):
    return lambda name: cb.read_option_chain(shared / "data" / "options" / name)


@pytest.mark.parametrize(("name", "expiries"), [(CHAINS["2025"], 13), (CHAINS["2019"], 41)])
def test_held_out_spx_strikes(read, name, expiries):
    quotes = read(name)
    seen, held = split(quotes)
    fit = cb.mle(cb.VolatilitySmile(), seen)
    found = score(fit, seen, held)
    assert quotes["maturity"].nunique() == expiries
    assert found.inside >= 0.95 and 0.85 <= found.covered <= 0.97 and found.rmse <= found.svi_rmse / 5
    assert_no_arbitrage(fit, 0.3, 1, 3)


def test_american_quotes(read):
    quotes = read("yfinance_spy_2026-05-01.csv")
    fit = cb.mle(cb.VolatilitySmile(), quotes)
    assert fit.predict(quotes)["mean"].between(quotes["bid_iv"], quotes["ask_iv"]).mean() > 0.9
    assert_no_arbitrage(fit, 0.3, 3)


@pytest.mark.parametrize("calibrate", [cb.mle, lambda *given: cb.sample(*given, seed=1)])
def test_seven_quotes_do_not_collapse_in_the_wing(textbook, calibrate):
    case = textbook["gp_smile_zero_mean"]
    mid, half = np.array(case["implied_vol"]), case["noise_sd"]
    quotes = {
        "maturity": 0.5,
        "forward": 1.0,
        "strike": case["moneyness"],
        "bid_iv": mid - half,
        "ask_iv": mid + half,
    }
    found = calibrate(cb.VolatilitySmile(), pd.DataFrame(quotes)).predict({"strike": case["at"]}, level=0.95)
    assert ((found["mean"] - case["truth"]).abs() < 1.96 * found["sd"]).all()
    assert ((found["lower"] < case["truth"]) & (case["truth"] < found["upper"])).all()
    assert ((found["upper"] - found["lower"])[2:] < 1.96 * np.array(case["two_sd"][2:])).all()
