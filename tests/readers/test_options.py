"""The options that commands share."""

from typing import Any, get_args

import typer
from typer.testing import CliRunner

from calibrant.cli import reading
from calibrant.io.kinds import KINDS

app = typer.Typer()


@app.command()
@reading.with_file_options
def command(file: reading.File = None, column: reading.Column = None, *, how: dict[str, Any]) -> None:
    returns = reading.read_series(file, column, **how).series
    typer.echo(f"{returns.index[0].date()} {len(returns)}")


def test_without_a_file_reads_the_sp500():
    result = CliRunner().invoke(app, [])
    assert result.stdout == "1999-01-05 5030\n"
    assert "column 'Adj Close', 5,031 prices, 1999-01-04 to 2018-12-31" in result.stderr


def test_options_reach_the_reader(write):
    path = write("Day;A;B\n01/02/2024;1,234;1\n01/03/2024;1,235;1\n")
    options = [str(path), "--column", "a", "--decimal", ",", "--kind", "price"]
    assert CliRunner().invoke(app, [*options, "--dayfirst"]).stdout == "2024-03-01 1\n"
    assert CliRunner().invoke(app, [*options, "--monthfirst"]).stdout == "2024-01-03 1\n"


def test_the_option_offers_every_kind():
    assert get_args(get_args(get_args(reading.Kind)[0])[0]) == tuple(KINDS)
