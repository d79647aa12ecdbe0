"""The options that say how to read a file, and the reading of a command's series."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from calibrant.cli.output import say, say_notes

if TYPE_CHECKING:
    from calibrant.io.reading import Reading

EXAMPLE = "the S&P 500 sample of the arch package"


def _option(*flags: str, help: str) -> Any:
    return typer.Option(*flags, help=help, show_default=False, rich_help_panel="Reading the file")


File = Annotated[
    Path | None, typer.Argument(help="Prices or returns: CSV, Excel or Parquet.", show_default="the S&P 500")
]
Column = Annotated[str | None, _option(help="Name or number of the column; by default the adjusted close.")]
Kind = Annotated[
    Literal["price", "simple", "log", "percent", "log-percent", "gross"] | None,
    _option(help="What the column holds, if its name and values do not tell: prices, or a kind of return."),
]
DayFirst = Annotated[bool | None, _option("--dayfirst/--monthfirst", help="How to read 01/02/2024.")]
DecimalMark = Annotated[Literal[".", ","] | None, _option(help="The decimal mark, to settle 1,234.")]
DateColumn = Annotated[str | None, _option(help="Name or number of the column of dates.")]
Sheet = Annotated[str | None, _option(help="The sheet of a workbook.")]
Encoding = Annotated[str | None, _option(help="For text that is not UTF-8, UTF-16, Windows-1252 or Big5.")]

FILE_OPTIONS = {
    "kind": Kind,
    "dayfirst": DayFirst,
    "decimal": DecimalMark,
    "date_column": DateColumn,
    "sheet": Sheet,
    "encoding": Encoding,
}


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `FILE_OPTIONS`, which reach it together as the dict `how`."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        how = {name: arguments.pop(name, None) for name in FILE_OPTIONS}
        command(**arguments, how=how)

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "how"]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in FILE_OPTIONS.items()
    ]
    with_options.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
    return with_options


def read_series(
    file: Path | None, column: str | None = None, *, levels: bool = False, **how: Any
) -> "Reading":
    """Read returns, or with `levels` the prices, and say what was read. With no file, use the S&P 500."""
    from calibrant.io.series import SeriesFile

    reading = SeriesFile(file or _example_file(), **how).levels(column)
    if file is None:
        reading = replace(reading, source=EXAMPLE)
    if not levels:
        reading = reading.as_returns()
    announce(reading)
    return reading


def announce(reading: "Reading") -> None:
    say(reading.summary)
    say_notes(reading.notes)


def _example_file() -> Path:
    """Reading the package's file spares the seconds that importing the package takes."""
    spec = find_spec("arch")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent / "data" / "sp500" / "sp500.csv.gz"
