"""Single columns of numbers and of dates."""

import numpy as np
import pandas as pd
import pytest

from calibrant.errors import InputError
from calibrant.io.dates import parse_dates
from calibrant.io.numbers import parse_numbers


def column(cells):
    return pd.Series(cells.split("|"), dtype="str").rename(lambda position: position + 2)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1,234.5|1,234|12", [1234.5, 1234, 12]),
        ("1.234,5|1.234|0,5", [1234.5, 1234, 0.5]),
        ("1\N{NO-BREAK SPACE}234,5|1\N{NARROW NO-BREAK SPACE}000", [1234.5, 1000]),
        ("1'234.5|12,34,567.5", [1234.5, 1234567.5]),
        ("0,123|1,234", [0.123, 1.234]),
        ("$5.5|-$2|($1,000.25)|$-3", [5.5, -2, -1000.25, -3]),
        ("12,5 €|-3 €", [12.5, -3]),
        ("12.5 USD|USD 13", [12.5, 13]),
        ("1.5%|-0.25 %|(2%)|0|+3%", [0.015, -0.0025, -0.02, 0, 0.03]),
        ("\N{MINUS SIGN}1.5|2.5-|+4|.5|5.", [-1.5, -2.5, 4, 0.5, 5]),
        ("1,5E-03|2.5e2|3,25", [0.0015, 250, 3.25]),
        ("\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH DIGIT TWO}|\N{ARABIC-INDIC DIGIT THREE}", [12, 3]),
        ("|.|null|N/A|#N/A N/A|#DIV/0!|--|ND|NaN|\N{EM DASH}|1", [np.nan] * 10 + [1]),
    ],
)
def test_numbers(cells, expected):
    np.testing.assert_allclose(parse_numbers(column(cells)), expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1,234|2,345", "'1,234' on line 2.*--decimal"),
        ("1.5|2,5", "line 2 has a decimal point.*line 3 a decimal comma"),
        ("1.5|about 2", "'about 2' on line 3 is not a number"),
        ("1.5|12,34.5", "line 3 is not a number"),
        ("1.5|inf", "line 3 is not a number"),
        ("1.5|1e999", "line 3 is too large"),
        ("1.5%|0.02", "one unit"),
        ("$1|€2", "different currencies"),
    ],
)
def test_numbers_refused(cells, message):
    with pytest.raises(InputError, match=message):
        parse_numbers(column(cells))


def test_decimal_option():
    assert parse_numbers(column("1,234"), ",").tolist() == [1.234]
    assert parse_numbers(column("1,234"), ".").tolist() == [1234]
    with pytest.raises(InputError, match="with ',' as the decimal mark"):
        parse_numbers(column("12.5"), ",")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("12/03/2024|13/03/2024", "2024-03-12|2024-03-13"),
        ("3/12/24|3/13/24", "2024-03-12|2024-03-13"),
        ("31.12.99|03.01.00", "1999-12-31|2000-01-03"),
        ("12/31/26|12/31/61|12/31/96|12/31/24", "1926-12-31|1961-12-31|1996-12-31|2024-12-31"),
        ("02-Jan-24|01-FEB-24", "2024-01-02|2024-02-01"),
        ("Jan 2, 2024|Tuesday, March 5th 2024|Fri Apr 17 2026", "2024-01-02|2024-03-05|2026-04-17"),
        (
            "1. März 2024|2 févr. 2024|3 de julio de 2024|04Jan2024",
            "2024-03-01|2024-02-02|2024-07-03|2024-01-04",
        ),
        ("20240102|20240103.0", "2024-01-02|2024-01-03"),
        ("mardi 2 janvier 2024|2024/01/03(水)", "2024-01-02|2024-01-03"),
        ("192607|192608", "1926-07-01|1926-08-01"),
        ("2024-01|2024M02|2024Q2|May 2024", "2024-01-01|2024-02-01|2024-04-01|2024-05-01"),
        ("99/12/31|100/01/03", "2010-12-31|2011-01-03"),
        ("1140401|991231", "2025-04-01|2010-12-31"),
        ("民國114年4月1日|2025年04月02日", "2025-04-01|2025-04-02"),
        ("45293|45293.5", "2024-01-02|2024-01-02 12:00"),
        ("1704153600|-86400", "2024-01-02|1969-12-31"),
        ("1735689540000|1735689600000000", "2024-12-31 23:59|2025-01-01"),
        ("20240102 093000|2024.01.02 09:31", "2024-01-02 09:30|2024-01-02 09:31"),
        ("1/13/2024 12:05 AM|1/13/2024 1:05 PM", "2024-01-13 00:05|2024-01-13 13:05"),
        ("October 1, 2025 at 6:01 PM EDT", "2025-10-01 18:01"),
        ("2024-03-08 00:00:00-05:00|2024-03-11 00:00:00-04:00", "2024-03-08|2024-03-11"),
        ("2024-03-08T00:00:00+0900|2024-03-11T00:00:00+0900", "2024-03-08|2024-03-11"),
        ("2024-11-03 01:30-04:00|2024-11-03 01:30-05:00", "2024-11-03 05:30|2024-11-03 06:30"),
        ("2024-01-02T10:00:00.250Z|", "2024-01-02 10:00:00.25|NaT"),
    ],
)
def test_dates(cells, expected):
    assert parse_dates(column(cells)).tolist() == [pd.Timestamp(day) for day in expected.split("|")]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("01/02/2024|02/02/2024", "line 2 can be 01 February 2024 or 02 January 2024.*--dayfirst"),
        ("13/02/2024|02/14/2024", "line 3 is not a date"),
        ("2024-02-28|2024-02-30", "'2024-02-30' on line 3"),
        ("20240228|20240230", "'20240230' on line 3"),
        ("2024-02-28|soon", "'soon' on line 3"),
        ("2024-02-28 25:00", "not a time of day"),
        ("2024-11-03|2024-12-03|3/13/2024|3/14/2024", "spreadsheet swaps"),
        ("31/12/19|31/12/20", "--dayfirst"),
        ("2024-01-02 09:30|2024-01-02 09:31+01:00", "has an offset"),
        ("1.5|2.5", "not a date"),
    ],
)
def test_dates_refused(cells, message):
    with pytest.raises(InputError, match=message):
        parse_dates(column(cells))


def test_dayfirst_settles_and_is_held_to():
    assert parse_dates(column("01/02/2024"), True).iloc[0] == pd.Timestamp("2024-02-01")
    assert parse_dates(column("01/02/2024"), False).iloc[0] == pd.Timestamp("2024-01-02")
    assert parse_dates(column("2024-01-02"), True).iloc[0] == pd.Timestamp("2024-01-02")
    with pytest.raises(InputError, match="asked for"):
        parse_dates(column("13/02/2024"), False)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y"])
def test_firsts_of_months_settle_their_own_order(form):
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    assert parse_dates(pd.Series(months.strftime(form))).tolist() == months.tolist()
