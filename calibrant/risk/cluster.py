"""Mapping jobs over Dask: local processes that need no set-up, or a cluster that is already running."""

import logging
import pickle
import tempfile
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from itertools import chain, islice
from typing import Any

from calibrant.errors import CalibrantWarning, InputError, check_count
from calibrant.inference.parallel import count_cores, single_threaded_blas

MOST_WORKERS = 256
JOBS_PER_THREAD = 2
CONNECT_SECONDS = 10
WORKER_WAIT_SECONDS = 120
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Failure:
    """A job that gave no result."""

    reason: str


def map_jobs[J, R](
    function: Callable[[J], R], jobs: Iterable[J], workers: int | None = None, scheduler: str | None = None
) -> Generator[tuple[int, R | Failure]]:
    """Yield each job's position and outcome as it finishes.

    Jobs are drawn only as workers come free, so memory does not grow with their number. The job of a worker
    that dies goes to another. One local worker, or one job, runs in this process.
    """
    if workers is not None:
        check_count("workers", workers, 1, MOST_WORKERS)
        if scheduler is not None:
            raise InputError("Give a number of local workers or a scheduler's address, not both.")
    numbered = enumerate(jobs)
    first = list(islice(numbered, workers or count_cores(None)))
    numbered_again = chain(first, numbered)
    if not first or (len(first) == 1 and scheduler is None):
        yield from ((position, _attempt(function, job)) for position, job in numbered_again)
        return
    with _local_client(len(first)) if scheduler is None else _remote_client(scheduler) as client:
        yield from _stream(client, function, numbered_again)


def _attempt[J, R](function: Callable[[J], R], job: J) -> R | Failure:
    # A result carries its own notes; as warnings they would only fill the workers' logs.
    with single_threaded_blas(), warnings.catch_warnings(action="ignore", category=CalibrantWarning):
        try:
            return function(job)
        except InputError as error:
            return Failure(str(error))
        except Exception as error:
            return Failure(f"{type(error).__name__}: {error}")


def _unpack_and_attempt(packed: bytes) -> Any:
    """Jobs travel as bytes, so that the scheduler need not import the models to pass them on."""
    return _attempt(*pickle.loads(packed))


def _stream(client: Any, function: Callable[[Any], Any], jobs: Iterator[tuple[int, Any]]) -> Iterator[Any]:
    import cloudpickle
    from distributed import KilledWorker, as_completed

    def submit(packed: bytes) -> Any:
        return client.submit(_unpack_and_attempt, packed, pure=False)

    running: dict[Any, tuple[int, bytes]] = {}
    finished = as_completed(loop=client.loop)
    suspects = []
    with _refusing_lost_scheduler():
        while True:
            room = JOBS_PER_THREAD * max(sum(client.nthreads().values()), 1) - len(running)
            for position, job in islice(jobs, max(room, 0)):
                packed = cloudpickle.dumps((function, job))
                future = submit(packed)
                running[future] = position, packed
                finished.add(future)
            if not running:
                break
            for future in finished.next_batch():
                position, packed = running.pop(future)
                try:
                    yield position, future.result()
                except KilledWorker:
                    suspects.append((position, packed))
        # Dask blames every job that a dying worker holds, so each gets a last try by itself.
        for position, packed in suspects:
            try:
                yield position, submit(packed).result()
            except KilledWorker:
                yield position, Failure("Every worker that took this job died, perhaps for lack of memory.")


@contextmanager
def _refusing_lost_scheduler() -> Iterator[None]:
    from concurrent.futures import CancelledError

    from distributed.comm import CommClosedError

    try:
        yield
    except (CancelledError, CommClosedError) as error:
        raise ConnectionError("The connection to the Dask scheduler was lost.") from error


@contextmanager
def _local_client(workers: int) -> Iterator[Any]:
    import dask
    from distributed import Client, LocalCluster

    settings = {
        # Compiling holds the interpreter for long, which Dask would take for a dead worker.
        "distributed.scheduler.worker-ttl": None,
        # No dashboard reads what these gather, and each wake-up takes the interpreter from a fit.
        "distributed.worker.profile.enabled": False,
        "distributed.admin.system-monitor.gil.enabled": False,
        "distributed.admin.system-monitor.interval": "10s",
        "distributed.admin.tick.interval": "1s",
        # Dask has freed memory handed back at once, so that every temporary array is paged in anew.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    }
    with (
        tempfile.TemporaryDirectory(prefix="calibrant-dask-") as scratch,
        dask.config.set({**settings, "temporary-directory": scratch}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=0,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def _remote_client(address: str) -> Iterator[Any]:
    from distributed import Client

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r}; `dask scheduler` prints its address, tcp://HOST:PORT."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"The scheduler has no workers; start some with `dask worker {address}`."
            ) from None
        ours = version("calibrant")
        try:
            same = set(client.run(version, "calibrant").values()) <= {ours}
        except PackageNotFoundError:
            same = False
        if not same:
            raise InputError(f"Every Dask worker needs Calibrant {ours}, the version installed here.")
        yield client
