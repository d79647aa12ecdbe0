"""What a fit of `MarketBeta` says beyond its parameters: remarks, the narrowing interval, and its figure."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_level
from calibrant.inference.fit import Fit
from calibrant.inference.least_squares import LeastSquares
from calibrant.inference.linear import Linear, NormalProblem, against_ols
from calibrant.inference.linear_draws import independent_draws
from calibrant.inference.mle import mle

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STEPS = 60
_DRAWS = 20_000


def beta_remarks(fit: Fit) -> list[str]:
    data, stats, remarks = fit.data, fit.sample_stats, []
    market = data.covariates["X"][:, 0].std()
    if market and not 1 / 20 < data.scale / market < 40:
        remarks.append(
            f"The asset's returns are {data.scale / market:.3g} times the size of the market's. "
            "Beta's prior assumes one unit: check that neither is in percent alone."
        )
    if "population_mean" in stats:
        means, spreads = (stats[name].mean(axis=(0, 1)) for name in ("population_mean", "population_spread"))
        remarks += [
            f"Betas on {name} are pooled towards {mean:.3f}, with an sd between assets of {spread:.3f}."
            for name, mean, spread in zip(data.details["inputs"], means, spreads, strict=True)
        ]
    elif data.y.ndim == 2 and fit.record["method"] == "mle":
        remarks.append("Pooling is a prior, so the MLE fits each asset alone; cb.sample pools them.")
    return remarks


def beta_narrowing(fit: Fit, level: float = 0.95) -> pd.DataFrame:
    """The market beta from the first n rows alone, for rising n: its posterior, and least squares.

    The priors are those of the whole fit, and errors are taken to be normal. The index is n.
    """
    check_level(level)
    problem = _single_problem(fit)
    if problem is None:
        raise InputError(
            "The narrowing interval needs a MarketBeta of one asset, with normal priors on beta and alpha."
        )
    column = int("alpha" not in fit.model.fixed)
    rows = {}
    for n in np.unique(np.geomspace(min(5, len(fit.data)), len(fit.data), _STEPS).round().astype(int)):
        first = problem._replace(design=problem.design[:n], y=problem.y[:n])
        # One seed for every n keeps the curves smooth.
        betas = independent_draws(first, (_DRAWS,), np.random.default_rng(0))["beta"].reshape(_DRAWS, -1)[
            :, 0
        ]
        ols = LeastSquares.of(first.design, first.y)
        estimate = ols.coefficients[0, column] if ols.identified[0, column] else np.nan
        half = ols.half_widths(level)[0, column]
        ends = np.quantile(betas, [0.5 - level / 2, 0.5 + level / 2])
        rows[int(n)] = [betas.mean(), *ends, estimate, estimate - half, estimate + half]
    columns = ["mean", "lower", "upper", "ols", "ols_lower", "ols_upper"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("observations")


def varying_beta(fit: Fit, level: float = 0.95) -> pd.DataFrame:
    """The smoothed market beta of a random walk fitted to the same returns, net of any further factors."""
    from calibrant.models.time_varying_beta import TimeVaryingBeta

    data, X = fit.data, fit.data.covariates["X"]
    further = X[:, 1:] @ np.ravel(fit.draws["beta"].mean(axis=(0, 1)))[1:]
    pair = pd.Series(X[:, 0], data.index), pd.Series(data.y - further, data.index)
    return mle(TimeVaryingBeta(), pair).states("smoothed", level)[["beta", "beta_lower", "beta_upper"]]


def beta_figure(
    fit: Fit, level: float = 0.95, narrowing: pd.DataFrame | None = None, varying: pd.DataFrame | None = None
) -> "Figure":
    """`narrowing` saves working that table out again, and `varying` adds a panel for a time-varying beta."""
    from calibrant.plots.beta import plot_beta, plot_pooling

    data = fit.data
    table = against_ols(fit, level)
    betas = table[table.index.str.startswith("beta")].iloc[: data.y[0].size]
    if "mean" not in betas:
        betas = betas.assign(mean=fit.params)
    if data.y.ndim == 2:
        return plot_pooling(betas.set_axis(data.details["columns"]), level)
    X = data.covariates["X"]
    line = np.tile(X.mean(axis=0), (40, 1))
    line[:, 0] = np.linspace(X[:, 0].min(), X[:, 0].max(), len(line))
    band = fit.predict(line, level=level, draws=400).set_axis(line[:, 0])
    market = pd.Series(X[:, 0], name=data.details["inputs"][0] if data.details["named"] else "market")
    if narrowing is None and _single_problem(fit) is not None:
        narrowing = beta_narrowing(fit, level)
    return plot_beta(
        market, pd.Series(data.y, name=data.name), band, betas["mean"].item(), narrowing, varying, level
    )


def _single_problem(fit: Fit) -> NormalProblem | None:
    possible = isinstance(fit.model, Linear) and fit.data.y.ndim == 1 and "beta" in fit.layout.slices
    return NormalProblem.of(fit.objective) if possible else None
