import math

import numpy as np
import pytest

import calibrant as cb
from calibrant.inference.nonlinear import NonlinearModel
from tests.particles.models import PLAIN, OwnTwoFactor, OwnVolatility, TwoFactor, assert_unbiased, volatility


class BoundedErrors(OwnVolatility):
    @staticmethod
    def log_observation(p, h, y):
        return math.log(5.0 * (abs(y) < 0.1))


def test_the_same_equations_give_the_built_in_numbers(sp):
    own, built_in = (
        cb.particle_filter(model, sp[:300], PLAIN, seed=1) for model in (OwnVolatility(), volatility())
    )
    assert own.loglik == pytest.approx(built_in.loglik, abs=1e-8)
    assert np.allclose(own.history().particles, built_in.history().particles)
    assert abs(own.paths(200).mean(axis=0) - built_in.paths(200).mean(axis=0)).mean() < 0.05


def test_a_vector_state_matches_kalman(noisy):
    params = {"sd": [0.4, 0.9]}
    run = cb.particle_filter(OwnTwoFactor(), noisy[:40], params, 2000, seed=1)
    assert_unbiased(run.replicate(200), cb.loglik(TwoFactor(), noisy[:40], params))
    exact = cb.fix(TwoFactor(), noisy[:40], params).states("smoothed")
    assert abs(run.states("smoothed", paths=400)[exact.columns] - exact).to_numpy().mean() < 0.05


def test_states_and_forecasts_match_the_exact_ones(sp):
    own, exact = (cb.fix(model, sp[:200], PLAIN) for model in (OwnVolatility(particles=4000), volatility()))
    found, wanted = own.states(), exact.states()
    assert abs(found["log_variance"] - wanted["log_variance"]).mean() < 0.02
    assert abs(found["log_variance_upper"] - 2 * np.log(wanted["volatility_upper"])).mean() < 0.04
    for horizon in (1, 10):
        assert own.forecast(horizon, 1).es(0.975) == pytest.approx(
            exact.forecast(horizon, 1).es(0.975), rel=0.04
        )
    assert np.log(cb.simulate(OwnVolatility(), PLAIN, 20_000, 1) ** 2).mean() == pytest.approx(
        -9.4 - 1.27, abs=0.3
    )


def test_vanishing_weights_name_the_date(sp):
    y = sp[:60].copy()
    y.iloc[40] = 0.2
    for work in (lambda: cb.particle_filter(BoundedErrors(), y, PLAIN), lambda: cb.mle(BoundedErrors(), y)):
        with pytest.raises(cb.InputError, match=f"vanished at {y.index[40].date()}"):
            work()


def test_mistakes_in_a_declaration_are_named(sp):
    class Incomplete(NonlinearModel):
        parameters = OwnVolatility.parameters

    class WrongSize(OwnVolatility):
        initial = staticmethod(lambda p, noise: (noise, noise))

    class Unseeded(OwnVolatility):
        initial = staticmethod(lambda p: np.random.default_rng().normal())

    for model, message in [
        (Incomplete, "must define"),
        (WrongSize, "must be a number"),
        (Unseeded, "from `noise`"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            cb.particle_filter(model(), sp[:50], PLAIN)
    with pytest.raises(cb.InputError, match="bootstrap"):
        cb.particle_filter(OwnVolatility(), sp[:50], PLAIN, proposal="guided")
    with pytest.raises(cb.InputError, match="pmmh"):
        cb.sample(OwnVolatility(), sp[:50], sampler="auto")
