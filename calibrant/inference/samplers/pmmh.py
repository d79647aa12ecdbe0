"""Particle marginal Metropolis-Hastings.

An unbiased estimate of the likelihood can stand in for it: if each state of the chain keeps the estimate
that it was accepted with, the posterior is exact for any number of particles. Their number only sets how
sticky the chain is. Proposals come from a mixture fitted in warm-up, or from a random walk where no mixture
fits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from calibrant.errors import check_choice, check_count
from calibrant.inference.arrays import Array
from calibrant.inference.carried import carried_states
from calibrant.inference.chains import Chains, Settings
from calibrant.inference.kernels.particle_program import padded
from calibrant.inference.objective import Objective
from calibrant.inference.parallel import thread_map
from calibrant.inference.particle_objective import ParticleObjective
from calibrant.inference.particle_run import MOST_PARTICLES
from calibrant.inference.particle_search import Peak, posterior_peak
from calibrant.inference.proposal import Proposal
from calibrant.inference.samplers import independence
from calibrant.progress import progress

_WANTED_SD = 0.7
"""Of the log-likelihood. The cost of an effective draw is nearly flat up to 1.2, but chains stick more."""
_TUNED_RANGE = (64, 50_000)
_MOST_COORDINATES = 16
_MOST_THINNING = 50

type Visit = tuple[Array, float, float, Any]
"""Free coordinates, the log posterior and log-likelihood as estimated, and the filter's last state."""


def run(
    objective: Objective,
    settings: Settings,
    particles: int | None = None,
    proposal: str | None = None,
    moves: str = "auto",
) -> Chains:
    check_choice("moves", moves, ("auto", "independent", "random_walk"))
    if particles is not None:
        check_count("particles", particles, 1, MOST_PARTICLES)
    peak = posterior_peak(objective, proposal, settings.rng)
    noisy = peak.objective.changed(common=False).near(peak.free)
    noisy = noisy.changed(particles=int(particles or _tune_particles(noisy, peak.free)))
    chains = None
    if moves == "independent" or (moves == "auto" and objective.layout.size <= _MOST_COORDINATES):
        history = independence.warm_up(
            noisy, settings, Proposal.around(peak.free, peak.covariance, 6.0).defended(0.1)
        )
        if moves == "independent" or history[-1].efficiency > 0.02:
            chains = independence.run_after(history, noisy, settings)
    chains = chains or _random_walk(noisy, peak, settings)
    record = {
        "sampler": "pmmh",
        "moves": chains.record["sampler"],
        "particles": noisy.engine.particles,
        "loglik_error": min(noisy.spread(peak.free, 30), 1e300),
        "filter": noisy.engine._asdict(),
    }
    return chains._replace(record=chains.record | record)


def _tune_particles(objective: ParticleObjective, free: Array) -> int:
    """The variance falls as one over the count, once the count is large enough; hence a few rounds."""
    count = objective.engine.particles
    for _ in range(5):
        factor = min((objective.changed(particles=count).spread(free, 60) / _WANTED_SD) ** 2, 8.0)
        earlier, count = count, padded(int(np.clip(count * factor, *_TUNED_RANGE)))
        if 0.6 < count / earlier < 1.6:
            break
    return count


def _random_walk(objective: ParticleObjective, peak: Peak, settings: Settings) -> Chains:
    """Warm-up learns the steps' shape and size, and the thinning; all three are then frozen."""
    size, rngs = objective.layout.size, settings.rng.spawn(settings.chains)

    def visit(free: Array) -> Visit:
        prior = objective.log_prior(free)
        values = objective.layout.constrain(free)
        loglik, state = objective.loglik_and_state(values) if np.isfinite(prior) else (-np.inf, None)
        return free, prior + loglik, loglik, state

    def walk(
        starts: list[Visit], draws: int, thin: int, advance: Callable[[float], None]
    ) -> list[list[Visit]]:
        def one_chain(chain: int) -> list[Visit]:
            current, rng, kept = starts[chain], rngs[chain], []
            for _ in range(draws):
                for _ in range(thin):
                    offered = visit(current[0] + stride @ rng.standard_normal(size))
                    current = offered if current[1] - offered[1] < rng.standard_exponential() else current
                kept.append(current)
                advance(1)
            return kept

        return list(thread_map(one_chain, range(settings.chains), settings.cores, chunk=1))

    def column(walks: list[list[Visit]], part: int) -> Array:
        return np.array([[step[part] for step in chain] for chain in walks])

    covariance, scale = peak.covariance, 2.38 / np.sqrt(size)
    walks = [[visit(rng.multivariate_normal(peak.free, covariance / 4))] for rng in rngs]
    with progress("Warming up") as advance:
        for length in (30, 60, 120):
            stride = scale * np.linalg.cholesky(covariance)
            walks = walk([chain[-1] for chain in walks], length * size, 1, advance)
            free = column(walks, 0)
            acceptance = float(np.diff(free, axis=1).any(axis=2).mean())
            covariance = 0.3 * covariance + 0.7 * np.cov(free.reshape(-1, size).T)
            scale *= np.exp(acceptance - 0.2)
    # A chain forgets its start in about this many steps: its variance over half its mean squared jump.
    memory = (free.var(axis=(0, 1)) / (np.diff(free, axis=1) ** 2 + 1e-300).mean(axis=(0, 1))).max() * 2
    thin = int(np.clip(np.ceil(0.7 * memory), 1, _MOST_THINNING))
    with progress("Sampling", settings.chains * settings.draws) as advance:
        walks = walk([chain[-1] for chain in walks], settings.draws, thin, advance)
    states = carried_states([step[3] for chain in walks for step in chain], (settings.chains, settings.draws))
    stats = {"lp": column(walks, 1), "loglik": column(walks, 2)} | states
    return Chains(column(walks, 0), stats, {"sampler": "random_walk", "thin": thin, "acceptance": acceptance})
