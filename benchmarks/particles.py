"""Particle filters on 5,030 S&P 500 returns beside the `particles` package, and an update beside a refit."""

import tracemalloc
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import particles
from arch.data import nasdaq, sp500
from particles import state_space_models

import calibrant as cb
from benchmarks.harness import Row, best_time, timed
from tests.particles.models import OwnVolatility

PLAIN = {"mu": -9.4, "phi": 0.98, "sigma": 0.2}
LEVERAGE = PLAIN | {"rho": -0.7}
JUMPS = LEVERAGE | {"jump_prob": 0.01, "jump_mean": 0.0, "jump_scale": 0.03}
PEER_RUNS, OWN_RUNS = 30, 60

volatility = partial(cb.StochasticVolatility, mean="zero")


def peer_loglik(y: pd.Series, count: int) -> float:
    model = state_space_models.StochVol(mu=PLAIN["mu"], rho=PLAIN["phi"], sigma=PLAIN["sigma"])
    smc = particles.SMC(fk=state_space_models.Bootstrap(ssm=model, data=y.to_numpy()), N=count, collect="off")
    smc.run()
    return smc.logLt


def measure(
    model: cb.Model, y: pd.Series, params: dict[str, float], proposal: str
) -> tuple[float, np.ndarray]:
    """Seconds a run with 1,000 particles, and the errors of many runs against the grid filter."""
    work = partial(cb.particle_filter, model, y, params, 1000, proposal, 1)
    return best_time(work), work().replicate(OWN_RUNS) - cb.loglik(model, y, params)


def describe(errors: np.ndarray) -> str:
    return f"log-likelihood error {errors.mean():+.2f}, sd {errors.std(ddof=1):.3f}"


def filters(y: pd.Series) -> Iterator[Row]:
    peer_loglik(y[:100], 1000)
    times, logliks = zip(*(timed(partial(peer_loglik, y, 1000)) for _ in range(PEER_RUNS)), strict=True)
    peer_time, peer_errors = min(times), np.array(logliks) - cb.loglik(volatility(), y, PLAIN)
    seconds, errors = measure(volatility(), y, PLAIN, "bootstrap")
    accuracy = f"{describe(errors)}; peer {describe(peer_errors)}"
    yield Row("Bootstrap filter, 1,000 particles", seconds, "s", "particles", peer_time, 20, accuracy)

    large = partial(cb.particle_filter, volatility(), y, PLAIN, 10_000, seed=1)
    theirs = min(timed(partial(peer_loglik, y, 10_000))[0] for _ in range(3))
    yield Row("Bootstrap filter, 10,000 particles", best_time(large), "s", "particles", theirs, 12)
    own = best_time(partial(cb.particle_filter, OwnVolatility(), y, PLAIN, seed=1))
    yield Row("The same model written by a user, 1,000 particles", own, "s", "built in", seconds, 0.5)

    unit, peer_cost = "variance x ms", 1e3 * peer_time * peer_errors.var(ddof=1)
    cases = {
        "plain": (volatility(), PLAIN),
        "leverage": (volatility(leverage=True), LEVERAGE),
        "leverage and jumps": (volatility(leverage=True, jumps=True), JUMPS),
    }
    for name, (model, params) in cases.items():
        seconds, errors = measure(model, y, params, "guided")
        cost, target = 1e3 * seconds * errors.var(ddof=1), 1000 if name == "plain" else None
        yield Row(
            f"Guided filter, {name}", cost, unit, "particles, plain", peer_cost, target, describe(errors)
        )

    tracemalloc.start()
    cb.particle_filter(volatility(), y, PLAIN, 100_000, seed=1)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    yield Row("Peak memory, 100,000 particles", peak, "MB", accuracy="their history would take 8,000 MB")


def updating(name: str, model: cb.Model, data: Any, days: int = 20) -> Row:
    def rows(start: int | None, stop: int | None) -> Any:
        return tuple(part[start:stop] for part in data) if isinstance(data, tuple) else data[start:stop]

    posterior, times = cb.sample(model, rows(None, -days), cores=1, seed=1), []
    for day in range(-days, 0):
        seconds, posterior = timed(partial(posterior.update, rows(day, day + 1 or None)))
        times.append(seconds)
    theirs, refit = timed(partial(cb.sample, model, data, cores=1, seed=2))
    gap = ((posterior.params - refit.params) / refit.summary()["sd"]).abs().max()
    accuracy = f"after {days} days, means within {gap:.2f} posterior sds of the refit's"
    work = f"One-day update of 4,000 draws, median: {name}"
    return Row(work, float(np.median(times)), "s", "refit", theirs, 50, accuracy)


def updates(y: pd.Series) -> Iterator[Row]:
    yield updating("stochastic volatility", volatility(), y - y.mean())
    yield updating("two regimes", cb.RegimeSwitching(2), y)
    yield updating("local level", cb.LocalLevel(), y.cumsum())
    yield updating("ARMA(2, 1)", cb.ARMA(2, 1), y)
    yield updating("time-varying beta", cb.TimeVaryingBeta(), (y, log_returns(nasdaq)))


def log_returns(index: Any) -> pd.Series:
    return np.log(index.load()["Adj Close"]).diff().dropna()


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore", cb.CalibrantWarning)
    y = log_returns(sp500)
    yield from filters(y - y.mean())
    yield from updates(y)
