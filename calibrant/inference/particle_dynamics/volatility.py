"""Stochastic volatility for the particle engine."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from calibrant.inference.arrays import Array
from calibrant.inference.kernels import particle_volatility
from calibrant.inference.kernels.particle_guide import chain_moments, fit_guide
from calibrant.inference.kernels.particle_program import Program
from calibrant.inference.kernels.particle_volatility import CHI_REACH, QUANTILE_TERMS
from calibrant.inference.laws.latent_volatility import LatentVolatility
from calibrant.inference.particle_dynamics.base import (
    Dynamics,
    bootstrap,
    find_guide,
    find_pilot,
    guided,
    smoothing,
    steadily_guided,
)

_MOST_GUIDE_PASSES = 40
_POINTS = np.polynomial.chebyshev.chebpts1(QUANTILE_TERMS)
_INTERPOLATE = np.linalg.inv(np.vander(_POINTS, increasing=True))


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


@find_guide.register
def _(law: LatentVolatility, y: Array, pilot: Array | None = None) -> Array:
    program = bootstrap(law, y).program()
    guide, _ = fit_guide(program, find_pilot(law, y) if pilot is None else _improve(program, pilot, 1.0))
    return np.column_stack([np.append(y, np.nan), guide])


@steadily_guided.register
def _(law: LatentVolatility, y: Array, guide: Array | None) -> Dynamics:
    return guided(law, y) if guide is None else _twisted(bootstrap(law, y), guide)


@smoothing.register
def _(law: LatentVolatility, y: Array) -> Dynamics:
    """Before a crash, hindsight lies far in the filter's tail. Guided particles are already there."""
    plain = bootstrap(law, y)
    if plain.link is None:
        return plain
    return replace(_twisted(plain, find_guide(law, y)), size=2, link=particle_volatility.twisted_link)


def _twisted(plain: Dynamics, guide: Any) -> Dynamics:
    return replace(
        plain, table=guide, move=particle_volatility.twisted_move, weigh=particle_volatility.skip, link=None
    )


@find_pilot.register
def _(law: LatentVolatility, y: Array) -> Array:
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
