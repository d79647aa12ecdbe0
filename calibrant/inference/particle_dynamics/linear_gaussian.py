"""Linear Gaussian models for the particle engine."""

import math

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.kernels import particle_linear
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from calibrant.inference.particle_dynamics.base import (
    Dynamics,
    bootstrap,
    guided,
    named_entries,
)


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
