"""Emissions that are symbols."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.kernels import hmm_emissions
from calibrant.inference.kernels.hmm_chain import EMPTY
from calibrant.inference.laws.base import Gradient
from calibrant.inference.laws.hidden_markov.checks import check_probabilities
from calibrant.inference.laws.hidden_markov.estimation import Estimable, guess_weights
from calibrant.inference.laws.hidden_markov.lockstep import Fields, Lockstep
from calibrant.inference.laws.hidden_markov.trellis import logs

MOST_SYMBOLS = 100_000


@dataclass(frozen=True, eq=False)
class CategoricalHMM(Estimable, Lockstep):
    """P(y[t] = m | s[t] = k) = emission[k, m], for m = 0, 1, ... Regimes rank by the last column."""

    emission: Tensor

    shapes: ClassVar = {"emission": ("km",)}

    def log_emissions(self, y: Array, start: int = 0) -> Array:
        return hmm_emissions.symbol_table(y[start:], logs(self.emission))

    def log_emission_by_draw(self, fields: Fields, y: Array, t: int) -> Array | float:
        return np.log(fields["emission"][:, np.arange(self.emission.shape[1]) == y[t]].sum(axis=1))

    def emission_gradient(self, y: Array, weights: Array) -> Gradient:
        counts = hmm_emissions.symbol_counts(y, self.emission.shape[1], weights)
        return {"emission": counts / np.maximum(self.emission, np.finfo(float).tiny)}

    def emit(self, states: Array, y: Array, rng: np.random.Generator) -> Array:
        symbols = np.empty(states.shape)
        for regime, shares in enumerate(self.emission):
            there = states == regime
            symbols[there] = rng.choice(len(shares), there.sum(), p=shares / shares.sum())
        return symbols

    def check_emissions(self, y: Array) -> None:
        check_probabilities("emission", self.emission)
        check_symbols(y, self.emission.shape[1])

    def rank(self) -> Array:
        return self.emission[:, -1]

    def maximise(self, y: Array, weights: Array, least_sd: Any) -> dict[str, Any]:
        counts = hmm_emissions.symbol_counts(y, self.emission.shape[1], weights) + EMPTY * self.emission
        return {"emission": counts / counts.sum(axis=1, keepdims=True)}

    @classmethod
    def guess(cls, y: Array, regimes: int, attempt: int, rng: np.random.Generator, symbols: int = 0) -> Self:
        """Each attempt splits the dates by how often some of the symbols have lately appeared."""
        check_symbols(y, MOST_SYMBOLS)
        symbols = symbols or int(np.nanmax(y)) + 1
        scores = np.arange(symbols) == symbols - 1 if attempt == 0 else rng.standard_normal(symbols) ** 3
        transition, weights = guess_weights(np.interp(y, np.arange(symbols), scores), regimes, attempt, rng)
        counts = hmm_emissions.symbol_counts(y, symbols, weights + 0.1) + EMPTY
        return cls(transition, counts / counts.sum(axis=1, keepdims=True))


def check_symbols(y: Array, count: int) -> None:
    wrong = (y < 0) | (y >= count) | (y > np.floor(y))
    if wrong.any():
        raise InputError(f"Symbols must be whole numbers from 0 to {count - 1:,}, not {y[wrong][0]:g}.")
