"""The particle filter at given parameters."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from calibrant.errors import CalibrantWarning, InputError, check_choice, check_count, check_level
from calibrant.inference import particle_run
from calibrant.inference.arrays import Array, Seed, as_floats, generator
from calibrant.inference.data import Data
from calibrant.inference.kernels.particle_forward import Plan
from calibrant.inference.kernels.resampling import SCHEMES, UNBIASED_SCHEMES
from calibrant.inference.laws.base import StateKind
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.particle_dynamics import PROPOSALS, Dynamics, bootstrap, guided, smoothing
from calibrant.inference.particle_run import WeightsVanished, new_key, plan_for, sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAMED_THRESHOLDS = {"never": 0.0, "always": 1.0}
_DEGENERATE_ESS = 10.0


class DegeneracyWarning(CalibrantWarning):
    """On some date, a handful of particles carried all the weight."""


class History(NamedTuple):
    particles: Array
    """Shape (dates, particles, states)."""
    weights: Array
    """Shape (dates, particles); each row sums to one."""


class ParticleFilter:
    """One run of a particle filter. It holds nothing by particle: states and paths rerun it from its seed.

    Guided particles have seen the future, so predicted and filtered states come from the bootstrap filter.
    Smoothed states and paths come from guided particles wherever the model has a guide.
    """

    def __init__(self, law: Any, data: Data, plan: Plan, proposal: str) -> None:
        self.data, self.particles, self.proposal = data, plan.particles, proposal
        self._law, self._plan = law, plan
        self._dynamics = guided(law, data.y) if proposal == "guided" else self._bootstrap
        with self._naming_dates():
            run = sweep(self._dynamics, plan).checked()
        self.loglik = run.loglik
        """The log of an unbiased estimate of the likelihood."""
        self.ess = pd.Series(run.ess, data.index, name="ess")
        """The effective sample size on each date, after weighting."""

    @cached_property
    def std_error(self) -> float:
        """The Monte Carlo sd of `loglik`, from 20 more runs."""
        return float(self.replicate(20).std(ddof=1))

    def replicate(self, runs: int) -> Array:
        """The log-likelihoods of `runs` further, independent runs; -inf where all weights vanish."""
        check_count("runs", runs, 1, 1_000_000)
        rng = generator(self._plan.key)
        plans = (self._plan._replace(key=new_key(rng)) for _ in range(runs))
        return np.array([sweep(self._dynamics, plan).loglik for plan in plans])

    def states(self, kind: StateKind = "filtered", level: float = 0.9, paths: int = 200) -> pd.DataFrame:
        """Mean, sd and band by date. "smoothed" is hindsight, from `paths` paths of backward sampling."""
        check_level(level)
        found = self._summaries(kind, np.array([0.5 - level / 2, 0.5 + level / 2]), paths)
        tables = (particle_run.band_columns(name, summary) for name, summary in found.items())
        return pd.DataFrame(
            {name: column for table in tables for name, column in table.items()}, self.data.index
        )

    def quantiles(
        self, probabilities: Sequence[float], kind: StateKind = "filtered", paths: int = 200
    ) -> pd.DataFrame:
        """Quantiles by date, with a column for each state and probability."""
        chances = np.unique(as_floats(probabilities, "probabilities"))
        for chance in chances.tolist():
            check_level(chance, "A probability")
        found = self._summaries(kind, chances, paths)
        tables = {
            name: pd.DataFrame(summary[:, 2:], self.data.index, chances) for name, summary in found.items()
        }
        return pd.concat(tables, axis=1)

    def paths(self, count: int = 100, seed: Seed = None) -> Array:
        """Paths given all the data, by backward sampling: shape (count, dates), and (states) if several."""
        key = self._plan.key ^ 1 if seed is None else new_key(generator(seed))
        with self._naming_dates():
            paths = particle_run.backward_paths(self._smoothing, self._plan, count, key)
        paths[:, : self._bootstrap.flat_dates] = np.nan
        return paths[..., 0] if self._bootstrap.size == 1 else paths

    def history(self) -> History:
        """Every date's weighted particles."""
        with self._naming_dates():
            clouds = particle_run.whole_history(self._bootstrap, self._plan)[..., : self.particles]
        clouds[: self._bootstrap.flat_dates, :-1] = np.nan
        weights = np.exp(clouds[:, -1])
        return History(clouds[:, :-1].swapaxes(1, 2), weights / weights.sum(axis=1, keepdims=True))

    def plot(self) -> "Figure":
        """The filtered state with its band, above the ESS."""
        from calibrant.plots.particles import plot_filter

        return plot_filter(self.states(), self.ess, self.particles, self._plan.threshold)

    def __repr__(self) -> str:
        return (
            f"{self.proposal.capitalize()} filter with {self.particles:,} particles on "
            f"{len(self.data):,} dates: log-likelihood {self.loglik:,.3f}, least ESS {self.ess.min():,.1f}"
        )

    @cached_property
    def _bootstrap(self) -> Dynamics:
        return bootstrap(self._law, self.data.y)

    @cached_property
    def _smoothing(self) -> Dynamics:
        return smoothing(self._law, self.data.y)

    def _summaries(self, kind: StateKind, probabilities: Array, paths: int) -> dict[str, Array]:
        check_choice("kind", kind, ("predicted", "filtered", "smoothed"))
        dynamics = self._smoothing if kind == "smoothed" else self._bootstrap
        with self._naming_dates():
            return particle_run.summaries(dynamics, self._plan, kind, probabilities, paths)

    @contextmanager
    def _naming_dates(self) -> Iterator[None]:
        try:
            yield
        except WeightsVanished as error:
            raise WeightsVanished(error.row, self.data.label(error.row)) from None


def particle_filter(
    model: Model,
    data: Any,
    params: Any,
    particles: int = 1000,
    proposal: str = "bootstrap",
    seed: Seed = None,
    *,
    resampling: str = "systematic",
    threshold: float | str = 0.5,
) -> ParticleFilter:
    """Filter `data` at `params`, resampling when the ESS falls to `threshold` of the particles.

    A threshold of 0 is "never", and 1 is "always". The "guided" proposal twists the particles toward all the
    observations, for a far more precise likelihood.
    """
    check_choice("proposal", proposal, PROPOSALS)
    check_choice("resampling", resampling, UNBIASED_SCHEMES)
    share = _NAMED_THRESHOLDS.get(threshold) if isinstance(threshold, str) else threshold
    if not isinstance(share, Real) or not 0 <= float(share) <= 1:
        raise InputError(f'threshold must be a share from 0 to 1, "never" or "always", not {threshold!r}.')
    plan = plan_for(particles, new_key(generator(seed)), SCHEMES.index(resampling), float(share))
    objective = Objective(model, data)
    result = ParticleFilter(objective.law(objective.layout.read(params)), objective.data, plan, proposal)
    ess = result.ess.to_numpy()
    if degenerate := np.count_nonzero(ess < min(_DEGENERATE_ESS, 1 + particles / 20)):
        warnings.warn(
            f"The particles degenerated on {degenerate:,} of {len(ess):,} dates, worst at "
            f"{objective.data.label(int(ess.argmin()))}, with an ESS of {ess.min():.1f} from {particles:,}; "
            "use more particles, a higher threshold or the guided proposal.",
            DegeneracyWarning,
            stacklevel=2,
        )
    return result
