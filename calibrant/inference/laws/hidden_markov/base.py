"""What every hidden Markov law shares. A subclass adds the emissions."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from calibrant.errors import InputError, check_choice, check_count
from calibrant.inference.arrays import Array, Seed, Tensor, generator
from calibrant.inference.kernels import hmm_chain, hmm_logs, path_noise
from calibrant.inference.laws.base import Filtered, Gradient, SeriesLaw, StateKind
from calibrant.inference.laws.hidden_markov.bands import pool_with_bands
from calibrant.inference.laws.hidden_markov.checks import (
    check_probabilities,
    join_sequences,
    read_field,
)
from calibrant.inference.laws.hidden_markov.tables import CACHED_ENTRIES, MOST_TABLE_ENTRIES, make_room
from calibrant.inference.laws.hidden_markov.trellis import (
    Chain,
    LogTrellis,
    ScaledTrellis,
    Trellis,
    log_backward,
    logs,
)
from calibrant.inference.mixture import Mixture


class Decoded(NamedTuple):
    path: Array
    log_probability: float
    """log p(path, y)."""


@dataclass(frozen=True, eq=False)
class HiddenMarkov(SeriesLaw):
    """A regime s[t] follows a Markov chain, and y[t] depends on the past through the regime.

    `transition[i, j]` is P(s[t + 1] = j | s[t] = i). `initial` is the law of the first regime; None means
    the stationary one. The chain starts afresh at each of `first_rows`. NaN in y is a missing value.
    Gradients hold for changes that keep probabilities summing to one.

    The methods from `loglik` on are for direct use: they check their input, and take an array, a pandas
    object, or a list of them for separate sequences.
    """

    transition: Tensor
    _: KW_ONLY
    initial: Tensor = None
    first_rows: Tensor = None

    shapes: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The shapes that each emission field may have, a letter per axis; k counts the regimes."""
    data_axes: ClassVar[int] = 1

    def __post_init__(self) -> None:
        sizes: dict[str, int] = {}
        for name, shapes in ({"transition": ("kk",), "initial": ("k",)} | self.shapes).items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, read_field(name, value, shapes, sizes))

    @abstractmethod
    def log_emissions(self, y: Array, start: int = 0) -> Array:
        """A new (states, dates) table of the log-densities of `y[start:]`; zero where it is missing."""

    @abstractmethod
    def emission_gradient(self, y: Array, weights: Array) -> Gradient:
        """The gradient of the table's weighted sum."""

    @abstractmethod
    def emit(self, states: Array, y: Array, rng: np.random.Generator) -> Array:
        """Observations that follow `y`, along hidden paths of shape (paths, dates)."""

    @abstractmethod
    def check_emissions(self, y: Array) -> None:
        """Refuse emission parameters outside their range, and data that they cannot describe."""

    def mixture(self, weights: Array, y: Array, start: int) -> Mixture:
        """The forecasts from `start` on, given their states' probabilities of shape (dates, states)."""
        raise InputError(f"{type(self).__name__} has no VaR or ES; use the forecast's paths or the states.")

    def summaries(self, probabilities: Array) -> dict[str, Array]:
        """More columns for `states`, from the regimes' probabilities of shape (regimes, dates)."""
        return {}

    @property
    def regimes(self) -> int:
        return len(self.transition)

    @property
    def first_probabilities(self) -> Array:
        return hmm_chain.stationary(self.transition) if self.initial is None else self.initial

    def hidden_chain(self) -> tuple[Array, Array]:
        """The hidden state's initial and transition probabilities. A regime may be several states."""
        return self.first_probabilities, self.transition

    def states_along(self, path: Array) -> Array:
        """The hidden states along a path of regimes."""
        return path

    def edges(self, dates: int) -> Array:
        """The first date of each sequence, then `dates`."""
        if self.first_rows is None:
            return np.array([0, dates])
        rows = np.unique(np.asarray(self.first_rows, np.int64))
        return np.concatenate([[0], rows[(rows > 0) & (rows < dates)], [dates]])

    def forward(self, y: Array, start: int = 0, state: Array | None = None) -> Trellis:
        """The forward pass over `y[start:]`."""
        if start and state is None:
            state = self.filter(y[:start]).state
        (initial, transition), edges = self.hidden_chain(), self.edges(len(y))
        make_room(len(initial), len(y) - start)
        first = initial if state is None or (start and start in edges[:-1]) else state
        if start:
            edges = np.concatenate([[start], edges[:-1][edges[:-1] > start], edges[-1:]]) - start
        return self.trellis(Chain(np.array([first, initial]), transition, edges), y, start)

    def trellis(self, chain: Chain, y: Array, start: int) -> Trellis:
        trellis = ScaledTrellis(chain, self.log_emissions(y, start))
        return trellis if trellis.exact else LogTrellis(chain, self.log_emissions(y, start))

    def filter(self, y: Array, start: int = 0, state: Array | None = None) -> Filtered:
        trellis = self.forward(y, start, state)
        return Filtered(trellis.terms(), trellis.predicted(len(y) - start)[:, 0])

    def log_density_terms(self, y: Array) -> Array:
        return self.forward(y).terms()

    def log_density(self, y: Array) -> float:
        """A long series goes in chunks, unless a state becomes too unlikely to hand on as a probability."""
        rows, value, state = max(CACHED_ENTRIES // self.regimes, 1000), 0.0, None
        for start in range(0, len(y) - rows, rows):
            trellis = self.forward(y[: start + rows], start, state)
            if not isinstance(trellis, ScaledTrellis):
                return self.forward(y).loglik
            value, state = value + trellis.loglik, trellis.predicted(rows)[:, 0]
        return value + self.forward(y, max(len(y) - 1, 0) // rows * rows, state).loglik

    def log_density_gradient(self, y: Array) -> tuple[float, Gradient]:
        trellis = self.forward(y)
        value = trellis.loglik
        if not np.isfinite(value):
            return value, {}
        weights, by_initial, by_transition = trellis.smooth()
        if self.initial is None:
            by_transition = by_transition + _through_stationary(
                self.transition, self.first_probabilities, by_initial
            )
        return value, {"initial": by_initial, "transition": by_transition} | self.emission_gradient(
            y, weights
        )

    def predictive(self, y: Array, start: int = 0, state: Array | None = None) -> Mixture:
        resumed = state is not None and start == len(y)
        weights = np.atleast_2d(np.asarray(state)) if resumed else self.forward(y, start, state).predicted().T
        return self.mixture(weights, y, start)

    def simulate(self, n: int, rng: np.random.Generator) -> Array:
        initial, lengths = self.hidden_chain()[0], np.diff(self.edges(n))
        return np.concatenate(
            [self.simulate_ahead(np.empty(0), initial, size, 1, rng)[0] for size in lengths]
        )

    def simulate_ahead(
        self, y: Array, state: Array, horizon: int, paths: int, rng: np.random.Generator
    ) -> Array:
        uniforms = path_noise.uniforms(rng, paths, horizon)
        return self.emit(hmm_chain.walk(state, self.hidden_chain()[1], uniforms), y, rng)

    def reveal(self, state: Array, rng: np.random.Generator) -> Array:
        return rng.multinomial(1, state).astype(float)

    def states(self, y: Array, kind: StateKind) -> dict[str, Array]:
        probabilities = self._by_regime(self.forward(y), kind)
        return self.summaries(probabilities) | {f"regime_{i}": row for i, row in enumerate(probabilities)}

    @classmethod
    def pool_states(cls, draws: Iterable[dict[str, Array]], level: float) -> dict[str, Array]:
        return pool_with_bands(draws, level)

    def draw_path(self, y: Array, rng: np.random.Generator) -> Array:
        return self.sample_paths(y, 1, rng)[0]

    def loglik(self, y: Any) -> float:
        """log p(y), with the regimes summed out."""
        law, values = self.checked(y)
        return law.log_density(values)

    def probabilities(self, y: Any, kind: StateKind = "filtered") -> Array:
        """Each regime's probability, shape (dates, regimes). "smoothed" is hindsight."""
        check_choice("kind", kind, ("predicted", "filtered", "smoothed"))
        law, values = self.checked(y)
        return law._by_regime(law.possible_forward(values), kind).T

    def log_forward(self, y: Any) -> Array:
        """log p(y[:t + 1], s[t]) within each sequence, shape (dates, regimes)."""
        law, values = self.checked(y)
        trellis, edges = law.possible_forward(values), law.edges(len(values))
        so_far = np.concatenate([np.cumsum(part) for part in np.split(trellis.terms(), edges[1:-1])])
        by_regime = np.logaddexp.reduce(trellis.log_filtered().reshape(self.regimes, -1, len(values)), axis=1)
        return (by_regime + so_far).T

    def log_backward(self, y: Any) -> Array:
        """log p(y[t + 1:] | state at t) within each sequence, shape (dates, states)."""
        law, values = self.checked(y)
        return log_backward(law.hidden_chain()[1], law.log_emissions(values), law.edges(len(values))).T

    def pairwise(self, y: Any) -> Array:
        """P(s[t] = i, s[t + 1] = j | y), shape (dates - 1, regimes, regimes); zero between sequences."""
        law, values = self.checked(y)
        trellis, transition, dates = law.possible_forward(values), law.hidden_chain()[1], len(values)
        check_count("States squared times dates", transition.size * dates, 1, MOST_TABLE_ENTRIES)
        moves = trellis.log_filtered().T[:-1, :, None] + logs(transition)
        arrivals = np.maximum(np.logaddexp.reduce(moves, axis=1, keepdims=True), -np.finfo(float).max)
        pairs = np.exp(moves - arrivals) * trellis.smooth().weights.T[1:, None]
        pairs[law.edges(dates)[1:-1] - 1] = 0.0
        return pairs.reshape(dates - 1, *(self.regimes, len(transition) // self.regimes) * 2).sum(axis=(2, 4))

    def viterbi(self, y: Any) -> Decoded:
        """The likeliest path of regimes. It is hindsight: one more observation can rewrite it."""
        law, values = self.checked(y)
        (initial, transition), edges = law.hidden_chain(), law.edges(len(values))
        split = len(initial) // self.regimes
        path, score = hmm_logs.viterbi(initial * split, transition, law.log_emissions(values), edges)
        _require_possible(score)
        return Decoded(path // split if split > 1 else path, score)

    def path_log_probability(self, y: Any, path: Any) -> float:
        """log p(path, y). Subtract `loglik(y)` for the path's probability given the data."""
        law, values = self.checked(y)
        given = join_sequences(path, 1)[0]
        if given.shape != (len(values),) or not np.isin(given, range(self.regimes)).all():
            raise InputError(
                f"The path must give a regime from 0 to {self.regimes - 1} for each observation."
            )
        regimes, firsts = given.astype(np.int64), law.edges(len(values))[:-1]
        steps = self.transition[np.roll(regimes, 1), regimes]
        steps[firsts] = self.first_probabilities[regimes[firsts]]
        emitted = law.log_emissions(values)[law.states_along(regimes), np.arange(len(values))]
        return float(logs(steps).sum() + emitted.sum())

    def sample_paths(self, y: Any, count: int = 1, seed: Seed = None) -> Array:
        """Paths of regimes drawn given all of y, shape (count, dates)."""
        law, values = self.checked(y)
        check_count("count", count, 1, max(1, MOST_TABLE_ENTRIES // len(values)))
        transition, uniforms = law.hidden_chain()[1], generator(seed).random((count, len(values)))
        log_filtered = law.possible_forward(values).log_filtered()
        paths = hmm_logs.sample_backwards(log_filtered, logs(transition), law.edges(len(values)), uniforms)
        return paths // (len(transition) // self.regimes)

    def checked(self, y: Any) -> tuple[Self, Array]:
        """A user's data as one array, and this law with the boundaries of their sequences."""
        values, first_rows = join_sequences(y, self.data_axes)
        check_probabilities("transition", self.transition)
        if self.initial is not None:
            check_probabilities("initial", self.initial)
        self.check_emissions(values)
        return (self if first_rows is None else replace(self, first_rows=first_rows)), values

    def possible_forward(self, y: Array) -> Trellis:
        trellis = self.forward(y)
        _require_possible(trellis.loglik)
        return trellis

    def _by_regime(self, trellis: Trellis, kind: StateKind) -> Array:
        if kind == "filtered":
            table = np.exp(trellis.log_filtered())
        else:
            table = trellis.predicted()[:, :-1] if kind == "predicted" else trellis.smooth().weights
        return np.minimum(table.reshape(self.regimes, -1, table.shape[1]).sum(axis=1), 1.0)


def _require_possible(loglik: float) -> None:
    if not loglik > -np.inf:
        raise InputError("These parameters give the data no probability.")


def _through_stationary(transition: Array, shares: Array, by_shares: Array) -> Array:
    """The gradient for the transition matrix P, by d shares = shares dP (I - P + 1 shares)^-1."""
    try:
        return shares[:, None] * np.linalg.solve(np.eye(len(shares)) - transition + shares, by_shares)
    except np.linalg.LinAlgError:
        return np.full(transition.shape, np.nan)
