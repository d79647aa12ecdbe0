import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import integrate, special, stats

import calibrant as cb
from calibrant.inference.draw_graphs import log_priors
from calibrant.inference.parameter import Layout


def test_posterior_matches_quadrature(capm):
    market, asset = (part.to_numpy()[:8] for part in capm)
    beta, sigma = np.linspace(-1.5, 4, 400)[:, None], np.linspace(1e-3, 0.06, 600)
    density = stats.norm.logpdf(beta, 1, 0.5) + stats.halfnorm.logpdf(sigma, 0, 2.5 * asset.std())
    density += sum(stats.norm.logpdf(y, beta * x, sigma) for x, y in zip(market, asset, strict=True))
    weights = special.softmax(density)
    table = cb.sample(cb.MarketBeta(fixed={"alpha": 0}), (market, asset), draws=10_000, seed=1).summary()
    for name, grid in (("beta", beta), ("sigma", sigma)):
        mean = (weights * grid).sum()
        sd = np.sqrt((weights * (grid - mean) ** 2).sum())
        assert table.loc[name, ["mean", "sd"]].tolist() == pytest.approx([mean, sd], abs=0.02 * sd)


def test_further_factors(capm):
    market, asset = capm
    factors = market.to_frame().assign(size=np.random.default_rng(5).normal(0, 0.005, 250))
    fit = cb.mle(cb.MarketBeta(), (factors, asset))
    assert list(fit.params.index) == ["alpha", "beta[index]", "beta[size]", "sigma"]
    np.testing.assert_allclose(fit.params[:3], sm.OLS(asset, sm.add_constant(factors)).fit().params)
    assert fit.layout.parameters[1].prior.arguments["mu"].tolist() == [1, 0]


def test_an_asset_equal_to_the_market_with_a_holiday_has_beta_one(capm):
    log_prices = capm[0].cumsum()
    pair = log_prices.diff(), log_prices.drop(log_prices.index[100]).diff()
    for fit in (cb.mle(cb.MarketBeta(), pair), cb.sample(cb.MarketBeta(), pair, seed=1)):
        assert fit.params["beta"] == pytest.approx(1, abs=1e-9)
        assert fit.diagnostics.ok and any("exactly" in note for note in fit.notes)


@pytest.mark.parametrize("unit", [100, 10_000])
def test_fits_are_the_same_in_any_unit(capm, universe, unit):
    for market, assets in (capm, universe):
        base, scaled = (
            cb.sample(cb.MarketBeta(), (market * each, assets * each), draws=200, seed=1).params
            for each in (1, unit)
        )
        np.testing.assert_allclose(
            scaled / np.where(base.index.str.startswith("beta"), 1, unit), base, rtol=1e-6
        )


def test_mixed_units_are_pointed_out(capm):
    assert "percent" in cb.mle(cb.MarketBeta(), (capm[0], 100 * capm[1])).notes[0]


def test_the_interval_narrows_to_that_of_the_fit(capm):
    posterior = cb.sample(cb.MarketBeta(), capm, seed=1)
    path = cb.beta_narrowing(posterior)
    widths = path["upper"] - path["lower"]
    assert widths[5] < 0.5 * (path["ols_upper"] - path["ols_lower"])[5] and widths[250] < 0.2 * widths[5]
    np.testing.assert_allclose(path.loc[250], cb.against_ols(posterior).loc["beta", path.columns], atol=0.01)
    assert len(posterior.plot().axes) == 2


def exact_pooled_moments(factors, assets, sigma, spreads):
    """The betas' means and sds from dense Gaussian algebra, mixed over a grid of spreads (no alpha)."""
    count, width = assets.shape[1], factors.shape[1]
    seen = assets.notna().to_numpy().T.ravel()
    design, y = np.kron(np.eye(count), factors)[seen] / sigma, assets.to_numpy().T.ravel()[seen] / sigma
    centre = np.tile(np.eye(width)[0], count)
    gram, score = design.T @ design, design.T @ (y - design @ centre)
    weights, moments = [], []
    for spread in spreads:
        prior = np.kron(np.eye(count), np.diag(spread**2)) + np.kron(
            np.ones((count, count)), 0.25 * np.eye(width)
        )
        inflation = np.eye(len(gram)) + prior @ gram
        covariance = np.linalg.solve(inflation, prior)
        weights.append(
            (score @ covariance @ score - np.linalg.slogdet(inflation)[1] - spread @ spread / 0.25) / 2
        )
        mean = np.concatenate([centre + covariance @ score, spread])
        moments.append([mean, mean**2 + np.pad(np.diag(covariance), (0, width))])
    mean, square = np.tensordot(special.softmax(weights), moments, 1)
    return mean, np.sqrt(square - mean**2)


def test_pooling_two_factors_matches_dense_algebra(universe):
    market, assets = universe
    factors = market.to_frame().assign(size=0.3 * market + np.random.default_rng(5).normal(0, 0.005, 250))
    grid = np.arange(0.02, 2, 0.04)
    mean, sd = exact_pooled_moments(factors, assets, 0.015, np.dstack(np.meshgrid(grid, grid)).reshape(-1, 2))
    posterior = cb.sample(
        cb.MarketBeta(fixed={"alpha": 0, "sigma": 0.015}), (factors, assets), draws=3000, seed=1
    )
    parts = (
        posterior.draws["beta"].reshape(-1, 12),
        posterior.sample_stats["population_spread"].reshape(-1, 2),
    )
    draws = np.hstack(parts)
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.05)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.05)


