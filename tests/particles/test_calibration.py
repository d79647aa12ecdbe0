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


@pytest.mark.parametrize("name", ["svtl", "svlj"])
def test_continuous_resampling_removes_the_jumps(sp, name):
    objective = ParticleObjective(volatility(name), sp[:200], Engine(100, "bootstrap", seed=1, period=1))
    free = objective.layout.unconstrain(objective.layout.read(VARIANTS[name]))

    def largest_step(objective, width):
        return np.abs(np.diff([objective.loglik(free + shift) for shift in np.linspace(0, width, 200)])).max()

    assert largest_step(objective, 1e-3) < 0.03 * largest_step(objective, 0.1) < 1e-3
    # Weights gathered over several dates differ between particles that cross, which leaves a trace.
    ordinary = largest_step(objective.changed(scheme=SYSTEMATIC), 1e-3)
    for proposal in ("bootstrap", "guided"):
        assert largest_step(objective.changed(proposal=proposal).near(free), 1e-3) < 0.01 * ordinary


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
    found = cb.sample(model, noisy, seed=1, sampler=sampler)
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
