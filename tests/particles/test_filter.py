import tracemalloc

import numpy as np
import pytest

import calibrant as cb
from calibrant.inference.kernels.particle_paths import renew_path
from calibrant.inference.particle_dynamics import bootstrap
from calibrant.inference.particle_filter import DegeneracyWarning
from calibrant.models.noisy_ar import NoisyAR1
from calibrant.models.time_varying_beta import TimeVaryingBeta
from calibrant.plots.style import to_png
from tests.particles.models import NOISY, PLAIN, VARIANTS, TwoFactor, assert_unbiased, volatility
from tests.toy import NormalReturns

pytestmark = pytest.mark.filterwarnings("ignore::calibrant.inference.particle_filter.DegeneracyWarning")


def with_gaps(y):
    y = np.array(y)
    y[[0, 20, 21, 22, 23, 24, -1]] = np.nan
    return y


@pytest.mark.parametrize("resampling", ["multinomial", "systematic", "stratified", "residual"])
@pytest.mark.parametrize("threshold", ["never", 0.5, "always"])
def test_the_mean_likelihood_is_kalmans(noisy, resampling, threshold):
    run = cb.particle_filter(
        NoisyAR1(), noisy[:10], NOISY, 50, seed=1, resampling=resampling, threshold=threshold
    )
    assert_unbiased(run.replicate(4000), cb.loglik(NoisyAR1(), noisy[:10], NOISY))


def test_filtered_means_converge_at_the_square_root_rate(noisy):
    exact, counts = cb.fix(NoisyAR1(), noisy, NOISY).states()["fair_value"], [100, 1000, 10_000]

    def gap(count, seed):
        return abs(
            cb.particle_filter(NoisyAR1(), noisy, NOISY, count, seed=seed).states()["fair_value"] - exact
        )

    gaps = [np.mean([gap(count, seed) for seed in range(4)]) for count in counts]
    assert np.polyfit(np.log(counts), np.log(gaps), 1)[0] == pytest.approx(-0.5, abs=0.07)


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (cb.LocalLevel(), {"level_sd": 0.5, "noise_sd": 1.0}),
        (cb.ARMA(2, 1), {"mean": 0.0, "ar": [0.5, 0.2], "ma": [0.3], "sigma": 1.3}),
        (TimeVaryingBeta(), {"alpha": 0.1, "beta_sd": 0.2, "noise_sd": 1.5}),
        (TwoFactor(), {"sd": [0.5, 1.0]}),
    ],
)
def test_flat_starts_exact_observations_inputs_and_vectors(noisy, model, params):
    data = with_gaps(noisy[:50] - noisy[:50].mean()) + 1e7 * isinstance(model, cb.LocalLevel)
    if isinstance(model, TimeVaryingBeta):
        data = (np.append([0, 0, 0], np.random.default_rng(1).standard_normal(47)), data)
    exact = cb.loglik(model, data, params)
    assert_unbiased(cb.particle_filter(model, data, params, 200, seed=1).replicate(500), exact)
    assert cb.particle_filter(model, data, params, 10, "guided").loglik == pytest.approx(exact, abs=1e-8)
    found, wanted = (
        cb.particle_filter(model, data, params, 20_000, seed=1).states(),
        cb.fix(model, data, params).states(),
    )
    name = wanted.columns[0]
    assert found[name].to_numpy() == pytest.approx(wanted[name].to_numpy(), abs=0.1, nan_ok=True)


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("proposal", ["bootstrap", "guided"])
def test_volatility_matches_the_grid_filter(sp, name, proposal):
    y = with_gaps(sp[2400:2500])
    run = cb.particle_filter(volatility(name), y, VARIANTS[name], 500, proposal, seed=1)
    assert_unbiased(run.replicate(300), cb.loglik(volatility(name), y, VARIANTS[name]))


@pytest.mark.parametrize("name", ["svtl", "svlj"])
@pytest.mark.parametrize("kind", ["predicted", "filtered", "smoothed"])
def test_states_match_the_grid_filter_through_a_crash(sp, name, kind):
    y = with_gaps(sp[2400:2470])
    found = cb.particle_filter(volatility(name), y, VARIANTS[name], 5000, seed=1).states(kind, paths=400)
    exact = cb.fix(volatility(name), y, VARIANTS[name]).states(kind)
    for column in ("volatility", "volatility_lower", "volatility_upper", "log_variance_sd"):
        assert abs(found[column] / exact[column] - 1).mean() < 0.04


@pytest.mark.parametrize("name", ["svtl", "svlj"])
def test_the_conditional_filter_draws_exact_paths_through_a_crash(sp, name):
    fit = cb.fix(volatility(name), with_gaps(sp[2400:2470]), VARIANTS[name])
    program, path, paths = (
        bootstrap(fit.laws(1)[0], fit.data.y).program(linked=True),
        np.full((70, 1), -8.0),
        [],
    )
    for key in np.random.default_rng(1).integers(2**63, size=4000):
        renew_path(program, 32, key, path)
        paths.append(path[:, 0].copy())
    exact = fit.states("smoothed")
    assert abs(np.mean(paths[100:], axis=0) - exact["log_variance"]).mean() < 0.02
    assert abs(np.std(paths[100:], axis=0) - exact["log_variance_sd"]).mean() < 0.02


