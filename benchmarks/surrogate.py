"""A 30 x 30 surrogate of a Heston call, beside scikit-learn's GP and QuantLib's analytic engine."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import QuantLib as ql
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

import calibrant as cb
from benchmarks.harness import Row, best_time, timed

BOUNDS = {"spot": (50.0, 150.0), "variance": (0.02, 0.5)}
SKLEARN = "scikit-learn GaussianProcessRegressor"


def reused_engine() -> Callable[[float, float], float]:
    """One option, model and engine, of which each call changes only the spot and the variance."""
    today, spot_quote = ql.Settings.instance().evaluationDate, ql.SimpleQuote(100.0)
    rate, dividend = (
        ql.YieldTermStructureHandle(ql.FlatForward(today, r, ql.Actual365Fixed())) for r in (0.0002, 0.0)
    )
    model = ql.HestonModel(
        ql.HestonProcess(rate, dividend, ql.QuoteHandle(spot_quote), 0.1, 0.1, 0.1, 0.1, -0.9)
    )
    option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Call, 100.0), ql.EuropeanExercise(today + 730))
    option.setPricingEngine(ql.AnalyticHestonEngine(model))

    def price(spot: float, variance: float) -> float:
        spot_quote.setValue(spot)
        model.setParams([0.1, 0.1, 0.1, -0.9, variance])
        return option.NPV()

    return price


def run() -> Iterator[Row]:
    pricer, (lower, upper) = reused_engine(), np.transpose(list(BOUNDS.values()))
    tests = np.random.default_rng(0).uniform(lower, upper, (100_000, 2))
    engine_seconds, truth = timed(lambda: np.array([pricer(*point) for point in tests[:5000].tolist()]))
    spot, variance = tests.T.copy()

    cache = cb.Surrogate(pricer, BOUNDS, points=900)
    paid = cache.prices
    design, prices = paid[list(BOUNDS)].to_numpy(), paid["price"].to_numpy()
    ours = cache.price(spot=spot[:5000], variance=variance[:5000])
    errors = np.abs(ours.mean - truth)

    # From its default start and bounds, the search collapses the length scales and fits nothing.
    peer = GaussianProcessRegressor(
        ConstantKernel() * RBF([0.2, 0.2], (0.03, 10)), alpha=1e-10, normalize_y=True
    )
    with warnings.catch_warnings(action="ignore"):
        peer_seconds, _ = timed(lambda: peer.fit((design - lower) / (upper - lower), prices))
    scaled = (tests[:5000] - lower) / (upper - lower)
    peer_error = np.abs(peer.predict(scaled) - truth).max()

    yield Row(
        "Surrogate fit, 30 x 30 Heston grid, pricer calls apart",
        best_time(lambda: cb.Surrogate(pricer, BOUNDS, points=900, known=paid)),
        peer=SKLEARN,
        theirs=peer_seconds,
        target=50,
        accuracy="both on the same 900 prices",
    )
    yield Row(
        "Surrogate's largest error at 5,000 random points",
        errors.max(),
        unit="price",
        peer=SKLEARN,
        theirs=peer_error,
        target=5,
        accuracy=f"{np.mean(errors <= 3 * ours.sd):.1%} of errors within 3 sd",
    )
    yield Row(
        "One surrogate price with its sd",
        best_time(lambda: [cache.price(spot=100.0, variance=0.1).sd for _ in range(100)]) / 100,
        peer=SKLEARN,
        theirs=best_time(lambda: [peer.predict(scaled[:1], return_std=True) for _ in range(100)]) / 100,
        target=10,
    )
    yield Row(
        "Surrogate prices without sd, in a batch of 100,000",
        len(tests) / best_time(lambda: cache.price(spot=spot, variance=variance).mean),
        unit="prices/s",
        peer="QuantLib AnalyticHestonEngine, reused",
        theirs=len(truth) / engine_seconds,
        target=100,
        accuracy=f"largest error {errors.max():.1g}",
    )
