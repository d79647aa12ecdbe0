"""Inference on a chain of hidden states, from a table of emission log-densities with a row per state."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels import hmm, hmm_logs


class Chain(NamedTuple):
    starts: Array
    """The law of the first sequence's first state, and below it that of the other sequences'."""
    transition: Array
    edges: Array
    """The first date of each sequence, then the number of dates."""


class Smoothed(NamedTuple):
    weights: Array
    """P(state | all the data), which is also the gradient for the table."""
    by_initial: Array
    by_transition: Array
    """The log-likelihood's gradient. Times the transition matrix, it is the expected count of each move."""


def logs(probabilities: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


class Trellis(ABC):
    """A finished forward pass. Tables are (states, dates)."""

    loglik: float

    @abstractmethod
    def terms(self) -> Array:
        """Each date's log predictive density."""

    @abstractmethod
    def predicted(self, start: int = 0) -> Array:
        """P(state | earlier dates) from `start` on, with a last column for the date after the data."""

    @abstractmethod
    def log_filtered(self) -> Array:
        """log P(state | this and earlier dates)."""

    @abstractmethod
    def smooth(self) -> Smoothed:
        """The backward pass. It may reuse the tables, so it comes last."""


class ScaledTrellis(Trellis):
    """The fast pass, which overwrites `table`. Its results hold only if `exact`."""

    def __init__(self, chain: Chain, table: Array) -> None:
        self._chain, self._likelihood = chain, table
        self._shift = hmm.exponentiate(table)
        self._ahead, self.exact = hmm.forward(chain.starts, chain.transition, table, self._shift, chain.edges)
        self.loglik = hmm.add_up(self._shift)

    def terms(self) -> Array:
        return hmm.log_predictive(self._ahead, self._likelihood, self._shift)

    def predicted(self, start: int = 0) -> Array:
        ahead = self._ahead[:, start:]
        return ahead / ahead.sum(axis=0)

    def log_filtered(self) -> Array:
        joint = self._ahead[:, :-1] * self._likelihood
        return logs(joint / joint.sum(axis=0))

    def smooth(self) -> Smoothed:
        _, transition, edges = self._chain
        return Smoothed(self._likelihood, *hmm.backward(transition, self._ahead, self._likelihood, edges))


class LogTrellis(Trellis):
    """For chains in which a state becomes all but impossible, and later data might bring it back."""

    def __init__(self, chain: Chain, table: Array) -> None:
        self._chain, self._table = chain, table
        ahead = hmm_logs.propagate_logs(
            logs(chain.starts), logs(chain.transition.T.copy()), table, chain.edges, False
        )
        self._log_predicted = ahead - _log_total(ahead)
        self._terms = _log_total(self._log_predicted[:, :-1] + table)
        self.loglik = float(self._terms.sum())

    def terms(self) -> Array:
        return self._terms

    def predicted(self, start: int = 0) -> Array:
        return np.exp(self._log_predicted[:, start:])

    def log_filtered(self) -> Array:
        return self._log_predicted[:, :-1] + self._table - self._terms

    def smooth(self) -> Smoothed:
        starts, transition, edges = self._chain
        behind = hmm_logs.propagate_logs(np.zeros(starts.shape), logs(transition), self._table, edges, True)
        log_predicted, surprise = self._log_predicted[:, :-1], self._table + behind[:, :-1]
        surprise -= _log_total(log_predicted + surprise)
        weights, by_initial = (
            np.exp(log_predicted + surprise),
            _capped_exp(surprise[:, edges[:-1]]).sum(axis=1),
        )
        surprise[:, edges[:-1]] = -np.inf
        by_transition = [_capped_exp(row[:-1] + surprise[:, 1:]).sum(axis=1) for row in self.log_filtered()]
        return Smoothed(weights, by_initial, np.array(by_transition))


def log_backward(transition: Array, table: Array, edges: Array) -> Array:
    """log p(the sequence's later data | state), by state and date."""
    starts = np.zeros((2, len(table)))
    behind = hmm_logs.propagate_logs(starts, logs(transition), table, edges, True)[:, :-1]
    # The kernel takes each date's largest term out of the message that it passes back.
    removed = np.split((behind + table).max(axis=0), edges[1:-1])
    return behind + np.concatenate([np.append(np.cumsum(part[:0:-1])[::-1], 0.0) for part in removed])


def _log_total(table: Array) -> Array:
    top = np.maximum(table.max(axis=0), -np.finfo(float).max)
    return top + logs(np.exp(table - top).sum(axis=0))


def _capped_exp(x: Array) -> Array:
    """The slope at a probability of exactly zero can exceed any float; times that zero it must vanish."""
    return np.exp(np.minimum(x, 680.0))
