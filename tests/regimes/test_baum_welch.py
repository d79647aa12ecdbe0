import numpy as np
import pytest
from numpy.testing import assert_allclose

import calibrant as cb
from calibrant.inference.laws import hidden_markov as hm

TRANSITION = np.array([[0.95, 0.05], [0.1, 0.9]])
TRUTHS = {
    "gaussian": hm.GaussianHMM(TRANSITION, [0.2, -0.5], [1.0, 3.0]),
    "student": hm.StudentHMM(TRANSITION, [0.2, -0.5], [1.0, 3.0], 5.0),
    "casino": hm.CategoricalHMM(TRANSITION, [[1 / 6] * 6, [0.1] * 5 + [0.5]]),
    "multivariate": hm.MultivariateHMM(TRANSITION, [[0.2, 0], [-0.5, 0]], [np.eye(2), [[4, 3], [3, 4]]]),
}


@pytest.mark.parametrize("name", TRUTHS)
def test_it_never_falls_and_recovers_the_truth_from_sequences_with_gaps(name):
    truth, rng = TRUTHS[name], np.random.default_rng(0)
    sequences = [truth.simulate(n, rng) for n in (4000, 1, 30, 4000)]
    for y in sequences:
        y[rng.random(y.shape) < 0.05] = np.nan
    found = hm.baum_welch(type(truth), sequences, starts=2)
    assert found.converged
    assert np.diff(found.history).min() > -1e-8
    assert found.loglik == pytest.approx(found.law.loglik(sequences)) and found.loglik > truth.loglik(
        sequences
    )
    assert_allclose(found.law.transition, TRANSITION, atol=0.04)
    law, y = found.law.checked(sequences)
    for field in truth.shapes:
        assert_allclose(getattr(law, field), getattr(truth, field), rtol=0.15, atol=0.12)
        if field != "emission":
            assert np.abs(law.log_density_gradient(y)[1][field]).max() < 0.2


@pytest.mark.parametrize(("mean", "sd"), [(0.0, [1.0, 2.0]), ([-1.0, 1.0], 1.0)])
def test_shared_fields_stay_shared_and_reach_a_stationary_point(mean, sd):
    start = hm.GaussianHMM(TRANSITION, mean, sd)
    y = start.simulate(2000, np.random.default_rng(1))
    law = hm.baum_welch(start, y, tolerance=1e-10).law
    assert np.shape(law.mean) == np.shape(mean) and np.shape(law.sd) == np.shape(sd)
    assert all(np.abs(law.log_density_gradient(y)[1][name]).max() < 0.01 for name in ("mean", "sd"))


def test_the_step_limit_is_not_convergence(sp500):
    with pytest.warns(cb.ConvergenceWarning, match="limit of 3 steps"):
        assert not hm.baum_welch(hm.GaussianHMM, sp500, max_steps=3).converged


def test_any_seed_and_unit_give_the_same_ordered_regimes(sp500):
    first = hm.baum_welch(hm.GaussianHMM, sp500, starts=3).law
    for seed, unit in enumerate((1, 100, 1e4, 1e-6), start=1):
        law = hm.baum_welch(hm.GaussianHMM, unit * sp500, starts=3, seed=seed).law
        assert_allclose(law.sd / unit, first.sd, rtol=1e-3)


def test_an_unreachable_regime_keeps_valid_parameters():
    y = np.random.default_rng(2).normal(size=100)
    law = hm.baum_welch(hm.GaussianHMM(TRANSITION, [0.0, 1e3], [1.0, 2.0]), y).law
    assert np.isfinite(law.loglik(y))
    assert_allclose(law.mean, [y.mean(), 1e3])
