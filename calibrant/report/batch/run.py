"""Running a batch: what is already on disk is kept, and the rest is fitted and saved as it finishes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

from calibrant.errors import InputError
from calibrant.inference.model import Model
from calibrant.io.book import Asset, Book
from calibrant.io.paths import PathLike, as_path, refuse_overwriting
from calibrant.report.batch.job import Job, Recipe, fit_asset
from calibrant.report.batch.store import Store
from calibrant.report.batch.summary import Row, Summary, fitted_row, unfitted_row
from calibrant.risk.cluster import Failure, map_jobs
from calibrant.risk.measures import STANDARD_MEASURES, Measure
from calibrant.risk.portfolio import PORTFOLIO, match_weights, portfolio_returns


def batch(
    model: Model,
    source: PathLike,
    out: PathLike = "batch",
    *,
    columns: Sequence[str] = (),
    weights: Mapping[str, float] | None = None,
    measures: Sequence[Measure] = STANDARD_MEASURES,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 1,
    pages: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    **how: Any,
) -> Summary:
    """Write to `out` the risk report of every asset in a wide file or a folder, and return the summary.

    A rerun resumes. `how` holds the options of `read_returns` for reading the files.
    """
    recipe = Recipe(model, draws, chains, seed, tuple(measures), pages)
    book = Book(
        source, [columns] if isinstance(columns, str) else columns, [as_path(out) / "batch.csv"], **how
    )
    return run_batch(book, recipe, out, weights=weights, workers=workers, scheduler=scheduler)


def run_batch(
    book: Book,
    recipe: Recipe,
    folder: PathLike,
    *,
    weights: Mapping[str, float] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    on_row: Callable[[Row], None] = lambda row: None,
) -> Summary:
    """Report on every asset, and on the portfolio of `weights`, in `folder`.

    `on_row` sees the summary row of each asset that this run fits or gives up on, once it is on disk.
    """
    refuse_overwriting(as_path(folder) / "batch.csv", book.path)
    assets: Iterator[Asset] = iter(book)
    if weights is not None:
        if recipe.model.observes != "returns":
            raise InputError(f"A portfolio needs a model of returns, which {recipe.model.describe()} is not.")
        weights = match_weights(weights, (name for name, _ in book))
        assets = chain([(PORTFOLIO, partial(portfolio_returns, book, weights))], assets)
    store = Store(as_path(folder))
    rows: dict[str, Row] = {}
    started: list[tuple[str, str]] = []
    reused = 0

    def record(row: Row) -> None:
        rows[row["asset"]] = row
        on_row(row)

    def jobs_to_do() -> Iterator[Job]:
        nonlocal reused
        for name, read in assets:
            while name in rows:
                name += "'"
            # Held from now, a row's place does not depend on which worker finishes first.
            rows[name] = {}
            try:
                job = Job(recipe, read().as_returns() if recipe.model.observes == "returns" else read())
            except InputError as error:
                record(unfitted_row(name, str(error)))
                continue
            if (figures := store.finished(name, job)) is not None:
                rows[name] = fitted_row(name, figures, recipe.measures)
                reused += 1
            else:
                started.append((name, job.key))
                yield job

    with closing(map_jobs(fit_asset, jobs_to_do(), workers, scheduler)) as outcomes:
        for position, outcome in outcomes:
            name, key = started[position]
            if isinstance(outcome, Failure):
                record(unfitted_row(name, outcome.reason))
            else:
                record(fitted_row(name, store.save(name, key, outcome), recipe.measures))

    notes = (f"Files of other types are left out: {', '.join(book.ignored[:10])}.",) if book.ignored else ()
    table = Summary.tabulate(list(rows.values()))
    summary = Summary(table, recipe, book.path.resolve().name, weights or {}, reused, notes)
    summary.write(store.root)
    return summary
