"""The Kalman filter for many parameter draws in one call.

Each of a system's arrays leads with an axis of draws, whose length is one if they share it.
"""

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels import kalman, kalman_scalar
from calibrant.inference.kernels.jit import helper
from calibrant.inference.kernels.kalman_compile import entry
from calibrant.inference.kernels.kalman_step import TOTAL, System, row


@helper
def _of_draw(systems: System, draw: int) -> System:
    design, observation_intercept, observation_cov, transition, state_intercept, state_cov = systems
    return System(
        design[row(design, draw)],
        observation_intercept[row(observation_intercept, draw)],
        observation_cov[row(observation_cov, draw)],
        transition[row(transition, draw)],
        state_intercept[row(state_intercept, draw)],
        state_cov[row(state_cov, draw)],
    )


@entry
def run_filters(systems: System, y: Array, states: Array, logliks: Array) -> None:
    """Advance each draw's state over `y`, and write its log-likelihood."""
    for draw in range(len(states)):
        system = _of_draw(systems, draw)
        logliks[draw] = kalman.run_filter(system, y, np.intp(0), states[draw], np.intp(TOTAL))[0]


@entry
def run_scalar_filters(systems: System, y: Array, states: Array, logliks: Array) -> None:
    """The same for one state and one series, which need not wait for the general filter to compile."""
    for draw in range(len(states)):
        system = _of_draw(systems, draw)
        logliks[draw] = kalman_scalar.run_filter(system, y, np.intp(0), states[draw], np.intp(TOTAL))[0]
