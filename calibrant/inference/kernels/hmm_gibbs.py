"""Gibbs sweeps for regime models, under priors that treat all regimes alike.

A sweep draws the path of regimes, and then the parameters given it. Regimes may trade places freely, which
a sampler on ordered parameters finds hard, and are sorted after each sweep. Where regimes are barely told
apart, a long path pins the parameters that it was drawn from. So a sweep may begin with slides: Metropolis
steps, with the path summed out, along the ridge on which the regimes' long-run average stays put.

An emission family is a module with a `Family` of data and priors, and these kernels on a matrix `emission`
that has a row of parameters per regime:

    log_table(family, emission)          log-densities by regime and date; or `forward` and `draw_path`
    draw(family, path, emission, rng)    new parameters given the path, in place
    slide(family, emission, ...)         optional: `spread` in place; the log of prior ratio times Jacobian
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from calibrant.inference.arrays import Array
from calibrant.inference.kernels import (
    hmm,
    hmm_gibbs_autoregression,
    hmm_gibbs_categorical,
    hmm_gibbs_gaussian,
    hmm_gibbs_multivariate,
)
from calibrant.inference.kernels.hmm_chain import stationary
from calibrant.inference.kernels.hmm_draws import accepts, draw_dirichlet, wide_step
from calibrant.inference.kernels.jit import helper, kernel

STATIONARY, GIVEN, FLAT = range(3)
_FAMILIES = {
    module.Family: module
    for module in (
        hmm_gibbs_autoregression,
        hmm_gibbs_categorical,
        hmm_gibbs_gaussian,
        hmm_gibbs_multivariate,
    )
}


class Plan(NamedTuple):
    edges: Array
    concentration: Array
    """Of the Dirichlet rows of the transition matrix."""
    start: int
    """The first regime's law: STATIONARY, GIVEN, or FLAT for a uniform Dirichlet."""
    rank: int
    """The column of `emission` that orders the regimes."""
    slides: float
    """The mean number in a sweep."""


def _of_family(name: str, default: Callable[..., Any] | None = None) -> Any:
    """For kernels to call: the function `name` in the module of its first argument, chosen when compiling."""

    def method(family: Any, *arguments: Any) -> Any: ...

    @overload(method, strict=False, jit_options={"no_cpython_wrapper": True})
    def _(family: Any, *arguments: Any) -> Any:
        chosen: Any = getattr(_FAMILIES[family.instance_class], name, default)
        return lambda family, *arguments: chosen(family, *arguments)

    return method


@kernel
def _filter_table(
    table: Array, edges: Array, initial: Array, transition: Array
) -> tuple[float, Array, tuple[Array, Array, Array]]:
    starts, shift = np.empty((2, len(initial))), hmm.exponentiate(table)
    for i in range(len(initial)):
        starts[0, i] = starts[1, i] = initial[i]
    ahead, exact = hmm.forward(starts, transition, table, shift, edges)
    # The pass underflows only at transition probabilities that the priors rule out.
    return hmm.add_up(shift) if exact else -np.inf, ahead[:, -1].copy(), (ahead, table, transition)


@helper
def _forward_by_table(family: Any, edges: Array, emission: Array, initial: Array, transition: Array) -> Any:
    return _filter_table(_log_table(family, emission), edges, initial, transition)


@helper
def _draw_path_by_table(
    family: Any, tables: Any, edges: Array, path: Array, rng: np.random.Generator
) -> None:
    hmm.draw_path(*tables, edges, path, rng)


@helper
def _stay(family: Any, emission: Array, shares: Array, new_shares: Array, stretch: float) -> float:
    return 0.0


_log_table, _draw_emission, _slide = _of_family("log_table"), _of_family("draw"), _of_family("slide", _stay)
_forward, _draw_path = _of_family("forward", _forward_by_table), _of_family("draw_path", _draw_path_by_table)


