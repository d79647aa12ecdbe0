"""Simulation-based calibration of every model and sampler, as a Markdown table.

python -m validation.sbc [ROW ...] [--replications N] [--save FOLDER] [--workers N] [--seed N]
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import calibrant as cb
from calibrant.io.atomic import write_atomically
from calibrant.models.catalog import named_model, presets
from calibrant.models.categorical_regimes import CategoricalRegimes
from calibrant.models.multivariate_regimes import MultivariateRegimes
from calibrant.risk.study import study
from calibrant.risk.study_results import FALSE_ALARM, Study

ROWS, DRAWS, CHAINS = 100, 150, 2
DEFAULT_REPLICATIONS, OTHER_REPLICATIONS = 200, 50
DATA = Path(__file__).parents[1] / "data"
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


class Case(NamedTuple):
    model: cb.Model
    like: Any
    sampler: str | None = None


def cases() -> dict[str, Case]:
    """Each model under its default sampler, and then `model:sampler` for the others."""
    rng = np.random.default_rng(0)
    market, noise = 0.01 * rng.standard_normal(ROWS), 0.01 * rng.standard_t(8, (ROWS, 3))
    assets = pd.DataFrame(market[:, None] * [0.7, 1.0, 1.3] + noise, columns=list("ABC"))
    returns, x = assets["B"].to_numpy(), rng.uniform(0, 1, (30, 1))
    curves = np.sin(4 * x + [0, 1]) + 0.2 * rng.standard_normal((30, 2))
    found = {
        name: Case(named_model(name), returns.cumsum() if cls.observes == "levels" else returns)
        for name, cls in presets().items()
    }
    found |= {
        "moving-beta": Case(cb.TimeVaryingBeta(), (market, returns)),
        "market-beta": Case(cb.MarketBeta(), (market, returns)),
        "student-beta": Case(cb.MarketBeta(tails="student"), (market, returns)),
        "pooled-beta": Case(cb.MarketBeta(), (market, assets)),
        "regression": Case(cb.LinearRegression(), (x, curves[:, 0])),
        "beta-regression": Case(cb.BetaRegression(), (x, 1 / (1 + np.exp(-curves[:, 0])))),
        "gp": Case(cb.GaussianProcess(), (x, curves[:, 0])),
        "multi-output-gp": Case(cb.MultiOutputGaussianProcess(), (x, curves)),
        "categorical-regimes": Case(CategoricalRegimes(), (returns > 0).astype(float)),
        "multivariate-regimes": Case(MultivariateRegimes(), assets[["A", "B"]]),
        "smile": Case(cb.VolatilitySmile(), cb.read_option_chain(DATA / "simulated_chain.csv")),
    }
    others = {"nuts": ("local-level", "sv", "regimes"), "pmmh": ("sv",), "particle_gibbs": ("sv",)}
    return found | {
        f"{name}:{sampler}": found[name]._replace(sampler=sampler)
        for sampler, names in others.items()
        for name in names
    }


def measure(case: Case, replications: int, seed: int, workers: int | None) -> Study:
    size = len(case.model.read(case.like))
    settings: dict[str, Any] = {"draws": DRAWS, "chains": CHAINS, "seed": seed, "workers": workers}
    return study(
        case.model, None, size, 0, sbc=replications, like=case.like, sampler=case.sampler, **settings
    )


def table_row(name: str, result: Study) -> str:
    totals, tests = result.methods.reset_index().iloc[0], result.calibration
    least, samplers = tests["adjusted"].min(), result.fits["sampler"].value_counts()
    exceeded = f"{100 * totals.exceedance:.2f} ± {totals.exceedance_error:.2%}"
    return _line(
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


def _line(*cells: Any) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    known = cases()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", choices=list(known), metavar="ROW", help=", ".join(known))
    parser.add_argument("--replications", type=int, help="200 for default samplers and 50 for the rest")
    parser.add_argument("--save", type=Path, help="keep each row and its ranks here, and reuse those found")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    print(_line(*COLUMNS), _line(*["---"] * len(COLUMNS)), sep="\n", flush=True)
    for name in given.rows or known:
        count = given.replications or (OTHER_REPLICATIONS if known[name].sampler else DEFAULT_REPLICATIONS)
        saved = given.save and given.save / f"{name.replace(':', '-')}-{count}-{given.seed}.md"
        if saved and saved.exists():
            print(saved.read_text(), flush=True)
            continue
        result = measure(known[name], count, given.seed, given.workers)
        row = table_row(name, result)
        if saved:
            write_atomically(
                saved.with_suffix(".csv"), result.estimates.merge(result.fits).to_csv(index=False)
            )
            write_atomically(saved, row)
        print(row, flush=True)


if __name__ == "__main__":
    main()
