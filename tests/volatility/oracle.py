"""Stochastic volatility by brute force: a dense, fixed grid in log space, sharing no code with the filter."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp


def joint_step(
    y, h, mean=0.0, mu=0.0, phi=0.0, sigma=1.0, rho=0.0, nu=None, jump_prob=0.0, jump_mean=0.0, jump_scale=0.0
):
    """log p(y, h' | h) on the grid, by branch: shape (branches, h, h'). The jump branch comes last."""
    step = (h[None] - mu - phi * (h[:, None] - mu)) / sigma
    log_step = -0.5 * step**2 - np.log(sigma * np.sqrt(2 * np.pi)) + np.log(h[1] - h[0])
    if np.isnan(y):
        return log_step[None]
    # Given the step n, the Gaussian shock is N(rho n, 1 - rho^2).
    volatility, shares = np.exp(h / 2)[None, :, None], np.array([1 - jump_prob])
    if nu:
        log_scales = np.linspace(-4, 7, 90)
        shares = (
            stats.invgamma(nu / 2, scale=nu / 2 - 1).pdf(np.exp(log_scales)) * np.exp(log_scales) * 11 / 89
        )
        volatility = volatility * np.exp(log_scales / 2)[:, None, None]
    loc, variance = mean + volatility * rho * step, volatility**2 * (1 - rho**2)

    def log_normal(loc, variance):
        return -0.5 * ((y - loc) ** 2 / variance + np.log(2 * np.pi * variance))

    branches = [logsumexp(np.log(shares + 1e-300)[:, None, None] + log_normal(loc, variance), axis=0)]
    if jump_prob:
        branches.append(np.log(jump_prob) + log_normal(loc[0] + jump_mean, variance[0] + jump_scale**2))
    return np.array(branches) + log_step


def brute_force(y, h, **p):
    """The log-likelihood, and by date the predicted, filtered and smoothed laws of h and the smoothed jump chance."""
    steps = [joint_step(value, h, **p) for value in y]
    forward = [stats.norm(p["mu"], p["sigma"] / np.sqrt(1 - p["phi"] ** 2)).logpdf(h) + np.log(h[1] - h[0])]
    for step in steps:
        forward.append(logsumexp(forward[-1][:, None] + step, axis=(0, 1)))
    loglik, backward = logsumexp(forward[-1]), np.zeros(len(h))
    found = {"predicted": [], "filtered": [], "smoothed": [], "jump_prob": []}
    for before, step in zip(forward[-2::-1], steps[::-1], strict=True):
        by_branch = logsumexp(step + backward, axis=2)
        backward = logsumexp(by_branch, axis=0)
        for kind, extra in (
            ("predicted", 0),
            ("filtered", logsumexp(step, axis=(0, 2))),
            ("smoothed", backward),
        ):
            found[kind].insert(0, np.exp(before + extra - logsumexp(before + extra)))
        found["jump_prob"].insert(0, np.exp(logsumexp(before + by_branch[-1]) - loglik))
    return loglik, {kind: np.array(values) for kind, values in found.items()}
