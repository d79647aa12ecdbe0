import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant.black import black_price
from tests.smile.markets import RATE, simulated_chain, true_forward, true_volatility

STRIKES = np.arange(80.0, 125, 5)


def flat_market(maturity=0.5):
    """Calls and puts at volatility 0.2, forward 102 and rate 0.05, two cents wide."""
    call, strike = np.repeat([True, False], len(STRIKES)), np.tile(STRIKES, 2)
    price = black_price(102, strike, maturity, 0.2, call, np.exp(-0.05 * maturity))
    kind = np.where(call, "call", "put")
    return pd.DataFrame(
        {"maturity": maturity, "type": kind, "strike": strike, "bid": price - 0.01, "ask": price + 0.01}
    )


def assert_flat(quotes, maturity=0.5):
    np.testing.assert_array_equal(quotes["strike"], STRIKES)
    np.testing.assert_allclose(quotes[["maturity", "forward"]], [[maturity, 102]] * len(STRIKES), rtol=1e-7)
    np.testing.assert_allclose((quotes["bid_iv"] + quotes["ask_iv"]) / 2, 0.2, atol=1e-4)


def reasons(quotes):
    return {(row["type"], row["strike"]): row["reason"] for row in quotes.attrs["dropped"]}


@pytest.fixture
def read(tmp_path):
    def write_and_read(table, **options):
        path = tmp_path / "chain.csv"
        path.write_text(table if isinstance(table, str) else table.to_csv(index=False))
        return cb.read_option_chain(path, **options)

    return write_and_read


def test_the_example_file_is_the_simulated_market(chain_file, quotes):
    assert chain_file.read_text() == simulated_chain().to_csv(index=False, lineterminator="\n")
    np.testing.assert_allclose(quotes["forward"], true_forward(quotes["maturity"]), atol=0.03)
    np.testing.assert_allclose(-np.log(quotes["discount"]) / quotes["maturity"], RATE, atol=0.002)
    truth = true_volatility(quotes["maturity"].to_numpy(), quotes["strike"].to_numpy())
    assert pd.Series(truth).between(quotes["bid_iv"], quotes["ask_iv"]).mean() > 0.97
    assert (quotes["call"] == (quotes["strike"] >= quotes["forward"])).all()
    assert len(quotes) + len(quotes.attrs["dropped"]) == len(simulated_chain())
    assert "European" in quotes.attrs["notes"][0]


@pytest.mark.parametrize(
    ("preamble", "expiry", "root", "hours"),
    [
        (
            "^SPX (S&P 500),100.5,0.1\nJan 02 2025 @ 10:00 ET,Bid,100,Ask,101,Size,1x1,Vol,\n",
            "07/03/2025",
            "SPXW",
            6,
        ),
        (
            '\nS&P,Last: 100.5,Change:  1\n"Date: January 2, 2025 at 6:00 PM EST",Bid: 100\n',
            "Thu Jul 03 2025",
            "SPX",
            -8.5,
        ),
    ],
)
def test_cboe_layouts(read, preamble, expiry, root, hours):
    maturity = (182 + hours / 24) / 365
    calls, puts = (rows.itertuples() for _, rows in flat_market(maturity).groupby("type"))
    lines = [
        f"{expiry},{root}250703C{1000 * c.strike:08.0f},0,{c.bid},{c.ask},0.9,{c.strike},"
        f"{root}250703P{1000 * c.strike:08.0f},0,{p.bid},{p.ask},0.9"
        for c, p in zip(calls, puts, strict=True)
    ]
    header = "Expiration Date,Calls,Last Sale,Bid,Ask,IV,Strike,Puts,Last Sale,Bid,Ask,IV\n"
    quotes = read(preamble + header + "\n".join(lines))
    assert_flat(quotes, maturity)
    assert quotes.attrs["spot"] == 100.5


