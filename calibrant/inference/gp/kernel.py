"""Kernels as structure, combined with + and *. Their numbers are a model's parameters.

A product of sums is multiplied out. Each term then has one amplitude, and each kernel as written has a
length scale per column, which the terms that it appears in share.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pytensor.tensor as pt

from calibrant.errors import InputError, check_choice
from calibrant.inference.arrays import Array, Tensor, as_floats
from calibrant.inference.codec import Storable
from calibrant.inference.gp.covariance import Covariance, Terms
from calibrant.inference.kernels import gp_covariance as core
from calibrant.inference.parameter import Parameter
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Positive

MOST_TERMS = 64


class Slot(NamedTuple):
    """One named hyperparameter: its role, the columns that it has an entry for, and its places in theta."""

    name: str
    role: str
    columns: tuple[int, ...]
    places: range


class Plan(NamedTuple):
    """A kernel laid out for a number of columns. `curved` and `regressors` split `terms` in two."""

    slots: tuple[Slot, ...]
    size: int
    terms: Terms
    curved: Terms
    regressors: Array


@dataclass(frozen=True)
class Kernel(Storable):
    """The form of a covariance function. `theta` is its hyperparameters, in the order of `names`."""

    def __add__(self, other: "Kernel") -> "Kernel":
        return KernelSum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return KernelProduct(self, other) if isinstance(other, Kernel) else NotImplemented

    def expand(self) -> tuple[list["Basic"], list[list[int]]]:
        """The basic kernels from left to right, and for each term the positions of its factors."""
        raise NotImplementedError

    @cached_property
    def names(self) -> tuple[str, ...]:
        named = (column for leaf in self.expand()[0] for column in leaf.columns or ())
        return tuple(slot.name for slot in self.plan(1 + max(named, default=0)).slots)

    def plan(self, columns: int) -> Plan:
        return _plan(self, columns)

    def pack(self, values: Mapping[str, Any]) -> Tensor:
        """theta from numbers or PyTensor variables by name."""
        if missing := [name for name in self.names if name not in values]:
            raise InputError(f"The kernel {self} needs {', '.join(missing)}.")
        parts = [values[name] for name in self.names]
        if any(isinstance(part, pt.TensorVariable) for part in parts):
            return pt.concatenate([pt.as_tensor(part).astype(float).ravel() for part in parts])
        return np.concatenate([as_floats(part, "A hyperparameter").ravel() for part in parts])

    def unpack(self, theta: Array, columns: int) -> dict[str, Any]:
        return {slot.name: theta[slot.places].squeeze()[()] for slot in self.plan(columns).slots}

    def at(self, theta: Array, columns: int) -> Covariance:
        return Covariance(self.plan(columns).terms, as_floats(theta))

    def units(self, inputs: Array, scale: float) -> Array:
        """A typical size for each entry of theta, given the inputs and the sd of the outputs."""
        spread = column_spread(inputs)
        return np.concatenate(
            [
                spread[list(slot.columns)]
                if slot.role in ("length", "period")
                else np.full(len(slot.places), scale if slot.role == "amplitude" else 1.0)
                for slot in self.plan(inputs.shape[1]).slots
            ]
        )

    def parameters(self, inputs: Array, scale: float, labels: Sequence[Any] | None = None) -> list[Parameter]:
        """Each hyperparameter, with a log-normal prior around its unit. `labels` name the columns."""
        columns = inputs.shape[1]
        units, parameters = self.unpack(self.units(inputs, scale), columns), []
        for slot in self.plan(columns).slots:
            unit, entries = units[slot.name], [labels[c] if labels else c for c in slot.columns]
            axis = "input" if slot.columns == tuple(range(columns)) else f"{slot.name}_input"
            prior = Prior("LogNormal", mu=np.log(unit), sigma=1.5)
            axes = {axis: entries} if np.ndim(unit) else {}
            parameters.append(Parameter(slot.name, Positive(), prior, unit, unit=unit, axes=axes))
        return parameters


@dataclass(frozen=True, repr=False)
class Basic(Kernel):
    """A kernel on the input `columns`, by position; on all of them by default."""

    columns: tuple[int, ...] | None = field(default=None, kw_only=True)

    roles: ClassVar[Mapping[str, str]] = {"length_scale": "length"}

    def __post_init__(self) -> None:
        if self.columns is not None:
            columns = tuple(np.ravel(self.columns).tolist())
            whole = all(isinstance(column, Integral) and int(column) >= 0 for column in columns)
            if not (columns and whole and len(set(columns)) == len(columns)):
                raise InputError(
                    f"A kernel's columns must be distinct positions from 0, not {self.columns!r}."
                )
            object.__setattr__(self, "columns", columns)

    @property
    def kind(self) -> int:
        return getattr(core, type(self).__name__.upper())

    def expand(self) -> tuple[list["Basic"], list[list[int]]]:
        return [self], [[0]]

    def __repr__(self) -> str:
        shown = [f"{name}={value}" for name in ("nu", "columns") if (value := getattr(self, name, None))]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class RBF(Basic):
    """exp(-r^2 / 2), where r^2 = sum(((x - z) / length_scale)^2)."""


@dataclass(frozen=True, repr=False)
class Matern(Basic):
    """Matern in the same r as RBF. Its paths have no derivative at nu = 0.5, one at 1.5 and two at 2.5."""

    nu: float = 2.5

    def __post_init__(self) -> None:
        check_choice("nu", self.nu, (0.5, 1.5, 2.5))
        super().__post_init__()

    @property
    def kind(self) -> int:
        return core.MATERN_12 + int(self.nu)


@dataclass(frozen=True, repr=False)
class Periodic(Basic):
    """exp(-2 sum(sin^2(pi (x - z) / period) / length_scale^2)). This length scale has no unit."""

    roles: ClassVar[Mapping[str, str]] = {"length_scale": "shape", "period": "period"}


@dataclass(frozen=True, repr=False)
class Linear(Basic):
    """1 + sum(x z / length_scale^2): a random intercept, and a random slope per column."""


@dataclass(frozen=True, repr=False)
class KernelSum(Kernel):
    left: Kernel
    right: Kernel

    def expand(self) -> tuple[list[Basic], list[list[int]]]:
        leaves, left, right = _expand_both(self.left, self.right)
        return leaves, left + right

    def __repr__(self) -> str:
        return f"{self.left} + {self.right}"


@dataclass(frozen=True, repr=False)
class KernelProduct(Kernel):
    left: Kernel
    right: Kernel

    def expand(self) -> tuple[list[Basic], list[list[int]]]:
        leaves, left, right = _expand_both(self.left, self.right)
        if len(left) * len(right) > MOST_TERMS:
            raise InputError(f"The kernel multiplies out to more than {MOST_TERMS} terms.")
        return leaves, [first + second for first in left for second in right]

    def __repr__(self) -> str:
        return " * ".join(f"({k})" if isinstance(k, KernelSum) else str(k) for k in (self.left, self.right))


NAMED = {
    "rbf": RBF(),
    "matern12": Matern(0.5),
    "matern32": Matern(1.5),
    "matern52": Matern(2.5),
    "periodic": Periodic(),
    "linear": Linear(),
}


def as_kernel(kernel: Kernel | str) -> Kernel:
    """A kernel, from itself or from names joined by + and *, such as "linear + rbf * periodic"."""
    if isinstance(kernel, Kernel):
        return kernel
    for sign, combine in (("+", KernelSum), ("*", KernelProduct)):
        if isinstance(kernel, str) and sign in kernel:
            return combine(*map(as_kernel, kernel.rsplit(sign, 1)))
    name = kernel.strip().lower() if isinstance(kernel, str) else kernel
    check_choice("A kernel's name", name, NAMED)
    return NAMED[name]


def column_spread(inputs: Array) -> Array:
    """Each column's sd; for a constant column, its size. Never zero."""
    columns = np.ascontiguousarray(inputs.T)
    size, spread = np.abs(columns).max(axis=1), columns.std(axis=1)
    return np.where(spread > 1e-14 * size, spread, np.where(size > 0, size, 1.0))


