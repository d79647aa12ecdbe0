"""Whole commands as a user runs them, and sampling on two cores: wall-clock seconds, and peak memory."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import calibrant as cb
from benchmarks.harness import Row, cold_environment
from calibrant.models.catalog import named_model
from validation.examples import returns

DATA = Path(__file__).parents[1] / "data"
COLD = {"fit --method mle": None, "report": 120}
WARM = {
    "--help": None,
    "fit --method mle": 5,
    "fit 250.csv --method mle": None,
    "fit 50000.csv --method mle": None,
    "report": 30,
    "report 250.csv": None,
    "report 2500.csv --model regimes": None,
    "report 50000.csv --model regimes": None,
    "fit 2500.csv": None,
    "update fit.nc 2501.csv --out next.nc": None,
    "regimes 2500.csv": None,
    "beta ecb_rates.csv --column GBP --market USD": None,
    "smile simulated_chain.csv": None,
    "backtest 2500.csv --model sv": None,
    "study 250.csv --model sv --size 250 --replications 20": None,
    "batch ecb_rates.csv --model sv": None,
}

SAMPLED = {"sv": [5000], "svtl": [5000], "regimes": [5000, 200_000], "arma": [5000, 200_000]}
# On Linux a child's peak memory starts from its parent's size, so a small process does the measuring.
_STOPWATCH = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, status)
"""


def write_files(folder: Path) -> None:
    shutil.copytree(DATA, folder, dirs_exist_ok=True)
    days = pd.bdate_range("1830-01-01", periods=50_001, name="Date")
    prices = pd.Series(100 * np.exp(np.append(0, (returns(50_000) - 3e-4).cumsum())), days, name="Close")
    for rows in (250, 2500, 2501, 50_000):
        # All but the longest start on one date, so that one file can extend another.
        prices.iloc[-max(rows, 2501) - 1 :].head(rows + 1).to_csv(folder / f"{rows}.csv", float_format="%.8g")


def measure(line: str, folder: str, target: float | None, cold: bool = False) -> Row:
    with tempfile.TemporaryDirectory() as caches:
        command = [sys.executable, "-c", _STOPWATCH, sys.executable, "-m", "calibrant", *line.split()]
        environment = cold_environment(caches) if cold else None
        seconds, kilobytes, status = subprocess.check_output(command, cwd=folder, env=environment).split()
    memory = f"{int(kilobytes) / 1e3:,.0f} MB" + (", FAILED" if int(status) else "")
    return Row(
        f"`calibrant {line}`{', cold' if cold else ''}", float(seconds), target=target, accuracy=memory
    )


def second_core(name: str, days: int) -> Row:
    """The best of three on each side, taken in turn, since a shared machine's speed drifts."""
    model, y = named_model(name), returns(days)
    runs = [cb.sample(model, y, cores=cores, seed=1) for cores in (2, 1) * 3]
    two, one = (min(run.record["seconds"] for run in runs[side::2]) for side in (0, 1))
    same = "the same draws" if runs[0].flat_draws.equals(runs[1].flat_draws) else "THE DRAWS DIFFER"
    return Row(f"`cb.sample` on two cores, {name}, {days:,} days", two, "s", "one core", one, 1.7, same)


def run() -> Iterator[Row]:
    """A first round, which is not reported, fills the caches."""
    for reported in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder))
            rows = [measure(line, folder, target) for line, target in WARM.items()]
            if reported:
                yield from rows
                yield from (measure(line, folder, target, cold=True) for line, target in COLD.items())
    yield from (second_core(name, days) for name, sizes in SAMPLED.items() for days in sizes)
