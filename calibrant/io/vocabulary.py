"""What vendors call their columns, and the names of months, in the form that `key` gives."""

import re
import unicodedata


def key(name: str) -> str:
    """A name without its case, accents, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold())))


def stem(name: str) -> str:
    """The key of a name without a number before it, as in "4. close", or the unit in brackets after it."""
    return key(re.sub(r"^\d\. |[(\[].*[)\]]\W*$", "", unicodedata.normalize("NFKC", name))) or key(name)


def says_percent(name: str) -> bool:
    return "%" in unicodedata.normalize("NFKC", name) or bool(re.search("percent|.pct$", key(name)))


def price_rank(name: str) -> int | None:
    """The place among `PRICES` of the price that a header names, in whatever words it says "adjusted"."""
    plain, count = _ADJUSTED.subn("", key(name))
    if count and any(plain in names or _ADJUSTED.sub("", stem(name)) in names for names in PRICES):
        return 0
    return next((rank for rank, names in enumerate(PRICES) if stem(name) in names), None)


def _keys(names: str) -> frozenset[str]:
    return frozenset(map(key, names.split()))


CHINESE_DATE = _keys("日期 年月日 交易日期 資料日期")
DATE = CHINESE_DATE | _keys(
    "date dates datetime timestamp day month year period dt ds observation_date time_period trade_date "
    "trading_day open_time unix epoch caldt datum data fecha jour tarih дата 日付 날짜"
)
TIME = _keys("time zeit uhrzeit heure hora czas 時間")
TICKER = _keys("ticker symbol asset instrument security permno ric isin code name")

# The price to prefer comes first.
PRICES = (
    _keys("adj_close adjusted_close close_adj close_adjusted adjusted adj_price adjusted_price 調整後終値"),
    _keys(
        "close close/last closing closing_price close_price clôture schluss schlusskurs cierre chiusura "
        "cours_de_clôture fechamento zamknięcie slotkoers 收盤指數 收盤價 收盤 收盘 收盘价 收市 終値 종가"
    ),
    _keys("settle settlement last last_price px_last dernier zuletzt último"),
    _keys("price prices nav kurs cours prix precio prezzo preço obs_value"),
)
_ADJUSTED = re.compile(
    r"(?:split|and|dividend)*(?<!un)(?<!non)(?<!not)adj(?:usted)?|ajustee?|ajustad[oa]|aggiustat[oa]"
    r"|(?<!un)bereinigte?r?|[後后]?[復复][權权]"
)
CLOSES = PRICES[0] | PRICES[1]
_COUNTS = _keys("volume vol dividends stock_splits capital_gains open_int")
FIELDS = _COUNTS.union(*PRICES, _keys("open high low adj_open adj_high adj_low"))
ASIDE = _COUNTS | DATE | TIME | _keys("permno row")
SIMPLE_RETURNS = _keys("Mkt-RF SMB HML RMW CMA Mom RF pct_change")
RETURN_WORD = re.compile(
    r"return|rendite|rendement|(?<!ex)change|variation|^(log|ln|simple)?rets?$|^l?r$|報酬|漲跌幅"
)
# These see a name as it is written: Technology has no logarithm, and VOD LN trades in London.
LOG_WORD = re.compile(
    r"(?:(?<![A-Za-z])(?:log|LOG|ln)|Log|^L[Nn])(?:(?![A-Za-z])|(?i:ret|rend|arith))|(?i:^lr$|continuous)"
)
LOG_PRICE = re.compile(r"(?i)(?:log|ln)[\W_]*(?:adj|close|price)")
BASIS_POINTS = re.compile(r"(?i)[(\[_ ](?:bps|basis.points)\W*$|\(bp\)")

KNOWN = DATE | TIME | FIELDS | _keys("strike bid ask return returns weight weights")

# English, French, German, Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    "january janvier januar jänner enero gennaio janeiro januari",
    "february février februar febrero febbraio fevereiro februari",
    "march mars märz mrz marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juin juni junio giugno junho",
    "july juillet juli julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october octobre oktober octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december décembre dezember diciembre dicembre dezembro",
)
MONTHS = {
    name[:length]: number
    for number, names in enumerate(_MONTHS, 1)
    for name in _keys(names)
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}
