"""Whether a column holds prices or returns, and in what unit."""

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.io import vocabulary
from calibrant.io.vocabulary import key

KINDS = {
    "price": "prices",
    "simple": "simple returns",
    "log": "log returns",
    "percent": "simple returns in percent",
    "log-percent": "log returns in percent",
    "gross": "gross returns",
}
# Yearly volatility of the numbers as written. Few assets pass 150%, and few stay under 4%.
MOST_AS_DECIMALS, LEAST_AS_PERCENT, MOST_AS_PERCENT = 1.5, 4.0, 300.0
LEAST_IF_NAMED_PERCENT = 0.8
ENOUGH_TO_JUDGE = 20


def infer_kind(values: pd.Series, name: str, percent_signs: bool) -> tuple[str, tuple[str, ...]]:
    """The kind of a column in time order, and a note of what had to be assumed."""
    spelled = key(name)
    called_simple = spelled in vocabulary.SIMPLE_RETURNS or "simple" in spelled
    called_returns = called_simple or bool(vocabulary.RETURN_WORD.search(spelled))
    called_price = vocabulary.price_rank(name) is not None
    numbers = values.to_numpy()
    judged = len(numbers) >= ENOUGH_TO_JUDGE and np.ptp(numbers) > 0
    # Levels wander, so their steps are small beside their spread; the steps of returns are not.
    wanders = judged and np.abs(np.diff(numbers)).mean() < 0.6 * np.abs(numbers - numbers.mean()).mean()
    two_sided = (numbers < 0).mean() >= 0.15 and not wanders and (judged or not called_price)
    if not two_sided:
        near_one = judged and not wanders and abs(np.median(numbers) - 1) < 0.05
        if near_one and not called_price:
            raise _ask("the values scatter around 1, as gross returns or a pegged price do", "gross", "price")
        if vocabulary.LOG_PRICE.match(name) and not called_returns:
            raise InputError(
                "the name says logs of prices; give the prices, or pass --kind price to keep logs as levels."
            )
        # R and RF name returns, but also shares.
        if not called_returns or (len(name) <= 3 and name.isupper() and np.median(numbers) > 1.5):
            return "price", ()
        if judged or np.median(numbers) > 0.5:
            raise _ask("the name says returns but the values look like levels", "price", "simple", "percent")

    if vocabulary.BASIS_POINTS.search(name):
        raise InputError("the name says basis points; divide by 100, and name the column Return (%).")
    logs = called_returns and bool(vocabulary.LOG_WORD.search(name))
    called_percent = vocabulary.says_percent(name)
    percent = percent_signs or _in_percent(values, called_percent, logs)
    kind = _kind(logs, percent)
    if logs or called_simple or percent_signs or called_percent:
        return kind, ()
    return kind, (
        f"The file does not say what returns {name!r} holds, so they are taken as {KINDS[kind]}; "
        f"--kind {_kind(True, percent)} reads them as log returns.",
    )


def _kind(logs: bool, percent: bool) -> str:
    return (("simple", "percent"), ("log", "log-percent"))[logs][percent]


def _in_percent(values: pd.Series, called_percent: bool, logs: bool) -> bool:
    yearly = values.abs().mean() * np.sqrt(np.pi / 2 * _periods_a_year(values.index))
    if yearly > MOST_AS_PERCENT:
        raise _ask("the values are too large for returns, even in percent", "price", _kind(logs, True))
    if yearly > (LEAST_IF_NAMED_PERCENT if called_percent else LEAST_AS_PERCENT):
        return True
    if yearly < MOST_AS_DECIMALS and not called_percent and values.min() > -1:
        return False
    raise _ask(
        f"the returns have a yearly volatility of {yearly:.0%} as decimals and {yearly / 100:.2%} as percent",
        _kind(logs, False),
        _kind(logs, True),
    )


def _periods_a_year(index: pd.Index) -> float:
    if not isinstance(index, pd.DatetimeIndex) or len(index) < 2:
        return 252.0
    days = index.diff().median() / pd.Timedelta(days=1)
    return (365.25 if days > 4 else 252.0) / days


def _ask(cause: str, *kinds: str) -> InputError:
    return InputError(f"{cause}; pass {' or '.join(f'--kind {kind}' for kind in kinds)} (kind= in Python).")
