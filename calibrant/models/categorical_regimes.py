"""Regimes behind a series of symbols, such as up and down days."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from calibrant.errors import check_count
from calibrant.inference.data import Data
from calibrant.inference.kernels import hmm_gibbs_categorical as gibbs
from calibrant.inference.laws.hidden_markov import CategoricalHMM, HiddenMarkov
from calibrant.inference.laws.hidden_markov.categorical import check_symbols
from calibrant.inference.parameter import Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.models.regime_chain import RegimeModel, off_the_bounds
from calibrant.models.regime_supports import LastShareOrdered
from calibrant.models.regime_sweeps import Emissions

MOST_SYMBOLS = 200


@dataclass(frozen=True)
class CategoricalRegimes(RegimeModel):
    """P(y[t] = m | s[t] = k) = emission[k, m], for the symbols m = 0, ..., `symbols` - 1.

    Regimes are numbered by the rising probability of the last symbol, so make that one on which they differ.
    """

    symbols: int = 2

    observes: ClassVar = "other"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("symbols", self.symbols, 2, MOST_SYMBOLS)

    def emission_parameters(self, data: Data) -> Sequence[Parameter]:
        shares = np.ones((self.states, self.symbols))
        shares[:, -1] = np.arange(1, self.states + 1) * 2 / (self.states + 1)
        start, prior = shares / shares.sum(axis=1, keepdims=True), Prior("Dirichlet", a=np.ones(shares.shape))
        axes = self.by_regime | {"symbol": range(self.symbols)}
        return [Parameter("emission", LastShareOrdered(), prior, start, axes=axes)]

    def law(self, p: Values, covariates: Values) -> HiddenMarkov:
        return CategoricalHMM(emission=p["emission"], **self.chain(p, covariates))

    def emissions(self, data: Data, declared: Mapping[str, Parameter]) -> Emissions:
        family = gibbs.Family(data.y, np.array(declared["emission"].prior.arguments["a"], float))
        return Emissions(family, ("emission",), self.symbols - 1, slides=2)

    def prepare_one(self, raw: Any) -> Data:
        data = super().prepare_one(raw)
        check_symbols(data.y, self.symbols)
        return data

    def guess(self, data: Data, attempt: int, rng: np.random.Generator) -> CategoricalHMM:
        return CategoricalHMM.guess(data.y, self.states, attempt, rng, self.symbols)

    def start_from(self, law: Any) -> Values:
        return {"emission": off_the_bounds(law.emission, 1e-4)}
