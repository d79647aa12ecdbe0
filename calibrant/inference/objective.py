"""A model bound to data: the log-densities that searches and samplers see."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.compiled import LawGraph, log_prior_function
from calibrant.inference.laws.base import SeriesLaw
from calibrant.inference.model import Model
from calibrant.inference.parameter import Values

type ValueAndGradient = Callable[[Array], tuple[float, Array]]


class Objective:
    """Functions of the free coordinates. They are -inf where a density cannot be computed, and thread-safe."""

    def __init__(self, model: Model, data: Any, *, outline: bool = False) -> None:
        if not isinstance(model, Model):
            raise InputError(
                f"The first argument must be a model, such as cb.StochasticVolatility(), not {model!r:.60}."
            )
        self.model = model
        self.data = model.read(data)
        self.layout = model.outline(self.data) if outline else model.layout(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Objective, (self.model, self.data)

    def on(self, data: Any) -> "Objective":
        """The same model and engine on other data."""
        return Objective(self.model, data)

    def law(self, values: Values) -> Any:
        return self._graph.law(values, self.data)

    def loglik_at(self, values: Values) -> float:
        value = self.law(values).log_density(self.data.y)
        return value if np.isfinite(value) else -np.inf

    def loglik_and_state(self, values: Values) -> tuple[float, Array | None]:
        """With a series law's state after the data, which the same pass gives."""
        law = self.law(values)
        terms, state = (
            law.filter(self.data.y) if isinstance(law, SeriesLaw) else (law.log_density(self.data.y), None)
        )
        value = float(np.sum(terms))
        return value if np.isfinite(value) else -np.inf, state

    def loglik(self, free: Array) -> float:
        return self.loglik_at(self.layout.constrain(free))

    def loglik_gradient(self, free: Array) -> tuple[float, Array]:
        values = self.layout.constrain(free)
        value, gradient = self.law(values).log_density_gradient(self.data.y)
        if np.isfinite(value):
            slope = self._pullback(free, values, self.data, gradient)
            if np.isfinite(slope).all():
                return value, slope
        return -np.inf, np.zeros_like(free)

    def log_prior(self, free: Array) -> float:
        """The prior density of the free coordinates, which is zero outside the search box."""
        if not self._inside(free):
            return -np.inf
        value = float(self._log_prior(free)[0])
        return value if np.isfinite(value) else -np.inf

    def log_posterior_gradient(self, free: Array) -> tuple[float, Array]:
        prior, prior_slope = self._log_prior_gradient(free)
        if not (np.isfinite(prior) and self._inside(free)):
            return -np.inf, np.zeros_like(free)
        value, slope = self.loglik_gradient(free)
        return value + float(prior), slope + prior_slope

    def starts(self, rng: np.random.Generator, given: Any = None) -> list[Array]:
        """The model's own starts, or else the user's parameters `given`."""
        starts = (
            self.model.starts(self.data, self.layout, rng) if given is None else [self.layout.read(given)]
        )
        return list(map(self.layout.unconstrain, starts))

    def _inside(self, free: Array) -> bool:
        lower, upper = self.layout.limits
        return bool(((free >= lower) & (free <= upper)).all())

    @cached_property
    def _graph(self) -> LawGraph:
        return LawGraph.of(self.model, self.layout, self.data)

    @cached_property
    def _pullback(self) -> Callable[..., Array]:
        return self._graph.pullback(self.layout)

    @cached_property
    def _log_prior(self) -> Callable[[Array], Sequence[Array]]:
        return log_prior_function(self.layout, jacobian=True, gradient=False)

    @cached_property
    def _log_prior_gradient(self) -> Callable[[Array], Sequence[Array]]:
        return log_prior_function(self.layout, jacobian=True, gradient=True)
