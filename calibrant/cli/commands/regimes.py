"""`calibrant regimes`: which regime the market is in, how long regimes last, and a risk-off signal."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from calibrant.cli import options, output, reading
from calibrant.errors import InputError, check_level

if TYPE_CHECKING:
    import pandas as pd

_CANDIDATES = (1, 2, 3, 4)


@reading.with_file_options
def command(
    file: reading.File = None,
    column: reading.Column = None,
    states: Annotated[
        str, typer.Option(help="The number of regimes, or auto to choose by out-of-sample score.")
    ] = "2",
    switching: Annotated[
        Literal["both", "variance", "mean"], typer.Option(help="What differs between regimes.")
    ] = "both",
    tails: Annotated[Literal["normal", "student"], typer.Option(help="The law within a regime.")] = "normal",
    enter: Annotated[float, typer.Option(help="Take risk off when the probability rises above this.")] = 0.7,
    leave: Annotated[float, typer.Option("--exit", help="Put it back on when it falls below this.")] = 0.3,
    risky: Annotated[
        list[int] | None,
        typer.Option(help="A regime that counts as risk-off; repeat it.", show_default="the most volatile"),
    ] = None,
    train: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Calibrate on this many first rows, so that later signals are out of sample.",
            show_default="all",
        ),
    ] = None,
    level: Annotated[float, typer.Option(help="Of the bands and intervals.")] = 0.9,
    out: options.Out = Path(),
    draws: options.Draws = 1000,
    chains: options.Chains = 4,
    cores: options.Cores = None,
    seed: options.Seed = 1,
    json: options.Json = False,
    *,
    how: dict[str, Any],
) -> None:
    """Find calm and turbulent regimes and a risk-off signal, and write regimes.csv and regimes.png."""
    from dataclasses import replace

    from calibrant.inference.fit import Fit
    from calibrant.inference.objective import Objective
    from calibrant.inference.sample import sample
    from calibrant.io.atomic import write_atomically
    from calibrant.models.regime_switching import RegimeSwitching
    from calibrant.plots.regimes import plot_signal
    from calibrant.plots.style import to_png
    from calibrant.report.provenance import describe_fit, verdict
    from calibrant.risk import regimes
    from calibrant.risk.regime_count import choose_states, first_rows

    check_level(level, "--level")
    regimes.check_thresholds(enter, leave)
    if states != "auto" and not (states.isdecimal() and int(states) > 1):
        raise InputError(f"--states must be auto or a whole number from 2, not {states!r}.")
    model = RegimeSwitching(2 if states == "auto" else int(states), switching, tails)
    read = reading.read_series(file, column, **how)
    output.require_file(out / "regimes.csv", file)
    data = model.read(read.series)
    known, notes, scores = first_rows(data, train or len(data)), [], None
    if states == "auto":
        best, scores = choose_states(known, _CANDIDATES, model, seed=seed)
        model = replace(model, states=max(best, 2))
        if best == 1:
            notes.append("One regime forecasts as well as several, so the two shown may be noise.")
    chosen = regimes.risky_regimes(model, risky)

    posterior = sample(model, known, draws, chains, cores, seed)
    fit = Fit(Objective(model, data), posterior.draws, posterior.record)
    table, signal = regimes.regime_table(fit, level), regimes.risk_off(fit, enter, leave, chosen, level)
    filtered = fit.states("filtered", level)
    by_date = (
        filtered.add_prefix("filtered_")
        .join(signal.rename(columns=_signal_column))
        .join(regimes.hindsight(fit))
    )
    notes += [*posterior.notes, _look_ahead(known.label(-1), len(known) < len(data))]
    title = (
        f"Filtered probability of regime {' or '.join(map(str, chosen))}, with its {level:.0%} posterior band"
    )
    figure = plot_signal(data.to_pandas(), signal, by_date["hindsight_viterbi"], (enter, leave), title)
    files = {
        "table": write_atomically(out / "regimes.csv", by_date.to_csv(index_label="date")),
        "plot": write_atomically(out / "regimes.png", to_png(figure)),
    }

    for side in ("", "_lower", "_upper"):
        table[f"now{side}"] = [filtered[f"regime_{regime}{side}"].iloc[-1] for regime in table.index]
    spells, problems = regimes.spells(signal["risk_off"]), posterior.diagnostics.problems
    if json:
        now = {"date": data.index[-1], "risk_off": bool(signal["risk_off"].iloc[-1])}
        rule = {"enter": enter, "exit": leave, "regimes": chosen, "share": signal["risk_off"].mean()}
        figures = {
            **verdict(problems),
            "source": read.summary,
            "states": model.states,
            "scores": None if scores is None else scores.reset_index(),
            "level": level,
            "regimes": table.reset_index(),
            "signal": now | signal.iloc[-1].drop("risk_off").to_dict() | rule | {"spells": spells},
            "parameters": posterior.summary(level),
            "notes": [*read.notes, *notes],
        }
        output.print_json(figures | files | describe_fit(posterior))
    else:
        for problem in problems:
            typer.echo(f"FAILED: {problem}")
        if scores is not None:
            output.print_table(scores, "Out-of-sample log scores")
        heading = (
            f"Regimes, with {level:.0%} intervals. Durations are in rows; now is the filtered probability on"
        )
        output.print_table(table.T, f"{heading} {data.label(-1)}.")
        typer.echo(_describe_signal(signal, spells, enter, leave))
        output.say_notes(notes)
        output.say(f"Wrote {files['table']} and {files['plot'].name}.")
    output.exit_if_failed(problems)


def _signal_column(name: str) -> str:
    return name if name == "risk_off" else f"risk_off_{name}"


def _look_ahead(last_known: str, held_out: bool) -> str:
    if held_out:
        return (
            f"The parameters use returns up to {last_known}, so the signal is out of sample after that date."
        )
    return "The signal uses filtered probabilities, but its parameters have seen all the data; see --train."


def _describe_signal(signal: "pd.DataFrame", spells: "pd.DataFrame", enter: float, leave: float) -> str:
    from calibrant.inference.data import describe_label

    off = signal["risk_off"]
    now = f"RISK-OFF since {describe_label(spells['first'].iloc[-1])}" if off.iloc[-1] else "risk-on"
    rule = f"enter above {enter:g}, exit below {leave:g}"
    return (
        f"Signal: {now} (probability {signal['probability'].iloc[-1]:.2f}; {rule}).\n"
        f"Risk-off on {off.mean():.0%} of dates, in {len(spells):,} spell{'s' * (len(spells) != 1)}."
    )
