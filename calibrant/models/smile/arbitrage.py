"""The conditions for no static arbitrage, on a grid over every strike and the time between expiries."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from calibrant.inference.arrays import Array
from calibrant.models.smile.shape import Basis, log_ssvi_derivatives

STEEPEST_WING = 2.0

_POINTS_PER_KNOT = 4
_TAIL_STEPS = 0.2 * 1.2 ** np.arange(21)
"""Steps in u beyond the knots, out to where total variance is linear in k to rounding."""
_BLENDS = 3
"""Steps, even in log theta, from each smile to halfway towards a neighbouring expiry."""
_CALENDAR_WEIGHT = 25.0
"""Puts the gap between log total variances on the scale of the other two conditions."""


def butterfly(k: Array, w: Array, slope: Array, bend: Array) -> Array:
    """The smile's density over that of a flat one at the same volatility; negative means arbitrage."""
    return (1 - k * slope / (2 * w)) ** 2 - slope**2 / 4 * (1 / w + 1 / 4) + bend / 2


class Slack(NamedTuple):
    """By how much each condition holds."""

    values: Array
    """(conditions, expiries, points): the blends' butterflies, two calendar gaps, and the wing slope."""
    smiles: Array
    """Shape (3, 3, expiries, points): for the own, earlier and later expiry, w and its two derivatives."""


class Conditions:
    """Each expiry has its own grid of strikes, where it is held against both of its neighbours.

    Each level of `refinement` has four times the strikes and twice the maturities.
    """

    def __init__(self, basis: Basis, theta: Array, rho: float, eta: float, refinement: int = 0) -> None:
        inside = basis.subdivided(_POINTS_PER_KNOT * 4**refinement)
        tail = np.cumsum(np.repeat(_TAIL_STEPS, 2**refinement)) / 2**refinement
        u = np.concatenate([inside[0] - tail[::-1], inside, inside[-1] + tail])
        self.k = basis.log_moneyness(u, theta[:, None])
        own = np.arange(len(theta))
        self.expiries = np.stack([own, np.maximum(own - 1, 0), np.minimum(own + 1, own[-1])])
        self._base = log_ssvi_derivatives(self.k, theta[self.expiries][..., None], rho, eta)
        self._design = self._stack_designs(basis, theta)

        fractions = np.linspace(0, 0.5, 1 + _BLENDS * 2**refinement)
        ratio, alone = theta[self.expiries[1:]] / theta, self.expiries[1:] == own
        shares = (ratio[:, None] ** fractions[:, None] - 1) / np.where(alone, 1.0, ratio - 1)[:, None]
        self._shares = np.concatenate([shares[0], shares[1, 1:]])
        self._partners = np.repeat([1, 2], [len(fractions), len(fractions) - 1])
        self._idle = np.concatenate([alone[self._partners - 1], alone, [own < 0]])
        self._idle[0] = False

    def slack(self, coefficients: Array) -> Slack:
        """For spline coefficients of shape (expiries, nodes)."""
        log_w, first, second = self._base + 2 * (self._design @ coefficients.ravel()).reshape(
            self._base.shape
        )
        w = np.exp(log_w)
        smiles = np.stack([w, w * first, w * (second + first**2)], axis=1)
        values = np.empty((len(self._idle), *self.k.shape))
        for row, (partner, share) in enumerate(zip(self._partners, self._shares[..., None], strict=True)):
            blend = smiles[0] + share * (smiles[partner] - smiles[0])
            # A negative skew term means prices that rise away from the money; its square must not count.
            skew = np.minimum(1 - self.k * blend[1] / (2 * blend[0]), 0.0)
            values[row] = butterfly(self.k, *blend) - 2 * skew**2
        values[-3] = _CALENDAR_WEIGHT * (log_w[0] - log_w[1])
        values[-2] = _CALENDAR_WEIGHT * (log_w[2] - log_w[0])
        values[-1] = STEEPEST_WING - np.abs(smiles[0, 1])
        values[self._idle] = np.inf
        return Slack(values, smiles)

    def jacobian(self, slack: Slack, chosen: Array) -> sparse.csr_array:
        """The gradient of `slack.values[chosen]` in the flattened coefficients."""
        row, expiry, point = np.nonzero(chosen)
        blends = len(self._partners)
        partner = np.concatenate([self._partners, [1, 2, 1]])[row]
        share = self._shares[np.minimum(row, blends - 1), expiry] * (row < blends)
        own, other = slack.smiles[0, :, expiry, point].T, slack.smiles[partner, :, expiry, point].T
        k, (w, slope, _) = self.k[expiry, point], own + share * (other - own)
        lever = np.abs(1 - k * slope / (2 * w)) * k / w
        by_blend = np.stack(
            [
                (lever + slope / (4 * w)) * slope / w,
                -lever - slope / 2 * (1 / w + 1 / 4),
                np.full(len(k), 0.5),
            ]
        ) * (row < blends)
        by_blend[1] -= np.sign(slope) * (row == blends + 2)
        by_gap = _CALENDAR_WEIGHT * ((row == blends) * 1.0 - (row == blends + 1))

        entries, places = [], []
        for which, (w, slope, bend), weight, sign in ((0, own, 1 - share, 1), (partner, other, share, -1)):
            a, b, c = weight * by_blend
            entries += [a * w + b * slope + c * bend + sign * by_gap, b * w + 2 * c * slope, c * w]
            places += [
                np.ravel_multi_index((order, which, expiry, point), self._base.shape) for order in range(3)
            ]
        by_log = sparse.csr_array(
            (np.ravel(entries, "F"), np.ravel(places, "F"), len(entries) * np.arange(len(k) + 1)),
            shape=(len(k), self._base.size),
        )
        return 2 * by_log @ self._design

    def _stack_designs(self, basis: Basis, theta: Array) -> sparse.csr_array:
        """Coefficients to (f, f', f'') at every point, in the order of `_base`."""
        orders: list[list[sparse.csr_array]] = [[], [], []]
        for grid, expiry in zip(np.tile(self.k, (3, 1)), self.expiries.ravel(), strict=True):
            for blocks, block in zip(orders, basis.derivatives(grid, theta[expiry]), strict=True):
                shifted = (block.data, block.indices + expiry * basis.size, block.indptr)
                blocks.append(sparse.csr_array(shifted, shape=(len(grid), len(theta) * basis.size)))
        return sparse.vstack([block for blocks in orders for block in blocks], format="csr")
