"""Each law as the particle engine sees it: routines, their numbers, and what to report of a state."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

import numpy as np
from scipy import special

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.kernels import particle_linear, particle_volatility
from calibrant.inference.kernels.particle_guide import chain_moments, fit_guide
from calibrant.inference.kernels.particle_program import Program, address
from calibrant.inference.kernels.particle_volatility import CHI_REACH, QUANTILE_TERMS
from calibrant.inference.laws.latent_volatility import LatentVolatility
from calibrant.inference.laws.linear_gaussian import LinearGaussian

PROPOSALS = ("bootstrap", "guided")

_MOST_GUIDE_PASSES = 40
_POINTS = np.polynomial.chebyshev.chebpts1(QUANTILE_TERMS)
_INTERPOLATE = np.linalg.inv(np.vander(_POINTS, increasing=True))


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


@bootstrap.register
def _(law: LatentVolatility, y: Array) -> Dynamics:
    student = math.isfinite(law.nu)
    log_height, quantile = -0.5 * math.log(2 * math.pi), np.zeros(QUANTILE_TERMS)
    if student:
        log_height = -special.betaln(law.nu / 2, 0.5) - 0.5 * np.log(law.nu - 2)
        chances = special.ndtr(CHI_REACH * _POINTS)
        quantile = _INTERPOLATE @ np.sqrt(2 * special.gammaincinv((law.nu + 1) / 2, chances))
    fields = [getattr(law, name) for name in particle_volatility.Volatility._fields[:-1]]
    return Dynamics(
        np.concatenate([fields, [log_height], quantile]),
        np.array(y)[:, None],
        len(y),
        size=1,
        normals=1 + bool(law.rho and (student or law.jump_prob)),
        forks=int(bool(law.rho and law.jump_prob)),
        move=particle_volatility.move,
        weigh=particle_volatility.weigh,
        link=particle_volatility.link if law.sigma else None,
        report=lambda states: {"volatility": np.exp(states[0] / 2), "log_variance": states[0]},
    )


@guided.register
def _(law: LatentVolatility, y: Array, pilot: Array | None = None) -> Dynamics:
    return _twisted(bootstrap(law, y), find_guide(law, y, pilot))


def find_guide(law: Any, y: Array, pilot: Array | None = None) -> Array | None:
    """The twisted filter's table, or None for a law that needs none."""
    if not isinstance(law, LatentVolatility):
        return None
    program = bootstrap(law, y).program()
    guide, _ = fit_guide(program, find_pilot(law, y) if pilot is None else _improve(program, pilot, 1.0))
    return np.column_stack([np.append(y, np.nan), guide])


def steadily_guided(law: Any, y: Array, guide: Array | None) -> Dynamics:
    """`guided`, but holding one `guide` for all parameters, so that only the law moves the likelihood."""
    return guided(law, y) if guide is None else _twisted(bootstrap(law, y), guide)


def smoothing(law: Any, y: Array) -> Dynamics:
    """Particles to sample paths from, with the state in their first entries.

    Before a crash, hindsight lies far in the filter's tail. Guided particles are already there.
    """
    plain = bootstrap(law, y)
    if plain.link is None or (guide := find_guide(law, y)) is None:
        return plain
    return replace(_twisted(plain, guide), size=2, link=particle_volatility.twisted_link)


def _twisted(plain: Dynamics, guide: Any) -> Dynamics:
    return replace(
        plain, table=guide, move=particle_volatility.twisted_move, weigh=particle_volatility.skip, link=None
    )


def find_pilot(law: Any, y: Array) -> Array | None:
    """Each date's rough mean and sd of the log-variance given all the data, or None for another law."""
    if not isinstance(law, LatentVolatility):
        return None
    program = bootstrap(law, y).program()
    pilot = np.tile([law.mu, np.clip(law.sigma / math.sqrt(1 - law.phi**2), 0.01, 1.0)], (len(y), 1))
    for attempt in range(_MOST_GUIDE_PASSES):
        # Later passes are damped, as heavy tails can make the fit swing between two answers.
        earlier, pilot = pilot, _improve(program, pilot, 1.0 if attempt < 6 else 0.5)
        if np.abs(pilot - earlier).max() < 0.15:
            break
    return pilot


def _improve(program: Program, pilot: Array, share: float) -> Array:
    step = np.nan_to_num(chain_moments(fit_guide(program, pilot)[1]) - pilot)
    moved = pilot + share * np.clip(step, -1.5, 1.5)
    moved[:, 1] = np.clip(moved[:, 1], 0.01, 1.5)
    return moved


