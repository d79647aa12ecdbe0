"""`calibrant beta`: least squares beside the posterior, for one asset or many."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from calibrant.cli import options, reading
from calibrant.cli.output import exit_if_failed, print_json, print_table, require_folder, say
from calibrant.errors import InputError, check_level
from calibrant.io.atomic import as_path, write_atomically

if TYPE_CHECKING:
    from calibrant.io.panel import Panel
    from calibrant.io.series import Reading, SeriesFile

Names = list[str] | None
_SHOWN = ["observations", "ols", "ols_se", "ols_lower", "ols_upper", "mean", "sd", "lower", "upper"]


@reading.with_file_options
def command(
    file: Annotated[Path, typer.Argument(help="Prices or returns of one asset, or of many to pool.")],
    market: Annotated[str, typer.Option(help="The market's own file, or its column in FILE.")],
    column: Annotated[Names, typer.Option(help="An asset in FILE; repeat it.", show_default="all")] = None,
    market_column: Annotated[str | None, typer.Option(help="The market's column in its own file.")] = None,
    market_kind: Annotated[str | None, typer.Option(help="--kind, for the market's own file.")] = None,
    factor: Annotated[
        Names, typer.Option(help="A further factor, from the market's file; repeat it.")
    ] = None,
    tails: Annotated[Literal["normal", "student"], typer.Option(help="The law of the errors.")] = "normal",
    pool: Annotated[bool, typer.Option(help="Let several assets borrow strength from each other.")] = True,
    level: Annotated[float, typer.Option(help="Of the intervals.")] = 0.95,
    out: options.Out = Path(),
    draws: options.Draws = 1000,
    chains: options.Chains = 4,
    cores: options.Cores = None,
    seed: options.Seed = 1,
    json: options.Json = False,
    *,
    how: dict[str, Any],
) -> None:
    """Estimate alpha and beta by least squares and by Bayes, and plot them in beta.png."""
    from calibrant.inference.linear import against_ols
    from calibrant.inference.sample import sample
    from calibrant.models.beta_views import beta_figure, beta_narrowing, varying_beta
    from calibrant.models.market_beta import MarketBeta
    from calibrant.plots.style import to_png

    check_level(level, "--level")
    panel = _read(file, column or [], market, market_column, market_kind, factor or [], how)
    require_folder(out)
    model = MarketBeta(tails=tails, spread=MarketBeta.spread if pool else None)
    posterior = sample(model, (panel.factors, panel.assets), draws, chains, cores, seed)
    table, notes = against_ols(posterior, level), list(posterior.notes)
    notes += [f"{name} is left out: {why}" for name, why in panel.failures.items()]
    narrowing = varying = None
    if posterior.data.y.ndim == 1:
        narrowing = beta_narrowing(posterior, level)
        try:
            varying = varying_beta(posterior, level)
        except InputError as error:
            notes.append(f"There is no time-varying beta. {error}")
    plot = write_atomically(out / "beta.png", to_png(beta_figure(posterior, level, narrowing, varying)))

    if json:
        figures = {
            "model": model.describe(),
            "assets": list(panel.assets),
            "factors": list(panel.factors),
            "first": posterior.data.index[0],
            "last": posterior.data.index[-1],
            "level": level,
            "seed": seed,
            "coefficients": table,
            "noise": posterior.summary(level).drop(table.index),
            "narrowing": narrowing,
            "time_varying": varying,
            "notes": notes,
            "problems": posterior.diagnostics.problems,
            "plot": plot,
        }
        print_json(figures)
    else:
        who = posterior.data.name if panel.assets.shape[1] == 1 else f"{panel.assets.shape[1]:,} assets"
        title = (
            f"{who} on {', '.join(panel.factors)}: least squares, then the posterior ({level:.0%} intervals)"
        )
        print_table(table[_SHOWN], title)
        if varying is not None:
            print_table(varying.tail(1).rename_axis(None), "Time-varying beta on the last date")
        for note in notes:
            say(f"Note: {note}")
        say(f"Wrote {plot}")
    exit_if_failed(posterior.diagnostics.problems)


def _read(
    file: Path,
    columns: list[str],
    market: str,
    market_column: str | None,
    market_kind: str | None,
    further: list[str],
    how: dict[str, Any],
) -> "Panel":
    from calibrant.io.panel import panel_returns
    from calibrant.io.series import SeriesFile

    source, path = SeriesFile(file, **how), as_path(market)
    if path.is_file():
        factors = _read_market_file(path, [market_column, *further], market_kind, how)
        taken = set(factors) if path.samefile(as_path(file)) else set()
    else:
        try:
            source.columns.choose(market)
        except InputError as error:
            raise InputError(f"--market {market} is neither a file nor a column: {error}") from error
        factors = _read_named(source, [market, *further])
        taken = set(factors)
    names = columns or [name for name in source.assets if name not in taken]
    if not names:
        raise InputError(f"{file.name} holds no series but the market; name the asset with --column.")
    assets: dict[str, Reading] = {}
    failures = {}
    for name in names:
        try:
            assets |= _read_named(source, [name], quiet=len(names) > 1)
        except InputError as error:
            failures[name] = str(error)
    if failures and (columns or not assets):
        raise InputError(next(iter(failures.values())))
    panel = panel_returns(factors, assets)
    return panel._replace(failures=failures | panel.failures)


def _read_market_file(
    path: Path, columns: list[str | None], kind: str | None, how: dict[str, Any]
) -> dict[str, "Reading"]:
    """FILE's reading options apply only if the market's file cannot be read without them."""
    from calibrant.io.series import SeriesFile

    def read(**given: Any) -> dict[str, "Reading"]:
        source = SeriesFile(path, **given)
        if columns[0] is None and len(source.assets) > 1:
            raise InputError(
                f"{path.name} holds {len(source.assets):,} series; name one with --market-column."
            )
        return _read_named(source, columns)

    try:
        return read(kind=kind)
    except InputError:
        return read(**how | {"kind": kind or how["kind"]})


def _read_named(source: "SeriesFile", columns: list[Any], quiet: bool = False) -> dict[str, "Reading"]:
    """Say what was read or, when `quiet`, only what looks wrong. A lone series takes its file's name."""
    readings = [source.levels(column) for column in columns]
    for read in readings:
        if quiet:
            for note in read.notes:
                say(f"Note: {read.series.name}: {note}")
        else:
            reading.announce(read)
    if len(readings) == 1 and source.assets == [readings[0].series.name]:
        return {Path(readings[0].source.removesuffix(".gz")).stem: readings[0]}
    return {str(read.series.name): read for read in readings}
