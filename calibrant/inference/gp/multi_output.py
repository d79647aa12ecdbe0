"""Several functions of the same inputs: cov(f_s(x), f_t(z)) = task_covariance[s, t] k(x, z)."""

from typing import Any

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Seed, as_floats, generator
from calibrant.inference.gp.algebra import covariance_root
from calibrant.inference.gp.checks import as_weights
from calibrant.inference.gp.covariance import Wrt
from calibrant.inference.gp.process import GP


class MultiOutputGP:
    """A GP whose y has a column per task, with the tasks' errors correlated.

    Any noise is correlated as the tasks are, as it is for prices from common random numbers. One
    factorisation then serves all tasks, with any solver. Unless given, the task covariance is its
    maximum-likelihood estimate at the GP's hyperparameters, Y' K^-1 Y / n.
    """

    def __init__(self, gp: GP, task_covariance: Any = None) -> None:
        if gp.y.ndim != 2:
            raise InputError("A multi-output GP needs y with a column per task.")
        self.gp, self._given = gp, task_covariance
        if task_covariance is None:
            estimate = gp.y.T @ gp.evidence.solved / len(gp.y)
            values, vectors = np.linalg.eigh((estimate + estimate.T) / 2)
            self.task_covariance = (vectors * np.maximum(values, 0.0)) @ vectors.T
        else:
            self.task_covariance = _as_covariance(task_covariance, gp.y.shape[1])

    def predict(self, points: Any, wrt: Wrt = ()) -> tuple[Array, Array]:
        """Means and sds, each of shape (points, tasks)."""
        mean, sd = self.gp.predict(points, wrt)
        return mean, np.outer(sd, np.sqrt(self.task_covariance.diagonal()))

    def portfolio(self, points: Any, weights: Any, wrt: Wrt = ()) -> tuple[Array, Array]:
        """The mean and sd of the weighted sum of the tasks at each point."""
        weights = as_weights(weights, self.gp.y.shape[1])
        mean, sd = self.gp.predict(points, wrt)
        # A perfect hedge cancels only as far as rounding allows.
        least = np.finfo(float).eps * weights**2 @ self.task_covariance.diagonal()
        return mean @ weights, sd * np.sqrt(max(weights @ self.task_covariance @ weights, least))

    def draw(self, points: Any, count: int, seed: Seed = None) -> Array:
        """Joint posterior draws, shape (count, points, tasks)."""
        rng, mean = generator(seed), self.gp.mean(points)
        independent = self.gp.draw(points, count, rng)[:, 0] - mean
        return mean + independent @ covariance_root(self.task_covariance)

    def update(self, X: Any, y: Any, noise: Any = 0.0) -> "MultiOutputGP":
        return MultiOutputGP(self.gp.update(X, y, noise), self._given)


def _as_covariance(values: Any, tasks: int) -> Array:
    matrix = as_floats(values, "The task covariance")
    square = matrix.shape == (tasks, tasks) and np.isfinite(matrix).all()
    slack = 1e-10 * np.abs(matrix).max(initial=0.0)
    if not square or np.abs(matrix - matrix.T).max() > slack or np.linalg.eigvalsh(matrix)[0] < -slack:
        raise InputError(f"The task covariance must be a positive semi-definite {tasks} x {tasks} matrix.")
    return matrix
