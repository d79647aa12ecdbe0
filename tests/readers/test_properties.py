"""Any mix of a vendor's habits gives the clean file's prices; any damage gives prices or a refusal."""

import csv
import io
from contextlib import suppress

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from calibrant.errors import InputError
from calibrant.io.series import SeriesFile

DATE_FORMS = "%Y-%m-%d|%d/%m/%Y|%m/%d/%Y|%d.%m.%y|%m-%d-%y|%y/%m/%d|%Y%m%d|%d-%b-%y|%B %d, %Y|%a %d %b %Y"
DATE_WRITERS = [
    *(lambda days, form=form: days.strftime(form) for form in DATE_FORMS.split("|")),
    lambda days: days.as_unit("s").asi8,
    lambda days: days.as_unit("ms").asi8,
    lambda days: days.tz_localize("Europe/Berlin").astype(str),
    lambda days: [f"{day.year - 1911}/{day:%m/%d}" for day in days],
]


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10_000),
    level=st.sampled_from([0.8, 40, 1000, 2e6]),
    write_dates=st.sampled_from(DATE_WRITERS),
    marks=st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), (" ", ","), ("'", ".")]),
    money=st.sampled_from(["{}", "${}", "{} €", " {} "]),
    missing=st.sampled_from(["", ".", "null", "N/A", "-", "#N/A"]),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    case=st.sampled_from([str.upper, str.lower, str.title]),
    order=st.permutations(range(4)),
    newest_first=st.booleans(),
    decorated=st.booleans(),
)
def test_habits(
    tmp_path, seed, level, write_dates, marks, money, missing, separator, quoting, encoding, case, order,
    newest_first, decorated,
):  # fmt: skip
    rng = np.random.default_rng(seed)
    days = pd.bdate_range(pd.Timestamp("2011-01-01") + pd.Timedelta(days=seed // 2), periods=45)
    clean = pd.Series((level * np.exp(rng.normal(0, 0.02, 45).cumsum())).round(2), days)
    clean.iloc[rng.integers(45, size=3)] = np.nan
    swap = str.maketrans(dict(zip(",.", marks, strict=True)))
    cells = [missing if np.isnan(p) else money.format(f"{p:,.2f}".translate(swap)) for p in clean]
    rows = [[day, "7", cell, "100"] for day, cell in zip(write_dates(days), cells, strict=True)]
    rows = [list(map(case, ["date", "close", "adj close", "volume"])), *rows[:: -1 if newest_first else 1]]
    rows = [[row[at] for at in order] for row in rows]
    if decorated:
        rows = [["Prices, daily"], ["Saved", "2024-05-06"], [], *rows[:9], [], *rows[9:], [], ["(c) 2024"]]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
    (tmp_path / "file.csv").write_bytes(text.getvalue().encode(encoding))

    assert SeriesFile(tmp_path / "file.csv").levels().series.to_dict() == clean.dropna().to_dict()


@settings(max_examples=150)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 110), st.integers(0, 12), st.text('0129,;.-/:"% \n\tTe€', max_size=4)),
        max_size=4,
    )
)
def test_damage_never_crashes(tmp_path, edits):
    text = "Date,Close,Volume\n" + "".join(f"2024-01-{day},10{day}.5,7\n" for day in range(11, 16))
    for at, length, insert in edits:
        text = text[:at] + insert + text[at + length :]
    (tmp_path / "file.csv").write_text(text, encoding="utf-8")
    with suppress(InputError):
        assert np.isfinite(SeriesFile(tmp_path / "file.csv").returns().series).all()
