"""Metropolis for posteriors that a mixture fits except in their corners.

Independence Metropolis sticks at a point that its proposal seldom reaches. Here its steps alternate with those of
a random walk, which leaves such a point and explores around it. A stride is a scaled difference of two earlier
draws, so it follows the posterior's shape. The earlier draws and the mixture are frozen during each attempt.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.carried import carried_states
from calibrant.inference.chains import Chains, Settings
from calibrant.inference.objective import Objective
from calibrant.inference.parallel import thread_map
from calibrant.inference.warp import fit_warped
from calibrant.progress import progress

_STEPS_PER_DRAW = (3, 12)
_STRIDES = np.log([0.04, 0.7])
_WORTH_THREADS = 5e-4
"""Seconds for one point. Threads meet after every draw, and a shorter call does not repay that."""


class _Visit(NamedTuple):
    log_posterior: float
    loglik: float
    state: Array | None
    point: Array


class _Turn(NamedTuple):
    """One chain's way to its next draw. It holds all the chance, so that any thread may take it."""

    start: _Visit
    log_mixture_at_start: float
    jumps: Array
    log_mixture: Array
    strides: Array
    slack: Array


def walk_on(earlier: Chains, objective: Objective, settings: Settings) -> Chains:
    """Continue chains that did not mix, taking them as warm-up."""
    chains = earlier
    for steps in _STEPS_PER_DRAW:
        with progress("Sampling a hard posterior", settings.draws) as advance:
            chains = _walk(chains.free, objective, settings, steps, advance)
        chains.record["mixed"] = chains.mixed(objective)
        if chains.record["mixed"]:
            break
    return chains


def _walk(
    earlier: Array, objective: Objective, settings: Settings, steps: int, advance: Callable[[float], None]
) -> Chains:
    rng, count, size = settings.rng, settings.chains, earlier.shape[-1]
    archive = earlier.reshape(-1, size)
    components = int(np.clip(len(archive) // (30 * size), 1, 12))
    mixture = fit_warped(archive, np.ones(len(archive)), components, 6.0, 0.1, rng)

    now, kept, seconds = [], [], []
    for point in earlier[:, -1]:
        began = time.perf_counter()
        now.append(_visit(objective, point))
        seconds.append(time.perf_counter() - began)
    cores = settings.cores if min(seconds) > _WORTH_THREADS else 1
    for _ in range(settings.draws):
        jumps = mixture.draw(count * steps, rng)
        log_mixture = mixture.log_density(np.vstack([jumps, [visit.point for visit in now]]))
        ends = archive[rng.integers(len(archive), size=(2, count, steps))]
        strides = (ends[0] - ends[1]) * np.exp(rng.uniform(_STRIDES[0], _STRIDES[1], (count, steps, 1)))
        slack = rng.standard_exponential((count, 2, steps))
        offers = jumps.reshape(count, steps, size), log_mixture[: len(jumps)].reshape(count, steps)
        turns = list(map(_Turn, now, log_mixture[len(jumps) :], *offers, strides, slack))
        now = list(thread_map(partial(_take, objective), turns, cores, chunk=1))
        kept.append(now)
        advance(1)

    log_posterior, loglik, states, points = zip(
        *(draw[chain] for chain in range(count) for draw in kept), strict=True
    )
    shape = (count, settings.draws)
    stats = {"lp": np.reshape(log_posterior, shape), "loglik": np.reshape(loglik, shape)} | carried_states(
        states, shape
    )
    return Chains(
        np.reshape(points, (*shape, size)),
        stats,
        {"sampler": "independence and random walk", "thin": 2 * steps},
    )


def _take(objective: Objective, turn: _Turn) -> _Visit:
    current, here = turn.start, turn.log_mixture_at_start
    for jump, there, slack in zip(turn.jumps, turn.log_mixture, turn.slack[0], strict=True):
        offered = _visit(objective, jump)
        if current.log_posterior - here - (offered.log_posterior - there) < slack:
            current, here = offered, there
    for stride, slack in zip(turn.strides, turn.slack[1], strict=True):
        offered = _visit(objective, current.point + stride)
        if current.log_posterior - offered.log_posterior < slack:
            current = offered
    return current


def _visit(objective: Objective, point: Array) -> _Visit:
    prior = objective.log_prior(point)
    if prior == -np.inf:
        return _Visit(prior, prior, None, point)
    loglik, state = objective.loglik_and_state(objective.layout.constrain(point))
    return _Visit(prior + loglik, loglik, state, point)
