"""The usual VaR models, on the backtest's schedule: historical simulation, EWMA and EGARCH."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from calibrant.inference.arrays import Array
from calibrant.risk.walk_forward import Schedule

_HISTORY = 250


def historical(y: Array, schedule: Schedule) -> Array:
    """The last 250 returns as the forecast. Its density, for the log score, is their Gaussian kernel estimate."""
    rows = schedule.blank()
    for row, t in zip(rows, range(schedule.start, schedule.end), strict=True):
        past = y[max(0, t - _HISTORY) : t]
        past = past[~np.isnan(past)]
        if len(past) and np.ptp(past):
            low = np.quantile(past, [0.01, 0.025], method="weibull")
            width = 1.06 * past.std() * len(past) ** -0.2
            log_score = special.logsumexp(-0.5 * ((y[t] - past) / width) ** 2) - np.log(
                len(past) * width * np.sqrt(2 * np.pi)
            )
            pit = (np.heaviside(y[t] - past, 0.5).sum() + 0.5) / (len(past) + 1)
            row[:] = *-low, -past[past <= low[1]].mean(), pit, log_score
    return rows


def ewma(y: Array, schedule: Schedule) -> Array:
    """RiskMetrics: zero mean, normal errors, and a variance that decays by 0.94 a day."""
    from arch.univariate import EWMAVariance, ZeroMean

    return _walk(y, schedule, lambda past: ZeroMean(past, volatility=EWMAVariance(0.94), rescale=False))


def egarch(y: Array, schedule: Schedule) -> Array:
    """EGARCH(1, 1) with leverage, a constant mean and Hansen's skewed-t errors."""
    from arch.univariate import EGARCH, ConstantMean, SkewStudent

    class StableEGARCH(EGARCH):
        """A short window can favour a negative alpha, under which the variance runs away out of sample."""

        def bounds(self, resids: Array) -> list[tuple[float, float]]:
            omega, _, _, beta = super().bounds(resids)
            return [omega, (0.0, 2.0), (-1.0, 1.0), beta]

    def build(past: Array) -> Any:
        return ConstantMean(past, volatility=StableEGARCH(o=1), distribution=SkewStudent(), rescale=False)

    return _walk(y, schedule, build)


CHALLENGERS: dict[str, Callable[[Array, Schedule], Array]] = {
    "historical": historical,
    "ewma": ewma,
    "egarch": egarch,
}


def _walk(y: Array, schedule: Schedule, build: Callable[[Array], Any]) -> Array:
    rows, params = schedule.blank(), None
    unit = np.nanstd(y[: schedule.start]) or 1.0
    for first, now, until in schedule.periods():
        seen = first + np.flatnonzero(~np.isnan(y[first:until]))
        scaled, known = y[seen] / unit, int(np.count_nonzero(seen < now))
        if known < 20 or not np.ptp(scaled[:known]):
            continue
        model = build(scaled[:known])
        with warnings.catch_warnings(action="ignore"):
            result = model.fit(disp="off", show_warning=False)
        # A search that fails can end anywhere, so the estimate before it stands.
        if params is None or result.convergence_flag == 0:
            params = result.params.to_numpy()
        figures = _figures(model, params, scaled, known)
        rows[seen[known:] - schedule.start] = figures * [unit, unit, unit, 1, 1] - [0, 0, 0, 0, np.log(unit)]
    return rows


def _figures(model: Any, params: Array, y: Array, known: int) -> Array:
    """arch's own forecasts bound the variance by the whole sample; here the bounds see the past alone."""
    means, dynamics, shape = np.split(params, np.cumsum([model.num_params, model.volatility.num_params]))
    mean, errors = means.sum(), model.distribution
    residuals, variance = y - mean, np.empty(len(y))
    bounds = np.tile(residuals[:known].var() * np.array([1e-4, 1e4]), (len(y), 1))
    model.volatility.compute_variance(
        dynamics, residuals, variance, model.volatility.backcast(residuals[:known]), bounds
    )
    residuals, variance = residuals[known:], variance[known:]
    low = errors.ppf(np.array([0.01, 0.025]), shape)
    losses = -mean - np.sqrt(variance)[:, None] * [*low, errors.partial_moment(1, low[1], shape) / 0.025]
    if not len(residuals):
        return np.empty((0, 5))
    log_score = errors.loglikelihood(shape, residuals, variance, individual=True)
    return np.column_stack([losses, errors.cdf(residuals / np.sqrt(variance), shape), log_score])
