"""One fit to one simulated data set, judged against the truth."""

import time
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from calibrant.inference.data import Data
from calibrant.inference.evaluate import one_draw
from calibrant.inference.fit import Fit
from calibrant.inference.laws.base import SeriesLaw
from calibrant.inference.mle import mle
from calibrant.inference.model import Model
from calibrant.inference.parameter import Values
from calibrant.inference.sample import sample
from calibrant.risk.study_design import simulated

LOGLIK = "log-likelihood"
"""Ranked beside the parameters, whose own ranks are uniform even if a sampler ignores the data."""
_MOST_RANKED_DRAWS, _LEAST_THINNING = 99, 6


class Recipe(NamedTuple):
    """What all trials of a study share."""

    seed: int
    level: float
    var_level: float
    draws: int
    chains: int
    sampler: str | None
    options: Mapping[str, Any]

    @property
    def ranked_draws(self) -> int:
        """Ranks assume independent draws, so they are taken among a few that lie far apart."""
        return min(_MOST_RANKED_DRAWS, max(self.draws * self.chains // _LEAST_THINNING, 1))


class Key(NamedTuple):
    experiment: Literal["recovery", "sbc"]
    size: int
    replication: int
    method: Literal["mle", "mcmc"]


class Trial(NamedTuple):
    key: Key
    model: Model
    rows: Data
    truth: Values
    recipe: Recipe


class Outcome(NamedTuple):
    facts: dict[str, Any]
    by_parameter: pd.DataFrame


def run_trial(trial: Trial) -> Outcome:
    """Both methods of a replication see the same data, and its seed depends on nothing but its key."""
    key, model, rows, truth, recipe = trial
    rng = np.random.default_rng([recipe.seed, key.experiment == "sbc", key.size, key.replication])
    data = simulated(model, rows, truth, rng)
    began = time.perf_counter()
    fit: Fit
    if key.method == "mle":
        fit = mle(model, data, seed=rng)
        intervals = fit.conf_int(recipe.level)
    else:
        fit = sample(
            model, data, recipe.draws, recipe.chains, 1, rng, sampler=recipe.sampler, **recipe.options
        )
        intervals = fit.summary(recipe.level)[["lower", "upper"]]
    facts = {
        "seconds": time.perf_counter() - began,
        "flag": " ".join(fit.diagnostics.problems) or None,
        "sampler": fit.record.get("sampler"),
        "exceedance": _exceedance(fit, truth, recipe.var_level),
    }
    table = intervals.assign(estimate=fit.params)
    if key.experiment == "sbc":
        draws = fit.spread_draws(recipe.ranked_draws)
        table["rank"] = (fit.flat_draws.iloc[draws] < fit.layout.flatten(truth)).sum()
        logliks = np.array([fit.objective.loglik_at(fit.values_at(draw)) for draw in draws])
        table.loc[LOGLIK, "rank"] = (logliks < fit.objective.loglik_at(truth)).sum()
    return Outcome(facts, table)


def _exceedance(fit: Fit, truth: Values, level: float) -> float:
    """The true chance that the next loss exceeds the fit's VaR: far less noisy than one simulated day."""
    if fit.model.observes == "other" or fit.data.y.ndim > 1 or not isinstance(fit.laws(1)[0], SeriesLaw):
        return np.nan
    true_law = Fit(fit.objective, one_draw(truth), {}).forecast(seed=0).mixtures
    return float(true_law.cdf(-fit.forecast(seed=0).var(level))[0])
