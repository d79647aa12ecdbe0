"""The risk report: a comparison of the two calibrations, written for a risk manager."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from calibrant.errors import InputError
from calibrant.inference.fit import Fit
from calibrant.io.paths import PathLike
from calibrant.plots.checks import plot_calibration, plot_chains
from calibrant.plots.comparison import plot_risk
from calibrant.plots.series import plot_states
from calibrant.report.page import write_page
from calibrant.report.provenance import describe_fit, verdict
from calibrant.risk.checks import one_step_pit, predictive_checks, prior_sensitivity
from calibrant.risk.compare import Comparison
from calibrant.risk.money import money_table

_MATERIAL = 0.05
"""A predictive figure this far from the plug-in, relatively, is called material."""
_PLOTTED_DRAWS = 100


def risk_figures(
    comparison: Comparison, position: float | None = None, source: str = "", notes: Sequence[str] = ()
) -> dict[str, Any]:
    """Every number in the report. Risk figures are in the data's unit."""
    point, posterior, risk = comparison.point, comparison.posterior, comparison.risk
    if risk is None:
        raise InputError(f"{point.model.describe()} does not forecast one series, so it has no risk report.")
    in_money = position is not None and point.model.observes == "returns"
    return {
        **verdict(comparison.problems),
        "finding": _finding(comparison, risk),
        "unit": "log return, as a decimal" if point.model.observes == "returns" else "the unit of the series",
        "position": {"side": "short" if comparison.short else "long", "amount": position},
        "risk": risk,
        "money": money_table(risk, point, posterior, comparison.measures, position, comparison.seed)
        if position and in_money
        else None,
        "interval_level": comparison.level,
        "parameters": comparison.table,
        "disagreements": comparison.findings,
        "loglik": point.loglik,
        "predictive_checks": predictive_checks(posterior, comparison.seed),
        "prior_sensitivity": prior_sensitivity(posterior) if posterior.layout.size else pd.DataFrame(),
        "notes": list(dict.fromkeys([*notes, *point.notes, *posterior.notes])),
        "source": source,
        "seconds": comparison.seconds,
    } | describe_fit(posterior)


def write_report(
    comparison: Comparison,
    folder: PathLike,
    position: float | None = None,
    source: str = "",
    notes: Sequence[str] = (),
    title: str = "",
) -> tuple[Path, dict[str, Any]]:
    """Write report.html and report.json, titled by default as the series. Returns the page's path and the figures."""
    posterior, returns = comparison.posterior, comparison.posterior.model.observes == "returns"
    figures = risk_figures(comparison, position, source, notes)
    states = posterior.states("filtered", draws=_PLOTTED_DRAWS)
    figures["latest_state"] = states.iloc[-1]
    free_draws = posterior.flat_draws.loc[:, posterior.layout.is_free]
    pictures = {
        "risk": plot_risk(
            figures["risk"], 100 if returns else 1, "Loss, % log return" if returns else "Loss"
        ),
        "states": _plot_history(posterior, states),
        "calibration": plot_calibration(one_step_pit(comparison.point)),
    }
    if not free_draws.empty:
        pictures |= {"parameters": comparison.plot(), "chains": plot_chains(free_draws, posterior.shape[0])}
    wording = {
        "title": title or posterior.data.name,
        "percent": returns,
        "converged": posterior.diagnostics.ok,
        "meanings": posterior.model.meanings,
    }
    return write_page(folder, "report", figures, pictures=pictures, **wording), figures


def _plot_history(posterior: Fit, filtered: pd.DataFrame) -> Figure:
    observed = posterior.data.to_pandas()
    if posterior.model.observes == "returns":
        observed = observed.rename(f"{observed.name}: log returns")
    if posterior.model.has_hidden_state:
        return plot_states(observed, filtered, "filtered")
    return plot_states(observed, posterior.states("predicted", draws=_PLOTTED_DRAWS), "predicted")


def _finding(comparison: Comparison, risk: pd.DataFrame) -> list[str]:
    returns = comparison.point.model.observes == "returns"

    def amount(value: float) -> str:
        return f"{100 * value:#.3g}%" if returns else f"{value:.4g}"

    change = (risk["difference"] / risk["plug_in"].abs()).where(risk["distinguishable"], 0.0)
    largest = change.abs().idxmax()
    if not risk["distinguishable"].any():
        headline = "With and without parameter uncertainty, the risk figures are not distinguishable."
    else:
        size = "matters here" if abs(change[largest]) >= _MATERIAL else "changes little here"
        direction = "raises" if change[largest] > 0 else "lowers"
        headline = (
            f"Parameter uncertainty {size}: at most it {direction} the {largest} "
            f"by {abs(change[largest]):.1%} of its value."
        )
    return [headline] + [
        f"The {name} is {amount(row.predictive)} with parameter uncertainty and {amount(row.plug_in)} without it"
        f"{'' if row.distinguishable else ', a gap within simulation error'}. "
        f"Nine in ten plausible calibrations put it below {amount(row.draws_90)}."
        for name, row in risk.iterrows()
    ]
