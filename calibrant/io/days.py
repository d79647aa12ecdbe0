"""Calendar days from text, with the order of day, month and year settled by the column as a whole."""

import re
from datetime import date

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.io.numbers import quote
from calibrant.io.vocabulary import MONTHS, key

YEAR_FIRST, DAY_FIRST, MONTH_FIRST = "ymd", "dmy", "mdy"
REPUBLIC_OF_CHINA_EPOCH = 1911
# A two-digit year lies at most this far ahead, which leaves room for the longest option expiries.
YEARS_AHEAD = 20
FILLERS = re.compile(
    r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|er|of|de|m|[年月日년월일_]|(?:中華)?民國|$",
    re.IGNORECASE,
)
SETTLE = "pass --dayfirst or --monthfirst (dayfirst=True or False in Python)"


def parse_days(texts: pd.Series, dayfirst: bool | None, minguo: bool) -> pd.Series:
    """The day of each distinct text. With `minguo`, a two-digit year that comes first counts from 1912."""
    if (months := _short_months(texts)) is not None:
        return months
    fields = pd.DataFrame(map(_fields, texts), texts.index, ["first", "second", "third", "order"])
    if (unreadable := fields["order"].isna()).any():
        raise InputError(f"{quote(texts, unreadable)} is not a date; write it like 2024-01-31.")
    # Years 99 and 100 of the Republic of China stand in one column.
    minguo = minguo or bool((fields["first"].str.len() == 3).any())
    short_years = (fields["first"].str.len() < 3) & (fields["third"].str.len() < 3)
    orders = [DAY_FIRST, MONTH_FIRST] if dayfirst is None else [DAY_FIRST if dayfirst else MONTH_FIRST]
    readings = {order: _read(fields, order, minguo) for order in orders}
    if dayfirst is None and short_years.any():
        readings[YEAR_FIRST] = _read(fields, YEAR_FIRST, minguo)
    valid = {order: days for order, days in readings.items() if days.notna().all()}
    if not valid:
        closest = min(readings.values(), key=lambda days: days.isna().sum())
        raise InputError(
            f"{quote(texts, closest.isna())} is not a date in the order of day and month that "
            f"{'the other lines have' if dayfirst is None else 'was asked for'}."
        )
    days = valid[YEAR_FIRST] if minguo and YEAR_FIRST in valid else _settle(valid, texts)
    year_first = fields["order"] == YEAR_FIRST
    if year_first.any() and (fields["order"] == "").any() and not _in_order(days):
        raise InputError(
            f"{quote(texts, year_first)} and {quote(texts, fields['order'] == '')} are written in two ways "
            "and out of order, as when a spreadsheet swaps some days and months; export the file again."
        )
    return days


def _short_months(texts: pd.Series) -> pd.Series | None:
    """Jan-24, as spreadsheets show months. Were the numbers days, the month would not change on every line."""
    if not texts.str.fullmatch(r"\D+\d\d").all():
        return None
    months = texts.str[:-2].map(key).map(MONTHS)
    if len(texts) < 3 or months.isna().any() or (months.diff() == 0).any():
        return None
    years = _with_century(texts.str[-2:].astype(int).to_numpy())
    return pd.to_datetime(pd.DataFrame({"year": years, "month": months, "day": 1}))


def _fields(text: str) -> tuple[str, str, str, str | None]:
    """Three numbers and their order: "" if the text leaves it open, "named" for 02-Jan-24, None if none."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", re.sub(r"\(\D+\)$", "", text))
    text = re.sub(r"(?i)^(q[1-4])\W?(\d{4})$", r"\2\1", text)
    text = re.sub(r"(?i)^(\d{4})\W?q([1-4])$", lambda found: f"{found[1]}-{3 * int(found[2]) - 2}", text)
    tokens = [token for token in re.findall(r"[0-9]+|[^\W\d]+", text) if not FILLERS.fullmatch(token)]
    if len(tokens) == 4 and tokens[0].isalpha():
        del tokens[0]  # the day of the week, in any language
    named = [position for position, token in enumerate(tokens) if key(token) in MONTHS]
    numbers = [str(MONTHS.get(key(token), token)) for token in tokens]
    if len(named) < 2 and all(re.fullmatch("[0-9]{1,4}", number) for number in numbers):
        match numbers:
            case [year, month] if len(year) == 4:
                return year, month, "1", YEAR_FIRST
            case [month, year] if len(year) == 4:
                return year, month, "1", YEAR_FIRST
            case [first, second, third] if len(first) > 2 and named in ([], [1]):
                return first, second, third, YEAR_FIRST
            case [first, second, third] if len(third) in (2, 4) or (len(first) == 2 and not named):
                if named != [2]:
                    return first, second, third, MONTH_FIRST if named == [0] else "named" if named else ""
    return "", "", "", None


def _read(fields: pd.DataFrame, order: str, minguo: bool) -> pd.Series:
    """Every row's day, or NaT, if those that leave the order open have this one."""
    open_order = np.where(fields["third"].str.len() == 4, order.replace(YEAR_FIRST, DAY_FIRST), order)
    orders = fields["order"].mask(fields["order"].isin(["", "named"]), open_order)
    orders = orders.mask((fields["order"] == "named") & (orders == MONTH_FIRST), DAY_FIRST)
    first, second, third = (fields[name].astype(int).to_numpy() for name in ("first", "second", "third"))
    year_first, month_first = (orders == YEAR_FIRST).to_numpy(), (orders == MONTH_FIRST).to_numpy()
    year = np.where(year_first, first, third)
    year[year_first & (year < 200) & minguo] += REPUBLIC_OF_CHINA_EPOCH
    if (short := year < 100).any():
        year[short] = _with_century(year[short])
    month = np.where(month_first, first, second)
    day = np.select([year_first, month_first], [third, second], first)
    parts = pd.DataFrame({"year": year, "month": month, "day": day}, fields.index)
    possible = (year > 1500) & (year < 2500) & (month <= 12) & (day <= 31)
    return pd.to_datetime(parts, errors="coerce").where(possible)


def _with_century(years: np.ndarray) -> np.ndarray:
    latest = date.today().year + YEARS_AHEAD
    running = np.unwrap(years, period=100)
    if _in_order(pd.Series(running)):
        return running + (latest - running.max()) // 100 * 100
    return latest - (latest - years) % 100


def _settle(valid: dict[str, pd.Series], texts: pd.Series) -> pd.Series:
    """The one reading that makes sense, of those in which every day exists."""
    if YEAR_FIRST in valid and len(valid) > 1:
        # Read with day and year swapped, the days of a month lie a year apart.
        steps = {order: days.diff().abs().median() for order, days in valid.items()}
        if not 10 * steps.pop(YEAR_FIRST) < min(steps.values()):
            del valid[YEAR_FIRST]
        elif len(texts) > 31:
            return valid[YEAR_FIRST]
    one, *others = valid.values()
    differing = [other for other in others if not other.equals(one)]
    if not differing:
        return one
    monthly = [days for days in valid.values() if days.diff().abs().dt.days.iloc[1:].between(25, 35).all()]
    if len(monthly) == 1 and len(texts) > 12:
        return monthly[0]
    doubtful = differing[0] != one
    line = doubtful.idxmax()
    raise InputError(
        f"{quote(texts, doubtful)} can be {one[line]:%d %B %Y} or {differing[0][line]:%d %B %Y}; "
        f"{SETTLE}, or write the dates like 2024-01-31."
    )


def _in_order(values: pd.Series) -> bool:
    return bool(values.is_monotonic_increasing or values.is_monotonic_decreasing)
