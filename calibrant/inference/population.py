"""Weighted parameter draws that follow the posterior as observations arrive.

A new observation multiplies each draw's weight by its predictive density, at the cost of one filter step.
When the weights have worn down to half of their effective size, the draws are resampled and moved by
Metropolis steps, which costs a pass over all the data. Observations that would wear them further at once,
such as a crash, are let in by degrees: their likelihood is raised to a power that climbs to one.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.carried import States
from calibrant.inference.data import Data
from calibrant.inference.draw_graphs import free_log_priors, log_priors
from calibrant.inference.lockstep import step_together
from calibrant.inference.objective import Objective
from calibrant.inference.parallel import thread_map
from calibrant.inference.parameter import Values
from calibrant.inference.proposal import Proposal, effective_size

_WORN = 0.5
_MOST_STAGES = 200
_MOST_SWEEPS = 60
_FORGOTTEN = 0.35
"""Moves go on until no coordinate is more correlated than this with where it began."""


@dataclass(frozen=True, eq=False)
class Population:
    """The posterior given `objective.data`, as distinct draws. Every array has a row per draw.

    `states` holds each draw's filter state after the data. `size` is the number of draws after resampling,
    and `fresh_ess` the effective size just after the last of the `rejuvenations`.
    """

    objective: Objective
    values: Values
    log_weights: Array
    log_prior: Array
    loglik: Array
    states: States
    size: int
    fresh_ess: float
    rejuvenations: int = 0
    cores: int | None = None

    @property
    def weights(self) -> Array:
        return special.softmax(self.log_weights)

    @property
    def ess(self) -> float:
        return effective_size(self.log_weights)

    def laws(self, data: Data | None = None) -> list[Any]:
        """Each draw's law, with the covariates of `data`, which may run past the population's own."""
        objective = self.objective if data is None else self.objective.on(data)
        return [objective.law(values) for values in _rows(self.values)]

    def weights_ahead(self, terms: Array) -> Array:
        """The weights before each later date, from those dates' log predictive densities, (dates, draws).

        The rows stop before the first date on which the weights are worn; `absorb` the data up to there.
        Row t uses the dates before t alone, and the first row is the present weights.
        """
        steps = np.vstack([self.log_weights, np.where(np.isnan(terms[:-1]), -np.inf, terms[:-1])])
        with np.errstate(invalid="ignore"):
            weights = special.softmax(np.cumsum(steps, axis=0), axis=1)
        sound = 1 / (weights[1:] ** 2).sum(axis=1) >= _WORN * self.fresh_ess
        return weights[: 1 + np.logical_and.accumulate(sound).sum()]

    def absorb(self, data: Data, rng: np.random.Generator) -> "Population":
        """The posterior given `data`, which continues the population's own, under the priors scaled to it."""
        objective, start = self.objective.on(data), len(self.objective.data)
        if _continues(data, self.objective.data):
            past, (recent, states) = self.loglik, self._resumed(objective)
        else:
            past, recent, states = _filter(objective, self.values, start, self.cores)
        log_prior = log_priors(objective.layout, self.values)
        log_weights = self.log_weights + (past - self.loglik) + (log_prior - self.log_prior)
        if not np.isfinite(log_weights + recent).any():
            self._refuse(data)
        population = replace(
            self,
            objective=objective,
            log_weights=log_weights,
            log_prior=log_prior,
            loglik=past,
            states=states,
        )
        power = 0.0
        for _ in range(_MOST_STAGES):
            step = _longest_step(population.log_weights, recent, 1 - power, _WORN * population.fresh_ess)
            population = replace(population, log_weights=population.log_weights + step * recent)
            if step == 1 - power:
                return replace(population, loglik=population.loglik + recent)
            power += step
            population, recent = population._moved(recent, start, power, rng)
        raise InputError("The new observations lie too far from this posterior to update it; fit afresh.")

    def rejuvenated(self, rng: np.random.Generator) -> "Population":
        """The same posterior in fresh draws."""
        return self._moved(np.zeros(len(self.loglik)), len(self.objective.data), 1.0, rng)[0]

    def resample(self, rng: np.random.Generator) -> Array:
        """`size` rows in proportion to their weights, systematically and in order."""
        cumulative = np.cumsum(self.weights)
        return np.searchsorted(cumulative, (np.arange(self.size) + rng.random()) * cumulative[-1] / self.size)

    def _resumed(self, objective: Objective) -> tuple[Array, States]:
        """Each draw's log-likelihood of the objective's later rows, and its state after them."""
        start = len(self.objective.data)
        if stepped := step_together(objective, self.values, start, self.states):
            return np.where(np.isfinite(stepped[0]), stepped[0], -np.inf), stepped[1]
        return _filter(objective, self.values, start, self.cores, self.states)[1:]

    def _moved(
        self, recent: Array, start: int, power: float, rng: np.random.Generator
    ) -> tuple["Population", Array]:
        """Resample and move, with `loglik` covering the rows before `start`, and `recent` the rest.

        The target is prior x exp(loglik + power x recent). Proposals are independent draws from a mixture
        fitted to the population, and steps of a random walk where those are seldom accepted.
        """
        objective, layout = self.objective, self.objective.layout
        points = layout.unconstrain(self.values, self.loglik.shape)
        components = int(np.clip(self.ess / (10 * (layout.size + 1) * (layout.size + 2)), 1, 4))
        proposal = Proposal.fit(points, self.weights, components, 12.0, rng).defended(0.05)
        spread = np.atleast_2d(np.cov(points.T, aweights=self.weights, ddof=0)) + 1e-12 * np.eye(layout.size)
        stride = np.linalg.cholesky(spread).T * 2.38 / np.sqrt(layout.size)

        rows = self.resample(rng)
        values = {name: draws[rows] for name, draws in self.values.items()}
        free, past, recent = points[rows], self.loglik[rows], recent[rows]
        states = [self.states[row] for row in rows]
        target = free_log_priors(objective, free) + past + power * recent
        independent = True
        for _ in range(_MOST_SWEEPS):
            if independent:
                offered = proposal.draw(self.size, rng)
                correction = proposal.log_density(free) - proposal.log_density(offered)
            else:
                offered, correction = free + rng.standard_normal(free.shape) @ stride, np.zeros(self.size)
            prior = free_log_priors(objective, offered)
            tried = np.flatnonzero(np.isfinite(prior))
            new_values = layout.constrain(offered[tried])
            new_past, new_recent, new_states = _filter(objective, new_values, start, self.cores)
            new_target = prior[tried] + new_past + power * new_recent
            with np.errstate(invalid="ignore"):
                won = target[tried] - new_target - correction[tried] < rng.standard_exponential(len(tried))
            taken = tried[won]
            free[taken], target[taken] = offered[taken], new_target[won]
            past[taken], recent[taken] = new_past[won], new_recent[won]
            for name, draws in values.items():
                draws[taken] = new_values[name][won]
            for row, source in zip(taken, np.flatnonzero(won), strict=True):
                states[row] = new_states[source]
            if _largest_correlation(points[rows], free) < _FORGOTTEN:
                break
            acceptance = len(taken) / self.size
            stride *= 1.0 if independent else np.exp(2 * (acceptance - 0.25))
            independent = acceptance > 0.1 if independent else True

        kept, counts = distinct(free)
        values = {name: draws[kept] for name, draws in values.items()}
        moved = replace(
            self,
            values=values,
            log_weights=np.log(counts),
            log_prior=log_priors(objective.layout, values),
            loglik=past[kept],
            states=[states[row] for row in kept],
            fresh_ess=effective_size(np.log(counts)),
            rejuvenations=self.rejuvenations + 1,
        )
        return moved, recent[kept]

    def _refuse(self, data: Data) -> None:
        """Name the date on which the last of the draws loses its weight."""
        last = max(int(np.argmin(np.isfinite(law.filter(data.y).terms))) for law in self.laws(data))
        raise InputError(
            f"No draw of the posterior gives the observation at {data.label(last)} any probability."
        )


