import numpy as np
import pytest

import calibrant as cb


@pytest.fixture(scope="session")
def sp500():
    from arch.data import sp500

    return np.log(sp500.load()["Adj Close"]).diff().dropna()


@pytest.fixture(scope="session")
def point(sp500):
    return cb.mle(cb.RegimeSwitching(), sp500)


@pytest.fixture(scope="session")
def posterior(sp500):
    return cb.sample(cb.RegimeSwitching(), sp500.iloc[-1500:], seed=1, cores=1)
