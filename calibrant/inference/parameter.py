"""Parameters, and their layout as one vector of free coordinates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Tensor, as_floats
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Shape, Support

type Values = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Parameter:
    """A named unknown: `origin + unit * x`, with x in `support`. Its shape is that of `start`.

    `unit` and `origin` come from the data, so that searches and samplers take the same steps in any
    unit. `axes` names an array's axes and labels their entries.
    """

    name: str
    support: Support
    prior: Prior
    start: Any
    unit: Any = 1.0
    origin: Any = 0.0
    axes: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.support, Support) and isinstance(self.prior, Prior)):
            raise InputError(
                f"The parameter {self.name} needs a support and then a prior, such as "
                'cb.supports.Positive() and cb.Prior("HalfNormal", sigma=1).'
            )

    @cached_property
    def shape(self) -> Shape:
        return np.shape(self.start)

    @cached_property
    def free_shape(self) -> Shape:
        return self.support.free_shape(self.shape)

    @cached_property
    def coords(self) -> Mapping[str, Sequence[Any]]:
        return self.axes or {f"{self.name}_dim_{axis}": range(size) for axis, size in enumerate(self.shape)}

    @cached_property
    def labels(self) -> list[str]:
        """A name per entry, as ArviZ prints them: `transition[0, 1]`."""
        if not self.shape:
            return [self.name]
        axes = list(self.coords.values())
        entries = (zip(axes, index, strict=True) for index in np.ndindex(self.shape))
        return [f"{self.name}[{', '.join(str(axis[i]) for axis, i in entry)}]" for entry in entries]

    def constrain(self, free: Tensor) -> Tensor:
        return self.origin + self.unit * self.support.constrain(free)

    def unconstrain(self, value: Tensor) -> Tensor:
        return self.support.unconstrain((value - self.origin) / self.unit)

    def admits(self, value: Array) -> bool:
        return bool(np.isfinite(value).all() and self.support.contains((value - self.origin) / self.unit))

    def check(self, given: Any) -> Array:
        """`given` as an array of this parameter's shape, if the likelihood is defined there."""
        value = as_floats(given, self.name)
        if value.shape != self.shape:
            if value.size != 1:
                raise InputError(f"{self.name} must have shape {self.shape}, not {value.shape}.")
            value = np.full(self.shape, value.item())
        if not self.admits(value):
            raise InputError(f"{self.name} = {value} lies outside its support, {self.support}.")
        return value


class Layout:
    """The free parameters end to end as one vector, with the fixed ones set aside."""

    def __init__(self, parameters: Sequence[Parameter], fixed: Mapping[str, Any]) -> None:
        self.parameters = tuple(parameters)
        if len({p.name for p in parameters}) < len(parameters):
            names = [p.name for p in parameters]
            raise InputError(f"More than one parameter is named {max(names, key=names.count)!r}.")
        self.fixed = {p.name: p.check(fixed[p.name]) for p in parameters if p.name in fixed}
        self.free = tuple(p for p in parameters if p.name not in fixed)
        self.slices: dict[str, slice] = {}
        self.size = 0
        for parameter in self.free:
            self.slices[parameter.name] = slice(self.size, self.size + prod(parameter.free_shape))
            self.size += prod(parameter.free_shape)

    @cached_property
    def labels(self) -> list[str]:
        return [label for parameter in self.parameters for label in parameter.labels]

    @property
    def start(self) -> Values:
        """Each parameter's declared start."""
        return {p.name: p.start for p in self.parameters}

    @cached_property
    def is_free(self) -> Array:
        """Per label, whether it is estimated."""
        return np.array([p.name not in self.fixed for p in self.parameters for _ in p.labels], dtype=bool)

    @cached_property
    def limits(self) -> Array:
        """The search box: lower and upper ends, shape (2, size)."""
        box = np.empty((2, self.size))
        for p in self.free:
            for side, end in enumerate(p.support.search_limits(p.free_shape)):
                box[side, self.slices[p.name]] = np.ravel(end)
        return box

    def constrain(self, free: Array) -> Values:
        """Every parameter's value at free coordinates of shape (..., size)."""
        batch = free.shape[:-1]
        values = {}
        for p in self.parameters:
            if p.name in self.fixed:
                values[p.name] = np.tile(self.fixed[p.name], batch + (1,) * len(p.shape))
            else:
                values[p.name] = p.constrain(free[..., self.slices[p.name]].reshape(batch + p.free_shape))
        return values

    def unconstrain(self, values: Values, batch: Shape = ()) -> Array:
        """The inverse of `constrain`, kept inside the search box."""
        free = np.empty((*batch, self.size))
        with np.errstate(divide="ignore", invalid="ignore"):
            for p in self.free:
                free[..., self.slices[p.name]] = np.reshape(
                    p.unconstrain(np.asarray(values[p.name])), (*batch, -1)
                )
        return np.fmin(np.fmax(free, self.limits[0]), self.limits[1])

    def flatten(self, values: Values, batch: Shape = ()) -> Array:
        """Values as an array of shape (*batch, labels)."""
        return np.concatenate([np.reshape(values[p.name], (*batch, -1)) for p in self.parameters], axis=-1)

    def read(self, given: Any) -> Values:
        """Checked values from a user's mapping or Series, by name (`sigma`) or by label (`sigma[0]`)."""
        if not hasattr(given, "items"):
            raise InputError("Parameters must be a dict or a Series, by name.")
        unread = dict(given.items())
        values, missing = {}, []
        for p in self.parameters:
            if p.name in unread:
                values[p.name] = p.check(unread.pop(p.name))
            elif all(label in unread for label in p.labels):
                values[p.name] = p.check(np.reshape([unread.pop(label) for label in p.labels], p.shape))
            elif p.name in self.fixed:
                values[p.name] = self.fixed[p.name]
            else:
                missing.append(p.name)
        if missing or unread:
            problem = (
                f"has no parameter {', '.join(map(str, unread))}" if unread else f"needs {', '.join(missing)}"
            )
            raise InputError(
                f"This model {problem}; its parameters are {', '.join(p.name for p in self.parameters)}."
            )
        return values
