"""The volatility surface on real SPX chains: its cost, and its accuracy on strikes that it has not seen."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

import calibrant as cb
from benchmarks.harness import Row, best_time, timed
from calibrant.pricing.smile import check_arbitrage

OPTIONS = Path(__file__).parents[2] / "shared" / "data" / "options"
CHAINS = {"2025": "cboe_spx_2025", "2019": "cboe_spx_2019-05-13_quotedata.dat"}


class HeldOut(NamedTuple):
    inside: float
    covered: float
    rmse: float
    svi_rmse: float

    def __str__(self) -> str:
        return (
            f"held out: {self.inside:.1%} inside bid-ask, 90% bands cover {self.covered:.1%}, "
            f"RMSE {self.rmse / self.svi_rmse:.2f} of SVI's"
        )


def split(quotes: pd.DataFrame, first: int = 3) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The quotes to fit, and every fourth strike of each expiry, counting from position `first`."""
    held = quotes.groupby("maturity").cumcount() % 4 == first
    return quotes[~held], quotes[held]


def score(fit: cb.Fit, seen: pd.DataFrame, held: pd.DataFrame) -> HeldOut:
    predicted, mid = fit.predict(held[["maturity", "strike", "forward"]]), _mid(held)
    svi = pd.concat(_svi(seen[seen["maturity"] == years], rows) for years, rows in held.groupby("maturity"))
    return HeldOut(
        predicted["mean"].between(held["bid_iv"], held["ask_iv"]).mean(),
        mid.between(predicted["lower"], predicted["upper"]).mean(),
        *(np.sqrt(np.mean((guess - mid) ** 2)) for guess in (predicted["mean"], svi)),
    )


def _mid(quotes: pd.DataFrame) -> pd.Series:
    return (quotes["bid_iv"] + quotes["ask_iv"]) / 2


def _svi(seen: pd.DataFrame, held: pd.DataFrame) -> pd.Series:
    """Raw SVI, unconstrained, by least squares in volatility: the fit that makes its RMSE smallest."""
    k, k_held = (np.log(rows["strike"] / rows["forward"]).to_numpy() for rows in (seen, held))
    mid = _mid(seen).to_numpy()
    money = np.interp(0, k, mid)
    width = money * np.sqrt(seen["maturity"].iloc[0])

    def curve(p: np.ndarray, k: np.ndarray) -> np.ndarray:
        a, b, rho, m, sigma = p
        z = k / width - m
        return money * np.sqrt(np.maximum(a + b * (rho * z + np.hypot(z, sigma)), 1e-8))

    bounds = ([-50, 0, -1, -20, 1e-3], [50, 50, 1, 20, 50])
    searches = [
        optimize.least_squares(lambda p: curve(p, k) - mid, [0, 0.6, rho, m, 1], bounds=bounds, max_nfev=200)
        for rho, m in ((-0.6, 0.3), (0, 1))
    ]
    return pd.Series(curve(min(searches, key=lambda search: search.cost).x, k_held), held.index)


def run() -> Iterator[Row]:
    if not OPTIONS.is_dir():
        return
    model = cb.VolatilitySmile()
    for year, name in CHAINS.items():
        quotes = cb.read_option_chain(OPTIONS / name)
        size = f"SPX surface of {year}, {quotes['maturity'].nunique()} expiries, {len(quotes):,} quotes"
        seen, held = split(quotes)
        fit = cb.mle(model, seen)
        yield Row(
            f"{size}: MLE, arbitrage removed, and every quote predicted",
            best_time(lambda quotes=quotes: cb.mle(model, quotes).predict(quotes)),
            target=5.0 if year == "2025" else None,
            accuracy=f"{score(fit, seen, held)}; free of arbitrage: {check_arbitrage(fit).free}",
        )
        if year == "2025":
            posterior = cb.sample(model, seen, cores=1, seed=1)
            least_ess = posterior.summary()["ess_bulk"].min()
            yield Row(
                f"{size}: MCMC, 4 chains of 1,000",
                timed(lambda quotes=quotes: cb.sample(model, quotes, cores=1, seed=1).predict(quotes))[0],
                target=60.0,
                accuracy=f"{score(posterior, seen, held)}; least ESS {least_ess:,.0f}",
            )
