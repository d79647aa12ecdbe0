"""A book of assets: the series of one wide file, or of every file in a folder."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from calibrant.errors import InputError
from calibrant.io.folders import list_folder
from calibrant.io.paths import PathLike, as_path, shown_name, shown_stem
from calibrant.io.reading import Reading
from calibrant.io.series import SeriesFile

type Asset = tuple[str, Callable[[], Reading]]


class Book:
    """Iterating gives each asset's name and the function that reads it, or raises why it cannot be read.

    A folder's files are parsed one at a time, and less those of `leave_out`. `columns` picks the series of
    each file, and `how` holds the keywords of `SeriesFile`.
    """

    def __init__(
        self, path: PathLike, columns: Sequence[str] = (), leave_out: Collection[Path] = (), **how: Any
    ) -> None:
        self.path = as_path(path)
        self.columns, self.how = list(dict.fromkeys(columns)), how
        self.files: list[Path] = []
        self.ignored: list[str] = []
        self._wide: SeriesFile | None = None
        if not self.path.is_dir():
            # A fault of the whole file is refused once, and not reported against each of its series.
            self._wide = SeriesFile(self.path, **how)
            self._wide.dates()
            self._names_in(self._wide)
            return
        self.files, others = list_folder(self.path, leave_out)
        self.ignored = [file.name for file in others]

    def __iter__(self) -> Iterator[Asset]:
        if self._wide is not None:
            yield from ((name, partial(self._wide.levels, name)) for name in self._names_in(self._wide))
            return
        stems = Counter(map(shown_stem, self.files))
        for path in self.files:
            stem = shown_stem(path) if stems[shown_stem(path)] == 1 else shown_name(path)
            try:
                file = SeriesFile(path, **self.how)
                names = self._names_in(file)
            except InputError as error:
                yield stem, partial(_refuse, str(error))
                continue
            for name in names:
                yield stem if len(names) == 1 else f"{stem}/{name}", partial(file.levels, name)

    def _names_in(self, file: SeriesFile) -> list[str]:
        return self.columns or [*file.assets, *file.columns.hollow] or [file.columns.choose(None)[0]]


def _refuse(message: str) -> Reading:
    raise InputError(message)
