"""Maximum likelihood."""

import time
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from calibrant.errors import ConvergenceWarning, check_choice, check_level
from calibrant.inference.arrays import Array, Seed, generator
from calibrant.inference.evaluate import one_draw
from calibrant.inference.fit import Fit
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.optimise import Optimum, maximise
from calibrant.inference.parallel import single_threaded_blas
from calibrant.inference.uncertainty import Uncertainty


class PointFit(Fit):
    """A maximum-likelihood estimate. Standard errors and intervals are computed when first asked for."""

    @property
    def loglik(self) -> float:
        return self.record["loglik"]

    @property
    def free(self) -> Array:
        """The estimate in free coordinates."""
        return np.array(self.record["free"], dtype=float)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        if self.record.get("engine") == "particle":
            from calibrant.inference.particle_mle import ParticleUncertainty

            return ParticleUncertainty(self)
        return Uncertainty(self.objective, self.free, self.loglik)

    @property
    def std_errors(self) -> pd.Series:
        """From the observed information. NaN for a parameter that is fixed, on a bound or not identified."""
        return pd.Series(self.uncertainty.std_errors(robust=False), self.layout.labels)

    @property
    def robust_std_errors(self) -> pd.Series:
        """The sandwich form, which does not assume that the model is the true one."""
        return pd.Series(self.uncertainty.std_errors(robust=True), self.layout.labels)

    @property
    def on_bound(self) -> pd.Series:
        return pd.Series(self.uncertainty.labels_on_bound, self.layout.labels)

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Wald intervals in free coordinates, so inside the support; profile intervals at a bound."""
        check_level(level)
        return pd.DataFrame(self.uncertainty.intervals(level), self.layout.labels, ["lower", "upper"])

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        columns = {
            "estimate": self.params,
            "std_error": self.std_errors,
            "robust_std_error": self.robust_std_errors,
        }
        if self.robust_std_errors.isna().all() and self.std_errors.notna().any():
            del columns["robust_std_error"]  # The law has no terms by row.
        return pd.DataFrame(columns).join(self.conf_int(level)).assign(on_bound=self.on_bound)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*super().notes, *self.uncertainty.remarks())

    def headline(self) -> str:
        return (
            f"{self.model.describe()} by maximum likelihood on {len(self.data):,} observations: "
            f"log-likelihood {self.loglik:,.3f}"
        )

    def update(self, new: Any, seed: Seed = None, **options: Any) -> "PointFit":
        """The estimate on the longer series, searched from this one."""
        options = {"engine": self.record.get("engine")} | self.record.get("options", {}) | options
        data = self.model.extend(self.data, new)
        same_parameters = self.model.layout(data).labels == self.layout.labels
        return mle(self.model, data, start=self.params if same_parameters else None, **options)


def mle(
    model: Model, data: Any, *, start: Any = None, seed: Seed = 0, engine: str | None = None, **options: Any
) -> PointFit:
    """Maximise the likelihood from the model's several starts, or from the parameters `start` alone.

    Priors play no part. `engine="particle"` uses a particle filter in place of the exact one, and takes
    that engine's `options`.
    """
    began = time.perf_counter()
    objective = Objective(model, data)
    engine = engine or model.engine
    check_choice("engine", engine, ("exact", "particle"))
    model.check_estimable(objective.data)
    with single_threaded_blas():
        starts = objective.starts(generator(seed), start)
        if engine == "particle":
            from calibrant.inference.particle_mle import estimate

            return estimate(objective, starts, seed, **options)
        optimum = search(objective, starts, **options)
    return point_fit(objective, optimum, {"seconds": time.perf_counter() - began})


def search(objective: Objective, starts: list[Array]) -> Optimum:
    if not objective.layout.size:
        return Optimum(starts[0], objective.loglik(starts[0]), True)
    if optimum := objective.model.search(objective, starts):
        return optimum
    return maximise(objective.loglik_gradient, starts, objective.layout.limits, objective.data.observed.size)


def point_fit(objective: Objective, optimum: Optimum, record: dict[str, Any]) -> PointFit:
    problems = (
        []
        if optimum.converged
        else ["The search for the maximum stopped while the likelihood was still rising."]
    )
    for problem in problems:
        warnings.warn(problem, ConvergenceWarning, stacklevel=3)
    found = {
        "method": "mle",
        "loglik": float(optimum.value),
        "free": optimum.free.tolist(),
        "problems": problems,
    }
    return PointFit(objective, one_draw(objective.layout.constrain(optimum.free)), found | record)
