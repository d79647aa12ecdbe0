"""Particle Gibbs with ancestor sampling.

A sweep renews the state's path with a conditional particle filter, and then the parameters by Metropolis
steps. Given the path itself, parameters such as the state's sd can hardly move. So a scalar state also
takes steps that hold the path's innovations instead, measured against a Gaussian stand-in for its
posterior. Those tell little about the parameters, so the chain mixes almost as if the path were integrated
out. The stand-in is only a change of variables, and the posterior stays exact.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from calibrant.errors import check_count
from calibrant.inference import particle_run
from calibrant.inference.arrays import Array
from calibrant.inference.chains import Chains, Settings
from calibrant.inference.diagnostics import diagnose
from calibrant.inference.kernels.particle_guide import SPREAD, carry_path, fit_guide
from calibrant.inference.kernels.particle_paths import joint_log_density, renew_path
from calibrant.inference.kernels.particle_program import Program, padded
from calibrant.inference.objective import Objective
from calibrant.inference.parallel import thread_map
from calibrant.inference.particle_dynamics import bootstrap
from calibrant.inference.particle_run import new_key
from calibrant.inference.particle_search import posterior_peak
from calibrant.inference.proposal import Proposal
from calibrant.progress import progress

_PILOT_PARTICLES, _PILOT_PATHS = 1000, 64
_WARM_UP = (100, 200)
_WANTED_EFFICIENCY = 0.25
_MOST_THINNING = 20


class _Point:
    """Parameters, with what the steps need of them."""

    def __init__(self, objective: Objective, pilot: Array | None, free: Array) -> None:
        self.objective, self.pilot, self.free = objective, pilot, free
        self.log_prior = objective.log_prior(free)

    @cached_property
    def program(self) -> Program:
        law = self.objective.law(self.objective.layout.constrain(self.free))
        return bootstrap(law, self.objective.data.y).program(linked=True)

    @cached_property
    def chain(self) -> Array:
        return fit_guide(self.program, self.pilot)[1]

    def log_joint(self, path: Array) -> float:
        return self.log_prior + joint_log_density(self.program, path)


class _Walker:
    """One chain. `scales` has a step size per coordinate given the path, then one given its innovations."""

    def __init__(self, point: _Point, path: Array, sds: Array, width: int, rng: np.random.Generator) -> None:
        self.point, self.path, self.width, self.rng = point, path, width, rng
        self.scales = np.append(sds, 2.0 / np.sqrt(len(sds)))
        self._log_joint = -np.inf

    def walk(
        self, proposal: Proposal, draws: int, thin: int, tune: bool, advance: Callable[[float], None]
    ) -> Array:
        size, rng = len(self.point.free), self.rng
        kept, root = np.empty((draws, size)), np.linalg.cholesky(proposal.shapes[0])
        for sweep in range(draws * thin):
            renew_path(self.point.program, self.width, new_key(rng), self.path)
            self._log_joint = self.point.log_joint(self.path)
            steps = np.diag(self.scales[:size] * rng.standard_normal(size))
            accepted = [self._try(self.point.free + step, carry=False) for step in steps]
            if self.point.pilot is not None:
                step = self.scales[size] * root @ rng.standard_normal(size)
                accepted.append(self._try(self.point.free + step, carry=True))
                offered = proposal.draw(1, rng)[0]
                here, there = proposal.log_density(np.array([self.point.free, offered]))
                self._try(offered, carry=True, correction=here - there)
            if tune:
                self.scales[: len(accepted)] *= np.exp((np.array(accepted) - 0.35) * 2 / np.sqrt(sweep + 10))
            kept[sweep // thin] = self.point.free
            advance(1 / thin)
        return kept

    def _try(self, free: Array, carry: bool, correction: float = 0.0) -> bool:
        """A Metropolis step to `free`, which holds the path or, with `carry`, its innovations."""
        here, there, path = self.point, _Point(self.point.objective, self.point.pilot, free), self.path
        if not np.isfinite(there.log_prior):
            return False
        with np.errstate(all="ignore"):
            if carry:
                path = carry_path(path, here.chain, there.chain)
                correction += np.log(there.chain[:, SPREAD] / here.chain[:, SPREAD]).sum()
            log_joint = there.log_joint(path)
            gain = log_joint + correction - self._log_joint
        if not (np.isfinite(gain) and -gain < self.rng.standard_exponential()):
            return False
        self.point, self.path, self._log_joint = there, path, log_joint
        return True


def run(objective: Objective, settings: Settings, particles: int = 32, thin: int | None = None) -> Chains:
    """`particles` is rounded up to a multiple of 16. Warm-up chooses `thin`, the sweeps per draw."""
    rng, y, size = settings.rng, objective.data.y, objective.layout.size
    check_count("particles", particles, 2, particle_run.MOST_HISTORY // (4 * len(y)))
    if thin is not None:
        check_count("thin", thin, 1, 10_000)
    # A model without a transition density is refused before any search.
    _ = _Point(objective, None, objective.starts(rng)[0]).program
    peak = posterior_peak(objective, None, rng)
    dynamics = bootstrap(objective.law(objective.layout.constrain(peak.free)), y)
    count = int(np.clip(particle_run.MOST_HISTORY // (10 * len(y) * dynamics.size), 16, _PILOT_PARTICLES))
    plan = particle_run.plan_for(count, new_key(rng))
    paths = particle_run.backward_paths(dynamics, plan, _PILOT_PATHS, new_key(rng))
    pilot = None
    if dynamics.size == 1:
        sds = paths.std(axis=0)
        pilot = np.hstack([paths.mean(axis=0), np.maximum(sds, 0.3 * np.median(sds))])

    proposal, start = Proposal.around(peak.free, peak.covariance, 8.0), _Point(objective, pilot, peak.free)
    walkers = [
        _Walker(
            start,
            paths[chain % len(paths)].copy(),
            np.sqrt(peak.covariance.diagonal()),
            padded(particles),
            own,
        )
        for chain, own in enumerate(rng.spawn(settings.chains))
    ]

    def walk_all(draws: int, thin: int, tune: bool, advance: Callable[[float], None]) -> Array:
        guarded = proposal.defended(0.1)
        each = thread_map(
            lambda walker: walker.walk(guarded, draws, thin, tune, advance), walkers, settings.cores, 1
        )
        return np.array(list(each))

    with progress("Warming up", settings.chains * sum(_WARM_UP)) as advance:
        for length in _WARM_UP:
            free = walk_all(length, 1, True, advance)
            # The Laplace approximation lends a few points, in case the chains have not yet spread out.
            points = np.vstack([free.reshape(-1, size), proposal.draw(20 * size, rng)])
            proposal = Proposal.fit(points, np.ones(len(points)), 1, 10.0, rng)
    if thin is None:
        table = diagnose(free, list(map(str, range(size)))).table
        assert table is not None
        efficiency = table[["ess_bulk", "ess_tail"]].fillna(1.0).to_numpy().min() / free[..., 0].size
        thin = int(np.clip(np.ceil(_WANTED_EFFICIENCY / efficiency), 1, _MOST_THINNING))
    with progress("Sampling", settings.chains * settings.draws) as advance:
        free = walk_all(settings.draws, thin, False, advance)
    return Chains(free, {}, {"sampler": "particle_gibbs", "particles": padded(particles), "thin": int(thin)})
