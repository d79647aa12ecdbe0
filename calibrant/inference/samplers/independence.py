"""Independence Metropolis on the marginal posterior.

With the hidden states integrated out, few parameters remain, and a warped mixture of Student-t laws is
close to their posterior. Proposals from it are nearly independent draws, at one filter pass each and no
gradient. The mixture is fitted by importance sampling in warm-up, and frozen before the chains start.
Proposals do not depend on the chain, so any number of cores can evaluate them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from calibrant.inference.arrays import Array
from calibrant.inference.carried import carried_states
from calibrant.inference.chains import Chains, Settings, laplace_covariance, posterior_mode, posterior_modes
from calibrant.inference.draw_graphs import free_log_priors
from calibrant.inference.objective import Objective
from calibrant.inference.parallel import thread_map
from calibrant.inference.proposal import Proposal, effective_size, tempered_weights
from calibrant.inference.sieve import Sieve
from calibrant.inference.warp import Warped, fit_warped
from calibrant.progress import progress

_GOOD_EFFICIENCY = 0.6
_WARM_UP_ROUNDS = 7
CONTENDS = 15.0
"""How far a mode may lie below the highest and still be proposed, in log posterior."""


class Batch(NamedTuple):
    """Evaluated draws from one proposal."""

    proposal: Proposal | Warped
    points: Array
    loglik: Array
    log_posterior: Array
    states: Array
    """Objects: a series law's state after the data at each point, which forecasts and updates start from."""

    @property
    def log_weights(self) -> Array:
        return self.log_posterior - self.proposal.log_density(self.points)

    @property
    def efficiency(self) -> float:
        """Effective importance draws per evaluation."""
        return effective_size(self.log_weights) / len(self.points)


def run(objective: Objective, settings: Settings) -> Chains:
    return run_after(warm_up(objective, settings), objective, settings)


def run_after(history: list[Batch], objective: Objective, settings: Settings, attempts: int = 3) -> Chains:
    """Chains that do not mix become warm-up for a longer attempt."""
    thin = int(np.clip(np.ceil(0.35 / max(history[-1].efficiency, 1e-3)), 1, 8))
    for _ in range(attempts):
        proposal = _sharpened(history, settings.rng)
        with progress("Sampling", settings.chains * settings.draws * thin) as advance:
            batch = evaluate(objective, proposal, settings.chains * settings.draws * thin, settings, advance)
        chains = _metropolis(batch, history[-1], thin, settings)
        chains.record["mixed"] = chains.mixed(objective)
        if chains.record["mixed"]:
            break
        history.append(batch)
        thin *= 2
    return chains


def warm_up(objective: Objective, settings: Settings, first: Proposal | None = None) -> list[Batch]:
    """Importance sampling from `first` or the Laplace approximation, refitted while that helps."""
    with progress("Warming up") as advance:
        if first is None:
            mode = posterior_mode(objective, settings.rng)
            first = Proposal.around(mode, laplace_covariance(objective, mode), 6.0).defended(0.1)
        count = 200 + 75 * objective.layout.size
        history = [evaluate(objective, first, count, settings, advance)]
        while history[-1].efficiency < _GOOD_EFFICIENCY and len(history) < _WARM_UP_ROUNDS:
            # Once there are values enough to fit it, the sieve makes up the rest.
            latest = history[-1].efficiency
            if len(history) > 2 and (latest > 0.42 or 0.3 < latest < 1.1 * history[-2].efficiency):
                break
            history.append(evaluate(objective, refit(history, settings.rng), count, settings, advance))
    return history


def warm_up_at_modes(objective: Objective, settings: Settings, starts: list[Array]) -> list[Batch]:
    """`warm_up` from a Laplace approximation at each peak that the starts lead to."""
    modes = posterior_modes(objective, starts)
    near = [mode.free for mode in modes if mode.value > modes[0].value - CONTENDS]
    first = Proposal.union([Proposal.around(mode, laplace_covariance(objective, mode), 6.0) for mode in near])
    return warm_up(objective, settings, first.defended(0.1))


def evaluate(
    objective: Objective,
    proposal: Proposal | Warped,
    count: int,
    settings: Settings,
    advance: Callable[[float], None],
) -> Batch:
    points = proposal.draw(count, settings.rng)
    with np.errstate(all="ignore"):
        values = objective.layout.constrain(points)
    log_prior = free_log_priors(objective, points)
    loglik, states = np.full(count, -np.inf), np.empty(count, dtype=object)

    def visit(row: int) -> None:
        loglik[row], states[row] = objective.loglik_and_state({name: x[row] for name, x in values.items()})

    possible = np.flatnonzero(log_prior > -np.inf).tolist()
    for _ in thread_map(visit, possible, settings.cores, chunk=32):
        advance(count / len(possible))
    return Batch(proposal, points, loglik, loglik + log_prior, states)


def refit(history: list[Batch], rng: np.random.Generator) -> Warped[Proposal]:
    """Fit to all draws so far, weighted as if they came from the mixture of all proposals so far."""
    points = np.concatenate([batch.points for batch in history])
    densities = [np.log(len(batch.points)) + batch.proposal.log_density(points) for batch in history]
    log_weights = np.concatenate([batch.log_posterior for batch in history]) - special.logsumexp(
        densities, axis=0
    )
    size = points.shape[1]
    weights = tempered_weights(log_weights, 10 * size)
    affordable = effective_size(log_weights) / (5 * (size + 1) * (size + 2) / 2)
    near_normal = len(history) == 1 and history[0].efficiency >= _GOOD_EFFICIENCY
    components = int(np.clip(affordable, 1, 2 if near_normal else 6))
    kept = weights > 1e-4 / len(weights)
    return fit_warped(points[kept], weights[kept], components, 20.0 if near_normal else 10.0, 0.06, rng)


def _sharpened(history: list[Batch], rng: np.random.Generator) -> Warped[Sieve]:
    fitted = refit(history, rng)
    warped, log_determinant = fitted.warp.forward(np.concatenate([batch.points for batch in history]))
    log_posterior = np.concatenate([batch.log_posterior for batch in history]) - log_determinant
    return Warped(Sieve(fitted.base.defended(0.1), warped, log_posterior, rng), fitted.warp)


def _metropolis(batch: Batch, warm: Batch, thin: int, settings: Settings) -> Chains:
    """Each chain starts from a resampled warm-up draw, and runs over its own share of the proposals."""
    starts = settings.rng.choice(len(warm.points), settings.chains, p=special.softmax(warm.log_weights))
    parts = zip(batch[1:], warm[1:], strict=True)
    pool = Batch(batch.proposal, *(np.concatenate([proposed, old[starts]]) for proposed, old in parts))
    log_weights, steps = pool.log_weights.tolist(), settings.draws * thin
    thresholds = settings.rng.standard_exponential(len(batch.points)).tolist()
    visited = np.empty((settings.chains, steps), dtype=int)
    for chain in range(settings.chains):
        current = len(batch.points) + chain
        for step, candidate in enumerate(range(chain * steps, (chain + 1) * steps)):
            if log_weights[current] - log_weights[candidate] < thresholds[candidate]:
                current = candidate
            visited[chain, step] = current
    kept = visited[:, thin - 1 :: thin]
    acceptance = float((np.diff(visited) != 0).mean())
    record = {"sampler": "independence", "thin": thin, "acceptance": acceptance}
    stats = {"lp": pool.log_posterior[kept], "loglik": pool.loglik[kept]}
    return Chains(pool.points[kept], stats | carried_states(pool.states[kept].ravel(), kept.shape), record)
