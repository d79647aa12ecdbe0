"""Posterior sampling."""

import time
import warnings
from functools import cached_property
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import numpy as np
import pandas as pd

from calibrant.errors import ConvergenceWarning, check_choice, check_count, check_level
from calibrant.inference import samplers
from calibrant.inference.arrays import Array, Seed, generator, whole_seed
from calibrant.inference.chains import Chains, Settings
from calibrant.inference.diagnostics import Diagnostics, diagnose
from calibrant.inference.draw_graphs import log_priors
from calibrant.inference.fit import Fit
from calibrant.inference.laws.base import SeriesLaw
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.parallel import count_cores, single_threaded_blas, thread_map

MOST_STORED_VALUES = 200_000_000


class Posterior(Fit):
    """Draws from the posterior of the parameters."""

    @cached_property
    def diagnostics(self) -> Diagnostics:
        free = self.flat_draws.loc[:, self.layout.is_free]
        if free.empty:
            return Diagnostics()
        divergences = int(np.sum(self.sample_stats.get("diverging", 0)))
        found = diagnose(free.to_numpy().reshape(*self.shape, -1), list(free.columns), divergences)
        return Diagnostics((*self.record.get("problems", ()), *found.problems), found.table, divergences)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Mean, sd and equal-tailed interval, with R-hat and ESS."""
        check_level(level)
        lower, upper = np.quantile(self.flat_draws, [0.5 - level / 2, 0.5 + level / 2], axis=0)
        sd = self.flat_draws.std().where(self.layout.is_free, 0.0)
        table = pd.DataFrame({"mean": self.params, "sd": sd, "lower": lower, "upper": upper})
        return table if self.diagnostics.table is None else table.join(self.diagnostics.table)

    @cached_property
    def log_priors(self) -> Array:
        """The log prior density of each draw."""
        flat = {name: draws.reshape(self.draw_count, *draws.shape[2:]) for name, draws in self.draws.items()}
        return log_priors(self.layout, flat)

    @cached_property
    def logliks(self) -> Array:
        """The log-likelihood of each draw."""
        if "loglik" in self.sample_stats:
            return self.sample_stats["loglik"].ravel()
        each = thread_map(
            lambda draw: self.objective.loglik_at(self.values_at(draw)),
            range(self.draw_count),
            self.record.get("cores"),
        )
        return np.fromiter(each, float)

    def update(self, new: Any, seed: Seed = None, **options: Any) -> "Posterior":
        """The posterior given the later observations `new` as well, by reweighting these draws."""
        from calibrant.inference.online import update

        if not isinstance(self.laws(1)[0], SeriesLaw):
            extended = self.model.extend(self.data, new)
            return sample(self.model, extended, self.shape[1], self.shape[0], seed=seed, **options)
        return update(self, new, seed, **options)

    def headline(self) -> str:
        return (
            f"{self.model.describe()} by MCMC on {len(self.data):,} observations: "
            f"{self.shape[0]} chains of {self.shape[1]:,} draws ({self.record['sampler']})"
        )


def sample(
    model: Model,
    data: Any,
    draws: int = 1000,
    chains: int = 4,
    cores: int | None = None,
    seed: Seed = None,
    *,
    sampler: str | None = None,
    **options: Any,
) -> Posterior:
    """Sample the posterior. A seed gives the same draws on any number of cores.

    `sampler` names a module of `calibrant.inference.samplers`, and `options` go to it. A posterior that
    fails its checks raises a ConvergenceWarning, and says so whenever it is shown or saved.
    """
    began = time.perf_counter()
    objective = Objective(model, data)
    check_count("chains", chains, 1, 1000)
    check_count("draws", draws, 10, MOST_STORED_VALUES // (chains * len(objective.layout.labels)))
    sampler = sampler or model.sampler
    check_choice("sampler", sampler, [module.name for module in iter_modules(samplers.__path__)])
    model.check_estimable(objective.data)
    seed = whole_seed(seed)
    settings = Settings(draws, chains, count_cores(cores), generator(seed))
    if objective.layout.size:
        with single_threaded_blas():
            result = import_module(f"{samplers.__name__}.{sampler}").run(objective, settings, **options)
    else:
        result = Chains(np.empty((chains, draws, 0)), {}, {"sampler": "all parameters fixed"})
    record = {"seed": seed, "cores": cores, "seconds": time.perf_counter() - began}
    return checked_posterior(objective, result, record)


def checked_posterior(objective: Objective, chains: Chains, record: dict[str, Any]) -> Posterior:
    """The posterior of `chains`, with a warning if it fails its diagnostics."""
    record = {"method": "mcmc"} | record | chains.record
    posterior = Posterior(objective, objective.layout.constrain(chains.free), record, chains.stats)
    if not posterior.diagnostics.ok:
        warnings.warn(" ".join(posterior.diagnostics.problems), ConvergenceWarning, stacklevel=3)
    return posterior
