"""`python -m validation.real_series [--every N] [FILE ...]`: each returns model on each real series, at its defaults.

Series are the ECB's currencies, arch's indices and oil, and any price files given: whole, and their last
250 and 60 days. `--every N` samples the posterior of every Nth case only; the MLE is fitted to all.
"""

import argparse
from collections import Counter
from itertools import product

import pandas as pd

import calibrant as cb
from calibrant.models.catalog import named_model, presets
from calibrant.risk.cluster import Failure, map_jobs
from validation.series import currencies, markets


def attempt(job: tuple[str, str, str, pd.Series]) -> str:
    method, name, _, y = job
    model = named_model(name)
    try:
        fit = cb.mle(model, y) if method == "MLE" else cb.sample(model, y, cores=1, seed=1)
    except cb.InputError as error:
        return f"refused: {error}"
    if not 0 < fit.forecast().es() + fit.forecast().mean < 100:
        return "failed: no usable forecast"
    return "converged" if fit.diagnostics.ok else f"failed: {fit.diagnostics.problems[0]}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--model", action="append", help="only these models")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    whole = markets() | currencies() | {file: cb.read_returns(file) for file in arguments.files}
    series = {
        f"{name}, {days or 'all'} days": y.iloc[-days:]
        for (name, y), days in product(whole.items(), (60, 250, 0))
    }
    names = arguments.model or [name for name, cls in presets().items() if cls.observes == "returns"]
    cases = [(name, label, y) for name in names for label, y in series.items()]
    jobs = [("MLE", *case) for case in cases] + [("posterior", *case) for case in cases[:: arguments.every]]
    counts: dict[str, Counter[str]] = {}
    for position, outcome in map_jobs(attempt, jobs, arguments.workers):
        method, name, label, _ = jobs[position]
        outcome = f"failed: {outcome.reason}" if isinstance(outcome, Failure) else outcome
        counts.setdefault(name, Counter())[f"{method} {outcome.partition(':')[0]}"] += 1
        if outcome != "converged":
            print(f"{name}, {method}, {label}: {outcome}", flush=True)
    print(pd.DataFrame(counts).T.fillna(0).astype(int).sort_index(axis=1).to_string())
