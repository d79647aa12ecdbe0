"""The declared models, against published answers, scikit-learn and PyMC's own GPs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peer

import calibrant as cb
from calibrant.inference.gp import GP, RBF, SKI, Inducing, Linear, Matern
from calibrant.inference.objective import Objective
from calibrant.inference.samplers.collapsed import Marginal
from calibrant.inference.supports import Real
from calibrant.models.multi_output_gp import MultiOutputGaussianProcess
from tests.gp.test_process import differences, scattered, shuffled_grid

ZERO_MEAN = cb.GaussianProcess(mean="zero")


@pytest.fixture(scope="module")
def table():
    X, y = scattered(60)
    index = pd.Index([f"row {i}" for i in range(60)])
    return pd.DataFrame(X, index, ["spot", "rate"]), pd.Series(y, index, name="price")


@pytest.fixture(scope="module")
def fit(table):
    return cb.mle(cb.GaussianProcess(kernel="rbf"), table)


def assert_objective_gradient(model, data):
    objective = Objective(model, data)
    free = 0.3 * np.random.default_rng(0).standard_normal(objective.layout.size)
    np.testing.assert_allclose(
        objective.loglik_gradient(free)[1], differences(objective.loglik, free), rtol=1e-6, atol=1e-6
    )


def stated(example, amplitude=None, length_scale=None, noise=None):
    return {
        "amplitude": amplitude or example["signal_sd"],
        "length_scale": length_scale or example["length_scale"],
        "noise": noise or example["noise_sd"],
    }


@pytest.mark.shared
def test_textbook_smile(textbook):
    example = textbook["gp_smile_zero_mean"]
    found = cb.fix(ZERO_MEAN, (example["moneyness"], example["implied_vol"]), stated(example)).predict(
        example["at"]
    )
    np.testing.assert_allclose(found["mean"], example["mean"], atol=5e-5)
    np.testing.assert_allclose(2 * found["sd"], example["two_sd"], atol=5e-5)


@pytest.mark.shared
def test_textbook_evidence(textbook):
    example = textbook["gp_evidence"]

    def evidence(length):
        return cb.loglik(ZERO_MEAN, (example["x"], example["y"]), stated(example, length_scale=float(length)))

    for length, value in example["log_evidence"].items():
        assert evidence(length) == pytest.approx(value, abs=5e-3)
    best = max(np.arange(0.05, 3, 0.05), key=evidence)
    assert best == pytest.approx(example["best_length_scale_on_a_0p05_grid"])


@pytest.mark.shared
def test_textbook_black_scholes(textbook):
    example = textbook["gp_black_scholes"]
    strike, spread = (
        example["strike"] * np.exp(-example["rate"] * example["maturity"]),
        example["vol"] * example["maturity"] ** 0.5,
    )

    def call(spot):
        d1 = np.log(spot / strike) / spread + spread / 2
        return spot * special.ndtr(d1) - strike * special.ndtr(d1 - spread), special.ndtr(d1)

    spots, at = np.linspace(*example["spot_range"], 12), np.array(example["at"])
    held = cb.fix(ZERO_MEAN, (spots, call(spots)[0]), stated(example, noise=1e-4))
    for wrt, truth, name in zip([(), 0], call(at), ["max_price_error", "max_delta_error"], strict=True):
        assert np.abs(held.predict(at, wrt=wrt)["mean"] - truth).max() == pytest.approx(
            example[name], abs=5e-6
        )


@pytest.mark.parametrize("rows", [60, 400])
def test_the_fit_is_scikit_learns(rows):
    (X, y), points = scattered(rows), scattered(9, seed=1)[0]
    ours = cb.mle(ZERO_MEAN, (X, y))
    kernel = peer.ConstantKernel() * peer.RBF([1.0, 1.0]) + peer.WhiteKernel(0.1)
    theirs = GaussianProcessRegressor(kernel, alpha=0).fit(X, y)
    assert ours.loglik == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-5)
    np.testing.assert_allclose(np.log(ours.params) * [2, 1, 1, 2], theirs.kernel_.theta, atol=5e-3)
    np.testing.assert_allclose(
        ours.predict(points, noise=True).T, theirs.predict(points, return_std=True), atol=1e-4
    )


@pytest.mark.parametrize("approximation", ["FITC", "DTC", None])
def test_pymc_agrees_at_equal_settings(approximation):
    import pymc as pm

    from calibrant.inference.gp.inducing import farthest_points

    (X, y), points = scattered(), scattered(5, seed=1)[0]
    solver = {"FITC": Inducing(9, "fitc"), "DTC": Inducing(9, "sor"), None: "exact"}[approximation]
    ours, covariance = (
        GP(Matern(), [1.5, 0.8, 2.0], X, y, 0.04, solver),
        2.25 * pm.gp.cov.Matern52(2, ls=[0.8, 2.0]),
    )
    with pm.Model() as model:
        if approximation:
            theirs, sites = (
                pm.gp.MarginalApprox(cov_func=covariance, approx=approximation),
                [farthest_points(X, 9)],
            )
        else:
            theirs, sites = pm.gp.Marginal(cov_func=covariance), []
        theirs.marginal_likelihood("y", X, *sites, y, sigma=0.2, jitter=0.0)
        mean, variance = (
            theirs._predict_at(points, diag=True, jitter=0.0)
            if not sites
            else theirs._build_conditional(
                points, False, True, X, sites[0], y, 0.2, covariance, theirs.mean_func, 0.0
            )
        )
    evidence, mean, variance = (part.eval(mode="FAST_COMPILE") for part in (model.logp(), mean, variance))
    assert ours.log_density == pytest.approx(evidence, abs=1e-6)
    np.testing.assert_allclose(ours.predict(points), [mean, np.sqrt(variance)], atol=1e-7)


def test_predictions_keep_order_and_labels(fit, table):
    shuffled = table[0].sample(frac=1, random_state=0)[["rate", "spot"]].assign(unused="text")
    found = fit.predict(shuffled)
    assert list(found.columns) == ["mean", "sd"]
    pd.testing.assert_frame_equal(found, fit.predict(table[0]).loc[shuffled.index])
    assert list(fit.params.index) == [
        "amplitude",
        "length_scale[spot]",
        "length_scale[rate]",
        "noise",
        "mean",
    ]
    assert "Solver: exact." in fit.notes
    assert np.isfinite(fit.robust_std_errors).all()
    assert fit.predict(table[0].iloc[:0]).empty


@pytest.mark.parametrize("unit", [1e-8, 1e4])
def test_the_fit_is_the_same_in_any_unit(fit, table, unit):
    X, y = table[0] * [unit, 1 / unit] + [50 * unit, 0], unit * (table[1] + 100)
    scaled = cb.mle(fit.model, (X, y))
    assert scaled.loglik + len(y) * np.log(unit) == pytest.approx(fit.loglik, abs=1e-6)
    np.testing.assert_allclose(scaled.predict(X) / unit - [100, 0], fit.predict(table[0]), atol=1e-6)


def test_missing_rows_are_skipped_and_updates_add_rows(fit, table):
    X, y = table
    early = cb.mle(fit.model, (X[:50], y[:50]))
    holed = Objective(fit.model, (X, y.where(np.arange(60) < 50)))
    terms = holed.law(early.values_at(0)).log_density_terms(holed.data.y)
    assert (terms.sum(), *terms[50:]) == pytest.approx((early.loglik, *[0] * 10))
    assert early.update((X[50:], y[50:])).loglik == pytest.approx(fit.loglik, abs=1e-5)


def test_trends_known_noise_and_saving(table, tmp_path):
    model = cb.GaussianProcess(Linear(columns=(1,)) + Matern(), mean="linear", solver=Inducing(30))
    X, y = table
    data = X, y.mask(np.arange(60) == 3), np.linspace(0.01, 0.1, 60)
    assert_objective_gradient(model, data)
    fit = cb.mle(model, data)
    loaded = cb.load(fit.save(tmp_path / "gp.nc"))
    assert loaded.model == model
    assert "Solver: fitc." in loaded.notes
    pd.testing.assert_frame_equal(loaded.predict(X, level=0.9), fit.predict(X, level=0.9))
    slopes = differences(lambda shift: fit.predict(X + shift)["mean"], np.zeros(2))
    np.testing.assert_allclose(fit.predict(X, wrt="rate")["mean"], slopes[1], atol=1e-6)


def test_a_mean_function_of_ones_own():
    @dataclass(frozen=True)
    class Bowl(cb.GaussianProcess):
        def mean_parameters(self, data):
            return [cb.Parameter("bend", Real(), cb.Prior("Normal", mu=0, sigma=5), 1.0)]

        def mean_function(self, p, x):
            return p["bend"] * x[:, 0] ** 2

    x = np.linspace(-3, 3, 50)
    fit = cb.mle(
        Bowl(), (x, 2 * x**2 + 0.3 * np.sin(5 * x) + 0.02 * np.random.default_rng(0).standard_normal(50))
    )
    assert fit.predict([30.0], wrt=(0, 0))["mean"].item() == pytest.approx(4, abs=0.1)


def test_periods_are_found():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 3650, 150))
    y = np.exp(np.sin(2 * np.pi * t / 365)) + t / 1000 + 0.1 * rng.standard_normal(150)
    assert cb.mle(cb.GaussianProcess("linear + periodic"), (t, y)).params["periodic_period"] == pytest.approx(
        365, abs=1
    )


def test_grids_and_interpolation_reach_the_exact_maximum():
    X, y = shuffled_grid(14, 12)
    exact, grid, interpolated = (
        cb.mle(cb.GaussianProcess(solver=solver), (X, y)) for solver in ("exact", "auto", SKI(40))
    )
    assert (grid.notes[0], interpolated.notes[0]) == ("Solver: kronecker.", "Solver: ski.")
    assert grid.loglik == pytest.approx(exact.loglik, abs=1e-6)
    assert interpolated.loglik == pytest.approx(exact.loglik, abs=1e-2)
    np.testing.assert_allclose(grid.robust_std_errors, exact.robust_std_errors, rtol=0.01)


def test_prior_and_posterior_paths(fit, table):
    points = table[0][:3] + 0.3
    paths, band = fit.model.draw(fit, points, 20_000, seed=1), fit.predict(points)
    np.testing.assert_allclose((paths.mean(axis=0) - band["mean"]) / band["sd"], 0, atol=0.03)
    np.testing.assert_allclose(paths.std(axis=0), band["sd"], rtol=0.03)
    prior = fit.model.draw(fit, points, 20_000, seed=1, prior=True)
    np.testing.assert_allclose(prior.std(axis=0), fit.params["amplitude"], rtol=0.03)
    law, rng = fit.laws(1)[0], np.random.default_rng(0)
    whitened = [
        2 * (law.log_density(np.full(60, law.mean)) - law.log_density(law.simulate(60, rng)))
        for _ in range(300)
    ]
    assert stats.kstest(whitened, stats.chi2(60).cdf).pvalue > 0.01


def test_the_posterior_matches_quadrature_and_widens_the_band():
    x, y = scattered(12, 1)
    held = {"amplitude": 1.0, "noise": 0.1, "mean": 0.0}
    model, lengths = cb.GaussianProcess(fixed=held), np.geomspace(0.02, 20, 400)
    processes = [GP(RBF(), [1.0, length], x, y, 0.01) for length in lengths]
    weights = special.softmax(
        [gp.log_density for gp in processes] + stats.norm.logpdf(np.log(lengths / x.std()), 0, 1.5)
    )
    means, sds = np.array([gp.predict(2.5) for gp in processes])[..., 0].T
    posterior, point = cb.sample(model, (x, y), draws=1000, seed=1, cores=1), cb.mle(model, (x, y))
    assert posterior.params["length_scale"] == pytest.approx(weights @ lengths, rel=0.02)
    band = posterior.predict([2.5], draws=1000).iloc[0]
    assert band["mean"] == pytest.approx(weights @ means, abs=0.02)
    assert band["sd"] == pytest.approx(
        np.sqrt(weights @ (sds**2 + means**2) - (weights @ means) ** 2), rel=0.03
    )
    assert band["sd"] > point.predict([2.5])["sd"].item()
    assert len(model.plot(point, posterior).axes[0].collections) == 2


def test_the_pymc_model_has_the_same_likelihood(fit, table):
    model = fit.model.to_pymc(table)
    values = {
        model.rvs_to_values[model[name]].name: fit.free[place].squeeze()
        for name, place in fit.layout.slices.items()
    }
    likelihood = model.compile_fn(
        model.logp(vars=model.observed_RVs), inputs=model.value_vars, mode="FAST_COMPILE"
    )
    assert likelihood(values) == pytest.approx(fit.loglik)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.arange(30.0), r"\(X, y\)"),
        ((np.arange(5.0), np.arange(6.0)), "one value"),
        ((np.arange(5.0), np.ones(5)), "constant"),
        ((np.arange(3.0), [1, np.inf, 2]), "infinite"),
        ((np.arange(3.0), [1, 3, 2], [1, -1, 1]), "not negative"),
        ((pd.Series([1, 2, 3]), pd.Series([1, 3, 2], [2, 1, 0])), "indexes"),
        ((pd.date_range("2020", periods=3), [1, 3, 2]), "dates"),
        (([90, 100, 100, 100 + 1e-10], [1, 2, 2, 3]), "same input"),
        ((np.arange(200_000.0), np.arange(200_000.0)), 'solver="ski"'),
    ],
)
def test_refusals(data, message):
    with pytest.raises(cb.InputError, match=message):
        cb.mle(cb.GaussianProcess(noise=False), data)


@pytest.fixture(scope="module")
def book():
    rng, x = np.random.default_rng(0), np.linspace(0, 6, 40)
    truth = pd.DataFrame({"call": np.sin(2 * x), "put": 5 - 30 * np.sin(2 * x), "swap": np.cos(1.5 * x)})
    return x, truth, truth + [0.05, 1.5, 0.05] * rng.standard_normal((40, 3))


@pytest.mark.parametrize("holes", [False, True])
def test_several_outputs_match_the_dense_gaussian(book, holes):
    x, _, Y = book
    Y, model = Y.mask(holes & (np.arange(120).reshape(40, 3) % 7 == 0)), MultiOutputGaussianProcess()
    scale, noise, mean, weights = np.array([[1, 20, 2], [0.1, 2, 0.2], [0, 5, 1], [30, 1, -2]])
    params = {
        "length_scale": 0.8,
        "scale": scale,
        "partial_correlation": [-0.8, 0.6, 0.5],
        "noise": noise,
        "mean": mean,
    }
    last = -0.8 * 0.6 + 0.5 * 0.6 * 0.8
    tasks = np.outer(scale, scale) * [[1, -0.8, 0.6], [-0.8, 1, last], [0.6, last, 1]]
    seen, residual, at = Y.notna().to_numpy().ravel(), (Y - mean).to_numpy().ravel(), np.array([[0.3], [6.5]])
    K = (np.kron(peer.RBF(0.8)(x[:, None]), tasks) + np.diag(np.tile(noise**2, 40)))[np.ix_(seen, seen)]
    assert cb.loglik(model, (x, Y), params) == pytest.approx(
        stats.multivariate_normal(cov=K).logpdf(residual[seen])
    )
    cross = np.kron(peer.RBF(0.8)(at, x[:, None]), weights @ tasks)[:, seen]
    gain, found = np.linalg.solve(K, cross.T).T, cb.fix(model, (x, Y), params).predict(at, weights=weights)
    np.testing.assert_allclose(found["mean"], weights @ mean + gain @ residual[seen])
    np.testing.assert_allclose(found["sd"] ** 2, weights @ tasks @ weights - (gain * cross).sum(axis=1))
    assert_objective_gradient(model, (x, Y))


def test_an_output_borrows_from_the_others(book, tmp_path):
    x, truth, Y = book
    fit = cb.mle(MultiOutputGaussianProcess(), (x, Y.assign(put=Y["put"].where(x < 3))))
    found = cb.load(fit.save(tmp_path / "book.nc")).predict(x, level=0.9)
    assert np.abs(found["mean"] - truth)["put"].max() < 4
    assert (np.abs(found["mean"] - truth) < 4 * found["sd"]).all(axis=None)
    hedged = fit.predict([9.0], weights={"call": 30, "put": 1})["sd"].item()
    assert hedged < 0.1 * fit.predict([9.0])["sd"]["put"].item()
    assert fit.model.task_covariance(fit).loc["call", "put"] < 0
    assert cb.simulate(fit.model, fit.params, like=(x, Y), seed=1).shape == (40, 3)
    assert len(fit.plot().axes) == 3


@pytest.mark.parametrize(
    ("rows", "outputs", "holes"), [(12, 3, False), (12, 3, True), (210, 2, False), (6, 7, False)]
)
def test_integrated_means_match_the_dense_gaussian(rows, outputs, holes):
    rng, (x, y) = np.random.default_rng(0), scattered(rows, 1)
    Y = y[:, None] + rng.standard_normal((rows, outputs))
    Y[::5, 1] = np.nan if holes else Y[::5, 1]
    joint, sd = Objective(MultiOutputGaussianProcess(), (x, Y)), rng.uniform(1, 2, outputs)
    marginal, seen = Marginal(joint, np.ones(outputs), sd), ~np.isnan(Y.ravel())
    free = 0.3 * rng.standard_normal(marginal.layout.size)
    law = marginal.law(values := marginal.layout.constrain(free))
    K = np.kron(peer.RBF(values["length_scale"])(x), law.tasks) + np.diag(np.tile(law.noise**2, rows))
    design, residual = np.tile(np.diag(sd**2), (rows, 1))[seen], Y.ravel()[seen] - 1
    K = K[np.ix_(seen, seen)] + design / sd**2 @ design.T
    assert marginal.loglik(free) == pytest.approx(stats.multivariate_normal(cov=K).logpdf(residual), abs=1e-8)
    np.testing.assert_allclose(
        marginal.loglik_gradient(free)[1], differences(marginal.loglik, free), atol=1e-6
    )

    means, logliks = law.draw_means(Y, np.vstack([np.zeros(outputs), np.eye(outputs)]))
    gain, root = np.linalg.solve(K, design).T, means[1:] - means[0]
    np.testing.assert_allclose(means[0], 1 + gain @ residual)
    np.testing.assert_allclose(root.T @ root, np.diag(sd**2) - gain @ design, atol=1e-10)
    np.testing.assert_allclose(logliks, [joint.loglik_at(values | {"mean": mean}) for mean in means])

    given, cross = (
        joint.law(values),
        np.kron(peer.RBF(values["length_scale"])([[2.5]], x), law.tasks)[:, seen],
    )
    gain = np.linalg.solve(K - design / sd**2 @ design.T, cross.T).T
    found = given.predict(Y, 2.5 - x.mean(axis=0, keepdims=True), np.eye(outputs))
    np.testing.assert_allclose(found[0][0], 1 + gain @ residual)
    np.testing.assert_allclose(found[1][0] ** 2, (law.tasks - gain @ cross.T).diagonal())


def test_the_collapsed_posterior_matches_weighted_draws_from_the_prior():
    rng, count, (x, y) = np.random.default_rng(0), 100_000, scattered(4, 1)
    Y = y[:, None] + rng.standard_normal((4, 2))
    level, sd = Y.mean(axis=0), Y.std(axis=0)
    length, scale = (unit * rng.lognormal(0, 1.5, (count, len(unit))) for unit in (x.std(axis=0), sd))
    noise, mean = np.abs(rng.normal(0, sd, (count, 2))), rng.normal(level, 3 * sd, (count, 2))
    correlation = rng.uniform(-1, 1, (count, 1))
    tasks = scale[:, None] * scale[..., None] * np.where(np.eye(2), 1.0, correlation[..., None])
    K = np.einsum("nij,nst->nisjt", np.exp(-(((x - x.T) / length[..., None]) ** 2) / 2), tasks)
    K = K.reshape(count, 8, 8) + np.tile(noise**2, 4)[..., None] * np.eye(8)
    residual = (Y - mean[:, None]).reshape(count, 8, 1)
    deviance = np.linalg.slogdet(K)[1] + (residual * np.linalg.solve(K, residual)).sum(axis=(1, 2))
    weights, prior = special.softmax(-deviance / 2), np.hstack([length, scale, correlation, noise, mean])

    posterior = cb.sample(MultiOutputGaussianProcess(), (x, Y), seed=1, cores=1)
    for share in (0.1, 0.5, 0.9):
        np.testing.assert_allclose(
            weights @ (prior < posterior.flat_draws.quantile(share).values), share, atol=0.05
        )
    assert posterior.logliks[7] == pytest.approx(posterior.objective.loglik_at(posterior.values_at(7)))


def test_the_collapsed_sampler_refuses_other_models(table):
    with pytest.raises(cb.InputError, match="multi-output"):
        cb.sample(cb.GaussianProcess(), table, sampler="collapsed")
