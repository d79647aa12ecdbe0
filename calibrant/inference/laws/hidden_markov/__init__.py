"""Hidden Markov laws, with the regimes summed out. They work on plain arrays and on PyTensor variables."""

from calibrant.inference.laws.hidden_markov.autoregression import AutoregressiveHMM
from calibrant.inference.laws.hidden_markov.base import HiddenMarkov
from calibrant.inference.laws.hidden_markov.categorical import CategoricalHMM
from calibrant.inference.laws.hidden_markov.estimation import baum_welch
from calibrant.inference.laws.hidden_markov.gaussian import GaussianHMM, StudentHMM
from calibrant.inference.laws.hidden_markov.multivariate import MultivariateHMM
from calibrant.inference.laws.hidden_markov.tabulated import TabulatedHMM

__all__ = [
    "AutoregressiveHMM",
    "CategoricalHMM",
    "GaussianHMM",
    "HiddenMarkov",
    "MultivariateHMM",
    "StudentHMM",
    "TabulatedHMM",
    "baum_welch",
]
