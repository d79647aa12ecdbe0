from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calibrant.cli import options, output, reading
from calibrant.errors import InputError

if TYPE_CHECKING:
    from calibrant.inference.fit import Fit


@reading.with_file_options
def command(
    saved: Annotated[Path, typer.Argument(metavar="FIT", help="A fit saved by `calibrant fit`.")],
    file: Annotated[Path, typer.Argument(help="The fit's series, with later rows: CSV, Excel or Parquet.")],
    column: reading.Column = None,
    market: Annotated[
        Path | None, typer.Option(help="For a time-varying beta, the market's file.", show_default="FILE")
    ] = None,
    market_column: Annotated[
        str | None, typer.Option(help="For a time-varying beta, the market's column.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The netCDF file to save the new fit in.", show_default="FIT itself")
    ] = None,
    rejuvenate: Annotated[
        bool, typer.Option("--rejuvenate", help="Renew the draws even if not worn.")
    ] = False,
    cores: options.Cores = None,
    seed: options.Seed = 1,
    json: options.Json = False,
    *,
    how: dict[str, Any],
) -> None:
    """Carry a saved fit over the rows that it has not seen. Running it twice changes nothing."""
    from numpy.random import SeedSequence

    import calibrant as cb
    from calibrant.inference.sample import Posterior
    from calibrant.report.provenance import describe_fit, verdict

    fit, target = cb.load(saved), out or saved
    output.require_file(target, file, market)
    new, added = _read_unseen(fit, file, column, market, market_column, how)
    if added:
        settings: dict[str, Any] = (
            {"rejuvenate": rejuvenate, "cores": cores} if isinstance(fit, Posterior) else {}
        )
        fit = fit.update(new, SeedSequence([seed, len(fit.data)]), **settings)
    if added or target != saved:
        fit.save(target)

    risk, problems = _next_day(fit), fit.diagnostics.problems
    if json:
        found = verdict(problems) | {"added": added, "parameters": fit.summary()}
        output.print_json(found | risk | {"notes": fit.notes, "saved": str(target)} | describe_fit(fit))
    else:
        typer.echo(repr(fit))
        if risk:
            typer.echo(f"Next date: 99% VaR {risk['var_99']:.5g}, 97.5% ES {risk['es_975']:.5g}")
    last = fit.data.label(-1)
    output.say(f"Rows added: {added:,}, up to {last}. Saved {target}." if added else f"No rows after {last}.")
    output.exit_if_failed(problems)


def _read_unseen(
    fit: "Fit",
    file: Path,
    column: str | None,
    market: Path | None,
    market_column: str | None,
    how: dict[str, Any],
) -> tuple[Any, int]:
    """What `fit.update` takes, and its number of rows."""
    from calibrant.inference.unseen import unseen_rows
    from calibrant.io.reading import joint_returns
    from calibrant.io.series import SeriesFile

    source, paired = SeriesFile(file, **how), "X" in fit.data.covariates
    if paired != bool(market or market_column):
        wanted = "needs --market or --market-column" if paired else "takes no market"
        raise InputError(f"{fit.model.describe()} {wanted}.")
    read = source.levels(column or (fit.data.name if fit.data.name in source.assets else None))
    reading.announce(read)
    if paired:
        index = (SeriesFile(market, **how) if market else source).levels(market_column)
        reading.announce(index)
        both = joint_returns({"asset": read, "market": index})
        new = unseen_rows(fit.data, both["asset"])
        return (both["market"][new.index].rename(fit.data.details["inputs"][0]), new), len(new)
    if fit.model.observes == "levels":
        new = unseen_rows(fit.data, read.series)
    else:
        new = unseen_rows(
            fit.data, read.as_returns().series, read.series.index[0] if read.is_levels else None
        )
    return new, len(new)


def _next_day(fit: "Fit") -> dict[str, float]:
    """Nothing for a model whose forecast needs the next date's inputs."""
    try:
        forecast = fit.forecast()
        return {"var_99": forecast.var(0.99), "es_975": forecast.es(0.975)}
    except InputError:
        return {}
