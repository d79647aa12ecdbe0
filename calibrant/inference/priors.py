"""Priors as printable data: a PyMC distribution's name and arguments, on a parameter or a transform."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calibrant.errors import InputError, check_choice
from calibrant.inference.arrays import Tensor, as_floats
from calibrant.inference.supports import namespace


class Transform(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    inverse: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]


TRANSFORMS = {
    "x": Transform(lambda x: x, lambda t: t, lambda x: 1.0),
    "x^2": Transform(lambda x: x**2, lambda t: t**0.5, lambda x: 2 * x),
    "1/x": Transform(lambda x: 1 / x, lambda t: 1 / t, lambda x: x**-2),
    "1/x^2": Transform(lambda x: x**-2, lambda t: t**-0.5, lambda x: 2 * x**-3),
    "log(x)": Transform(lambda x: namespace(x).log(x), lambda t: namespace(t).exp(t), lambda x: 1 / x),
    "(x+1)/2": Transform(lambda x: (x + 1) / 2, lambda t: 2 * t - 1, lambda x: 0.5),
    "x-2": Transform(lambda x: x - 2, lambda t: t + 2, lambda x: 1.0),
}


@dataclass(frozen=True, init=False)
class Prior:
    """`Prior("InverseGamma", alpha=2.5, beta=0.025)`: any continuous PyMC distribution, by keyword.

    `on` names the transform that has this distribution, with x for the parameter. The key of an override
    does the same: `priors={"sigma^2": ...}`. A prior wider than its parameter's support is cut to it.
    """

    family: str
    arguments: dict[str, Any]
    on: str

    def __init__(self, family: str, *, on: str = "x", **arguments: Any) -> None:
        check_choice("A prior's transform", on, TRANSFORMS)
        for name, value in arguments.items():
            as_floats(value, f"The prior's {name}")
        object.__setattr__(self, "family", family)
        object.__setattr__(self, "arguments", arguments)
        object.__setattr__(self, "on", on)

    def __repr__(self) -> str:
        shown = (f"{name}={_abbreviate(value)}" for name, value in self.arguments.items())
        return f"{self.family}({', '.join(shown)})"

    def describe(self, name: str) -> str:
        return f"{self.on.replace('x', name)} ~ {self}"

    def distribution(self, arguments: Mapping[str, Tensor] | None = None, **options: Any) -> Tensor:
        """The unnamed PyMC variable of the transformed parameter."""
        import pymc as pm

        family: Any = getattr(pm, self.family, None)
        # A few, such as ChiSquared, are plain classes in the module of the others.
        related = getattr(family, "__module__", "") == pm.Normal.__module__ and hasattr(family, "dist")
        if not related and pm.distributions.Continuous not in getattr(family, "__mro__", ()):
            raise InputError(f"{self.family!r} is not the name of a continuous PyMC distribution.")
        # PyMC passes over a keyword that it does not know.
        known = [
            p.name
            for p in inspect.signature(family.dist).parameters.values()
            if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        ]
        for name in self.arguments:
            check_choice(f"An argument of {self.family}", name, known)
        try:
            return family.dist(**(self.arguments if arguments is None else arguments), **options)
        except (TypeError, ValueError) as error:
            raise InputError(f"PyMC does not accept the prior {self}: {error}") from error

    def log_density(self, value: Tensor, arguments: Mapping[str, Tensor] | None = None) -> Tensor:
        """The symbolic log-density of the parameter itself."""
        import pymc as pm
        import pytensor.tensor as pt

        transform, distribution = TRANSFORMS[self.on], self.distribution(arguments)
        sizes = zip(distribution.type.shape[::-1], value.type.shape[::-1], strict=False)
        if distribution.ndim > value.ndim or any(own not in (1, None, size) and size for own, size in sizes):
            raise InputError(f"The arguments of the prior {self} do not fit its parameter's shape.")
        terms = pm.logp(distribution, transform.forward(value), warn_rvs=False)
        return terms if self.on == "x" else terms + pt.log(abs(transform.slope(value)))


def _abbreviate(value: Any) -> str:
    return np.array2string(
        np.asarray(value, float), formatter={"all": "{:.4g}".format}, separator=", ", threshold=9
    )
