"""Hidden Markov laws, with the regimes summed out. They work on plain arrays and on PyTensor variables."""

from calibrant.inference.laws.hidden_markov.base import HiddenMarkov
from calibrant.inference.laws.hidden_markov.estimation import baum_welch
from calibrant.inference.laws.hidden_markov.gaussian import GaussianHMM, StudentHMM

__all__ = ["GaussianHMM", "HiddenMarkov", "StudentHMM", "baum_welch"]
