"""Files that have a tempting wrong reading."""

import os
import sys

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant.black import black_price
from calibrant.io.book import Book
from calibrant.io.series import SeriesFile
from calibrant.io.weights import read_weights

STRIKES = np.arange(85.0, 120, 5)
CALLS, PUTS = (black_price(100, STRIKES, 0.25, 0.2, call, np.exp(-0.005 * 0.25)) for call in (True, False))


@pytest.mark.parametrize(
    ("close", "adjusted"),
    [
        ("Close", "Adjusted Close Price"),
        ("Close Price", "Adj. Closing Price"),
        ("Close", "Close (adjusted)"),
        ("Close", "Split-adjusted close (USD)"),
        ("NAV", "Adjusted NAV"),
        ("Clôture*", "Cours de clôture ajusté**"),
        ("Schlusskurs", "Bereinigter Schlusskurs"),
        ("Cierre", "Cierre ajustado"),
        ("Unadjusted Close", "Close"),
        ("4. close", "5. adjusted close"),
    ],
)
def test_the_adjusted_close_in_other_words(close, adjusted, prices, write):
    text = pd.DataFrame({close: 2 * prices, adjusted: prices}).to_csv()
    assert cb.read_prices(write(text)).tolist() == prices.tolist()


@pytest.mark.parametrize("name", ["Vol", "Volume", "Period"])
def test_a_lone_column_is_read_whatever_its_name(name, prices, write):
    assert cb.read_prices(write(prices.rename(name).to_csv())).tolist() == prices.tolist()


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Asia/Kolkata", "Asia/Tokyo", "America/New_York"])
@pytest.mark.parametrize("stamp", [lambda utc: utc, lambda utc: utc.as_unit("s").asi8])
def test_local_midnights_in_utc_keep_their_day(zone, stamp, prices, write):
    text = prices.set_axis(stamp(prices.index.tz_localize(zone).tz_convert("UTC"))).to_csv()
    assert cb.read_prices(write(text)).index.equals(prices.index)


@pytest.mark.parametrize(
    ("step", "form"), [("MS", lambda day: f"{day:%b-%y}"), ("QS", lambda day: f"Q{day.quarter} {day.year}")]
)
def test_months_and_quarters_as_spreadsheets_show_them(step, form, prices, write):
    days = pd.date_range("1997-01-01", periods=len(prices), freq=step)
    read = cb.read_prices(write(prices.set_axis(days.map(form))[::-1].to_csv()))
    assert read.to_dict() == prices.set_axis(days).to_dict()


def test_days_without_a_year_and_dates_across_a_row_are_refused(prices, write):
    with pytest.raises(cb.InputError, match="not a date"):
        cb.read_prices(write(prices.set_axis(prices.index.strftime("%b-%d")).to_csv()))
    with pytest.raises(cb.InputError, match="transpose"):
        SeriesFile(write(pd.DataFrame(dict.fromkeys("ABCDE", prices)).T.to_csv()))


@pytest.mark.parametrize(
    "stamp",
    [
        lambda days: days.strftime("%Y. %m. %d."),
        lambda days: days.strftime("%Y년 %m월 %d일"),
        lambda days: days.strftime("%Y_%m_%d"),
        lambda days: days.strftime("%Y%m%d 16:00:00 US/Eastern"),
        lambda days: (days - pd.Timestamp("1960-01-01")).days,
    ],
)
def test_rare_dates_under_any_name_put_the_rows_in_order(stamp, prices, write):
    text = prices.set_axis(stamp(prices.index)).rename_axis("Stichtag")[::-1].to_csv()
    assert cb.read_prices(write(text)).to_dict() == prices.to_dict()


def test_unreadable_dates_under_any_name_are_refused(prices, write):
    with pytest.raises(cb.InputError, match="not a date"):
        cb.read_prices(write(prices.set_axis(prices.index.strftime("%G-W%V-%u")).rename_axis("x").to_csv()))


def test_totals_below_undated_rows_are_no_prices(prices, write):
    text = prices.reset_index(drop=True).to_csv() + "Total,60000\nAverage,1000\n"
    assert SeriesFile(write(text)).levels().series.tolist() == prices.tolist()


def test_a_row_per_date_and_asset_under_any_name(prices, write):
    text = pd.concat({"A": prices, "B": 2 * prices}, names=["Company"]).to_csv()
    assert cb.read_prices(write(text), "A").to_dict() == prices.to_dict()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(
            (name, "simple")
            for name in ("Technology return", "LNG return", "VOD LN return", "Logitech return")
        ),
        *(
            (name, "log")
            for name in ("logret", "DailyLogReturn", "ln_return", "Logarithmic return", "Log-Rendite")
        ),
    ],
)
def test_only_a_whole_word_says_log(name, kind, prices, write):
    assert SeriesFile(write(prices.pct_change().rename(name).to_csv())).returns().kind == kind


