"""Standard errors, bounds and intervals of a maximum-likelihood estimate."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import optimize, special

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.objective import Objective
from calibrant.inference.optimise import curvature, maximise
from calibrant.inference.supports import FAR

_NO_WORSE = 1e-3
_VAGUE = 1.5
_FLAT = 1e-3
"""Information below this, in free coordinates, leaves a direction unidentified."""


class Uncertainty:
    """Everything is worked out in free coordinates, and carried to the parameters by the delta method."""

    def __init__(self, objective: Objective, free: Array, loglik: float) -> None:
        self._objective, self._layout = objective, objective.layout
        self._free, self._loglik = free, loglik
        self._intervals: dict[float, Array] = {}

    @cached_property
    def at_bound(self) -> Array:
        """Per coordinate: the likelihood is as high at the nearer end of its range."""
        lower, upper = self._layout.limits
        nearer = np.where(self._free < 0, lower, upper)
        flags = np.zeros(len(self._free), dtype=bool)
        for coordinate in np.flatnonzero(np.isfinite(nearer) & (np.abs(self._free) > 2)):
            moved = self._free.copy()
            moved[coordinate] = nearer[coordinate]
            flags[coordinate] = self._objective.loglik(moved) > self._loglik - _NO_WORSE
        return flags

    @cached_property
    def information(self) -> Array:
        """Minus the Hessian, in the coordinates off their bounds."""
        return curvature(self._objective.loglik_gradient, self._free, ~self.at_bound)

    @cached_property
    def labels_on_bound(self) -> Array:
        return self._labels_led_by(self.at_bound)

    def std_errors(self, robust: bool) -> Array:
        errors = np.sqrt(np.maximum(self._label_variances(robust), 0))
        return np.where(self._irregular_labels | ~self._layout.is_free, np.nan, errors)

    def intervals(self, level: float) -> Array:
        """Lower and upper ends by label, shape (labels, 2)."""
        if level not in self._intervals:
            self._intervals[level] = self._compute_intervals(float(special.ndtri(0.5 + level / 2)))
        return self._intervals[level].copy()

    def remarks(self) -> list[str]:
        labels = np.array(self._layout.labels)
        unidentified = self._irregular_labels & ~self.labels_on_bound
        found = [(self.labels_on_bound, "On a bound"), (unidentified, "Not identified by these data")]
        return [
            f"{what}: {', '.join(labels[which])}. "
            "A standard error has no meaning there, so the interval is from the profile likelihood."
            for which, what in found
            if which.any()
        ]

    def _flat_values(self, free: Array) -> Array:
        return self._layout.flatten(self._layout.constrain(free), free.shape[:-1])

    @cached_property
    def _jacobian(self) -> Array:
        """d label / d coordinate."""
        shifts = 1e-5 * np.eye(len(self._free))
        if not shifts.size:
            return np.zeros((len(self._layout.labels), 0))
        return (self._flat_values(self._free + shifts) - self._flat_values(self._free - shifts)).T / 2e-5

    def _labels_led_by(self, coordinates: Array) -> Array:
        """The entries that the flagged coordinates stand for, and any that no other coordinate moves."""
        moves = self._jacobian != 0
        flagged = moves.any(axis=1) & ~moves[:, ~coordinates].any(axis=1)
        flagged[self._own_labels[coordinates]] = True
        return flagged

    @cached_property
    def _own_labels(self) -> Array:
        """Per coordinate, the entry in the same place; at the top of a simplex's last stick, the one after."""
        owners: list[int] = []
        first = 0
        for p in self._layout.parameters:
            if p.name in self._layout.slices:
                entries = first + np.arange(len(p.labels)).reshape(p.shape)
                own = entries[tuple(map(slice, p.free_shape))].ravel() if p.shape else np.array([first])
                shortened = p.free_shape != p.shape
                owners.extend(own + (shortened & (self._free[self._layout.slices[p.name]] > 2)))
            first += len(p.labels)
        return np.array(owners, dtype=int)

    @cached_property
    def _covariance(self) -> tuple[Array, Array]:
        """The inverse information without its flat directions, and the coordinates that lie along those."""
        interior = np.flatnonzero(~self.at_bound)
        values, vectors = np.linalg.eigh(self.information)
        firm = values > _FLAT
        covariance = np.zeros((len(self._free),) * 2)
        covariance[np.ix_(interior, interior)] = (vectors[:, firm] / values[firm]) @ vectors[:, firm].T
        loose = np.zeros(len(self._free), dtype=bool)
        loose[interior] = (vectors[:, ~firm] ** 2).sum(axis=1) > 1e-3
        return covariance, loose

    @cached_property
    def _irregular(self) -> Array:
        return self.at_bound | self._covariance[1]

    @cached_property
    def _irregular_labels(self) -> Array:
        return self._labels_led_by(self._irregular)

    @cached_property
    def _scores(self) -> Array:
        """Each row's score, by differences of its log-density term: shape (coordinates, rows)."""

        def terms(free: Array) -> Array:
            return self._objective.law(self._layout.constrain(free)).log_density_terms(self._objective.data.y)

        shifts = 1e-4 * np.eye(len(self._free))
        return np.array(
            [(terms(self._free + shift) - terms(self._free - shift)) / 2e-4 for shift in shifts], ndmin=2
        )

    def _label_variances(self, robust: bool) -> Array:
        lever = self._jacobian @ self._covariance[0]
        if robust and len(self._free):
            return ((lever @ self._scores) ** 2).sum(axis=1)
        return (lever * self._jacobian).sum(axis=1)

    def _compute_intervals(self, z: float) -> Array:
        covariance, estimate = self._covariance[0], self._flat_values(self._free)
        # Close to a bound the likelihood is far from quadratic on a log or logit scale.
        vague = np.isfinite(self._layout.limits[0]) & (np.diag(covariance) > _VAGUE**2)
        profiled, ends = self._irregular | vague, self._wald_ends(covariance, z)
        if not profiled.any():
            return ends
        # A long step in such a coordinate can bend an entry back past its estimate, so the others move it.
        by_others = self._wald_ends(covariance * np.outer(~profiled, ~profiled), z)
        bent = (ends[:, 0] > estimate) | (ends[:, 1] < estimate)
        ends[bent] = by_others[bent]
        reached = [
            self._profile_end(coordinate, side, z**2 / 2)
            for coordinate in np.flatnonzero(profiled).tolist()
            for side in (0, 1)
        ]
        # An entry that moves with several coordinates may go furthest along any of them.
        spanned, led = np.array([estimate, *reached, *by_others.T]), self._labels_led_by(profiled)
        ends[led] = np.column_stack([np.nanmin(spanned, axis=0), np.nanmax(spanned, axis=0)])[led]
        return ends

    def _wald_ends(self, covariance: Array, z: float) -> Array:
        """Each entry moves by z standard errors to first order, along its own direction under `covariance`."""
        ends, lever = np.full((len(self._layout.labels), 2), np.nan), self._jacobian @ covariance
        slopes, variances = (lever * self._jacobian).sum(axis=1), self._label_variances(robust=False)
        regular = np.flatnonzero(self._layout.is_free & (slopes > 0) & (variances > 0))
        steps = (z * np.sqrt(variances[regular]) / slopes[regular])[:, None] * lever[regular]
        for side, sign in enumerate((-1, 1) if regular.size else ()):
            moved = np.clip(self._free + sign * steps, *self._layout.limits)
            ends[regular, side] = self._flat_values(moved)[np.arange(len(regular)), regular]
        return np.sort(ends, axis=1)

    def _profile_end(self, coordinate: int, side: int, drop: float) -> Array:
        """Each entry's value where the profile likelihood has fallen by `drop`, or at the range's end."""
        best = self._free.copy()

        def shortfall(position: float) -> float:
            nonlocal best
            box = self._layout.limits.copy()
            box[:, coordinate] = position
            try:
                starts = [np.clip(best, *box)]
                best, value, _ = maximise(
                    self._objective.loglik_gradient, starts, box, len(self._objective.data)
                )
            except InputError:
                return 1e3
            return min(self._loglik - value - drop, 1e3)

        limit = self._layout.limits[side, coordinate]
        unbounded = not np.isfinite(limit)
        end = self._free[coordinate] + np.sign(limit) * FAR if unbounded else limit
        if self.at_bound[coordinate] and np.sign(limit) == np.sign(self._free[coordinate]):
            best[coordinate] = end
        elif not _find_crossing(shortfall, self._free[coordinate], end) and unbounded:
            own = np.arange(len(self._layout.labels)) == self._own_labels[coordinate]
            return np.where(own, limit, self._flat_values(best))
        return self._flat_values(best)


def _find_crossing(function: Callable[[float], float], start: float, end: float) -> bool:
    """Walk from `start` to where `function` turns positive, and call it last there, or at `end`."""
    known = {start: -1.0}
    steps = np.linspace(start, end, int(np.ceil(abs(end - start) / 2.5)) + 1)
    for before, position in pairwise(steps):
        known[position] = function(position)
        if known[position] > 0:
            function(
                optimize.brentq(
                    lambda x: known[x] if x in known else function(x), before, position, xtol=5e-3
                )
            )
            return True
    return False
