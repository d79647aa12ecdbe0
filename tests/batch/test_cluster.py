"""The same results from any workers, and none lost when a process is killed."""

import json
import math
import os
import socket
import subprocess
import sys

import psutil
import pytest

import calibrant as cb
from calibrant.io.book import Book
from calibrant.report.batch.run import run_batch
from calibrant.risk import cluster as mapping
from calibrant.risk.cluster import Failure, map_jobs


def listening_hosts(processes):
    sockets = [one for process in processes for one in psutil.Process(process.pid).net_connections()]
    return {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN}


def test_local_workers_listen_on_loopback_only():
    roots = {}
    for position, root in map_jobs(math.sqrt, [1, 4, 9], workers=2):
        roots[position] = root
        assert listening_hosts([psutil.Process(), *psutil.Process().children()]) == {"127.0.0.1"}
    assert roots == {0: 1, 1: 2, 2: 3}


@pytest.mark.slow
def test_local_workers_change_nothing(wide_file, recipe, reference, tmp_path):
    run_batch(Book(wide_file), recipe, tmp_path, workers=2)
    assert (tmp_path / "batch.csv").read_text() == (reference / "batch.csv").read_text()


def test_jobs_are_drawn_as_workers_come_free(cluster):
    drawn, outcomes = [], {}
    jobs = (drawn.append(number) or number for number in range(-1, 40))
    for position, outcome in map_jobs(math.sqrt, jobs, scheduler=cluster.address):
        assert len(drawn) - len(outcomes) <= 8
        outcomes[position] = outcome
    assert isinstance(outcomes.pop(0), Failure)
    assert outcomes == {number + 1: math.sqrt(number) for number in range(40)}
    assert listening_hosts([cluster.scheduler, *cluster.workers]) == {"127.0.0.1"}


@pytest.mark.slow
def test_a_killed_client_loses_no_finished_result(cluster, wide_file, tmp_path, wait_until):
    command = [sys.executable, "-m", "calibrant", "batch", wide_file, "--out", tmp_path, "--json"]
    command += [
        "--model=sv",
        "--draws=100",
        "--chains=2",
        "--no-pages",
        "--column=A",
        "--column=B",
        "--column=C",
    ]
    command += ["--scheduler", cluster.address]
    with subprocess.Popen(command) as client:
        try:
            wait_until(lambda: any(tmp_path.glob("assets/*/report.json")) or client.poll() is not None)
        finally:
            client.kill()
    finished = {path: path.read_bytes() for path in tmp_path.glob("assets/*/report.json")}
    assert finished
    counts = json.loads(subprocess.run(command, capture_output=True, timeout=900).stdout)["counts"]
    assert (counts["reused"], counts["not fitted"]) == (len(finished), 0)
    assert {path: path.read_bytes() for path in finished} == finished


def test_a_killed_worker_changes_nothing(cluster, wide_file, recipe, reference, tmp_path):
    run_batch(
        Book(wide_file),
        recipe,
        tmp_path,
        scheduler=cluster.address,
        on_row=lambda _: cluster.workers[0].kill(),
    )
    assert (tmp_path / "batch.csv").read_text() == (reference / "batch.csv").read_text()


@pytest.mark.slow
def test_a_job_that_kills_its_workers_fails_alone():
    outcomes = dict(map_jobs(lambda number: number or os._exit(1), [1, 0, 2, 3], workers=2))
    assert "died" in outcomes.pop(1).reason
    assert outcomes == {0: 1, 2: 2, 3: 3}


def test_a_lost_scheduler(cluster):
    with pytest.raises(ConnectionError, match="was lost"):
        for _ in map_jobs(math.sqrt, range(1000), scheduler=cluster.address):
            cluster.scheduler.kill()


def test_an_address_without_a_scheduler(monkeypatch):
    monkeypatch.setattr(mapping, "CONNECT_SECONDS", 0.5)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(cb.InputError, match="No Dask scheduler answers"):
            list(map_jobs(abs, [1], scheduler=address))
        with pytest.raises(cb.InputError, match="not both"):
            list(map_jobs(abs, [1], workers=2, scheduler=address))
