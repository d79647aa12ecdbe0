"""The forward pass over a few dates, for thousands of parameter draws at once."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.laws.hidden_markov.base import HiddenMarkov

type Fields = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Lockstep(HiddenMarkov):
    """A hidden Markov law whose draws can take a date together."""

    @abstractmethod
    def log_emission_by_draw(self, fields: Fields, y: Array, t: int) -> Array | float:
        """The log-density of row t, which is not wholly missing. Draws are the last axis, of `fields` too."""

    def filter_draws(self, fields: Fields, y: Array, start: int, states: Array) -> tuple[Array, Array]:
        """Each draw's log-likelihood of `y[start:]`, and its state after that. `fields` lead with the draws.

        A hidden state is a history of regimes, as digits with the latest first.
        """
        (draws, size), regimes = states.shape, self.regimes
        shared = {name: np.asarray(getattr(self, name))[None] for name in ("transition", *self.shapes)}
        fields = {name: np.moveaxis(array, 0, -1).copy() for name, array in (shared | fields).items()}
        moves = fields["transition"].repeat(size // regimes, axis=0)
        ahead, logliks = states.T.copy(), np.zeros(draws)
        for t in range(start, len(y)):
            joint = np.log(ahead) + (0.0 if np.isnan(y[t]).all() else self.log_emission_by_draw(fields, y, t))
            peak = joint.max(axis=0)
            joint = np.exp(joint - peak)
            mass = joint.sum(axis=0)
            logliks += peak + np.log(mass)
            flows = ((joint / mass)[:, None] * moves).reshape(-1, regimes, regimes, draws)
            ahead = flows.sum(axis=1).swapaxes(0, 1).reshape(size, draws)
        return logliks, ahead.T.copy()
