"""Pooled betas for a large universe, and single regressions beside PyMC and statsmodels."""

from collections.abc import Iterator

import numpy as np
import statsmodels.api as sm
from scipy import special
from statsmodels.othermod.betareg import BetaModel

import calibrant as cb
from benchmarks.harness import Row, best_time, timed


def run() -> Iterator[Row]:
    yield pooled_betas(factors=1)
    yield pooled_betas(factors=3)
    yield single_beta()
    yield beta_regression()


def pooled_betas(factors: int, assets: int = 500, days: int = 1000) -> Row:
    """A tenth of the assets have only their last 20 days."""
    rng, new = np.random.default_rng(0), assets // 10
    X = rng.normal(0, 0.01, (days, factors))
    betas = rng.normal(1.1 * np.eye(factors)[0], 0.3, (assets, factors))
    returns = X @ betas.T + rng.normal(size=(days, assets)) * rng.uniform(0.01, 0.03, assets)
    returns[:-20, :new] = np.nan
    seconds, posterior = timed(lambda: cb.sample(cb.MarketBeta(), (X, returns), cores=1, seed=1))
    table = cb.against_ols(posterior).iloc[assets : 2 * assets].assign(truth=betas[:, 0])
    covered = table["truth"].between(table["lower"], table["upper"]).mean()
    ours, ols = (np.sqrt(((table[name] - table["truth"])[:new] ** 2).mean()) for name in ("mean", "ols"))
    checks = posterior.summary()
    return Row(
        f"Pooled betas, {assets} assets x {days:,} days, {factors}-factor, 4,000 draws with diagnostics",
        seconds,
        target=60.0,
        accuracy=f"R-hat <= {checks['r_hat'].max():.3f}, ESS >= {checks['ess_bulk'].min():,.0f}; "
        f"95% intervals cover {covered:.1%}; RMSE on 20-day assets {ours:.2f} (least squares {ols:.2f})",
    )


def single_beta() -> Row:
    """nutpie's compilation is not counted."""
    import nutpie
    import pymc as pm

    rng = np.random.default_rng(1)
    market = rng.normal(0, 0.01, 1000)
    asset = 1.3 * market + rng.normal(0, 0.012, 1000)
    with pm.Model() as model:
        mean = pm.Normal("alpha", 0, 0.25 * asset.std()) + pm.Normal("beta", 1, 0.5) * market
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2.5 * asset.std()), observed=asset)
    compiled = nutpie.compile_pymc_model(model)

    def ours() -> cb.Fit:
        return cb.sample(cb.MarketBeta(), (market, asset), cores=1, seed=1)

    def theirs() -> float:
        trace = nutpie.sample(compiled, draws=1000, chains=4, cores=1, seed=1, progress_bar=False)
        return float(trace.posterior["beta"].mean())

    accuracy = f"mean beta {ours().params['beta']:.3f} against {theirs():.3f}"
    work = "Posterior of one beta, 1,000 days, 4,000 draws"
    return Row(work, best_time(ours), peer="PyMC + nutpie", theirs=best_time(theirs), accuracy=accuracy)


def beta_regression() -> Row:
    rng = np.random.default_rng(2)
    X = rng.normal(size=(2000, 5))
    mean = special.expit(-3 + X @ rng.normal(0, 0.3, 5))
    y = rng.beta(80 * mean, 80 * (1 - mean))

    def ours() -> float:
        return cb.mle(cb.BetaRegression(), (X, y)).loglik

    def theirs() -> float:
        return BetaModel(y, sm.add_constant(X)).fit(disp=False).llf

    accuracy = f"log-likelihood {ours() - theirs():+.1e} against it"
    work = "Beta regression MLE, 2,000 rows x 5 inputs"
    return Row(work, best_time(ours), peer="statsmodels", theirs=best_time(theirs), accuracy=accuracy)