def test_yfinance_layout(read):
    market = flat_market(182 / 365)
    symbols = [f"SPY250703{row.type[0].upper()}{1000 * row.strike:08.0f}" for row in market.itertuples()]
    table = market.drop(columns=["maturity", "type"]).assign(
        contractSymbol=symbols,
        lastTradeDate="2025-01-02 19:31:27+00:00",
        lastPrice=1.0,
        impliedVolatility=0.9,
    )
    assert_flat(read(table), 182 / 365)
    assert read(table, as_of="2025-01-04")["maturity"][0] == pytest.approx(180 / 365)


def test_plain_tables(read):
    market = flat_market()
    mids = market.assign(price=market["bid"] + 0.01).drop(columns=["bid", "ask"])
    assert_flat(read(mids))
    assert_flat(read(mids.drop(columns="maturity"), maturity=0.5))
    assert_flat(read(mids.pivot(index=["maturity", "strike"], columns="type", values="price").reset_index()))
    assert_flat(read(market.to_csv(sep=";", decimal=",", index=False)))
    assert_flat(read(read(market)))
    volatilities = pd.DataFrame({"days": 182.5, "K": STRIKES, "Implied Vol": 20.0})
    assert_flat(read(volatilities, forward=102))
    assert_flat(read(volatilities.assign(spot=102 * np.exp(-0.02)), rate=0.05, dividend_yield=0.01))


def test_several_files_and_folders(tmp_path):
    for name, rows in flat_market().groupby("type"):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    files = sorted(tmp_path.iterdir())
    for arguments in ([tmp_path], [files], files, [tmp_path, files[0]]):
        assert_flat(cb.read_option_chain(*arguments))


def test_each_dropped_quote_has_its_reason(read):
    market = flat_market().set_index(["type", "strike"])
    faults = {
        ("call", 80.0): ([5.0, 5.1], "below intrinsic value"),
        ("call", 120.0): ([0.0, 0.05], "no bid"),
        ("call", 115.0): ([2.0, 1.0], "bid above ask"),
        ("put", 85.0): ([0.5, np.nan], "no ask"),
        ("put", 90.0): ([95.0, 96.0], "above the most that the option can pay"),
    }
    for option, (prices, _) in faults.items():
        market.loc[option, ["bid", "ask"]] = prices
    quotes = read(market.reset_index())
    assert {option: reasons(quotes)[option] for option in faults} == {
        o: why for o, (_, why) in faults.items()
    }
    assert quotes.attrs["dropped"][0]["line"] == 2
    np.testing.assert_allclose(quotes["forward"], 102, atol=0.01)


def test_calls_alone_keep_their_in_the_money_quotes(read):
    calls = flat_market().query("type == 'call'").copy()
    assert_flat(read(calls, forward={0.5: 102}, rate=0.05))
    calls.loc[0, ["bid", "ask"]] = 20.0
    assert reasons(read(calls, forward=102, rate=0.05)) == {("call", 80.0): "below intrinsic value"}
    with pytest.raises(cb.InputError, match="--forward"):
        read(calls)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"rate": 4.5}, "for 4.5% write 0.045"),
        ({"rate": 4.5}, {}, "looks like a percentage"),
        ({"maturity": 180}, {}, "looks like days"),
        ({"maturity": -1}, {}, "18 expired"),
        ({"maturity": "2025-07-03"}, {}, "--as-of"),
        ({"maturity": "2025-07-03", "date": ["2025-01-02", "2025-01-03"] * 9}, {}, "one day's"),
        ({"type": "x"}, {}, "call or put"),
        ({"ticker": ["SPY", "QQQ"] * 9}, {}, "one underlying"),
        ({}, {"forward": {0.7: 100}}, "no expiry"),
        ({}, {"forward": -1}, "positive number"),
    ],
)
def test_refusals(read, change, options, message):
    with pytest.raises(cb.InputError, match=message):
        read(flat_market().assign(**change), **options)
