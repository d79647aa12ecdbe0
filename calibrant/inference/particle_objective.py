"""A model bound to data, with a particle filter's estimate in place of the likelihood."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from calibrant.errors import check_choice
from calibrant.inference.arrays import Array
from calibrant.inference.kernels.particle_forward import Plan
from calibrant.inference.kernels.resampling import AVERAGED, CONTINUOUS
from calibrant.inference.laws.nonlinear import Nonlinear, key_of
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Values
from calibrant.inference.particle_dynamics import (
    PROPOSALS,
    Dynamics,
    bootstrap,
    find_guide,
    find_pilot,
    guided,
    steadily_guided,
)
from calibrant.inference.particle_lattice import noise_lattice
from calibrant.inference.particle_run import WeightsVanished, plan_for, sweep


class Engine(NamedTuple):
    """If `common`, all parameters share one lattice of noise, and every date resamples, by `scheme`.

    If not, each has its own random numbers, and the likelihood's estimate is unbiased.
    """

    particles: int
    proposal: str
    seed: int
    common: bool = False
    scheme: int | None = None
    """By default, one that leaves the likelihood continuous."""


class ParticleObjective(Objective):
    """`steering` is what `near` sets for the guided filter: a guide under common numbers, else a pilot."""

    def __init__(self, model: Model, data: Any, engine: Engine, steering: Array | None = None) -> None:
        super().__init__(model, data)
        self.engine, self._steering = engine, steering

    def __reduce__(self) -> tuple[Any, ...]:
        return ParticleObjective, (self.model, self.data, self.engine)

    def on(self, data: Any) -> "ParticleObjective":
        return ParticleObjective(self.model, data, self.engine)

    def changed(self, **settings: Any) -> "ParticleObjective":
        return ParticleObjective(self.model, self.data, self.engine._replace(**settings), self._steering)

    def near(self, free: Array) -> "ParticleObjective":
        """Steered for parameters near `free`."""
        if self.engine.proposal != "guided":
            return self
        find = find_guide if self.engine.common else find_pilot
        steering = find(self.law(self.layout.constrain(free)), self.data.y)
        return ParticleObjective(self.model, self.data, self.engine, steering)

    def law(self, values: Values) -> Any:
        law = super().law(values)
        if isinstance(law, Nonlinear):
            return replace(law, particles=self.engine.particles, seed=self.engine.seed)
        return law

    def dynamics(self, values: Values) -> Dynamics:
        law, y = self.law(values), self.data.y
        if self.engine.proposal != "guided":
            return bootstrap(law, y)
        return (steadily_guided if self.engine.common else guided)(law, y, self._steering)

    def terms(self, values: Values) -> Array:
        """The log-likelihood by date; for the guided filter, only their sum has a meaning."""
        try:
            with np.errstate(all="ignore"):
                dynamics = self.dynamics(values)
                return sweep(dynamics, self._plan(dynamics, values)).terms
        except np.linalg.LinAlgError:
            return np.full(len(self.data), -np.inf)

    def loglik_at(self, values: Values) -> float:
        return float(self.terms(values).sum())

    def loglik_and_state(self, values: Values) -> tuple[float, Array | None]:
        """A law with an exact filter has states of another kind, so it gets none from particles."""
        if isinstance(self.law(values), Nonlinear):
            return super().loglik_and_state(values)
        return self.loglik_at(values), None

    def spread(self, free: Array, runs: int) -> float:
        """The Monte Carlo sd of the log-likelihood; infinite if any run loses all its weight."""
        logliks = [self.changed(seed=self.engine.seed + run + 1).loglik(free) for run in range(runs)]
        return float(np.std(logliks, ddof=1)) if np.isfinite(logliks).all() else np.inf

    def require_weight(self, starts: list[Array]) -> list[Array]:
        """The starts at which the filter keeps some weight. With none, the error names the furthest date."""
        finite = [np.isfinite(self.terms(self.layout.constrain(start))) for start in starts]
        if not any(dates.all() for dates in finite):
            row = max(int(dates.argmin()) for dates in finite)
            raise WeightsVanished(row, self.data.label(row))
        return [start for start, dates in zip(starts, finite, strict=True) if dates.all()]

    def _plan(self, dynamics: Dynamics, values: Values) -> Plan:
        particles, proposal, seed, common, scheme = self.engine
        if not common:
            return plan_for(particles, key_of(self.layout.flatten(values), seed))
        if scheme is None:
            scheme = AVERAGED if proposal == "guided" or dynamics.forks else CONTINUOUS
        plan = plan_for(particles, seed, scheme, 1.0)
        return plan._replace(lattice=noise_lattice(plan.particles, dynamics.normals, dynamics.forks))


def choose_proposal(objective: Objective, proposal: str | None, free: Array) -> str:
    """By default guided, which every law but a user's own can be."""
    if proposal is not None:
        check_choice("proposal", proposal, PROPOSALS)
        return proposal
    law = objective.law(objective.layout.constrain(free))
    return "bootstrap" if isinstance(law, Nonlinear) else "guided"
