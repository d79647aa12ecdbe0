"""Pooling states that are normal at each parameter draw."""

from collections.abc import Iterable

import numpy as np
from scipy import special

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.mixture import Mixture

MOST_POOLED_VALUES = 250_000_000
_VALUES_AT_ONCE = 100_000


def pool_normal_states(draws: Iterable[dict[str, Array]], level: float) -> dict[str, Array]:
    """Mean, sd and the mixture's own quantiles, from each draw's (mean, sd) by name and date."""
    kept: list[dict[str, Array]] = []
    for draw in draws:
        kept.append(draw)
        if len(kept) * sum(moments.size for moments in draw.values()) > MOST_POOLED_VALUES:
            raise InputError(f"States on this many dates can mix at most {len(kept) - 1} draws; pass draws=.")
    columns: dict[str, Array] = {}
    at_once = max(1, _VALUES_AT_ONCE // len(kept))
    for name, first in kept[0].items():
        parts = [
            _summarise(np.stack([draw[name][:, begin : begin + at_once] for draw in kept], axis=-1), level)
            for begin in range(0, first.shape[1], at_once)
        ]
        labels = (name, f"{name}_sd", f"{name}_lower", f"{name}_upper")
        columns |= zip(labels, np.concatenate(parts, axis=1), strict=True)
    return columns


def _summarise(moments: Array, level: float) -> Array:
    """From shape (2, dates, draws) to mean, sd, lower and upper by date."""
    means, sds = moments
    mean = means.mean(axis=1)
    flat, gaps = np.isnan(mean), means - mean[:, None]
    sd = np.sqrt((gaps**2 + sds**2).mean(axis=1))
    ends = np.outer([-1, 1], np.full(len(mean), special.ndtri(0.5 + level / 2)))
    mixed = sd > 1e-12 * np.abs(mean)  # Below this, the draws differ by rounding alone.
    if means.shape[1] > 1 and mixed.any():
        # In standard units. The floor only keeps a draw that knows the state exactly from dividing by zero.
        loc, scale = gaps[mixed] / sd[mixed, None], np.maximum(sds[mixed] / sd[mixed, None], 1e-9)
        mixture = Mixture(np.full(loc.shape, 1 / loc.shape[1]), loc, scale)
        ends[:, mixed] = mixture.quantile(0.5 - level / 2), mixture.quantile(0.5 + level / 2)
    summary = np.stack([mean, sd, *(mean + sd * ends)])
    summary[1:, flat] = [[np.inf], [-np.inf], [np.inf]]
    return summary
