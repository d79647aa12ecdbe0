import json

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant.inference.kernels.resampling import SYSTEMATIC
from calibrant.inference.particle_mle import particle_profile
from calibrant.inference.particle_objective import Engine, ParticleObjective
from calibrant.plots.style import to_png
from tests.particles.models import (
    VARIANTS,
    OwnTwoFactor,
    OwnVolatility,
    TwoFactor,
    assert_same_posterior,
    volatility,
)

pytestmark = pytest.mark.filterwarnings("ignore::calibrant.ConvergenceWarning")
slow = pytest.mark.slow
SAMPLERS = [
    {"sampler": "pmmh"},
    {"sampler": "pmmh", "moves": "random_walk"},
    {"sampler": "particle_gibbs", "thin": 1},
]


def assert_same_estimate(found, exact):
    assert found.diagnostics.ok
    assert (abs(found.params - exact.params) < 0.2 * exact.std_errors).all()
    assert found.std_errors.to_numpy() == pytest.approx(exact.std_errors.to_numpy(), rel=0.15)
    assert found.robust_std_errors.to_numpy() == pytest.approx(exact.robust_std_errors.to_numpy(), rel=0.2)


@pytest.fixture(scope="module")
def point(sp):
    return cb.mle(volatility(), sp[:1000], engine="particle")


