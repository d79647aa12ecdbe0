"""The law of returns under stochastic volatility, on the grid filter."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.kernels import grid, grid_backward, volatility_paths
from calibrant.inference.kernels.lanes import WIDTH
from calibrant.inference.laws.base import Filtered, Gradient, SeriesLaw, StateKind
from calibrant.inference.mixture import Mixture

_DEPTHS = (32.0, 72.0, 200.0, 650.0)
"""The filter keeps weights down to exp(-depth). Ordinary markets need the first, a broken peg the later."""
_WIDEST_SPACING = 0.4
_ONE_BRANCH = np.ones((1, 5))
_MOST_NODES = 2**20
_MOST_HISTORY = 2**29


class _Pass(NamedTuple):
    """One run of the filter from date `begin`. It was right on `dates`, for which no shallower run was."""

    begin: int
    dates: range
    terms: Array
    state: Array | None
    depth: float
    history: Array
    windows: Array

    @property
    def rows(self) -> slice:
        return slice(self.dates.start - self.begin, self.dates.stop - self.begin)


@dataclass(frozen=True, eq=False)
class LatentVolatility(SeriesLaw):
    """y[t] = mean + exp(h[t] / 2) e[t] + J[t] w[t], and h[t+1] = mu + phi (h[t] - mu) + sigma n[t].

    corr(e[t], n[t]) = rho, and h starts stationary. A finite `nu` gives e Student tails with unit variance.
    J is Bernoulli(jump_prob) and w is N(jump_mean, jump_scale^2).
    """

    mean: Tensor
    mu: Tensor
    phi: Tensor
    sigma: Tensor
    rho: Tensor = 0.0
    nu: Tensor = math.inf
    jump_prob: Tensor = 0.0
    jump_mean: Tensor = 0.0
    jump_scale: Tensor = 0.0

    def filter(self, y: Array, start: int = 0, state: Array | None = None) -> Filtered:
        terms = np.full(len(y) - start, np.nan)
        final = None
        for run in self._passes(y, start, state, keep=False):
            terms[run.dates.start - start : run.dates.stop - start], final = run.terms[run.rows], run.state
        return Filtered(terms, self._start(_DEPTHS[-1]) * np.nan if final is None else final)

    def log_density_gradient(self, y: Array) -> tuple[float, Gradient]:
        run = self._complete_pass(y)
        if run is None:
            return math.nan, {}
        lattice, slack = self._lattice, 1 - self.rho**2
        by = dict(zip(grid_backward.SLOPES, self._backward(y, run, smooth=True)[1].tolist(), strict=True))
        first, size, _ = run.windows[0]
        squares = run.history[:size] @ np.arange(first, first + size) ** 2.0
        by_log_start_variance = (squares / self._start_variance - 1) / 2
        observed = np.count_nonzero(y == y)
        step = math.sqrt(lattice.step_variance)
        by_spacing = by.pop("spacing")
        by["sigma"] = by_spacing * math.sqrt(slack) / step
        by["phi"] += by_log_start_variance * 2 * self.phi / (1 - self.phi**2)
        by["rho"] = (
            by.pop("lever") * step / slack**1.5
            + (2 * by_log_start_variance - by_spacing * lattice.spacing) * self.rho / slack
        )
        by["jump_prob"] -= observed / (1 - self.jump_prob)
        if math.isfinite(self.nu):
            by["nu"] += (
                observed
                * (special.digamma((self.nu + 1) / 2) - special.digamma(self.nu / 2) - 1 / (self.nu - 2))
                / 2
            )
        return float(run.terms.sum()), by

    def predictive(self, y: Array, start: int = 0, state: Array | None = None) -> Mixture:
        """Every row has the same number of components, over its own window of nodes."""
        runs = self._require_finished(list(self._passes(y, start, state, keep=True)))
        windows = _predicted_windows(runs)
        nodes = np.arange(max(part[:, 1].max(initial=0) for part in windows))
        weights = np.concatenate(
            [
                np.where(nodes < part[:, 1:2], run.history.take(part[:, 2:] + nodes, mode="clip"), 0.0)
                for run, part in zip(runs, windows, strict=True)
            ]
        )
        first = np.concatenate([part[:, :1] for part in windows])
        variance = np.exp(np.clip(self.mu + self._lattice.spacing * (first + nodes), -300, 300))
        if math.isfinite(self.nu):
            return Mixture(weights, self.mean, np.sqrt(variance * (self.nu - 2) / self.nu), self.nu)
        if not self.jump_prob:
            return Mixture(weights, self.mean, np.sqrt(variance))
        return Mixture(
            np.hstack([(1 - self.jump_prob) * weights, self.jump_prob * weights]),
            np.repeat([self.mean, self.mean + self.jump_mean], len(nodes)),
            np.sqrt(np.hstack([variance, variance + self.jump_scale**2])),
        )

    def simulate(self, n: int, rng: np.random.Generator) -> Array:
        first = rng.normal(self.mu, self.sigma / math.sqrt(1 - self.phi**2), 1)
        return volatility_paths.simulate(first, n, self._dynamics, rng)[0]

    def simulate_ahead(
        self, y: Array, state: Array, horizon: int, paths: int, rng: np.random.Generator
    ) -> Array:
        first = self.mu + self._lattice.spacing * self._draw_nodes(state, paths, rng)
        return volatility_paths.simulate(first, horizon, self._dynamics, rng)

    def reveal(self, state: Array, rng: np.random.Generator) -> Array:
        return np.array([state[grid.DEPTH], self._draw_nodes(state, 1, rng)[0], 0.0, 0.0, 1.0])

    def states(self, y: Array, kind: StateKind) -> dict[str, Array]:
        runs = self._require_finished(list(self._passes(y, 0, None, keep=True)))
        if kind == "smoothed":
            runs = [runs[-1]._replace(dates=range(len(y)))]
        jumps = np.full(len(y), self.jump_prob)
        if kind == "predicted":
            windows = _predicted_windows(runs)
        else:
            windows = [run.windows[run.rows] for run in runs]
            for run in runs:
                jumps[run.rows] = self._backward(y[: run.dates.stop], run, kind == "smoothed")[0][run.rows]
        parts = [
            grid_backward.moments(self._lattice, run.history, part)
            for run, part in zip(runs, windows, strict=True)
        ]
        moments = np.hstack(parts)[:, : len(y)]
        return {"moments": moments} | ({"jump_prob": jumps} if self.jump_scale else {})

    @classmethod
    def pool_states(cls, draws: Iterable[dict[str, Array]], level: float) -> dict[str, Array]:
        """Means and sds are exact. Bands come from four moments of h, by the Cornish-Fisher expansion."""
        sums: dict[str, Array] = {}
        for count, draw in enumerate(draws, 1):
            sums = {
                name: sums.get(name, 0.0) + (values - sums.get(name, 0.0)) / count
                for name, values in draw.items()
            }
        volatility, variance, mean, second, third, fourth = sums.pop("moments")
        sd = np.sqrt(np.maximum(second - mean**2, 1e-18))
        resolved = sd > 0.01  # Below this, rounding swamps the higher moments, and h is normal anyway.
        skew = resolved * np.clip((third - 3 * mean * second + 2 * mean**3) / sd**3, -1.5, 1.5)
        kurtosis = resolved * np.clip(
            (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / sd**4 - 3, -1, 4
        )

        def quantile(z: float) -> Array:
            bend = (z**2 - 1) * skew / 6 + (z**3 - 3 * z) * kurtosis / 24 - (2 * z**3 - 5 * z) * skew**2 / 36
            return np.exp((mean + sd * (z + bend)) / 2)

        z = special.ndtri(0.5 + level / 2)
        return {
            "volatility": volatility,
            "volatility_sd": np.sqrt(np.maximum(variance - volatility**2, 0)),
            "volatility_lower": quantile(-z),
            "volatility_upper": quantile(z),
            "log_variance": mean,
            "log_variance_sd": sd,
        } | sums

    def draw_path(self, y: Array, rng: np.random.Generator) -> Array:
        """A path of the log-variance h."""
        run = self._require_finished(list(self._passes(y, 0, None, keep=True)))[-1]
        return grid_backward.sample_path(
            y, self._lattice, self._shocks, run.history, run.windows, rng.random((len(y), 2))
        )

    @cached_property
    def _dynamics(self) -> tuple[float, ...]:
        return tuple(map(float, astuple(self)))

    @cached_property
    def _lattice(self) -> grid.Lattice:
        own = math.sqrt(1 - self.rho**2)
        step = max(1.0, self.sigma * own / _WIDEST_SPACING)
        if math.isinf(self.nu):
            height = (1 - self.jump_prob) / math.sqrt(2 * math.pi)
        else:
            height = 1 / (special.beta(self.nu / 2, 0.5) * math.sqrt(self.nu - 2))
        dynamics = (self.mean, self.mu, self.sigma * own / step, self.phi, step * self.rho / own, step**2)
        return grid.Lattice(
            *map(float, (*dynamics, self.nu, height, self.jump_prob, self.jump_mean, self.jump_scale))
        )

    @cached_property
    def _shocks(self) -> Array:
        """The diffusion branches, as `grid.weigh` takes them."""
        return _ONE_BRANCH if math.isinf(self.nu) else _chi_as_normals(self.nu + 1, split=bool(self.rho))

    @property
    def _shocks_and_slopes(self) -> Array:
        if math.isinf(self.nu):
            return _ONE_BRANCH
        step = 1e-4 * self.nu
        above, below = (_chi_as_normals(self.nu + 1 + shift, bool(self.rho)) for shift in (step, -step))
        return np.hstack([self._shocks, (above - below)[:, 1:] / (2 * step)])

    @property
    def _start_variance(self) -> float:
        return self._lattice.step_variance / ((1 - self.rho**2) * (1 - self.phi**2))

    def _start(self, depth: float) -> Array:
        variance = self._start_variance
        reach = min(math.sqrt(2 * depth * variance), 200 / max(self._lattice.spacing, 1e-300), _MOST_NODES)
        state = np.arange(-int(reach) - grid.HEADER, int(reach) + 1.0)
        state = np.exp(state * state * (-0.5 / variance) - math.log(2 * math.pi * variance) / 2)
        state[: grid.HEADER] = depth, -int(reach), 0, 0
        return state

    def _passes(self, y: Array, start: int, state: Array | None, keep: bool) -> Iterator[_Pass]:
        """Ever deeper runs, until one reaches the end. Dates that a shallower run got right stay its own."""
        settled = start
        for depth in _DEPTHS:
            if state is not None and not depth >= state[grid.DEPTH]:
                continue
            resumed = state is not None and depth == state[grid.DEPTH]
            begin, first_state = (start, state) if resumed and state is not None else (0, self._start(depth))
            count, capacity = (
                len(y) - begin,
                (len(first_state) + 16 * math.isqrt(int(depth))) // WIDTH * 2 * WIDTH,
            )
            status, room = grid.OUT_OF_ROOM, int(16 * math.sqrt(depth))
            while status == grid.OUT_OF_ROOM:
                if capacity > 4 * _MOST_NODES or keep * count * room > _MOST_HISTORY:
                    return
                history, windows = (
                    np.empty(keep * (count * room + 2 * capacity)),
                    np.empty((keep * (count + 1), 3), int),
                )
                status, done, terms, final = grid.forward(
                    y[begin:], first_state, self._lattice, self._shocks, capacity, history, windows
                )
                capacity, room = 2 * capacity, 3 * room
            finished = status == grid.FINISHED
            if begin + done >= settled:
                yield _Pass(
                    begin,
                    range(settled, begin + done),
                    terms,
                    final if finished else None,
                    depth,
                    history,
                    windows,
                )
                settled = begin + done
            if finished:
                return

    def _complete_pass(self, y: Array) -> _Pass | None:
        return next((run for run in self._passes(y, 0, None, keep=True) if run.state is not None), None)

    def _backward(self, y: Array, run: _Pass, smooth: bool) -> tuple[Array, Array]:
        windows = run.windows[: len(y) + 1]
        return grid_backward.backward(
            y, run.terms, run.depth, self._lattice, self._shocks_and_slopes, run.history, windows, smooth
        )

    @staticmethod
    def _require_finished(runs: list[_Pass]) -> list[_Pass]:
        if not runs or runs[-1].state is None:
            raise InputError(
                "These parameters are too extreme for the data: the filter loses all its weight."
            )
        return runs

    @staticmethod
    def _draw_nodes(state: Array, count: int, rng: np.random.Generator) -> Array:
        cumulative = np.cumsum(state[grid.HEADER :])
        return state[grid.FIRST_NODE] + np.searchsorted(cumulative, rng.random(count) * cumulative[-1])


def _predicted_windows(runs: list[_Pass]) -> list[Array]:
    """A run also owns the forecast of the date that stopped it, since it made that before seeing the date."""
    return [run.windows[run.rows.start + (run is not runs[0]) : run.rows.stop + 1] for run in runs]


def _chi_as_normals(degrees: float, split: bool) -> Array:
    """Rows of (share, mean, variance) for normals that stand for a chi variable.

    Two match its first three cumulants and, like it, have almost no fourth. Without leverage one is enough.
    """
    mean = math.sqrt(2) * float(special.poch(degrees / 2, 0.5))
    variance = degrees - mean**2
    if not split:
        return np.array([[1.0, mean, variance]])
    share = (1 - 3**-0.5) / 2
    spread = math.cbrt(mean * (1 - 2 * variance) / math.sqrt(2)) if degrees < 1e5 else 0.0
    odds, rest = math.sqrt(share / (1 - share)), variance - spread**2
    return np.array([[share, mean + spread / odds, rest], [1 - share, mean - spread * odds, rest]])
