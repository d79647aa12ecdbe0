"""Stochastic volatility as particle routines. The state is the log-variance h, and a table row starts with y.

Under leverage, tomorrow's h depends on today's Gaussian shock e. With normal errors, h and y reveal it. With
Student errors it is drawn by inverting its distribution function, so that particles stay continuous in the
parameters. With jumps, a fork chooses between that revealed shock and a normal one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    exp,
    load,
    log,
    sqrt,
    store,
    where,
)
from calibrant.inference.kernels.particle_guide import CENTRE, CURVATURE, SLOPE, log_mean_guide
from calibrant.inference.kernels.particle_program import fork

QUANTILE_TERMS = 18
"""The constants end with a polynomial on [-1, 1]: the chi quantile, which Student errors need."""
CHI_REACH = 6.0
"""The polynomial takes a normal score over this."""

_HALF_LOG_2_PI = 0.5 * math.log(2 * math.pi)
_NODES, _SHARES = np.polynomial.hermite_e.hermegauss(7)
_SHARES /= _SHARES.sum()


class Volatility(NamedTuple):
    mean: float
    mu: float
    phi: float
    sigma: float
    rho: float
    nu: float
    jump_prob: float
    jump_mean: float
    jump_scale: float
    log_height: float
    """The log of the error's density at zero."""


_FIELDS = len(Volatility._fields)


@helper
def _read(c: Any) -> Volatility:
    return Volatility(c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7], c[8], c[9])


@helper
def _quantile(constants: Any, x: Lanes) -> Lanes:
    x = where(x > 1.0, 1.0, where(x < -1.0, -1.0, x))
    square, even, odd = x * x, broadcast(0.0), broadcast(0.0)
    for power in range(_FIELDS + QUANTILE_TERMS - 2, _FIELDS - 1, -2):
        even, odd = even * square + constants[power], odd * square + constants[power + 1]
    return even + x * odd


@helper
def _observe(y: float, h: Lanes, law: Volatility) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """log p(y | h), the standardised return, the chance of a jump, and the shock's mean and sd given one."""
    precision, zero = exp(-0.5 * where(h < -300.0, -300.0, h)), broadcast(0.0)
    z, base = (y - law.mean) * precision, law.log_height - 0.5 * h
    if law.nu < np.inf:
        return base - 0.5 * (law.nu + 1.0) * log(1.0 + z * z * (1.0 / (law.nu - 2.0))), z, zero, zero, zero
    if not law.jump_prob:
        return base - 0.5 * z * z, z, zero, zero, zero
    size, excess = law.jump_scale * precision, z - law.jump_mean * precision
    diffusive = 1.0 / (1.0 + size * size)
    root, calm, jumped = sqrt(diffusive), -0.5 * z * z, -0.5 * excess * excess * diffusive
    lesser = exp(where(calm > jumped, jumped - calm, calm - jumped))
    jump = law.jump_prob * root * where(calm > jumped, lesser, 1.0)
    both = jump + (1.0 - law.jump_prob) * where(calm > jumped, 1.0, lesser)
    return (
        base + where(calm > jumped, calm, jumped) + log(both),
        z,
        jump / both,
        excess * diffusive,
        size * root,
    )


@helper
def _shock(seen: Any, noise: Any, i: int, law: Volatility, constants: Any, out: Any) -> Lanes:
    """A draw of e given y and h, for the particles from `i`."""
    z, chance, mean, sd = seen[1:]
    if law.nu < np.inf:
        score = load(noise, len(out) + i)
        return z * _quantile(constants, score * (1 / CHI_REACH)) / sqrt(law.nu - 2.0 + z * z)
    if not law.jump_prob:
        return z
    return where(fork(chance, noise, i, out), mean + sd * load(noise, len(out) + i), z)


@helper
def _step(table: Any, t: int, law: Volatility) -> tuple[float, float, float]:
    """Into date t: the persistence, the weight on the last shock, and the sd of the step's own noise."""
    if t == 0:
        return 0.0, 0.0, law.sigma / math.sqrt(1.0 - law.phi**2)
    rho = 0.0 if math.isnan(table[t - 1, 0]) else law.rho
    return law.phi, law.sigma * rho, law.sigma * math.sqrt(1.0 - rho * rho)


@kernel
def move(constants: Any, table: Any, t: int, cloud: Any, noise: Any, out: Any) -> None:
    law = _read(constants)
    phi, lever, sd = _step(table, t, law)
    for i in range(0, len(out), WIDTH):
        h = load(cloud, i)
        moved = law.mu + phi * (h - law.mu) + sd * load(noise, i)
        if lever:
            moved += lever * _shock(_observe(table[t - 1, 0], h, law), noise, i, law, constants, out)
        store(cloud, i, moved)


@kernel
def weigh(constants: Any, table: Any, t: int, cloud: Any, given: Any, out: Any) -> None:
    law, y = _read(constants), table[t, 0]
    if not math.isnan(y):
        for i in range(0, len(out), WIDTH):
            store(out, i, load(out, i) + _observe(y, load(cloud, i), law)[0])


