import math
from pathlib import Path
from typing import Annotated, Any

import typer

from calibrant.cli import modelling, options, output, reading
from calibrant.errors import InputError


@reading.with_file_options
def command(
    file: reading.File = None,
    column: reading.Column = None,
    model: options.ModelName = modelling.DEFAULT_MODEL,
    out: options.Out = Path("report"),
    level: Annotated[
        list[float] | None,
        typer.Option(help="Add VaR and ES at this level, such as 0.995.", show_default=False),
    ] = None,
    horizon: Annotated[
        list[int] | None, typer.Option(help="Add VaR and ES over this many days.", show_default=False)
    ] = None,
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
    from calibrant.risk.measures import STANDARD_MEASURES, Measure

    if position is not None and not (math.isfinite(position) and position):
        raise InputError("--position must be an amount of money other than zero.")
    measures = list(STANDARD_MEASURES)
    if level or horizon:
        for days in horizon or [1]:
            measures += [Measure("VaR", chance, days) for chance in level or [0.99]]
            measures += [Measure("ES", chance, days) for chance in level or [0.975]]
    chosen = modelling.build_model(model, prior, fix)
    read = reading.read_series(file, column, levels=chosen.observes == "levels", **how)
    output.require_folder(out)

    point = cb.mle(chosen, read.series)
    posterior = cb.sample(chosen, read.series, draws, chains, cores, seed)
    short = position is not None and position < 0
    comparison = cb.compare(point, posterior, measures=tuple(dict.fromkeys(measures)), seed=seed, short=short)

    from calibrant.report.risk import write_report

    with output.working("Writing the report"):
        page, figures = write_report(comparison, out, position, read.summary, read.notes)
    if json:
        output.print_json(figures)
    else:
        typer.echo("\n".join(figures["finding"]))
    output.say(f"Wrote {page} and {page.with_suffix('.json').name}.")
    output.exit_if_failed(comparison.problems)
