"""Running the particle engine on a law's dynamics."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calibrant.errors import InputError, check_count
from calibrant.inference.arrays import Array
from calibrant.inference.kernels.particle_forward import Plan, forward
from calibrant.inference.kernels.particle_paths import sample_backward
from calibrant.inference.kernels.particle_program import padded
from calibrant.inference.kernels.particle_summary import summarise
from calibrant.inference.kernels.resampling import SYSTEMATIC
from calibrant.inference.particle_dynamics import Dynamics

MOST_PARTICLES = 10_000_000
MOST_HISTORY = 250_000_000
_CHUNK = 250_000


class WeightsVanished(InputError):
    """No particle gave the observation in this row any probability."""

    def __init__(self, row: int, label: str | None = None) -> None:
        super().__init__(
            f"Every particle's weight vanished at {label or f'position {row}'}: "
            "the model gives that observation no probability, or needs more particles."
        )
        self.row = row


class Sweep(NamedTuple):
    """One pass. From a date on which all weights vanish, the terms are -inf and the ESS is zero."""

    terms: Array
    ess: Array
    cloud: Array
    """The last date's particles, with their log-weights as a last row."""

    @property
    def loglik(self) -> float:
        return float(self.terms.sum())

    def checked(self, start: int = 0) -> "Sweep":
        if not self.ess.all():
            raise WeightsVanished(start + int(self.ess.argmin()))
        return self


def plan_for(count: int, key: int, scheme: int = SYSTEMATIC, threshold: float = 0.5) -> Plan:
    check_count("particles", count, 1, MOST_PARTICLES)
    return Plan(int(count), int(key), scheme, float(threshold), np.empty((0, 0)))


def new_key(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def empty_cloud(size: int, count: int) -> Array:
    cloud = np.zeros((size + 1, padded(count)))
    cloud[-1, count:] = -np.inf
    return cloud


def sweep(
    dynamics: Dynamics,
    plan: Plan,
    dates: range | None = None,
    cloud: Array | None = None,
    history: Array | None = None,
    predicted: bool = False,
) -> Sweep:
    """Filter `dates`, or all of them. A `cloud` from the date before is carried on in place."""
    dates = range(dynamics.dates) if dates is None else dates
    cloud = empty_cloud(dynamics.size, plan.particles) if cloud is None else cloud
    terms, ess = np.full(len(dates), -np.inf), np.zeros(len(dates))
    kept = np.empty((0, 0, 0)) if history is None else history
    forward(dynamics.program(), plan, dates.start, cloud[:-1], cloud[-1], terms, ess, kept, predicted)
    return Sweep(terms, ess, cloud)


def clouds(dynamics: Dynamics, plan: Plan, predicted: bool = False, most: int = _CHUNK) -> Iterator[Array]:
    """Every date's cloud, in chunks of shape (dates, states + 1, width) that hold about `most` numbers."""
    cloud = empty_cloud(dynamics.size, plan.particles)
    step = max(1, most // cloud.size)
    for start in range(0, dynamics.dates, step):
        dates = range(start, min(start + step, dynamics.dates))
        history = np.empty((len(dates), *cloud.shape))
        sweep(dynamics, plan, dates, cloud, history, predicted).checked(start)
        yield history


def whole_history(dynamics: Dynamics, plan: Plan) -> Array:
    if dynamics.dates * (dynamics.size + 1) * padded(plan.particles) > MOST_HISTORY:
        raise InputError(f"The particles' history would pass {MOST_HISTORY:,} numbers; use fewer particles.")
    return next(clouds(dynamics, plan, most=MOST_HISTORY))


def backward_paths(dynamics: Dynamics, plan: Plan, count: int, key: int) -> Array:
    """Draws of the whole path given all the data, shape (count, dates, states)."""
    check_count("paths", count, 1, max(1, MOST_HISTORY // (dynamics.dates * dynamics.size)))
    program, paths = dynamics.program(linked=True), np.empty((count, dynamics.dates, dynamics.size))
    if (stuck := sample_backward(program, whole_history(dynamics, plan), key, paths)) >= 0:
        raise WeightsVanished(stuck)
    return paths


def summaries(
    dynamics: Dynamics, plan: Plan, kind: str, probabilities: Array, paths: int
) -> dict[str, Array]:
    """For each reported quantity, a row per date: mean, sd, and quantiles at rising probabilities."""
    count, unknown = plan.particles, dynamics.flat_dates
    chunks = clouds(dynamics, plan, kind == "predicted")
    if kind == "predicted":
        unknown = dynamics.first_prediction
        if unknown and unknown == dynamics.dates:
            raise InputError("These particles move given their date's observation, so they predict nothing.")
    elif kind == "smoothed":
        drawn = backward_paths(dynamics, plan, paths, plan.key ^ 1)
        count, history = paths, np.tile(empty_cloud(dynamics.size, paths), (dynamics.dates, 1, 1))
        history[:, :-1, :paths] = drawn.transpose(1, 2, 0)
        chunks = iter([history])
    parts: dict[str, list[Array]] = {}
    for chunk in chunks:
        for name, values in dynamics.report(chunk[:, :-1].swapaxes(0, 1)).items():
            part = summarise(values.copy(), chunk[:, -1].copy(), count, probabilities)
            parts.setdefault(name, []).append(part)
    tables = {name: np.concatenate(part) for name, part in parts.items()}
    for table in tables.values():
        table[:unknown] = np.nan
    return tables


def band_columns(name: str, summary: Array) -> dict[str, Array]:
    """The columns of a table of states, from a summary whose two quantiles are the band's ends."""
    return dict(zip((name, f"{name}_sd", f"{name}_lower", f"{name}_upper"), summary.T, strict=True))
