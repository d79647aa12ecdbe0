"""Means and bands of per-date summaries over parameter draws."""

from collections.abc import Iterable

import numpy as np

from calibrant.inference.arrays import Array

_MOST_KEPT = 50_000_000
_FEWEST_DRAWS = 20


def pool_with_bands(draws: Iterable[dict[str, Array]], level: float) -> dict[str, Array]:
    """Columns `x`, `x_lower` and `x_upper`. On a very long series the bands use every 2nd, 4th, ... draw."""
    total, stride, count = np.zeros(()), 1, 0
    kept: list[Array] = []
    for draw in draws:
        table = np.array(list(draw.values()))
        total = total + table
        if count % stride == 0:
            kept.append(table)
        if len(kept) > max(_MOST_KEPT // table.size, 2 * _FEWEST_DRAWS):
            kept, stride = kept[::2], 2 * stride
        count += 1
    columns = {}
    for row, name in enumerate(draw):
        # One sort along contiguous draws is several times faster than np.quantile.
        ordered = np.sort(np.array([table[row] for table in kept]).T.copy(), axis=1)
        columns[name] = total[row] / count
        for side, tail in (("lower", 0.5 - level / 2), ("upper", 0.5 + level / 2)):
            place = tail * (len(kept) - 1)
            below, above = ordered[:, int(place)], ordered[:, int(np.ceil(place))]
            columns[f"{name}_{side}"] = below + (above - below) * (place % 1)
    return columns
