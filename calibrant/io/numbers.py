"""Numbers as people and vendors write them: decimal commas, thousands marks, currency and percent signs.

A column is read as a whole, since one cell such as 1,234 cannot say which mark is the decimal one.
Every function takes text indexed by line number, and names the line in its refusals.
"""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.errors import InputError

DASHES = "\N{EN DASH}\N{EM DASH}"
MISSING = (
    rf"(?i:[-{DASHES}.:?]{{0,3}}|n[./]?[acd]\.?|<na>|na[nt]|null|none|nil|missing|holiday|closed"
    r"|#n/?a.*|#nv|#[a-z/0]+[!?])"
)
CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪元円]|zł|Kč|kr\.?|Rs\.?|GB[pX]"
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|TWD|SGD|KRW|INR|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|TRY)"
)
PLAIN = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# An exponent leaves no doubt about the mark before it.
SCIENTIFIC = r"-?(?:\d+[.,]?\d*|[.,]\d+)[eE][-+]?\d+"
WRITTEN_WITH = {
    ".": r"-?(?:(?:\d+|[1-9]\d{0,2}(?:[, ']\d{2,3})*[, ']\d{3})(?:\.\d*)?|\.\d+)",
    ",": r"-?(?:(?:\d+|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?|,\d+)",
}
SAME_SIGNS = {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}

_MISSING = re.compile(MISSING)
_USUAL_MISSING = ["", ".", "NA", "N/A", "#N/A", "NaN", "null"]
_EITHER_MARK = r"-?\d{1,3}[.,]\d{3}"
_SURE_POINT = re.compile(r"-?(?:\d*\.(?:\d\d?|\d{4,})|(?:0|\d{4,})\.\d+)")
_DIGITS = "|".join([*WRITTEN_WITH.values(), SCIENTIFIC])
_NUMBER = re.compile(rf"[-+( ]*{CURRENCY}?[-+( ]*(?:{_DIGITS})[-)% ]*{CURRENCY}?\)?")


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def looks_like_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(unicodedata.normalize("NFKC", cell).translate(str.maketrans(SAME_SIGNS))))


def present(texts: pd.Series) -> pd.Series:
    """The cells that hold something, with full-width characters and odd spaces made plain."""
    texts = texts.dropna().astype("str")
    if not texts.str.isascii().all():
        texts = texts.str.normalize("NFKC").map(_with_ascii_digits).astype("str")
    texts = texts.str.strip()
    return texts[~texts.str.fullmatch(MISSING)]


def parse_numbers(
    texts: pd.Series, decimal: str | None = None, *, usual_mark: Callable[[], str | None] = lambda: None
) -> pd.Series:
    """Floats, with NaN for a missing value and 0.12 for 12%.

    `usual_mark` gives the decimal mark of the rest of the file, for a column that cannot tell by itself.
    """
    if decimal != "," and (plain := _plain_numbers(texts)) is not None:
        return plain
    cells = present(texts)
    percent = cells.str.contains("%", regex=False)
    digits = cells if cells.str.fullmatch(PLAIN).all() else _bare(cells)
    scientific = digits.str.fullmatch(SCIENTIFIC)
    fixed = digits[~scientific]
    mark = decimal or _column_mark(fixed, cells, usual_mark)
    unreadable = ~fixed.str.fullmatch(WRITTEN_WITH[mark])
    if unreadable.any():
        rule = f" with {mark!r} as the decimal mark" if decimal else ""
        raise InputError(f"{quote(cells, unreadable)} is not a number{rule}; correct or empty that cell.")
    thousands = "[, ']" if mark == "." else "[. ']"
    digits = digits.where(scientific, digits.str.replace(thousands, "", regex=True)).str.replace(",", ".")
    values = digits.astype("float64[pyarrow]").astype(float)
    if (too_large := values.abs() == float("inf")).any():
        raise InputError(f"{quote(cells, too_large)} is too large to be a number.")
    if percent.any() and (unsigned := ~percent & (values != 0)).any():
        raise InputError(
            f"{quote(cells, percent)} has a percent sign and {quote(cells, unsigned)} has none; "
            "write the column in one unit."
        )
    return (values / 100 if percent.any() else values).reindex(texts.index)


