"""The most probable surface among those without arbitrage.

The posterior of the spline coefficients is Gaussian, so this is the lawful point nearest its mean, in
the metric of its precision: tight quotes hardly move, and strikes without quotes move freely. A rising
penalty on the broken conditions finds that point, by Gauss-Newton steps that stay block tridiagonal.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy import sparse

from calibrant.inference.arrays import Array
from calibrant.inference.block_tridiagonal import BlockTridiagonal
from calibrant.inference.laws.linked_curves import Curves
from calibrant.models.smile.arbitrage import Conditions, Slack

MARGIN = 0.005
"""The slack that is aimed for. It covers the gaps between grid points."""

_REFINEMENTS = 3
_LARGEST_PENALTY = 1e14
_STEPS_PER_PENALTY = 30


def remove_arbitrage(
    coefficients: Array, curves: Curves, root: Array, grid: Callable[[int], Conditions]
) -> Array:
    """`coefficients`, moved by `root @ x` for the x that costs least under the precision of `curves`.

    The answer on one `grid` is checked on the next finer one, and the search goes on there if it must.
    """
    x, penalty = np.zeros_like(coefficients), 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        for refinement in range(_REFINEMENTS):
            search = _Search(coefficients, curves, root, grid(refinement))
            if refinement and search.lawful(x, 0.2):
                break
            x, penalty = search.run(x, penalty)
    return coefficients + x @ root.T


class _Search:
    def __init__(self, start: Array, curves: Curves, root: Array, conditions: Conditions) -> None:
        self.start, self.curves, self.root, self.conditions = start, curves, root, conditions
        # Zero coefficients give plain SSVI, which is lawful, so these margins can always be met.
        self.margin = np.minimum(MARGIN, conditions.slack(np.zeros_like(start)).values / 2)

    def run(self, x: Array, penalty: float) -> tuple[Array, float]:
        """A point that keeps at least half of every margin, and the last penalty that it took."""
        while not self.lawful(x, 0.5):
            if penalty > _LARGEST_PENALTY:
                return self._shrunk(x), _LARGEST_PENALTY
            with suppress(np.linalg.LinAlgError):
                x = self._descend(x, penalty)
            penalty *= 10
        return x, penalty / 10

    def lawful(self, x: Array, share_of_margin: float) -> bool:
        return bool((self._slack(x).values >= share_of_margin * self.margin).all())

    def _descend(self, x: Array, penalty: float) -> Array:
        def cost(x: Array, values: Array) -> float:
            shortfall = np.maximum(self.margin - values, 0.0).ravel()
            return float((x * self._times_precision(x)).sum() + penalty * shortfall @ shortfall) / 2

        slack = self._slack(x)
        now = cost(x, slack.values)
        for _ in range(_STEPS_PER_PENALTY):
            broken = slack.values < self.margin
            jacobian = self.conditions.jacobian(slack, broken)
            push = ((self.margin - slack.values)[broken] @ jacobian).reshape(x.shape) @ self.root
            downhill = penalty * push - self._times_precision(x)
            step = self._curvature(penalty * (jacobian.T @ jacobian)).solve(downhill)
            promised = float((step * downhill).sum())
            if promised < 1e-3 * now:
                break
            for length in 0.4 ** np.arange(20):
                slack = self._slack(x + length * step)
                if (trial := cost(x + length * step, slack.values)) < now - 1e-3 * length * promised:
                    break
            else:
                break
            x, now = x + length * step, trial
        return x

    def _curvature(self, added: sparse.sparray) -> BlockTridiagonal:
        count, size = self.start.shape
        entries = sparse.coo_array(added)
        (block, row), (other, column) = divmod(entries.row, size), divmod(entries.col, size)
        blocks, lower = np.zeros((2, count, size, size)), block >= other
        blocks[(block - other)[lower], other[lower], row[lower], column[lower]] = entries.data[lower]
        blocks = self.root.T @ blocks @ self.root
        return BlockTridiagonal(self.curves.diagonal + blocks[0], self.curves.below + blocks[1, :-1])

    def _times_precision(self, x: Array) -> Array:
        product = np.matvec(self.curves.diagonal, x)
        product[1:] += np.matvec(self.curves.below, x[:-1])
        product[:-1] += np.vecmat(x[1:], self.curves.below)
        return product

    def _slack(self, x: Array) -> Slack:
        return self.conditions.slack(self.start + x @ self.root.T)

    def _shrunk(self, x: Array) -> Array:
        """The last resort: as little of the way back to plain SSVI as makes the surface lawful."""
        plain = -np.linalg.solve(self.root, self.start.T).T
        candidates = (x + share * (plain - x) for share in np.geomspace(1e-5, 1, 60))
        return next((candidate for candidate in candidates if self.lawful(candidate, 0.5)), plain)
