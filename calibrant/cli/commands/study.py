from pathlib import Path
from typing import Annotated, Any

import typer

from calibrant.cli import dask_options, modelling, options, output, reading


@reading.with_file_options
def command(
    file: reading.File = None,
    column: reading.Column = None,
    model: options.ModelName = modelling.DEFAULT_MODEL,
    out: options.Out = Path("study"),
    size: Annotated[
        list[int] | None,
        typer.Option(help="Observations to simulate. May be repeated.", show_default="100, 250 and 1000"),
    ] = None,
    replications: Annotated[
        int, typer.Option(min=0, help="Data sets of each size from the true values.")
    ] = 100,
    sbc: Annotated[
        int | None,
        typer.Option(
            min=0, help="Data sets of each size from the priors, for ranks.", show_default="as many"
        ),
    ] = None,
    truth: Annotated[
        list[str] | None,
        typer.Option(help="A true value, such as phi=0.9. May be repeated.", show_default="the file's MLE"),
    ] = None,
    level: Annotated[float, typer.Option(help="Of the intervals.")] = 0.9,
    var_level: Annotated[float, typer.Option(help="Of the VaR.")] = 0.99,
    prior: modelling.Priors = None,
    fix: modelling.Fixed = None,
    sampler: Annotated[
        str | None, typer.Option(help="Such as nuts, pmmh or particle_gibbs.", show_default="the model's own")
    ] = None,
    draws: options.Draws = 500,
    chains: options.Chains = 4,
    seed: options.Seed = 1,
    workers: dask_options.Workers = None,
    scheduler: dask_options.Scheduler = None,
    json: options.Json = False,
    *,
    how: dict[str, Any],
) -> None:
    """Simulate series like the file's, fit each by MLE and by MCMC, and measure how well both do."""
    from calibrant.report.study import write_study
    from calibrant.risk.study import study

    chosen = modelling.build_model(model, prior, fix)
    params = modelling.named_values("--truth", truth)
    output.require_file(out / "study.csv", file)
    read = reading.read_series(file, column, levels=chosen.observes == "levels", **how)
    result = study(
        chosen,
        params,
        size or None,
        replications,
        sbc=sbc,
        like=read.series,
        level=level,
        var_level=var_level,
        draws=draws,
        chains=chains,
        sampler=sampler,
        seed=seed,
        workers=workers,
        scheduler=scheduler,
    )
    page, figures = write_study(result, out, read.summary)
    if json:
        output.print_json(figures)
    else:
        for table in (result.recovery, result.calibration, result.methods):
            if len(table):
                output.print_table(table)
        typer.echo("\n".join(result.findings))
    output.say(f"Wrote {page}, with study.json and study.csv.")
    output.exit_if_failed(result.problems)
