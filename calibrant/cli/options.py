"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[Path, typer.Option(help="Folder to write to.")]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON instead of tables.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same numbers.")]
Draws = Annotated[int, typer.Option(min=10, help="Posterior draws per chain.")]
Chains = Annotated[int, typer.Option(min=1, help="Number of chains.")]
Cores = Annotated[int | None, typer.Option(min=1, help="Cores to use.", show_default="all, up to 8")]
ModelName = Annotated[
    str, typer.Option("--model", help="sv, svt, svl, svtl, svlj, regimes, ...; a wrong name lists them all.")
]
