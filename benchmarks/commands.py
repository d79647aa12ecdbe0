"""Whole commands as a user runs them: wall-clock seconds on all cores, and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import calibrant as cb
from benchmarks.harness import Row, best_time

DATA = Path(__file__).parents[1] / "data"
RATES = [str(DATA / "ecb_rates.csv"), "--column", "GBP"]
COMMANDS = [
    (["--help"], None),
    (["fit", "--method", "mle"], 5),
    (["report"], 30),
    (["report", *RATES, "--model", "regimes"], None),
    (["regimes", *RATES], None),
    (["beta", *RATES, "--market", "USD"], None),
    (["smile", str(DATA / "simulated_chain.csv")], None),
]


def measure(arguments: list[str], target: float | None, cold: bool = False) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        environment = dict(os.environ)
        if cold:
            environment |= {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        began = time.perf_counter()
        command = [sys.executable, "-m", "calibrant", *arguments]
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    work = (
        f"`calibrant {' '.join(Path(argument).name for argument in arguments)}`, {'cold' if cold else 'warm'}"
    )
    return Row(
        work,
        seconds,
        target=target,
        accuracy=f"{usage.ru_maxrss / 1e3:,.0f} MB" + (", FAILED" if status else ""),
    )


def run() -> Iterator[Row]:
    yield measure(["report"], 120, cold=True)
    for arguments, target in COMMANDS:
        yield min((measure(arguments, target) for _ in range(2)), key=lambda row: row.ours)
    model = cb.StochasticVolatility(leverage=True)
    params = {"mean": 0, "mu": -9.4, "phi": 0.975, "sigma": 0.22, "rho": -0.7}
    for days in (500, 5000, 100_000):
        y = cb.simulate(model, params, days, seed=1)
        yield Row(f"`cb.loglik`, svl, {days:,} days", best_time(lambda y=y: cb.loglik(model, y, params), 0.1))
        yield Row(f"`cb.mle`, svl, {days:,} days", best_time(lambda y=y: cb.mle(model, y), 0.1))
