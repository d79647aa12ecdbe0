"""One-day forecasts for a run of dates, from one filter pass per parameter draw."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from calibrant.inference.arrays import Array
from calibrant.inference.data import Data
from calibrant.inference.forecast import Origin
from calibrant.inference.kernels import merge
from calibrant.inference.mixture import Mixture

COLUMNS = ("var_99", "var_975", "es_975", "pit", "log_score")


def daily_figures(
    origins: Sequence[Origin], weights: Array, terms: Array, data: Data, start: int, unit: float
) -> Array:
    """`COLUMNS` for the dates from `start`, mixing the origins by `weights`.

    `weights` and the log predictive densities `terms` have shape (dates, origins), and the origins' states
    are those before `start`. `unit` is any scale of the data that the earlier dates fix.
    """
    rows = np.empty((len(weights), len(COLUMNS)))
    for t, mixture in enumerate(_pooled_mixtures(origins, weights, data.y, start, unit)):
        realised, low = data.given[start + t], mixture.quantile(0.025)
        with np.errstate(divide="ignore"):
            if np.isnan(data.y[start + t]):
                log_score = np.log(mixture.pdf(realised))[0]
            else:
                log_score = special.logsumexp(np.where(np.isnan(terms[t]), -np.inf, terms[t]), b=weights[t])
        losses = -mixture.quantile(0.01), -low, -mixture.partial_mean(low) / 0.025
        rows[t] = *np.concatenate(losses), mixture.cdf(realised)[0], log_score
    return rows


def _pooled_mixtures(
    origins: Sequence[Origin], weights: Array, y: Array, start: int, unit: float
) -> Iterator[Mixture]:
    tables = np.zeros((len(weights), merge.SLOTS, merge.FIELDS))
    for (law, state), shares in zip(origins, weights.T.copy(), strict=True):
        # A draw whose weight has died is not filtered through the date that killed it.
        alive = int(np.count_nonzero(shares > 0))
        if alive:
            own = law.predictive(y[: start + alive - 1], start, state)
            parts = np.empty((3, *own.weights.shape))
            parts[0], parts[1], parts[2] = own.loc, own.scale, 0.0 if own.nu is None else 1 / own.nu
            merge.add_mixture(tables[:alive], shares, np.ascontiguousarray(own.weights), *parts, unit)
    for table in tables:
        slots = table[table[:, merge.WEIGHT] > 0].T[:, None]
        weight = slots[merge.WEIGHT]
        mean, square, inverse_nu = (
            slots[field] / weight for field in (merge.MEAN, merge.SQUARE, merge.INVERSE_NU)
        )
        scale = np.sqrt(np.maximum(square - mean**2, 1e-14 * square) * (1 - 2 * inverse_nu))
        yield Mixture(
            weight / weight.sum(), unit * mean, unit * scale, 1 / inverse_nu if inverse_nu.all() else None
        )
