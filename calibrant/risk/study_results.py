"""What a study found. A fit that failed counts against its method wherever it can be counted."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.data import Data
from calibrant.inference.model import Model
from calibrant.risk.study_ranks import running_counts, uniform_band, uniform_shares, uniformity_p_value
from calibrant.risk.study_trial import LOGLIK, Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FALSE_ALARM = 0.01
"""At most this share of studies of a correct sampler are called miscalibrated."""
MOST_PLOTTED = 12


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """`fits` has a row per fit, and `estimates` one per fit and parameter. The other tables summarise them.

    A fit has failed if it gave no result. It is flagged if it gave one that did not pass its diagnostics.
    """

    model: Model
    reference: Data
    recipe: Recipe
    fits: pd.DataFrame
    estimates: pd.DataFrame

    @cached_property
    def methods(self) -> pd.DataFrame:
        """Counts, coverage, VaR exceedance and median seconds. A failed fit's VaR counts as exceeded."""
        fits = self.fits
        if fits["exceedance"].notna().any():
            fits = fits.fillna({"exceedance": 1.0})
        return self._with_coverage(
            fits.groupby(["experiment", "size", "method"], sort=False).agg(
                fits=("replication", "size"),
                failed=("failure", "count"),
                flagged=("flag", "count"),
                exceedance=("exceedance", "mean"),
                exceedance_error=("exceedance", "sem"),
                seconds=("seconds", "median"),
            )
        )

    @cached_property
    def recovery(self) -> pd.DataFrame:
        """Bias and RMSE of the `estimates` that exist, and coverage over all fits."""
        rows = self._judged[self._judged["experiment"] == "recovery"]
        table = rows.groupby(["parameter", "size", "method"], sort=False).agg(
            truth=("truth", "first"),
            estimates=("error", "count"),
            bias=("error", "mean"),
            bias_error=("error", "sem"),
            rmse=("error", lambda error: np.sqrt((error**2).mean())),
            coverage=("covered", "mean"),
            coverage_error=("covered", "sem"),
            width=("width", "median"),
        )
        return table.loc[rows["parameter"].unique()]

    @cached_property
    def ranks(self) -> dict[tuple[str, int], Array]:
        """By parameter and size: how many of `recipe.ranked_draws` posterior draws lay below each truth."""
        rows = self.estimates[self.estimates["experiment"] == "sbc"]
        grouped = rows.groupby(["parameter", "size"], sort=False)["rank"]
        return {key: ranks.dropna().to_numpy(int) for key, ranks in grouped}

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """Tests that ranks are uniform. `adjusted` allows for their number, by Bonferroni's rule."""
        draws = self.recipe.ranked_draws
        rows = [
            (*key, len(ranks), pd.Series(ranks).mean() / draws, uniformity_p_value(ranks, draws))
            for key, ranks in self.ranks.items()
        ]
        table = pd.DataFrame(rows, columns=["parameter", "size", "ranks", "mean_rank", "p_value"])
        table["adjusted"] = (table["p_value"] * len(table)).clip(upper=1)
        return table.set_index(["parameter", "size"])

    @cached_property
    def problems(self) -> list[str]:
        """A sentence for each test of uniformity that failed, and for each reason why fits did."""
        rejected = self.calibration[self.calibration["adjusted"] < FALSE_ALARM]
        failures = self.fits.groupby(["method", "failure"]).size()
        return [
            *(
                f"The ranks of {name} on {size:,} observations are not uniform (p {_about(p_value)})."
                for (name, size), p_value in rejected["p_value"].items()
            ),
            *(
                f"{count:,} of the {method.upper()} fits failed: {reason}"
                for (method, reason), count in failures.items()
            ),
        ]

    @cached_property
    def findings(self) -> list[str]:
        found = []
        if len(self.calibration):
            least = self.calibration["adjusted"].min()
            verdict = "looks miscalibrated" if least < FALSE_ALARM else "shows no miscalibration"
            found.append(
                f"The sampler {verdict}: over {len(self.calibration)} tests of up to "
                f"{self.calibration['ranks'].max():,} ranks, the adjusted p {_about(least)}."
            )
        found += [self._describe(size) for size in self.recovery.index.unique("size")]
        if flagged := self.fits["flag"].count():
            found.append(
                f"{flagged:,} of {len(self.fits):,} fits are flagged by their diagnostics, and kept."
            )
        return found

    def plot(self) -> "Figure":
        """Bias, RMSE and coverage against the sample size; or, without that experiment, the ranks."""
        from calibrant.plots.study import plot_recovery

        if self.recovery.empty:
            return self.plot_ranks()
        return plot_recovery(
            self.recovery.loc[self.recovery.index.unique("parameter")[:MOST_PLOTTED]], self.recipe.level
        )

    def plot_ranks(self) -> "Figure":
        """The ranks' distribution less the uniform one. Of many parameters, those furthest from it."""
        from calibrant.plots.study import plot_ranks

        if not self.ranks:
            raise InputError("This study has no ranks, since it was run with sbc=0.")
        draws, count = self.recipe.ranked_draws, int(self.calibration["ranks"].max())
        worst = self.calibration["p_value"].groupby("parameter").min().nsmallest(MOST_PLOTTED)
        shares = uniform_shares(draws)
        gaps = {
            (name, size): running_counts(ranks, draws) / len(ranks) - shares
            for (name, size), ranks in self.ranks.items()
            if len(ranks) and name in worst
        }
        lower, upper = (limit / count - shares for limit in uniform_band(count, draws))
        return plot_ranks(pd.DataFrame(gaps, shares), lower, upper)

    def __repr__(self) -> str:
        tables = (self.recovery, self.calibration, self.methods)
        shown = (table.to_string(float_format="{:.4g}".format, na_rep="-") for table in tables if len(table))
        said = [*(f"FAILED: {problem}" for problem in self.problems), *self.findings]
        return "\n\n".join([f"Study of {self.model.describe()}", *shown, "\n".join(said)])

    @cached_property
    def _judged(self) -> pd.DataFrame:
        rows = self.estimates[self.estimates["parameter"] != LOGLIK]
        return rows.assign(
            error=rows["estimate"] - rows["truth"],
            covered=rows["truth"].between(rows["lower"], rows["upper"]).astype(float),
            width=rows["upper"] - rows["lower"],
        )

    def _with_coverage(self, table: pd.DataFrame) -> pd.DataFrame:
        table.insert(3, "coverage", self._judged.groupby(table.index.names)["covered"].mean())
        return table.sort_index(level=["experiment", "size"], sort_remaining=False)

    def _describe(self, size: int) -> str:
        point, posterior = (self.methods.loc[("recovery", size, method)] for method in ("mle", "mcmc"))
        rmse = self.recovery["rmse"].xs(size, level="size").unstack()
        said = (
            f"On {size:,} observations, the posterior mean has a lower RMSE than the MLE for "
            f"{(rmse['mcmc'] < rmse['mle']).sum()} of {len(rmse)} parameters. "
            f"Its {100 * self.recipe.level:g}% intervals cover {posterior.coverage:.0%} of the truths, "
            f"and the MLE's {point.coverage:.0%}."
        )
        if np.isnan(posterior.exceedance):
            return said
        return (
            f"{said} Its {100 * self.recipe.var_level:g}% VaR is exceeded {posterior.exceedance:.2%} "
            f"of the time, and the MLE's {point.exceedance:.2%}."
        )


def _about(p_value: float) -> str:
    return "< 1e-9" if p_value < 1e-9 else f"= {p_value:.2g}"
