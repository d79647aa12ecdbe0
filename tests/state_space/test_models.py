"""The built-in models, against statsmodels, closed forms and published figures."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from arch.data import sp500
from numpy.testing import assert_allclose
from scipy import stats

import calibrant as cb
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from calibrant.inference.objective import Objective
from calibrant.inference.stationary_support import Invertible, Stationary
from calibrant.models.catalog import named_model
from calibrant.models.noisy_ar import NoisyAR1
from calibrant.models.ornstein_uhlenbeck import OrnsteinUhlenbeck
from calibrant.models.time_varying_beta import TimeVaryingBeta

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")

NILE = sm.datasets.nile.load().data["volume"].to_numpy()
SUNSPOTS = sm.datasets.sunspots.load().data["SUNACTIVITY"].to_numpy()
PRICES = sp500.load()["Adj Close"]
RETURNS = 100 * np.log(PRICES).diff().dropna()
OU = {"mean": 2.0, "half_life": 6.0, "sigma": 0.4}


def with_gaps(y):
    y = np.array(y, float)
    y[0] = y[-1] = y[40:45] = np.nan
    return y


def spread_on_business_days(n=600):
    blank = pd.Series(np.nan, pd.bdate_range("2020-01-01", periods=n))
    return pd.Series(cb.simulate(OrnsteinUhlenbeck(), OU, like=blank, seed=1), blank.index)


def market_and_asset(beta_sd, n=600, seed=2):
    rng = np.random.default_rng(seed)
    market = 0.01 * rng.normal(size=n)
    return market, (1 + beta_sd * rng.normal(size=n).cumsum()) * market + 0.005 * rng.normal(size=n)


CASES = {
    "local level": (cb.LocalLevel(), lambda: with_gaps(NILE)),
    "noisy AR(1)": (NoisyAR1(), lambda: with_gaps(NILE)),
    "ARMA": (cb.ARMA(2, 1), lambda: with_gaps(SUNSPOTS)),
    "OU": (OrnsteinUhlenbeck(), spread_on_business_days),
    "beta": (TimeVaryingBeta(), lambda: market_and_asset(0.05)),
}


@pytest.fixture(params=CASES)
def case(request):
    model, make = CASES[request.param]
    return model, make()


def test_nile_has_the_published_variances():
    assert_allclose(cb.mle(cb.LocalLevel(), NILE).params ** 2, [1469.1, 15099], rtol=1e-4)


def test_local_level_matches_statsmodels_with_gaps():
    y = with_gaps(NILE)
    fit = cb.fix(cb.LocalLevel(), y, {"level_sd": 40, "noise_sd": 120})
    peer = sm.tsa.UnobservedComponents(y, "llevel", use_exact_diffuse=True).smooth([120**2, 40**2])
    assert cb.loglik(fit.model, y, fit.params) == pytest.approx(peer.llf, abs=1e-8)
    smoothed, filtered = fit.states("smoothed"), fit.states("filtered")
    assert_allclose(smoothed["level"], peer.smoothed_state[0])
    assert_allclose(smoothed["level_sd"] ** 2, peer.smoothed_state_cov[0, 0])
    assert_allclose(filtered["level"][1:], peer.filtered_state[0, 1:])
    assert filtered.iloc[0].tolist()[1:] == [np.inf, -np.inf, np.inf]
    for horizon, tolerance in ((1, 1e-8), (10, 0.01)):
        ahead = peer.get_forecast(horizon)
        loss = y[-2] - stats.norm.ppf(0.01, ahead.predicted_mean[-1], ahead.se_mean[-1])
        assert fit.forecast(horizon, seed=1).var(0.99) == pytest.approx(loss, rel=tolerance)


@pytest.mark.parametrize(
    "y", [SUNSPOTS, with_gaps(RETURNS[:300]), RETURNS.to_numpy()], ids=["sunspots", "gaps", "long"]
)
def test_arma_matches_statsmodels_and_finds_as_high_a_maximum(y):
    fit = cb.mle(cb.ARMA(2, 1), y)
    peer = sm.tsa.SARIMAX(y, order=(2, 0, 1), trend="c", tolerance=0)
    mean, ar1, ar2, ma1, sigma = fit.params
    assert fit.loglik == pytest.approx(
        peer.loglike([mean * (1 - ar1 - ar2), ar1, ar2, ma1, sigma**2]), abs=1e-7
    )
    assert fit.loglik > peer.loglike(peer.fit(disp=False, return_params=True)) - 1e-6


@pytest.mark.parametrize(
    ("p", "q"),
    [(0, 2), *(pytest.param(*order, marks=pytest.mark.slow) for order in [(0, 0), (1, 0), (3, 4), (12, 0)])],
)
def test_arma_of_other_orders(p, q):
    y = RETURNS.to_numpy()[:400]
    fit, peer = cb.mle(cb.ARMA(p, q), y), sm.tsa.ARIMA(y, order=(p, 0, q))
    assert fit.loglik == pytest.approx(peer.loglike([*fit.params[:-1], fit.params["sigma"] ** 2]), abs=1e-5)
    assert fit.loglik > peer.loglike(peer.fit(return_params=True)) - 1e-4


def test_arma_takes_any_moving_average_but_no_explosive_autoregression():
    y, shared = RETURNS[:200], {"mean": 0, "ar": [0.3, 0.1]}
    mirrored = cb.loglik(cb.ARMA(2, 1), y, shared | {"ma": [2.0], "sigma": 0.5})
    assert mirrored == pytest.approx(cb.loglik(cb.ARMA(2, 1), y, shared | {"ma": [0.5], "sigma": 1.0}))
    with pytest.raises(cb.InputError, match="outside its support"):
        cb.loglik(cb.ARMA(2, 1), y, {"mean": 0, "ar": [0.7, 0.4], "ma": [0], "sigma": 1})


def test_arma_refuses_prices_unless_told_that_they_are_levels():
    with pytest.raises(cb.InputError, match="levels"):
        cb.mle(cb.ARMA(2, 1), PRICES)
    levels = cb.ARMA(2, 1, levels=True)
    assert levels.loss_origin(levels.read(PRICES)) == PRICES.iloc[-1]
    assert "levels=True" in " ".join(cb.mle(cb.ARMA(2, 1), NILE).notes)


@pytest.mark.parametrize("support", [Stationary(1), Stationary(4), Invertible(5)])
def test_lag_supports_are_stable_one_to_one_and_know_their_jacobian(support):
    free = 2 * np.random.default_rng(0).normal(size=(20, support.order))
    values, sign = support.constrain(free), 1 if isinstance(support, Invertible) else -1
    assert all(abs(np.roots([1, *(sign * row)])).max() < 1 for row in values)
    assert_allclose(support.unconstrain(values), free, atol=1e-8)
    shifts = 1e-5 * np.eye(support.order)
    jacobians = (support.constrain(free[:, None] + shifts) - support.constrain(free[:, None] - shifts)) / 2e-5
    assert_allclose(support.log_jacobian(free).sum(axis=1), np.linalg.slogdet(jacobians)[1], atol=1e-6)


def test_noisy_ar_is_its_joint_gaussian():
    y, lags = NILE[:30], abs(np.subtract.outer(range(30), range(30)))
    exact = stats.multivariate_normal(np.full(30, 900), 60**2 * 0.8**lags / 0.36 + 100**2 * np.eye(30))
    params = {"mean": 900, "phi": 0.8, "state_sd": 60, "noise_sd": 100}
    assert cb.loglik(NoisyAR1(), y, params) == pytest.approx(exact.logpdf(y))


def test_ornstein_uhlenbeck_is_its_joint_gaussian_on_uneven_steps():
    y = spread_on_business_days(30)
    days = (y.index - y.index[0]).days.to_numpy()
    cov = 0.4**2 * 6 / (2 * np.log(2)) * 0.5 ** (abs(days[:, None] - days) / 6)
    exact = stats.multivariate_normal(np.full(30, 2), cov).logpdf(y)
    for timed in (y, y.set_axis(days + 0.5), y.to_period("D"), y.tz_localize("UTC")):
        assert cb.loglik(OrnsteinUhlenbeck(), timed, OU) == pytest.approx(exact)
    assert cb.loglik(OrnsteinUhlenbeck(), y.asfreq("D"), OU) == pytest.approx(exact)
    with pytest.raises(cb.InputError, match="must rise"):
        cb.loglik(OrnsteinUhlenbeck(), y.set_axis(-days), OU)


def test_ornstein_uhlenbeck_resumes_over_a_weekend():
    y, model = spread_on_business_days(30), OrnsteinUhlenbeck()
    assert y.index[27].day_name() == "Friday"
    friday = cb.fix(model, y[:28], OU)
    law = friday.update(y[28:]).laws(1)[0]
    assert_allclose(law.filter(y, 28, friday.origins[0].state).terms, law.filter(y).terms[28:])
    with pytest.raises(cb.InputError, match="indexed by time"):
        friday.update([2.0])


def test_half_life_is_recovered_and_doubted_for_a_random_walk():
    fit = cb.mle(OrnsteinUhlenbeck(), spread_on_business_days(3000))
    assert (abs(fit.params - pd.Series(OU)) < 3 * fit.std_errors).all()
    assert "random walk" in " ".join(cb.mle(OrnsteinUhlenbeck(), PRICES).notes)


def test_beta_matches_statsmodels_when_the_market_is_still_for_forty_days():
    market, asset = market_and_asset(0.05)
    market[:40] = 0
    fit = cb.mle(TimeVaryingBeta(), (market, asset))
    alpha, beta_sd, noise_sd = fit.params
    # In percent, because the peer takes a small variance for zero.
    peer = sm.tsa.statespace.MLEModel(100 * (asset - alpha), k_states=1, initialization="diffuse")
    peer["design"], peer["obs_cov"] = 100 * market[None, None], [[(100 * noise_sd) ** 2]]
    peer["transition"], peer["selection"], peer["state_cov"] = [[1.0]], [[1.0]], [[beta_sd**2]]
    found = peer.ssm.smooth()
    assert fit.loglik == pytest.approx(found.llf + len(asset) * np.log(100))
    assert_allclose(fit.states("smoothed")["beta"], found.smoothed_state[0])
    assert fit.states("filtered")["beta"].isna().sum() == 40
    variance = 0.02**2 * found.predicted_state_cov[0, 0, -1] + noise_sd**2
    assert_allclose(fit.predict([0.02]), [[alpha + 0.02 * found.predicted_state[0, -1], np.sqrt(variance)]])
    for horizon in (1, 5):
        with pytest.raises(cb.InputError, match=r"only at given inputs: use fit\.predict"):
            fit.forecast(horizon, seed=1).var()


def test_a_moving_beta_forecasts_along_a_given_market_path():
    fit, market = cb.mle(TimeVaryingBeta(), market_and_asset(0.05)), np.array([-0.05, 0.01, -0.03])
    (alpha, beta_sd, noise_sd), (beta, sd) = fit.params, fit.states().iloc[-1][["beta", "beta_sd"]]
    mean, spread = fit.predict(market[:1]).iloc[0]
    assert fit.model.forecast(fit, market[:1]).var(0.99) == pytest.approx(-stats.norm.ppf(0.01, mean, spread))
    assert fit.predict(market[:1], level=0.98)["lower"].item() == pytest.approx(
        stats.norm.ppf(0.01, mean, spread)
    )
    exposures = np.cumsum(market[::-1])
    variance = 3 * noise_sd**2 + (sd * market.sum()) ** 2 + beta_sd**2 * exposures @ exposures
    exact = -stats.norm.ppf(0.01, 3 * alpha + beta * market.sum(), np.sqrt(variance))
    assert fit.model.forecast(fit, market, seed=1).var(0.99) == pytest.approx(exact, rel=0.005)


@pytest.mark.parametrize(
    "y",
    [pytest.param(with_gaps(NILE), marks=pytest.mark.slow), RETURNS[:250].to_numpy()],
    ids=["levels", "white noise"],
)
def test_noisy_ar_steps_agree_with_quadrature(y):
    """The mean is integrated out in closed form, and the rest on a grid, by a filter in NumPy."""
    objective, centres = Objective(NoisyAR1(), y), (np.arange(60) + 0.5) / 60
    mean, _, sd, _ = (p.prior.arguments for p in objective.layout.parameters)
    phi, angle, size = np.meshgrid(
        -np.cos(np.pi * centres), np.pi / 2 * centres, np.nanstd(y) * (0.35 + centres[::2]), sparse=True
    )
    state_sd, noise_sd = size * np.sin(angle), size * np.cos(angle)
    level, unit, variance, sums = 0.0, 0.0, state_sd**2 / (1 - phi**2), 0.0
    for value in y - mean["mu"]:
        if not np.isnan(value):
            total, error, rest = np.broadcast_arrays(variance + noise_sd**2, value - level, 1 - unit)
            sums += np.array([np.log(total) * total + error**2, error * rest, rest**2]) / total
            gain = variance / total
            level, unit, variance = level + gain * error, unit + gain * rest, gain * noise_sd**2
        level, unit, variance = phi * level, phi * unit, phi**2 * variance + state_sd**2
    precision = sums[2] + mean["sigma"] ** -2
    twice = sums[0] - sums[1] ** 2 / precision + np.log(precision) + (size / sd["sigma"]) ** 2
    weights = np.exp(-0.5 * (twice - twice.min())) * size * np.sqrt(1 - phi**2)

    starts = objective.layout.constrain(np.zeros((1, 4)))
    draws, logliks, states = objective.model.sweep(objective)(starts, 20_000, 4, np.random.default_rng(0))
    grids = {"phi": phi, "state_sd": state_sd, "noise_sd": noise_sd, "mean": mean["mu"] + sums[1] / precision}
    for name, grid in grids.items():
        centre = (weights * grid).sum() / weights.sum()
        assert abs(draws[name].mean() - centre) < 0.06 * draws[name].std(), name
    loglik, state = objective.loglik_and_state({name: values[0, -1] for name, values in draws.items()})
    assert_allclose([logliks[0, -1], *states[0, -1]], [loglik, *state], rtol=1e-9)


def test_constant_beta_is_flagged_with_a_profile_interval():
    pair = market_and_asset(0.0, seed=3)
    fit = cb.mle(TimeVaryingBeta(), pair)
    assert fit.on_bound.tolist() == [False, True, False] and np.isnan(fit.std_errors["beta_sd"])
    lower, upper = fit.conf_int().loc["beta_sd"]
    assert lower < 1e-6
    assert fit.loglik - cb.mle(TimeVaryingBeta(fixed={"beta_sd": upper}), pair).loglik == pytest.approx(
        1.92, abs=0.02
    )


def test_an_asset_that_is_the_market_has_beta_one():
    market = RETURNS[:200]
    assert_allclose(
        cb.mle(TimeVaryingBeta(), (market, market.drop(market.index[50]))).states()["beta"], 1, atol=1e-6
    )


def test_a_level_near_ten_million_changes_neither_estimate_nor_posterior():
    y = cb.simulate(cb.LocalLevel(), {"level_sd": 0.1, "noise_sd": 1}, 400, seed=1)
    near, far = (cb.mle(cb.LocalLevel(), y + level) for level in (0, 1e7))
    assert far.loglik == pytest.approx(near.loglik, abs=1e-6)
    assert_allclose(far.params, near.params, rtol=1e-5)
    near, far = (cb.sample(cb.LocalLevel(), y + level, seed=1) for level in (0, 1e7))
    assert (abs(far.params - near.params) < 0.1 * near.summary()["sd"]).all()


def test_posterior_matches_quadrature_and_its_bands_hold_their_share_of_paths():
    posterior = cb.sample(cb.LocalLevel(), NILE, seed=1)
    objective = posterior.objective
    grid = np.stack(np.meshgrid(np.linspace(-5, 0.5, 70), np.linspace(-1.5, 0.5, 40)), axis=-1).reshape(-1, 2)
    weights = np.exp([objective.loglik(point) + objective.log_prior(point) + 640 for point in grid])
    exact = np.average(objective.layout.flatten(objective.layout.constrain(grid), (len(grid),)), 0, weights)
    assert (abs(posterior.params - exact) < 0.1 * posterior.summary()["sd"]).all()
    bands, paths = posterior.states("smoothed", 0.9), posterior.paths(500, seed=1)
    inside = (paths > bands["level_lower"].to_numpy()) & (paths < bands["level_upper"].to_numpy())
    assert inside.mean() == pytest.approx(0.9, abs=0.01)


def test_fits_are_the_same_in_any_unit(case):
    model, raw = case
    fit = cb.mle(model, raw)
    free_of_unit = fit.params.index.str.match(r"phi|ar\[|ma\[|half_life|beta_sd")
    for unit in (1e-4, 1e4):
        scaled = cb.mle(model, tuple(unit * part for part in raw) if isinstance(raw, tuple) else unit * raw)
        assert (
            abs(scaled.params / np.where(free_of_unit, 1, unit) - fit.params) < 1e-3 * fit.std_errors
        ).all()


def test_later_data_change_no_earlier_state(case):
    model, raw = case
    fit = cb.mle(model, raw)
    earlier = tuple(part[:60] for part in raw) if isinstance(raw, tuple) else raw[:60]
    for kind in ("predicted", "filtered"):
        assert_allclose(
            cb.fix(model, earlier, fit.params).states(kind), fit.states(kind)[:60], rtol=1e-12, atol=1e-12
        )


def test_saved_fits_reload_update_and_plot(case, tmp_path):
    model, raw = case
    pair = isinstance(raw, tuple)
    old, new = (
        tuple(part[rows] for part in raw) if pair else raw[rows] for rows in (slice(-10), slice(-10, None))
    )
    fit = cb.mle(model, old)
    loaded = cb.load(fit.save(tmp_path / "fit.nc"))
    assert loaded.model == model
    assert_allclose(loaded.states("smoothed"), fit.states("smoothed"))
    assert loaded.update(new).loglik == pytest.approx(cb.mle(model, raw).loglik, abs=1e-5)
    assert len(loaded.plot().axes) == 2


@pytest.mark.slow
def test_posteriors_converge_near_the_estimate(case):
    posterior, point = cb.sample(*case, seed=1), cb.mle(*case)
    assert posterior.diagnostics.ok
    assert (abs(posterior.params - point.params) < posterior.summary()["sd"]).all()
    assert np.isfinite(posterior.states("smoothed")).all(axis=None)


@pytest.mark.slow
def test_pymc_model_has_the_same_likelihood(case):
    model, raw = case
    pymc_model, objective = model.to_pymc(raw), Objective(model, raw)
    start = {parameter.name: parameter.start for parameter in objective.layout.parameters}
    found = pymc_model.compile_logp(vars=pymc_model.observed_RVs, jacobian=False)(pymc_model.initial_point())
    assert found == pytest.approx(cb.loglik(model, raw, start))
    assert np.isfinite(pymc_model.compile_dlogp()(pymc_model.initial_point())).all()


def test_law_in_a_users_pymc_model():
    def trend(slope_variance):
        cov = [[1400.0, 0], [0, slope_variance]]
        return LinearGaussian(
            design=[[1, 0]], observation_cov=15e3, transition=[[1, 1], [0, 1]], state_cov=cov, diffuse=[0, 1]
        )

    with pm.Model() as model:
        pm.Potential("y", trend(pm.Flat("slope_variance")).logp(NILE))
    point = {"slope_variance": np.array(5.0)}
    peer = sm.tsa.UnobservedComponents(NILE, "lltrend", use_exact_diffuse=True)
    assert model.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(peer.loglike([15e3, 1400, 5]))
    slope = (peer.loglike([15e3, 1400, 5.001]) - peer.loglike([15e3, 1400, 4.999])) / 0.002
    assert model.compile_dlogp(mode="FAST_COMPILE")(point) == pytest.approx(slope, rel=1e-5)


def test_a_level_never_observed_has_no_forecast():
    fit = cb.fix(cb.LocalLevel(), [np.nan] * 3, {"level_sd": 1, "noise_sd": 1})
    with pytest.raises(cb.InputError, match="undetermined"):
        fit.forecast().var()


def test_presets():
    assert named_model("local-level") == cb.LocalLevel() and named_model("arma21") == cb.ARMA(2, 1)


@pytest.mark.shared
def test_textbook_fair_value(textbook):
    example = textbook["kalman_fair_value"]
    phi, shock, noise = example["phi"], example["state_sd"] ** 2, example["noise_sd"] ** 2
    law = LinearGaussian(
        design=1, observation_cov=noise, transition=phi, state_cov=shock, initial_cov=phi**2 + shock
    )
    mean, cov = law.moments(example["y"])
    assert np.sqrt(np.mean((mean[:, 0] - example["true_state"]) ** 2)) == pytest.approx(
        example["filtered_rmse"], abs=5e-5
    )
    assert cov[-1, 0, 0] / noise == pytest.approx(example["final_gain"], abs=5e-5)


@pytest.mark.shared
def test_textbook_filtered_means(textbook):
    example = textbook["particle_vs_kalman"]
    params = {"mean": 0} | {name: example[name] for name in ("phi", "state_sd", "noise_sd")}
    assert_allclose(
        cb.fix(NoisyAR1(), example["y"], params).states()["fair_value"], example["kalman_filtered_mean"]
    )
