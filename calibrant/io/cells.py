"""A file as grids of text cells, from the library parser for its format."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.errors import InputError
from calibrant.io.layout import SAMPLE_ROWS, is_value
from calibrant.io.numbers import looks_like_number

MOST_BYTES = 500_000_000
MOST_ROWS = 5_000_000
MOST_COLUMNS = 20_000
MOST_CELLS = 60_000_000

ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "cp1252", "cp950"]
SEPARATORS = "\t;|, "
ONE_COLUMN = "\N{SYMBOL FOR UNIT SEPARATOR}"
PARQUET, ZIP, OLD_EXCEL, GZIP = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b"


@dataclass(frozen=True, eq=False)
class Grid:
    """The rows that hold anything, indexed by line number. `widths` counts each row's cells as written.

    `separator` is "" where the format keeps its cells apart itself; `names` is the header, if it has a
    place for one. A number that the format stores as such ends in an exponent, so its point is not in doubt.
    """

    cells: pd.DataFrame
    widths: pd.Series
    separator: str = ""
    names: tuple[str, ...] | None = None


class Rows(NamedTuple):
    """Every cell in one array, with each row's number of cells and its line number."""

    flat: pa.Array
    widths: np.ndarray
    lines: np.ndarray


def read_grids(path: Path, decimal: str | None, encoding: str | None) -> dict[str, Grid]:
    """A workbook's grids by sheet name, or any other file's one grid under "". Content decides the format."""
    if not path.is_file() and not path.is_fifo():
        raise InputError("this is a folder, not a file." if path.is_dir() else "there is no such file.")
    _check_size(path.stat().st_size)
    try:
        with path.open("rb") as file:
            content = _unpacked(_read_within_limit(file))
        if content.startswith(PARQUET):
            return {"": _parquet(content)}
        if content.startswith((ZIP, OLD_EXCEL)):
            return _workbook(content)
        return {"": _delimited(content, decimal, encoding)}
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, pa.ArrowException) as error:
        raise InputError(f"the file is damaged or cannot be opened ({error}).") from error


def _check_size(size: int = 0, rows: int = 0, columns: int = 0) -> None:
    for count, most, unit in (
        (size, MOST_BYTES, "bytes"),
        (rows, MOST_ROWS, "rows"),
        (columns, MOST_COLUMNS, "columns"),
        (rows * columns, MOST_CELLS, "cells"),
    ):
        if count > most:
            raise InputError(f"the file is past the limit of {most:,} {unit}; split it.")


def _read_within_limit(file: io.BufferedIOBase) -> bytes:
    content = io.BytesIO()
    while block := file.read(1 << 22):
        _check_size(content.tell() + len(block))
        content.write(block)
    return content.getvalue()


def _unpacked(content: bytes) -> bytes:
    """The file inside a gzip or zip archive. A workbook is a zip archive too, and stays one."""
    if content.startswith(GZIP):
        _check_size(gzip.GzipFile(fileobj=io.BytesIO(content)).seek(MOST_BYTES + 1))
        return gzip.decompress(content)
    if not content.startswith(ZIP):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) == 1:
            return archive.read(names[0])
        if not {"[Content_Types].xml", "mimetype"} & set(names):
            raise InputError(f"the archive holds {len(names)} files; unpack it and name one.")
        # The parser sets aside room for a sheet's whole range, however few cells are filled.
        for name in names:
            with archive.open(name) as member:
                if corner := re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096)):
                    columns = sum((letter - 64) * 26**place for place, letter in enumerate(corner[1][::-1]))
                    _check_size(rows=int(corner[2]), columns=columns)
    return content


def _delimited(content: bytes, decimal: str | None, encoding: str | None) -> Grid:
    # Columns of figures are not prose, so no encoding is ruled out for how odd its text looks.
    decoded = charset_normalizer.from_bytes(
        content, cp_isolation=[encoding] if encoding else ENCODINGS, threshold=10.0
    ).best()
    if decoded is None:
        raise InputError(
            f"this is not text in {encoding or 'UTF-8, UTF-16, Windows-1252 or Big5'}; "
            "name its encoding with --encoding (encoding= in Python)."
        )
    text = str(decoded)
    line_count = text.count("\n") or text.count("\r")
    sample = [line for line in islice(_lines(text), SAMPLE_ROWS) if line.strip()]
    separator = _separator([line[:2000] for line in sample], decimal)
    first_rows = islice(_records(_lines(text), separator), SAMPLE_ROWS // 10)
    _check_size(rows=line_count - 1, columns=max((len(row) for _, row in first_rows), default=0))
    if '"' in text or separator == " ":
        return _grid(*_packed(_records(_lines(text), separator)), separator)
    return _grid(*_split(text, separator), separator)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r*\n|\r)|[^\r\n]+", text))


