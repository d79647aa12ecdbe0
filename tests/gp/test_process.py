"""Kernels and solvers on plain arrays, against scikit-learn, dense algebra and finite differences."""

from itertools import product

import numpy as np
import pytest
from scipy import stats
from sklearn.gaussian_process import kernels as peer

from calibrant import InputError
from calibrant.inference.gp import GP, RBF, SKI, Inducing, Linear, Matern, MultiOutputGP, Periodic, fit_gp
from calibrant.inference.gp.covariance import Covariance
from calibrant.inference.gp.exact import CholeskyFactor, LowRankFactor
from calibrant.inference.gp.kernel import as_kernel

KERNELS = [
    RBF(),
    Matern(0.5),
    Matern(1.5),
    Matern(2.5),
    Periodic(),
    Linear(),
    Linear() + RBF(),
    (Linear(columns=(0,)) + Matern()) * Periodic(columns=(1,)) + Linear() * RBF(),
]
SEPARABLE = [RBF(), Linear() + RBF(), Matern(columns=(0,)) * Periodic(columns=(1,)) * Linear(columns=(1,))]
WRTS = [(), (0,), (1,), (0, 0), (0, 1), (1, 1)]


def theta_for(kernel, columns=2):
    return np.random.default_rng(1).uniform(0.7, 1.6, kernel.plan(columns).size)


def scattered(n=37, columns=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, columns))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, -1] + 0.1 * rng.standard_normal(n)


def shuffled_grid(*sizes):
    rng = np.random.default_rng(0)
    X = rng.permutation(np.array(list(product(*(np.sort(rng.uniform(-2, 2, size)) for size in sizes)))))
    return X, np.sin(X.sum(axis=1)) + 0.1 * rng.standard_normal(len(X))


def differences(function, at, step=1e-5):
    return np.array(
        [(function(at + shift) - function(at - shift)) / (2 * step) for shift in step * np.eye(len(at))]
    )


def assert_same_posterior(ours, theirs, tolerance, wrts=((), (0,))):
    points = scattered(11, ours.X.shape[1], seed=5)[0]
    np.testing.assert_allclose(ours.log_density, theirs.log_density, atol=10 * tolerance, rtol=0)
    for wrt in wrts:
        np.testing.assert_allclose(ours.predict(points, wrt), theirs.predict(points, wrt), atol=tolerance)
    for got, wanted in zip(ours.joint(points, wrts), theirs.joint(points, wrts), strict=True):
        np.testing.assert_allclose(got, wanted, atol=tolerance)


def assert_gradient(kernel, X, y, noise, solver, tolerance=1e-6, **options):
    def log_density(theta=None, noise=noise):
        return GP(kernel, gp.theta if theta is None else theta, X, y, noise, solver, **options).log_density

    gp = GP(kernel, theta_for(kernel, X.shape[1]), X, y, noise, solver, **options)
    slopes = gp.evidence.gradient()
    np.testing.assert_allclose(
        slopes.theta, differences(log_density, gp.theta), rtol=tolerance, atol=tolerance
    )
    by_log_noise = differences(lambda shift: log_density(noise=noise * np.exp(shift[0])), np.zeros(1))
    np.testing.assert_allclose(np.sum(slopes.noise * noise), by_log_noise, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("kernel", "theta", "theirs"),
    [
        (RBF(), [2, 0.5, 1.5], 4 * peer.RBF([0.5, 1.5])),
        *((Matern(nu), [2, 0.5, 1.5], 4 * peer.Matern([0.5, 1.5], nu=nu)) for nu in (0.5, 1.5, 2.5)),
        (Periodic(), [2, 0.8, 0.7], 4 * peer.ExpSineSquared(0.8, 0.7)),
        (Linear(), [2, 0.5, 0.5], 16 * peer.DotProduct(0.5)),
        (
            Matern() + RBF() * Periodic(),
            [2, 3, 0.4, 1.5, 0.8, 0.7],
            4 * peer.Matern(0.4, nu=2.5) + 9 * peer.RBF(1.5) * peer.ExpSineSquared(0.8, 0.7),
        ),
    ],
)
def test_kernels_match_scikit_learn(kernel, theta, theirs):
    columns = 1 if "Periodic" in str(kernel) else 2
    X, Z = scattered(37, columns)[0], scattered(5, columns, 1)[0]
    ours = kernel.at(theta, columns)
    np.testing.assert_allclose(ours.matrix(X, Z), theirs(X, Z), atol=1e-12)
    np.testing.assert_allclose(np.tril(ours.lower(X)), np.tril(theirs(X)), atol=1e-12)
    np.testing.assert_allclose(ours.diagonal(X), theirs.diag(X), atol=1e-12)


