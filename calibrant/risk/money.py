"""Risk figures on log returns, as money lost on a position."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calibrant.inference.arrays import Seed, generator
from calibrant.inference.fit import Fit
from calibrant.inference.forecast import Estimate, sample_es
from calibrant.risk.measures import Measure


def money_table(
    risk: pd.DataFrame,
    point: Fit,
    posterior: Fit,
    measures: Sequence[Measure],
    position: float,
    seed: Seed = 0,
) -> pd.DataFrame:
    """The plug-in and predictive figures of `risk` for `position`, which is negative if short.

    A short position's ES is NaN: in money its loss has no mean under these models' tails.
    """
    rng, side, rows = generator(seed), np.sign(position), {}
    for measure in measures:
        row: dict[str, float] = {}
        for column, fit in (("plug_in", point), ("predictive", posterior)):
            loss, error = risk.loc[str(measure), [column, f"{column}_error"]]
            if measure.kind == "VaR":
                share = Estimate(-side * np.expm1(-side * loss), error * np.exp(-side * loss))
            elif position > 0:
                gains = np.minimum(fit.forecast(measure.horizon, rng).outcomes, 100)
                share = sample_es(np.expm1(gains), measure.level)
            else:
                share = Estimate(np.nan, np.nan)
            row |= {column: abs(position) * share.value, f"{column}_error": abs(position) * share.error}
        rows[str(measure)] = row
    return pd.DataFrame(rows).T