@helper
def _guide(table: Any, t: int) -> tuple[float, float, float]:
    return table[t, 1 + CENTRE], table[t, 1 + SLOPE], table[t, 1 + CURVATURE]


@helper
def _lookahead(guide: tuple[float, float, float], mean: Lanes, sd: float) -> Lanes:
    """The log of a guide's mean, after a step with this mean and sd."""
    return log_mean_guide(mean - guide[0], sd * sd, guide[1], guide[2])


@kernel
def twisted_move(constants: Any, table: Any, t: int, cloud: Any, noise: Any, out: Any) -> None:
    """Draw h from its transition times the guide, which follows y in the table, and weigh it.

    The cloud's last row holds the mean of the next h, which is all that the future depends on. A row before
    it gets h itself.
    """
    law, width, y = _read(constants), len(out), table[t, 0]
    (centre, slope, curvature), ahead = _guide(table, t), _guide(table, t + 1)
    variance, means = _step(table, t, law)[2] ** 2, (len(cloud) - 1) * width
    phi, lever, next_sd = _step(table, t + 1, law)
    shrink = 1.0 / (1.0 + curvature * variance)
    sd = math.sqrt(shrink * variance)
    first = log_mean_guide(law.mu - centre, variance, slope, curvature) if t == 0 else 0.0
    for i in range(0, width, WIDTH):
        mean = load(cloud, means + i) if t else broadcast(law.mu)
        offset = shrink * (mean + (slope * variance - centre)) + sd * load(noise, i)
        gain = first - offset * (slope - 0.5 * curvature * offset)
        mean = law.mu + phi * (offset + (centre - law.mu))
        if not math.isnan(y):
            seen = _observe(y, centre + offset, law)
            gain += seen[0]
            if lever:
                mean += lever * _shock(seen, noise, i, law, constants, out)
        store(cloud, i, centre + offset)
        store(cloud, means + i, mean)
        store(out, i, load(out, i) + gain + _lookahead(ahead, mean, next_sd))


@kernel
def twisted_link(constants: Any, table: Any, t: int, cloud: Any, given: Any, out: Any) -> None:
    """For a cloud of two rows, up to a constant. It takes back the look ahead that the weights hold."""
    sd, width, guide = _step(table, t, _read(constants))[2], len(out), _guide(table, t)
    for i in range(0, width, WIDTH):
        mean = load(cloud, width + i)
        gap = (given[0, 0] - mean) * (1.0 / sd)
        store(out, i, load(out, i) - 0.5 * gap * gap - _lookahead(guide, mean, sd))


@kernel
def skip(constants: Any, table: Any, t: int, cloud: Any, given: Any, out: Any) -> None:
    """The `weigh` of a filter whose move has done the weighing."""


@helper
def _student_step(gap: Lanes, pull: Lanes, constants: Any) -> Lanes:
    """log E exp(-(gap - pull chi)^2 / 2), by Gauss-Hermite nodes where the integrand peaks."""
    rise = pull * (constants[_FIELDS + 1] / CHI_REACH)
    miss, variance = gap - pull * constants[_FIELDS], 1.0 / (1.0 + rise * rise)
    sd, peak, mass = sqrt(variance), -0.5 * miss * miss * variance, broadcast(1e-300)
    for node in range(len(_NODES)):
        score = variance * rise * miss + sd * _NODES[node]
        residual = gap - pull * _quantile(constants, score * (1 / CHI_REACH))
        mass += _SHARES[node] * exp(0.5 * (_NODES[node] ** 2 - score * score - residual * residual) - peak)
    return peak + log(mass * sd)


@kernel
def link(constants: Any, table: Any, t: int, cloud: Any, given: Any, out: Any) -> None:
    law = _read(constants)
    phi, lever, sd = _step(table, t, law)
    height, pull = -log(sd) - _HALF_LOG_2_PI, lever / sd
    for i in range(0, len(out), WIDTH):
        h = load(cloud, i)
        gap = (given[0, 0] - law.mu - phi * (h - law.mu)) * (1.0 / sd)
        density = -0.5 * gap * gap
        if lever:
            _, z, chance, mean, spread = _observe(table[t - 1, 0], h, law)
            density = -0.5 * (gap - pull * z) * (gap - pull * z)
            if law.nu < np.inf:
                density = _student_step(gap, pull * z / sqrt(law.nu - 2.0 + z * z), constants)
            elif law.jump_prob:
                precision = 1.0 / (1.0 + pull * pull * spread * spread)
                jumped = -0.5 * (gap - pull * mean) * (gap - pull * mean) * precision
                peak = where(density > jumped, density, jumped)
                both = (1.0 - chance) * exp(density - peak) + chance * sqrt(precision) * exp(jumped - peak)
                density = peak + log(both + 1e-300)
        store(out, i, load(out, i) + height + density)
