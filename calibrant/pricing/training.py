"""Choosing a surrogate's hyperparameters, and finding by cross-validation how far its sd can be trusted.

On a grid the usual tools mislead. A node is predicted almost exactly by its neighbours along the
smoothest input, so the marginal likelihood and leave-one-out errors say little of the gaps between
nodes. Grids are therefore tuned and checked an input at a time, by leaving out whole slices.
"""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.gp import GP, RBF, Kernel, Linear, Matern, fit_gp
from calibrant.pricing.designs import MOST_SCATTERED_POINTS

KERNELS = {"rbf": None, "matern52": 2.5, "matern32": 1.5}

_LENGTHS_TRIED, _LONGEST = 20, 8.0
_SURELY_NOISE_FREE = 1e-4
_MOST_SEARCHED, _MOST_OUTPUTS_SEARCHED = 600, 48
_SAFETY = 1.5
"""Held-out errors are a small sample, and miss features narrower than the design's spacing."""


class Trained(NamedTuple):
    """A GP, and its held-out errors in units of its own sd: `misses` has shape (checks, points, outputs)."""

    gp: GP
    misses: Array


def make_kernel(name: str, dimensions: int) -> Kernel:
    """Linear plus a product over the inputs. theta is two amplitudes, then each term's length scales."""
    nu = KERNELS[name]
    return Linear() + (RBF() if nu is None else rough_kernel(nu, dimensions))


def rough_kernel(nu: float, dimensions: int) -> Kernel:
    """A product of one-dimensional Materns, which keeps a grid's Kronecker structure."""
    return reduce(mul, [Matern(nu, columns=(column,)) for column in range(dimensions)])


def train_noisy(name: str, cube: Array, y: Array, noise: Array) -> Trained:
    """For prices of known noise variance, which the GP averages away."""
    # Past the reach of an exact GP, a common noise lets a grid use the Kronecker solver.
    gp = _by_evidence(
        name, cube, y, noise if len(y) <= MOST_SCATTERED_POINTS else np.full(len(y), noise.mean())
    )
    residuals, sd = gp.leave_one_out()
    return Trained(gp, (residuals / sd[:, None])[None])


def train_scattered(name: str, cube: Array, y: Array) -> Trained:
    gp = _by_evidence(name, cube, y, None)
    return _trained(gp, _held_out(gp)[None])


def train_on_grid(name: str, cube: Array, y: Array, shape: Sequence[int]) -> Trained:
    """Interpolate, unless smoothing predicts the held-out slices better, as it does for undeclared noise."""
    slices = _Slices(name, cube, y, shape)
    lengths = [slices.best_length(axis) for axis in range(len(shape))]
    gp = GP(make_kernel(name, len(shape)), [1.0] * (2 + len(shape)) + lengths, cube, y)
    errors = slices.errors(gp)
    if errors.std(axis=(1, 2)).min() > _SURELY_NOISE_FREE:
        smoother = fit_gp(gp.kernel, cube, y, noise=None)
        if (smoothed := slices.errors(smoother)).std() < errors.std():
            gp, errors = smoother, smoothed
    if len(shape) > 1:
        # Where the slices are predicted to rounding, the nugget's own bias is what remains.
        errors = np.concatenate([errors, _held_out(gp)[None]])
    return _trained(gp, errors)


class _Slices:
    """A grid's prices as one-dimensional problems: along each input, an output per line of the grid."""

    def __init__(self, name: str, cube: Array, y: Array, shape: Sequence[int]) -> None:
        self._kernel, self._values = make_kernel(name, 1), y.reshape(*shape, -1)
        self._nodes = [np.unique(column)[:, None] for column in cube.T]

    def best_length(self, axis: int) -> float:
        """Cross-validation's choice or the likelihood's, whichever is shorter: too long costs more."""
        lengths = np.geomspace(2 / len(self._nodes[axis]), _LONGEST, _LENGTHS_TRIED)
        scores = []
        for length in lengths:
            gp = self._along(axis, 1.0, length, 0.0)
            evidence = gp.evidence
            profiled = len(gp.y) * np.log(max(evidence.quadratic, 1e-300)) + evidence.log_det
            scores.append((np.mean(gp.leave_one_out()[0][1:-1] ** 2), profiled))
        return float(lengths[np.argmin(scores, axis=0).min()])

    def errors(self, gp: GP) -> Array:
        """Each price less its prediction without its slice, shape (inputs, points, outputs)."""
        errors = np.empty((len(self._nodes), *self._values.shape))
        for axis, length in enumerate(gp.theta[-len(self._nodes) :]):
            lines = np.moveaxis(errors[axis], axis, 0)
            lines[:] = _held_out(self._along(axis, gp.theta[1], length, gp.noise)).reshape(lines.shape)
        return errors.reshape(len(errors), *gp.y.shape)

    def _along(self, axis: int, amplitude: float, length: float, noise: float | Array) -> GP:
        nodes = self._nodes[axis]
        lines = np.moveaxis(self._values, axis, 0).reshape(len(nodes), -1)
        return GP(self._kernel, [1.0, amplitude, 1.0, length], nodes, lines, noise)


def _by_evidence(name: str, cube: Array, y: Array, noise: Array | None) -> GP:
    """A large design starts from a subset's answer, and a sample of the outputs speaks for all."""
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:_MOST_SEARCHED])
    kernel, sample = make_kernel(name, cube.shape[1]), y[:, :: -(-y.shape[1] // _MOST_OUTPUTS_SEARCHED)]
    found = fit_gp(kernel, cube[rows], sample[rows], None if noise is None else noise[rows])
    if len(rows) < len(y):
        found = fit_gp(kernel, cube, sample, noise, start=found)
    return GP(kernel, found.theta, cube, y, found.noise)


def _held_out(gp: GP) -> Array:
    """Leave-one-out errors, each scaled to a typical point's: at an edge they are extrapolations."""
    residuals, sd = gp.leave_one_out()
    return residuals * (np.median(sd) / sd)[:, None]


def _trained(gp: GP, errors: Array) -> Trained:
    probes = np.random.default_rng(0).uniform(-1, 1, (128, gp.X.shape[1]))
    typical = np.sqrt(np.median(gp.predict(probes)[1]) ** 2 + np.min(gp.evidence.noise))
    return Trained(gp, _SAFETY * errors / typical)
