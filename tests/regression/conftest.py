import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="package")
def capm():
    """A year of market and asset returns, with a beta of 1.3."""
    rng, dates = np.random.default_rng(0), pd.bdate_range("2020-01-01", periods=250)
    market = pd.Series(rng.normal(0, 0.01, 250), dates, name="index")
    return market, (1.3 * market + rng.normal(0, 0.012, 250)).rename("stock")


@pytest.fixture(scope="package")
def universe(capm):
    """Six assets, of which `new` has five returns."""
    rng, market = np.random.default_rng(1), capm[0]
    returns = np.outer(market, [1.4, 1.5, 1.6, 1.7, 1.8, 1.6]) + rng.normal(0, 0.015, (250, 6))
    returns[:-5, -1] = np.nan
    return market, pd.DataFrame(returns, market.index, [*"abcde", "new"])


@pytest.fixture(scope="package")
def linear():
    """Three inputs, of which `b` has no effect."""
    rng = np.random.default_rng(2)
    X = pd.DataFrame(rng.normal(size=(60, 3)) + np.array([0, 1, 5]), columns=list("abc"))
    return X, 2 + X @ [1.0, 0.0, -0.5] + rng.normal(0, 0.5, 60)
