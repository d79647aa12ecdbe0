from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import calibrant as cb
from calibrant.inference.kernels import hmm_woven
from calibrant.inference.laws import hidden_markov as hm
from tests.regimes.enumeration import FAMILIES, Enumeration, random_case

seeds = st.integers(0, 10**6)
STICKY = [[0.9, 0.1], [0.2, 0.8]]


@pytest.mark.parametrize("family", FAMILIES)
@given(
    size=st.integers(1, 5), dates=st.integers(1, 5), seed=seeds, stationary=st.booleans(), zeros=st.booleans()
)
def test_against_enumeration(family, size, dates, seed, stationary, zeros):
    law, y = random_case(family, size, dates, np.random.default_rng(seed), stationary=stationary, zeros=zeros)
    every = Enumeration(law, y)
    assert law.loglik(y) == pytest.approx(every.evidence[-1], abs=1e-9)
    assert_allclose(law.filter(y).terms, np.diff(every.evidence), atol=1e-9)
    for kind in ("predicted", "filtered", "smoothed"):
        assert_allclose(law.probabilities(y, kind), every.probabilities(kind), atol=1e-9)
    assert_allclose(law.pairwise(y), every.pairwise(), atol=1e-9)
    assert_allclose(
        np.exp(law.log_forward(y) - every.evidence[1:, None]), every.probabilities("filtered"), atol=1e-9
    )
    if family != "autoregressive":
        both = law.log_forward(y) + law.log_backward(y) - every.evidence[-1]
        assert_allclose(np.exp(both), every.probabilities("smoothed"), atol=1e-9)
    path, score = law.viterbi(y)
    assert score == pytest.approx(every.joint[:, -1].max(), abs=1e-9)
    assert law.path_log_probability(y, path) == pytest.approx(score, abs=1e-9)
    other = seed % len(every.paths)
    assert law.path_log_probability(y, every.paths[other]) == pytest.approx(every.joint[other, -1], abs=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("size", "start"), [(2, "stationary"), (3, "given"), (4, "zeros"), (5, "stationary")]
)
def test_gradient_against_differences(family, size, start):
    rng = np.random.default_rng(size)
    law, y = random_case(family, size, 400, rng, stationary=start == "stationary", zeros=start == "zeros")
    law = replace(law, first_rows=np.array([0, 150, 151]))
    gradient = law.log_density_gradient(y)[1]
    for name in ["transition", *(["initial"] if start != "stationary" else []), *law.shapes]:
        value = getattr(law, name)
        step = 1e-6 * value * rng.normal(size=np.shape(value))
        if name in ("transition", "initial", "emission"):
            step -= value * step.sum(axis=-1, keepdims=True)
        if name == "covariance":
            step += step.mT
        up, down = (replace(law, **{name: value + sign * step}).log_density(y) for sign in (1, -1))
        assert np.sum(gradient[name] * step) == pytest.approx((up - down) / 2, rel=1e-5, abs=1e-11), name


@pytest.mark.parametrize("family", ["gaussian", "multivariate", "autoregressive"])
def test_sequences_are_independent_and_filtering_resumes(family):
    law, y = random_case(family, 3, 900, np.random.default_rng(1))
    parts = [y[:400], y[400:401], y[401:]]
    assert law.loglik(parts) == pytest.approx(sum(map(law.loglik, parts)), abs=1e-8)
    assert_allclose(
        law.probabilities(parts, "smoothed"), np.vstack([law.probabilities(p, "smoothed") for p in parts])
    )
    assert law.viterbi(parts).log_probability == pytest.approx(
        sum(law.viterbi(p).log_probability for p in parts)
    )
    joined = replace(law, first_rows=np.array([0, 400, 401]))
    whole = joined.filter(y)
    for start in (1, 399, 400, 401, 700, 900):
        rest = joined.filter(y, start, joined.filter(y[:start]).state)
        assert_allclose(rest.terms, whole.terms[start:], atol=1e-10)
        assert_allclose(rest.state, whole.state, atol=1e-12)


