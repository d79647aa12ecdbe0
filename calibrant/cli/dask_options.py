"""The options of the commands that run on Dask."""

from typing import Annotated

import typer

Workers = Annotated[
    int | None, typer.Option(min=1, help="Local worker processes.", show_default="one per core, up to 8")
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A running Dask scheduler to use instead, as tcp://HOST:PORT."),
]
