"""Mean reversion in continuous time, observed at any dates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from calibrant.errors import InputError, check_choice
from calibrant.inference.arrays import Array, as_floats
from calibrant.inference.data import Data, as_series
from calibrant.inference.kernels.kalman_series import scales
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from calibrant.inference.model import Model
from calibrant.inference.parameter import Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Positive, Real

if TYPE_CHECKING:
    from calibrant.inference.fit import Fit


@dataclass(frozen=True)
class OrnsteinUhlenbeck(Model):
    """Observed without noise, from its stationary law, and exact over any step:

        dy = log(2) / half_life (mean - y) dt + sigma dW

    Time is the index: calendar days for dates, its own unit for numbers. With `clock="rows"` each row is
    one step, as for trading days. Forecasts move by the median step.
    """

    clock: Literal["index", "rows"] = "index"

    observes = "levels"
    presets: ClassVar = {"ou": {}}
    meanings: ClassVar = {
        "mean": "long-run level",
        "half_life": "time for a gap from the mean to halve",
        "sigma": "volatility per root of time",
    }
    has_hidden_state = False

    def __post_init__(self) -> None:
        check_choice("clock", self.clock, ("index", "rows"))

    def parameters(self, data: Data) -> Sequence[Parameter]:
        mean, sd, change = scales(data.y)
        step = float(data.covariates["steps"].mean())
        sigma, half_life = change / np.sqrt(step), 2 * np.log(2) * step * (sd / change) ** 2
        between_step_and_span = Prior("LogNormal", mu=np.log(step * np.sqrt(len(data))), sigma=2.5)
        return [
            Parameter("mean", Real(), Prior("Normal", mu=mean, sigma=3 * sd), mean, unit=sd, origin=mean),
            Parameter("half_life", Positive(), between_step_and_span, half_life, unit=half_life),
            Parameter("sigma", Positive(), Prior("HalfNormal", sigma=3 * sigma), sigma, unit=sigma),
        ]

    def law(self, p: Values, covariates: Values) -> LinearGaussian:
        speed = np.log(2) / p["half_life"]
        reverted = -pt.expm1(-speed * covariates["steps"])[:, None]
        variance = p["sigma"] ** 2 / (2 * speed)
        return LinearGaussian(
            design=1.0,
            state_intercept=reverted * p["mean"],
            transition=(1 - reverted)[:, None],
            state_cov=(variance * reverted * (2 - reverted))[:, None],
            initial_mean=p["mean"],
            initial_cov=variance,
            names=("value",),
        )

    def prepare(self, raw: Any) -> Data:
        data = as_series(raw)
        return replace(
            data, covariates={"steps": _steps(data.index) if self.clock == "index" else np.ones(1)}
        )

    def blank(self, n: int) -> Data:
        return self.prepare(np.full(n, np.nan))

    def extend(self, data: Data, new: Any) -> Data:
        """Values that come without their times can follow only a clock that ticks by one."""
        if self.clock == "rows":
            return super().extend(data, new)
        if isinstance(new, pd.Series) and not new.index.equals(pd.RangeIndex(len(new))):
            joined = pd.concat([data.to_pandas(), new])
            _steps(joined.index)
            return replace(self.prepare(joined), name=data.name)
        if (data.covariates["steps"] != 1).any():
            raise InputError("New observations must be a Series indexed by time, as the fitted data are.")
        return super().extend(data, new)

    def remarks(self, fit: "Fit") -> Sequence[str]:
        dated = self.clock == "index" and isinstance(fit.data.index, pd.DatetimeIndex | pd.PeriodIndex)
        notes = ["Time is in calendar days."] if dated else []
        lives = fit.data.covariates["steps"].mean() * len(fit.data) / fit.params["half_life"]
        if lives < 20:
            notes.append(
                f"The data span only {lives:.2g} half-lives. A random walk often looks like this, "
                "and the estimated half-life tends to be too short."
            )
        return notes


def _steps(index: pd.Index) -> Array:
    """The time from each row to the next, and last the median; one number if they are all the same."""
    times = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if times.dtype.kind in "Mm":
        steps = as_floats((times[1:] - times[:-1]) / pd.Timedelta(days=1))
    elif times.dtype.kind in "iuf":
        steps = np.diff(as_floats(times))
    else:
        raise InputError(
            'The index must be all dates or all numbers to measure time by; or pass clock="rows".'
        )
    if not (np.isfinite(steps) & (steps > 0)).all():
        raise InputError("The index gives the times of the observations, so it must rise from row to row.")
    if len(steps) and np.ptp(steps) > 0:
        return np.append(steps, np.median(steps))
    return steps[:1] if len(steps) else np.ones(1)