@bootstrap.register
def _(law: LinearGaussian, y: Array) -> Dynamics:
    """Exact observations leave nothing to weigh, so particles then move given their date's observation."""
    observed = np.reshape(y, (len(y), -1))
    dates, series = observed.shape
    system, size = law.system, law.system.design.shape[2]
    design, intercept, noise = (_by_date(array, np.arange(dates)) for array in system[:3])
    steps = (system.transition, system.state_intercept[..., None], system.state_cov)
    transition, drift, cov = (_by_date(array, np.arange(dates) - 1) for array in steps)
    mean = np.concatenate([drift, transition], axis=2)
    mean[0] = 0.0
    mean[0, :, 0], cov[0] = law.initial_moments

    missing, known, constant = np.isnan(observed), 0, np.zeros(dates)
    if law.diffuse:
        # The Kalman filter pins the flat states; until then, particles are noise that nothing reads.
        filtered = law.moments(y, "filtered")
        proper = np.isfinite(filtered.cov).all(axis=(1, 2))
        if not proper.any():
            raise InputError(
                "These data never pin down the state's flat prior, so there is nothing to filter."
            )
        known = int(proper.argmax()) + 1
        missing[:known], mean[:known], cov[:known] = True, 0.0, np.eye(size)
        mean[known - 1, :, 0], cov[known - 1] = filtered.mean[known - 1], filtered.cov[known - 1]
        constant[:known] = law.log_density_terms(y[:known])
    residual = np.concatenate([(observed - intercept)[..., None], -design], axis=2)
    residual[missing] = design[missing] = 0.0
    noise = np.where(missing[:, :, None] | missing[:, None, :], np.eye(series), noise)

    adapted = not _whiten(noise)[2].all()
    if adapted:
        noise = noise + design @ cov @ design.mT
        residual = residual * (np.arange(size + 1) == 0) - design @ mean
    whitener, log_root, regular = _whiten(noise)
    if not regular.all():
        raise InputError(
            "An observation is certain given the state before it, so particles cannot be weighed."
        )
    residual = whitener @ residual
    constant -= log_root + 0.5 * math.log(2 * math.pi) * (~missing).sum(axis=1)
    if adapted:
        gain = cov @ (whitener @ design).mT
        mean, cov = mean + gain @ residual, cov - gain @ gain.mT

    variances, axes = np.linalg.eigh(cov)
    root = axes * np.sqrt(np.maximum(variances, 0))[:, None, :]
    inverse_root, log_root, regular = _whiten(cov)
    columns = (constant, residual, mean, root, -log_root - 0.5 * size * math.log(2 * math.pi), inverse_root)
    return Dynamics(
        np.array([series, adapted], dtype=float),
        np.hstack([column.reshape(dates, -1) for column in columns]),
        dates,
        size=size,
        normals=size,
        move=particle_linear.move,
        weigh=particle_linear.weigh,
        link=particle_linear.link if regular.all() and not adapted else None,
        report=named_entries(law.names or tuple(f"state_{entry}" for entry in range(size))),
        flat_dates=max(known - 1, 0),
        first_prediction=dates if adapted else known,
    )


@guided.register
def _(law: LinearGaussian, y: Array, pilot: Array | None = None) -> Dynamics:
    """Gaussian stand-ins are exact here, so all particles get one weight, and it is the Kalman filter's."""
    table = np.column_stack([law.log_density_terms(y), np.zeros((len(y), 3))])
    routines = (particle_linear.move, particle_linear.weigh, None)
    return Dynamics(np.zeros(2), table, len(y), 1, 1, *routines, named_entries(()))


def _by_date(array: Array, dates: Array) -> Array:
    return array[np.clip(dates, 0, len(array) - 1)]


def _whiten(cov: Array) -> tuple[Array, Array, Array]:
    """By date: the inverse of a root of `cov`, the root's log-determinant, and whether `cov` is regular."""
    sd = np.sqrt(np.maximum(np.diagonal(cov, axis1=1, axis2=2), 1e-300))
    variances, axes = np.linalg.eigh(np.nan_to_num(cov / sd[:, :, None] / sd[:, None, :]))
    roots = np.sqrt(np.maximum(variances, 1e-14))
    whitener = axes.mT / roots[:, :, None] / sd[:, None, :]
    return whitener, np.log(roots * sd).sum(axis=1), variances[:, 0] > 1e-12