@pytest.mark.parametrize("kernel", KERNELS[3:] + KERNELS[:1], ids=str)
def test_each_derivative_is_the_slope_of_the_one_before(kernel):
    covariance, X, Z = kernel.at(theta_for(kernel), 2), scattered(9)[0], scattered(10, seed=1)[0]
    for left, right in product(WRTS[1:], WRTS):
        slope = differences(
            lambda h, a=left, b=right: covariance.matrix(X + h, Z, a[1:], b), np.zeros(2), 1e-6
        )
        np.testing.assert_allclose(covariance.matrix(X, Z, left, right), slope[left[0]], atol=1e-5, rtol=1e-6)
        np.testing.assert_allclose(
            covariance.matrix(Z, X, right, left).T, slope[left[0]], atol=1e-5, rtol=1e-6
        )
    for wrt in WRTS:
        nearby = covariance.matrix(X, X + 1e-9, wrt, wrt).diagonal()
        np.testing.assert_allclose(covariance.diagonal(X, wrt), nearby, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_exact_solver_matches_dense_algebra(kernel):
    (X, y), points, noise = scattered(), scattered(6, seed=2)[0], np.linspace(0.01, 0.2, 37)
    gp, covariance = GP(kernel, theta_for(kernel), X, y, noise), kernel.at(theta_for(kernel), 2)
    K = covariance.matrix(X, X) + np.diag(noise)
    assert gp.log_density == pytest.approx(stats.multivariate_normal(cov=K).logpdf(y), abs=1e-9)
    for wrt in filter(kernel.plan(2).terms.differentiable, WRTS):
        cross = covariance.matrix(points, X, wrt)
        spread = covariance.matrix(points, points, wrt, wrt) - cross @ np.linalg.solve(K, cross.T)
        mean, sd = gp.predict(points, wrt)
        np.testing.assert_allclose(mean, cross @ np.linalg.solve(K, y), atol=1e-9)
        np.testing.assert_allclose(sd**2, spread.diagonal(), atol=1e-9)
        np.testing.assert_allclose(gp.joint(points, [wrt])[1], spread, atol=1e-9)
    mean, sd = GP(kernel, gp.theta, X[1:], y[1:], noise[1:]).predict(X[0])
    np.testing.assert_allclose(np.array(gp.leave_one_out())[:, :1], [y[0] - mean, np.sqrt(sd**2 + noise[0])])


@pytest.mark.parametrize("solver", ["exact", Inducing(12, "fitc"), Inducing(12, "sor")], ids=str)
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_gradients(kernel, solver):
    X, y = scattered()
    assert_gradient(kernel, X, np.c_[y, y**2], np.linspace(0.05, 0.2, 37), solver, nugget=0.03)


@pytest.mark.parametrize("share", [np.linspace(0.01, 0.2, 301), 1.01e-4], ids=["noisy", "least noise"])
@pytest.mark.parametrize("kernel", [RBF(), Periodic(), Linear() + RBF(), Linear() * RBF()], ids=str)
def test_stopping_at_the_numerical_rank_changes_nothing(kernel, share):
    X, theta, rng = scattered(301, 1)[0], theta_for(kernel, 1) / 1.5, np.random.default_rng(0)
    noise = share * Covariance(kernel.plan(1).curved, theta).diagonal(X).mean()
    K = kernel.at(theta, 1).matrix(X, X) + noise * np.eye(301)
    y = np.linalg.cholesky(K) @ rng.standard_normal(301)
    ours = GP(kernel, theta, X, y, noise)
    factor = ours.evidence.factor
    assert isinstance(factor, LowRankFactor)
    dense = GP(kernel, theta, X, y, noise, factor=CholeskyFactor(factor.covariance, X, ours.evidence.noise))
    assert ours.log_density == pytest.approx(stats.multivariate_normal(cov=K).logpdf(y), abs=1e-6)
    assert_same_posterior(ours, dense, 1e-7)
    points = np.linspace(-5, 5, 21)
    np.testing.assert_allclose(ours.predict(points)[1], dense.predict(points)[1], rtol=1e-6)
    np.testing.assert_allclose(ours.leave_one_out(), dense.leave_one_out(), atol=1e-8)
    for got, wanted in zip(ours.evidence.gradient(), dense.evidence.gradient(), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6 * np.abs(wanted).max())
    assert_same_posterior(ours.update([2.5], [0.1], 0.1), dense.update([2.5], [0.1], 0.1), 1e-7)


@pytest.mark.parametrize(
    ("kernel", "length", "noise"), [(Matern(), 1.0, 0.1), (RBF(), 0.02, 0.1), (RBF(), 1.0, 0.99e-4)]
)
def test_rough_or_nearly_noise_free_processes_are_factorised_in_full(kernel, length, noise):
    assert isinstance(GP(kernel, [1, length], *scattered(301, 1), noise).evidence.factor, CholeskyFactor)


@pytest.mark.parametrize("sizes", [(7, 5), (4, 3, 5)])
@pytest.mark.parametrize("kernel", SEPARABLE, ids=str)
def test_kronecker_is_exact(kernel, sizes):
    X, y = shuffled_grid(*sizes)
    ours, dense = (
        GP(kernel, theta_for(kernel, len(sizes)), X, y, 0.02, solver) for solver in ("auto", "exact")
    )
    assert (ours.method, dense.method) == ("kronecker", "exact")
    assert_same_posterior(ours, dense, 1e-9, WRTS)
    np.testing.assert_allclose(ours.leave_one_out(), dense.leave_one_out(), atol=1e-9)
    assert_gradient(kernel, X, np.c_[y, y**2], 0.02, "kronecker")


def test_kronecker_says_what_it_lacks():
    X, y = shuffled_grid(4, 5)
    repeated = np.r_[X[:-1], X[:1]]
    for kernel, inputs, noise, lack in [
        (Matern(), X, 0.1, "product"),
        (RBF(), X, y**2, "noise"),
        (RBF(), repeated, 0.1, "grid"),
    ]:
        assert GP(kernel, [1, 1, 1], inputs, y, noise).method == "exact"
        with pytest.raises(InputError, match=lack):
            GP(kernel, [1, 1, 1], inputs, y, noise, "kronecker")


@pytest.mark.parametrize("method", ["fitc", "sor"])
def test_inducing_points_approach_the_exact_gp(method):
    kernel, (X, y) = Linear() + RBF(), scattered(400)
    ours, dense = (
        GP(kernel, theta_for(kernel), X, y, 0.02, solver) for solver in (Inducing(150, method), "exact")
    )
    assert ours.method == method
    assert_same_posterior(ours, dense, 1e-4)
    np.testing.assert_allclose(ours.leave_one_out(), dense.leave_one_out(), atol=1e-4)
    assert GP(RBF(), [2, 1, 1], X, y, 0.02, Inducing(20, method)).predict([50, 50])[1] == pytest.approx(2)


@pytest.mark.parametrize("data", [scattered(), shuffled_grid(6, 5)], ids=["exact", "kronecker"])
def test_updates_equal_a_new_factorisation(data):
    kernel, (X, y), (more, values) = Linear() + RBF(), data, scattered(5, seed=3)
    gp = GP(kernel, theta_for(kernel), X, y, 0.02)
    updated = gp.update(more[0], values[0], 0.1).update(more[1:], values[1:], 0.0)
    rebuilt = GP(kernel, gp.theta, updated.X, updated.y, updated.noise, updated.solver)
    assert (updated.method, len(gp.X)) == (gp.method, len(X))
    assert_same_posterior(updated, rebuilt, 1e-8, WRTS)
    np.testing.assert_allclose(updated.leave_one_out(), rebuilt.leave_one_out(), atol=1e-8)


def test_draws_have_the_joint_moments():
    gp, points, wrts = (
        GP(Matern(), [1, 1, 1], *scattered(), 0.05),
        scattered(3, seed=4)[0],
        [(), (0,), (0, 0)],
    )
    mean, covariance = gp.joint(points, wrts)
    draws = gp.draw(points, 40_000, 1, wrts)
    assert np.array_equal(draws, gp.draw(points, 40_000, 1, wrts))
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (draws.reshape(-1, 9) - mean).T)
    np.testing.assert_allclose(whitened @ whitened.T / 40_000, np.eye(9), atol=0.03)


