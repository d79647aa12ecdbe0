"""Gaussian processes beside scikit-learn's, and interpolated ones beside GPyTorch's KISS-GP.

A peer that runs for long is stopped. Its row then says so, and the ratio is a lower bound.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import calibrant as cb
from benchmarks.harness import Row, best_time, peer_programs, timed
from calibrant.inference.objective import Objective

HERE = Path(__file__).parent
TEST_POINTS = 2000


def surface(X: np.ndarray) -> np.ndarray:
    return (
        np.sin(8 * X[:, 0]) + np.cos(5 * X[:, -1]) * np.exp(-X.mean(axis=1)) + 0.5 * np.sin(4 * X.sum(axis=1))
    )


def problem(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inputs in the unit cube, outputs with a noise sd of 0.1, and test inputs."""
    rng = np.random.default_rng(columns)
    X = rng.uniform(size=(rows, columns))
    return X, surface(X) + 0.1 * rng.standard_normal(rows), rng.uniform(0.01, 0.99, (TEST_POINTS, columns))


def error(points: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predicted - surface(points)) ** 2)))


def peer_fit(X: np.ndarray, y: np.ndarray, allowed: float) -> tuple[float, bool]:
    """scikit-learn's evidence by its default search, and whether that was stopped after `allowed` seconds."""
    deadline = time.process_time() + allowed

    def stop_when_late(_: np.ndarray) -> None:
        if time.process_time() > deadline:
            raise StopIteration

    def search(loss: Callable, start: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, float]:
        found = optimize.minimize(
            loss, start, method="L-BFGS-B", jac=True, bounds=bounds, callback=stop_when_late
        )
        return found.x, found.fun

    kernel = kernels.ConstantKernel() * kernels.RBF([0.3] * X.shape[1]) + kernels.WhiteKernel(0.1)
    peer = GaussianProcessRegressor(kernel, optimizer=search).fit(X, y)
    return peer.log_marginal_likelihood_value_, time.process_time() > deadline


def exact_fit(rows: int, columns: int, target: float) -> Row:
    X, y, _ = problem(rows, columns)
    model = cb.GaussianProcess(kernel="rbf", mean="zero")
    cb.mle(model, (X[:20], y[:20]))
    ours, fit = timed(lambda: cb.mle(model, (X, y)))
    theirs, (evidence, stopped) = timed(lambda: peer_fit(X, y, max(20.0, 2 * ours)))
    if rows < 500:
        ours, theirs = best_time(lambda: cb.mle(model, (X, y))), best_time(lambda: peer_fit(X, y, 20.0))
    accuracy = (
        f"log evidence {fit.loglik:.4f} against {evidence:.4f}" + stopped * ", when the peer was stopped"
    )
    return Row(f"GP fit, {rows:,} points in {columns}-D", ours, "s", "scikit-learn", theirs, target, accuracy)


def interpolated_fit(rows: int, columns: int) -> tuple[float, float]:
    """The seconds to fit and predict, and the test error."""
    X, y, points = problem(rows, columns)
    model = cb.GaussianProcess(solver="ski")
    small = Objective(model, (X[:1000], y[:1000]))
    small.loglik_gradient(small.starts(np.random.default_rng(0))[0])
    seconds, predicted = timed(lambda: cb.mle(model, (X, y)).predict(points))
    return seconds, error(points, predicted["mean"].to_numpy())


def against_kiss_gp(columns: int) -> Row:
    work = f"SKI fit and prediction, 100,000 points in {columns}-D"
    ours, our_error = interpolated_fit(100_000, columns)
    python = peer_programs("gpytorch", "pytorch-cpu", "gpytorch") / "python"
    X, y, points = problem(100_000, columns)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder) / "problem.npz", X=X, y=y, points=points, truth=surface(points))
        peer = last_line(python, HERE / "peers" / "kiss_gp.py", file, 1.05 * our_error, max(15.0, 6 * ours))
    reached = (
        f"against {peer['error']:.5f} after {peer['steps']} steps"
        if peer["steps"]
        else "against no step done"
    )
    accuracy = f"test RMSE {our_error:.5f} {reached}" + peer["stopped"] * ", when the peer was stopped"
    return Row(work, ours, "s", "GPyTorch", peer["seconds"], 5, accuracy)


def million_points(columns: int, tenth: float) -> Iterator[Row]:
    """In a process of its own, so that the peak memory is that of this fit."""
    seconds, test_error, gigabytes = last_line(sys.executable, "-m", "benchmarks.gaussian_process", columns)
    work = f"SKI fit and prediction, 1,000,000 points in {columns}-D"
    accuracy = f"test RMSE {test_error:.5f}; {seconds / tenth:.1f}x the time of 100,000"
    yield Row(work, seconds, target=12 * tenth, accuracy=accuracy)
    yield Row(f"{work}: peak memory", gigabytes, "GB", target=2)


def last_line(*command: object) -> dict | list:
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True, cwd=HERE.parent
    )
    return json.loads(done.stdout.splitlines()[-1])


def run() -> Iterator[Row]:
    for rows, columns, target in [(100, 1, 1), (100, 3, 1), (1000, 1, 4), (1000, 3, 4), (4000, 1, 1)]:
        yield exact_fit(rows, columns, target)
    for columns in (1, 2, 3):
        yield (row := against_kiss_gp(columns))
        yield from million_points(columns, row.ours)


if __name__ == "__main__":
    measured = interpolated_fit(1_000_000, int(sys.argv[1]))
    # Unlike getrusage, this peak does not start from the parent process's.
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(json.dumps([*measured, int(peak) * 1024 / 1e9]))
