"""`calibrant beta`: least squares beside the posterior, for one asset or many."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from calibrant.cli import options, output, reading
from calibrant.errors import InputError, check_level
from calibrant.io.atomic import write_atomically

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
    from calibrant.cli.market import read_panel
    from calibrant.inference.linear import against_ols
    from calibrant.inference.sample import sample
    from calibrant.models.beta_views import beta_figure, beta_narrowing, varying_beta
    from calibrant.models.market_beta import MarketBeta
    from calibrant.plots.style import to_png
    from calibrant.report.provenance import verdict

    check_level(level, "--level")
    panel = read_panel(file, column or [], market, market_column, market_kind, factor or [], how)
    output.require_folder(out)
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
            **verdict(posterior.diagnostics.problems),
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
            "plot": plot,
        }
        output.print_json(figures)
    else:
        who = posterior.data.name if panel.assets.shape[1] == 1 else f"{panel.assets.shape[1]:,} assets"
        title = (
            f"{who} on {', '.join(panel.factors)}: least squares, then the posterior ({level:.0%} intervals)"
        )
        output.print_table(table[_SHOWN], title)
        if varying is not None:
            output.print_table(varying.tail(1).rename_axis(None), "Time-varying beta on the last date")
        output.say_notes(notes)
        output.say(f"Wrote {plot}.")
    output.exit_if_failed(posterior.diagnostics.problems)
