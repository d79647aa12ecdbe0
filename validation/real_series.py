"""`python -m validation.real_series [--save FILE] [PRICES ...]`: each returns model on each real series.

Series are the ECB's currencies, arch's indices and oil, and any price files given: whole, and their last
250 and 60 days. Each is fitted at the model's defaults, by MLE and by MCMC.
"""

import argparse
import time
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import calibrant as cb
from calibrant.io.atomic import write_atomically
from calibrant.models.catalog import named_model, presets
from calibrant.risk.cluster import Failure, map_jobs
from validation.series import currencies, markets

METHODS = ("MLE", "posterior")


class Case(NamedTuple):
    method: str
    model: str
    series: str
    days: int


class Outcome(NamedTuple):
    outcome: str
    reason: str = ""
    sampler: str = ""
    seconds: float = 0.0


def attempt(job: tuple[Case, pd.Series]) -> Outcome:
    (case, y), began = job, time.process_time()
    model = named_model(case.model)
    try:
        fit = cb.mle(model, y) if case.method == "MLE" else cb.sample(model, y, cores=1, seed=1)
    except cb.InputError as error:
        return Outcome("refused", str(error))
    seconds, problems = time.process_time() - began, fit.diagnostics.problems
    if not 0 < fit.forecast().es() + fit.forecast().mean < 100:
        problems = ("No usable forecast.", *problems)
    return Outcome(
        "failed" if problems else "converged", " ".join(problems), fit.record.get("sampler", ""), seconds
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--model", action="append", help="only these models")
    parser.add_argument("--method", action="append", choices=METHODS, help="only this method")
    parser.add_argument("--save", type=Path, help="keep each outcome in this CSV file, and skip those it has")
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    series = markets() | currencies() | {file.stem: cb.read_returns(file) for file in given.files}
    models = given.model or [name for name, cls in presets().items() if cls.observes == "returns"]
    rows = pd.read_csv(given.save).to_numpy().tolist() if given.save and given.save.exists() else []
    done = {Case(*row[: len(Case._fields)]) for row in rows}
    cases = (
        Case(method, model, name, min(days, len(y)))
        for days, method, model, (name, y) in product(
            (60, 250, 10**9), given.method or METHODS, models, series.items()
        )
    )
    jobs = [(case, series[case.series].iloc[-case.days :]) for case in cases if case not in done]
    for position, outcome in map_jobs(attempt, jobs, given.workers):
        outcome = Outcome("failed", outcome.reason) if isinstance(outcome, Failure) else outcome
        rows.append([*jobs[position][0], *outcome])
        if outcome.outcome != "converged":
            print(*rows[-1][:6], sep=", ", flush=True)
        if given.save:
            write_atomically(given.save, _table(rows).to_csv(index=False))
    table = _table(rows)
    print(pd.crosstab(table["model"], [table["method"], table["outcome"]]).to_string())
    print(table.pivot_table("seconds", "model", "method", ["median", "max"]).round(1).to_string())


def _table(rows: list[list[object]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=[*Case._fields, *Outcome._fields])


if __name__ == "__main__":
    main()
