"""Simulating stochastic volatility."""

import math

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import WIDTH, exp, load, sqrt, store, where
from calibrant.inference.kernels.path_noise import BATCH, fill_batch, make_gammas

_SHOCK, _OWN, _GAMMA, _JUMP_SIZE, _JUMP_CHANCE, _SPARE = range(6)


@kernel
def simulate(h: Array, horizon: int, dynamics: tuple[float, ...], rng: np.random.Generator) -> Array:
    """Returns of shape (paths, horizon), each path from its own first log-variance in `h`."""
    mean, mu, phi, sigma, rho, nu, jump_prob, jump_mean, jump_scale = dynamics
    returns, own = np.empty((len(h), horizon)), math.sqrt(1 - rho * rho)
    noise, levels, today = np.ones((6, BATCH)), np.zeros(BATCH), np.empty(BATCH)
    for first in range(0, len(h), BATCH):
        count = min(BATCH, len(h) - first)
        for path in range(count):
            levels[path] = h[first + path]
        for t in range(horizon):
            _draw(noise, len(h), nu, jump_prob, rng)
            for i in range(0, count, WIDTH):
                level, shock = load(levels, i), load(noise[_SHOCK], i)
                move = exp(0.5 * level) * shock
                if not math.isinf(nu):
                    move *= sqrt((nu / 2 - 1) / load(noise[_GAMMA], i))
                jump = jump_mean + jump_scale * load(noise[_JUMP_SIZE], i)
                store(today, i, mean + move + where(load(noise[_JUMP_CHANCE], i) < jump_prob, jump, 0.0))
                store(levels, i, mu + phi * (level - mu) + sigma * (rho * shock + own * load(noise[_OWN], i)))
            for path in range(count):
                returns[first + path, t] = today[path]
    return returns


@helper
def _draw(noise: Array, paths: int, nu: float, jump_prob: float, rng: np.random.Generator) -> None:
    """One date's random numbers, as far as the model has a use for them."""
    student = not math.isinf(nu)
    if paths > 1:
        fill_batch(rng, 2 + student, noise[: 2 + student])
        if jump_prob > 0 or student:
            fill_batch(rng, jump_prob > 0, noise[_JUMP_SIZE:])
        if student:
            make_gammas(rng, nu / 2, noise[_GAMMA], noise[_SPARE])
        return
    noise[_SHOCK, 0] = rng.standard_normal()
    if student:
        noise[_GAMMA, 0] = rng.standard_gamma(nu / 2)
    if jump_prob > 0:
        noise[_JUMP_CHANCE, 0] = rng.random()
    if noise[_JUMP_CHANCE, 0] < jump_prob:
        noise[_JUMP_SIZE, 0] = rng.standard_normal()
    noise[_OWN, 0] = rng.standard_normal()
