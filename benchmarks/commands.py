"""Whole commands as a user runs them: wall-clock seconds on all cores, and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, cold_environment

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
        environment = cold_environment(folder) if cold else None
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