def _expand_both(left: Kernel, right: Kernel) -> tuple[list[Basic], list[list[int]], list[list[int]]]:
    (first, first_terms), (second, second_terms) = left.expand(), right.expand()
    return first + second, first_terms, [[len(first) + leaf for leaf in term] for term in second_terms]


def _prefixes(leaves: Sequence[Basic]) -> list[str]:
    """`rbf_`, or `rbf1_` and `rbf2_`, or nothing for a kernel that stands alone."""
    kinds = [type(leaf).__name__.lower() for leaf in leaves]
    numbered = [
        f"{kind}{kinds[: i + 1].count(kind) if kinds.count(kind) > 1 else ''}_"
        for i, kind in enumerate(kinds)
    ]
    return numbered if len(leaves) > 1 else [""]


@lru_cache(256)
def _plan(kernel: Kernel, columns: int) -> Plan:
    leaves, terms = kernel.expand()
    prefixes, size = _prefixes(leaves), len(terms)
    term_names = ["".join(prefixes[leaf] for leaf in term) if size > 1 else "" for term in terms]
    slots = [Slot(f"{name}amplitude", "amplitude", (), range(i, i + 1)) for i, name in enumerate(term_names)]
    places = np.full((len(leaves), 2, columns), -1)
    for leaf, prefix, own in zip(leaves, prefixes, places, strict=True):
        used = leaf.columns or tuple(range(columns))
        if max(used) >= columns:
            raise InputError(f"The kernel {leaf} reads column {max(used)}, but the inputs have {columns}.")
        for row, (name, role) in zip(own, leaf.roles.items(), strict=False):
            slots.append(Slot(prefix + name, role, used, range(size, size + len(used))))
            row[list(used)] = slots[-1].places
            size += len(used)
    rows = [[leaves[leaf].kind, i, *places[leaf].ravel()] for i, term in enumerate(terms) for leaf in term]
    whole = Terms(np.array(rows, dtype=np.int64))
    return Plan(tuple(slots), size, whole, *whole.split_trend())
