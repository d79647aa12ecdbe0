"""Checks of a posterior: whether the model could have made the data, and how much the priors matter."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from calibrant.inference.arrays import Array, Seed, generator
from calibrant.inference.fit import Fit
from calibrant.inference.sample import Posterior

_SENSITIVE = 0.05
_DATES_AT_ONCE = 2000


def _correlation(a: Array, b: Array) -> float:
    return float(np.corrcoef(a, b)[0, 1])


_STATISTICS: dict[str, Callable[[Array], float]] = {
    "Standard deviation": lambda y: y.std(),
    "Worst day": lambda y: y.min(),
    "Kurtosis": lambda y: np.mean(np.square(np.square(y - y.mean()))) / y.var() ** 2,
    "Clustering: corr(|today|, |tomorrow|)": lambda y: _correlation(abs(y[:-1]), abs(y[1:])),
    "Leverage: corr(today, |tomorrow|)": lambda y: _correlation(y[:-1], abs(y[1:])),
}


def predictive_checks(posterior: Fit, seed: Seed = 0, replicas: int = 200) -> pd.DataFrame:
    """Statistics of the data against those of simulated series. For a model of levels, of their changes."""
    rng, data = generator(seed), posterior.data

    def statistics(y: Array) -> list[float]:
        y = y[~np.isnan(data.y)]
        moves = np.diff(y) if posterior.model.observes == "levels" else y
        return [statistic(moves) for statistic in _STATISTICS.values()]

    observed = statistics(data.y)
    simulated = np.array([statistics(law.simulate(len(data), rng)) for law in posterior.laws(replicas)])
    lower, upper = np.quantile(simulated, [0.025, 0.975], axis=0)
    columns = {
        "observed": observed,
        "lower": lower,
        "upper": upper,
        "share_below": (simulated < observed).mean(axis=0),
    }
    return pd.DataFrame(columns, list(_STATISTICS)).assign(
        reproduced=(lower <= observed) & (observed <= upper)
    )


def one_step_pit(fit: Fit) -> Array:
    """Where each observation fell in its one-step forecast, at a point fit. Uniform if the model is right."""
    law, y = fit.laws(1)[0], fit.data.y
    parts, state = [], None
    for start in range(0, len(y), _DATES_AT_ONCE):
        seen = y[: start + _DATES_AT_ONCE]
        with np.errstate(invalid="ignore"):
            parts.append(law.predictive(seen, start, state).cdf(np.append(seen[start:], np.nan)))
        state = law.filter(seen, start, state).state
    pit = np.concatenate(parts)
    return pit[~np.isnan(pit)]


def prior_sensitivity(posterior: Posterior) -> pd.DataFrame:
    """ArviZ's power-scaling sensitivity of each parameter, to the priors and to the likelihood."""
    from arviz_stats.base import array_stats

    draws = posterior.flat_draws.loc[:, posterior.layout.is_free]
    values, columns = draws.to_numpy().T.reshape(-1, *posterior.shape), {}
    for name, log_density in (("prior", posterior.log_priors), ("likelihood", posterior.logliks)):
        powers = (1 / 1.01, 1.01)
        weights = [
            special.softmax(array_stats.power_scale_lw(log_density, power)).reshape(posterior.shape)
            for power in powers
        ]
        columns[name] = [float(array_stats.power_scale_sense(chains, *weights, *powers)) for chains in values]
    table = pd.DataFrame(columns, draws.columns)
    cases = [table["prior"] < _SENSITIVE, table["likelihood"] < _SENSITIVE]
    return table.assign(
        reading=np.select(cases, ["the data decide", "the prior decides"], "prior and data both matter")
    )
