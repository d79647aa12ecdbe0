"""Whole files: each layout gives the prices of the clean file, or a refusal that names the cause."""

import gzip
import zipfile

import pandas as pd
import pytest

import calibrant as cb
from calibrant.io import cells
from calibrant.io.series import SeriesFile
from calibrant.io.table import read_table

LAYOUTS = {
    "adjusted close first": ("Date,Close,ADJ. CLOSE**", "{d},5,{p}", ""),
    "lone column": ("when,XYZ123,comment", "{d},{p},fine", ""),
    "row numbers and volume": (",Date,Gold,Volume", "{i},{d},{p},300", ""),
    "no header": ("", "{d},{p}", ""),
    "title and no header": ("My prices", "{d},{p}", ""),
    "pandas series": (",0", "{d},{p}", ""),
    "numeric ticker": ("Date,2330", "{d},{p}", ""),
    "titles and footer": ("Fund A, class B\n\nDate,NAV", "{d},{p}", "\nTotal,12345\nSource: a bank, 2024"),
    "dated details": ("2024-06-01,exported\nFrom,2024-02-01\nDate,Close", "{d},{p}", "Printed,2024-06-01"),
    "details under header": ("Date,Close\nUnit,EUR\nDecimals,2", "{d},{p}", ""),
    "yfinance": ("Price,Close,Open\nTicker,A,A\nDate,,", "{d},{p},1", ""),
    "quantmod": ("Index,A.Open,A.Close,A.Adjusted,A.Volume", "{d},1,2,{p},9", ""),
    "previous close": ("Date,Prev Close,Last Price,Close Price", "{d},1,2,{p}", ""),
    "download day": ("Downloaded,Day of trade,Close", "2024-06-01,{d},{p}", ""),
    "separator line": ("sep=;\nDatum;Eröffnung;Schlusskurs", "{d};1,5;{c} €", ";;\n;;"),
    "spaces": ("Date   Close", "  {d}   {p}", ""),
    "markdown": ("| Date | Close |\n|---|---|", "| {d} | {p} |", ""),
    "stooq": ("<TICKER>,<PER>,<DATE>,<TIME>,<CLOSE>,<VOL>", "A.US,D,{d:%Y%m%d},000000,{p},9", ""),
    "semicolons in text": ("Date,Close,Note", "{d},{p},a;b;c;d", ""),
    "empty adjusted close": ("Date,Close,Adj Close", "{d},{p},", ""),
    "year, month and day": ("Year,Month,Day,Gold", "{d:%Y,%m,%d},{p}", ""),
    "serial dates": ("x,Gold", "{s},{p}", ""),
    "dates of its own": ("Date,Volume,Date,Close", "2020-01-02,1,{d},{p}", ""),
    "subtotals": ("Date,Close", "{d},{p}\nDaily total,3", ""),
    "closing time": ("Date\tClose", "{d} 16:00:00\t{p}", ""),
}


def lay_out(prices, head="Date,Close", row="{d},{p}", foot=""):
    rows = [
        row.format(
            i=i,
            d=day.date(),
            s=(day - pd.Timestamp("1899-12-30")).days,
            p=price,
            c=str(price).replace(".", ","),
        )
        for i, (day, price) in enumerate(prices.items())
    ]
    return "\n".join([head, *rows, foot])


