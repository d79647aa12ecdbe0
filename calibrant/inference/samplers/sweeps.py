"""For posteriors with several modes: a model's own Gibbs sweeps, and Metropolis jumps between the modes.

A model offers `sweep(objective)`, which returns a `Sweep`, or None under priors that it has no sweep for.
A long series usually has a posterior close to a mixture of normals, and there independence Metropolis,
started from all the modes, is much faster. It is tried first.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.carried import carried_states
from calibrant.inference.chains import Chains, Settings, laplace_covariance
from calibrant.inference.objective import Objective
from calibrant.inference.optimise import Optimum, maximise
from calibrant.inference.parallel import thread_map
from calibrant.inference.parameter import Values
from calibrant.inference.proposal import Proposal
from calibrant.inference.samplers import auto, independence, nuts
from calibrant.progress import progress

type Sweep = Callable[[Values, int, int, np.random.Generator], Values]
"""(values, draws, thin, rng) -> every `thin`th state of a chain that leaves the posterior invariant."""

_ROWS_PER_COORDINATE = 100
"""On a shorter series, sweeps are cheap and the posterior is far from normal."""
_MOST_COORDINATES = 32
_DRAWS_PER_JUMP = 4
_PILOT_DRAWS = 200
_MOST_WORK = 1.5e10
"""Sweeps times the rough cost of one, in dates: an attempt stops short of a few minutes."""


def run(objective: Objective, settings: Settings) -> Chains:
    if not hasattr(objective.model, "sweep"):
        raise InputError(f"{type(objective.model).__name__} has no Gibbs sweep; use another sampler.")
    sweep, size = objective.model.sweep(objective), objective.layout.size
    modes = _modes(objective, settings.rng)
    if size <= _MOST_COORDINATES and (sweep is None or len(objective.data) >= _ROWS_PER_COORDINATE * size):
        near = [mode.free for mode in modes if mode.value > modes[0].value - 15]
        first = _union([Proposal.around(mode, laplace_covariance(objective, mode), 6.0) for mode in near])
        history = independence.warm_up(objective, settings, first.defended(0.1))
        if sweep is None:
            return auto.run_after(history, objective, settings)
        if history[-1].efficiency > 0.25:
            chains = independence.run_after(history, objective, settings)
            if chains.record["mixed"]:
                return chains
    if sweep is None:
        return nuts.run(objective, settings)
    return _run_sweeps(objective, settings, sweep, [mode.free for mode in modes])


def _modes(objective: Objective, rng: np.random.Generator) -> list[Optimum]:
    """The distinct peaks of the posterior that the model's starts lead to, highest first."""
    function, limits, count = (
        objective.log_posterior_gradient,
        objective.layout.limits,
        objective.data.observed.size,
    )
    starts = objective.starts(rng)
    modes: list[Optimum] = []
    for start in starts:
        with suppress(InputError):
            peak = maximise(function, [start], limits, count)
            if all(np.abs(peak.free - mode.free).max() > 0.05 for mode in modes):
                modes.append(peak)
    return sorted(modes or [maximise(function, starts, limits, count)], key=lambda mode: -mode.value)


def _union(proposals: list[Proposal]) -> Proposal:
    weights, *rest = (
        np.concatenate([getattr(p, name) for p in proposals])
        for name in ("weights", "centres", "shapes", "nu")
    )
    return Proposal(weights / weights.sum(), *rest)


def _run_sweeps(objective: Objective, settings: Settings, sweep: Sweep, modes: list[Array]) -> Chains:
    """Chains that do not mix become warm-up for an attempt with more sweeps per draw."""
    layout, rng, rows = objective.layout, settings.rng, len(objective.data)

    def advance(free: Array, draws: int, thin: int, rng: np.random.Generator) -> Array:
        return layout.unconstrain(sweep(layout.constrain(free), draws, thin, rng), (draws,))

    thin = int(np.clip(1500 // rows, 2, 8))
    pilots = [advance(mode, _PILOT_DRAWS + 20 * layout.size, thin, rng)[50:] for mode in modes]
    local = [Proposal.fit(pilot, np.ones(len(pilot)), 1, 8.0, rng) for pilot in pilots]
    ends = np.array([pilots[chain % len(pilots)][-1] for chain in range(settings.chains)])
    free = _chains(objective, settings._replace(draws=_PILOT_DRAWS), advance, _union(local), ends, thin)
    while True:
        points = free.reshape(-1, layout.size)
        points = points[:: 1 + len(points) // 4000]
        learnt = Proposal.fit(
            points, np.ones(len(points)), int(np.clip(len(points) // (40 * layout.size), 1, 8)), 8.0, rng
        )
        free = _chains(objective, settings, advance, _union([learnt, _union(local)]), free[:, -1], thin)
        chains = Chains(free, {}, {"sampler": "Gibbs with jumps", "thin": thin})
        thin *= 4
        work = settings.chains * settings.draws * thin * (rows + 100) * layout.size**0.5
        if chains.mixed(objective) or work > _MOST_WORK:
            break
    with progress("Filtering"):
        loglik, log_posterior, states = _evaluate(objective, free.reshape(-1, layout.size))
    shape = free.shape[:2]
    stats = {"lp": log_posterior.reshape(shape), "loglik": loglik.reshape(shape)}
    return chains._replace(stats=stats | carried_states(states, shape))


def _chains(
    objective: Objective,
    settings: Settings,
    advance: Callable[..., Array],
    proposal: Proposal,
    starts: Array,
    thin: int,
) -> Array:
    """Each chain alternates a jump, with the hidden states summed out, and a few draws by sweeps."""
    jumps = -(-settings.draws // _DRAWS_PER_JUMP)

    def run_chain(job: tuple[Array, np.random.Generator]) -> Array:
        (current, rng), blocks = job, []
        candidates = proposal.draw(jumps, rng)
        bars = (
            _evaluate(objective, candidates)[1]
            - proposal.log_density(candidates)
            + rng.standard_exponential(jumps)
        )
        for candidate, bar in zip(candidates, bars, strict=True):
            weight = (
                objective.log_prior(current)
                + objective.loglik(current)
                - proposal.log_density(current[None])[0]
            )
            blocks.append(advance(candidate if bar > weight else current, _DRAWS_PER_JUMP, thin, rng))
            current = blocks[-1][-1]
            done(1)
        return np.concatenate(blocks)[: settings.draws]

    jobs = list(zip(starts, settings.rng.spawn(len(starts)), strict=True))
    with progress("Sampling (Gibbs)", jumps * len(jobs)) as done:
        return np.array(list(thread_map(run_chain, jobs, settings.cores, chunk=1)))


def _evaluate(objective: Objective, points: Array) -> tuple[Array, Array, Array]:
    """The log-likelihood, the log-posterior and the filter's last state at each point."""
    values, log_prior = objective.layout.constrain(points), np.array([objective.log_prior(x) for x in points])
    loglik, states = np.full(len(points), -np.inf), np.empty(len(points), dtype=object)
    for row in np.flatnonzero(np.isfinite(log_prior)):
        loglik[row], states[row] = objective.loglik_and_state(
            {name: draws[row] for name, draws in values.items()}
        )
    return loglik, loglik + log_prior, states
