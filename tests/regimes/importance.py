"""Two-regime posteriors by brute force: ordered prior draws, weighted by a forward pass in NumPy."""

from itertools import product

import numpy as np
from scipy import stats

import calibrant as cb
from calibrant.inference.laws.hidden_markov.estimation import typical_spread


def weighted_prior_draws(model, rng):
    """A short series for the model, draws from its prior by name, and their weights."""
    count, family = (
        400_000,
        {
            cb.RegimeSwitching: _returns,
            cb.SwitchingAutoregression: _autoregression,
            cb.CategoricalRegimes: _symbols,
            cb.MultivariateRegimes: _two_series,
        }[type(model)],
    )
    y, prior, possible, densities = family(model, count, rng)
    stay = rng.beta(9, 1, (count, 2))
    message = (1 - stay[:, ::-1]) / (2 - stay.sum(axis=1, keepdims=True))
    if model.initial != "stationary":
        message = rng.dirichlet([1, 1], count) if model.initial == "estimated" else np.full((count, 2), 0.5)
    # Axes: the draw, then the latest regimes, oldest first.
    moves = np.where(np.eye(2, dtype=bool), stay[..., None], 1 - stay[..., None])
    for density in densities:
        message = message * density
        message = message[..., None] * np.expand_dims(moves, tuple(range(1, message.ndim - 1)))
        if message.ndim > 2 + getattr(model, "lags", 0):
            message = message.sum(axis=1)
    weights = possible * message.reshape(count, -1).sum(axis=1)
    return y, prior | {"stay": stay}, weights / weights.sum()


def _means_and_sds(model, y, count, rng):
    seen = y[~np.isnan(y)]
    given = model.priors["mean"].arguments if model.priors else {"mu": seen.mean(), "sigma": seen.std()}
    mean = rng.normal(given["mu"], given["sigma"], (count, 1 if model.switching == "variance" else 2))
    sd = np.sort(rng.lognormal(np.log(seen.std()), 0.75, (count, 1 if model.switching == "mean" else 2)))
    possible = sd[:, 0] > 0.1 * typical_spread(y)
    if model.priors:
        return mean, sd, possible & (mean[:, 0] < mean[:, 1])
    return np.sort(mean) if model.switching == "mean" else mean, sd, possible


def _returns(model, count, rng):
    y = rng.normal(size=20) * np.repeat([2.5, 1.0], 10)
    (mean, sd, possible), nu = _means_and_sds(model, y, count, rng), 2 + rng.exponential(10, (count, 1))
    law = stats.norm(mean, sd)
    if model.tails == "student":
        law, possible = stats.t(nu, mean, sd * np.sqrt(1 - 2 / nu)), possible & (nu[:, 0] > 2.2)
    return y, {"mean": mean, "sd": sd, "nu": nu}, possible, map(law.pdf, y)


def _autoregression(model, count, rng):
    y, lags = rng.normal(size=21) + np.repeat([1.0, -1.0, 1.0], 7), model.lags
    y[10] = np.nan
    mean, sd, possible = _means_and_sds(model, y, count, rng)
    ar = np.broadcast_to(model.fixed.get("ar", rng.normal(0, 0.5, (count, lags))), (count, lags))
    possible &= (np.abs(ar[:, -1]) < 1) & (np.abs(ar[:, 0]) < 1 - ar[:, 1:].sum(axis=1))
    weights, scale = np.column_stack([-ar[:, ::-1], np.ones(count)]), sd.reshape(count, *[1] * lags, -1)
    levels = [(weights * mean[:, history]).sum(axis=1) for history in product((0, 1), repeat=lags + 1)]
    levels = np.column_stack(levels).reshape(count, *[2] * (lags + 1))

    def density(t):
        if t < lags or np.isnan(window := y[t - lags : t + 1]).any():
            return 1.0
        shock = (weights @ window).reshape(count, *[1] * (lags + 1)) - levels
        return np.exp(-0.5 * (shock / scale) ** 2) / scale

    return y, {"mean": mean, "sd": sd, "ar": ar}, possible, map(density, range(len(y)))


def _symbols(model, count, rng):
    y = np.concatenate([rng.choice(3, 15, p=[0.6, 0.3, 0.1]), rng.choice(3, 15, p=[0.1, 0.2, 0.7])])
    emission = rng.dirichlet(np.ones(3), (count, 2))
    emission = np.take_along_axis(emission, np.argsort(emission[..., -1:], axis=1), axis=1)
    return y, {"emission": emission}, True, (emission[..., symbol] for symbol in y)


def _two_series(model, count, rng):
    y = rng.normal(size=(8, 2)) @ [[1.0, 1.0], [0.0, 1.0]] * np.repeat([2.0, 1.0], 4)[:, None]
    y[1, 0] = y[3] = y[5, 1] = np.nan
    centre, scale = np.nanmean(y, axis=0), np.nanstd(y, axis=0)
    mean, sd = rng.normal(centre, scale, (count, 2, 2)), rng.lognormal(np.log(scale), 0.75, (count, 2, 2))
    sd[..., 0].sort(axis=1)
    r = rng.uniform(-1, 1, (count, 2))

    def density(row):
        z, seen = (row - mean) / sd, ~np.isnan(row)
        if not seen.all():
            return (np.exp(-0.5 * z**2) / sd)[..., seen].prod(axis=-1)
        squares = z[..., 0] ** 2 + (z[..., 1] - r * z[..., 0]) ** 2 / (1 - r**2)
        return np.exp(-0.5 * squares) / (sd.prod(axis=-1) * np.sqrt(1 - r**2))

    prior = {"mean": mean, "sd": sd, "partial_correlation": r[..., None]}
    return y, prior, (sd > 0.1 * typical_spread(y)).all(axis=(1, 2)), map(density, y)
