"""The point calibration beside the posterior one."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calibrant.errors import ConvergenceWarning, InputError, check_level
from calibrant.inference.arrays import Seed
from calibrant.inference.laws.base import SeriesLaw
from calibrant.inference.map_estimate import map_estimate
from calibrant.inference.mle import PointFit
from calibrant.inference.sample import Posterior
from calibrant.risk.measures import STANDARD_MEASURES, Measure, risk_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDE_GAP, _WIDE_RATIO = 0.5, 1.5
_REASONS = {
    "bound": "the MLE is on a bound or not identified, so the posterior has room on one side only",
    "prior": "the prior pulls the posterior",
    "skew": "the likelihood is skewed, so its peak is not its centre",
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`table` compares parameters, `risk` the risk figures, and `seconds` the run times."""

    point: PointFit
    posterior: Posterior
    level: float
    measures: tuple[Measure, ...]
    seed: Seed
    short: bool

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per parameter. `gap_in_sds` and `width_ratio` are the posterior against the MLE."""
        summary, interval = self.posterior.summary(self.level), self.point.conf_int(self.level)
        draws, free = self.posterior.flat_draws, self.posterior.layout.is_free
        table = pd.DataFrame({"mle": self.point.params, "std_error": self.point.std_errors})
        table = table.join(interval.add_prefix("mle_")).join(
            summary[["mean", "sd", "lower", "upper"]].add_prefix("posterior_")
        )
        table["gap_in_sds"] = ((summary["mean"] - table["mle"]) / summary["sd"]).where(free)
        table["width_ratio"] = (summary["upper"] - summary["lower"]) / (interval["upper"] - interval["lower"])
        table["share_inside"] = (draws.ge(interval["lower"]) & draws.le(interval["upper"])).mean().where(free)
        table = table.join(summary.reindex(columns=["r_hat", "ess_bulk", "ess_tail"]))
        return table.assign(disagreement=self._reasons(table))

    @cached_property
    def risk(self) -> pd.DataFrame | None:
        """See `risk_table`. None for a model that does not forecast one series."""
        forecasts = isinstance(self.point.laws(1)[0], SeriesLaw) and self.point.data.y.ndim == 1
        if not forecasts or self.point.model.observes == "other":
            return None
        return risk_table(self.point, self.posterior, self.measures, self.seed, self.short)

    @property
    def seconds(self) -> pd.Series:
        return pd.Series(
            {"mle": self.point.record.get("seconds"), "posterior": self.posterior.record.get("seconds")},
            dtype=float,
        )

    @property
    def problems(self) -> tuple[str, ...]:
        return (*self.point.diagnostics.problems, *self.posterior.diagnostics.problems)

    @property
    def findings(self) -> list[str]:
        """Where the two calibrations disagree, and why."""
        apart = self.table[self.table["disagreement"] != ""]
        found = [
            f"{name}: the posterior mean is {abs(row.gap_in_sds):.1f} sd "
            f"{'above' if row.gap_in_sds > 0 else 'below'} the MLE, "
            f"and its interval {row.width_ratio:.2f} times as wide; {_REASONS[row.disagreement]}."
            for name, row in apart.head(12).iterrows()
        ]
        more = [f"{len(apart) - 12} more disagree; see the table."] if len(apart) > 12 else []
        return found + more or ["The two calibrations agree on every parameter."]

    def plot(self) -> "Figure":
        """Each parameter's posterior, with the MLE and its interval drawn over it."""
        from calibrant.plots.comparison import plot_parameters

        return plot_parameters(
            self.posterior.flat_draws.loc[:, self.posterior.layout.is_free], self.table, self.level
        )

    def _reasons(self, table: pd.DataFrame) -> Any:
        ratio, gap = table["width_ratio"], table["gap_in_sds"]
        apart = (gap.abs() > _WIDE_GAP) | (ratio > _WIDE_RATIO) | (ratio < 1 / _WIDE_RATIO)
        if not apart.any():
            return ""
        # The prior moves the peak from the MLE to the posterior's mode; skew moves the mean on from there.
        posterior = self.posterior
        best = int(np.argmax(posterior.sample_stats.get("lp", 0)))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mode = map_estimate(posterior.model, posterior.data, start=posterior.values_at(best)).params
        pull = (mode - table["mle"]) / (table["posterior_mean"] - table["mle"])
        by_prior = (pull > 0.5) | (ratio < 1 / _WIDE_RATIO)
        return np.select([~apart, table["std_error"].isna(), by_prior], ["", "bound", "prior"], "skew")

    def _sections(self) -> list[str | pd.DataFrame]:
        shown = [
            "plug_in",
            "predictive",
            "difference",
            "difference_error",
            "distinguishable",
            "draws_mean",
            "draws_90",
        ]
        times = "Seconds: {mle:.3g} by MLE, {posterior:.3g} by MCMC.".format(**self.seconds)
        failures = [f"FAILED: {problem}" for problem in self.problems]
        return [
            *failures,
            self.table,
            *self.findings,
            *([] if self.risk is None else [self.risk[shown]]),
            times,
        ]

    def __repr__(self) -> str:
        parts = self._sections()
        return "\n".join(
            p
            if isinstance(p, str)
            else p.to_string(float_format="{:.4g}".format, max_rows=60, line_width=120)
            for p in parts
        )

    def _repr_html_(self) -> str:
        parts = self._sections()
        return "".join(
            f"<p>{escape(p)}</p>"
            if isinstance(p, str)
            else p.to_html(float_format="{:.4g}".format, max_rows=60, border=0)
            for p in parts
        )


def compare(
    point: PointFit,
    posterior: Posterior,
    level: float = 0.95,
    *,
    measures: tuple[Measure, ...] = STANDARD_MEASURES,
    seed: Seed = 0,
    short: bool = False,
) -> Comparison:
    """Set an MLE beside a posterior of the same model and data, with both intervals at `level`."""
    check_level(level)
    if not (isinstance(point, PointFit) and isinstance(posterior, Posterior)):
        raise InputError("compare takes a fit from cb.mle and then one from cb.sample.")
    models = [
        (type(fit.model), fit.model.settings, {k: v.tolist() for k, v in fit.layout.fixed.items()})
        for fit in (point, posterior)
    ]
    if models[0] != models[1] or point.data.digest != posterior.data.digest:
        raise InputError("The two fits must be of the same model, on the same data.")
    return Comparison(point, posterior, level, tuple(measures), seed, short)
