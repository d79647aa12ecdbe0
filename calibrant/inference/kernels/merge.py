"""Pooling many mixtures into a short one, by merging components that are nearly the same.

Components within 4% in scale, a tenth of their scale in location, and 0.01 in 1 / nu share a slot of a hash
table. A slot keeps their weight, mean and variance, so quantiles move by about one part in ten thousand.
"""

import math
from typing import Any

from calibrant.inference.kernels.jit import kernel
from calibrant.inference.kernels.lanes import log

SLOTS = 4096
KEY, WEIGHT, MEAN, SQUARE, INVERSE_NU, FIELDS = range(6)


@kernel
def add_mixture(
    tables: Any, shares: Any, weights: Any, loc: Any, scale: Any, inverse_nu: Any, unit: float
) -> None:
    """Add row t of a mixture to `tables[t]`, of shape (SLOTS, FIELDS), with weight `shares[t]`."""
    for t in range(len(tables)):
        for k in range(weights.shape[1]):
            if not (weights[t, k] > 1e-9 and shares[t] > 1e-14):
                continue
            centre, width, inverse = loc[t, k] / unit, scale[t, k] / unit, inverse_nu[t, k]
            key = math.floor(25 * log(width)) + 8191 * (
                math.floor(10 * centre / width + 0.5) * 64 + int(100 * inverse)
            )
            slot = (key * 40503) & (SLOTS - 1)
            # A table that fills up merges unlike components, which still keeps the mean and variance.
            for _ in range(SLOTS):
                if tables[t, slot, WEIGHT] == 0 or tables[t, slot, KEY] == key:
                    break
                slot = (slot + 1) & (SLOTS - 1)
            weight = shares[t] * weights[t, k]
            tables[t, slot, KEY] = key
            tables[t, slot, WEIGHT] += weight
            tables[t, slot, MEAN] += weight * centre
            tables[t, slot, SQUARE] += weight * (centre * centre + width * width / (1 - 2 * inverse))
            tables[t, slot, INVERSE_NU] += weight * inverse
