import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant.io.book import Book
from calibrant.report.batch.job import Recipe
from calibrant.report.batch.run import run_batch
from calibrant.risk.measures import Measure


@pytest.fixture(scope="session")
def prices():
    """Five assets of different lengths."""
    rng = np.random.default_rng(5)
    moves = 0.01 * rng.standard_t(6, (160, 5)) * np.exp(0.1 * rng.standard_normal((160, 5)).cumsum(0) / 2)
    days = pd.bdate_range("2023-01-02", periods=160, name="Date")
    table = pd.DataFrame(100 * np.exp(moves.cumsum(0)), days, list("ABCDE")).round(4)
    return table.mask(np.arange(160)[:, None] < 7 * np.arange(5))


@pytest.fixture(scope="session")
def wide_file(prices, tmp_path_factory):
    path = tmp_path_factory.mktemp("book") / "wide.csv"
    prices.to_csv(path)
    return path


@pytest.fixture(scope="session")
def recipe():
    """Quick, and with too few draws to pass the checks."""
    return Recipe(
        cb.StochasticVolatility(), draws=100, chains=2, measures=(Measure("VaR", 0.99),), pages=False
    )


@pytest.fixture(scope="session")
def reference(wide_file, recipe, tmp_path_factory):
    """The book's folder of results, fitted in this process."""
    out = tmp_path_factory.mktemp("reference")
    run_batch(Book(wide_file), recipe, out, workers=1)
    return out


@pytest.fixture(scope="session")
def wait_until():
    def wait_until(condition):
        deadline = time.monotonic() + 600
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait_until


@contextmanager
def dask_process(folder, *arguments):
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    process = subprocess.Popen(
        [sys.executable, "-m", "dask", *arguments, *loopback],
        cwd=folder,
        env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)},
        stderr=subprocess.DEVNULL,
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, wait_until):
    """A real `dask scheduler` and two `dask worker` processes, in a folder of their own."""
    from distributed import Client

    folder = tmp_path_factory.mktemp("cluster")
    card = folder / "scheduler.json"
    with dask_process(folder, "scheduler", "--port", "0", "--scheduler-file", str(card)) as scheduler:
        wait_until(lambda: card.exists() and card.read_text().rstrip().endswith("}"))
        address = json.loads(card.read_text())["address"]
        worker = (
            "worker",
            address,
            "--no-nanny",
            "--death-timeout",
            "60",
            "--nthreads",
            "1",
            "--memory-limit",
            "0",
        )
        with dask_process(folder, *worker) as one, dask_process(folder, *worker) as other:
            with Client(address, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=600)
            yield SimpleNamespace(address=address, scheduler=scheduler, workers=[one, other])