def _separator(lines: list[str], decimal: str | None) -> str:
    """The least ordinary separator that sets values apart on most lines."""
    labels = [line for line in lines if not is_value(line.strip())]
    numbers = sum(looks_like_number(line.strip()) for line in lines)
    if numbers > len(labels) and (labels or decimal == ",") and not re.search("[, ]", "".join(labels[-1:])):
        return ONE_COLUMN

    def rows_split(separator: str) -> int:
        rows = (next(csv.reader([line.strip(" ")], delimiter=separator)) for line in lines)
        return sum(len(row) > 1 and any(is_value(cell.strip()) for cell in row) for row in rows)

    counts = {separator: rows_split(separator) for separator in SEPARATORS}
    enough = max(*counts.values(), numbers, 1) / 2
    return next((separator for separator in SEPARATORS if counts[separator] >= enough), ONE_COLUMN)


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    line = 1
    try:
        for row in reader:
            if reader.line_num > line and any(cell.count(separator) >= len(row) - 1 > 0 for cell in row):
                raise csv.Error("a quotation mark is not closed")
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} cannot be split into cells: {error}.") from error


def _split(text: str, separator: str) -> Rows:
    """Text without quotation marks needs no parser."""
    text = re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
    _check_size(columns=pc.max(pc.count_substring(lines, separator)).as_py() + 1)
    rows = pc.split_pattern(lines, separator)
    return Rows(rows.flatten(), rows.value_lengths().to_numpy(), np.arange(1, len(rows) + 1))


def _packed(records: Iterable[tuple[int, Sequence[str]]]) -> Rows:
    """Pack rows into Arrow arrays as they come: as Python strings they would take ten times the room."""
    lines: list[int] = []
    widths: list[int] = []
    chunks, pending, widest = [], [], 0
    for line, row in records:
        if not any(row):
            continue
        lines.append(line)
        widths.append(len(row))
        pending.append(row)
        if len(row) > widest or len(pending) * widest > 200_000:
            widest = max(widest, len(row))
            _check_size(rows=len(lines) - 1, columns=widest)
            chunks.append(pa.array(chain.from_iterable(pending), pa.large_string()))
            pending = []
    flat = pa.concat_arrays([*chunks, pa.array(chain.from_iterable(pending), pa.large_string())])
    return Rows(flat, np.array(widths, dtype=int), np.array(lines, dtype=int))


def _grid(flat: pa.Array, widths: np.ndarray, lines: np.ndarray, separator: str = "") -> Grid:
    flat = pa.concat_arrays([pc.utf8_trim_whitespace(flat), pa.array([""], flat.type)])
    starts = widths.cumsum() - widths
    filled = np.logical_or.reduceat(np.array(pc.not_equal(flat, "")), starts)
    starts, widths, index = starts[filled], widths[filled], pd.Index(lines[filled])
    _check_size(rows=len(index) - 1, columns=int(widths.max(initial=0)))
    columns = {
        position: pd.array(flat.take(np.where(position < widths, starts + position, len(flat) - 1)), "str")
        for position in range(widths.max(initial=0))
    }
    return Grid(pd.DataFrame(columns, index, copy=False), pd.Series(widths, index), separator)


def _workbook(content: bytes) -> dict[str, Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"the workbook is damaged or locked with a password ({error}).") from error
    return {
        name: _grid(*_packed(enumerate((list(map(_as_text, row)) for row in rows), 1)))
        for name, rows in sheets.items()
    }


def _as_text(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    text = str(int(value)) if value.is_integer() else repr(value)
    return f"{text}e0" if "." in text and "e" not in text else text


def _parquet(content: bytes) -> Grid:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(io.BytesIO(content))
    _check_size(rows=file.metadata.num_rows, columns=file.metadata.num_columns)
    stored = pd.read_parquet(io.BytesIO(content))
    if not isinstance(stored.index, pd.RangeIndex):
        stored = stored.reset_index(names=[name or "" for name in stored.index.names], allow_duplicates=True)
    index = pd.RangeIndex(1, len(stored) + 1)
    columns = {at: _column_as_text(column) for at, (_, column) in enumerate(stored.items())}
    names = tuple(
        " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in stored
    )
    return Grid(pd.DataFrame(columns, index, copy=False), pd.Series(len(names), index), names=names)


def _column_as_text(column: pd.Series) -> pd.api.extensions.ExtensionArray:
    values = pa.array(column.dt.to_timestamp() if isinstance(column.dtype, pd.PeriodDtype) else column)
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        values = pa.nulls(len(values))
    text = values.cast(pa.large_string())
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        text = pc.replace_substring_regex(text, r"^(-?\d+\.\d+)$", r"\1e0")
    return pd.array(text.fill_null(""), "str")
