"""Portfolio weights, from a table or from text such as AAPL=0.6,MSFT=40%."""

import os

import pandas as pd

from calibrant.errors import InputError
from calibrant.io.numbers import looks_like_number, parse_numbers
from calibrant.io.table import read_table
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
    names, values = table.text((named or others)[0]), table.numbers(weights[0])
    if "%" in table.names[weights[0]] and values.abs().sum() > 10:
        values = values / 100
    return values.set_axis(names)[~names.map(key).isin(["total", "sum", ""]).to_numpy()]
