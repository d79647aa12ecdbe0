"""The `calibrant` program: finds the commands, and turns a user's mistake into one sentence."""

import atexit
import gc
import os
import sys
import warnings
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import typer

from calibrant.cli import commands, output, own_models
from calibrant.errors import CalibrantWarning, InputError

app = typer.Typer(
    help="Calibrate financial models by MLE and by MCMC, and see what parameter uncertainty does to risk.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback()(own_models.import_files)
for module in iter_modules(commands.__path__):
    app.command(module.name)(import_module(f"{commands.__name__}.{module.name}").command)


def main() -> None:
    # Commands print a fit's problems and notes themselves.
    warnings.simplefilter("ignore", CalibrantWarning)
    _summarise_missing_glyphs()
    os.environ["MPLBACKEND"] = "agg"
    # The libraries make many lasting objects. Sweeping them, on import and again on exit, costs seconds.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (InputError, OSError) as error:
        output.say(f"Error: {error}")
        sys.exit(2)
    except MemoryError:
        output.say("Error: this job needs more memory than is free; use less data or fewer draws.")
        sys.exit(2)


def _summarise_missing_glyphs() -> None:
    """One note in place of Matplotlib's warning for each character."""
    show, say_once = warnings.showwarning, cache(output.say)

    def show_briefly(message: Warning | str, *details: Any, **more: Any) -> None:
        if "missing from font" in str(message):
            say_once("Note: Plots show boxes for characters that no font has; install Noto Sans CJK.")
        else:
            show(message, *details, **more)

    warnings.showwarning = show_briefly
