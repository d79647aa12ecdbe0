from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from calibrant.cli import modelling, options, output, reading


@reading.with_file_options
def command(
    file: reading.File = None,
    column: reading.Column = None,
    model: options.ModelName = modelling.DEFAULT_MODEL,
    method: Annotated[
        Literal["mcmc", "mle"], typer.Option(help="A posterior, or a point estimate.")
    ] = "mcmc",
    out: Annotated[
        Path, typer.Option(help="The netCDF file to save the fit in, or a folder for fit.nc.")
    ] = Path("fit.nc"),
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
    """Calibrate one way, print a summary and save the fit."""
    import calibrant as cb
    from calibrant.report.provenance import describe_fit, verdict

    chosen = modelling.build_model(model, prior, fix)
    read = reading.read_series(file, column, levels=chosen.observes == "levels", **how)
    target = out / "fit.nc" if out.is_dir() or not out.suffix else out
    output.require_file(target, file)

    fit = (
        cb.mle(chosen, read.series)
        if method == "mle"
        else cb.sample(chosen, read.series, draws, chains, cores, seed)
    )
    saved, problems = fit.save(target), fit.diagnostics.problems
    if json:
        figures = {
            **verdict(problems),
            "parameters": fit.summary(),
            "notes": [*read.notes, *fit.notes],
            "source": read.summary,
            "saved": saved,
        }
        output.print_json(figures | describe_fit(fit))
    else:
        typer.echo(repr(fit))
    output.say(f"Saved {saved}.")
    output.exit_if_failed(problems)
