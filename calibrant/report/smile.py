"""The smile report: quotes, bands, residuals, arbitrage checks and dropped rows."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calibrant.inference.fit import Fit
from calibrant.inference.storage import versions
from calibrant.io.paths import PathLike
from calibrant.models.smile.queries import smile_curves, surface_of
from calibrant.plots.smile import plot_residuals, plot_smiles, plot_surface
from calibrant.pricing.smile import check_arbitrage, implied_density, smile_prices
from calibrant.report.page import write_page
from calibrant.report.provenance import verdict

_DROPPED = ["source", "line", "expiry", "maturity", "strike", "type", "bid", "ask", "reason"]


def smile_figures(fit: Fit, quotes: pd.DataFrame, seed: int = 0) -> dict[str, Any]:
    """Every number of the report, for `quotes` as `read_option_chain` gave them."""
    prices = smile_prices(fit, quotes)[["price", "prudent_long", "prudent_short"]]
    fitted = quotes.join(fit.predict(quotes)).join(prices)
    fitted.attrs = {}
    fitted["residual"] = (fitted["bid_iv"] + fitted["ask_iv"]) / 2 - fitted["mean"]
    has_spread = fitted["ask_iv"] > fitted["bid_iv"]
    inside = fitted["mean"].between(fitted["bid_iv"], fitted["ask_iv"]).astype(float).where(has_spread)
    check = check_arbitrage(fit, seed=seed)
    dropped = pd.DataFrame(quotes.attrs.get("dropped", []), columns=_DROPPED)
    return {
        "headline": fit.headline(),
        **verdict(
            [*fit.diagnostics.problems, *([] if check.free else ["The fitted surface has arbitrage."])]
        ),
        "notes": [*quotes.attrs.get("notes", ()), *fit.data.notes],
        "inside_bid_ask": inside.mean(),
        "rmse": _root_mean_square(fitted["residual"]),
        "arbitrage": {
            "free": check.free,
            "maturities_checked": len(check.table),
            "least_butterfly": check.table["butterfly"].min(),
            "least_calendar": check.table["calendar"].min(),
            "steepest_slope": check.table["slope"].max(),
            "draws_among_quotes": check.draws_among_quotes,
            "draws_anywhere": check.draws_anywhere,
        },
        "expiries": _expiries(fit, fitted.assign(inside=inside)),
        "parameters": fit.summary(),
        "dropped_counts": dropped["reason"].value_counts(),
        "run": {"seed": seed, "data_sha256": fit.data.digest, "versions": versions()},
        "quotes": fitted,
        "dropped": dropped,
    }


def write_smile_report(fit: Fit, figures: dict[str, Any], folder: PathLike, title: str) -> Path:
    """Write smile.html and smile.json."""
    curves = smile_curves(fit)
    densities = pd.concat(
        implied_density(fit, maturity).assign(
            maturity=maturity, moneyness=lambda t, f=forward: t["strike"] / f
        )
        for maturity, forward in curves.groupby("maturity")["forward"].first().items()
    )
    surface = surface_of(fit)
    fitted = figures["quotes"].assign(
        maturity=lambda t: surface.maturities[np.searchsorted(surface.maturities, t["maturity"], "right") - 1]
    )
    pictures = {
        "smiles": plot_smiles(fitted, curves),
        "residuals": plot_residuals(fitted),
        "surface": plot_surface(curves, densities),
    }
    return write_page(folder, "smile", figures, title=title, pictures=pictures)


def _expiries(fit: Fit, fitted: pd.DataFrame) -> pd.DataFrame:
    table = fitted.groupby("maturity", as_index=False).agg(
        expiry=("expiry", "first"),
        quotes=("strike", "size"),
        forward=("forward", "median"),
        rate=("discount", "median"),
        rmse=("residual", _root_mean_square),
        inside_bid_ask=("inside", "mean"),
    )
    table["rate"] = np.log(1 / table["rate"]) / table["maturity"]
    table["expiry"] = table["expiry"].dt.strftime("%Y-%m-%d")
    table.insert(5, "atm_volatility", fit.predict(table.assign(strike=table["forward"]))["mean"])
    return table


def _root_mean_square(values: pd.Series) -> float:
    return float(np.sqrt(np.mean(values**2)))
