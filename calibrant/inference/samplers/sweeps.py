"""For posteriors with several modes: a model's own Gibbs sweeps, and Metropolis jumps between the modes.

A model offers `sweep(objective)`, which returns a `Sweep`, or None under priors that it has no sweep for.
Jumps are independence steps from a mixture fitted in warm-up, with the hidden states summed out. They also cross
the directions in which sweeps are slow. With few parameters and a long series they suffice, and are tried first.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.carried import carried_states
from calibrant.inference.chains import Chains, Settings
from calibrant.inference.draw_graphs import free_log_priors
from calibrant.inference.objective import Objective
from calibrant.inference.parallel import thread_map
from calibrant.inference.parameter import Values
from calibrant.inference.priors import Prior
from calibrant.inference.proposal import Proposal
from calibrant.inference.samplers import auto, independence, nuts
from calibrant.inference.warp import Warped, fit_warped
from calibrant.progress import progress

_ROWS_PER_COORDINATE = 100
"""On a shorter series, sweeps are cheap and the posterior is far from normal."""
_FEW_COORDINATES, _MOST_COORDINATES = 8, 32
_MOST_JUMPING = 100
_DRAWS_PER_ROUND, _JUMPS_PER_ROUND = 4, 3
_ROUNDS_AT_ONCE = 100
_PILOT_DRAWS, _WARM_UP_DRAWS = 150, 600
_LONGEST_ATTEMPT = 60.0
"""In the nominal seconds of `Sweep.cost`, so that a seed repeats on any machine."""


class Sweep(Protocol):
    cost: float
    """The rough seconds of one sweep, from the size of the problem."""
    starts: Sequence[Values]
    """Where modes may lie that neither the model's own starts nor a sweep would find."""

    def __call__(
        self, starts: Values, draws: int, thin: int, rng: np.random.Generator
    ) -> tuple[Values, Array, Array]:
        """Every `thin`th state of a chain from each start, with its log-likelihood and its filter's last state.

        The chain leaves the posterior invariant. At `thin` zero it stays where it starts.
        """


class _Draws(NamedTuple):
    """By chain and draw."""

    free: Array
    loglik: Array
    states: Array

    def part(self, draws: slice) -> "_Draws":
        return _Draws(*(array[:, draws] for array in self))


class _Jumps(NamedTuple):
    """A mixture of proposals."""

    parts: Sequence[Proposal | Warped[Proposal]]
    shares: Array

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        counts = zip(self.parts, rng.multinomial(count, self.shares), strict=True)
        return rng.permutation(np.concatenate([part.draw(each, rng) for part, each in counts]))

    def log_density(self, points: Array) -> Array:
        return np.logaddexp.reduce(
            [part.log_density(points) for part in self.parts] + np.log(self.shares)[:, None]
        )


def is_usual(objective: Objective) -> bool:
    """Whether nothing is fixed, and the priors differ from the defaults at most in their numbers.

    Arrays must keep their shapes, and may differ only in a location-scale family.
    """

    def alike(ours: Prior, usual: Prior) -> bool:
        if (ours.family, ours.on, set(ours.arguments)) != (usual.family, usual.on, set(usual.arguments)):
            return False
        pairs = ((value, usual.arguments[name]) for name, value in ours.arguments.items())
        location_scale = "mu" in usual.arguments
        return all(
            np.array_equal(a, b) or (np.shape(a) == np.shape(b) and (location_scale or not np.ndim(a)))
            for a, b in pairs
        )

    pairs = zip(objective.layout.parameters, objective.model.parameters(objective.data), strict=True)
    return not objective.model.fixed and all(alike(ours.prior, usual.prior) for ours, usual in pairs)


def run(objective: Objective, settings: Settings) -> Chains:
    if not hasattr(objective.model, "sweep"):
        raise InputError(f"{type(objective.model).__name__} has no Gibbs sweep; use another sampler.")
    sweep, size = objective.model.sweep(objective), objective.layout.size
    if sweep is None and size > _MOST_COORDINATES:
        return nuts.run(objective, settings)
    starts = objective.starts(settings.rng)
    if sweep is None:
        return auto.run_after(independence.warm_up_at_modes(objective, settings, starts), objective, settings)
    starts += map(objective.layout.unconstrain, sweep.starts)
    if size <= _FEW_COORDINATES and len(objective.data) >= _ROWS_PER_COORDINATE * size:
        history = independence.warm_up_at_modes(objective, settings, starts)
        if history[-1].efficiency > 0.4:
            chains = independence.run_after(history, objective, settings, attempts=1)
            if chains.record["mixed"]:
                return chains
    return _run_sweeps(objective, settings, sweep, np.array(starts))


