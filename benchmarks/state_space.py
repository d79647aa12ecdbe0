"""Kalman likelihoods and estimates beside statsmodels.

Our calls start from the raw series each time. The peer's model is built beforehand, outside the clock,
and its fits skip standard errors, as ours do until they are asked for.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter
from statsmodels.tsa.statespace.sarimax import SARIMAX
from statsmodels.tsa.statespace.structural import UnobservedComponents

import calibrant as cb
from benchmarks.harness import Row, best_time, timed
from calibrant.inference.laws.linear_gaussian import LinearGaussian

SIZES = (500, 5_000, 500_000)
RATED_SIZE = 5_000
PEER = "statsmodels"


def run() -> Iterator[Row]:
    for n in SIZES:
        level = {"level_sd": 0.3, "noise_sd": 1.0}
        y = cb.simulate(cb.LocalLevel(), level, n, seed=1)
        peer = UnobservedComponents(y, "llevel", use_exact_diffuse=True)
        yield from _likelihood_and_estimate("local level", cb.LocalLevel(), y, level, peer, [1.0, 0.09])

        arma = {"mean": 0.1, "ar": [0.5, -0.2], "ma": [0.3], "sigma": 1.0}
        y = cb.simulate(cb.ARMA(2, 1), arma, n, seed=1)
        peer = SARIMAX(y, order=(2, 0, 1), trend="c")
        yield from _likelihood_and_estimate(
            "ARMA(2,1)", cb.ARMA(2, 1), y, arma, peer, [0.07, 0.5, -0.2, 0.3, 1.0]
        )

        noisy = {"mean": 1.0, "phi": 0.9, "state_sd": 0.5, "noise_sd": 1.0}
        if n <= RATED_SIZE:
            y = cb.simulate(cb.NoisyAR1(), noisy, n, seed=1)
            peer = SARIMAX(y, order=(1, 0, 0), trend="c", measurement_error=True)
            rows = _likelihood_and_estimate(
                "noisy AR(1)", cb.NoisyAR1(), y, noisy, peer, [0.1, 0.9, 1.0, 0.25]
            )
            yield from (row._replace(target=1) for row in rows)

        yield _many_series(n, 10, 10, 0.0, 2 if n == RATED_SIZE else 1)
    for states in (2, 10, 50):
        yield _many_series(RATED_SIZE, states, 10, 0.05, 1)


def _likelihood_and_estimate(
    name: str, model: cb.Model, y: np.ndarray, params: dict[str, Any], peer: Any, peer_params: list[float]
) -> Iterator[Row]:
    rated, work = len(y) == RATED_SIZE, f"{name}, n = {len(y):,}"
    gap = cb.loglik(model, y, params) - peer.loglike(peer_params)
    ours, theirs = (
        best_time(lambda: cb.loglik(model, y, params)),
        best_time(lambda: peer.loglike(peer_params)),
    )
    yield Row(
        f"Kalman log-likelihood, {work}", ours, "s", PEER, theirs, 20 if rated else 1, f"differs by {gap:.0e}"
    )

    def fit_peer() -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            return peer.fit(disp=False, return_params=True)

    theirs, estimate = timed(fit_peer)
    if len(y) <= RATED_SIZE:
        theirs = best_time(fit_peer)
    accuracy = f"log-likelihood {cb.mle(model, y).loglik - peer.loglike(estimate):+.0e} from the peer's"
    yield Row(
        f"MLE, {work}", best_time(lambda: cb.mle(model, y)), "s", PEER, theirs, 10 if rated else 1, accuracy
    )


def _many_series(n: int, states: int, series: int, missing: float, target: float) -> Row:
    rng = np.random.default_rng(1)
    shocks, errors = rng.normal(size=(states, states)), rng.normal(size=(series, series))
    arrays = {
        "design": rng.normal(size=(series, states)),
        "transition": 0.9 * np.linalg.qr(rng.normal(size=(states, states)))[0],
        "state_cov": shocks @ shocks.T / states,
    }
    observation_cov = errors @ errors.T / series + np.eye(series)

    def law() -> LinearGaussian:
        return LinearGaussian(**arrays, observation_cov=observation_cov)

    y = law().simulate(n, rng)
    y[rng.random(y.shape) < missing] = np.nan
    peer = KalmanFilter(series, states, **arrays, obs_cov=observation_cov, selection=np.eye(states))
    peer.bind(y)
    peer.initialize_stationary()
    gaps = f", {missing:.0%} missing" if missing else ""
    return Row(
        f"Kalman log-likelihood, {states} states and {series} series{gaps}, n = {n:,}",
        best_time(lambda: law().log_density(y)),
        "s",
        PEER,
        best_time(peer.loglike),
        target,
        f"differs by {law().log_density(y) - peer.loglike():.0e}",
    )
