"""Baum-Welch: expectation-maximisation for hidden Markov laws, on plain arrays."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from calibrant.errors import ConvergenceWarning, InputError, check_count, check_level
from calibrant.inference.arrays import Array, Seed, generator
from calibrant.inference.kernels import hmm_woven
from calibrant.inference.kernels.hmm_chain import reestimate
from calibrant.inference.laws.hidden_markov.base import HiddenMarkov
from calibrant.inference.laws.hidden_markov.checks import join_sequences
from calibrant.inference.laws.hidden_markov.tables import make_room
from calibrant.inference.laws.hidden_markov.trellis import Smoothed

MOST_REGIMES = 1000
FLOOR = 0.1


@dataclass(frozen=True, eq=False)
class Estimable(HiddenMarkov):
    """A hidden Markov law whose maximisation step has a closed form."""

    @classmethod
    @abstractmethod
    def guess(cls, y: Array, regimes: int, attempt: int, rng: np.random.Generator) -> Self:
        """A start for the search; later attempts differ from earlier ones."""

    @abstractmethod
    def maximise(self, y: Array, weights: Array, least_sd: Any) -> dict[str, Any]:
        """Emission fields that raise the weighted log-density, with no sd under `least_sd`."""

    @abstractmethod
    def rank(self) -> Array:
        """The number by which regimes are put in rising order."""

    def stepped(self, **fields: Any) -> Self:
        """The law with every estimated field replaced. A step keeps their shapes, so they go unchecked."""
        law = object.__new__(type(self))
        vars(law).update(fields, first_rows=self.first_rows)
        return law

    def ordered(self) -> Self:
        order = np.argsort(self.rank(), kind="stable")
        fields = {
            name: value[order] for name in ("initial", *self.shapes) if np.ndim(value := getattr(self, name))
        }
        return replace(self, transition=self.transition[np.ix_(order, order)], **fields)


class Estimate(NamedTuple):
    law: Any
    """With its regimes in order."""
    history: Array
    """The log-likelihood at the start and after each step."""
    converged: bool

    @property
    def loglik(self) -> float:
        return float(self.history[-1])


def baum_welch(
    law: Estimable | type[Estimable],
    y: Any,
    states: int = 2,
    *,
    starts: int = 8,
    seed: Seed = 0,
    max_steps: int = 2000,
    tolerance: float = 1e-6,
    floor: float = FLOOR,
) -> Estimate:
    """Estimate a law, its initial probabilities included, from a series or a list of separate ones.

    Given a class such as `GaussianHMM`, it keeps the best of `starts` searches with `states` regimes. Given
    a law, it climbs from there. It has converged when a step gains less than `tolerance` in log-likelihood.
    No sd falls under `floor` times the data's typical spread.
    """
    if not issubclass(law if isinstance(law, type) else type(law), Estimable):
        raise InputError("Baum-Welch takes a GaussianHMM, StudentHMM, MultivariateHMM or CategoricalHMM.")
    check_count("max_steps", max_steps, 1, 10**7)
    check_level(floor, "floor")
    if isinstance(law, type):
        check_count("states", states, 1, MOST_REGIMES)
        check_count("starts", starts, 1, 10_000)
        (values, first_rows), rng = join_sequences(y, law.data_axes), generator(seed)
        least_sd = floor * typical_spread(values)
        guesses = [replace(law.guess(values, states, i, rng), first_rows=first_rows) for i in range(starts)]
    else:
        guess, values = law.checked(y)
        guesses, least_sd = [guess], floor * typical_spread(values)
    best = max(
        (climb(guess, values, least_sd, max_steps, tolerance) for guess in guesses), key=lambda e: e.loglik
    )
    if not best.converged:
        message = f"Baum-Welch had not converged at its limit of {max_steps:,} steps."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return best._replace(law=replace(best.law, first_rows=None))


def climb(law: Estimable, y: Array, least_sd: Any, max_steps: int, tolerance: float) -> Estimate:
    weavable = law.first_rows is None and law.regimes <= hmm_woven.MOST_STATES
    woven, history = hmm_woven.weave(y) if weavable else None, []
    while True:
        loglik, rows, (weights, by_initial, by_transition) = _expect(law, y, woven)
        history.append(loglik)
        converged = len(history) > 1 and bool(abs(loglik - history[-2]) < tolerance)
        if converged or len(history) > max_steps:
            return Estimate(law.ordered(), np.array(history), converged)
        initial, transition = reestimate(law.first_probabilities, law.transition, by_initial, by_transition)
        law = law.stepped(transition=transition, initial=initial, **law.maximise(rows, weights, least_sd))


def _expect(law: Estimable, y: Array, woven: Array | None) -> tuple[float, Array, Smoothed]:
    """The log-likelihood, the data in the order of the smoothed weights, and those. Woven data are faster."""
    if woven is not None and min(law.transition.flat) >= hmm_woven.SMALLEST_MOVE:
        make_room(law.regimes, len(y))
        table = law.log_emissions(woven)
        loglik, *slopes = hmm_woven.smooth(table, len(y), law.first_probabilities, law.transition)
        if loglik > -np.inf:
            return loglik, woven, Smoothed(table, *slopes)
    trellis = law.possible_forward(y)
    return trellis.loglik, y, trellis.smooth()


def typical_spread(y: Array) -> Any:
    """Each series' robust sd: the scaled median distance from its median, among values that differ from it.

    Neither a crash nor a majority of unchanged prices moves it far.
    """
    if y.ndim > 1:
        return np.array([typical_spread(column) for column in y.T])
    values = y[~np.isnan(y)]
    if not values.size:
        raise InputError("The series has only missing values.")
    values.partition(len(values) // 2)
    centre = values[len(values) // 2]
    distances = np.abs(values - centre)
    ties = np.count_nonzero(distances <= 1e-9 * distances.max())
    if ties == len(values):
        return abs(float(centre)) or 1.0
    middle = (ties + len(values)) // 2
    distances.partition(middle)
    return 1.4826 * float(distances[middle])


def sticky_transition(regimes: int, stay: float) -> Array:
    return stay * np.eye(regimes) + (1 - stay) / regimes


def guess_weights(signal: Array, regimes: int, attempt: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """A transition matrix, and weights (regimes, dates) that cut a moving average of `signal` into bands."""
    from scipy.ndimage import uniform_filter1d

    window = (21, 5, 1, 63)[attempt % 4]
    smooth = uniform_filter1d(np.where(np.isnan(signal), np.nanmean(signal), signal), window)
    # The first attempts make the top regime the rarest, as a crisis is.
    shares = 0.5 ** np.arange(regimes) + 0.1 if attempt < 2 else rng.dirichlet(np.full(regimes, 1.5))
    cuts = np.cumsum(shares / shares.sum())[:-1] * len(signal)
    # Rounding makes ties break the same way in any unit.
    order = np.argsort(np.round(smooth / (np.abs(smooth).max() or 1.0), 9), kind="stable")
    weights = np.full((regimes, len(signal)), 0.01 / regimes)
    weights[np.searchsorted(cuts, np.arange(len(signal))), order] = 1.0
    return sticky_transition(regimes, 1 - 1 / (1.5 + window)), weights
