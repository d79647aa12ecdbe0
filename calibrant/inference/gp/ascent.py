"""Climbing the evidence in few steps, since each one is a factorisation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from calibrant.inference.arrays import Array
from calibrant.inference.gp.covariance import Covariance
from calibrant.inference.gp.evidence import Evidence
from calibrant.inference.gp.factor import Noise
from calibrant.inference.objective import ValueAndGradient
from calibrant.inference.optimise import Optimum, maximise

_SETTLED = 1e-7
"""Twice the gain, in log-likelihood, that a further step is expected to bring."""
_LONGEST_STEP = 2.0
_SHIFT = 1e-4


class Setting(NamedTuple):
    """What free coordinates decide: theta, the noise variance, and y less its mean as (n, outputs)."""

    theta: Array
    noise: Noise
    residual: Array


def information(evidence: Evidence, here: Setting, neighbours: list[Setting]) -> Array:
    """The average of the observed and the expected information, which needs no trace and so costs n^2.

    With a = K^-1 (y - m), entry (i, j) is (K_i a)' K^-1 (K_j a) / 2 + m_i' K^-1 m_j.
    """
    solved, count = evidence.solved, len(neighbours)

    def times_solved(theta: Array) -> Array:
        return blas.dsymm(1.0, Covariance(evidence.plan.terms, theta).lower(evidence.inputs).T, solved)

    base, moves = times_solved(here.theta), []
    for there in neighbours:
        moved = np.reshape(there.noise - here.noise, (-1, 1)) * solved
        if not np.array_equal(there.theta, here.theta):
            moved += times_solved(there.theta) - base
        moves.append(np.hstack([moved / np.sqrt(2), there.residual - here.residual]) / _SHIFT)
    weighted = np.split(evidence.solve(np.hstack(moves)), count, axis=1)
    return np.reshape(moves, (count, -1)) @ np.reshape(weighted, (count, -1)).T


def ascend(function: ValueAndGradient, free: Array, curvature: Array, limits: Array, rows: int) -> Optimum:
    """BFGS from a good start and an estimate of minus the Hessian. On a stall, L-BFGS-B takes over."""
    value, slope = function(free)
    for _ in range(60 if np.isfinite(value) and np.isfinite(curvature).all() else 0):
        step = _newton_step(curvature, slope, free, limits)
        expected = slope @ step
        if expected < _SETTLED:
            return Optimum(free, value, True)
        for length in (1.0, 0.25, 0.03):
            trial = np.clip(free + length * step, *limits)
            trial_value, trial_slope = function(trial)
            if trial_value > value:
                break
            if expected < 1e-3:
                # So small a gain is lost in the rounding of an ill-conditioned matrix.
                return Optimum(free, value, True)
        else:
            roughness = abs(function(np.clip(free + 1e-9 * step, *limits))[0] - value)
            if expected < 100 * roughness < np.inf:
                return Optimum(free, value, True)
            break
        moved, turned = trial - free, slope - trial_slope
        foreseen = curvature @ moved
        if moved @ turned > 0 and moved @ foreseen > 0:
            curvature = curvature + np.outer(turned, turned) / (moved @ turned)
            curvature -= np.outer(foreseen, foreseen) / (moved @ foreseen)
        free, value, slope = trial, trial_value, trial_slope
    return maximise(function, [free], limits, rows)


def _newton_step(curvature: Array, slope: Array, free: Array, limits: Array) -> Array:
    """Over the coordinates not pressed against the box, and cut short along flat directions."""
    moving = np.where(slope > 0, free < limits[1], free > limits[0])
    values, vectors = np.linalg.eigh(curvature[np.ix_(moving, moving)])
    along, step = vectors.T @ slope[moving], np.zeros_like(free)
    step[moving] = vectors @ (along / np.maximum(values, np.abs(along) / _LONGEST_STEP + 1e-12))
    return step


def ascend_all(
    function: ValueAndGradient,
    starts: list[Array],
    limits: Array,
    at: Callable[[Array], Setting],
    evidence_at: Callable[[Array], Evidence | None],
) -> Optimum:
    """The best of the ascents from `starts`."""
    found, rows = [], len(at(starts[0]).residual)
    for free in starts:
        if (curvature := _curvature(at, free, evidence_at(free))) is not None:
            found.append(ascend(function, free, curvature, limits, rows))
    if not found:
        return maximise(function, starts, limits, rows)
    return max(found, key=lambda optimum: optimum.value)


def _curvature(at: Callable[[Array], Setting], free: Array, evidence: Evidence | None) -> Array | None:
    if evidence is None:
        return None
    neighbours = [at(shifted) for shifted in free + _SHIFT * np.eye(len(free))]
    if evidence.factor.method == "exact":
        return information(evidence, at(free), neighbours)
    # The noise is measured by every row, and all else by only as many as the kernel can tell apart.
    here = np.mean(at(free).noise)
    shares = [(np.mean(there.noise) - here) / np.mean(evidence.noise) / _SHIFT for there in neighbours]
    return 30 * np.eye(len(free)) + np.outer(shares, shares) * evidence.solved.size / 2
