"""What every benchmark shares: one core, a clock, and the row that it reports."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

_PEERS = Path(__file__).with_name(".peers")


class Row(NamedTuple):
    """One comparison. `ours` and `theirs` are in `unit`; a unit that ends in "/s" is a rate, any other a cost.

    `target` is the least ratio wanted or, with no peer, the most cost allowed.
    """

    work: str
    ours: float
    unit: str = "s"
    peer: str = ""
    theirs: float | None = None
    target: float | None = None
    accuracy: str = ""

    @property
    def ratio(self) -> float | None:
        if self.theirs is None:
            return None
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours

    @property
    def met(self) -> bool:
        if self.target is None:
            return True
        return self.ours <= self.target if self.ratio is None else self.ratio >= self.target


def figure(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def table_line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def peer_programs(name: str, *packages: str) -> Path:
    """The `bin` folder of a peer's own environment, which is installed from conda-forge on first use."""
    home = _PEERS / name
    if not (home / "bin").exists():
        command = ["micromamba", "create", "-qy", "-p", home, "-c", "conda-forge", *packages]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return home / "bin"


def cold_environment(folder: str) -> dict[str, str]:
    """For a process that finds nothing compiled."""
    return os.environ | {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """CPU seconds of one call, and its result."""
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def best_time(work: Callable[[], Any], budget: float = 0.5) -> float:
    """The least CPU seconds per call, after a first call that warms caches, over about `budget` seconds."""
    work()
    times = [timed(work)[0]]
    while sum(times) < budget and len(times) < 1000:
        times.append(timed(work)[0])
    return min(times)
