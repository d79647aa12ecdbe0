"""Hamilton's autoregression about a switching mean."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.kernels import hmm_emissions, hmm_histories, path_noise
from calibrant.inference.laws.base import Gradient
from calibrant.inference.laws.hidden_markov.checks import check_above
from calibrant.inference.laws.hidden_markov.gaussian import each_regime, shaped_like
from calibrant.inference.laws.hidden_markov.lockstep import Fields, Lockstep
from calibrant.inference.laws.hidden_markov.trellis import Chain, Smoothed, Trellis, logs
from calibrant.inference.laws.independent import IndependentNormal
from calibrant.inference.mixture import Mixture

MOST_HISTORIES = 1024


def check_histories(regimes: int, lags: int) -> None:
    if regimes ** (lags + 1) > MOST_HISTORIES:
        raise InputError(
            f"{regimes} regimes with {lags} lags pass the limit of {MOST_HISTORIES:,} regime histories."
        )


@dataclass(frozen=True, eq=False)
class AutoregressiveHMM(Lockstep):
    """y[t] - mean[s[t]] = sum_i ar[i - 1] (y[t - i] - mean[s[t - i]]) + sd[s[t]] e[t], e ~ N(0, 1).

    The hidden state is the history (s[t], ..., s[t - p]), as digits with s[t] first. A value whose p lags are
    not all present is conditioned on and not scored: the first p of a sequence, and the p after a gap.
    """

    mean: Tensor
    ar: Tensor
    sd: Tensor

    shapes: ClassVar = {"mean": ("k",), "ar": ("p",), "sd": ("k", "")}

    @cached_property
    def _histories(self) -> Array:
        """The regime at each lag from 0 in each state, shape (lags + 1, states)."""
        check_histories(self.regimes, len(self.ar))
        places = self.regimes ** np.arange(len(self.ar), -1, -1)
        return np.arange(self.regimes * places[0]) // places[:, None] % self.regimes

    @cached_property
    def _moves(self) -> tuple[Array, Array]:
        """Each state, and the state after it for each next regime."""
        states = np.arange(self._histories.shape[1])[:, None]
        return states, np.arange(self.regimes) * (len(states) // self.regimes) + states // self.regimes

    @cached_property
    def _intercept(self) -> Array:
        return np.append(1.0, -self.ar) @ self.mean[self._histories]

    @cached_property
    def _scale(self) -> Array:
        return each_regime(self.sd, self.regimes)[self._histories[0]]

    def hidden_chain(self) -> tuple[Array, Array]:
        now = self._histories[0]
        transition = np.zeros((len(now), len(now)))
        transition[self._moves] = self.transition[now]
        # The regimes before a sequence begins bear on no score, so any law for them will do.
        return self.first_probabilities[now] * (self.regimes / len(now)), transition

    def trellis(self, chain: Chain, y: Array, start: int) -> Trellis:
        return HistoryTrellis(self, chain, self._whitened(y, start))

    def log_density(self, y: Array) -> float:
        return self.forward(y).loglik

    def states_along(self, path: Array) -> Array:
        return np.convolve(path, self.regimes ** np.arange(len(self.ar), -1, -1))[: len(path)]

    def _lags(self, y: Array, start: int = 0) -> Array:
        """y[t - 1], ..., y[t - p] for t from `start` to len(y); NaN before a sequence."""
        dates, firsts = np.arange(start, len(y) + 1), self.edges(len(y))[:-1]
        sources = dates[:, None] - np.arange(1, len(self.ar) + 1)
        within = sources >= firsts[np.searchsorted(firsts, dates, side="right") - 1, None]
        return np.append(y, np.nan)[np.where(within, sources, -1)]

    def _whitened(self, y: Array, start: int = 0) -> Array:
        """`y[start:]` less its lags' weighted sum; NaN where a value is not scored."""
        first = max(start - len(self.ar), 0)
        edges = np.maximum(self.edges(len(y)) - first, 0)
        return hmm_histories.whiten(y[first:], self.ar, edges)[start - first :]

    def log_emissions(self, y: Array, start: int = 0) -> Array:
        return self.log_whitened(self._whitened(y, start))

    def log_whitened(self, whitened: Array) -> Array:
        return hmm_emissions.gaussian_table(whitened, self._intercept, self._scale)

    def log_emission_by_draw(self, fields: Fields, y: Array, t: int) -> Array | float:
        lags, mean, sd = len(self.ar), fields["mean"], fields["sd"]
        if np.isnan(self._whitened(y[: t + 1], t)[0]):
            return 0.0
        error = y[t] - mean
        for lag, coefficient in enumerate(fields["ar"], 1):
            error = error[:, None] - coefficient * (y[t - lag] - mean)
            error = error.reshape(-1, error.shape[-1])
        scale = sd.repeat(self.regimes**lags, axis=0) if sd.ndim == 2 else sd
        return IndependentNormal(0.0, scale).log_pdf(error)

    def emission_gradient(self, y: Array, weights: Array) -> Gradient:
        whitened, scale, size = self._whitened(y), self._scale, self.regimes
        count, first, second = hmm_emissions.gaussian_sums(whitened, self._intercept, scale, weights)
        by_intercept = first / scale
        by_whitened = self._intercept / scale**2 @ weights - whitened * (scale**-2 @ weights)
        by_lagged_mean = np.outer(np.append(1.0, -self.ar), by_intercept)
        by_whitened, known = np.nan_to_num(by_whitened), np.nan_to_num(y)
        by_lag = np.array([by_whitened[lag:] @ known[:-lag] for lag in range(1, len(self.ar) + 1)])
        return {
            "mean": np.bincount(self._histories.ravel(), by_lagged_mean.ravel(), size),
            "ar": -by_lag - self.mean[self._histories[1:]] @ by_intercept,
            "sd": shaped_like(self.sd, ((second - count) / scale).reshape(size, -1).sum(axis=1)),
        }

    def mixture(self, weights: Array, y: Array, start: int) -> Mixture:
        """NaN on a date whose lags are not all present."""
        lags = self._last_lags(y)[None] if start == len(y) else self._lags(y, start)
        return Mixture(weights, (lags @ self.ar)[:, None] + self._intercept, self._scale)

    def emit(self, states: Array, y: Array, rng: np.random.Generator) -> Array:
        """With no data, the lags start at their regimes' means."""
        order, (paths, dates) = len(self.ar), states.shape
        values = np.empty((order + dates, paths))
        values[:order] = (
            self._last_lags(y)[::-1, None] if len(y) else self.mean[self._histories[:0:-1, states[:, 0]]]
        )
        shocks = self._scale.take(states) * path_noise.normals(rng, paths, dates)
        values[order:] = (self._intercept.take(states) + shocks).T
        for t in range(dates):
            values[order + t] += self.ar[::-1] @ values[t : order + t]
        return values[order:].T

    def _last_lags(self, y: Array) -> Array:
        lags = self._lags(y, len(y))[0]
        if np.isnan(lags).any():
            raise InputError(f"A forecast needs the last {len(lags)} values, and some of them are missing.")
        return lags

    def check_emissions(self, y: Array) -> None:
        check_above("mean", self.mean)
        check_above("ar", self.ar)
        check_above("sd", self.sd, 0.0)


