"""Positions in surrogates, revalued in full over scenarios and along paths."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from calibrant.errors import InputError, check_choice
from calibrant.inference.arrays import Array, as_floats
from calibrant.pricing.domain import common_shape
from calibrant.pricing.exposure import Exposure
from calibrant.pricing.price import Price
from calibrant.pricing.revaluation import Revaluation
from calibrant.pricing.scenarios import MOST_VALUES, check_times
from calibrant.pricing.surrogate import Surrogate

AGEING_INPUT = "maturity"
_AN_INSTANT = 1e-9


class Position(NamedTuple):
    surrogate: Surrogate
    weights: Array
    """The quantity of each of the surrogate's outputs."""
    terms: Mapping[str, float | str]

    @property
    def market_names(self) -> list[str]:
        sources = (self.terms.get(name, name) for name in self.surrogate.inputs)
        return [source for source in sources if isinstance(source, str)]

    def inputs(self, market: Mapping[str, Any], elapsed: float) -> dict[str, Any] | None:
        """The surrogate's inputs after `elapsed` years; None once the position has expired."""
        sources = {name: self.terms.get(name, name) for name in self.surrogate.inputs}
        inputs = {name: market[given] if isinstance(given, str) else given for name, given in sources.items()}
        if AGEING_INPUT in inputs:
            if np.ndim(inputs[AGEING_INPUT]):
                raise InputError("In a portfolio, maturity is one number, as of today; it falls with time.")
            left = inputs[AGEING_INPUT] - elapsed
            if left < -_AN_INSTANT:
                return None
            inputs[AGEING_INPUT] = left if left > _AN_INSTANT else 0.0
        return inputs


class Portfolio:
    """`quantity` of a surrogate's price, or of each of its instruments by name. Combine with + and -.

    `terms` bind inputs to numbers (`strike=110`) or to other market names (`spot="brent"`); the rest come
    from the market under their own names. The input `maturity` is the time left today, and falls as time
    passes.

    Instruments of one surrogate share a multi-output GP, so their errors offset as their correlation says.
    Nothing is known of that between separate positions, so their sds add, which is the worst case.
    """

    def __init__(
        self, surrogate: Surrogate, quantity: float | Mapping[str, float] = 1.0, /, **terms: float | str
    ) -> None:
        if not isinstance(surrogate, Surrogate):
            raise InputError(f"A portfolio holds surrogates, not {surrogate!r:.60}.")
        for name in terms:
            surrogate.domain.position(name)
        self.positions: tuple[Position, ...] = (
            Position(surrogate, _weights(surrogate.outputs, quantity), terms),
        )

    def __add__(self, other: "Portfolio") -> "Portfolio":
        if not isinstance(other, Portfolio):
            return NotImplemented
        netted: dict[Any, Position] = {}
        for position in (*self.positions, *other.positions):
            key = position.surrogate, frozenset(position.terms.items())
            held = netted[key].weights if key in netted else 0.0
            netted[key] = position._replace(weights=held + position.weights)
        total = copy(self)
        total.positions = tuple(netted.values())
        return total

    def __neg__(self) -> "Portfolio":
        short = copy(self)
        short.positions = tuple(position._replace(weights=-position.weights) for position in self.positions)
        return short

    def __sub__(self, other: "Portfolio") -> "Portfolio":
        return self + -other

    def __repr__(self) -> str:
        return f"Portfolio(positions={len(self.positions)}, market={self.market_names})"

    @property
    def market_names(self) -> list[str]:
        return list(dict.fromkeys(name for position in self.positions for name in position.market_names))

    def value(self, elapsed: float = 0.0, /, **market: Any) -> Price:
        """The value and its sd, `elapsed` years from today. Scalars or arrays, which broadcast."""
        shape = common_shape(market)
        mean, sd = np.zeros(shape), np.zeros(shape)
        for position, inputs in self._inputs(market, elapsed):
            if inputs is not None:
                part = position.surrogate.weighted(position.weights, inputs)
                mean, sd = mean + part.mean, sd + part.sd
        return Price(mean[()], sd[()])

    def revalue(self, today: Mapping[str, float], scenarios: Any, elapsed: float = 0.0) -> Revaluation:
        """The gain in each equally likely scenario, for VaR and ES.

        `scenarios` is a dict of vectors or a DataFrame, with the market `elapsed` years on. What it
        leaves out stays as it is `today`.
        """
        today, moved = dict(today), _arrays(scenarios, "scenarios")
        if len({values.shape for values in moved.values()}) != 1 or any(v.ndim != 1 for v in moved.values()):
            raise InputError("scenarios must hold vectors of one length, with an entry per scenario.")
        if any(np.ndim(value) for value in today.values()):
            raise InputError("today must hold one number for each input.")
        if any(inputs is None for _, inputs in self._inputs(today, elapsed)):
            raise InputError(f"A position expires within {elapsed:g} years, so its gain depends on the path.")
        return Revaluation(self.value(**today), self.value(elapsed, **{**today, **moved}))

    def exposure(self, times: Any, paths: Mapping[str, Any], rate: Any = 0.0) -> Exposure:
        """Values along simulated paths, for exposure profiles and CVA. An expired position is worth nothing.

        `paths` gives each market input as an array of shape (paths, times), a vector by time, or a number.
        `rate` is the continuously compounded zero rate: one number, or one for each time.
        """
        times, market = check_times(times), _arrays(paths, "paths")
        count = max((len(values) for values in market.values() if values.ndim == 2), default=0)
        shape = count, len(times)
        if count < 2 or any(values.shape not in ((), shape, shape[1:]) for values in market.values()):
            raise InputError(
                f"paths must hold arrays of one shape, (paths, {len(times)}): a column per time."
            )
        if count * len(times) > MOST_VALUES:
            raise InputError(f"The paths hold {count * len(times):,} points; the limit is {MOST_VALUES:,}.")
        mean, sd = np.empty(shape, order="F"), np.empty(shape, order="F")
        for date, time in enumerate(times):
            state = {name: values[..., date] if values.ndim else values for name, values in market.items()}
            mean[:, date], sd[:, date] = self.value(time, **state)
        return Exposure(times, Price(mean, sd), rate)

    def _inputs(self, market: Mapping[str, Any], elapsed: float) -> Iterator[tuple[Position, Any]]:
        if set(market) != set(self.market_names):
            raise InputError(
                f"The portfolio's market inputs are {', '.join(self.market_names) or 'none'}, "
                f"and it was given {', '.join(map(str, market)) or 'none'}."
            )
        if not 0 <= elapsed < np.inf:
            raise InputError(f"elapsed must be a time in years that is not negative, not {elapsed!r}.")
        return ((position, position.inputs(market, elapsed)) for position in self.positions)


def _weights(outputs: tuple[str, ...], quantity: float | Mapping[str, float]) -> Array:
    if not isinstance(quantity, Mapping):
        if len(outputs) > 1:
            raise InputError(f"Give a quantity by name for any of {', '.join(outputs)}.")
        quantity = {outputs[0]: quantity}
    for name in quantity:
        check_choice("An instrument", name, outputs)
    weights = as_floats([quantity.get(name, 0.0) for name in outputs], "The quantities")
    if weights.ndim != 1 or not np.isfinite(weights).all():
        raise InputError("Each quantity must be one finite number.")
    return weights


def _arrays(given: Any, what: str) -> dict[str, Array]:
    if not hasattr(given, "items"):
        raise InputError(f'{what} must give values by input name, such as {{"spot": values}}.')
    return {name: as_floats(values, name) for name, values in given.items()}
