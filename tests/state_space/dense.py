"""The same model as one big Gaussian vector, with no recursion: the oracle for every Kalman kernel."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from calibrant.inference.laws.linear_gaussian import LinearGaussian

SYSTEM = ("design", "observation_intercept", "observation_cov", "transition", "state_intercept", "state_cov")


class Dense:
    """All states, then all observations, as mean + flat @ delta + N(0, cov), with a flat prior on delta."""

    def __init__(self, law, n):
        def at(name, t):
            array = getattr(law, name)
            constant = array.ndim == (1 if name.endswith("intercept") else 2)
            return array if constant else array[min(t, len(array) - 1)]

        self.n, (self.p, m) = n, at("design", 0).shape
        self.m = m
        proper = np.diag([float(i not in law.diffuse) for i in range(m)])
        first = proper @ at("transition", 0) @ proper
        mean, cov = law.initial_mean, law.initial_cov
        if mean is None:
            mean = np.linalg.solve(np.eye(m) - first, proper @ at("state_intercept", 0))
        if cov is None:
            cov = linalg.solve_discrete_lyapunov(first, at("state_cov", 0))
        links = np.eye(n * m)
        for t in range(n - 1):
            links[(t + 1) * m : (t + 2) * m, t * m : (t + 1) * m] = -at("transition", t)
        to_states = linalg.solve_triangular(links, np.eye(n * m), lower=True)
        loadings = np.vstack([to_states, linalg.block_diag(*(at("design", t) for t in range(n))) @ to_states])
        shocks = linalg.block_diag(proper @ cov @ proper, *(at("state_cov", t) for t in range(n - 1)))
        self.mean = loadings @ np.concatenate([mean, *(at("state_intercept", t) for t in range(n - 1))])
        self.mean[n * m :] += np.concatenate([at("observation_intercept", t) for t in range(n)])
        self.cov = loadings @ shocks @ loadings.T
        self.cov[n * m :, n * m :] += linalg.block_diag(*(at("observation_cov", t) for t in range(n)))
        self.flat = loadings[:, list(law.diffuse)]

    def given(self, y):
        """The log-likelihood and the whole vector's mean and covariance; None if a direction stays flat."""
        seen = np.flatnonzero(~np.isnan(y.ravel()))
        rows, d = self.n * self.m + seen, self.flat.shape[1]
        if d and (len(rows) < d or np.linalg.matrix_rank(self.flat[rows]) < d):
            return None
        # Universal kriging, which needs no inverse of the covariance alone.
        bordered = np.block(
            [[self.cov[np.ix_(rows, rows)], self.flat[rows]], [self.flat[rows].T, np.zeros((d, d))]]
        )
        error = np.append(y.ravel()[seen] - self.mean[rows], np.zeros(d))
        cross = np.hstack([self.cov[:, rows], self.flat])
        weights = np.linalg.solve(bordered, error)
        loglik = -0.5 * (len(rows) * np.log(2 * np.pi) + np.linalg.slogdet(bordered)[1] + error @ weights)
        return loglik, self.mean + cross @ weights, self.cov - cross @ np.linalg.solve(bordered, cross.T)

    def state(self, t):
        return slice(t * self.m, (t + 1) * self.m)

    def observation(self, t):
        return slice(self.n * self.m + t * self.p, self.n * self.m + (t + 1) * self.p)


def random_law(rng, m, p, n, varying=(), diffuse=(), stationary=False, singular=False):
    """A law with dense arrays, and data with gaps. `singular` takes rank from the state's noise."""

    def covariance(size, rank):
        root = rng.normal(size=(size, rank))
        return root @ root.T / rank + (0.1 * np.eye(size) if rank == size else 0.0)

    def transition():
        matrix = rng.normal(size=(m, m))
        left, _, right = np.linalg.svd(matrix)
        return left * rng.uniform(0.5, 0.9, m) @ right

    makers = {
        "design": lambda: rng.normal(size=(p, m)),
        "observation_intercept": lambda: rng.normal(size=p),
        "observation_cov": lambda: covariance(p, p),
        "transition": transition,
        "state_intercept": lambda: rng.normal(size=m),
        "state_cov": lambda: covariance(m, max(1, m // 2) if singular else m),
    }
    arrays = {
        name: np.array([make() for _ in range(n)]) if name in varying else make()
        for name, make in makers.items()
    }
    law = LinearGaussian(**arrays, diffuse=diffuse)
    if not stationary:
        law = replace(law, initial_mean=rng.normal(size=m), initial_cov=covariance(m, m))
    y = 2 * rng.normal(size=(n, p))
    y[rng.random((n, p)) < 0.25] = np.nan
    return law, y