class HistoryTrellis(Trellis):
    """The passes that use the histories' structure. The kernels number histories with the oldest regime first."""

    def __init__(self, law: AutoregressiveHMM, chain: Chain, whitened: Array) -> None:
        self._law, self._chain, self._whitened = law, chain, whitened
        self._rows = hmm_histories.newest_first(law.regimes, len(law.ar))

    @cached_property
    def _strided(self) -> hmm_histories.Forward:
        return self._forward(hmm_histories.LONGEST_STRIDE)

    @cached_property
    def _daily(self) -> hmm_histories.Forward:
        return self._forward(1)

    def _forward(self, stride: int) -> hmm_histories.Forward:
        law, (starts, _, edges) = self._law, self._chain
        sd, starts = each_regime(law.sd, law.regimes), starts.take(self._rows, axis=1)
        return hmm_histories.forward(
            self._whitened, law.mean, law.ar, sd, starts, law.transition, edges, stride
        )

    @cached_property
    def loglik(self) -> float:  # type: ignore[override]
        return float(self._strided.terms.sum())

    def terms(self) -> Array:
        return self._daily.terms

    def predicted(self, start: int = 0) -> Array:
        return np.exp(self._log_predicted(start))

    def log_filtered(self) -> Array:
        return self._log_predicted(0)[:, :-1] + self._law.log_whitened(self._whitened) - self.terms()

    def smooth(self) -> Smoothed:
        """The gradients are for the regimes' chain, and are left at zero where a probability is."""
        law, edges, size = self._law, self._chain.edges, self._law.regimes
        weights = hmm_histories.smooth(self._strided, edges, self._rows)
        follows = np.ones(edges[-1])
        follows[edges[:-1]] = 0.0
        firsts = weights[:, edges[:-1]].sum(axis=1)
        moves = (weights @ follows).reshape(size, size, -1).sum(axis=2).T
        by_initial = firsts.reshape(size, -1).sum(axis=1) / np.maximum(law.first_probabilities, 1e-300)
        return Smoothed(weights, by_initial, moves / np.maximum(law.transition, 1e-300))

    def _log_predicted(self, start: int) -> Array:
        (starts, _, edges), (parents, now) = self._chain, np.divmod(self._rows, self._law.regimes)
        table = np.empty((len(parents), edges[-1] + 1 - start))
        earlier = self._daily.log_groups[max(start - 1, 0) :].T[parents]
        table[:, int(start == 0) :] = earlier + logs(
            self._law.transition[parents % len(self._law.mean), now, None]
        )
        table[:, edges[:-1][edges[:-1] >= start] - start] = logs(starts[1, :, None])
        if start == 0:
            table[:, 0] = logs(starts[0])
        return table
