"""Dates and times as vendors write them: text with a clock and an offset, compact digits, epoch counts."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.errors import InputError
from calibrant.io.days import parse_days
from calibrant.io.numbers import PLAIN, present, quote
from calibrant.io.vocabulary import MONTHS

_MONTH_NAME = "|".join(sorted({name[:3] for name in MONTHS} | {"fév", "mär", "jän", "aoû", "déc"}))
_DAY_SHAPES = (
    r"\d{1,4}[-/ ]\d\d?[-/ ]\d{1,4}",
    r"\d{1,4}\. ?\d\d?\. ?\d\d(?:\d\d)?",
    rf"(?:\d{{1,4}}[a-z]*\W*(?:de )?)?(?:{_MONTH_NAME})[a-zéû]*\W*(?:de )?\d{{1,4}}(?:[a-z]*,?[-/ ]\d\d+)?",
    r"\D{0,4}\d{2,4} ?[年년].*[月월].{0,4}",
    r"\d{4}(?:[-/m]\d\d?|\W?q[1-4])|(?:\d\d?/|q[1-4]\W?)\d{4}",
    r"(?:18|19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-3]\d)?",
)
# Loose on purpose: it finds the rows of a table, so that an impossible date is refused and not skipped.
DATE_SHAPE = (
    rf"(?i:(?:[a-z]+\.?,? )?(?:{'|'.join(_DAY_SHAPES)})"
    r"(?:(?:t|,? +)(?:at |@ )?(?:\d\d?:\d\d|\d{6})[-+:./ \w]*(?:,\d+)?)?)"
)
CLOCK = (
    r"(?i)^(?P<day>.*?)(?:(?:t|,? +(?:at +|@ *)?)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d(?:[.,]\d+)?))? *(?:(?P<half>[ap])\.?m\.?)? *(?P<zone>[a-z]{1,4}|[a-z]+/[a-z_/]+)? *"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?)?$"
)
COMPACT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
UTC_NAMES = ("Z", "UTC", "GMT")
SERIAL_EPOCHS = pd.to_datetime(["1899-12-30", "1970-01-01", "1960-01-01"])
"""Where spreadsheets, R, and Stata and SAS count days from."""


def parse_dates(texts: pd.Series, dayfirst: bool | None = None, *, minguo: bool = False) -> pd.Series:
    """Times without a zone, from text indexed by line number; NaT for a missing one.

    Stamps with an offset keep their local day if there is one a day, and are otherwise put in UTC, where
    no hour repeats when summer time ends.
    """
    if (iso := _from_iso(texts)) is not None:
        return iso
    cells = present(texts)
    if cells.empty:
        return pd.Series(pd.NaT, texts.index, "datetime64[us]")
    numeric = cells.str.fullmatch(PLAIN)
    stamps = _from_numbers(cells) if numeric.all() else _from_text(cells, dayfirst, minguo)
    return stamps.astype("datetime64[us]").reindex(texts.index)


def _from_iso(texts: pd.Series) -> pd.Series | None:
    """The usual column, in one cast: ISO 8601 without an offset."""
    try:
        stamps = pa.array(texts, pa.large_string()).cast(pa.timestamp("us")).to_pandas().set_axis(texts.index)
    except pa.ArrowInvalid:
        return None
    return stamps if stamps.min().year > 1500 and stamps.max().year < 2500 else None


def _from_text(cells: pd.Series, dayfirst: bool | None, minguo: bool) -> pd.Series:
    spelled = cells.str.replace(r"^(\d{8})[T ](\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4", regex=True)
    found = pc.extract_regex(pa.array(spelled.str.replace(r"\s", " ", regex=True)), CLOCK)
    parts = pa.table({field.name: pc.struct_field(found, field.name) for field in found.type}).to_pandas()
    parts.index = cells.index
    distinct = parts["day"].drop_duplicates()
    days = parts["day"].map(parse_days(distinct, dayfirst, minguo).set_axis(distinct))
    if (parts["hour"] == "").all():
        return days

    hour, minute, second, hours, minutes = (
        parts[name].replace("", "0").str.replace(",", ".").astype("float64[pyarrow]").astype(float)
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    if (impossible := (hour > 24) | (minute > 59) | (second >= 61) | (hours > 14)).any():
        raise InputError(f"{quote(cells, impossible)} is not a time of day.")
    hour = hour.where(parts["half"] == "", hour % 12 + 12 * (parts["half"].str.lower() == "p"))
    local = days + _duration(3600 * hour + 60 * minute + second)
    utc = local - _duration(np.where(parts["sign"] == "-", -60, 60) * (60 * hours + minutes))
    daily = local.dt.normalize().nunique() == utc.nunique()
    if daily and not utc.equals(utc.dt.normalize()):
        in_utc = utc.equals(local) and ((parts["sign"] != "") | parts["zone"].isin(UTC_NAMES)).all()
        return _trading_days(utc) if in_utc else local
    zoneless = (parts["sign"] == "") & (parts["zone"] == "")
    if zoneless.any() and (shifted := utc != local).any():
        raise InputError(f"{quote(cells, shifted)} has an offset and {quote(cells, zoneless)} has none.")
    return utc


def _from_numbers(cells: pd.Series) -> pd.Series:
    digits = cells.str.replace(r"\.0*$", "", regex=True)
    width = int(digits.str.len().quantile(0.9, "higher"))
    if width == 7 and digits.str.fullmatch(r"[01]?\d{6}").all():
        spelled = digits.str.replace(r"(\d\d)(\d\d)$", r"/\1/\2", regex=True)
        return _from_text(spelled, None, minguo=True)
    if width in COMPACT_FORMATS:
        stamps = pd.to_datetime(digits, format=COMPACT_FORMATS[width], errors="coerce")
        wrong = ~stamps.dt.year.between(1500, 2500) | (digits.str.len() != width)
        if not wrong.any():
            return stamps
        if width < 12 or wrong.mean() < 0.5:
            raise InputError(f"{quote(cells, wrong)} is not a date; write it like 2024-01-31.")
    counts = cells.astype("float64[pyarrow]").astype(float)
    if counts.between(10_000, 80_000).all():
        readings = [epoch + _duration((counts * 86_400).round()) for epoch in SERIAL_EPOCHS]
        on_weekdays = (days for days in readings if set(days.dt.day_of_week) == set(range(5)))
        return next(on_weekdays, readings[0])
    # The unit is the one that puts a count between 1973 and 5138. Binance changed its unit in 2025.
    size = counts if counts.min() >= 1e12 else counts.abs().max()
    per_second = np.select([size >= 1e17, size >= 1e14, size >= 1e11], [1e9, 1e6, 1e3], 1.0)
    seconds = counts / per_second
    wrong = (seconds.abs() > 5e9) | (seconds.abs().max() < 1e8)
    if wrong.any():
        raise InputError(f"{quote(cells, wrong)} is not a date; write it like 2024-01-31.")
    return _trading_days(pd.Timestamp("1970-01-01") + _duration(seconds))


def _trading_days(utc: pd.Series) -> pd.Series:
    """Midnight east of Greenwich is the day before in UTC, so a week of such stamps runs Sunday to Thursday."""
    days, weekdays = utc.dt.normalize(), utc.dt.day_of_week
    midnights = ((utc - days) / pd.Timedelta(hours=1)).isin([*range(13, 24), 18.5]).all()
    shifted = midnights and (weekdays == 6).any() and not weekdays.isin([4, 5]).any()
    return days + pd.Timedelta(days=1) if shifted and days.nunique() == utc.nunique() else utc


def _duration(seconds: pd.Series) -> pd.Series:
    return (seconds * 1e6).round().astype("int64").astype("timedelta64[us]")
