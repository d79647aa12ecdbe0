"""`python -m benchmarks.calls [MODEL ...]`: every call on every model, in CPU seconds on one core.

Each model gets a process of its own, and a tenth, once and ten times its usual rows. A pass over the smallest
comes first and is reported apart: it loads compiled code from the disk cache or, with `--cold`, compiles it.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import calibrant as cb
from benchmarks.harness import cold_environment, figure, table_line, timed
from calibrant.inference.laws.base import SeriesLaw
from calibrant.plots.style import to_png
from validation.examples import Example, examples

CALLS = (
    "loglik",
    "simulate",
    "mle",
    "summary",
    "sample",
    "compare",
    "states",
    "forecast",
    "update",
    "plot",
    "save",
)
COLUMNS = ("Model", "Rows", *CALLS, "Peak MB")
LARGE_DRAWS = 250


def calls(example: Example, rows: int, folder: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    """In an order that lets later calls use the fits of earlier ones. The last row is kept for `update`."""
    model, whole, fits = example.model, example.data(rows + 1), {}
    parts = whole if isinstance(whole, tuple) else (whole,)
    data, new = (tuple(part[span] for part in parts) for span in (slice(rows), slice(rows, None)))
    if len(parts) == 1:
        data, new = data[0], new[0]
    draws = LARGE_DRAWS if rows > example.usual_rows else 1000

    yield "mle", lambda: fits.update(point=cb.mle(model, data))
    yield "sample", lambda: fits.update(posterior=cb.sample(model, data, draws, cores=1, seed=1))
    point, posterior = fits["point"], fits["posterior"]
    yield "summary", lambda: repr(point)
    yield "loglik", lambda: cb.loglik(model, point.data, point.params)
    yield "simulate", lambda: cb.simulate(model, point.params, seed=1, like=point.data)
    yield "compare", lambda: repr(cb.compare(point, posterior))
    if isinstance(point.laws(1)[0], SeriesLaw):
        yield "states", lambda: posterior.states("smoothed")
        if model.observes != "other" and point.data.y.ndim == 1:
            yield "forecast", lambda: posterior.forecast(10, seed=1).es()
    else:
        yield "forecast", lambda: posterior.predict(data[0] if len(parts) > 1 else data)
    yield "update", lambda: posterior.update(new, seed=1, cores=1)
    yield "plot", lambda: to_png(posterior.plot())
    yield "save", lambda: cb.load(posterior.save(folder / "fit.nc"))


def measure(name: str, rows: int, label: str, folder: Path) -> str:
    seconds = {call: figure(timed(work)[0], 2) for call, work in calls(examples()[name], rows, folder)}
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return table_line(name, label, *(seconds.get(call, "") for call in CALLS), figure(megabytes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", choices=list(examples()), metavar="MODEL")
    parser.add_argument("--cold", action="store_true", help="only the first pass, with empty caches")
    parser.add_argument("--scales", type=float, nargs="*", default=[0.1, 1, 10], help="of the usual rows")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not given.here:
        print(table_line(*COLUMNS), table_line(*["---"] * len(COLUMNS)), sep="\n", flush=True)
    for name in given.models or examples():
        with tempfile.TemporaryDirectory() as folder:
            if not given.here:
                options = ["--cold"] * given.cold + ["--scales", *map(str, given.scales)]
                command = [sys.executable, "-m", "benchmarks.calls", name, "--here", *options]
                subprocess.run(command, env=cold_environment(folder) if given.cold else None)
                continue
            warnings.simplefilter("ignore", cb.CalibrantWarning)
            usual = examples()[name].usual_rows
            print(measure(name, usual // 10, "cold" if given.cold else "first", Path(folder)), flush=True)
            for rows in () if given.cold else (round(usual * scale) for scale in given.scales):
                print(measure(name, rows, f"{rows:,}", Path(folder)), flush=True)


if __name__ == "__main__":
    main()
