"""A law as the particle engine sees it: routines, their numbers, and what to report of a state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.kernels.particle_program import Program, address

PROPOSALS = ("bootstrap", "guided")


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`kernels/particle_program.py` describes the routines. `link` is None where steps have no density."""

    constants: Array
    table: Array
    dates: int
    size: int
    normals: int
    move: Any
    weigh: Any
    link: Any
    report: Callable[[Array], dict[str, Array]]
    """Named quantities, from states whose first axis runs over the state's entries."""
    forks: int = 0
    flat_dates: int = 0
    """How many first dates leave a state with a flat prior, and so with no particles."""
    first_prediction: int = 0
    """The first date on which the moved cloud has not yet seen that date's observation."""

    def program(self, linked: bool = False) -> Program:
        if linked and self.link is None:
            raise InputError(
                "Smoothing and particle Gibbs need the density of the state's steps, and this model has "
                "none: its state noise is singular, its observations are exact, or it lacks log_initial "
                "and log_transition."
            )
        routines = (address(self.move), address(self.weigh), address(self.link) if linked else 0)
        return Program(self.constants, self.table, self.size, self.normals, self.forks, *routines)


def named_entries(names: tuple[str, ...]) -> Callable[[Array], dict[str, Array]]:
    return lambda states: dict(zip(names, states, strict=False))


@singledispatch
def bootstrap(law: Any, y: Array) -> Dynamics:
    """Particles that move by the model's own transition."""
    raise InputError(
        "Particle methods serve stochastic volatility, linear Gaussian models and a cb.NonlinearModel; "
        "this model's likelihood is exact without them."
    )


@singledispatch
def guided(law: Any, y: Array, pilot: Array | None = None) -> Dynamics:
    """Particles twisted toward the observations, later ones included. Only their likelihood has a meaning.

    Given a `pilot` from `find_pilot` at nearby parameters, the twist is quicker, and smooth in them.
    """
    bootstrap(law, y)
    raise InputError(
        'The guided filter needs stochastic volatility or a linear Gaussian model; use "bootstrap".'
    )


@singledispatch
def find_pilot(law: Any, y: Array) -> Array | None:
    """Each date's rough mean and sd of the state given all the data, or None for a law that needs none."""
    return None


@singledispatch
def find_guide(law: Any, y: Array, pilot: Array | None = None) -> Array | None:
    """The twisted filter's table, or None for a law that needs none."""
    return None


@singledispatch
def steadily_guided(law: Any, y: Array, guide: Array | None) -> Dynamics:
    """`guided`, but holding one `guide` for all parameters, so that only the law moves the likelihood."""
    return guided(law, y)


@singledispatch
def smoothing(law: Any, y: Array) -> Dynamics:
    """Particles to sample paths from, with the state in their first entries."""
    return bootstrap(law, y)
