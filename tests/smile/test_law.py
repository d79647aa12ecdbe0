from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from calibrant.inference.block_tridiagonal import BlockTridiagonal
from calibrant.inference.gp.kernel import Matern
from calibrant.inference.laws.linked_curves import NUGGET, LinkedCurves

RNG = np.random.default_rng(0)
LAW = LinkedCurves(
    kernel=Matern(2.5),
    theta=np.array([0.7, 1.3]),
    nodes=np.linspace(-2, 2, 6),
    persistence=np.array([0.3, 0.9, 0.6]),
    curve=np.repeat([0, 1, 2], [5, 1, 8]),
    design=RNG.random((14, 6)),
    mean=RNG.normal(size=14),
    noise=RNG.uniform(0.05, 0.2, 14),
)
Y = np.where(np.arange(14) == 7, np.nan, RNG.normal(size=14))


def dense_covariance():
    r = np.sqrt(5) * np.abs(LAW.nodes[:, None] - LAW.nodes) / 1.3
    within = 0.7**2 * ((1 + r + r**2 / 3) * np.exp(-r) + NUGGET * np.eye(6))
    across = np.array([[1, 0.9, 0.54], [0.9, 1, 0.6], [0.54, 0.6, 1]])
    return LAW.design @ within @ LAW.design.T * across[np.ix_(LAW.curve, LAW.curve)] + np.diag(LAW.noise)


def test_density_and_its_terms_match_a_dense_gaussian():
    def dense(rows):
        return stats.multivariate_normal(LAW.mean[rows], dense_covariance()[np.ix_(rows, rows)]).logpdf(
            Y[rows]
        )

    seen = np.flatnonzero(~np.isnan(Y))
    assert LAW.log_density(Y) == pytest.approx(dense(seen), rel=1e-11)
    running = [dense(seen[seen <= row]) for row in range(14)]
    np.testing.assert_allclose(np.cumsum(LAW.log_density_terms(Y)), running, rtol=1e-10)


@pytest.mark.parametrize("name", ["theta", "persistence", "mean", "noise"])
def test_gradient(name):
    value = getattr(LAW, name)
    slopes = [
        (replace(LAW, **{name: value + h}).log_density(Y) - replace(LAW, **{name: value - h}).log_density(Y))
        / 2e-6
        for h in 1e-6 * np.eye(len(value))
    ]
    np.testing.assert_allclose(LAW.log_density_gradient(Y)[1][name], slopes, rtol=1e-6, atol=1e-7)


def test_simulation_has_the_dense_covariance():
    rng = np.random.default_rng(1)
    draws = np.array([LAW.simulate(14, rng) for _ in range(4000)]) - LAW.mean
    white = np.linalg.solve(np.linalg.cholesky(dense_covariance()), draws.T)
    np.testing.assert_allclose(white @ white.T / 4000, np.eye(14), atol=0.08)


def test_block_solver_matches_the_dense_inverse():
    diagonal, below = 9 * np.eye(2) + np.ones((3, 2, 2)), np.random.default_rng(2).normal(size=(2, 2, 2))
    zero = np.zeros((2, 2))
    inverse = np.linalg.inv(
        np.block(
            [
                [diagonal[0], below[0].T, zero],
                [below[0], diagonal[1], below[1].T],
                [zero, below[1], diagonal[2]],
            ]
        )
    )
    solver, units = BlockTridiagonal(diagonal, below), np.eye(6).reshape(6, 3, 2)
    np.testing.assert_allclose([solver.solve(unit).ravel() for unit in units], inverse, atol=1e-14)
    coloured = np.array([solver.colour(unit).ravel() for unit in units])
    np.testing.assert_allclose(coloured.T @ coloured, inverse, atol=1e-14)
    within, between = solver.covariances()
    np.testing.assert_allclose([within[0], between[1]], [inverse[:2, :2], inverse[4:, 2:4]], atol=1e-14)
