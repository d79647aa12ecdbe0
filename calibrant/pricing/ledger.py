"""Calls to the real pricer. Every price is paid for once, and kept."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, as_floats
from calibrant.pricing.price import Price
from calibrant.progress import progress

type Pricer = Callable[..., Any]

SINGLE_OUTPUT = ("price",)


class PricerError(InputError):
    """The pricer failed at `inputs`. Pass `prices`, those paid for so far, as `known` to carry on."""

    def __init__(self, problem: str, inputs: Mapping[str, Any], prices: pd.DataFrame) -> None:
        self.problem, self.inputs, self.prices = problem, dict(inputs), prices
        place = ", ".join(f"{name}={value!r}" for name, value in inputs.items())
        super().__init__(
            f"The pricer failed at {place}: {problem}. "
            f"The {len(prices):,} prices paid for so far are kept in this error's `prices`."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.inputs, self.prices)


class Ledger:
    """Prices by point. An entry has shape (2, outputs): the prices, and the sds of their noise."""

    def __init__(
        self, pricer: Pricer | None, names: Sequence[str], vectorised: bool, outputs: Sequence[str] = ()
    ) -> None:
        if not (pricer is None or callable(pricer)):
            raise InputError(f"The pricer must be a function of its inputs by keyword, not {pricer!r:.60}.")
        self.pricer, self.names, self.vectorised = pricer, tuple(names), vectorised
        self.outputs = tuple(outputs)
        self.entries: dict[tuple[float, ...], Array] = {}
        self.calls = 0

    def fetch(self, points: Array) -> Price:
        """Arrays of shape (points, outputs), from the pricer wherever the ledger has no entry."""
        keys = list(map(tuple, points.tolist()))
        unpaid = [key for key in dict.fromkeys(keys) if key not in self.entries]
        if unpaid and self.pricer is None:
            raise InputError(
                "This needs the real pricer, and the surrogate has none; Surrogate.load takes it as `pricer`."
            )
        try:
            if self.vectorised and len(unpaid) > 1:
                self._pay_together(unpaid)
            elif unpaid:
                self._pay_in_turn(unpaid)
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["prices"] = self.table()
            raise
        return Price(*np.array([self.entries[key] for key in keys]).swapaxes(0, 1))

    def table(self) -> pd.DataFrame:
        """A row per price: the inputs, each output, and `<output>_sd` if the pricer is noisy."""
        outputs = self.outputs or SINGLE_OUTPUT
        entries = np.reshape(list(self.entries.values()), (-1, 2, len(outputs)))
        points = np.reshape(list(self.entries), (-1, len(self.names)))
        columns = [*self.names, *outputs, *(f"{name}_sd" for name in outputs)]
        table = pd.DataFrame(np.hstack([points, entries[:, 0], entries[:, 1]]), columns=columns)
        return table if entries[:, 1].any() else table.iloc[:, : -len(outputs)]

    def absorb(self, table: pd.DataFrame) -> None:
        """Take in prices laid out as `table` gives them. Noisy repeats are pooled; exact ones must agree."""
        if not isinstance(table, pd.DataFrame) or not set(self.names) < set(table.columns):
            raise InputError(f"known must be a DataFrame with the columns {', '.join(self.names)} and price.")
        if table.empty:
            return
        others = [name for name in table.columns if name not in self.names]
        self.outputs = tuple(name for name in others if name not in [f"{other}_sd" for other in others])
        noise = table.reindex(columns=[f"{name}_sd" for name in self.outputs], fill_value=0.0)
        points, prices, sds = (
            as_floats(part, "known") for part in (table[list(self.names)], table[list(self.outputs)], noise)
        )
        if not (np.isfinite(np.hstack([points, prices, sds])).all() and (sds >= 0).all()):
            raise InputError("The known prices must be finite, and their sds must not be negative.")
        for key, entry in zip(map(tuple, points.tolist()), np.stack([prices, sds], axis=1), strict=True):
            self.entries[key] = self._pooled(key, entry) if key in self.entries else entry

    def _pooled(self, key: tuple[float, ...], entry: Array) -> Array:
        prices, sds = np.stack([self.entries[key], entry], axis=1)
        if sds.all():
            precision = (sds**-2).sum(axis=0)
            return np.array([(prices * sds**-2).sum(axis=0) / precision, precision**-0.5])
        if not sds.any() and not np.allclose(prices[0], prices[1], rtol=1e-9, atol=0):
            raise InputError(f"The known prices disagree at {self._named(key)}, and have no sd to pool by.")
        return entry if sds[0].any() else self.entries[key]

    def _pay_in_turn(self, keys: list[tuple[float, ...]]) -> None:
        if len(keys) == 1:
            return self._pay(keys[0])
        with progress("Pricing", len(keys)) as advance:
            for key in keys:
                self._pay(key)
                advance(1)

    def _pay(self, key: tuple[float, ...]) -> None:
        try:
            entry = self._call(self._named(key), 1)[0]
        except Exception as error:
            raise PricerError(
                f"{type(error).__name__}: {error}".rstrip(".: "), self._named(key), self.table()
            ) from error
        self._keep([key], entry[None])

    def _pay_together(self, keys: list[tuple[float, ...]]) -> None:
        try:
            entries = self._call(self._named(np.transpose(keys)), len(keys))
        except Exception:
            # One at a time, the input at fault can be named.
            return self._pay_in_turn(keys)
        self._keep(keys, entries)

    def _keep(self, keys: list[tuple[float, ...]], entries: Array) -> None:
        sound = np.isfinite(entries).all(axis=(1, 2))
        self.entries.update((key, entry) for key, entry, ok in zip(keys, entries, sound, strict=True) if ok)
        if not sound.all():
            raise PricerError("it returned NaN or infinity", self._named(keys[sound.argmin()]), self.table())

    def _call(self, inputs: dict[str, Any], count: int) -> Array:
        """Entries of shape (count, 2, outputs)."""
        assert self.pricer is not None
        self.calls += count
        answer = self.pricer(**inputs)
        named = answer if isinstance(answer, Mapping) else {SINGLE_OUTPUT[0]: answer}
        if not named or set(named) != set(self.outputs or named):
            raise ValueError(f"it returned {list(named)} where it had returned {list(self.outputs)}")
        entries = np.zeros((count, 2, len(named)))
        for column, name in enumerate(self.outputs or named):
            for row, part in enumerate(named[name] if isinstance(named[name], Price) else [named[name]]):
                if np.size(part) not in (1, count):
                    raise ValueError("it must return a number, a Price, or a dict of them by instrument")
                entries[:, row, column] = np.ravel(part)
        self.outputs = self.outputs or tuple(named)
        return entries

    def _named(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.names, values, strict=True))
