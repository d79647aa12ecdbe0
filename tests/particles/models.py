"""Users' own models, whose exact answers come from the grid and Kalman filters."""

import math

import numpy as np

import calibrant as cb
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from calibrant.inference.nonlinear import NonlinearModel
from calibrant.inference.supports import Positive

HALF_LOG_2_PI = 0.5 * math.log(2 * math.pi)
NOISY = {"mean": 0.3, "phi": 0.9, "state_sd": 0.5, "noise_sd": 1.0}
PLAIN = {"mu": -9.4, "phi": 0.98, "sigma": 0.2}
JUMPS = {"jump_prob": 0.1, "jump_mean": -0.005, "jump_scale": 0.02}
VARIANTS = {
    "sv": PLAIN,
    "svt": PLAIN | {"nu": 6.0},
    "svl": PLAIN | {"rho": -0.7},
    "svtl": PLAIN | {"rho": -0.8, "nu": 4.0},
    "svlj": PLAIN | {"rho": -0.8} | JUMPS,
}


def volatility(name="sv", **options):
    return cb.StochasticVolatility(**cb.StochasticVolatility.presets[name], mean="zero", **options)


def assert_unbiased(logliks, exact):
    ratios = np.exp(logliks - exact)
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(len(ratios)) + 1e-9


def assert_same_posterior(found, wanted):
    """Means within four Monte Carlo errors; `wanted` is a summary table."""
    found = found.summary().loc[wanted.index]
    error = np.sqrt(1 / found["ess_bulk"] + 1 / wanted["ess_bulk"])
    assert (abs(found["mean"] - wanted["mean"]) < 4 * error * wanted["sd"]).all()
    assert (abs(found["sd"] / wanted["sd"] - 1) < 5 * error).all()


def log_normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - math.log(sd) - HALF_LOG_2_PI


class OwnVolatility(NonlinearModel):
    """Plain stochastic volatility, under the built-in model's priors."""

    states = ("log_variance",)

    def parameters(self, data):
        return cb.StochasticVolatility(mean="zero").parameters(data)

    @staticmethod
    def initial(p, noise):
        return p.mu + p.sigma / math.sqrt(1 - p.phi**2) * noise

    @staticmethod
    def transition(p, h, noise):
        return p.mu + p.phi * (h - p.mu) + p.sigma * noise

    @staticmethod
    def log_observation(p, h, y):
        return -0.5 * (h + y * y * np.exp(-h)) - HALF_LOG_2_PI

    @staticmethod
    def log_initial(p, h):
        return log_normal(h, p.mu, p.sigma / math.sqrt(1 - p.phi**2))

    @staticmethod
    def log_transition(p, h, following):
        return log_normal(following, p.mu + p.phi * (h - p.mu), p.sigma)

    @staticmethod
    def observe(p, h, noise):
        return math.exp(h / 2) * noise


def two_factor_parameters():
    prior = cb.Prior("LogNormal", mu=-0.5, sigma=0.5)
    return [cb.Parameter("sd", Positive(), prior, np.array([0.5, 0.5]))]


class OwnTwoFactor(NonlinearModel):
    """A slow factor and a fast one that feeds it, seen through noise."""

    states = ("slow", "fast")
    observes = "levels"

    def parameters(self, data):
        return two_factor_parameters()

    @staticmethod
    def initial(p, noise):
        return noise

    @staticmethod
    def transition(p, x, noise):
        return 0.9 * x[0] + 0.2 * x[1] + p.sd[0] * noise[0], 0.3 * x[1] + 0.5 * noise[1]

    @staticmethod
    def log_observation(p, x, y):
        return log_normal(y, x[0] + x[1], p.sd[1])

    @staticmethod
    def log_initial(p, x):
        return log_normal(x[0], 0, 1) + log_normal(x[1], 0, 1)

    @staticmethod
    def log_transition(p, x, following):
        return log_normal(following[0], 0.9 * x[0] + 0.2 * x[1], p.sd[0]) + log_normal(
            following[1], 0.3 * x[1], 0.5
        )


class TwoFactor(cb.Model):
    """The same, for the Kalman filter."""

    observes = "levels"

    def parameters(self, data):
        return two_factor_parameters()

    def law(self, p, covariates):
        return LinearGaussian(
            design=np.ones((1, 2)),
            transition=np.array([[0.9, 0.2], [0.0, 0.3]]),
            state_cov=p["sd"][0] ** 2 * np.diag([1.0, 0.0]) + np.diag([0.0, 0.25]),
            observation_cov=p["sd"][1] ** 2,
            initial_mean=0.0,
            initial_cov=1.0,
            names=("slow", "fast"),
        )