def test_the_particle_mle_is_the_exact_one_and_survives_a_file(sp, point, tmp_path):
    assert_same_estimate(point, cb.mle(volatility(), sp[:1000]))
    loaded = cb.load(point.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(loaded.summary(), point.summary())
    assert loaded.update(sp[1000:1002]).record["engine"] == "particle"


@slow
def test_the_particle_mle_is_the_same_in_percent(sp, point):
    scaled = cb.mle(volatility(), 100 * sp[:1000], engine="particle")
    assert (abs(scaled.params - [2 * np.log(100), 0, 0] - point.params) < 0.02 * point.std_errors).all()


def largest_jump(objective, free):
    """Zoom in on the step that differs most from its neighbours: a jump stays, and a kink fades."""
    shifts = np.linspace(0, 1e-3, 40)
    for _ in range(6):
        steps = np.diff([objective.loglik(free + shift) for shift in shifts])
        worst = np.abs(steps - np.median(steps)).argmax()
        shifts = np.linspace(shifts[worst], shifts[worst + 1], 20)
    return abs(steps[worst])


@pytest.mark.parametrize("proposal", ["bootstrap", "guided"])
@pytest.mark.parametrize(("name", "change"), [("svtl", {}), ("svlj", {}), ("svlj", {"jump_scale": 1e-6})])
def test_the_surface_has_no_jumps(sp, name, change, proposal):
    objective = ParticleObjective(volatility(name), sp[:200], Engine(100, proposal, seed=1, common=True))
    free = objective.layout.unconstrain(objective.layout.read(VARIANTS[name] | change))
    objective = objective.near(free)

    def largest_step(width):
        return np.abs(np.diff([objective.loglik(free + shift) for shift in np.linspace(0, width, 200)])).max()

    assert largest_step(0.1) < 0.03 and largest_step(1e-3) < 3e-4
    assert largest_jump(objective, free) < 1e-8
    assert largest_jump(objective.changed(scheme=SYSTEMATIC), free) > 1e-5


def test_the_guide_follows_jumps_under_strong_leverage(sp):
    """At the exact MLE: little of a step is its own noise, and jumps have one size."""
    model, y = volatility("svlj"), sp[:1000]
    dynamics = {"mu": -8.6, "phi": 0.975, "sigma": 0.193, "rho": -0.962}
    params = dynamics | {"jump_prob": 0.113, "jump_mean": -0.01, "jump_scale": 1e-6}
    objective = ParticleObjective(model, y, Engine(256, "guided", seed=1, common=True))
    free = objective.layout.unconstrain(objective.layout.read(params))
    assert objective.near(free).loglik(free) == pytest.approx(cb.loglik(model, y, params), abs=0.06)
    assert cb.particle_filter(model, y, params, proposal="guided", seed=1).std_error < 0.15


@pytest.mark.parametrize("proposal", [None, "bootstrap"])
def test_the_particle_mle_of_a_linear_model_is_kalmans(noisy, proposal):
    found = cb.mle(cb.LocalLevel(), noisy, engine="particle", proposal=proposal)
    assert_same_estimate(found, cb.mle(cb.LocalLevel(), noisy))


def test_too_noisy_a_likelihood_fails_the_fit(sp):
    levels = sp[2300:2500].cumsum()
    with pytest.warns(cb.ConvergenceWarning, match="more particles"):
        found = cb.mle(cb.LocalLevel(), levels, engine="particle", proposal="bootstrap", particles=32)
    assert not found.diagnostics.ok


@slow
@pytest.mark.parametrize("name", ["svl", "svtl", "svlj"])
def test_the_particle_mle_through_two_crashes(sp, name):
    found = cb.mle(volatility(name), sp[:2500], engine="particle", seed=2)
    assert_same_estimate(found, cb.mle(volatility(name), sp[:2500]))


def test_the_profile_is_smooth_only_under_continuous_resampling(point):
    profile = particle_profile(point, "sigma", np.linspace(0.11, 0.12, 30))
    roughness = profile.table.diff().diff().std()
    assert roughness["exact"] < roughness["continuous"] < 0.05 * roughness["ordinary"]
    assert len(to_png(profile.plot())) > 10_000
    with pytest.raises(cb.InputError, match="parameter"):
        particle_profile(point, "nu")


@slow
def test_the_mle_of_users_models(sp):
    assert_same_estimate(cb.mle(OwnVolatility(), sp[:1000]), cb.mle(volatility(), sp[:1000]))
    y = cb.simulate(TwoFactor(), {"sd": [0.4, 0.8]}, 200, seed=1)
    vector = cb.mle(OwnTwoFactor(), y)
    assert_same_estimate(vector, cb.mle(TwoFactor(), y))
    assert any("vector state" in note for note in vector.notes)


@pytest.mark.parametrize("options", [SAMPLERS[0], pytest.param(SAMPLERS[1], marks=slow), SAMPLERS[2]])
def test_samplers_match_the_exact_posterior(sp, options):
    model, y = volatility("svl", fixed={"phi": 0.95}), sp[:100]
    found = cb.sample(model, y, 200, cores=1, seed=1, **options)
    assert_same_posterior(found, cb.sample(model, y, 500, seed=1).summary().drop("phi"))


@slow
@pytest.mark.parametrize("options", SAMPLERS)
def test_samplers_repeat_on_any_cores(sp, options):
    one, two = (cb.sample(volatility(), sp[:30], 10, 2, cores, 1, **options) for cores in (1, 2))
    assert one.flat_draws.equals(two.flat_draws)


@slow
@pytest.mark.parametrize("sampler", ["pmmh", "particle_gibbs"])
@pytest.mark.parametrize(("model", "exact"), [(OwnTwoFactor(), TwoFactor()), (cb.LocalLevel(),) * 2])
def test_samplers_match_kalman(noisy, sampler, model, exact):
    options = {"proposal": "bootstrap"} if sampler == "pmmh" else {}
    found = cb.sample(model, noisy, seed=1, sampler=sampler, **options)
    assert_same_posterior(found, cb.sample(exact, noisy, seed=1).summary())


@slow
@pytest.mark.parametrize("name", ["svtl", "svlj"])
def test_particle_gibbs_with_random_shocks(sp, name):
    found = cb.sample(volatility(name), sp[2300:2600], seed=1, sampler="particle_gibbs")
    assert_same_posterior(found, cb.sample(volatility(name), sp[2300:2600], seed=1).summary())


@slow
@pytest.mark.shared
@pytest.mark.parametrize("name", ["sv", "svt", "svl"])
@pytest.mark.parametrize("method", ["mle", "pmmh", "particle_gibbs", "update"])
def test_reference_answers(shared, sp, name, method):
    reference = json.loads((shared / "reference" / "stochastic_volatility.json").read_text())["sp500"][name]
    table = pd.DataFrame({key: value for key, value in reference.items() if isinstance(value, dict)})
    model = volatility(name, priors={"mu": cb.Prior("Normal", mu=-9.0, sigma=3.0)})
    if method == "mle":
        assert (abs(cb.mle(model, sp, engine="particle").params - table["mle"]) < 0.2 * table["mle_se"]).all()
        return
    if method == "update":
        found = cb.sample(model, sp[:4000], seed=1).update(sp[4000:])
    else:
        found = cb.sample(model, sp, seed=1, sampler=method)
    assert found.diagnostics.ok
    wanted = {"mean": table["posterior_mean"], "sd": table["posterior_sd"], "ess_bulk": 750}
    assert_same_posterior(found, pd.DataFrame(wanted))
