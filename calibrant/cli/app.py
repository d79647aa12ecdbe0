"""The `calibrant` program: finds the commands, and turns a user's mistake into one sentence."""

import atexit
import gc
import os
import sys
import warnings
from importlib import import_module
from pkgutil import iter_modules

import typer

from calibrant.cli import commands
from calibrant.errors import CalibrantWarning, InputError

app = typer.Typer(
    help="Calibrate financial models by MLE and by MCMC, and see what parameter uncertainty does to risk.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in iter_modules(commands.__path__):
    app.command(module.name)(import_module(f"{commands.__name__}.{module.name}").command)


def main() -> None:
    # Commands print a fit's problems and notes themselves.
    warnings.simplefilter("ignore", CalibrantWarning)
    warnings.filterwarnings("ignore", "Glyph .* missing from font")
    os.environ["MPLBACKEND"] = "agg"
    # The libraries make many lasting objects. Sweeping them, on import and again on exit, costs seconds.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
    except MemoryError:
        typer.echo("Error: this job needs more memory than is free; use less data or fewer draws.", err=True)
        sys.exit(2)
