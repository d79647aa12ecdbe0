"""Portfolio weights, from a table or from text such as AAPL=0.6,MSFT=40%."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.io.numbers import looks_like_number, parse_numbers
from calibrant.io.table import Table, read_table
from calibrant.io.vocabulary import TICKER, key


def read_weights(source: str, decimal: str | None = None) -> dict[str, float]:
    """Each asset's share of the capital, negative if short."""
    inline = "=" in source and not os.path.exists(os.path.expanduser(source))
    weights = _from_text(source) if inline else _from_file(source, decimal)
    if weights.isna().any():
        raise InputError(f"The weight of {weights.isna().idxmax()!r} is missing; write 0 if none is held.")
    if not weights.index.is_unique:
        raise InputError(f"{weights.index[weights.index.duplicated()][0]!r} has more than one weight.")
    return weights.to_dict()


def _from_text(text: str) -> pd.Series:
    pairs = [[word.strip() for word in part.rpartition("=")[::2]] for part in text.split(",") if part.strip()]
    for name, weight in pairs:
        if not name or not looks_like_number(weight):
            raise InputError(f"Weights are a file or a list such as AAPL=0.6,MSFT=0.4, not {text!r}.")
    names, weights = zip(*pairs, strict=True)
    # Read one by one, a percent sign applies to its own weight alone.
    return pd.Series([parse_numbers(pd.Series([weight]), ".").iloc[0] for weight in weights], names)


def _from_file(path: str, decimal: str | None) -> pd.Series:
    table = read_table(path, decimal=decimal)
    filled = [at for at in range(len(table.names)) if (table.text(at) != "").any()]
    weights = table.find("weight", "weights") or (filled[1:] if len(filled) == 2 else [])
    others = [at for at in filled if at not in weights]
    if len(weights) != 1 or not others:
        raise InputError(f"{table.source} needs a column of asset names and one column named weight.")
    named = [at for at in table.find("ticker", "symbol", "asset", *sorted(TICKER)) if at in others]
    name, weight = (named or others)[0], weights[0]
    _refuse_left_out(table, name, weight)
    table = replace(table, cells=table.cells[~table.text(name).map(_is_total)])
    names, values = table.text(name), table.fractions(weight, most=3, least_percent=10, size=np.sum)
    # A last line without a name is a total.
    if (nameless := ((names == "") & (values.abs() > 0)).iloc[:-1]).any():
        raise InputError(f"{table.source}: line {nameless.idxmax()} has a weight but no asset.")
    return values[names != ""].set_axis(names[names != ""])


def _is_total(cell: str) -> bool:
    return key(cell) in ("total", "grandtotal", "subtotal", "sum")


def _refuse_left_out(table: Table, name: int, weight: int) -> None:
    """A first or last holding without a number looks like a note to the table reader."""
    last = table.cells.index[-1]
    for line, row in table.left_out.loc[: last + 1].iterrows():
        is_note = line > last and not row[weight] and " " in row[name]
        if (
            key(row[name]) not in ("", key(table.names[name]))
            and not is_note
            and not any(map(_is_total, row))
        ):
            raise InputError(
                f"{table.source}: the weight of {row[name]!r} on line {line} is {row[weight]!r}, "
                "not a number; write 0 if none is held."
            )
