from functools import partial

import numpy as np
import pytest

import calibrant as cb
from calibrant.pricing.pricers import black_scholes


@pytest.fixture(scope="session")
def call():
    return partial(black_scholes, strike=100.0, maturity=1.0, rate=0.02)


@pytest.fixture(scope="session")
def bounds():
    return {"spot": (50.0, 150.0), "volatility": (0.1, 0.5)}


@pytest.fixture(scope="session")
def cache(call, bounds):
    """Shared, so no test may give it a tolerance."""
    return cb.Surrogate(call, bounds, points=900, vectorised=True)


@pytest.fixture(scope="session")
def scatter():
    def draw(bounds, count=1000, seed=0):
        rng = np.random.default_rng(seed)
        return {name: rng.uniform(*ends, count) for name, ends in bounds.items()}

    return draw
