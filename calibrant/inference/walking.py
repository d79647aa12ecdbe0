"""Metropolis for posteriors that a mixture fits except in their corners.

Independence Metropolis sticks at a point that its proposal seldom reaches. Here its steps alternate with those of
a random walk, which leaves such a point and explores around it. A stride is a scaled difference of two earlier
draws, so it follows the posterior's shape. The earlier draws and the mixture are frozen during each attempt.
"""

from collections.abc import Callable

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.carried import carried_states
from calibrant.inference.chains import Chains, Settings
from calibrant.inference.objective import Objective
from calibrant.inference.warp import fit_warped
from calibrant.progress import progress

_STEPS_PER_DRAW = (3, 12)
_STRIDES = np.log([0.04, 0.7])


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

    def visit(point: Array) -> tuple[float, float, Array | None, Array]:
        prior = objective.log_prior(point)
        loglik, state = (
            objective.loglik_and_state(objective.layout.constrain(point))
            if prior > -np.inf
            else (prior, None)
        )
        return prior + loglik, loglik, state, point

    now, kept = [visit(point) for point in earlier[:, -1]], []
    for _ in range(settings.draws):
        jumps = mixture.draw(count * steps, rng)
        log_mixture = mixture.log_density(np.vstack([jumps, [point for *_, point in now]]))
        ends = archive[rng.integers(len(archive), size=(2, count, steps))]
        strides = (ends[0] - ends[1]) * np.exp(rng.uniform(_STRIDES[0], _STRIDES[1], (count, steps, 1)))
        for chain, (current, slack) in enumerate(
            zip(now, rng.standard_exponential((count, 2, steps)), strict=True)
        ):
            here = log_mixture[len(jumps) + chain]
            for step, jump in enumerate(range(chain * steps, (chain + 1) * steps)):
                offered = visit(jumps[jump])
                if current[0] - here - (offered[0] - log_mixture[jump]) < slack[0, step]:
                    current, here = offered, log_mixture[jump]
            for step, stride in enumerate(strides[chain]):
                offered = visit(current[3] + stride)
                if current[0] - offered[0] < slack[1, step]:
                    current = offered
            now[chain] = current
        kept.append(list(now))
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
