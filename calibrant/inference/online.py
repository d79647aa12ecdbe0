"""Carrying a posterior forward over new observations, without a fresh start.

The updated posterior shows equally weighted draws, like any other. Behind them, in `sample_stats`, it keeps
the weighted population that they were resampled from, so that daily updates do not pile up resampling noise.
"""

import time
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from calibrant.errors import ConvergenceWarning, InputError
from calibrant.inference.arrays import Array, Seed, generator
from calibrant.inference.carried import carried_states, stored_states
from calibrant.inference.diagnostics import LARGEST_R_HAT, SMALLEST_ESS
from calibrant.inference.draw_graphs import log_priors
from calibrant.inference.laws.base import SeriesLaw
from calibrant.inference.objective import Objective
from calibrant.inference.parallel import single_threaded_blas, thread_map
from calibrant.inference.population import Population, distinct
from calibrant.inference.proposal import effective_size
from calibrant.inference.sample import Posterior

_POOL = "pool_"
_SPARE_ESS, _SPARE_R_HAT = 1.5 * SMALLEST_ESS, LARGEST_R_HAT - 0.003
_UNCHECKED_WEAR = 0.9
"""Diagnostics cost several updates. Passed with room to spare, they wait until the weights wear to this."""


def update(
    posterior: Posterior, new: Any, seed: Seed = None, *, rejuvenate: bool = False, cores: int | None = None
) -> Posterior:
    """The posterior given `new` as well. `rejuvenate` renews the draws even if their weights are not worn.

    Without a seed, one follows from the posterior's own and its length, so a daily job repeats exactly.
    """
    began = time.perf_counter()
    population = population_of(posterior, cores=posterior.record.get("cores") if cores is None else cores)
    history, renewals = posterior.record.get("online"), population.rejuvenations
    trusted_ess = history.get("trusted_ess") if history else _trusted_ess(posterior, population)
    data = posterior.model.extend(posterior.data, new)
    if len(data) <= len(posterior.data):
        raise InputError("There are no new observations to update with.")
    rng = generator(
        np.random.SeedSequence([posterior.record.get("seed", 0), len(data)]) if seed is None else seed
    )
    with single_threaded_blas():
        population = population.absorb(data, rng)
        if rejuvenate and posterior.layout.size:
            population = population.rejuvenated(rng)
        updated = _present(population, posterior, rng)
        if trusted_ess is None or population.ess < trusted_ess or population.rejuvenations > renewals:
            if not updated.diagnostics.ok and (trusted_ess or posterior.diagnostics.ok):
                population = population.rejuvenated(rng)
                updated = _present(population, posterior, rng)
            trusted_ess = _trusted_ess(updated, population)
    updated.record["online"]["trusted_ess"] = trusted_ess
    updated.record["seconds"] = time.perf_counter() - began
    if trusted_ess is None and not updated.diagnostics.ok:
        warnings.warn(" ".join(updated.diagnostics.problems), ConvergenceWarning, stacklevel=3)
    return updated


def population_of(posterior: Posterior, most: int | None = None, cores: int | None = None) -> Population:
    """The weighted draws behind a posterior; with `most`, that many of its draws, evenly spread."""
    objective, stats = _filtering_objective(posterior), posterior.sample_stats
    count, history = posterior.draw_count, posterior.record.get("online", {})
    if most is None and f"{_POOL}log_weight" in stats:
        size, fresh_ess = count, history["fresh_ess"]
        stats = {name.removeprefix(_POOL): array for name, array in stats.items() if name.startswith(_POOL)}
        draws = {name: stats[f"draw_{name}"] for name in posterior.draws}
        rows = np.flatnonzero(np.isfinite(stats["log_weight"]))
        log_weights = stats["log_weight"].ravel()[rows]
    else:
        draws, chosen = posterior.draws, np.array(posterior.spread_draws(most or count))
        first, repeats = distinct(posterior.layout.flatten(draws, (count,))[chosen])
        rows, log_weights = chosen[first], np.log(repeats)
        size, fresh_ess = len(chosen), effective_size(log_weights)
    values = {name: array.reshape(count, *array.shape[2:])[rows] for name, array in draws.items()}
    states = stored_states(stats, rows)
    if states is None:
        each = ({name: array[row] for name, array in values.items()} for row in range(len(rows)))
        logliks, ends = zip(*thread_map(objective.loglik_and_state, list(each), cores), strict=True)
        loglik, states = np.array(logliks), list(ends)
    else:
        loglik = stats["loglik"].ravel()[rows]
    log_prior = (
        stats["log_prior"].ravel()[rows] if "log_weight" in stats else log_priors(objective.layout, values)
    )
    renewals = history.get("rejuvenations", 0)
    return Population(
        objective, values, log_weights, log_prior, loglik, states, size, fresh_ess, renewals, cores
    )


def _trusted_ess(posterior: Posterior, population: Population) -> float | None:
    """The weights' effective size down to which the diagnostics will still pass; None if they may not."""
    table = posterior.diagnostics.table
    if table is None or not posterior.diagnostics.ok:
        return None
    least = table[["ess_bulk", "ess_tail"]].to_numpy().min()
    spare = least > _SPARE_ESS and table["r_hat"].max() < _SPARE_R_HAT
    return _UNCHECKED_WEAR * population.ess if spare else None


def _filtering_objective(posterior: Posterior) -> Objective:
    """The exact filter where there is one, and otherwise the particle filter that the sampler ran."""
    if not isinstance(posterior.objective.law(posterior.values_at(0)), SeriesLaw):
        raise InputError(f"{type(posterior.model).__name__} is not a time-series model; fit it afresh.")
    if posterior.model.engine == "exact":
        return posterior.objective
    from calibrant.inference.particle_objective import Engine, ParticleObjective

    engine = posterior.record.get("filter") or {
        "particles": posterior.model.settings["particles"],
        "proposal": "bootstrap",
        "seed": 0,
    }
    return ParticleObjective(posterior.model, posterior.data, Engine(**engine))


def _present(population: Population, earlier: Posterior, rng: np.random.Generator) -> Posterior:
    """Equally weighted draws. Repeats lie side by side, where the diagnostics see them as autocorrelation."""
    shape, rows, objective = earlier.shape, population.resample(rng), population.objective
    held = len(population.loglik)
    padding = np.minimum(np.arange(population.size), held - 1)

    def by_chain(arrays: Mapping[str, Array], rows: Array) -> dict[str, Array]:
        return {name: array[rows].reshape(*shape, *array.shape[1:]) for name, array in arrays.items()}

    kept = {"loglik": population.loglik} | carried_states(population.states, (held,))
    pool = kept | {f"draw_{name}": array for name, array in population.values.items()}
    pool["log_prior"] = population.log_prior
    pool = by_chain(pool | {"log_weight": population.log_weights - population.log_weights.max()}, padding)
    pool["log_weight"].reshape(-1)[held:] = -np.inf
    history = {
        "updates": earlier.record.get("online", {}).get("updates", 0) + 1,
        "rejuvenations": population.rejuvenations,
        "ess": population.ess,
        "fresh_ess": population.fresh_ess,
    }
    record = earlier.record | {"online": history}
    if np.any(earlier.sample_stats.get("diverging", False)):
        inherited = "This posterior was updated from one whose transitions diverged, so may miss a region."
        record["problems"] = [*record.get("problems", ()), inherited]
    return Posterior(
        objective if type(objective) is Objective else Objective(earlier.model, objective.data),
        by_chain(population.values, rows),
        record,
        by_chain(kept, rows) | {_POOL + name: array for name, array in pool.items()},
    )
