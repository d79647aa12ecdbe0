"""The backtest report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from calibrant.inference.storage import versions
from calibrant.io.atomic import write_atomically
from calibrant.io.paths import PathLike
from calibrant.plots.checks import plot_calibration
from calibrant.report.page import write_page
from calibrant.report.provenance import describe_data, verdict
from calibrant.risk.backtest import Backtest
from calibrant.risk.ranking import rank_models
from calibrant.risk.scores import power

_NAMES = {"mle": "the plug-in MLE", "egarch": "EGARCH with skewed-t errors"}


def write_backtest(
    backtests: Mapping[str, Backtest], folder: PathLike, source: str = "", notes: Sequence[str] = ()
) -> tuple[Path, dict[str, Any]]:
    """Write backtest.html, .json and .csv. Of several models, the page details the best and ranks the rest."""
    ranking = rank_models(backtests) if len(backtests) > 1 else None
    best = backtests[next(iter(backtests)) if ranking is None else ranking.index[0]]
    problems = [problem for result in backtests.values() for problem in result.problems]
    figures = {
        **verdict(problems),
        "finding": _finding(best),
        "model": best.model.describe(),
        "tests": best.tests,
        "gains": best.gains,
        "power": power(len(best.by_method["posterior"])),
        "ranking": ranking,
        "schedule": asdict(best.schedule) | {"first_forecast": best.data.label(best.schedule.start)},
        "seconds": best.seconds,
        "seed": best.seed,
        "data": describe_data(best.data),
        "source": source,
        "notes": [*notes, *best.data.notes],
        "versions": versions(),
    }
    forecasts = pd.concat([result.forecasts.assign(model=name) for name, result in backtests.items()])
    write_atomically(Path(folder, "backtest.csv"), forecasts.to_csv(index=False))
    pictures = {
        "exceptions": best.plot(),
        "calibration": plot_calibration(best.by_method["posterior"]["pit"].dropna().to_numpy()),
    }
    return write_page(folder, "backtest", figures, pictures=pictures), figures


def _finding(result: Backtest) -> list[str]:
    def standing(gains: pd.Series, score: str) -> str:
        if not gains[f"{score}_p_value"] < 0.05:
            return "not distinguishable"
        return "better" if gains[f"{score}_gain"] > 0 else "worse"

    found = [
        f"Against {name}, the posterior is {standing(result.gains.loc[method], 'log_score')} on the log score, "
        f"and {standing(result.gains.loc[method], 'joint_score')} on VaR and ES together."
        for method, name in _NAMES.items()
        if method in result.gains.index
    ]
    ours = result.tests.loc["posterior"]
    chance = "which chance does not explain" if ours.kupiec_99 < 0.05 else "which chance can explain"
    return [
        *found,
        f"Its 99% VaR was exceeded on {ours.exceptions_99} of {ours.days:,} days, "
        f"against {ours.days / 100:.1f} expected, {chance}.",
    ]