@pytest.mark.parametrize("family", ["gaussian", "student", "autoregressive"])
def test_forecast_is_the_filter_density_and_matches_simulation(family):
    rng = np.random.default_rng(2)
    law, y = random_case(family, 2, 50, rng)[0], rng.normal(size=50)
    terms, state = law.filter(y)
    assert_allclose(np.log(law.predictive(y).pdf(np.append(y, 0.0)))[2:-1], terms[2:], atol=1e-10)
    draws, mixture = law.simulate_ahead(y, state, 3, 3000, rng)[:, 0], law.predictive(y, len(y), state)
    assert stats.kstest(draws, mixture.cdf).pvalue > 0.01


@pytest.mark.parametrize("family", ["gaussian", "autoregressive"])
def test_sampled_paths_have_their_exact_probabilities(family):
    law, y = random_case(family, 2, 4, np.random.default_rng(3))
    counts = np.bincount(law.sample_paths(y, 50_000, seed=1) @ [8, 4, 2, 1], minlength=16)
    assert stats.chisquare(counts, 50_000 * Enumeration(law, y).weights[:, -1]).pvalue > 0.01


def test_a_state_that_underflows_can_come_back():
    law, y = hm.GaussianHMM(np.eye(2), [0.0, 50.0], 1.0, initial=[0.5, 0.5]), np.array([0.0, 0, 50, 50, 50])
    assert law.loglik(y) == pytest.approx(Enumeration(law, y).evidence[-1], abs=1e-9)
    assert_allclose(law.probabilities(y, "smoothed")[:, 1], 1.0)


def test_a_crash_far_outside_every_regime_has_a_finite_likelihood_and_gradient():
    law, y = hm.GaussianHMM(STICKY, 0.0, [0.001, 0.002]), np.array([0.001, -0.002, -0.25, 0.0005, 0.001])
    value, gradient = law.log_density_gradient(y)
    assert value == pytest.approx(Enumeration(law, y).evidence[-1], abs=1e-8)
    assert all(np.isfinite(slope).all() for slope in gradient.values())
    assert gradient["sd"][1] == pytest.approx(125**2 / 0.002, rel=1e-3)


@pytest.mark.parametrize("size", [2, 3, 4, 9, 20])
def test_against_hmmlearn_on_real_returns(size, sp500):
    from hmmlearn.hmm import GaussianHMM

    transition, sd = 0.95 * np.eye(size) + 0.05 / size, np.geomspace(0.005, 0.03, size)
    law, y = (
        hm.GaussianHMM(transition, -sd / 20, sd, initial=np.full(size, 1 / size)),
        sp500.to_numpy()[:, None],
    )
    peer = GaussianHMM(
        size, init_params="", n_iter=5, tol=-np.inf, covars_prior=0, min_covar=1e-12, implementation="scaling"
    )
    peer.startprob_, peer.transmat_ = law.initial, transition
    peer.means_, peer.covars_ = law.mean[:, None], sd[:, None] ** 2
    assert law.loglik(sp500) == pytest.approx(peer.score(y), abs=1e-7)
    assert_allclose(law.probabilities(y, "smoothed"), peer.predict_proba(y), atol=1e-9)
    assert (law.viterbi(y).path == peer.predict(y)).all()
    with pytest.warns(cb.ConvergenceWarning):
        ours = hm.baum_welch(law, [y[:2000], y[2000:]], max_steps=5)
    peer.fit(y, [2000, len(y) - 2000])
    assert_allclose(ours.history[:-1], peer.monitor_.history, atol=1e-6)
    assert_allclose(ours.law.sd**2, np.sort(peer.covars_.ravel()), rtol=1e-8)


