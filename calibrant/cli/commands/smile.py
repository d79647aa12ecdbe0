from pathlib import Path
from typing import Annotated

import typer

from calibrant.cli import options, output, reading

Files = Annotated[
    list[Path], typer.Argument(help="Option chains of one underlying and day, or a folder of them.")
]
Rate = Annotated[
    float | None, typer.Option(help="Continuous interest rate, such as 0.045.", show_default="parity")
]
Forward = Annotated[float | None, typer.Option(help="One forward for every expiry.", show_default="parity")]
Spot = Annotated[float | None, typer.Option(help="With --rate, gives the forwards that parity cannot.")]
DividendYield = Annotated[float | None, typer.Option(help="Continuous yield, used with --spot.")]
AsOf = Annotated[
    str | None, typer.Option(help="Date of the quotes, as 2025-10-01.", show_default="the file's")
]
Maturity = Annotated[float | None, typer.Option(help="In years, for a file that names no expiry.")]
Mcmc = Annotated[bool, typer.Option("--mcmc", help="Sample the hyperparameters instead of estimating them.")]
Save = Annotated[Path | None, typer.Option(help="Also save the fit to this file, for cb.load.")]


def command(
    files: Files,
    out: options.Out = Path("report"),
    rate: Rate = None,
    forward: Forward = None,
    spot: Spot = None,
    dividend_yield: DividendYield = None,
    as_of: AsOf = None,
    maturity: Maturity = None,
    mcmc: Mcmc = False,
    draws: options.Draws = 1000,
    chains: options.Chains = 4,
    cores: options.Cores = None,
    seed: options.Seed = 1,
    save: Save = None,
    json: options.Json = False,
    dayfirst: reading.DayFirst = None,
    decimal: reading.DecimalMark = None,
    sheet: reading.Sheet = None,
    encoding: reading.Encoding = None,
) -> None:
    """Fit an arbitrage-free volatility smile or surface to option quotes, and write an HTML report."""
    from calibrant.io.chains import read_option_chain

    quotes = read_option_chain(
        files,
        rate=rate,
        forward=forward,
        spot=spot,
        dividend_yield=dividend_yield,
        as_of=as_of,
        maturity=maturity,
        dayfirst=dayfirst,
        decimal=decimal,
        sheet=sheet,
        encoding=encoding,
    )
    output.say(f"Read {len(quotes):,} usable quotes and dropped {len(quotes.attrs['dropped']):,}.")
    output.require_folder(out)
    if save:
        output.require_folder(save.parent)

    import calibrant as cb
    from calibrant.report.smile import smile_figures, write_smile_report

    model = cb.VolatilitySmile()
    fit = cb.sample(model, quotes, draws, chains, cores, seed) if mcmc else cb.mle(model, quotes)
    figures = smile_figures(fit, quotes, seed)
    title = files[0].resolve().name + (f" and {len(files) - 1} more" if len(files) > 1 else "")
    page = write_smile_report(fit, figures, out, title)
    if save:
        fit.save(save)
    output.say_notes(figures["notes"])
    if json:
        output.print_json(figures)
    else:
        output.print_table(
            figures["expiries"].set_index("maturity").rename(index="{:.4f}".format), fit.headline()
        )
        if len(figures["dropped"]):
            output.print_table(figures["dropped_counts"].to_frame("quotes"), "Dropped")
        check = figures["arbitrage"]
        typer.echo(
            f"The surface is {'free' if check['free'] else 'not free'} of static arbitrage; "
            f"{check['draws_among_quotes']:.0%} of unconstrained posterior draws have some among the quotes."
        )
    output.say(f"Wrote {page} and smile.json.")
    output.exit_if_failed(figures["problems"])
