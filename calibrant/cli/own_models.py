"""`--import`: a user's file of models, which every command can then name and load."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from calibrant.errors import InputError
from calibrant.io.paths import real_path

Files = Annotated[
    list[Path] | None,
    typer.Option(
        "--import", help="A Python file of your own models, for --model. May be repeated.", show_default=False
    ),
]


def import_files(files: Files = None) -> None:
    """Import each by name from `sys.path`, so that local Dask workers can import it too."""
    for file in files or ():
        path = real_path(file)
        if not (path.is_file() and path.suffix == ".py" and "." not in path.stem):
            raise InputError(f"--import takes an existing file named like my_models.py, not {file}.")
        sys.path.append(str(path.parent))
        spec = find_spec(path.stem)
        if spec is None or real_path(spec.origin or "") != path:
            raise InputError(f"Python already has a module named {path.stem}; rename {file}.")
        import_module(path.stem)
