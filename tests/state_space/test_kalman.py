"""The law on plain arrays, against the dense joint Gaussian."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import calibrant as cb
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from tests.state_space.dense import SYSTEM, Dense, random_law

SHAPES = [(1, 1), (1, 1), (1, 2), (2, 1), (3, 2), (2, 4), (5, 4), (9, 9)]


@st.composite
def cases(draw, n=9):
    m, p = draw(st.sampled_from(SHAPES))
    return random_law(
        np.random.default_rng(draw(st.integers(0, 10**6))),
        m,
        p,
        n,
        varying=draw(st.sets(st.sampled_from(SYSTEM))),
        diffuse=tuple(draw(st.sets(st.integers(0, m - 1)))),
        stationary=draw(st.booleans()),
        singular=draw(st.booleans()),
    )


def until(y, t):
    return np.where(np.arange(len(y))[:, None] < t, y, np.nan)


def assert_gradient(law, y, rng, tolerance=1e-6):
    """Against central differences along a random direction in each field, which keeps a covariance's rank."""
    value, gradient = law.log_density_gradient(y)
    assert value == pytest.approx(law.log_density(y), rel=1e-12)
    for name, slope in gradient.items():
        field = getattr(law, name)
        assert np.shape(slope) == np.shape(field)
        direction = rng.normal(size=np.shape(field))

        def moved(size, name=name, field=field, direction=direction):
            if name.endswith("cov") and np.ndim(field):
                stretch = np.eye(field.shape[-1]) + size * direction
                return stretch @ field @ stretch.mT
            return field * (1 + size * direction) if name.endswith("cov") else field + size * direction

        up, down = (replace(law, **{name: moved(size)}).log_density(y) for size in (1e-6, -1e-6))
        expected = np.sum(slope * (moved(1e-6) - moved(-1e-6))) / 2e-6
        assert (up - down) / 2e-6 == pytest.approx(
            expected, rel=tolerance, abs=tolerance * (1 + abs(value))
        ), name


@settings(max_examples=150)
@given(cases())
def test_likelihood_and_smoother_match_the_dense_gaussian(case):
    law, y = case
    dense = Dense(law, len(y))
    assume(exact := dense.given(y))
    loglik, mean, cov = exact
    assert law.log_density(y) == pytest.approx(loglik, rel=1e-9)
    assert law.log_density_terms(y).sum() == pytest.approx(loglik, rel=1e-9)
    smoothed = law.moments(y, "smoothed")
    for t in range(len(y)):
        assert_allclose(smoothed.mean[t], mean[dense.state(t)], rtol=1e-7, atol=1e-8)
        assert_allclose(smoothed.cov[t], cov[dense.state(t), dense.state(t)], rtol=1e-7, atol=1e-8)


@settings(max_examples=60)
@given(cases())
def test_predicted_and_filtered_states_use_only_their_own_past(case):
    law, y = case
    dense = Dense(law, len(y))
    for kind, own in (("predicted", 0), ("filtered", 1)):
        found = law.moments(y, kind)
        for t in range(len(y)):
            if (exact := dense.given(until(y, t + own))) is None:
                assert np.isinf(found.cov[t]).any() and np.isnan(found.mean[t]).any()
            else:
                assert_allclose(found.mean[t], exact[1][dense.state(t)], rtol=1e-6, atol=1e-8)
                assert_allclose(found.cov[t], exact[2][dense.state(t), dense.state(t)], rtol=1e-6, atol=1e-8)


@settings(max_examples=150)
@given(cases())
def test_gradient_of_every_array(case):
    assert_gradient(*case, np.random.default_rng(0))


@settings(max_examples=60)
@given(cases())
def test_forecasts_match_the_dense_gaussian(case):
    law, y = case
    dense = Dense(law, len(y))
    assume(exact := dense.given(until(y, 6)))
    found = law.forecast_moments(y[:6], 3)
    for ahead in range(3):
        rows = dense.observation(6 + ahead)
        assert_allclose(found.mean[ahead], exact[1][rows], rtol=1e-6, atol=1e-8)
        assert_allclose(found.cov[ahead], exact[2][rows, rows], rtol=1e-6, atol=1e-8)
    if y.shape[1] == 1:
        for state in (None, law.filter(y[:6]).state):
            mixture = law.predictive(y[:6], 6, state)
            assert_allclose([mixture.mean(), mixture.sd() ** 2], [found.mean[0], found.cov[0, 0]], rtol=1e-9)


@given(cases(), st.integers(0, 9))
def test_filtering_resumes_anywhere(case, start):
    law, y = case
    whole = law.filter(y)
    for state in (None, law.filter(y[:start]).state):
        resumed = law.filter(y, start, state)
        assert_allclose(resumed.terms, whole.terms[start:], rtol=1e-8, atol=1e-10)
        assert resumed.state.shape == whole.state.shape


