"""One asset's work. It needs none of the client's files and leaves none behind, so any worker can do it."""

import hashlib
import json
import tempfile
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from calibrant.errors import InputError, check_count
from calibrant.inference.codec import encode
from calibrant.inference.mle import mle
from calibrant.inference.model import Model
from calibrant.inference.sample import sample
from calibrant.inference.storage import versions
from calibrant.io.json_text import plain
from calibrant.io.reading import Reading
from calibrant.risk.compare import compare
from calibrant.risk.measures import STANDARD_MEASURES, Measure

# Matplotlib's style is global, and a worker of an existing cluster may have several threads.
_drawing = threading.Lock()


@dataclass(frozen=True)
class Recipe:
    """How every asset is fitted: as `calibrant report` does with the same settings."""

    model: Model
    draws: int = 1000
    chains: int = 4
    seed: int = 1
    measures: tuple[Measure, ...] = STANDARD_MEASURES
    pages: bool = True

    def __post_init__(self) -> None:
        check_count("chains", self.chains, 1, 1000)
        check_count("draws", self.draws, 10, 10_000_000 // self.chains)
        check_count("seed", self.seed, 0, 2**63 - 1)
        if self.model.observes == "other":
            raise InputError(f"A batch needs a model of one series, which {self.model.describe()} is not.")

    @cached_property
    def digest(self) -> bytes:
        """Of all that changes a number."""
        measures = [(measure.kind, measure.level, measure.horizon) for measure in self.measures]
        settings = [encode(self.model), self.draws, self.chains, self.seed, measures, versions()]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).digest()


@dataclass(frozen=True, eq=False)
class Job:
    recipe: Recipe
    reading: Reading

    @cached_property
    def key(self) -> str:
        """Equal keys give equal results."""
        series = self.reading.series
        labels = json.dumps([str(series.name), self.reading.notes]).encode()
        numbers = np.asarray(series, "<f8").tobytes() + series.index.to_numpy().astype("<i8").tobytes()
        return hashlib.sha256(self.recipe.digest + labels + numbers).hexdigest()


@dataclass(frozen=True)
class Result:
    """The contents of report.json and, if it was asked for, of report.html."""

    figures: dict[str, Any]
    page: bytes | None


def fit_asset(job: Job) -> Result:
    from calibrant.report.risk import risk_figures, write_report

    recipe, reading = job.recipe, job.reading
    point = mle(recipe.model, reading.series)
    posterior = sample(recipe.model, reading.series, recipe.draws, recipe.chains, cores=1, seed=recipe.seed)
    comparison = compare(point, posterior, measures=recipe.measures, seed=recipe.seed)
    if not recipe.pages:
        return Result(plain(risk_figures(comparison, None, reading.summary, reading.notes)), None)
    with tempfile.TemporaryDirectory() as folder, _drawing:
        page, figures = write_report(comparison, folder, None, reading.summary, reading.notes)
        return Result(plain(figures), page.read_bytes())
