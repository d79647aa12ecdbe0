"""A state-space model of the user's own: nonlinear, non-Gaussian, and with a vector state if need be."""

from dataclasses import dataclass, field
from typing import ClassVar

import pytensor.tensor as pt

from calibrant.errors import InputError, check_count
from calibrant.inference.laws.nonlinear import REQUIRED, Nonlinear
from calibrant.inference.model import Model
from calibrant.inference.parameter import Values
from calibrant.inference.particle_run import MOST_PARTICLES


@dataclass(frozen=True)
class NonlinearModel(Model):
    """Subclass, name the `states`, and write `parameters` and these static functions of one particle:

        initial(p, noise)                         the first state
        transition(p, x, noise, t, y)             the state on date t, after state x and observation y
        log_observation(p, x, y, t)               log p(y | x) on date t

    and, to smooth and for particle Gibbs, and to simulate and forecast:

        log_initial(p, x)
        log_transition(p, x, following, t, y)     the log-density of the step that `transition` draws
        observe(p, x, noise, t)                   an observation

    `p` holds the parameters by name, and `noise` standard normals. A state or noise with one entry is a
    float, and otherwise a tuple. A function may leave out trailing arguments. Numba compiles them all.
    """

    particles: int = field(default=1000, kw_only=True)
    """For `cb.loglik`, and for a fit's states and forecasts."""

    states: ClassVar[tuple[str, ...]] = ("state",)
    noises: ClassVar[int | None] = None
    """How many normals `initial` and `transition` take; by default, one per state."""
    observation_noises: ClassVar[int] = 1
    engine: ClassVar[str] = "particle"
    sampler: ClassVar[str] = "pmmh"

    def __post_init__(self) -> None:
        check_count("particles", self.particles, 1, MOST_PARTICLES)
        if isinstance(self.states, str):
            raise InputError(f'states must be a tuple of names, such as ("{self.states}",).')
        check_count("The number of states", len(self.states), 1, 100)
        check_count("noises", self.state_noises(), 1, 100)
        check_count("observation_noises", self.observation_noises, 1, 100)
        if absent := [name for name in REQUIRED if not hasattr(self, name)]:
            raise InputError(f"{type(self).__name__} must define {' and '.join(absent)}.")

    @classmethod
    def state_noises(cls) -> int:
        return len(cls.states) if cls.noises is None else cls.noises

    def law(self, p: Values, covariates: Values) -> Nonlinear:
        shapes = tuple((name, value.type.shape) for name, value in p.items())
        return Nonlinear(
            pt.concatenate([value.ravel() for value in p.values()]), type(self), shapes, self.particles
        )