@kernel
def _draw_chain(
    plan: Plan, path: Array, initial: Array, transition: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Under a stationary start the Dirichlet draw is a proposal, weighed by the first regimes' chances."""
    edges, proposed, firsts = plan.edges, plan.concentration.copy(), np.ones((1, len(initial)))
    for sequence in range(len(edges) - 1):
        regime, stays = path[edges[sequence]], 0
        firsts[0, regime] += 1
        for following in path[edges[sequence] + 1 : edges[sequence + 1]]:
            if following == regime:
                stays += 1
            else:
                proposed[regime, regime] += stays
                proposed[regime, following] += 1
                regime, stays = following, 0
        proposed[regime, regime] += stays
    draw_dirichlet(proposed, rng)
    if plan.start == GIVEN:
        return initial, proposed
    if plan.start == FLAT:
        draw_dirichlet(firsts, rng)
        return firsts[0], proposed
    shares, gain = stationary(proposed), 0.0
    for i in range(len(initial)):
        gain += (firsts[0, i] - 1) * math.log(shares[i] / initial[i])
    return (shares, proposed) if accepts(gain, rng) else (initial, transition)


@kernel
def _shift_odds(plan: Plan, transition: Array, rng: np.random.Generator) -> tuple[Array, float]:
    """Other odds of staying in each regime, and the log of their prior ratio times Jacobian."""
    moved, gain = transition.copy(), 0.0
    for i in range(len(moved)):
        moved[i, i] *= math.exp(wide_step(rng))
        total = hmm.add_up(moved[i])
        for j in range(len(moved)):
            moved[i, j] /= total
            gain += plan.concentration[i, j] * math.log(moved[i, j] / transition[i, j])
    return moved, gain


@kernel
def _sorted(plan: Plan, emission: Array, initial: Array, transition: Array) -> tuple[Array, Array, Array]:
    size, places = len(initial), np.zeros(len(initial), np.int64)
    for i in range(size):
        for j in range(i):
            places[i if emission[i, plan.rank] >= emission[j, plan.rank] else j] += 1
    rows, firsts, moves = np.empty(emission.shape), np.empty(size), np.empty((size, size))
    for i in range(size):
        firsts[places[i]] = initial[i]
        for j in range(emission.shape[1]):
            rows[places[i], j] = emission[i, j]
        for j in range(size):
            moves[places[i], places[j]] = transition[i, j]
    return rows, firsts, moves


@kernel
def _unpack(plan: Plan, point: Array) -> tuple[Array, Array, Array]:
    size = len(point)
    transition = point[:, :size].copy()
    initial = stationary(transition) if plan.start == STATIONARY else point[:, size].copy()
    return point[:, size + 1 :].copy(), initial, transition


@kernel
def _pack(emission: Array, initial: Array, transition: Array, point: Array) -> None:
    size = len(point)
    for i in range(size):
        point[i, size] = initial[i]
        for j in range(size):
            point[i, j] = transition[i, j]
        for j in range(emission.shape[1]):
            point[i, size + 1 + j] = emission[i, j]


@kernel
def sweep(
    family: Any,
    plan: Plan,
    starts: Array,
    thin: int,
    rng: np.random.Generator,
    out: tuple[Array, Array, Array],
) -> None:
    """Fill `out` with every `thin`th point from each start, its log-likelihood, and its filter's last state.

    A point has a row per regime: its transition probabilities, its initial one, and its row of `emission`.
    The arrays of `out` lead with (starts, draws). With no thinning at all, the starts are only evaluated.
    """
    (points, logliks, states), edges = out, plan.edges
    path = np.empty(edges[-1], np.int64)
    for chain in range(len(starts)):
        emission, initial, transition = _unpack(plan, starts[chain])
        loglik, state, tables = _forward(family, edges, emission, initial, transition)
        for draw in range(points.shape[1]):
            for _ in range(thin):
                for _ in range(int(plan.slides + rng.random())):
                    slid, (moved, gain) = emission.copy(), _shift_odds(plan, transition, rng)
                    shares = stationary(moved)
                    gain += _slide(family, slid, stationary(transition), shares, math.exp(wide_step(rng)))
                    if gain > -np.inf:
                        firsts = shares if plan.start == STATIONARY else initial
                        trial, _, trial_tables = _forward(family, edges, slid, firsts, moved)
                        if accepts(gain + trial - loglik, rng):
                            emission, initial, transition = slid, firsts, moved
                            loglik, tables = trial, trial_tables
                _draw_path(family, tables, edges, path, rng)
                initial, transition = _draw_chain(plan, path, initial, transition, rng)
                _draw_emission(family, path, emission, rng)
                emission, initial, transition = _sorted(plan, emission, initial, transition)
                loglik, state, tables = _forward(family, edges, emission, initial, transition)
            _pack(emission, initial, transition, points[chain, draw])
            logliks[chain, draw] = loglik
            for i in range(len(state)):
                states[chain, draw, i] = state[i]
