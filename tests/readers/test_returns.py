"""From a column to log returns: kinds, holidays, notes and joins."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant.io.reading import joint_returns
from calibrant.io.series import SeriesFile

DATA = Path(__file__).parents[2] / "data"


@pytest.fixture(scope="module")
def logs(prices):
    return np.log(prices / prices.shift()).iloc[1:]


def saved(series, write, name="file.csv"):
    return write(series.to_csv(), name)


@pytest.mark.parametrize(
    ("name", "written", "kind", "assumed"),
    [
        ("log_return", lambda y: y, "log", False),
        ("Log return (%)", lambda y: 100 * y, "log-percent", False),
        ("simple return", np.expm1, "simple", False),
        ("pct_change", np.expm1, "simple", False),
        ("Mkt-RF", lambda y: 100 * np.expm1(y), "percent", False),
        ("XYZ", lambda y: (100 * np.expm1(y)).map("{}%".format), "percent", False),
        ("ret", np.expm1, "simple", True),
        ("XYZ", lambda y: 100 * np.expm1(y), "percent", True),
        ("Adj Close", np.expm1, "simple", True),
    ],
)
def test_kinds_of_returns(name, written, kind, assumed, logs, write):
    path = saved(written(logs).rename(name), write)
    reading = SeriesFile(path).returns()
    assert (reading.kind, bool(reading.notes)) == (kind, assumed)
    np.testing.assert_allclose(reading.series, logs, rtol=1e-12)
    np.testing.assert_allclose(cb.read_returns(path, kind=kind), logs, rtol=1e-12)
    with pytest.raises(cb.InputError, match="not prices"):
        cb.read_prices(path)


@pytest.mark.parametrize(
    ("name", "written", "option"),
    [
        ("ret", lambda y: 12 * y, "--kind simple or --kind percent"),
        ("Return (%)", lambda y: y, "--kind simple or --kind percent"),
        ("ret", lambda y: 1e4 * y, "too large"),
        ("XYZ", np.exp, "--kind gross"),
        ("Total Return", lambda y: 100 * np.exp(y.cumsum()), "--kind price"),
    ],
)
def test_doubtful_kinds_are_refused(name, written, option, logs, write):
    with pytest.raises(cb.InputError, match=option):
        cb.read_returns(saved(written(logs).rename(name), write))


def test_gross_returns(logs, write):
    np.testing.assert_allclose(cb.read_returns(saved(np.exp(logs), write), kind="gross"), logs, rtol=1e-9)


def test_kind_picks_returns_beside_prices(prices, logs, write):
    path = saved(pd.DataFrame({"Close": prices, "Return": 2 * logs}), write)
    np.testing.assert_allclose(cb.read_returns(path), logs)
    np.testing.assert_allclose(cb.read_returns(path, kind="log"), 2 * logs)


@pytest.mark.parametrize("mark", [np.nan, -99.99])
def test_a_holiday_loses_no_return(mark, prices, logs, write):
    read = cb.read_returns(saved(prices.mask(prices.index == prices.index[9], mark), write))
    assert len(read) == len(logs) - 1
    assert read[prices.index[10]] == pytest.approx(logs.iloc[8] + logs.iloc[9])


def test_a_negative_price_is_refused_only_for_returns(prices, write):
    path = saved(prices.mask(prices.index == "2024-03-04", -36.98), write)
    assert cb.read_prices(path)["2024-03-04"] == -36.98
    with pytest.raises(cb.InputError, match=r"2024-03-04 is -36\.98"):
        cb.read_returns(path)


@pytest.mark.parametrize(
    ("spoil", "note"),
    [
        (lambda p: p.mask(p.index >= "2024-03-04", p / 4), "2024-03-04: likely an unadjusted 4-for-1 split"),
        (lambda p: p.mask(p.index >= "2024-03-04", p * 10), "1-for-10 reverse split"),
        (lambda p: p.mask(p.index >= "2024-03-04", p / 1e6), "change of unit"),
        (lambda p: p.mask(p.index == "2024-03-04", p * 100), "goes straight back"),
        (lambda p: p[p.index.month != 3], "gap of 32 days between 2024-02-29 and 2024-04-01"),
    ],
)
def test_notes(spoil, note, prices, write):
    with pytest.warns(cb.CalibrantWarning, match=note) as caught:
        cb.read_returns(saved(spoil(prices), write))
    assert len(caught) == 1


def test_example_files_read_without_notes():
    with warnings.catch_warnings(action="error"):
        assert len(cb.read_returns(DATA / "simulated_prices.csv")) == 2500
        rates = SeriesFile(DATA / "ecb_rates.csv")
        assert [rates.returns(name).notes for name in rates.assets] == [()] * 4


@pytest.mark.parametrize("as_returns", [False, True])
def test_series_are_joined_before_differencing(as_returns, prices, logs, write):
    market = SeriesFile(saved(logs.rename("log return") if as_returns else prices, write)).levels()
    asset = SeriesFile(saved(prices.drop(prices.index[20]), write, "asset.csv")).levels()
    joint = joint_returns({"asset": asset, "market": market})
    assert len(joint) == 58 - as_returns
    np.testing.assert_allclose(joint["asset"], joint["market"], atol=1e-14)
