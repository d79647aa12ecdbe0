"""Weights, and the series that they give."""

from itertools import pairwise

import numpy as np
import pytest

import calibrant as cb
from calibrant.io.book import Book
from calibrant.io.weights import read_weights
from calibrant.risk.portfolio import match_weights, portfolio_returns


def test_returns_are_those_of_a_rebalanced_account(prices, tmp_path):
    table = prices[["A", "B"]].copy()
    table.iloc[40, 0] = np.nan
    table.to_csv(tmp_path / "wide.csv")
    weights = np.array([0.9, -0.3])
    held, wealth = table.dropna().to_numpy(), [1.0]
    for today, tomorrow in pairwise(held):
        shares = wealth[-1] * weights / today
        wealth.append(wealth[-1] - shares @ today + shares @ tomorrow)

    reading = portfolio_returns(Book(tmp_path / "wide.csv"), dict(zip("AB", weights, strict=True)))
    np.testing.assert_allclose(reading.series, np.diff(np.log(wealth)), atol=1e-14)
    assert "40.0% is cash" in reading.notes[0]
    assert "7 fewer" in reading.notes[1]


@pytest.mark.parametrize(
    "text",
    [
        "asset,weight\nEUR=X,0.6\n2330,-0.4\n",
        "EUR=X,0.6\n2330,-0.4\n",
        "My book\nName;Ticker;Weight\nEuro;EUR=X;60,0%\nChips;2330;-40,0%\n;Total;20,0%\n",
        "Symbol,Value,Weight (%)\nEUR=X,600,60\n2330,-400,-40\n",
    ],
)
def test_weights_from_a_file(text, tmp_path):
    (tmp_path / "weights.csv").write_text(text)
    assert read_weights(str(tmp_path / "weights.csv")) == {"EUR=X": 0.6, "2330": -0.4}


def test_weights_from_text():
    assert read_weights("EUR=X=0.6, 2330 = -40%") == {"EUR=X": 0.6, "2330": -0.4}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A=60,B=40", "add up to 100"),
        ("A=0", "add up to 0"),
        ("A=0,5,B=0,5", "such as AAPL=0.6"),
        ("A=0.5,a=0.5", "more than one weight"),
        ("A=0.5,BB=0.5", "'BB', which is not among the assets; the nearest are 'B'"),
    ],
)
def test_weights_refused(text, message):
    with pytest.raises(cb.InputError, match=message):
        match_weights(read_weights(text), "AB")