def evident_mark(texts: pd.Series) -> str | None:
    """The decimal mark, if some cells can be read with it alone and none with the other alone."""
    marks = [mark for mark, needs in _needs(_undress(present(texts))).items() if needs.any()]
    return marks[0] if len(marks) == 1 else None


def quote(cells: pd.Series, where: pd.Series) -> str:
    """The first of the marked cells and its line, for a message."""
    line = where.idxmax()
    return f"{cells[line][:40]!r} on line {line}"


def _plain_numbers(texts: pd.Series) -> pd.Series | None:
    """The usual column, in one cast: bare finite numbers whose points are surely decimal."""
    cells = pa.array(texts, pa.large_string())
    missing = pc.is_in(cells, pa.array(_USUAL_MISSING))
    try:
        values = pc.if_else(missing, None, cells).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    sure = any(map(_SURE_POINT.fullmatch, cells[-20:].drop_null().to_pylist()))
    if pc.any(pc.is_inf(values)).as_py() or (not sure and texts.str.fullmatch(_EITHER_MARK).any()):
        return None
    return pd.Series(np.array(values), texts.index, name=texts.name)


def _with_ascii_digits(cell: str) -> str:
    return cell if cell.isascii() else "".join(str(unicodedata.decimal(sign, sign)) for sign in cell)


def _bare(cells: pd.Series) -> pd.Series:
    currencies = cells.str.extract(f"({CURRENCY})", expand=False).dropna()
    if currencies.nunique() > 1:
        other = currencies != currencies.iloc[0]
        raise InputError(
            f"{quote(cells, ~other)} and {quote(cells, other)} are in different currencies; convert one."
        )
    return _undress(cells)


def _undress(cells: pd.Series) -> pd.Series:
    """Digits and marks alone, after a minus sign if the number is negative in any notation."""
    for sign, plain in SAME_SIGNS.items():
        cells = cells.str.replace(sign, plain)
    for pattern, plain in (
        (rf"^([-+(]?) *{CURRENCY} *", r"\1"),
        (rf" *(?:{CURRENCY}|%)(\)?)$", r"\1"),
        (r"^\((.*)\)$", r"-\1"),
        (r"^(.*\d)-$", r"-\1"),
        (r"^(?:\+|(-)) *", r"\1"),
    ):
        cells = cells.str.replace(pattern, plain, regex=True)
    return cells


def _needs(digits: pd.Series) -> dict[str, pd.Series]:
    point, comma = (digits.str.fullmatch(WRITTEN_WITH[mark]) for mark in ".,")
    return {".": point & ~comma, ",": comma & ~point}


def _column_mark(digits: pd.Series, cells: pd.Series, usual_mark: Callable[[], str | None]) -> str:
    needs = _needs(digits)
    marks = [mark for mark in needs if needs[mark].any()]
    if len(marks) == 2:
        raise InputError(
            f"{quote(cells, needs['.'])} has a decimal point and {quote(cells, needs[','])} a decimal "
            "comma; write the column in one way."
        )
    if marks:
        return marks[0]
    either = digits.str.fullmatch(_EITHER_MARK)
    if not either.any():
        return "."
    # Among numbers such as 998, the point of 1.002 is no evidence of the usual mark.
    hundreds = digits.str.fullmatch(r"\d{3}").any() and digits.str.fullmatch(r"\d\.\d{3}").any()
    mark = usual_mark()
    if mark is None or (hundreds and mark == "."):
        raise InputError(
            f"{quote(cells, either)} has either a decimal or a thousands mark; "
            "pass --decimal . or --decimal , (decimal= in Python)."
        )
    return mark