def assert_same(read, prices):
    pd.testing.assert_series_equal(read, prices, check_names=False, check_freq=False, check_exact=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(layout, prices, write):
    assert_same(cb.read_prices(write(lay_out(prices, *LAYOUTS[layout]))), prices)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("ending", ["\r\n", "\r", "\r\r\n"])
def test_encodings_and_line_ends(encoding, ending, prices, write):
    text = lay_out(prices, "Date;Ouverture;Clôture", "{d};1;{c}\N{NO-BREAK SPACE}€").replace("\n", ending)
    assert_same(cb.read_prices(write(text, encoding=encoding)), prices)


def test_big5_with_early_republic_years(write):
    path = write(
        '"99年01月"\n"日期","開盤指數","收盤指數",\n" 99/01/04","1.0","8,207.85",\n', encoding="cp950"
    )
    assert cb.read_prices(path).to_dict() == {pd.Timestamp("2010-01-04"): 8207.85}


def test_named_encoding(prices, write):
    path = write(lay_out(prices, "Дата,Цена,Объём", "{d},{p},7"), encoding="cp1251")
    assert_same(cb.read_prices(path, "цена", encoding="cp1251"), prices)


def test_files_pasted_together(prices, write):
    text = lay_out(prices[:2], "February\nDate,Close") + lay_out(prices[1:], "March\nDate,Close")
    reading = SeriesFile(write(text)).levels()
    assert_same(reading.series, prices)
    assert reading.summary == (
        "Read file.csv: column 'Close', 60 prices, 2024-02-01 to 2024-04-24; "
        "rows skipped: 1 repeated, 3 of titles or notes."
    )


def test_first_of_two_sections_with_other_dates(write):
    text = ",Mkt-RF\n202311,8.84\n202312,-4.87\n\nAnnual Factors\n,Mkt-RF\n2022,-21.6\n2023,21.7\n"
    assert cb.read_returns(write(text)).index.strftime("%Y%m").tolist() == ["202311", "202312"]


def test_time_in_a_column_of_its_own(write):
    read = cb.read_prices(write("Date,Time,Close\n2024-01-02,09:30,1.5\n2024-01-02,09:31,1.6\n"))
    assert read.index.strftime("%d %H:%M").tolist() == ["02 09:30", "02 09:31"]


@pytest.mark.parametrize(("head", "row"), [("Close", "{c}"), ("", "{p}"), ("day,price", "{i},{p}")])
def test_no_dates(head, row, prices, write):
    with pytest.warns(cb.CalibrantWarning, match="oldest first"):
        assert cb.read_prices(write(lay_out(prices, head, row))).tolist() == prices.tolist()


def test_archives(prices, write, tmp_path):
    with zipfile.ZipFile(tmp_path / "one.zip", "w") as archive:
        archive.writestr("prices.csv", lay_out(prices))
    assert_same(cb.read_prices(tmp_path / "one.zip"), prices)
    assert_same(cb.read_prices(write(gzip.compress(lay_out(prices).encode()))), prices)


def test_workbook(prices, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.Series(["Made by", "the desk", 2024]).to_excel(book, sheet_name="Notes", index=False)
        (prices / 800).round(3).to_excel(book, sheet_name="Rates", startrow=2, startcol=1)
    assert_same(cb.read_prices(path), (prices / 800).round(3))
    with pd.ExcelWriter(path, mode="a") as book:
        prices.to_excel(book, sheet_name="Index")
    with pytest.raises(cb.InputError, match=r"'Rates', 'Index'.*--sheet"):
        cb.read_prices(path)
    assert_same(cb.read_prices(path, sheet="index"), prices)


@pytest.mark.parametrize("zone", [None, "America/New_York", "Asia/Tokyo"])
def test_parquet(zone, prices, tmp_path):
    prices.tz_localize(zone).rename_axis(None).to_frame().to_parquet(tmp_path / "p.parquet")
    assert_same(cb.read_prices(tmp_path / "p.parquet"), prices)


def test_parquet_with_periods_and_bytes(prices, tmp_path):
    prices.to_period("D").to_frame().assign(blob=b"\xff").to_parquet(tmp_path / "p.parquet")
    assert_same(cb.read_prices(tmp_path / "p.parquet"), prices)


def test_series_with_dates_of_their_own(write):
    file = SeriesFile(
        write("Date,A,Date,B\n2024-01-02,1,2024-01-03,7\n2024-01-03,2,2024-01-04,8\n,,2024-01-05,9\n")
    )
    days = {name: file.levels(name).series.index.day.tolist() for name in file.assets}
    assert days == {"A": [2, 3], "B": [3, 4, 5]}


@pytest.mark.parametrize("by_ticker", [False, True])
@pytest.mark.parametrize("save", ["to_csv", "to_excel", "to_parquet"])
def test_several_tickers_under_two_header_rows(save, by_ticker, prices, tmp_path):
    fields = {"Adj Close": 1, "Close": 3, "Volume": 5}
    frame = pd.DataFrame({(f, t): prices * a * b for f, a in fields.items() for t, b in [("A", 1), ("B", 2)]})
    path = tmp_path / "wide.xlsx"
    getattr(frame.swaplevel(axis=1).sort_index(axis=1) if by_ticker else frame, save)(path)
    file = SeriesFile(path)
    assert file.assets == ["A", "B"]
    assert_same(file.levels("b").series, 2 * prices)


def test_tickers_that_are_also_words(prices, write):
    file = SeriesFile(write(lay_out(prices, "Date,IBM,DAY,NAV,RF,R,LOW", "{d}" + ",{p}" * 6)))
    assert file.assets == ["IBM", "DAY", "NAV", "RF", "R", "LOW"]
    assert {file.levels(name).kind for name in file.assets} == {"price"}
    with pytest.raises(cb.InputError, match=r"6 series.*--column"):
        file.levels()


def test_a_row_per_date_and_ticker(prices, write):
    file = SeriesFile(write(lay_out(prices, "date,symbol,close", "{d},A,{p}\n{d},B,7")))
    assert file.assets == ["A", "B"]
    assert_same(file.levels("A").series, prices)


def test_preamble_and_repeated_names(write):
    table = read_table(write('\nIndex,Last: 67.5\nExpiry,Bid,Strike,Bid\nFri Apr 17 2026,1,"1,200.0",2\n'))
    assert table.preamble == (("Index", "Last: 67.5"),)
    assert table.find("offer", "BID") == [1, 3]
    assert table.numbers(2).to_dict() == {4: 1200}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("Date,Close\n", "empty"),
        ("<html><body>Please log in</body></html>", "not a table"),
        ("Date,Close\n2024-01-02,999.5\n2024-01-03,1,001.5\n", "line 3 has 3 cells"),
        ("Date,Close,\n2024-01-02,1,001.5,\n2024-01-03,1,002.5,\n", "line 2 has 4 cells"),
        ("Date,Close,Volume\n2024-01-02,10.5,7\n2024-01-03,10.6,7\n2024-01-04,1", "line 4 .* cut off"),
        ('Date,Close,Note\n2024-01-02,1,"a\n2024-01-03,2,b\n2024-01-04,3,c"\n', "line 2 .*quotation"),
        ("Date,Close\n2024-01-02,1\n,2\n2024-01-04,3\n", "line 3 has a value but no date"),
        ("Date,Close\n2024-O1-02,1\n2024-01-03,2\n2024-01-04,3\n", "line 2 is not a date"),
        ("Date,Close\n2024-01-02,1\n2024-01-03,2\n2024-O1-04,3\n", "line 4 is not a date"),
        ("Date,Close\n2024-01-02,1\n2024-01-03,tbd\n2024-01-04,3\n", "'tbd' on line 3"),
        (
            "Date,Close\n2024-01-02,1\n2024-01-02,2\n",
            "2024-01-02 has two values, 1 on line 2 and 2 on line 3",
        ),
        ("Date;Close\n2024-01-02;1.234\n2024-01-03;1.235\n", "--decimal"),
        ('Date,Close\n"2024-01-02","998"\n"2024-01-03","1.002"\n', "--decimal"),
        ("Date,Close,Close\n2024-01-02,1,2\n2024-01-03,2,3\n", "--column"),
        ("Date,Close\n2024-01-02,1\n\nDate,Dividend\n2024-01-05,0.1\n", "other columns starts on line 4"),
        (b"PAR1 cut short", "damaged"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"\xd0\xcf\x11\xe0 cut short", "damaged"),
        (bytes(range(256)) * 9, "file.csv"),
    ],
)
def test_refusal(text, message, write):
    with pytest.raises(cb.InputError, match=message):
        cb.read_prices(write(text))