def distinct(points: Array) -> tuple[Array, Array]:
    """Where each run of equal rows begins, and its length."""
    first = np.flatnonzero(np.append(True, (points[1:] != points[:-1]).any(axis=1)))
    return first, np.diff(first, append=len(points))


def _rows(values: Values) -> list[Values]:
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def _filter(
    objective: Objective, values: Values, start: int, cores: int | None, states: States | None = None
) -> tuple[Array, Array, list[Array]]:
    """Each draw's log-likelihood before `start` (zero, given `states`) and from it, and its last state."""
    rows, y = _rows(values), objective.data.y
    skipped = 0 if states is None else start

    def run(row: int) -> tuple[float, float, Array]:
        terms, state = objective.law(rows[row]).filter(y, skipped, None if states is None else states[row])
        return (
            (terms[:start].sum(), terms[start:].sum(), state) if states is None else (0, terms.sum(), state)
        )

    # A few filter steps are over before another thread could take its turn.
    results = list(thread_map(run, range(len(rows)), cores if len(y) - skipped > 100 else 1, chunk=32))
    sums = np.array([result[:2] for result in results], dtype=float).reshape(-1, 2)
    past, recent = np.where(np.isfinite(sums), sums, -np.inf).T
    return past, recent, [result[2] for result in results]


def _continues(data: Data, earlier: Data) -> bool:
    """Whether the law sees the earlier rows as it did before, so that filters can resume.

    The last of a covariate by date may differ: it can only have been a guess at the step beyond the data.
    """

    def kept(new: Array, old: Array) -> bool:
        return np.array_equal(new[: len(old)] if old.ndim else new, old, equal_nan=True)

    return kept(data.y, earlier.y) and all(
        kept(data.covariates[name], old[:-1] if old.shape[:1] == (len(earlier),) else old)
        for name, old in earlier.covariates.items()
    )


def _longest_step(log_weights: Array, gains: Array, most: float, least_ess: float) -> float:
    """The largest power of the gains, up to `most`, that leaves `least_ess` effective draws."""
    if effective_size(log_weights + most * gains) >= least_ess:
        return most
    low, high = 1e-9 * most, most
    for _ in range(20):
        middle = np.sqrt(low * high)
        low, high = (
            (middle, high) if effective_size(log_weights + middle * gains) >= least_ess else (low, middle)
        )
    return float(low)


def _largest_correlation(before: Array, after: Array) -> float:
    before, after = before - before.mean(axis=0), after - after.mean(axis=0)
    scale = np.sqrt((before**2).sum(axis=0) * (after**2).sum(axis=0))
    return float(np.max((before * after).sum(axis=0) / np.maximum(scale, 1e-300)))
