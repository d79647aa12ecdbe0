"""What Calibrant raises and warns, and the argument checks that every entry point shares."""

from collections.abc import Collection
from numbers import Integral, Real


class InputError(ValueError):
    """The data or an argument cannot be used. The message says why, in one sentence."""


class CalibrantWarning(UserWarning):
    """A result needs a second look."""


class ConvergenceWarning(CalibrantWarning):
    """A fit failed its diagnostics."""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")


def check_level(level: object, name: str = "level") -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"{name} must lie between 0 and 1, such as 0.99, not {level!r}.")
