"""Tests and scores of one-day forecasts. A table of forecasts has a row per date with a known return."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from calibrant.inference.arrays import Array

_TAIL = 0.025
_BASEL_DAYS = 250


def exceptions(forecasts: pd.DataFrame, column: str) -> Array:
    """A day without a forecast counts as an exception."""
    return ~(-forecasts["realised"] <= forecasts[column]).to_numpy()


def joint_score(forecasts: pd.DataFrame) -> pd.Series:
    """Minus Fissler and Ziegel's loss FZ0 at 97.5%, so that higher is better. True VaR and ES maximise its mean."""
    var, es = forecasts["var_975"], forecasts["es_975"].where(forecasts["es_975"] > 0)
    return 1 - (-forecasts["realised"] - var).clip(lower=0) / (_TAIL * es) - var / es - np.log(es)


def coverage_tests(forecasts: pd.DataFrame) -> dict[str, Any]:
    """Kupiec's and Christoffersen's p-values at both levels, the Basel zone of the last 250 days, and the ES test."""
    from arch.univariate import backtest

    found: dict[str, Any] = {
        "days": len(forecasts),
        "without_forecast": int(forecasts["var_99"].isna().sum()),
    }
    for level, chance in (("99", 0.01), ("975", _TAIL)):
        # arch takes finite returns and VaR, so each day is passed as a loss of one or zero against a half.
        losses, half = -exceptions(forecasts, f"var_{level}").astype(float), np.full(len(forecasts), 0.5)
        found[f"exceptions_{level}"] = int(-losses.sum())
        found[f"kupiec_{level}"] = backtest.kupiec_pof(losses, half, chance).pval
        found[f"christoffersen_{level}"] = (
            backtest.christoffersen_independence(losses, half).pval if len(losses) > 1 else np.nan
        )
        if level == "99":
            found["basel_zone"] = backtest.traffic_light(
                losses, half, chance, min(len(half), _BASEL_DAYS)
            ).zone
    return found | acerbi_szekely(forecasts)


def acerbi_szekely(forecasts: pd.DataFrame) -> dict[str, float]:
    """Their Z2, which is zero if ES is right and negative if it is too low, with a one-sided p-value.

    Under the null, 1 - Z2 is taken as gamma with mean one, and tail losses as spread by a quarter of ES.
    A day without a forecast counts as a loss of exactly ES.
    """
    ratio = (-forecasts["realised"] / forecasts["es_975"]).fillna(1.0)
    excess = float((ratio * exceptions(forecasts, "var_975")).mean() / _TAIL)
    shape = len(forecasts) / ((1 + 0.25**2) / _TAIL - 1)
    return {"es_z2": 1 - excess, "es_p_value": float(special.gammaincc(shape, shape * max(excess, 0.0)))}


def diebold_mariano(gains: pd.Series) -> dict[str, float]:
    """The mean of one score minus another, its Newey-West standard error, and the two-sided p-value."""
    from arch.covariance.kernel import Bartlett

    values = gains.dropna().to_numpy()
    if len(values) < 10 or not np.isfinite(values).all():
        return {"gain": float(gains.mean()), "error": np.nan, "p_value": np.nan}
    if not np.ptp(values):
        return {"gain": float(values[0]), "error": 0.0, "p_value": float(values[0] == 0)}
    error = np.sqrt(Bartlett(values, bandwidth=int(len(values) ** (1 / 3))).cov.long_run.item() / len(values))
    return {
        "gain": float(values.mean()),
        "error": float(error),
        "p_value": float(2 * special.ndtr(-abs(values.mean()) / error)),
    }


def power(days: int) -> dict[str, float]:
    """The chances that a model with twice the nominal 1% of exceptions is green, and passes Kupiec's test at 5%."""
    from scipy import stats

    window, counts = min(days, _BASEL_DAYS), np.arange(days + 1)
    green = stats.binom.cdf(counts, window, 0.01) < 0.95
    deviance = 2 * (special.rel_entr(counts, 0.01 * days) + special.rel_entr(days - counts, 0.99 * days))
    return {
        "green": float(stats.binom.pmf(counts, window, 0.02) @ green),
        "passes_kupiec": float(stats.binom.pmf(counts, days, 0.02) @ (deviance < stats.chi2.ppf(0.95, 1))),
    }
