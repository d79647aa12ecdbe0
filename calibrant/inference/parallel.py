"""Spreading kernel calls over threads. Results never depend on how many there are."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import batched
from statistics import median
from typing import Any

from threadpoolctl import ThreadpoolController

from calibrant.errors import check_count

_FEWEST_PROBES, _MOST_PROBES = 3, 15
_WORTH_A_THREAD = 1.5e-4
"""Seconds. A shorter call is mostly Python, and threads would only queue for the interpreter."""


def count_cores(cores: int | None) -> int:
    """`cores`, or all that this process may use, up to eight."""
    if cores is None:
        return min(
            8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        )
    check_count("cores", cores, 1, 1024)
    return cores


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def single_threaded_blas() -> AbstractContextManager[Any]:
    """Keep BLAS to one thread, so that our own threads do not compete and sums round the same way."""
    return _thread_pools().limit(limits=1)


def thread_map[T, R](
    function: Callable[[T], R], items: Sequence[T] | Any, cores: int | None = None, chunk: int = 16
) -> Iterator[R]:
    """`map`, in order, holding only a few chunks of results at a time."""
    workers = count_cores(cores)
    probes = min(len(items) // 30, _MOST_PROBES)
    if workers > 1 and probes >= _FEWEST_PROBES:
        seconds = []
        for item in items[:probes]:
            began = time.perf_counter()
            result = function(item)
            seconds.append(time.perf_counter() - began)
            yield result
        # One call may return at once, as for a draw outside the prior, and the first few find cold caches.
        workers = workers if median(seconds) > _WORTH_A_THREAD else 1
        items = items[probes:]
    if workers == 1 or len(items) <= chunk:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[list[R]]] = deque()
        for part in batched(items, chunk):
            pending.append(pool.submit(list, map(function, part)))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
