"""Simulation-based calibration of every model and sampler, as a Markdown table.

python -m validation.sbc [ROW ...] [--replications N] [--save FOLDER] [--workers N] [--seed N]
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import calibrant as cb
from benchmarks.harness import table_line
from calibrant.io.atomic import write_atomically
from calibrant.risk.study import study
from calibrant.risk.study_results import FALSE_ALARM, Study
from validation.examples import examples

ROWS, DRAWS, CHAINS = 100, 150, 2
FEWER_ROWS = {"gp": 25, "multi-output-gp": 50, "smile": 50, "heston": 50}
DEFAULT_REPLICATIONS, OTHER_REPLICATIONS = 200, 50
PRIORS = {
    # Under the defaults, many simulated rates round to exactly 0 or 1.
    "beta-regression": {
        "intercept": cb.Prior("Normal", mu=0.0, sigma=0.5),
        "coefficient": cb.Prior("Normal", mu=0.0, sigma=1.0),
        "precision": cb.Prior("LogNormal", mu=3.5, sigma=0.7),
    }
}
OTHER_SAMPLERS = {"nuts": ("local-level", "sv", "regimes"), "pmmh": ("sv",), "particle_gibbs": ("sv",)}
COLUMNS = (
    "Row",
    "Samplers that ran",
    "Rows of data",
    "Replications",
    "Seed",
    "Failed",
    "Least uniform",
    "Adjusted p",
    "90% coverage",
    "99% VaR exceeded",
)


def rows_of_table() -> list[str]:
    """Each model under its default sampler, and then `model:sampler` for the others."""
    return [
        *examples(),
        *(f"{name}:{sampler}" for sampler, names in OTHER_SAMPLERS.items() for name in names),
    ]


def measure(row: str, replications: int, seed: int, workers: int | None) -> Study:
    name, _, sampler = row.partition(":")
    model, data, _ = examples()[name]
    model = replace(model, priors=PRIORS.get(name, {}))
    size = FEWER_ROWS.get(name, ROWS)
    settings: dict[str, Any] = {"draws": DRAWS, "chains": CHAINS, "seed": seed, "workers": workers}
    return study(model, None, size, 0, sbc=replications, like=data(size), sampler=sampler or None, **settings)


def table_row(name: str, result: Study) -> str:
    totals, tests = result.methods.reset_index().iloc[0], result.calibration
    least, samplers = tests["adjusted"].min(), result.fits["sampler"].value_counts()
    exceeded = f"{100 * totals.exceedance:.2f} ± {totals.exceedance_error:.2%}"
    return table_line(
        name,
        ", ".join(
            f"{sampler} {count}" if len(samplers) > 1 else sampler for sampler, count in samplers.items()
        ),
        totals["size"],
        totals.fits,
        result.recipe.seed,
        totals.failed,
        tests["p_value"].idxmin()[0],
        f"**{least:.2g}**" if least < FALSE_ALARM else f"{least:.2g}",
        f"{totals.coverage:.1%}",
        "-" if np.isnan(totals.exceedance) else exceeded,
    )


def main() -> None:
    known = rows_of_table()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", choices=known, metavar="ROW", help=", ".join(known))
    parser.add_argument("--replications", type=int, help="200 for default samplers and 50 for the rest")
    parser.add_argument("--save", type=Path, help="keep each row and its ranks here, and reuse those found")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    print(table_line(*COLUMNS), table_line(*["---"] * len(COLUMNS)), sep="\n", flush=True)
    for name in given.rows or known:
        count = given.replications or (OTHER_REPLICATIONS if ":" in name else DEFAULT_REPLICATIONS)
        saved = given.save and given.save / f"{name.replace(':', '-')}-{count}-{given.seed}.md"
        if saved and saved.exists():
            print(saved.read_text(), flush=True)
            continue
        result = measure(name, count, given.seed, given.workers)
        row = table_row(name, result)
        if saved:
            write_atomically(
                saved.with_suffix(".csv"), result.estimates.merge(result.fits).to_csv(index=False)
            )
            write_atomically(saved, row)
        print(row, flush=True)


if __name__ == "__main__":
    main()
