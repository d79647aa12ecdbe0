"""The law of a user's own state-space model, which a particle filter evaluates."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba.core.errors import NumbaError
from scipy import special

from calibrant.errors import InputError
from calibrant.inference import particle_run
from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.kernels import particle_user
from calibrant.inference.kernels.particle_forward import Plan
from calibrant.inference.kernels.particle_program import address
from calibrant.inference.laws.base import Filtered, Gradient, SeriesLaw, StateKind
from calibrant.inference.mixture import Mixture
from calibrant.inference.particle_dynamics import Dynamics, bootstrap, named_entries

REQUIRED = ("initial", "transition", "log_observation")
OPTIONAL = ("log_initial", "log_transition", "observe")

_STATE_VALUES = 1000
_SMOOTHED_PATHS = 100
_SCORES = np.linspace(-3.5, 3.5, 57)
_DRAWS_PER_PARTICLE, _FEWEST_DRAWS = 40, 4000


@dataclass(frozen=True, eq=False)
class Nonlinear(SeriesLaw):
    """`values` holds the parameters end to end, with these `shapes`; `declaration` is the model's class.

    Every output is a Monte Carlo estimate. Its random numbers follow from `seed` and from the values, so it
    repeats exactly, and estimates at different parameters are independent, as particle MCMC needs.
    A state is an equally weighted sample of the last date's particles, entry after entry.
    """

    values: Tensor
    declaration: Any
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    particles: int
    seed: int = 0

    def filter(self, y: Array, start: int = 0, state: Array | None = None) -> Filtered:
        if start == len(y) and state is not None:
            return Filtered(np.empty(0), state)
        plan, size = self._plan(), len(self.declaration.states)
        cloud = particle_run.empty_cloud(size, plan.particles)
        begin = 0 if state is None else start
        if begin and state is not None:
            kept = np.reshape(state, (size, -1))
            copies = np.arange(plan.particles) % kept.shape[1]
            cloud[:, : plan.particles] = np.vstack([kept[:, copies], -np.log(np.bincount(copies))[copies]])
        terms = particle_run.sweep(bootstrap(self, y), plan, range(begin, len(y)), cloud).terms
        count = min(plan.particles, max(_STATE_VALUES // size, 50))
        cumulative = np.cumsum(np.exp(cloud[-1]))
        points = (np.arange(count) + np.random.default_rng([plan.key, len(y)]).random()) / count
        return Filtered(
            terms[start - begin :], cloud[:-1, cumulative.searchsorted(points * cumulative[-1])].ravel()
        )

    def log_density_gradient(self, y: Array) -> tuple[float, Gradient]:
        raise InputError(
            'A particle likelihood has no exact gradient: use engine="particle", or the sampler "pmmh" or '
            '"particle_gibbs".'
        )

    def predictive(self, y: Array, start: int = 0, state: Array | None = None) -> Mixture:
        """Simulated observations, sorted into bins that narrow toward the tails, with a normal for each."""
        state = self.filter(y[:start]).state if state is None else state
        total = max(_DRAWS_PER_PARTICLE * len(state) // len(self.declaration.states), _FEWEST_DRAWS)
        edges = np.unique([0, *(total * special.ndtr(_SCORES)).astype(int), total])
        locs, scales, counts = [], [], np.diff(edges)
        for t in range(start, len(y) + 1):
            rng = np.random.default_rng([self._plan().key, t])
            draws = np.sort(self.simulate_ahead(y[:t], state, 1, total, rng)[:, 0])
            locs.append(np.add.reduceat(draws, edges[:-1]) / counts)
            widths = draws[edges[1:] - 1] - draws[edges[:-1]]
            scales.append(np.minimum(0.5 * widths, np.gradient(locs[-1])) + 1e-9 * draws.std() + 1e-300)
            state = self.filter(y[: t + 1], t, state).state
        return Mixture(np.tile(counts / total, (len(locs), 1)), np.array(locs), np.array(scales))

    def simulate(self, n: int, rng: np.random.Generator) -> Array:
        return self.simulate_ahead(np.empty(0), np.zeros(len(self.declaration.states)), n, 1, rng)[0]

    def simulate_ahead(
        self, y: Array, state: Array, horizon: int, paths: int, rng: np.random.Generator
    ) -> Array:
        model = self.declaration
        if not hasattr(model, "observe"):
            raise InputError(f"{model.__name__} needs an `observe` function to simulate or forecast.")
        sample, kept = self.routine("sample"), state.reshape(len(model.states), -1)
        cloud = kept.take(rng.integers(kept.shape[1], size=paths), axis=1)
        latest, future = np.full(paths, y[-1] if len(y) else np.nan), np.empty((paths, horizon))
        for step in range(horizon):
            noise = rng.standard_normal((model.state_noises() + model.observation_noises, paths))
            sample(self.values, np.empty((0, 0)), len(y) + step, cloud, noise, latest)
            future[:, step] = latest
        return future

    def reveal(self, state: Array, rng: np.random.Generator) -> Array:
        return rng.choice(state.reshape(len(self.declaration.states), -1), axis=1)

    def states(self, y: Array, kind: StateKind) -> dict[str, Array]:
        dynamics = bootstrap(self, y)
        return particle_run.summaries(dynamics, self._plan(), kind, special.ndtr(_SCORES), _SMOOTHED_PATHS)

    @classmethod
    def pool_states(cls, draws: Iterable[dict[str, Array]], level: float) -> dict[str, Array]:
        """Bands are the draws' mean quantiles, widened for the spread between the draws."""
        means: dict[str, Any] = {}
        between: dict[str, Any] = {}
        for count, draw in enumerate(draws, 1):
            for name, summary in draw.items():
                row = np.column_stack([summary, summary[:, 1] ** 2])
                step = row - means.get(name, 0.0)
                means[name] = means.get(name, 0.0) + step / count
                between[name] = (between.get(name, 0.0) + step[:, 0] ** 2 / count) * (count - 1) / count
        ends = special.ndtri(0.5 + level / 2) * np.array([-1, 1])
        shares = np.array([np.interp(ends, _SCORES, unit) for unit in np.eye(len(_SCORES))])
        columns: dict[str, Array] = {}
        for name, pooled in means.items():
            mean, typical_sd, sd = (
                pooled[:, :1],
                pooled[:, 1:2],
                np.sqrt(pooled[:, -1] + between[name])[:, None],
            )
            band = mean + (pooled[:, 2:-1] @ shares - mean) * sd / np.maximum(typical_sd, 1e-300)
            columns |= particle_run.band_columns(name, np.hstack([mean, sd, band]))
        return columns

    def draw_path(self, y: Array, rng: np.random.Generator) -> Array:
        plan = self._plan()._replace(key=particle_run.new_key(rng))
        path = particle_run.backward_paths(bootstrap(self, y), plan, 1, plan.key ^ 1)[0]
        return path[:, 0] if path.shape[1] == 1 else path

    def routine(self, name: str) -> Any:
        """One of the model's routines, compiled."""
        try:
            routine = _routines(self.declaration, self.shapes)[name]
            address(routine)
        except NumbaError as error:
            raise InputError(
                f"Numba cannot compile the functions of {self.declaration.__name__}: {error}"
            ) from error
        return routine

    def _plan(self) -> Plan:
        return particle_run.plan_for(self.particles, key_of(self.values, self.seed))


def key_of(values: Array, seed: int) -> int:
    """A key for the filter's random numbers that differs with the parameters and with the seed."""
    digest = hashlib.blake2b(values.tobytes(), digest_size=8, key=str(seed).encode()).digest()
    return int.from_bytes(digest) >> 1


@cache
def _routines(model: Any, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> dict[str, Any]:
    functions = {name: getattr(model, name) for name in REQUIRED + OPTIONAL if hasattr(model, name)}
    sizes = (len(model.states), model.state_noises(), model.observation_noises)
    return particle_user.routines(functions, dict(shapes), *sizes)


@bootstrap.register
def _(law: Nonlinear, y: Array) -> Dynamics:
    model = law.declaration
    linked = hasattr(model, "log_initial") and hasattr(model, "log_transition")
    return Dynamics(
        law.values,
        np.array(y)[:, None],
        len(y),
        size=len(model.states),
        normals=model.state_noises(),
        move=law.routine("move"),
        weigh=law.routine("weigh"),
        link=law.routine("link") if linked else None,
        report=named_entries(model.states),
    )