def test_two_hundred_noise_free_prices_never_claim_certainty():
    spot = np.linspace(50, 150, 200)
    price = 10 * np.logaddexp(0, (spot - 100) / 10)
    gp = fit_gp(RBF(), spot, price)
    points = np.r_[spot, spot[1:] - 0.25]
    mean, sd = gp.predict(points)
    assert sd.min() > 0
    assert (np.abs(mean - 10 * np.logaddexp(0, (points - 100) / 10)) < 4 * sd).all()
    assert sd.max() < 1e-3


def test_noisy_duplicates_are_pooled_and_conflicting_exact_ones_refused():
    strikes, y = np.array([90, 100, 100, 100 + 1e-10, 110]), np.array([3.0, 1.9, 2.0, 2.4, 1.0])
    pooled = GP(RBF(), [2, 10], [90, 100, 110], [3.0, 2.1, 1.0], [0.09, 0.03, 0.09])
    np.testing.assert_allclose(GP(RBF(), [2, 10], strikes, y, 0.09).predict(strikes), pooled.predict(strikes))
    assert GP(RBF(), [2, 10], strikes, [3, 2, 2, 2, 1]).mean(100.0) == pytest.approx(2)
    with pytest.raises(InputError, match="same input"):
        GP(RBF(), [2, 10], strikes, [3, 2, 2, 2.4, 1])
    with pytest.raises(InputError, match="same input"):
        GP(RBF(), [2, 10], [90, 100], [3, 2]).update(100.0, 2.5)


