"""Users' paths."""

import os
from pathlib import Path

from calibrant.errors import InputError

type PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """With ~ expanded. Unlike `Path.expanduser`, it takes a name such as ~old.csv as it is."""
    return Path(os.path.expanduser(path))


def real_path(path: PathLike) -> Path:
    return Path(os.path.realpath(as_path(path)))


def shown_name(path: Path) -> str:
    """A file's name for a page or a plot, where bytes of another encoding cannot go."""
    return path.name.encode(errors="replace").decode()


def shown_stem(path: Path) -> str:
    """`prices` for prices.csv, and for prices.csv.gz."""
    return Path(shown_name(path).removesuffix(".gz")).stem


def refuse_overwriting(target: Path, *inputs: Path | None) -> None:
    for given in inputs:
        if given and target.exists() and given.exists() and target.samefile(given):
            raise InputError(f"The output would overwrite the input file {given}; choose another --out.")
