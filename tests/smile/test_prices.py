import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import calibrant as cb
from calibrant.black import black_price
from calibrant.cli.app import app
from calibrant.pricing.smile import implied_density, smile_prices
from tests.smile.markets import RATE, true_forward, true_price


def test_prices_lie_between_bid_and_ask(quotes, point):
    assert smile_prices(point, quotes)["price"].between(quotes["bid"], quotes["ask"]).mean() > 0.97


def test_parity_holds_between_expiries(point):
    call, put = smile_prices(point, {"maturity": 0.7, "strike": 90, "type": ["Call", "P"]})["price"]
    assert call - put == pytest.approx(np.exp(-0.7 * RATE) * (true_forward(0.7) - 90), abs=0.03)


def test_prudent_prices_are_the_tenth_and_ninetieth_percentiles(point):
    option = {"maturity": 0.7, "strike": 90, "forward": 101, "discount": 0.97}
    volatility, prices = point.predict(option).iloc[0], smile_prices(point, option).iloc[0]
    law = stats.lognorm(volatility["sd"] / volatility["mean"], scale=volatility["mean"])
    drawn = black_price(101, 90, 0.7, law.rvs(100_000, random_state=0), False, 0.97)
    names = ["lower", "prudent_long", "price", "prudent_short", "upper"]
    np.testing.assert_allclose(
        prices[names].astype(float), np.quantile(drawn, [0.05, 0.1, 0.5, 0.9, 0.95]), rtol=2e-3
    )


@pytest.mark.parametrize("maturity", [0.03, 91 / 365, 0.7, 2.0])
def test_the_density_is_a_law_whose_mean_is_the_forward(point, maturity):
    strike, density = implied_density(point, maturity)[["strike", "density"]].to_numpy().T
    assert density.min() >= 0
    assert np.trapezoid(density, strike) == pytest.approx(1, abs=2e-3)
    assert np.trapezoid(strike * density, strike) == pytest.approx(true_forward(maturity), rel=2e-3)


def test_the_density_is_near_the_true_one(point):
    strike = np.arange(70.0, 130)
    truth = np.exp(RATE) * sum(w * true_price(1.0, strike + h, True) for h, w in ((-1, 1), (0, -2), (1, 1)))
    np.testing.assert_allclose(implied_density(point, 1.0, strike)["density"], truth, atol=0.06 * truth.max())


def test_refusals(point):
    with pytest.raises(cb.InputError, match="call or put"):
        smile_prices(point, {"maturity": 1, "strike": 90, "type": "straddle"})
    with pytest.raises(cb.InputError, match="no maturity"):
        implied_density(point)
    with pytest.raises(cb.InputError, match="fitted smile"):
        implied_density(None, 1.0)


def test_the_command_writes_its_report(chain_file, quotes, tmp_path):
    arguments = [
        "smile",
        str(chain_file),
        "--out",
        str(tmp_path),
        "--json",
        "--save",
        str(tmp_path / "fit.nc"),
    ]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    figures = json.loads(result.stdout)
    assert result.exit_code == 0 and figures == json.loads((tmp_path / "smile.json").read_text())
    assert figures["arbitrage"]["free"] and len(figures["quotes"]) == len(quotes)
    assert {row["reason"] for row in figures["dropped"]} == {"in the money", "no bid"}
    page = (tmp_path / "smile.html").read_text()
    assert page.count("<img") == 3 and "No bid: 19" in page and "European" in page
    assert len(cb.load(tmp_path / "fit.nc").plot().axes) == 4