def test_other_columns_settle_the_decimal_mark(write):
    assert cb.read_prices(write("Date;Close;Open\n2024-01-02;1.234;1.230,5\n")).tolist() == [1234]
    assert cb.read_prices(write("Date,Close\n2024-01-02,1.234\n")).tolist() == [1.234]


def test_wrong_paths_and_names(prices, write, tmp_path):
    for path, how, message in [
        (tmp_path / "absent.csv", {}, "no such file"),
        ("~no-such-user/prices.csv", {}, "no such file"),
        (tmp_path, {}, "folder"),
        (write(lay_out(prices)), {"column": "Open"}, "its columns are 'Date', 'Close'"),
        (write(lay_out(prices)), {"column": "date"}, "holds the dates"),
        (write(lay_out(prices)), {"encoding": "morse"}, "not the name of an encoding"),
        (write(lay_out(prices)), {"kind": "yield"}, "kind must be one of"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            cb.read_prices(path, **how)


@pytest.mark.parametrize("unit", ["bytes", "rows", "columns", "cells"])
@pytest.mark.parametrize("save", ["to_csv", "to_excel", "to_parquet"])
def test_limits(unit, save, prices, tmp_path, monkeypatch):
    monkeypatch.setattr(cells, f"MOST_{unit.upper()}", 1)
    getattr(prices.to_frame(), save)(tmp_path / "file.xlsx")
    with pytest.raises(cb.InputError, match=f"limit of 1 {unit}"):
        cb.read_prices(tmp_path / "file.xlsx")