@pytest.mark.parametrize(
    ("name", "written", "message"),
    [
        ("ln(Close)", np.log, "logs of prices"),
        ("Return (bps)", lambda prices: 1000 * prices.pct_change(), "basis points"),
    ],
)
def test_other_units_are_refused(name, written, message, prices, write):
    with pytest.raises(cb.InputError, match=message):
        cb.read_returns(write(written(prices).rename(name).to_csv()))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_in_another_encoding_becomes_text(prices, write):
    ((name, read),) = Book(write(prices.to_csv(), os.fsdecode(b"caf\xe9.csv")).parent)
    assert (name, read().source) == ("caf?", "caf?.csv")


NUMBERED = "".join(f"{2330 + k},0.05\n" for k in range(12))


@pytest.mark.parametrize(
    "text", [f"AAPL,0.4\n{NUMBERED}", f"{NUMBERED}AAPL,0.4\n", f"{NUMBERED}AAPL,0.4\nFrom the desk"]
)
def test_a_lettered_ticker_among_numbered_ones_keeps_its_weight(text, write):
    weights = read_weights(str(write(f"asset,weight\n{text}")))
    assert (len(weights), weights["AAPL"]) == (13, 0.4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("asset,weight\nA,n/a\nB,0.5\nC,0.2\n", "'A' on line 2"),
        ("asset,weight\nA,about 0.3\nB,0.5\nC,0.2\n", "'A' on line 2"),
        ("asset,weight\nA,0.3\nB,0.5\nC,about 0.2\n", "'C' on line 4"),
        ("asset,weight\nA,0.3\nB,0.5\nC,\n", "'C' on line 4"),
        ("asset,weight\nA,0.3\n,0.5\nC,0.2\n", "line 3 has a weight but no asset"),
        ("asset,weight (%)\nA,5\nB,3\n", "percent or decimals"),
    ],
)
def test_no_holding_is_dropped_or_rescaled_unseen(text, message, write):
    with pytest.raises(cb.InputError, match=message):
        read_weights(str(write(text)))


def calls(**columns):
    return pd.DataFrame({"type": "call", "strike": STRIKES, "forward": 100.0} | columns)


@pytest.mark.parametrize(
    "table",
    [
        calls(**{"Maturity (months)": 3, "rate": 0.005, "price": CALLS}),
        calls(**{"Time to expiry (days)": 91.25, "rate": 0.005, "price": CALLS}),
        calls(**{"maturity": 0.25, "Rate (%)": 0.5, "price": CALLS}),
        calls(maturity=0.25, rate=0.005, last=CALLS, vol=np.arange(10, 80, 10)),
        calls(maturity=0.25, rate=0.005, bid=CALLS, ask=CALLS, bid_vol=10, ask_vol=30),
        pd.DataFrame({"maturity": 0.25, "moneyness": STRIKES, "vol": 20}),
        pd.DataFrame(
            np.column_stack([PUTS, PUTS, STRIKES, CALLS, CALLS]),
            columns=["Bid", "Ask", "Strike", "Bid", "Ask"],
        ).assign(maturity=0.25),
    ],
)
def test_chains_in_other_units_and_orders(table, write):
    quotes = cb.read_option_chain(write(table.to_csv(index=False)))
    found = quotes[["maturity", "forward", "bid_iv", "ask_iv"]]
    np.testing.assert_allclose(found, [[0.25, 100, 0.2, 0.2]] * len(STRIKES), rtol=1e-6)


def test_low_volatilities_under_a_percent_heading(write):
    text = calls(**{"maturity": 0.25, "IV (%)": 3.5}).to_csv(index=False)
    np.testing.assert_allclose(cb.read_option_chain(write(text))["bid_iv"], 0.035)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (calls(maturity=30, price=CALLS), r"maturity \(days\)"),
        (calls(**{"maturity": 0.25, "Rate (%)": 0.045, "price": CALLS}), "percent or decimals"),
        (pd.DataFrame({"maturity": 0.25, "moneyness": np.log(STRIKES / 100), "iv": 0.2}), "logarithm"),
    ],
)
def test_chains_in_doubtful_units_are_refused(table, message, write):
    with pytest.raises(cb.InputError, match=message):
        cb.read_option_chain(write(table.to_csv(index=False)))
