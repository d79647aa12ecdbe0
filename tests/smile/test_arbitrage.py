from itertools import product

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant.models.smile import repair
from calibrant.models.smile.arbitrage import Conditions
from calibrant.models.smile.shape import LAWFUL_ETA, Basis
from calibrant.pricing.smile import check_arbitrage
from tests.smile.markets import assert_no_arbitrage, volatility_quotes, worst_breaches

BASIS = Basis.around(np.array([-2.0, 1.0]), 0.5)
K = np.linspace(-0.4, 0.4, 41)


def vogt(k):
    """Axel Vogt's SVI smile, which has a negative density to the right of the money."""
    return np.sqrt(-0.041 + 0.1331 * (0.306 * (k - 0.3586) + np.hypot(k - 0.3586, 0.4153)))


UNLAWFUL = {
    "vogt": volatility_quotes(1.0, 3.75 * K, vogt(3.75 * K), 0.0),
    "hump": volatility_quotes(0.25, K, 0.2 + 0.06 * np.exp(-((K / 0.05) ** 2))),
    "crossed expiries": pd.concat(
        [volatility_quotes(0.5, K, 0.3 - 0.2 * K), volatility_quotes(0.6, K, 0.25 + 0.1 * K)]
    ),
    "steep wings": pd.concat(volatility_quotes(t, 3 * K, np.sqrt(0.3 + 20 * K**2)) for t in (0.5, 1.0)),
}


@pytest.mark.parametrize("name", UNLAWFUL)
def test_quotes_with_arbitrage_give_a_surface_without(name):
    fit = cb.mle(cb.VolatilitySmile(), UNLAWFUL[name])
    assert min(worst_breaches(fit, np.linspace(-1.5, 1.5, 601), arbitrage_free=False)[:2]) < 0
    assert_no_arbitrage(fit, 0.6, 4)
    check = check_arbitrage(fit, draws=20)
    assert check.free and check.draws_among_quotes == 1
    assert not check_arbitrage(fit, draws=1, arbitrage_free=False).free


def test_the_repair_is_small_and_the_band_admits_it():
    quotes = UNLAWFUL["vogt"]
    found = cb.mle(cb.VolatilitySmile(), quotes).predict(quotes)
    error = (found["mean"] - quotes["bid_iv"]).abs()
    assert error.median() < 0.002 and error.max() < 0.02
    assert (error < 3 * found["sd"]).all()


def test_the_last_resort_is_lawful_too(monkeypatch):
    monkeypatch.setattr(repair, "_STEPS_PER_PENALTY", 0)
    assert_no_arbitrage(cb.mle(cb.VolatilitySmile(), UNLAWFUL["crossed expiries"]), 0.6, 4)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 80))]
)
def test_random_noisy_surfaces(seed):
    rng = np.random.default_rng(seed)
    level, noise, spread = rng.uniform(0.08, 0.8), rng.choice([0, 0.01, 0.1]), rng.choice([0, 0.002, 0.02])
    smiles = []
    for maturity in np.exp(rng.uniform(np.log(0.02), np.log(4), rng.integers(2, 7))):
        z = rng.uniform(-4, 3, rng.choice([2, 9, 40]))
        shape = (
            rng.normal(0, 0.15) + rng.normal(-0.1, 0.05) * z + 0.02 * z**2 + noise * rng.normal(size=len(z))
        )
        smiles.append(
            volatility_quotes(maturity, z * level * np.sqrt(maturity), level * np.exp(shape), level * spread)
        )
    assert_no_arbitrage(cb.mle(cb.VolatilitySmile(), pd.concat(smiles)), level, 6 * level)


def test_plain_ssvi_is_lawful_at_its_limits():
    theta = np.array([1e-6, 1.001e-6, 1e-3, 0.5, 0.5005, 40.0])
    for rho, eta in product([-0.99, -0.5, 0, 0.99], [1e-6, LAWFUL_ETA]):
        assert Conditions(BASIS, theta, rho, eta, 1).slack(np.zeros((6, BASIS.size))).values.min() > 0


def test_the_conditions_have_the_right_jacobian():
    rng, conditions = np.random.default_rng(0), Conditions(BASIS, np.array([0.01, 0.03, 0.2]), -0.5, 1.0)
    at, direction = 0.1 * rng.normal(size=(2, 3, BASIS.size))
    slack = conditions.slack(at)
    chosen = np.isfinite(slack.values)
    up, down = (conditions.slack(at + h * direction).values[chosen] for h in (1e-6, -1e-6))
    found = conditions.jacobian(slack, chosen) @ direction.ravel()
    np.testing.assert_allclose(found, (up - down) / 2e-6, rtol=1e-5, atol=1e-6)
