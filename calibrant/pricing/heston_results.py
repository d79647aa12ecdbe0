"""What a calibrated Heston model says. A few hundred draws can afford the real pricer."""

from typing import Any

import numpy as np
import pandas as pd

from calibrant.black import black_price
from calibrant.errors import check_level
from calibrant.inference.fit import Fit
from calibrant.inference.mixture import Mixture
from calibrant.io.chain_terms import check_years
from calibrant.models.smile.quotes import as_table, call_column, positive_column
from calibrant.pricing.heston_chain import NAMES, ChainPricer, quote_variance

_EDGE, _MANY_DRAWS = 0.02, 0.01


def bands(fit: Fit, options: Any, level: float = 0.9, noise: bool = True, draws: int = 400) -> pd.DataFrame:
    """`mean`, `sd`, `lower` and `upper` of implied volatility, then `price`, `price_lower` and `price_upper`.

    The bands hold the doubt about the parameters and, with `noise`, the model's misfit as well. The
    optional columns `discount` and `call` (or `type`) default to 1 and to the option that is out of the money.
    """
    check_level(level)
    table = as_table(options, "options")
    maturity, strike, forward = (positive_column(table, name) for name in ("maturity", "strike", "forward"))
    check_years(maturity.max(initial=0.0))
    discount = positive_column(table, "discount") if "discount" in table else 1.0
    call = call_column(table, strike, forward)

    chosen = fit.flat_draws.iloc[fit.spread_draws(draws)]
    logs = ChainPricer(maturity, np.log(strike / forward)).log_volatilities(chosen[list(NAMES)].to_numpy()).T
    misfit, tails = chosen["misfit"].to_numpy() * noise, (0.5 - level / 2, 0.5 + level / 2)
    if misfit.all():
        mixture = Mixture(np.full(logs.shape, 1 / len(chosen)), logs, misfit)
        lower, upper = np.exp([mixture.quantile(tail) for tail in tails])
    else:
        lower, upper = np.exp(np.quantile(logs, tails, axis=1))
    volatility = np.exp(logs)
    sd = np.sqrt(volatility.var(axis=1) + (volatility**2 * np.expm1(misfit**2)).mean(axis=1))

    columns = {"mean": volatility.mean(axis=1), "sd": sd, "lower": lower, "upper": upper}
    for name, values in (
        ("price", volatility),
        ("price_lower", lower[:, None]),
        ("price_upper", upper[:, None]),
    ):
        columns[name] = black_price(forward, strike, maturity, values.T, call, discount).mean(axis=0)
    return pd.DataFrame(columns, table.index)


def remarks(fit: Fit) -> list[str]:
    covariates, estimate = fit.data.covariates, fit.params
    pricer = ChainPricer(covariates["maturity"], covariates["k"])
    real = pricer.log_volatilities(estimate[list(NAMES)].to_numpy()[None])[0]
    law = fit.objective.law(fit.layout.read(estimate))
    inside = (np.exp(real) >= covariates["bid_iv"]) & (np.exp(real) <= covariates["ask_iv"])
    found = [
        f"{inside.mean():.0%} of the fitted volatilities lie between bid and ask. There the surrogate "
        f"errs by at most {np.abs(np.exp(law.loc) - np.exp(real)).max():.1g} in volatility."
    ]
    if np.mean((law.loc - real) ** 2 / (estimate["misfit"] ** 2 + quote_variance(covariates))) > 0.1:
        found.append(
            "The surrogate's error is not small beside the quotes' own, and widens the intervals. "
            "Fix a parameter, narrow the bounds, or give more points."
        )
    elif estimate["misfit"] > 2 * np.median(covariates["half_spread"]):
        found.append(
            "Heston misses these quotes by more than their spreads. The likelihood takes the misses as "
            "independent, and they are not, so the parameters' intervals are too narrow."
        )
    lower, upper = covariates["box"].T
    place = (fit.flat_draws[list(NAMES)] - lower) / (upper - lower)
    crowded = ((place < _EDGE) | (place > 1 - _EDGE)).mean() > _MANY_DRAWS
    if names := [name for name in NAMES if crowded[name] and name not in fit.model.fixed]:
        found.append(
            f"At the edge of the surrogate's range: {', '.join(names)}. Widen it with Heston(bounds=...)."
        )
    return found
