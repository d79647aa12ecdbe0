"""A value with the sd of its error."""

from collections.abc import Iterator
from typing import Any


class Price:
    """What a surrogate answers, and what a noisy pricer may return. It unpacks as `mean, sd`.

    `sd` may be given as a function, which runs when the sd is first read: a batch of means then costs
    nothing for bands that nobody looks at.
    """

    __slots__ = ("_sd", "mean")

    def __init__(self, mean: Any, sd: Any) -> None:
        self.mean, self._sd = mean, sd

    @property
    def sd(self) -> Any:
        if callable(self._sd):
            self._sd = self._sd()
        return self._sd

    def __iter__(self) -> Iterator[Any]:
        return iter((self.mean, self.sd))

    def __reduce__(self) -> tuple[Any, ...]:
        return Price, tuple(self)

    def __repr__(self) -> str:
        return f"Price(mean={self.mean}, sd={self.sd})"