@pytest.mark.parametrize(("m", "p"), [(1, 1), (2, 1), (3, 2), (6, 5)])
@pytest.mark.parametrize("varying", [(), ("observation_intercept", "state_intercept")])
def test_settled_runs_equal_the_full_recursion(m, p, varying):
    rng, n = np.random.default_rng(m), 900
    law, _ = random_law(rng, m, p, n, varying, diffuse=(0,), stationary=True)
    y = law.simulate(n, rng).reshape(n, p)
    y[300] = y[500:700, 0] = np.nan
    unsettled = replace(law, design=np.repeat(law.design[None], n, axis=0))
    assert_allclose(law.log_density_terms(y), unsettled.log_density_terms(y), rtol=1e-11, atol=1e-12)
    (value, gradient), (slow_value, slow) = law.log_density_gradient(y), unsettled.log_density_gradient(y)
    assert value == pytest.approx(slow_value, rel=1e-13)
    for name, slope in (slow | {"design": slow["design"].sum(axis=0)}).items():
        assert_allclose(gradient[name], slope, rtol=1e-8, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("kind", ["predicted", "filtered", "smoothed"])
@pytest.mark.parametrize("diffuse", [(), (0,)])
@pytest.mark.parametrize("zeros", [(), ("design",), ("transition",), ("observation_cov",), ("state_cov",)])
def test_one_state_has_the_moments_of_the_general_smoother(kind, diffuse, zeros):
    rng = np.random.default_rng(0)
    law, y = random_law(rng, 1, 1, 40, SYSTEM, diffuse=diffuse)
    y[:3] = np.nan
    off = np.isin(np.arange(40), [1, 3, 4, 20])[:, None, None]
    law = replace(law, **{name: getattr(law, name)[:40] * ~off for name in zeros})
    # A second series that is never seen changes nothing but the kernel.
    both = {name: np.repeat(getattr(law, name), 2, axis=1) for name in ("design", "observation_intercept")}
    general = replace(law, **both, observation_cov=law.observation_cov * np.eye(2))
    expected = general.moments(np.column_stack([y, y * np.nan]), kind)
    for ours, theirs in zip(law.moments(y, kind), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("exact_observations", [False, True])
def test_paths_have_the_joint_smoothed_law(exact_observations):
    law, y = random_law(np.random.default_rng(3), 4, 2, 6, SYSTEM, diffuse=(0, 2), singular=True)
    if exact_observations:
        law = replace(law, observation_cov=np.zeros((2, 2)))
    loglik, mean, cov = Dense(law, 6).given(y)
    assert law.log_density(y) == pytest.approx(loglik, rel=1e-9)
    assert_gradient(law, y, np.random.default_rng(0))
    paths = law.draw_paths(y, 20_000, seed=1).reshape(20_000, 24)
    assert_sample_has(paths, mean[:24], cov[:24, :24])
    assert_array_equal(law.draw_paths(y, 2, seed=1).reshape(2, 24), paths[:2])


def test_simulations_have_the_joint_law():
    rng = np.random.default_rng(4)
    law, y = random_law(rng, 3, 2, 7, SYSTEM, singular=True)
    dense = Dense(law, 7)
    assert_sample_has(
        np.array([law.simulate(7, rng).ravel() for _ in range(4000)]), dense.mean[21:], dense.cov[21:, 21:]
    )
    _, mean, cov = dense.given(until(y, 4))
    ahead = law.simulate_ahead(y[:4], law.filter(y[:4]).state, 3, 50_000, rng)
    assert_sample_has(ahead.reshape(-1, 6), mean[29:], cov[29:, 29:])


def assert_sample_has(sample, mean, cov):
    sd, error = np.sqrt(np.diag(cov)), 4.5 / np.sqrt(len(sample))
    assert (abs(sample.mean(axis=0) - mean) <= error * sd + 1e-7).all()
    assert (abs(np.cov(sample.T) - cov) <= error * np.sqrt(np.outer(sd, sd) ** 2 + cov**2) + 1e-7).all()


def test_revealing_the_state_leaves_only_new_shocks():
    law = LinearGaussian(design=1, observation_cov=4, transition=1, state_cov=1, diffuse=[0])
    y, rng = np.array([1.0, 3.0, 2.0]), np.random.default_rng(0)
    state = law.filter(y).state
    revealed = [law.predictive(y, 3, law.reveal(state, rng)) for _ in range(2000)]
    assert revealed[0].sd() == pytest.approx(np.sqrt(5))
    assert np.var([each.mean() for each in revealed]) + 5 == pytest.approx(
        law.predictive(y, 3).sd() ** 2, rel=0.03
    )


def test_numbers_stand_for_filled_vectors_and_diagonals():
    rng = np.random.default_rng(5)
    y = rng.normal(size=(12, 2))
    short = LinearGaussian(
        design=[[1, 2], [0, 1]], transition=0.5, state_cov=2, observation_cov=0.3, state_intercept=0.1
    )
    eye = np.eye(2)
    full = replace(
        short, transition=0.5 * eye, state_cov=2 * eye, observation_cov=0.3 * eye, state_intercept=[0.1, 0.1]
    )
    assert short.log_density(y) == full.log_density(y)
    assert_gradient(short, y, rng)


def test_regressor_that_is_zero_for_forty_days_stays_flat_until_it_moves():
    rng = np.random.default_rng(6)
    X = np.column_stack([np.ones(80), np.full(80, 0.3), np.append(np.zeros(40), rng.normal(size=40))])
    X[20:, 1] = rng.normal(size=60)
    y = X @ [1e7, 2, 3] + rng.normal(size=80)
    law = LinearGaussian(
        design=X[:, None], observation_cov=1, transition=np.eye(3), state_cov=0, diffuse=(0, 1, 2)
    )
    mean, cov = law.moments(y, "filtered")
    assert_array_equal(np.isinf(cov.diagonal(axis1=1, axis2=2)).sum(axis=0), [20, 20, 40])
    ols, squares = np.linalg.lstsq(X, y - 1e7)[:2]
    assert_allclose(mean[-1] - [1e7, 0, 0], ols, atol=1e-7)
    assert_allclose(law.moments(y, "smoothed").cov[0], np.linalg.inv(X.T @ X), atol=1e-12)
    expected = -0.5 * (80 * np.log(2 * np.pi) + np.linalg.slogdet(X.T @ X)[1] + squares[0])
    assert law.log_density(y) == pytest.approx(expected, abs=1e-6)
    assert np.isnan(law.draw_paths(y[:40], 1, seed=0)[0, 0]).tolist() == [False, False, True]
    with pytest.raises(cb.InputError, match="undetermined"):
        law.forecast_moments(y[:30], 1)


@pytest.mark.parametrize("start", [{"diffuse": (0, 1)}, {"initial_mean": 0, "initial_cov": 1e8}])
def test_collinear_regressors_with_almost_no_noise_keep_covariances_valid(start):
    rng = np.random.default_rng(7)
    X = rng.multivariate_normal([0, 0], [[1, 0.999999], [0.999999, 1]], 500)
    y = X @ [1, 2] + 1e-6 * rng.normal(size=500)
    law = LinearGaussian(design=X[:, None], observation_cov=1e-12, transition=np.eye(2), state_cov=0, **start)
    for kind in ("predicted", "filtered", "smoothed"):
        mean, cov = law.moments(y, kind)
        assert (np.linalg.eigvalsh(cov[2:]) > 0).all()
    assert_allclose(cov[0], 1e-12 * np.linalg.inv(X.T @ X), rtol=1e-4)
    assert_allclose(mean[0], np.linalg.lstsq(X, y)[0], atol=1e-8)
    assert all(np.isfinite(slope).all() for slope in law.log_density_gradient(y)[1].values())


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize(
    "fault",
    [
        {"state_cov": -0.1},
        {"observation_cov": -0.1},
        {"transition": 1.0},
        {"observation_cov": 0, "state_cov": 0},
    ],
)
def test_an_undefined_model_has_no_likelihood_and_no_states(size, fault):
    sound = LinearGaussian(design=np.eye(size), observation_cov=1, transition=0.5, state_cov=1)
    law, y = replace(sound, **fault), np.ones((5, size))
    assert np.isnan(
        [law.log_density(y), law.log_density_gradient(y)[0], law.log_density_terms(y).sum()]
    ).all()
    with pytest.raises(cb.InputError, match="not defined"):
        law.moments(y)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"design": [1.0, 0.0]}, "design must be a number or have shape"),
        ({"state_cov": np.eye(3)}, r"state_cov must be a number or have shape \(2, 2\)"),
        ({"design": np.ones((3, 2))}, r"y must have shape \(n, 3\)"),
        ({"design": np.ones((4, 1, 2))}, "too few rows for 5 dates"),
        ({"diffuse": (2,)}, "diffuse must list"),
        ({"names": ("a", "a")}, "names must be distinct"),
        ({"initial_mean": np.zeros((5, 2))}, "initial_mean must be"),
        ({"design": np.ones((1, 600))}, "the limit is 500"),
    ],
)
def test_misshapen_arrays_are_refused(fault, message):
    sound = LinearGaussian(design=[[1, 0]], transition=0.5 * np.eye(2), state_cov=1)
    with pytest.raises(cb.InputError, match=message):
        replace(sound, **fault).log_density(np.ones(5))
