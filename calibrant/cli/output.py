"""What commands print. Results go to standard output, and all else to standard error."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    import pandas as pd

FAILED_DIAGNOSTICS = 3


def say(line: str) -> None:
    typer.echo(line, err=True)


def print_table(table: "pd.DataFrame", title: str = "") -> None:
    typer.echo(f"{title}\n{table.to_string(float_format='{:.5g}'.format, na_rep='-')}\n".lstrip("\n"))


def print_json(figures: Any) -> None:
    from calibrant.io.json_text import to_json

    typer.echo(to_json(figures))


def exit_if_failed(problems: Iterable[str]) -> None:
    """Name each failed check, and end with a status that a scheduler notices."""
    problems = list(problems)
    for problem in problems:
        say(f"FAILED: {problem}")
    if problems:
        raise typer.Exit(FAILED_DIAGNOSTICS)
