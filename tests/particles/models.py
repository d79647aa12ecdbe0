"""Users' own models, whose exact answers come from the grid and Kalman filters."""

import math

import numpy as np

import calibrant as cb
from calibrant.inference.laws.linear_gaussian import LinearGaussian
from calibrant.inference.nonlinear import NonlinearModel
from calibrant.inference.supports import Positive

HALF_LOG_2_PI = 0.5 * math.log(2 * math.pi)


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
