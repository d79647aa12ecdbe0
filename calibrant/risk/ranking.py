"""Ranking models by their leave-future-out scores, and stacking them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Seed
from calibrant.inference.fit import Fit
from calibrant.inference.forecast import Forecast
from calibrant.risk.backtest import Backtest
from calibrant.risk.scores import diebold_mariano

_STACKED_DRAWS = 2000


def rank_models(backtests: Mapping[str, Backtest], method: str = "posterior") -> pd.DataFrame:
    """Best first: mean scores, the log score's gap to the best with its test, and the stacking weight.

    A last row scores the stack itself, with its weights refitted on earlier dates only.
    """
    if len({(result.data.given.tobytes(), result.schedule.start) for result in backtests.values()}) != 1:
        raise InputError("To be ranked, backtests must be of the same series from the same start.")
    daily = {
        score: pd.DataFrame({name: result.by_method[method][score] for name, result in backtests.items()})
        for score in ("log_score", "joint_score")
    }
    log_scores = daily["log_score"].fillna(-np.inf)
    table = pd.DataFrame(
        {
            "log_score": log_scores.mean(),
            "joint_score": daily["joint_score"].mean(),
            "weight": stacking_weights(log_scores.to_numpy()),
        }
    )
    table = table.sort_values("log_score", ascending=False)
    log_scores["stack"] = _stack_log_scores(
        log_scores.to_numpy(), next(iter(backtests.values())).schedule.refit_every
    )
    table.loc["stack", "log_score"] = log_scores["stack"].mean()
    gaps = {name: diebold_mariano(log_scores[name] - log_scores[table.index[0]]) for name in table.index}
    return table.join(pd.DataFrame.from_dict(gaps, orient="index").rename(columns={"gain": "gap_to_best"}))


def stacking_weights(log_scores: Array) -> Array:
    """The weights whose mixture has the best log score over rows of (dates, models), by EM."""
    densities = special.softmax(log_scores[np.isfinite(log_scores).any(axis=1)], axis=1)
    weights = np.full(log_scores.shape[1], 1 / log_scores.shape[1])
    for _ in range(2000 if len(densities) else 0):
        pull = (1 / (densities @ weights)) @ densities / len(densities)
        weights *= pull
        if pull.max() < 1 + 1e-6:
            break
    return weights


def _stack_log_scores(log_scores: Array, refit_every: int) -> Array:
    stacked, every = np.empty(len(log_scores)), max(refit_every, len(log_scores) // 100)
    for now in range(0, len(log_scores), every):
        stacked[now : now + every] = special.logsumexp(
            log_scores[now : now + every], axis=1, b=stacking_weights(log_scores[:now])
        )
    return stacked


def stacked_forecast(fits: Mapping[str, Fit], weights: Any, horizon: int = 1, seed: Seed = None) -> Forecast:
    """The forecast that mixes `fits` of one series by `weights`, such as `rank_models(...)["weight"]`."""
    shares = np.array([weights.get(name, np.nan) for name in fits], dtype=float)
    if not ((shares >= 0).all() and shares.sum() > 0):
        raise InputError(f"Each of {', '.join(fits)} needs a weight that is not negative.")
    if len({(fit.data.given.tobytes(), fit.model.observes) for fit in fits.values()}) != 1:
        raise InputError("To be stacked, fits must be of the same series.")
    counts = np.round(_STACKED_DRAWS * shares / shares.sum()).astype(int)
    origins = [
        fit.origins[i * len(fit.origins) // count]
        for fit, count in zip(fits.values(), counts, strict=True)
        for i in range(count)
    ]
    return Forecast(next(iter(fits.values())).objective, origins, horizon, None, seed)
