"""Climbing the evidence in few steps, since each one is a factorisation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from calibrant.inference.arrays import Array
from calibrant.inference.gp.covariance import Covariance
from calibrant.inference.gp.evidence import Evidence
from calibrant.inference.gp.factor import Noise
from calibrant.inference.gp.kernel import Plan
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


def information(
    plan: Plan, inputs: Array, at: Callable[[Array], Setting], free: Array, evidence: Evidence
) -> Array:
    """The average of the observed and the expected information, which needs no trace and so costs n^2.

    With a = K^-1 (y - m), entry (i, j) is (K_i a)' K^-1 (K_j a) / 2 + m_i' K^-1 m_j.
    """
    here, solved = at(free), evidence.solved

    def times_solved(theta: Array) -> Array:
        return blas.dsymm(1.0, Covariance(plan.terms, theta).lower(inputs).T, solved)

    base, moves = times_solved(here.theta), []
    for there in map(at, free + _SHIFT * np.eye(len(free))):
        moved = np.reshape(there.noise - here.noise, (-1, 1)) * solved
        if not np.array_equal(there.theta, here.theta):
            moved += times_solved(there.theta) - base
        moves.append(np.hstack([moved / np.sqrt(2), there.residual - here.residual]) / _SHIFT)
    weighted = np.split(evidence.solve(np.hstack(moves)), len(free), axis=1)
    return np.reshape(moves, (len(free), -1)) @ np.reshape(weighted, (len(free), -1)).T


def ascend(function: ValueAndGradient, free: Array, curvature: Array, limits: Array, rows: int) -> Optimum:
    """BFGS from a good start and an estimate of minus the Hessian. If it stalls, the general search takes over."""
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
    plan: Plan,
    inputs: Array,
    at: Callable[[Array], Setting],
    evidence_at: Callable[[Array], Evidence | None],
) -> Optimum:
    """The best of the ascents from `starts`."""
    found = []
    for free in starts:
        evidence = evidence_at(free)
        if evidence is None:
            continue
        if evidence.factor.method == "exact":
            curvature = information(plan, inputs, at, free, evidence)
        else:
            # The noise is measured by every row, and the rest only by as many as the kernel can tell apart.
            here = np.mean(at(free).noise)
            shares = [
                np.mean(at(shifted).noise) / here - 1 if here else 0.0
                for shifted in free + _SHIFT * np.eye(len(free))
            ]
            curvature = 30 * np.eye(len(free)) + np.outer(shares, shares) * len(inputs) / (2 * _SHIFT**2)
        del evidence
        found.append(ascend(function, free, curvature, limits, len(inputs)))
    return (
        max(found, key=lambda optimum: optimum.value)
        if found
        else maximise(function, starts, limits, len(inputs))
    )
