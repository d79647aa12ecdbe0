import math
from pathlib import Path
from typing import Annotated, Any

import typer

from calibrant.cli import modelling, options, output, reading
from calibrant.errors import InputError
from calibrant.io.paths import shown_stem


@reading.with_file_options
def command(
    file: reading.File = None,
    column: reading.Column = None,
    model: options.ModelName = modelling.DEFAULT_MODEL,
    out: options.Out = Path("report"),
    level: modelling.Levels = None,
    horizon: modelling.Horizons = None,
    position: Annotated[
        float | None, typer.Option(help="Money held, negative if short.", show_default=False)
    ] = None,
    prior: modelling.Priors = None,
    fix: modelling.Fixed = None,
    draws: options.Draws = 1000,
    chains: options.Chains = 4,
    cores: options.Cores = None,
    seed: options.Seed = 1,
    json: options.Json = False,
    *,
    how: dict[str, Any],
) -> None:
    """Calibrate by MLE and by MCMC, and write report.html and report.json."""
    import calibrant as cb

    if position is not None and not (math.isfinite(position) and position):
        raise InputError("--position must be an amount of money other than zero.")
    measures = modelling.build_measures(level, horizon)
    chosen = modelling.build_model(model, prior, fix)
    read = reading.read_series(file, column, levels=chosen.observes == "levels", **how)
    output.require_folder(out)

    point = cb.mle(chosen, read.series)
    posterior = cb.sample(chosen, read.series, draws, chains, cores, seed)
    short = position is not None and position < 0
    comparison = cb.compare(point, posterior, measures=measures, seed=seed, short=short)

    from calibrant.report.risk import write_report

    title = f"{shown_stem(file) if file else 'S&P 500'}, {read.series.name}"
    with output.working("Writing the report"):
        page, figures = write_report(comparison, out, position, read.summary, read.notes, title)
    if json:
        output.print_json(figures)
    else:
        typer.echo("\n".join(figures["finding"]))
    output.say(f"Wrote {page} and report.json.")
    output.exit_if_failed(comparison.problems)