def test_the_guided_filter_is_precise_and_knows_its_error(sp):
    run = cb.particle_filter(volatility(), sp, PLAIN, proposal="guided", seed=1)
    assert 0.02 < run.std_error < 0.1
    assert run.loglik == pytest.approx(cb.loglik(volatility(), sp, PLAIN), abs=4 * run.std_error)


@pytest.mark.parametrize(
    "change",
    [
        {"sigma": 0.0},
        {"sigma": 1e-7},
        {"phi": 0.9999},
        {"phi": -0.5},
        {"mu": -14.0},
        {"sigma": 1.5},
        {"rho": -0.99},
    ],
)
def test_the_guided_filter_at_the_edges(sp, change):
    params = VARIANTS["svl"] | change
    run = cb.particle_filter(volatility("svl"), sp[:300], params, proposal="guided", seed=1)
    assert run.loglik == pytest.approx(cb.loglik(volatility("svl"), sp[:300], params), abs=0.5)


@pytest.mark.parametrize("proposal", ["bootstrap", "guided"])
def test_units_and_seeds(sp, proposal):
    def loglik(unit, seed):
        params = PLAIN | {"mu": PLAIN["mu"] + 2 * np.log(unit)}
        return cb.particle_filter(
            volatility(), unit * sp[:200], params, 333, proposal, seed
        ).loglik + 200 * np.log(unit)

    assert loglik(1, 1) == loglik(1, 1) != loglik(1, 2)
    assert loglik(1e4, 1) == pytest.approx(loglik(1, 1), abs=1e-6)


def test_a_crash_changes_no_earlier_date_and_is_warned_of(sp):
    calm = sp[1800:2000]
    crashed = calm.where(calm.index < calm.index[-1], -0.08)
    with pytest.warns(DegeneracyWarning, match=str(calm.index[-1].date())):
        after = cb.particle_filter(volatility(), crashed, PLAIN, seed=1)
    before = cb.particle_filter(volatility(), calm, PLAIN, seed=1)
    assert after.states()[:-1].equals(before.states()[:-1]) and after.ess[:-1].equals(before.ess[:-1])


def test_history_quantiles_paths_and_plot_agree(sp):
    run = cb.particle_filter(volatility(), sp[:40], PLAIN, 300, seed=1)
    particles, weights = run.history()
    assert 1 / (weights**2).sum(axis=1) == pytest.approx(run.ess.to_numpy())
    wanted = np.quantile(particles[..., 0], 0.1234, axis=1, weights=weights, method="inverted_cdf")
    assert run.quantiles([0.9, 0.1234])["log_variance", 0.1234].to_numpy() == pytest.approx(wanted)
    assert run.paths(200).mean(axis=0) == pytest.approx(run.states("smoothed")["log_variance"].to_numpy())
    assert len(to_png(run.plot())) > 10_000


def test_memory_does_not_grow_with_dates_times_particles(sp):
    cb.particle_filter(volatility(), sp[:30], PLAIN).states()
    tracemalloc.start()
    cb.particle_filter(volatility(), sp[:1000], PLAIN, 10_000, seed=1).states()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * 2 * 1000 * 10_000


@pytest.mark.parametrize(
    "options",
    [
        {"particles": 0},
        {"particles": 10**9},
        {"particles": 2.5},
        {"proposal": "best"},
        {"resampling": "continuous"},
        {"threshold": 2},
        {"threshold": "often"},
        {"seed": -1},
    ],
)
def test_bad_options_are_refused(sp, options):
    with pytest.raises(cb.InputError, match=next(iter(options))):
        cb.particle_filter(volatility(), sp[:50], PLAIN, **options)


def test_what_particles_cannot_do_is_refused(sp):
    with pytest.raises(cb.InputError, match="exact without them"):
        cb.particle_filter(NormalReturns(), sp[:50], {"mean": 0, "sd": 0.01})
    with pytest.raises(cb.InputError, match="density of the state's steps"):
        cb.particle_filter(volatility(), sp[:50], PLAIN | {"sigma": 0.0}).paths()
    with pytest.raises(cb.InputError, match="history"):
        cb.particle_filter(volatility(), sp, PLAIN, 30_000).history()


@pytest.mark.shared
def test_textbook_gaps_from_kalman(textbook):
    example = textbook["particle_vs_kalman"]
    params = {"mean": 0.0} | {name: example[name] for name in ("phi", "state_sd", "noise_sd")}
    for count, typical in example["typical_gap"].items():
        means = cb.particle_filter(NoisyAR1(), example["y"], params, int(count), seed=1).states()[
            "fair_value"
        ]
        assert abs(means - example["kalman_filtered_mean"]).mean() == pytest.approx(typical, rel=0.35)


@pytest.mark.shared
def test_textbook_volatility_filter(textbook):
    example = textbook["sv_filter"]
    params = {name: example[name] for name in PLAIN}
    means = cb.particle_filter(volatility(), example["y"], params, 2000, seed=1).states()["log_variance"]
    error = np.sqrt(((means - example["true_log_variance"]) ** 2).mean())
    assert error == pytest.approx(example["typical_filtered_rmse"], abs=0.01)
    assert cb.particle_filter(volatility(), example["y"], params, 2000, seed=1, threshold=0).ess.iloc[-1] < 3
