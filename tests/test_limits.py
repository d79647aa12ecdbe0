"""Input just past each limit of docs/limits.md is refused at once, and in little memory.

The attempts share one process, this file run as a script, since a memory cap cannot be lifted.
"""

import gzip
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import calibrant as cb

SPARE_BYTES, MOST_CPU_SECONDS = 1_500_000_000, 2.0
RETURNS = np.random.default_rng(0).normal(0, 0.01, 100)
SV = cb.StochasticVolatility(mean="zero")
PARAMS = {"mu": -9.0, "phi": 0.9, "sigma": 0.2}


def reading(content):
    path = Path(f"{len(content)}.csv")
    path.write_bytes(content)
    return lambda: cb.read_prices(path)


def sparse_file(size):
    with open("sparse", "wb") as file:
        file.truncate(size)
    return lambda: cb.read_prices("sparse")


def workbook_to(corner):
    pd.Series([1.5, 2.5]).to_excel("small.xlsx")
    with zipfile.ZipFile("small.xlsx") as small, zipfile.ZipFile("large.xlsx", "w") as large:
        for name in small.namelist():
            large.writestr(name, small.read(name).replace(b"B3", corner))
    return lambda: cb.read_prices("large.xlsx")


def calling(function, *arguments, **options):
    return lambda: function(*arguments, **options)


def held():
    return cb.fix(SV, RETURNS, PARAMS)


def quotes(count, expiries):
    strike, maturity = np.linspace(80, 120, count), 0.01 * (1 + np.arange(count) % expiries)
    return pd.DataFrame({"maturity": maturity, "strike": strike, "forward": 100.0, "iv": 0.2})


def surrogate(inputs, **options):
    return calling(cb.Surrogate, lambda **at: 1.0, {f"x{k}": (1, 2) for k in range(inputs)}, **options)


def state_space(states):
    return cb.LinearGaussian(design=np.ones((1, states)), transition=0.5, state_cov=1.0)


def scattered(count):
    return np.random.default_rng(0).uniform(size=(count, 2)), np.resize(RETURNS, count)


# Each makes its input, and returns the call to time. The number is the one that the refusal must name.
ATTEMPTS = {
    "bytes": (500_000_000, lambda: sparse_file(500_000_001)),
    "unpacked bytes": (500_000_000, lambda: reading(gzip.compress(b"1\n" * 500_000) * 501)),
    "rows": (5_000_000, lambda: reading(b"Close\n" + b"1.5\n" * 5_000_001)),
    "columns": (20_000, lambda: reading((b"1.5," * 20_000 + b"1.5\n") * 30)),
    "cells": (60_000_000, lambda: reading((b"1," * 999 + b"1\n") * 60_002)),
    "cells of a sheet": (60_000_000, lambda: workbook_to(b"ZZ1000000")),
    "observations": (5_000_000, lambda: calling(cb.mle, SV, np.resize(RETURNS, 5_000_001))),
    "simulated observations": (5_000_000, lambda: calling(cb.simulate, SV, PARAMS, 5_000_001)),
    "backtest": (200_000, lambda: calling(cb.backtest, SV, np.resize(RETURNS, 200_001))),
    "draws": (200_000_000 // 12, lambda: calling(cb.sample, SV, RETURNS, 200_000_000 // 12 + 1, 4)),
    "horizon": (2_600, lambda: calling(held().forecast, 2_601)),
    "simulated days": (100_000_000 // 10, lambda: calling(held().forecast, 10, paths=10_000_001)),
    "regimes": (30, lambda: calling(cb.RegimeSwitching, 31)),
    "states": (500, lambda: calling(state_space(500).log_density, RETURNS)),
    "particles": (10_000_000, lambda: calling(cb.particle_filter, SV, RETURNS, PARAMS, 10_000_001)),
    "exact GP": (14_142, lambda: calling(cb.mle, cb.GaussianProcess(), scattered(14_143))),
    "exact GP, sampled": (14_142, lambda: calling(cb.sample, cb.GaussianProcess(), scattered(14_143))),
    "quotes": (100_000, lambda: calling(cb.mle, cb.VolatilitySmile(), quotes(100_001, 5))),
    "expiries": (150, lambda: calling(cb.mle, cb.Heston(), quotes(1000, 151))),
    "surrogate inputs": (12, lambda: surrogate(13)),
    "grid points": (250_000, lambda: surrogate(2, points=250_001, design="grid")),
    "scattered points": (5_000, lambda: surrogate(6, points=5_001, design="sobol")),
}


def attempt_all():
    import resource

    calls = {name: prepare() for name, (_, prepare) in ATTEMPTS.items()}
    cap = psutil.Process().memory_info().vms + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for name, call in calls.items():
        began, message = os.times().user, "It was accepted."
        try:
            call()
        except cb.InputError as error:
            message = str(error)
        print(json.dumps([name, [message, os.times().user - began]]))


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    run = subprocess.run([sys.executable, __file__], cwd=folder, capture_output=True, text=True, timeout=300)
    for file in folder.iterdir():
        file.unlink()
    assert run.returncode == 0, run.stderr
    return dict(map(json.loads, run.stdout.splitlines()))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("name", ATTEMPTS)
def test_past_a_limit_is_refused_at_once(name, refusals):
    message, seconds = refusals[name]
    assert re.search(rf"\b{ATTEMPTS[name][0]:,}\b", message) and seconds < MOST_CPU_SECONDS


def test_every_stated_limit_is_attempted():
    table = (Path(__file__).parents[1] / "docs" / "limits.md").read_text().split("\n#")[0]
    stated = re.findall(r"\d[\d,]*\d", "".join(re.findall(r"(?m)^\|.*", table)).replace(" MB", ",000,000"))
    # These two are refused as a number of draws and of paths.
    attempted = {limit for limit, _ in ATTEMPTS.values()} | {200_000_000, 100_000_000}
    assert {int(number.replace(",", "")) for number in stated} <= attempted


if __name__ == "__main__":
    attempt_all()
