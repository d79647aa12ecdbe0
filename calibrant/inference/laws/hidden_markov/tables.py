"""Memory for the tables of a pass, which have a row per hidden state and a column per date."""

from functools import cache

import numpy as np

from calibrant.errors import InputError

MOST_TABLE_ENTRIES = 200_000_000
CACHED_ENTRIES = 50_000
"""A table of this size stays in the processor's cache."""


def make_room(states: int, dates: int) -> None:
    """Refuse a table that is too large, and prepare for a large one."""
    if states * dates > MOST_TABLE_ENTRIES:
        raise InputError(f"Hidden states times dates may be at most {MOST_TABLE_ENTRIES:,}.")
    if states * dates > CACHED_ENTRIES:
        _keep_freed_memory()


@cache
def _keep_freed_memory() -> None:
    """glibc keeps twice the largest block that was ever freed, up to 64 MB, and returns the rest to the system.

    A pass frees several tables, and paging them in again would double the cost of the next. Freeing this
    block, which is never touched, lets the process keep them.
    """
    np.empty(4_000_000)