@pytest.fixture(scope="module")
def pooled(universe):
    return cb.sample(cb.MarketBeta(), universe, seed=1)


def test_a_newly_listed_stock_borrows_strength(universe, pooled):
    alone = cb.sample(cb.MarketBeta(spread=None), universe, seed=1).summary().loc["beta[new]"]
    together = pooled.summary().loc["beta[new]"]
    assert pooled.diagnostics.ok
    assert together["sd"] < 0.7 * alone["sd"] and abs(together["mean"] - 1.6) < abs(alone["mean"] - 1.6)


def test_unpooled_gibbs_matches_independent_draws(universe):
    market, assets = universe
    priors = {"alpha": cb.Prior("Normal", mu=0.0, sigma=0.01), "sigma": cb.Prior("HalfNormal", sigma=0.03)}
    model = cb.MarketBeta(spread=None, priors=priors)
    table, single = cb.sample(model, universe, seed=1), cb.sample(model, (market, assets["new"]), seed=2)
    for name, draws in single.draws.items():
        assert stats.ks_2samp(table.draws[name][:, ::2, -1].ravel(), draws.ravel()).pvalue > 0.003


def test_pooled_prior_density_matches_an_integral(pooled):
    beta, betas = pooled.layout.parameters[1], pooled.draws["beta"][0, 0]

    def integrand(spread):
        covariance = spread**2 * np.eye(6) + 0.25
        return stats.multivariate_normal.pdf(betas, np.ones(6), covariance) * stats.halfnorm.pdf(
            spread, 0, 0.5
        )

    exact = np.log(integrate.quad(integrand, 1e-3, 5, points=[betas.std()])[0])
    assert log_priors(Layout([beta], {}), {"beta": betas[None]}) == pytest.approx([exact])
    assert "Pooled" in beta.prior.describe("beta")


def test_the_mle_of_a_table_is_least_squares(universe):
    market, assets = universe
    fit = cb.mle(cb.MarketBeta(), universe)
    each = {name: sm.OLS(y, sm.add_constant(market), missing="drop").fit() for name, y in assets.items()}
    assert fit.loglik == pytest.approx(sum(ols.llf for ols in each.values()))
    for name, ols in each.items():
        assert fit.params[f"beta[{name}]"] == pytest.approx(ols.params["index"])
        assert cb.against_ols(fit).loc[f"beta[{name}]", "ols_se"] == pytest.approx(ols.bse["index"])


def test_awkward_assets_do_not_spoil_the_rest(universe):
    market, assets = universe
    awkward = assets.assign(copy=market, unlisted=np.nan, one_day=assets["a"][-1:], halted=0.0)
    posterior = cb.sample(cb.MarketBeta(), (market, awkward), seed=1)
    assert posterior.diagnostics.ok
    assert posterior.params[["beta[copy]", "beta[halted]"]].tolist() == pytest.approx([1, 0], abs=1e-9)
    population = posterior.sample_stats["population_mean"].mean()
    assert posterior.params["beta[unlisted]"] == pytest.approx(population, abs=0.04)


def test_a_pooled_fit_predicts_saves_and_plots(pooled, tmp_path):
    predicted = pooled.predict(pd.Series([0.01, -0.02], ["up", "down"]), level=0.9)
    expected = pooled.params["alpha[c]"] - 0.02 * pooled.params["beta[c]"]
    assert predicted["mean"].loc["down", "c"] == pytest.approx(expected)
    assert repr(cb.load(pooled.save(tmp_path / "pooled.nc"))) == repr(pooled)
    assert len(pooled.plot().axes) == 2


def test_refusals(universe):
    market, assets = universe
    for model, data, message in (
        (cb.MarketBeta(priors={"beta": cb.Prior("Laplace", mu=1, b=1)}), universe, "Pooling needs"),
        (cb.MarketBeta(priors={"beta": cb.Prior("Normal", mu=[1, 1], sigma=1)}), universe, "shape"),
        (cb.MarketBeta(priors={"beta": cb.Prior("Normal", mu=1, sigma=-1)}), universe, "positive sd"),
        (cb.MarketBeta(tails="student"), (market, np.tile(assets, 10)), "More than 50"),
        (cb.MarketBeta(), (market[:2], assets["a"][:2]), "too short"),
    ):
        with pytest.raises(cb.InputError, match=message):
            cb.sample(model, data)
    for settings in ({"spread": 0}, {"tails": "fat"}):
        with pytest.raises(cb.InputError):
            cb.MarketBeta(**settings)


@pytest.mark.slow
def test_gibbs_matches_nuts_on_the_pymc_model(universe):
    import pymc as pm

    market, assets = universe
    data = market[-40:], assets[-40:]
    ours = cb.sample(cb.MarketBeta(), data, draws=4000, seed=1)
    with cb.MarketBeta().to_pymc(data):
        theirs = pm.sample(2000, chains=2, cores=1, random_seed=1, target_accept=0.95, progressbar=False)
    for name, draws in ours.draws.items():
        peer, sd = theirs.posterior[name].to_numpy(), draws.std(axis=(0, 1))
        np.testing.assert_allclose((peer.mean(axis=(0, 1)) - draws.mean(axis=(0, 1))) / sd, 0, atol=0.15)
        np.testing.assert_allclose(peer.std(axis=(0, 1)), sd, rtol=0.15)
