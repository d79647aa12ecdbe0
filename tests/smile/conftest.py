from pathlib import Path

import pytest

import calibrant as cb


@pytest.fixture(scope="session")
def chain_file():
    return Path(__file__).parents[2] / "data" / "simulated_chain.csv"


@pytest.fixture(scope="session")
def quotes(chain_file):
    return cb.read_option_chain(chain_file)


@pytest.fixture(scope="session")
def point(quotes):
    return cb.mle(cb.VolatilitySmile(), quotes)
