"""A surrogate's inputs: their bounds, and the map to the cube [-1, 1] in which it is fitted."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from calibrant.errors import InputError, check_choice
from calibrant.inference.arrays import Array, Tensor, as_floats

MOST_INPUTS = 12
_WIDE = 7.5
"""An input whose bounds are this far apart, in ratio, is fitted by its root, as suits variance and time."""


class Warp(NamedTuple):
    """A rising map of an input, with its first two derivatives. `forward` takes tensors too."""

    forward: Callable[[Tensor], Tensor]
    inverse: Callable[[Array], Array]
    slope: Callable[[Array], Any]
    bend: Callable[[Array], Any]


WARPS = {
    "linear": Warp(lambda x: x, lambda t: t, lambda x: 1.0, lambda x: 0.0),
    "sqrt": Warp(np.sqrt, np.square, lambda x: 0.5 * x**-0.5, lambda x: -0.25 * x**-1.5),
    "log": Warp(np.log, np.exp, lambda x: 1 / x, lambda x: -(x**-2.0)),
}


def common_shape(inputs: Mapping[str, Any]) -> tuple[int, ...]:
    """The shape that named scalars and arrays broadcast to."""
    try:
        return np.broadcast_shapes(*map(np.shape, inputs.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {np.shape(value)}" for name, value in inputs.items())
        raise InputError(f"The inputs' shapes do not broadcast together: {shapes}.") from None


class Axis:
    """One input. Its cube coordinate is `(warp(x) - centre) / radius`."""

    def __init__(self, name: str, bounds: Any, scale: str | None) -> None:
        ends = as_floats(bounds, f"The bounds of {name}")
        if ends.shape != (2,) or not (np.isfinite(ends).all() and ends[0] < ends[1]):
            raise InputError(f"The bounds of {name} must be two finite numbers, lower first, not {bounds!r}.")
        if scale is None:
            scale = "sqrt" if 0 < _WIDE * ends[0] <= ends[1] else "linear"
        check_choice(f"The scale of {name}", scale, WARPS)
        if scale != "linear" and ends[0] <= 0:
            raise InputError(f"A {scale} scale needs a lower bound above zero, and {name} has {ends[0]:g}.")
        self.name, self.scale, self.warp = name, scale, WARPS[scale]
        self.lower, self.upper = ends.tolist()
        low, high = self.warp.forward(ends).tolist()
        self.centre, self.radius = (low + high) / 2, (high - low) / 2
        # Arithmetic such as 2.0 - 1.8 may miss a bound by a rounding error.
        self.least, self.most = self.lower - 1e-12 * abs(self.lower), self.upper + 1e-12 * abs(self.upper)

    def to_cube(self, x: Tensor) -> Tensor:
        return (self.warp.forward(x) - self.centre) * (1 / self.radius)

    def from_cube(self, z: Array) -> Array:
        inner = np.clip(self.warp.inverse(self.centre + self.radius * z), self.lower, self.upper)
        return np.where(z <= -1, self.lower, np.where(z >= 1, self.upper, inner))

    def slope(self, x: Array) -> Any:
        return self.warp.slope(x) / self.radius

    def bend(self, x: Array) -> Any:
        return self.warp.bend(x) / self.radius


class Domain:
    """The box of inputs. Points are arrays of shape (points, inputs)."""

    def __init__(self, bounds: Mapping[str, Any], scales: Mapping[str, str] | None = None) -> None:
        if not isinstance(bounds, Mapping) or not all(isinstance(name, str) for name in bounds):
            raise InputError('bounds must give each input a range by name, such as {"spot": (50, 150)}.')
        if not 1 <= len(bounds) <= MOST_INPUTS:
            raise InputError(f"A surrogate takes from 1 to {MOST_INPUTS} inputs, not {len(bounds)}.")
        self.names, scales = tuple(bounds), scales or {}
        for name in scales:
            self.position(name)
        self.axes = tuple(Axis(name, bounds[name], scales.get(name)) for name in bounds)

    def __len__(self) -> int:
        return len(self.axes)

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        return {axis.name: (axis.lower, axis.upper) for axis in self.axes}

    @property
    def scales(self) -> dict[str, str]:
        return {axis.name: axis.scale for axis in self.axes}

    def position(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"The surrogate has no input {name!r}; its inputs are {', '.join(self.names)}.")
        return self.names.index(name)

    def in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
        for name in inputs:
            self.position(name)
        if missing := [name for name in self.names if name not in inputs]:
            raise InputError(f"The surrogate needs a value for {', '.join(missing)}.")
        return [inputs[name] for name in self.names]

    def read(self, inputs: Mapping[str, Any]) -> tuple[Array, tuple[int, ...]]:
        """Scalars or arrays by name as points, with the shape that they broadcast to."""
        columns = [as_floats(*pair) for pair in zip(self.in_order(inputs), self.names, strict=True)]
        shape = common_shape(dict(zip(self.names, columns, strict=True)))
        points = np.empty((*shape, len(self)))
        for position, column in enumerate(columns):
            if not np.isfinite(column).all():
                raise InputError(f"{self.names[position]} must be finite, and holds NaN or infinity.")
            points[..., position] = column
        return points.reshape(math.prod(shape), len(self)), shape

    def one_inside(self, inputs: Mapping[str, Any]) -> Array | None:
        """The cube point of plain numbers within the bounds, or None. It skips the cost of `read`."""
        if len(inputs) != len(self.axes):
            return None
        cube = []
        for axis in self.axes:
            x = inputs.get(axis.name)
            if not (isinstance(x, float | int) and axis.least <= x <= axis.most):
                return None
            cube.append(axis.to_cube(x))
        return np.array([cube])

    def outside(self, points: Array) -> Array:
        beyond = np.zeros(len(points), dtype=bool)
        for axis, x in zip(self.axes, points.T, strict=True):
            beyond |= (x < axis.least) | (x > axis.most)
        return beyond

    def nearest(self, points: Array) -> Array:
        return np.clip(points, *np.transpose(list(self.bounds.values())))

    def to_cube(self, points: Array) -> Array:
        return np.stack([axis.to_cube(x) for axis, x in zip(self.axes, points.T, strict=True)], axis=1)

    def from_cube(self, cube: Array) -> Array:
        return np.stack([axis.from_cube(z) for axis, z in zip(self.axes, cube.T, strict=True)], axis=1)

    def describe_outside(self, points: Array) -> str:
        """A sentence on the first of `points`, which all lie outside."""
        axis, x = next(
            (a, x) for a, x in zip(self.axes, points[0], strict=True) if not a.least <= x <= a.most
        )
        others = f" ({len(points):,} points lie outside)" if len(points) > 1 else ""
        return f"{axis.name} = {x:.10g} is outside the bounds, {axis.lower:g} to {axis.upper:g}{others}"
