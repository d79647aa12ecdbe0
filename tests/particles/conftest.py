import numpy as np
import pytest
from arch.data import sp500

import calibrant as cb
from calibrant.models.noisy_ar import NoisyAR1
from tests.particles.models import NOISY


@pytest.fixture(scope="session")
def sp():
    returns = np.log(sp500.load()["Adj Close"]).diff().dropna()
    return returns - returns.mean()


@pytest.fixture(scope="session")
def noisy():
    return cb.simulate(NoisyAR1(), NOISY, 100, seed=1)