@pytest.mark.shared
def test_textbook_examples(textbook):
    for name in ("hmm_likelihood", "hmm_viterbi"):
        entry = textbook[name]
        law = hm.CategoricalHMM(entry["transition"], entry["emission"], initial=entry["initial"])
        for case in entry["cases"]:
            y = case["y"]
            if "probability" in case:
                assert np.exp(law.loglik(y)) == pytest.approx(case["probability"], rel=1e-12)
            if "path" in case:
                assert law.viterbi(y).path.tolist() == case["path"]
                assert np.exp(law.viterbi(y).log_probability) == pytest.approx(
                    case["path_probability"], abs=5e-7
                )
            if "filtered_argmax" in case:
                assert law.probabilities(y).argmax(axis=1).tolist() == case["filtered_argmax"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hm.GaussianHMM(STICKY, [0, 0, 0], 1), "mean must have shape"),
        (lambda: hm.GaussianHMM([[0.5, 0.6], [0.5, 0.5]], 0, 1).loglik([1.0]), "sum to one"),
        (lambda: hm.GaussianHMM(STICKY, 0, [1, -1]).viterbi([1.0]), "sd must be finite and above 0"),
        (lambda: hm.GaussianHMM(STICKY, 0, 1).loglik([]), "not empty"),
        (lambda: hm.GaussianHMM(STICKY, 0, 1).loglik([0, np.inf]), "infinite at position 1"),
        (lambda: hm.GaussianHMM(STICKY, 0, 1).path_log_probability([0.1, 0.2], [0, 2]), "regime from 0 to 1"),
        (lambda: hm.CategoricalHMM(STICKY, np.eye(2)).loglik([0, 2]), "from 0 to 1, not 2"),
        (lambda: hm.CategoricalHMM(np.eye(2), np.eye(2)).probabilities([0, 1]), "no probability"),
        (lambda: hm.CategoricalHMM(np.eye(2), np.eye(2)).viterbi([0, 1]), "no probability"),
        (
            lambda: hm.MultivariateHMM([[1]], [[0, 0]], [np.ones((2, 2))]).loglik(np.eye(2)),
            "positive definite",
        ),
        (lambda: hm.baum_welch(hm.AutoregressiveHMM, np.arange(9.0)), "Baum-Welch takes"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(cb.InputError, match=message):
        call()


def test_a_history_that_underflows_can_come_back():
    law = hm.AutoregressiveHMM(STICKY, [0.0, 100.0], [0.1, 2.0], 1.0)
    y = np.array([0.0, 0.0, 0.0, 0.0, -200.0, 0.0])
    every = Enumeration(law, y)
    assert law.loglik(y) == pytest.approx(every.evidence[-1], abs=1e-8)
    assert_allclose(law.probabilities(y, "smoothed"), every.probabilities("smoothed"), atol=1e-9)


@pytest.mark.parametrize("zeros", [False, True])
def test_a_long_likelihood_in_chunks_is_the_whole_one(zeros):
    law, y = random_case("gaussian", 5, 35_000, np.random.default_rng(4), zeros=zeros)
    law = replace(law, first_rows=np.array([0, 10_000, 25_001]))
    assert law.log_density(y) == pytest.approx(law.filter(y).terms.sum(), abs=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "student", "categorical", "multivariate"])
@given(size=st.integers(1, 8), dates=st.integers(1, 200), seed=seeds)
def test_woven_passes_are_the_plain_ones(family, size, dates, seed):
    law, y = random_case(family, size, dates, np.random.default_rng(seed), stationary=False)
    table, plain = law.log_emissions(hmm_woven.weave(y)), law.forward(y)
    loglik, *slopes = hmm_woven.smooth(table, dates, law.initial, law.transition)
    assert loglik == pytest.approx(plain.loglik, abs=1e-9)
    weights = table.reshape(size, -1, 8).mT.reshape(size, -1)
    assert not weights[:, dates:].any()
    for ours, theirs in zip((weights[:, :dates], *slopes), plain.smooth(), strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
