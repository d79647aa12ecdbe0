"""`python -m validation.default_model choose|judge MODEL ...`: out-of-sample gains over EGARCH with skewed-t errors.

Each series' last 3,500 days are used, and the last 2,500 of them forecast. `choose` compares plug-in
forecasts on three series; `judge` runs full backtests on four others.
"""

import sys

import pandas as pd

import calibrant as cb
from calibrant.models.catalog import named_model
from calibrant.risk.challengers import egarch
from calibrant.risk.daily import COLUMNS
from calibrant.risk.scores import diebold_mariano, joint_score
from calibrant.risk.walk_forward import Schedule, plug_in_forecasts
from validation.series import currencies, markets

SERIES = {"choose": ["S&P 500", "USD", "AUD"], "judge": ["NASDAQ", "JPY", "GBP", "WTI"]}


def gains(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    tests = (
        diebold_mariano(score(ours) - score(theirs))
        for score in (lambda rows: rows["log_score"], joint_score)
    )
    return " | ".join(f"{test['gain']:+.4f} ± {test['error']:.4f}" for test in tests)


if __name__ == "__main__":
    stage, *names = sys.argv[1:]
    everything = markets() | currencies()
    print("| Series | Model | Method | Log score | Joint VaR/ES score |\n|---|---|---|---|---|")
    for label in SERIES[stage]:
        y, schedule = everything[label].iloc[-3500:], Schedule(1000, 3500, 250, None)
        for name in names:
            if stage == "judge":
                rows = cb.backtest(
                    named_model(name), y, schedule.start, seed=1, refit_every=schedule.refit_every
                ).by_method
            else:
                figures = {
                    "mle": plug_in_forecasts(named_model(name), y, schedule, lambda _: None)[0],
                    "egarch": egarch(y.to_numpy(), schedule),
                }
                rows = {
                    method: pd.DataFrame(table, columns=COLUMNS).assign(realised=y.to_numpy()[1000:])
                    for method, table in figures.items()
                }
            for method in ("mle", "posterior") if stage == "judge" else ("mle",):
                print(f"| {label} | {name} | {method} | {gains(rows[method], rows['egarch'])} |", flush=True)