def _run_sweeps(objective: Objective, settings: Settings, sweep: Sweep, starts: Array) -> Chains:
    """Chains that do not mix are doubled in length, and thinned to the draws that were asked for."""
    thin = int(np.clip(7e-5 // sweep.cost, 1, 4))
    with progress("Warming up"):
        pilots = _pilots(objective, sweep, starts, thin, settings.rng)
    ends = pilots[np.arange(settings.chains) % len(pilots), -1]
    count, jumps = max(_WARM_UP_DRAWS // settings.chains, 40), _learn(pilots, pilots, settings.rng)
    recent = _chains(objective, settings._replace(draws=count), sweep, jumps, ends, thin, 1)
    kept, effort = recent.part(slice(0)), 1
    while True:
        jumps = _learn(_joined([kept, recent.part(slice(10, None))]).free, pilots, settings.rng)
        missing = settings._replace(draws=settings.draws - kept.free.shape[1])
        recent = _chains(objective, missing, sweep, jumps, recent.free[:, -1], thin, effort)
        draws = _joined([kept, recent])
        chains = Chains(draws.free, {}, {"sampler": "Gibbs with jumps", "thin": thin * effort})
        if chains.mixed(objective) or draws.loglik.size * thin * effort * sweep.cost > _LONGEST_ATTEMPT:
            break
        kept, effort = draws.part(slice(1, None, 2)), 2 * effort
        early, *_, late = np.array_split(draws.loglik, 8, axis=1)
        if late.mean() > early.mean() + late.std():  # They found a higher mode, so that was warm-up too.
            kept = draws.part(slice(0))
    shape = draws.loglik.shape
    stats = {"lp": draws.loglik + free_log_priors(objective, draws.free), "loglik": draws.loglik}
    return chains._replace(stats=stats | carried_states(draws.states.reshape(draws.loglik.size, -1), shape))


def _pilots(objective: Objective, sweep: Sweep, starts: Array, thin: int, rng: np.random.Generator) -> Array:
    """Short chains of sweeps from the starts, without those that stay far below the best."""
    layout = objective.layout
    values, loglik, _ = sweep(layout.constrain(starts), _PILOT_DRAWS + 5 * layout.size, thin, rng)
    free = layout.unconstrain(values, loglik.shape)[:, _PILOT_DRAWS // 3 :]
    late = slice(-_PILOT_DRAWS // 2, None, 3)
    heights = (loglik[:, late] + free_log_priors(objective, free[:, late])).mean(axis=1)
    return free[np.argsort(-heights)[: np.count_nonzero(heights >= heights.max() - independence.CONTENDS)]]


def _learn(free: Array, pilots: Array, rng: np.random.Generator) -> _Jumps | None:
    """An equal share for each mode of the draws, however rare, and a small one for wherever a pilot went."""
    size = free.shape[-1]
    if size > _MOST_JUMPING:
        return None
    modes = []
    for inside in _separate(free, np.ones(free.shape[:2], bool)):
        points = free[inside][:: 1 + inside.sum() // 2500]
        components = int(np.clip(len(points) // (2 * size**2 + 100), 1, 6))
        modes.append(fit_warped(points, np.ones(len(points)), components, 20.0, 0.05, rng))
    local = Proposal.union([Proposal.fit(pilot, np.ones(len(pilot)), 1, 8.0, rng) for pilot in pilots])
    return _Jumps([*modes, local], np.append(np.full(len(modes), 0.88 / len(modes)), 0.12))


def _separate(free: Array, inside: Array, cuts: int = 3) -> list[Array]:
    """Split the draws `inside` at a gap, if any, along the direction in which the chains move most slowly."""
    size, points = free.shape[-1], free[inside]
    centred = (free - points.mean(axis=0)) * inside[..., None]
    lagged = np.tensordot(centred[:, _DRAWS_PER_ROUND:], centred[:, :-_DRAWS_PER_ROUND], ((0, 1), (0, 1)))
    scatter = np.tensordot(centred, centred, ((0, 1), (0, 1))) + 1e-12 * np.eye(size)
    memory, directions = linalg.eigh((lagged + lagged.T) / 2, scatter)
    if not cuts or memory[-1] < 0.25:
        return [inside]
    # The best cut in two, of numbers whose squares sum to one. A normal's halves are 2.65 sds apart.
    along = centred @ directions[:, -1]
    ordered, below = np.sort(along[inside]), np.arange(1, len(points))
    gaps = -np.cumsum(ordered)[:-1] * len(points) / (below * below[::-1])
    explained = gaps**2 * below * below[::-1] / len(points)
    cut = np.argmax(explained)
    if gaps[cut] ** 2 * len(points) < 3.3**2 * (1 - explained[cut]) or min(cut, len(points) - cut) < 5 * size:
        return [inside]
    low = along <= ordered[cut]
    return [mode for side in (low, ~low) for mode in _separate(free, inside & side, cuts - 1)]


def _chains(
    objective: Objective,
    settings: Settings,
    sweep: Sweep,
    jumps: _Jumps | None,
    current: Array,
    thin: int,
    effort: int,
) -> _Draws:
    """Rounds of a few jumps and then a few draws by sweeps. A draw takes `effort` times as many of both."""
    layout, rngs, each = (
        objective.layout,
        settings.rng.spawn(len(current)),
        max(_DRAWS_PER_ROUND // effort, 1),
    )
    rounds, tries = -(-settings.draws // each), _JUMPS_PER_ROUND * each * effort // _DRAWS_PER_ROUND
    cores = settings.cores if sweep.cost * each * thin * effort > 5e-4 else 1

    def advance(points: Array, draws: int, thin: int, cores: int) -> _Draws:
        """From points of shape (chains, starts, coordinates), to a chain's starts and their draws in a row."""
        starts = layout.constrain(points)

        def one(chain: int) -> tuple[Values, Array, Array]:
            return sweep({name: value[chain] for name, value in starts.items()}, draws, thin, rngs[chain])

        values, loglik, states = zip(*thread_map(one, range(len(points)), cores, chunk=1), strict=True)
        shape = (len(points), loglik[0].size)
        joined = {name: np.array([each[name] for each in values]) for name in starts}
        free = layout.unconstrain(joined, (*points.shape[:2], draws))
        return _Draws(free.reshape(*shape, -1), np.reshape(loglik, shape), np.reshape(states, (*shape, -1)))

    def log_weights(free: Array, loglik: Array) -> Array:
        assert jumps is not None
        proposed = jumps.log_density(free.reshape(-1, layout.size)).reshape(loglik.shape)
        return loglik + free_log_priors(objective, free) - proposed

    blocks = [advance(current[:, None], 1, 0, 1)]
    with progress("Sampling (Gibbs)", rounds) as done:
        for first in range(0, rounds, _ROUNDS_AT_ONCE):
            count = min(rounds - first, _ROUNDS_AT_ONCE)
            if jumps:
                offers = jumps.draw(len(current) * count * tries, settings.rng).reshape(
                    len(current), -1, layout.size
                )
                logliks = advance(np.clip(offers, *layout.limits), 1, 0, settings.cores).loglik
                offered = log_weights(offers, logliks)
                bars = offered + settings.rng.standard_exponential(offered.shape)
            for position in range(0, count * tries, tries):
                current = blocks[-1].free[:, -1].copy()
                if jumps:
                    for chain, weight in enumerate(log_weights(current, blocks[-1].loglik[:, -1])):
                        for offer in range(position, position + tries):
                            if bars[chain, offer] > weight:
                                current[chain], weight = offers[chain, offer], offered[chain, offer]
                blocks.append(advance(current[:, None], each, thin * effort, cores))
                done(1)
    return _joined(blocks).part(slice(1, 1 + settings.draws))


def _joined(blocks: Sequence[_Draws]) -> _Draws:
    return _Draws(*(np.concatenate(arrays, axis=1) for arrays in zip(*blocks, strict=True)))
