"""Whether a fit can be trusted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibrant.inference.arrays import Array

LARGEST_R_HAT = 1.01
SMALLEST_ESS = 400


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """`problems` holds a sentence per failed check. For a posterior, `table` has R-hat and ESS by parameter."""

    problems: tuple[str, ...] = ()
    table: pd.DataFrame | None = None
    divergences: int = 0

    @property
    def ok(self) -> bool:
        return not self.problems


def diagnose(draws: Array, labels: list[str], divergences: int = 0) -> Diagnostics:
    """Rank-normalised split R-hat, bulk and tail ESS of draws with shape (chains, draws, labels)."""
    from arviz_stats.base import array_stats

    chains = np.moveaxis(draws, -1, 0)
    halves = (
        chains
        if chains.shape[1] > 1
        else np.stack(np.split(chains[:, 0, : draws.shape[1] // 2 * 2], 2, -1), 1)
    )
    with np.errstate(all="ignore"):
        columns = {
            "r_hat": array_stats.rhat(halves),
            "ess_bulk": array_stats.ess(chains, method="bulk"),
            "ess_tail": array_stats.ess(chains, method="tail", prob=(0.05, 0.95)),
        }
    table = pd.DataFrame(columns, index=labels)
    problems = []
    r_hat = table["r_hat"].fillna(np.inf)
    if r_hat.max() > LARGEST_R_HAT:
        problems.append(
            f"The chains disagree on {r_hat.idxmax()}: R-hat is {r_hat.max():.3f}, above {LARGEST_R_HAT}."
        )
    for column, kind in (("ess_bulk", "bulk"), ("ess_tail", "tail")):
        ess = table[column].fillna(0)
        if ess.min() < SMALLEST_ESS:
            problems.append(
                f"The {kind} ESS of {ess.idxmin()} is {ess.min():.0f}, below {SMALLEST_ESS}; take more draws."
            )
    if divergences:
        problems.append(f"{divergences} transitions diverged, so part of the posterior may have been missed.")
    return Diagnostics(tuple(problems), table, divergences)
