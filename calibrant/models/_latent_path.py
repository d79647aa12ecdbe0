"""Stochastic volatility as a PyMC model with the log-variance `h` in it.

The model is the plain generative one. Its speed comes from the coordinates in which `h` is sampled:
white noise around a Gaussian approximation, made by expanding each return's density around a pilot path.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from scipy import signal

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.chains import posterior_mode
from calibrant.inference.data import Data
from calibrant.inference.gaussian_path import Whitened
from calibrant.inference.laws.latent_volatility import LatentVolatility
from calibrant.inference.objective import Objective
from calibrant.inference.pymc_model import declare_parameters


def latent_model(model: Any, data: Data) -> pm.Model:
    objective = Objective(model, data)
    free = posterior_mode(objective, np.random.default_rng(0)) if objective.layout.size else np.empty(0)
    pilot = objective.law(objective.layout.constrain(free))
    states = pilot.pool_states([pilot.states(data.y, "smoothed")], 0.9)
    seen = np.flatnonzero(~np.isnan(data.y)) if np.isnan(data.y).any() else slice(None)

    with pm.Model(coords={"row": data.index}) as pymc_model:
        p = model.law(declare_parameters(objective.layout), {})
        scale = 1.0
        if model.tails == "student" and model.leverage:
            shape, transform = p.nu / 2, _NarrowingLog()
            scale = pm.InverseGamma(
                "error_variance",
                shape,
                shape - 1,
                dims="row",
                default_transform=transform,
                initval=np.ones(len(data)),
            )
            pilot = replace(pilot, nu=np.inf)
        inputs = (p.mu, p.phi, p.sigma, p.rho, p.mean, pt.full((len(data),), scale, dtype=float))
        h = pm.CustomDist(
            "h",
            *inputs,
            logp=_path_log_density,
            random=_draw_path,
            signature="(),(),(),(),(),(n)->(n)",
            default_transform=Whitened(_approximation(pilot, states, data.y)),
            initval=states["log_variance"],
            dims="row",
        )
        # Given the step to tomorrow's h, today's shock is N(rho n, 1 - rho^2).
        volatility = pt.exp(h / 2) * scale**0.5
        loc, sd = p.mean + pt.zeros_like(h), volatility
        if model.leverage:
            steps = (h[1:] - p.mu - p.phi * (h[:-1] - p.mu)) / p.sigma
            loc = p.mean + volatility * p.rho * pt.concatenate([steps, [0.0]])
            sd = volatility * pt.sqrt(1 - p.rho**2 * (np.arange(len(data)) < len(data) - 1))
        loc, sd, y = loc[seen], sd[seen], data.y[seen]
        if model.jumps:
            branches = [
                pm.Normal.dist(loc, sd),
                pm.Normal.dist(loc + p.jump_mean, pt.sqrt(sd**2 + p.jump_scale**2)),
            ]
            pm.Mixture("y", pt.stack([1 - p.jump_prob, p.jump_prob]), branches, observed=y)
        elif model.tails == "student" and not model.leverage:
            pm.StudentT("y", nu=p.nu, mu=loc, sigma=sd * pt.sqrt(1 - 2 / p.nu), observed=y)
        else:
            pm.Normal("y", loc, sd, observed=y)
    return pymc_model


def _path_log_density(h: Tensor, mu: Tensor, phi: Tensor, sigma: Tensor, *_: Tensor) -> Tensor:
    x = h - mu
    squares = (1 - phi**2) * x[0] ** 2 + ((x[1:] - phi * x[:-1]) ** 2).sum()
    return (pt.log(1 - phi**2) - squares / sigma**2 - h.shape[0] * pt.log(2 * np.pi * sigma**2)) / 2


def _draw_path(
    mu: float, phi: float, sigma: float, *rest: Array, rng: np.random.Generator, size: Any
) -> Array:
    steps = sigma * rng.standard_normal(len(rest[-1]))
    steps[0] /= np.sqrt(1 - phi**2)
    return mu + signal.lfilter([1.0], [1.0, -float(phi)], steps)


def _approximation(
    pilot: LatentVolatility, states: dict[str, Array], y: Array
) -> Callable[..., tuple[Tensor, Tensor, Tensor]]:
    """Freeze how much of each return the pilot takes for Gaussian shock, and how unsure it is of that."""
    path, seen = states["log_variance"], ~np.isnan(y)
    precision = np.exp(states["log_variance_sd"] ** 2 / 2 - path)
    y = np.where(seen, y, pilot.mean)
    doubt = np.where(
        seen, states.get("jump_prob", 0.0) * (1 - 1 / (1 + pilot.jump_scale**2 * precision)), 1.0
    )
    firmness = 1 - doubt
    if np.isfinite(pilot.nu):
        spread = pilot.nu - 2 + (y - pilot.mean) ** 2 * precision
        precision, firmness = precision * (pilot.nu + 1) / spread, firmness * (pilot.nu - 2) / spread
    return partial(_gaussian_guess, y, path, np.sqrt(precision) * (1 - doubt), doubt, firmness)


def _gaussian_guess(
    y: Array, path: Array, gain: Array, doubt: Array, firmness: Array, *parameters: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    mu, phi, sigma, rho, mean, scale = parameters
    shock = (y - mean) * gain / pt.sqrt(scale)
    curvature = shock**2 * firmness / 2
    linear = (shock**2 + doubt - 1) / 2 + curvature * path
    # h[t+1] = intercept + slope h[t] + noise, with the shock linear in h[t] around the pilot.
    pull = sigma * rho * shock[:-1]
    slope, intercept = phi - pull / 2, mu * (1 - phi) + pull * (1 + path[:-1] / 2)
    step_precision, first = 1 / (sigma**2 * (1 - rho**2 * (1 - doubt[:-1]))), (1 - phi**2) / sigma**2
    beside = -slope * step_precision
    diagonal = (
        curvature + pt.concatenate([[first], step_precision]) + pt.concatenate([-slope * beside, [0.0]])
    )
    linear += pt.concatenate([[first * mu], intercept * step_precision]) + pt.concatenate(
        [intercept * beside, [0.0]]
    )
    return diagonal, beside, linear


class _NarrowingLog(Transform):
    """The log of an inverse-gamma variable in units of its sd, which shrinks as the shape grows."""

    name = "scaled_log"
    ndim_supp = 0

    def forward(self, value: Tensor, rng: Tensor, size: Tensor, shape: Tensor, *_: Tensor) -> Tensor:
        return pt.log(value) * pt.sqrt(shape)

    def backward(self, value: Tensor, rng: Tensor, size: Tensor, shape: Tensor, *_: Tensor) -> Tensor:
        return pt.exp(value / pt.sqrt(shape))

    def log_jac_det(self, value: Tensor, rng: Tensor, size: Tensor, shape: Tensor, *_: Tensor) -> Tensor:
        return value / pt.sqrt(shape) - pt.log(shape) / 2
