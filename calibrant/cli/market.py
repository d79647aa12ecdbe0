"""Reading assets beside their market, as the options of `calibrant beta` name them."""

from pathlib import Path
from typing import Any

from calibrant.cli.output import say_notes
from calibrant.cli.reading import announce
from calibrant.errors import InputError
from calibrant.io.panel import Panel, panel_returns
from calibrant.io.paths import as_path, shown_stem
from calibrant.io.reading import Reading
from calibrant.io.series import SeriesFile


def read_panel(
    file: Path,
    columns: list[str],
    market: str,
    market_column: str | None,
    market_kind: str | None,
    further: list[str],
    how: dict[str, Any],
) -> Panel:
    """`market` is a file or a column of `file`, and `further` names more factors beside it."""
    source, path = SeriesFile(file, **how), as_path(market)
    if path.is_file():
        factors = _read_market_file(path, [market_column, *further], market_kind, how)
        taken = set(factors) if path.samefile(as_path(file)) else set()
    else:
        try:
            source.columns.choose(market)
        except InputError as error:
            raise InputError(f"--market {market} is neither a file nor a column: {error}") from error
        factors = _read_named(source, [market, *further])
        taken = set(factors)
    names = columns or [name for name in source.assets if name not in taken]
    if not names:
        raise InputError(f"{file.name} holds no series but the market; name the asset with --column.")
    assets: dict[str, Reading] = {}
    failures = {}
    for name in names:
        try:
            assets |= _read_named(source, [name], quiet=len(names) > 1)
        except InputError as error:
            failures[name] = str(error)
    if failures and (columns or not assets):
        raise InputError(next(iter(failures.values())))
    panel = panel_returns(factors, assets)
    return panel._replace(failures=failures | panel.failures)


def _read_market_file(
    path: Path, columns: list[str | None], kind: str | None, how: dict[str, Any]
) -> dict[str, Reading]:
    """FILE's reading options apply only if the market's file cannot be read without them."""

    def read(**given: Any) -> dict[str, Reading]:
        source = SeriesFile(path, **given)
        if columns[0] is None and len(source.assets) > 1:
            raise InputError(
                f"{path.name} holds {len(source.assets):,} series; name one with --market-column."
            )
        return _read_named(source, columns)

    try:
        return read(kind=kind)
    except InputError:
        return read(**how | {"kind": kind or how["kind"]})


def _read_named(source: SeriesFile, columns: list[Any], quiet: bool = False) -> dict[str, Reading]:
    """Say what was read or, when `quiet`, only what looks wrong. A lone series takes its file's name."""
    readings = [source.levels(column) for column in columns]
    for read in readings:
        if quiet:
            say_notes(f"{read.series.name}: {note}" for note in read.notes)
        else:
            announce(read)
    if len(readings) == 1 and source.assets == [readings[0].series.name]:
        return {shown_stem(Path(readings[0].source)): readings[0]}
    return {str(read.series.name): read for read in readings}
