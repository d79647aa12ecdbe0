"""What commands print. Results go to standard output, and all else to standard error."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from calibrant.errors import InputError
from calibrant.io.paths import real_path, refuse_overwriting

if TYPE_CHECKING:
    import pandas as pd

FAILED_DIAGNOSTICS = 3


def say(line: str) -> None:
    typer.echo(line, err=True)


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}")


def working(description: str) -> AbstractContextManager[Any]:
    from calibrant.progress import progress

    return progress(description)


def require_folder(folder: Path) -> None:
    """Refuse, before long work, a folder that could not be written to after it."""
    target = real_path(folder)
    existing = next(path for path in (target, *target.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(
            f"Cannot write to {folder}: {existing} is {'read-only' if existing.is_dir() else 'a file'}."
        )


def require_file(target: Path, *inputs: Path | None) -> None:
    """As `require_folder`, for a file to be written, which must be none of the command's `inputs`."""
    refuse_overwriting(target, *inputs)
    require_folder(target.parent)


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
