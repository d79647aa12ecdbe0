"""The declaration of a model: its parameters, and a function from them to a law."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, as_floats
from calibrant.inference.data import Data, as_series, refuse_levels, require_variation
from calibrant.inference.laws.base import Law, StateKind
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import TRANSFORMS, Prior

if TYPE_CHECKING:
    import pymc as pm
    from matplotlib.figure import Figure

    from calibrant.inference.fit import Fit
    from calibrant.inference.objective import Objective
    from calibrant.inference.optimise import Optimum

ALWAYS_SHOWN = {"always_shown": True}
"""Metadata for a field that `describe` gives even at its default."""


@dataclass(frozen=True)
class Model(ABC):
    """Subclass as a frozen dataclass whose fields are hashable settings, and write `parameters` and `law`.

    `priors` overrides priors by name, or by a transform of the name such as `"sigma^2"`.
    `fixed` holds parameters at given values, in the MLE and in the posterior alike.
    """

    priors: Mapping[str, Prior] = field(default_factory=dict, kw_only=True, repr=False)
    fixed: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False)

    observes: ClassVar[Literal["returns", "levels", "other"]] = "returns"
    """A loss is minus the sum of future returns, or the fall from the last level."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """The settings behind each name that `--model` takes."""
    meanings: ClassVar[Mapping[str, str]] = {}
    """A few plain words per parameter, for reports."""
    has_hidden_state: ClassVar[bool] = True
    """If not, filtered states only repeat the series, so plots show the one-step forecasts."""
    fewest_observations: ClassVar[int] = 20
    engine: ClassVar[str] = "exact"
    """The default of `cb.mle`."""
    sampler: ClassVar[str] = "auto"
    """The default of `cb.sample`."""

    @abstractmethod
    def parameters(self, data: Data) -> Sequence[Parameter]:
        """The parameters, with default priors and starts scaled to `data`."""

    @abstractmethod
    def law(self, p: Values, covariates: Values) -> Law:
        """The law of the observations, from PyTensor variables by name."""

    def prepare(self, raw: Any) -> Data:
        """Check what the user passed. The default takes one series."""
        data = as_series(raw)
        if self.observes == "returns":
            refuse_levels(data)
        return data

    def check_estimable(self, data: Data) -> None:
        """Refuse data that the likelihood accepts, but that no fit should be made from."""
        require_variation(data, self.fewest_observations)

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        """Where the searches begin: the declared start, and two scattered around it."""
        for p in layout.free:
            if not p.admits(as_floats(p.start)):
                raise InputError(f"{p.name} starts at {p.start}, outside its support, {p.support}.")
        yield layout.start
        for _ in range(2):
            yield layout.constrain(layout.unconstrain(layout.start) + 0.7 * rng.standard_normal(layout.size))

    def search(self, objective: "Objective", starts: list[Array]) -> "Optimum | None":
        """A faster search for this model's maximum, or None for the general one."""
        return None

    def blank(self, n: int) -> Data:
        """Placeholder data for simulating `n` rows."""
        return Data(np.full(n, np.nan), pd.RangeIndex(n))

    def extend(self, data: Data, new: Any) -> Data:
        """`data` followed by later observations."""
        old = data.to_pandas()
        dated = isinstance(new, pd.Series | pd.DataFrame) and isinstance(new.index, pd.DatetimeIndex)
        if dated and isinstance(data.index, pd.DatetimeIndex):
            if len(new) and new.index.min() <= data.index[-1]:
                raise InputError(f"New observations must come after the fit's last date, {data.label(-1)}.")
            return replace(self.prepare(pd.concat([old, new])), name=data.name)
        rows = as_floats(new).reshape(-1, *data.y.shape[1:])
        return replace(self.prepare(np.concatenate([data.given, rows])), name=data.name, details=data.details)

    def remarks(self, fit: "Fit") -> Sequence[str]:
        """What a reader of this fit should be told, in sentences."""
        return ()

    def predict(self, fit: "Fit", inputs: Any, **options: Any) -> pd.DataFrame:
        raise InputError(f"{type(self).__name__} takes no inputs to predict at; use forecast.")

    def plot(self, fit: "Fit") -> "Figure":
        """The first plot to look at. The default shows a series above its smoothed states."""
        from calibrant.plots.series import plot_states

        kind: StateKind = "smoothed" if self.has_hidden_state else "predicted"
        return plot_states(fit.data.to_pandas(), fit.states(kind), kind)

    def to_pymc(self, data: Any) -> "pm.Model":
        """A plain PyMC model whose observed term is this model's likelihood."""
        from calibrant.inference.pymc_model import marginal_model

        return marginal_model(self, self.read(data))

    def read(self, raw: Any) -> Data:
        return raw if isinstance(raw, Data) else self.prepare(raw)

    def layout(self, data: Data) -> Layout:
        """The declared parameters, with the user's priors and fixed values applied."""
        parameters = self.parameters(data)
        declared = {parameter.name: parameter for parameter in parameters}
        if self.priors:
            targets = {form.replace("x", name): (name, form) for name in declared for form in TRANSFORMS}
            for key, prior in self.priors.items():
                name, form = targets.get("".join(key.split()).replace("**", "^"), (key, "x"))
                _require_known(name, declared, "a prior")
                if not isinstance(prior, Prior):
                    raise InputError(
                        f'The prior for {key} must be a cb.Prior, such as cb.Prior("Normal", mu=0, sigma=1).'
                    )
                on = prior.on if form == "x" else form
                declared[name] = replace(declared[name], prior=Prior(prior.family, on=on, **prior.arguments))
        for name in self.fixed:
            _require_known(name, declared, "a fixed value")
        return Layout([declared[p.name] for p in parameters], self.fixed)

    def outline(self, data: Data) -> Layout:
        """A layout good only for reading given parameters. A model may keep one for all data."""
        return self.layout(data)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The fields that decide the model's structure."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in ("priors", "fixed")}

    def describe(self) -> str:
        """The call that makes this model, without its defaults."""
        shown = {
            f.name: getattr(self, f.name)
            for f in fields(self)
            if f.default is MISSING or "always_shown" in f.metadata or getattr(self, f.name) != f.default
        }
        listed = (f"{name}={value!r}" for name, value in shown.items() if name in self.settings or value)
        return f"{type(self).__name__}({', '.join(listed)})"

    def loss_origin(self, data: Data) -> float:
        """What a forecast's outcome is measured from."""
        return float(data.observed[-1]) if self.observes == "levels" else 0.0

    def outcome(self, data: Data, paths: Array) -> Array:
        """The gain over each path of shape (paths, horizon)."""
        return paths[:, -1] - self.loss_origin(data) if self.observes == "levels" else paths.sum(axis=1)


def _require_known(name: str, declared: Mapping[str, Parameter], what: str) -> None:
    if name not in declared:
        raise InputError(
            f"There is {what} for {name!r}, but this model's parameters are {', '.join(declared)}."
        )
