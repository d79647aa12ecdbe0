"""Which files of a folder hold tables."""

from collections.abc import Collection
from pathlib import Path

from calibrant.errors import InputError
from calibrant.io.paths import real_path

SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx", ".xlsm", ".xls", ".parquet", ".zip", ".gz")


def list_folder(folder: Path, leave_out: Collection[Path] = ()) -> tuple[list[Path], list[Path]]:
    """The tables, and the other files. Hidden files and Excel's lock files are in neither."""
    left_out = set(map(real_path, leave_out))
    files = [
        file
        for file in sorted(folder.iterdir())
        if not (file.is_dir() or file.name.startswith((".", "~$")) or real_path(file) in left_out)
    ]
    tables = [file for file in files if file.suffix.lower() in SUFFIXES]
    if not tables:
        raise InputError(f"The folder {folder} holds no file that ends in {', '.join(SUFFIXES)}.")
    return tables, [file for file in files if file.suffix.lower() not in SUFFIXES]
