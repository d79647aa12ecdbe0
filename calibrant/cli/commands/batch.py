import os
from pathlib import Path
from typing import Annotated, Any

import typer

from calibrant.cli import dask_options, modelling, options, output, reading

MOST_PRINTED_ROWS = 40


@reading.with_file_options
def command(
    source: Annotated[Path, typer.Argument(help="A file with many series, or a folder of files.")],
    column: Annotated[
        list[str] | None,
        typer.Option(help="A series to take from each file. May be repeated.", show_default="all"),
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(help="Add a portfolio: a file of assets and weights, or a list such as A=0.6,B=0.4."),
    ] = None,
    model: options.ModelName = modelling.DEFAULT_MODEL,
    out: options.Out = Path("batch"),
    pages: Annotated[bool, typer.Option(help="Draw each asset's report.html as well as its JSON.")] = True,
    level: modelling.Levels = None,
    horizon: modelling.Horizons = None,
    prior: modelling.Priors = None,
    fix: modelling.Fixed = None,
    draws: options.Draws = 1000,
    chains: options.Chains = 4,
    seed: options.Seed = 1,
    workers: dask_options.Workers = None,
    scheduler: dask_options.Scheduler = None,
    json: options.Json = False,
    *,
    how: dict[str, Any],
) -> None:
    """Report on every asset of a book, with one summary table. A rerun resumes."""
    from calibrant.io.book import Book
    from calibrant.io.paths import as_path
    from calibrant.io.weights import read_weights
    from calibrant.report.batch.job import Recipe
    from calibrant.report.batch.run import run_batch

    measures = modelling.build_measures(level, horizon)
    recipe = Recipe(modelling.build_model(model, prior, fix), draws, chains, seed, measures, pages)
    shares = None if weights is None else read_weights(weights, how["decimal"])
    weights_file = [as_path(weights)] if weights and os.path.isfile(as_path(weights)) else []
    book = Book(source, column or (), [out / "batch.csv", *weights_file], **how)
    output.require_file(out / "batch.csv", *weights_file)
    output.say(f"Reading {f'{len(book.files):,} files in ' if book.files else ''}{source}.")

    summary = run_batch(
        book, recipe, out, weights=shares, workers=workers, scheduler=scheduler, on_row=_say_row
    )
    if json:
        output.print_json(summary.figures)
    else:
        more = f" (first {MOST_PRINTED_ROWS} rows)" if len(summary.table) > MOST_PRINTED_ROWS else ""
        output.print_table(summary.overview.head(MOST_PRINTED_ROWS), f"Posterior predictive loss{more}")
    output.say_notes(summary.notes)
    output.say(summary.headline)
    output.say(f"Wrote {out / 'batch.html'}, batch.csv and batch.json.")
    problems = summary.table["problems"]
    output.exit_if_failed(f"{name}: {problem}" for name, problem in problems[problems != ""].items())


def _say_row(row: dict[str, Any]) -> None:
    span = f", {row['observations']:,} rows, {row['first']} to {row['last']}" if row["report"] else ""
    output.say(
        " ".join(filter(None, [f"{row['asset']}: {row['status']}{span}.", row["problems"], row["notes"]]))
    )
