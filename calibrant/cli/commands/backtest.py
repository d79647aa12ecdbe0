from pathlib import Path
from typing import Annotated, Any

import typer

from calibrant.cli import modelling, options, output, reading


@reading.with_file_options
def command(
    file: reading.File = None,
    column: reading.Column = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="Repeat it to rank and stack several models.", show_default=modelling.DEFAULT_MODEL
        ),
    ] = None,
    out: options.Out = Path("backtest"),
    start: Annotated[
        str | None,
        typer.Option(
            help="The first date to forecast, or the number of days before it.",
            show_default="1000, or half the days",
        ),
    ] = None,
    window: Annotated[
        int | None, typer.Option(help="Days in a rolling window.", show_default="expanding")
    ] = None,
    refit_every: Annotated[
        int, typer.Option(help="Days between refits of the MLE and the challengers.")
    ] = 60,
    prior: modelling.Priors = None,
    fix: modelling.Fixed = None,
    cores: options.Cores = None,
    seed: options.Seed = 1,
    json: options.Json = False,
    *,
    how: dict[str, Any],
) -> None:
    """Test one-day VaR, ES and density forecasts out of sample, and write HTML, JSON and CSV."""
    from calibrant.report.backtest import write_backtest
    from calibrant.risk.backtest import backtest

    models = {
        name.lower(): modelling.build_model(name, prior, fix) for name in model or [modelling.DEFAULT_MODEL]
    }
    read = reading.read_series(file, column, **how)
    output.require_file(out / "backtest.csv", file)
    first = min(1000, len(read.series) // 2) if start is None else int(start) if start.isdecimal() else start
    results = {
        name: backtest(chosen, read.series, first, seed, window=window, refit_every=refit_every, cores=cores)
        for name, chosen in models.items()
    }
    page, figures = write_backtest(results, out, read.summary, read.notes)
    if json:
        output.print_json(figures)
    else:
        output.print_table(figures["tests"].T)
        if figures["ranking"] is not None:
            output.print_table(figures["ranking"])
        typer.echo("\n".join(figures["finding"]))
    output.say(f"Wrote {page}, with backtest.json and backtest.csv.")
    output.exit_if_failed(figures["problems"])