@pytest.mark.parametrize(("nu", "wrt"), [(0.5, (0,)), (1.5, (0, 0)), (1.5, (0, 1))])
def test_a_rough_kernel_refuses_derivatives(nu, wrt):
    with pytest.raises(InputError, match="too rough"):
        GP(Matern(nu), [1, 1, 1], *scattered(), 0.1).predict([0, 0], wrt)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: GP(RBF(), [1, 1], np.arange(1e5), np.ones(100_000), 1.0), 'solver="ski"'),
        (lambda: GP(RBF(), [1, 1], *scattered()), "3 positive numbers"),
        (lambda: GP(RBF(), [1, 1], [1, np.nan], [1, 2]), "row 1"),
        (lambda: GP(RBF(), [1, 1], [1, 2], [1, 2, 3]), "a row for each"),
        (lambda: GP(RBF(), [1, 1], [1, 2], [1, 2], -1.0), "not negative"),
        (lambda: GP(RBF(columns=(2,)), [1, 1], *scattered()), "column 2"),
        (lambda: GP(RBF(), [1, 1, 1], *scattered()).predict([1, 2, 3]), "2 column"),
        (lambda: GP(RBF(), [1, 1, 1], *scattered()).predict([1, 2], (2,)), "columns 0 to 1"),
        (lambda: Matern(2), "nu must be"),
        (lambda: as_kernel("rbf + cubic"), "cubic"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_a_portfolio_band_matches_the_dense_multi_output_gp():
    (X, y), points, weights = scattered(20), scattered(4, seed=1)[0], np.array([2.0, -1.0, 0.5])
    Y = np.c_[y, 2 * y + 0.1 * X[:, 0], X[:, 1] ** 2]
    ours, covariance = MultiOutputGP(GP(RBF(), [1, 1, 1], X, Y, 0.01)), RBF().at([1, 1, 1], 2)
    tasks, K = ours.task_covariance, covariance.matrix(X, X) + 0.01 * np.eye(20)
    cross = np.kron(covariance.matrix(points, X), weights @ tasks)
    gain = np.linalg.solve(np.kron(K, tasks), cross.T).T
    mean, sd = ours.portfolio(points, weights)
    np.testing.assert_allclose(mean, gain @ Y.ravel(), atol=1e-6)
    np.testing.assert_allclose(sd**2, weights @ tasks @ weights - (gain * cross).sum(axis=1), atol=1e-6)
    np.testing.assert_allclose((ours.draw(points, 20_000, 1) @ weights).std(axis=0), sd, rtol=0.03)
    scaling = differences(lambda s: stats.matrix_normal(rowcov=K, colcov=tasks * s[0]).logpdf(Y), np.ones(1))
    assert scaling == pytest.approx(0, abs=1e-4)
    assert (ours.portfolio(points, [2, -1, 0])[1] < 0.1 * ours.predict(points)[1][:, 1]).all()


@pytest.mark.parametrize(("columns", "nodes"), [(1, 300), (2, (90, 70)), (3, 28)])
def test_interpolation_approaches_the_exact_gp(columns, nodes):
    kernel, (X, y) = Linear() + RBF(), scattered(300, columns)
    theta = 1.5 * theta_for(kernel, columns)
    ours, dense = (GP(kernel, theta, X, y, 0.3, solver) for solver in (SKI(nodes), "exact"))
    assert (ours.method, ours.caveats) == ("ski", [])
    assert_same_posterior(ours, dense, 10.0 ** (columns - 6), [(), (0,)])


@pytest.mark.parametrize(
    ("kernel", "columns", "solver"),
    [(Matern(1.5), 1, SKI(40)), (Linear() + RBF(), 2, SKI((14, 12))), (RBF(), 3, SKI(7))],
    ids=str,
)
def test_interpolated_gradients(kernel, columns, solver):
    X, y = scattered(150, columns)
    assert_gradient(kernel, X, np.c_[y, y**2], 0.05, solver, 1e-5)


def test_interpolation_with_too_few_modes_keeps_its_mean_and_says_so():
    X, y = scattered(2000, 1)
    few, every = (GP(Matern(1.5), [1, 0.5], X, y, 0.01, SKI(200, modes)) for modes in (40, 200))
    np.testing.assert_allclose(few.mean(X), every.mean(X), atol=1e-7)
    assert few.log_density == pytest.approx(every.log_density, abs=3)
    assert "modes" in few.caveats[0]
    assert "coarse" in GP(RBF(), [1, 0.05], X, y, 0.01, SKI(20)).caveats[0]
