"""A model bound to data, with a particle filter's estimate in place of the likelihood."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from calibrant.errors import check_choice
from calibrant.inference.arrays import Array
from calibrant.inference.kernels.resampling import CONTINUOUS
from calibrant.inference.laws.nonlinear import Nonlinear, key_of
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Values
from calibrant.inference.particle_dynamics import PROPOSALS, Dynamics, bootstrap, find_pilot, guided
from calibrant.inference.particle_run import WeightsVanished, plan_for, sweep

_LONGEST_PERIOD = 12


class Engine(NamedTuple):
    """With a `period`, all parameters share their random numbers, and resampling comes on every such date.

    Without, each has its own, and the likelihood's estimate is unbiased.
    """

    particles: int
    proposal: str
    seed: int
    period: int = 0
    scheme: int = CONTINUOUS


class ParticleObjective(Objective):
    """`pilot` steers the guided filter; `near` sets it."""

    def __init__(self, model: Model, data: Any, engine: Engine, pilot: Array | None = None) -> None:
        super().__init__(model, data)
        self.engine, self._pilot = engine, pilot

    def __reduce__(self) -> tuple[Any, ...]:
        return ParticleObjective, (self.model, self.data, self.engine)

    def changed(self, **settings: Any) -> "ParticleObjective":
        return ParticleObjective(self.model, self.data, self.engine._replace(**settings), self._pilot)

    def near(self, free: Array) -> "ParticleObjective":
        """Tuned for parameters near `free`: the guide's pilot, and how often common numbers resample."""
        values, engine = self.layout.constrain(free), self.engine
        pilot = find_pilot(self.law(values), self.data.y) if engine.proposal == "guided" else None
        tuned = ParticleObjective(self.model, self.data, engine, pilot)
        if not engine.period:
            return tuned
        ess = sweep(tuned.dynamics(values), plan_for(engine.particles, engine.seed, threshold=0.7)).ess
        gap = len(ess) // max(int(np.sum(ess <= 0.7 * engine.particles)), 1)
        return tuned.changed(period=int(np.clip(gap // 2, 1, _LONGEST_PERIOD)))

    def law(self, values: Values) -> Any:
        law = super().law(values)
        if isinstance(law, Nonlinear):
            return replace(law, particles=self.engine.particles, seed=self.engine.seed)
        return law

    def dynamics(self, values: Values) -> Dynamics:
        law, y = self.law(values), self.data.y
        return guided(law, y, self._pilot) if self.engine.proposal == "guided" else bootstrap(law, y)

    def terms(self, values: Values) -> Array:
        """The log-likelihood by date; for the guided filter, only their sum has a meaning."""
        particles, _, seed, period, scheme = self.engine
        if period:
            plan = plan_for(particles, seed, scheme, 1.0, period)
        else:
            plan = plan_for(particles, key_of(self.layout.flatten(values), seed))
        try:
            with np.errstate(all="ignore"):
                return sweep(self.dynamics(values), plan).terms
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


def choose_proposal(objective: Objective, proposal: str | None, free: Array) -> str:
    """By default guided where there is a guide to fit, which is for stochastic volatility."""
    if proposal is not None:
        check_choice("proposal", proposal, PROPOSALS)
        return proposal
    law = objective.law(objective.layout.constrain(free))
    return "bootstrap" if find_pilot(law, objective.data.y[:1]) is None else "guided"
