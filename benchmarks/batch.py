"""A book of simulated assets on one and on two local workers. Times are on the wall clock.

`python -m benchmarks.batch 500` measures a book of that many assets; see --help.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import calibrant as cb
from benchmarks.harness import Row
from calibrant.cli.modelling import DEFAULT_MODEL
from calibrant.io.book import Book
from calibrant.models.catalog import named_model
from calibrant.report.batch.job import Recipe
from calibrant.report.batch.run import run_batch
from calibrant.report.batch.summary import Summary

DAYS = 2500
MOST_ON_ONE_WORKER = 40


@dataclass(frozen=True)
class Run:
    """`finished` and `megabytes` have an entry per fitted asset; the memory is of all processes together."""

    summary: Summary
    seconds: float
    finished: list[float]
    megabytes: list[float]

    def rate(self, workers: int, assets: int) -> float:
        """Assets a second over the first `assets`, after each worker's first, which pays for its start."""
        return (assets - workers) / (self.finished[assets - 1] - self.finished[workers - 1])


def write_book(folder: Path, assets: int) -> None:
    rng, model = np.random.default_rng(1), cb.StochasticVolatility(leverage=True)
    days = pd.bdate_range("2015-01-01", periods=DAYS + 1, name="Date")
    folder.mkdir()
    for number in range(assets):
        drawn = rng.uniform([-10, 0.95, 0.12, -0.7], [-7.5, 0.985, 0.3, 0.0])
        params = {"mean": 2e-4, **dict(zip(("mu", "phi", "sigma", "rho"), drawn, strict=True))}
        returns = np.asarray(cb.simulate(model, params, n=DAYS, seed=number))
        prices = pd.Series(100 * np.exp(np.append(0, returns.cumsum())), days, name="Close")
        prices.to_csv(folder / f"A{number:05}.csv", float_format="%.8g")


def measure(book: Book, recipe: Recipe, out: Path, workers: int) -> Run:
    began, finished, megabytes = time.perf_counter(), [], []

    def note(row: object) -> None:
        finished.append(time.perf_counter())
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        megabytes.append(sum(process.memory_info().rss for process in processes) / 1e6)

    summary = run_batch(book, recipe, out, workers=workers, on_row=note)
    return Run(summary, time.perf_counter() - began, finished, megabytes)


def run(assets: int = 8, model: str = DEFAULT_MODEL, draws: int = 1000, pages: bool = True) -> Iterator[Row]:
    recipe, few = Recipe(named_model(model), draws, pages=pages), min(assets, MOST_ON_ONE_WORKER)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_book(root / "few", few)
        write_book(root / "all", assets)
        one = measure(Book(root / "few"), recipe, root / "one", 1)
        two = measure(Book(root / "all"), recipe, root / "two", 2)
        again = measure(Book(root / "all"), recipe, root / "two", 2)
        disk = sum(file.stat().st_size for file in (root / "two").rglob("report.*")) / assets / 1e6

    book = f"{assets} assets of {DAYS:,} days ({model})"
    figures = one.summary.table.select_dtypes(float)
    same = figures.equals(two.summary.table.loc[figures.index, figures.columns])
    counts = ", ".join(f"{count} {status}" for status, count in two.summary.counts.items())
    yield Row(f"{book}, two workers, start to end", two.seconds, accuracy=counts)
    yield Row("One asset on one worker", 1 / one.rate(1, few), accuracy=f"{disk:.2f} MB on disk")
    yield Row(
        f"Two workers, on the first {few} assets",
        two.rate(2, few),
        "assets/s",
        "one worker",
        one.rate(1, few),
        1.7,
        "the same figures, bit for bit" if same else "THE FIGURES DIFFER",
    )
    yield Row("10,000 assets at the whole run's rate", 2 * 10_000 / two.rate(2, assets) / 3600, "core-hours")
    early = max(two.megabytes[: max(assets // 10, 4)])
    yield Row("Peak memory, all processes", max(two.megabytes), "MB", accuracy=f"{early:,.0f} MB early on")
    yield Row("A rerun with nothing changed", again.seconds, accuracy=f"{again.summary.reused} results kept")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", type=int, help="at least 4")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--no-pages", dest="pages", action="store_false")
    for row in run(**vars(parser.parse_args())):
        ratio = "" if row.ratio is None else f", {row.ratio:.2f}x {row.peer}"
        print(f"{row.work}: {row.ours:.4g} {row.unit}{ratio}. {row.accuracy}")
